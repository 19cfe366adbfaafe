"""Clustering of votes into leaves and plants, in time linear in the vote count, for any backend."""

from dataclasses import dataclass, field

import numpy as np

from fieldpheno.clustering.candidates import measure_appearance
from fieldpheno.clustering.cell_index import CellIndex, index_cells
from fieldpheno.clustering.codebook import build_codebook, compute_leaf_target
from fieldpheno.clustering.fragments import merge_fragments
from fieldpheno.clustering.leaves import (
    NONE,
    assign_votes,
    grow_leaves,
    remove_small_components,
    sort_seed_candidates,
)
from fieldpheno.clustering.plants import LeafStatistics, assign_leaves, compute_leaf_statistics
from fieldpheno.common.jit import jit_kernel
from fieldpheno.geometry.spatial_index import bin_points
from fieldpheno.segmentation.model import ModelSpec, Thresholds
from fieldpheno.segmentation.votes import count_pixels
from fieldpheno.stand.candidates import FEATURE_COUNT, Candidates

EDGE_FRAGMENT_AREA_FACTOR = 10
"""A plant of one cut leaf is discarded if it is smaller than this multiple of `min_plant_px`."""


@dataclass(frozen=True)
class Clusters:
    """Votes grouped into leaves, and leaves into plants. Every leaf has a plant and every plant a leaf.

    Positions are (row, column) in the mosaic, with (0, 0) the outer corner of its first pixel.
    """

    leaf_of_vote: np.ndarray
    """The leaf index of each vote, or -1."""
    plant_of_leaf: np.ndarray
    leaf_scores: np.ndarray
    plant_scores: np.ndarray
    plant_centers: np.ndarray
    """The growing point of each plant. It can lie outside the mosaic for a plant that the edge cuts."""
    plant_seeds: np.ndarray
    """The position of each plant's seed vote. The block that contains it owns the plant."""
    candidates: Candidates = field(
        default_factory=lambda: Candidates.from_matrix(np.zeros((0, FEATURE_COUNT)))
    )
    """The features of each plant, in pixels. Ground truth has none."""
    cell_index: CellIndex | None = None
    """The index of the clustered votes, which vectorization reuses."""


def cluster_votes(votes: np.ndarray, model_spec: ModelSpec) -> Clusters:
    """Cluster `votes` into the leaves and plants of all vegetation, crop or weed.

    The votes of each plant are relabeled as crop in place. A vote without a plant keeps the network's class.
    """
    thresholds, cell_index = model_spec.thresholds, index_cells(votes)
    pixel_counts = np.empty(len(votes), np.uint8)
    leaf_of_vote, leaf_count = _cluster_leaves(votes, pixel_counts, cell_index, model_spec)
    if not leaf_count:
        no_indices, no_seeds = np.zeros(0, np.int32), np.zeros((0, 2), np.int32)
        return Clusters(leaf_of_vote, no_indices, np.zeros(0), np.zeros(0), np.zeros((0, 2)), no_seeds)

    leaves = compute_leaf_statistics(votes, pixel_counts, leaf_of_vote, leaf_count, model_spec)
    candidates = np.flatnonzero((leaves.plant_scores > thresholds.plant_seed) & (leaves.areas_px > 0))
    seed_votes = votes[leaves.plant_seed_votes[candidates]]
    order = np.lexsort((seed_votes["column"], seed_votes["row"], -leaves.plant_scores[candidates]))
    candidates = candidates[order]
    if model_spec.has_leaves:
        seed_of_leaf = assign_leaves(votes, leaf_of_vote, leaves, candidates, model_spec)
        seed_of_leaf[_flag_edge_fragments(leaves, seed_of_leaf, thresholds)] = NONE
    else:
        seed_of_leaf = np.where(np.isin(np.arange(leaf_count), candidates), np.arange(leaf_count), NONE)
    return _build_clusters(votes, pixel_counts, cell_index, leaf_of_vote, leaves, seed_of_leaf, thresholds)


