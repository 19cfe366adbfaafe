"""Clustering of leaves into plants. A plant is identified by the index of its seed leaf."""

from typing import NamedTuple

import numpy as np

from fieldpheno.clustering.codebook import (
    REGION_THRESHOLD,
    Codebook,
    build_codebook,
    compute_plant_target,
    compute_squared_distance,
    find_points_in_region,
    lookup_precision,
)
from fieldpheno.clustering.leaves import NONE
from fieldpheno.common.jit import jit_kernel
from fieldpheno.geometry.spatial_index import Bins, bin_points, group_indices
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL

SEARCH_THRESHOLD = 4 * REGION_THRESHOLD
"""A leaf's votes are counted for a plant only if its predicted center is within 2 region radii."""
FALLBACK_THRESHOLD = 9 * REGION_THRESHOLD
"""A leaf that no seed claims joins the closest plant if its predicted center is within 3 region radii."""


class LeafStatistics(NamedTuple):
    """Aggregates over the votes of each leaf, with one array element per leaf."""

    areas_px: np.ndarray
    leaf_scores: np.ndarray
    plant_scores: np.ndarray
    weed_probabilities: np.ndarray
    plant_seed_votes: np.ndarray
    """The index of the vote with the highest plant seed score."""
    predicted_centers: np.ndarray
    """The weighted mean of the plant targets."""
    min_corners: np.ndarray
    max_corners: np.ndarray
    is_cut: np.ndarray


def compute_leaf_statistics(
    votes: np.ndarray,
    pixel_counts: np.ndarray,
    leaf_of_vote: np.ndarray,
    leaf_count: int,
    model_spec: ModelSpec,
) -> LeafStatistics:
    """Aggregate `votes` and their plant targets by leaf."""
    sums, seed_votes = np.zeros((leaf_count, 8)), np.full(leaf_count, NONE, np.int32)
    min_corners, max_corners = np.full((leaf_count, 2), np.inf), np.full((leaf_count, 2), -np.inf)
    codebook, max_radius_px = build_codebook(model_spec), model_spec.reach_px
    _accumulate_votes(
        votes, pixel_counts, leaf_of_vote, codebook, max_radius_px, sums, seed_votes, min_corners, max_corners
    )
    leaf_scores, plant_scores, weed_probabilities = sums[:, 1:4].T / np.maximum(sums[:, 0], 1)
    # A merged leaf is empty. A center of (0, 0) would extend the bins to the mosaic's origin.
    first_position = votes["row"][0], votes["column"][0]
    predicted_centers = np.where(sums[:, 4:5] > 0, sums[:, 5:7] / np.maximum(sums[:, 4:5], 1), first_position)
    return LeafStatistics(
        areas_px=sums[:, 0],
        leaf_scores=leaf_scores,
        plant_scores=plant_scores,
        weed_probabilities=weed_probabilities,
        plant_seed_votes=seed_votes,
        predicted_centers=predicted_centers,
        min_corners=min_corners,
        max_corners=max_corners,
        is_cut=sums[:, 7] > 0,
    )


@jit_kernel
def _accumulate_votes(
    votes: np.ndarray,
    pixel_counts: np.ndarray,
    leaf_of_vote: np.ndarray,
    codebook: Codebook,
    max_radius_px: int,
    sums: np.ndarray,
    seed_votes: np.ndarray,
    min_corners: np.ndarray,
    max_corners: np.ndarray,
) -> None:
    """Fill `sums`, `seed_votes` and the bounding box corners of each leaf.

    The columns of `sums` are the area; the leaf score, plant score and weed probability, weighted by area;
    the target weight; the weighted target row and column; and the count of cut cells.
    """
    offsets, probabilities = codebook.offsets, codebook.probabilities
    for index, leaf in enumerate(leaf_of_vote):
        if leaf == NONE:
            continue
        vote, area_px = votes[index], float(pixel_counts[index])
        plant_score = probabilities[vote.plant.seed]
        weight = 1 + np.floor(255.0 * (plant_score * plant_score) ** 2)
        target_row, target_column = compute_plant_target(vote, offsets, max_radius_px)
        terms = (
            area_px,
            area_px * probabilities[vote.leaf.seed],
            area_px * plant_score,
            area_px * probabilities[vote.weed_logit],
            weight,
            weight * target_row,
            weight * target_column,
        )
        for term, value in enumerate(terms):
            sums[leaf, term] += value
        sums[leaf, 7] += vote.is_cut
        for axis, position in enumerate((vote.row, vote.column)):
            min_corners[leaf, axis] = min(min_corners[leaf, axis], position)
            max_corners[leaf, axis] = max(max_corners[leaf, axis], position + CELL)
        # Ties are broken in row-major order.
        best_vote = votes[seed_votes[leaf]]
        if seed_votes[leaf] == NONE or (
            (vote.plant.seed, best_vote.row, best_vote.column) > (best_vote.plant.seed, vote.row, vote.column)
        ):
            seed_votes[leaf] = index