def _cluster_leaves(
    votes: np.ndarray, pixel_counts: np.ndarray, cell_index: CellIndex, model_spec: ModelSpec
) -> tuple[np.ndarray, int]:
    """Fill `pixel_counts`, and return each vote's leaf index and the leaf count, emptied leaves included."""
    thresholds, max_radius_px = model_spec.thresholds, model_spec.reach_px
    codebook = build_codebook(model_spec)
    seed_codes, target_pixels = np.empty(len(votes), np.int8), np.empty((2, len(votes)), np.int32)
    _decode_votes(votes, codebook.offsets, pixel_counts, seed_codes, target_pixels)
    min_seed_code = 128 - int((codebook.probabilities > thresholds.leaf_seed).sum())
    if not (seed_codes >= min_seed_code).any():
        return np.full(len(votes), NONE, np.int32), 0
    bins = bin_points(target_pixels.T, 16)
    del target_pixels
    candidates = sort_seed_candidates(seed_codes, min_seed_code, cell_index)
    leaf_of_vote = np.full(len(votes), NONE, np.int32)
    seed_votes = assign_votes(
        votes, bins, pixel_counts, candidates, codebook, thresholds.min_leaf_px, max_radius_px, leaf_of_vote
    )
    del bins, candidates
    if thresholds.adopt_leftovers:
        remove_small_components(votes, leaf_of_vote, cell_index, len(seed_votes))
        grow_leaves(votes, leaf_of_vote, seed_votes, cell_index, codebook, max_radius_px)
        leaf_of_vote = merge_fragments(votes, leaf_of_vote, seed_votes, cell_index, model_spec)
    return leaf_of_vote, len(seed_votes)


@jit_kernel
def _decode_votes(
    votes: np.ndarray,
    offsets: np.ndarray,
    pixel_counts: np.ndarray,
    seed_codes: np.ndarray,
    target_pixels: np.ndarray,
) -> None:
    """Fill the three output arrays in a single pass, because `votes` is much larger than the CPU cache."""
    for index, vote in enumerate(votes):
        pixel_counts[index] = count_pixels(vote.crop | vote.weed)
        seed_codes[index] = vote.leaf.seed
        row, column = compute_leaf_target(vote, offsets)
        target_pixels[0, index], target_pixels[1, index] = np.floor(row), np.floor(column)


def _flag_edge_fragments(
    leaves: LeafStatistics, seed_of_leaf: np.ndarray, thresholds: Thresholds
) -> np.ndarray:
    """Return a mask of isolated leaf tips at the mosaic's edge, which cannot be measured as plants."""
    is_only_leaf = np.bincount(seed_of_leaf + 1)[seed_of_leaf + 1] == 1
    is_small = leaves.areas_px < EDGE_FRAGMENT_AREA_FACTOR * thresholds.min_plant_px
    return is_only_leaf & leaves.is_cut & is_small


def _build_clusters(
    votes: np.ndarray,
    pixel_counts: np.ndarray,
    cell_index: CellIndex,
    leaf_of_vote: np.ndarray,
    leaves: LeafStatistics,
    seed_of_leaf: np.ndarray,
    thresholds: Thresholds,
) -> Clusters:
    """Return the clusters of the plants that have at least `min_plant_px`, numbered without gaps."""
    is_assigned = (seed_of_leaf != NONE) & (leaves.areas_px > 0)
    areas_by_seed = np.bincount(seed_of_leaf[is_assigned], leaves.areas_px[is_assigned], len(seed_of_leaf))
    is_plant = areas_by_seed >= max(thresholds.min_plant_px, 1)
    is_selected = is_assigned & is_plant[seed_of_leaf]
    plant_of_leaf = (is_plant.cumsum() - 1).astype(np.int32)[seed_of_leaf[is_selected]]
    # The appended elements map the index NONE to NONE.
    new_leaf_indices = np.append(np.where(is_selected, is_selected.cumsum() - 1, NONE), NONE).astype(np.int32)
    plant_of_old_leaf = np.append(plant_of_leaf, np.int32(NONE))[new_leaf_indices]

    def average_by_plant(values: np.ndarray, weights: np.ndarray = leaves.areas_px) -> np.ndarray:
        totals = np.bincount(plant_of_leaf, weights[is_selected])
        return np.bincount(plant_of_leaf, (values * weights)[is_selected]) / np.maximum(totals, 1e-9)

    center_weights = np.sqrt(leaves.areas_px) * leaves.plant_scores**4
    centers = np.column_stack([average_by_plant(axis, center_weights) for axis in leaves.predicted_centers.T])
    seeds = np.column_stack([votes[axis][leaves.plant_seed_votes[is_plant]] for axis in ("row", "column")])
    areas_px, scores = areas_by_seed[is_plant], average_by_plant(leaves.plant_scores)
    appearance = measure_appearance(
        votes, pixel_counts, plant_of_old_leaf[leaf_of_vote], seeds, cell_index, areas_px
    )
    weed_probabilities, is_cut = (
        average_by_plant(leaves.weed_probabilities),
        average_by_plant(leaves.is_cut) > 0,
    )
    return Clusters(
        leaf_of_vote=new_leaf_indices[leaf_of_vote],
        plant_of_leaf=plant_of_leaf,
        leaf_scores=leaves.leaf_scores[is_selected],
        plant_scores=scores,
        plant_centers=centers,
        plant_seeds=seeds,
        candidates=Candidates(centers[:, ::-1], areas_px, weed_probabilities, scores, *appearance, is_cut),
        cell_index=cell_index,
    )