def assign_leaves(
    votes: np.ndarray,
    leaf_of_vote: np.ndarray,
    leaves: LeafStatistics,
    candidates: np.ndarray,
    model_spec: ModelSpec,
) -> np.ndarray:
    """Return, for each leaf, the index of its plant's seed leaf, or NONE.

    As in the paper, each of `candidates` claims the unassigned leaves that have most of their targets in its
    region.
    """
    max_radius_px, thresholds = model_spec.reach_px, model_spec.thresholds
    fallback_distance = thresholds.adoption * thresholds.adopt_leftovers
    seed_of_leaf, fallback_plants = np.full((2, len(leaves.predicted_centers)), NONE, np.int32)
    centers = np.clip(
        leaves.predicted_centers, leaves.max_corners - max_radius_px, leaves.min_corners + max_radius_px
    )
    _claim_leaves(
        votes,
        *group_indices(leaf_of_vote, len(centers)),
        build_codebook(model_spec),
        leaves,
        bin_points(leaves.predicted_centers, 32),
        candidates,
        centers,
        max_radius_px,
        fallback_distance**2 * REGION_THRESHOLD,
        seed_of_leaf,
        fallback_plants,
    )
    if not fallback_distance:
        return seed_of_leaf
    return np.where(seed_of_leaf == NONE, fallback_plants, seed_of_leaf)


@jit_kernel
def _claim_leaves(
    votes: np.ndarray,
    vote_starts: np.ndarray,
    vote_indices: np.ndarray,
    codebook: Codebook,
    leaves: LeafStatistics,
    bins: Bins,
    candidates: np.ndarray,
    centers: np.ndarray,
    max_radius_px: int,
    suppression_threshold: float,
    seed_of_leaf: np.ndarray,
    fallback_plants: np.ndarray,
) -> None:
    """Fill `seed_of_leaf` for claimed leaves, and `fallback_plants` with the closest plant of the others.

    `vote_starts` and `vote_indices` group the votes by leaf.
    A candidate is skipped if its squared distance to its fallback plant is below `suppression_threshold`.
    """
    buffer, offsets = np.empty(len(centers), np.int32), codebook.offsets
    min_squared_distances = np.full(len(centers), FALLBACK_THRESHOLD)
    for seed_leaf in candidates:
        if seed_of_leaf[seed_leaf] != NONE or min_squared_distances[seed_leaf] < suppression_threshold:
            continue
        seed_of_leaf[seed_leaf] = seed_leaf
        center = centers[seed_leaf, 0], centers[seed_leaf, 1]
        precision = lookup_precision(votes[leaves.plant_seed_votes[seed_leaf]].plant, codebook.plant)
        for leaf in find_points_in_region(bins, center, precision, FALLBACK_THRESHOLD, buffer):
            lower, upper = leaves.min_corners[leaf], leaves.max_corners[leaf]
            radius_px = max(
                upper[0] - center[0], upper[1] - center[1], center[0] - lower[0], center[1] - lower[1]
            )
            if seed_of_leaf[leaf] != NONE or radius_px > max_radius_px:
                continue
            indices = vote_indices[vote_starts[leaf] : vote_starts[leaf + 1]]
            dy, dx = (
                leaves.predicted_centers[leaf, 0] - center[0],
                leaves.predicted_centers[leaf, 1] - center[1],
            )
            squared_distance = compute_squared_distance(dy, dx, precision)
            inlier_count = 0
            if squared_distance < SEARCH_THRESHOLD:
                for index in indices:
                    row, column = compute_plant_target(votes[index], offsets, max_radius_px)
                    dy, dx = row - center[0], column - center[1]
                    inlier_count += compute_squared_distance(dy, dx, precision) < REGION_THRESHOLD
            if 2 * inlier_count > len(indices):
                seed_of_leaf[leaf] = seed_leaf
            elif (
                squared_distance < min_squared_distances[leaf]
                and abs(leaves.weed_probabilities[leaf] - leaves.weed_probabilities[seed_leaf]) < 0.6
            ):
                fallback_plants[leaf], min_squared_distances[leaf] = seed_leaf, squared_distance
