"""Extraction of the leaves, plants and weed patches that one block owns."""

from dataclasses import dataclass

import numpy as np

from fieldpheno.clustering.cell_index import compute_position_key, index_cells
from fieldpheno.clustering.cluster import Clusters
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL
from fieldpheno.vectorization.contours import trace_rings
from fieldpheno.vectorization.polygons import RaggedPolygons
from fieldpheno.vectorization.regions import REGION_SUMS, accumulate_sums, find_weed_patches, label_pixels


@dataclass(frozen=True)
class Instances:
    """The instances of a block, in row-major order: plants by seed, and a plant's leaves by first pixel."""

    plant_indices: np.ndarray
    """Indices into the plants of the `Clusters`."""
    plant_position_keys: np.ndarray
    leaf_counts: np.ndarray
    leaf_indices: np.ndarray
    """Indices into the leaves of the `Clusters`."""
    leaf_sums: np.ndarray
    weed_sums: np.ndarray
    polygons: RaggedPolygons
    """The polygons of the leaves, followed by those of the weed patches."""


def extract_block_instances(
    votes: np.ndarray, clusters: Clusters, core: Box, model_spec: ModelSpec
) -> Instances:
    """Return the plants whose seed is in `core`, and the weed patches whose first cell is in `core`."""
    cell_index = clusters.cell_index or index_cells(votes)
    patch_of_vote, first_votes = find_weed_patches(votes, cell_index, model_spec)
    first_weed_region = 1 + len(clusters.plant_of_leaf)
    # An extra last row is all background, so that the vote index -1 is valid.
    regions = np.zeros((len(votes) + 1, CELL * CELL), np.int32)
    leaf_of_vote = clusters.leaf_of_vote.astype(np.int32, copy=False)
    label_pixels(votes, cell_index, leaf_of_vote, patch_of_vote, first_weed_region, regions)
    del patch_of_vote
    region_sums = np.zeros(first_weed_region + len(first_votes), REGION_SUMS)
    accumulate_sums(votes, regions, region_sums)

    leaf_sums = region_sums[1:first_weed_region]
    seeds = clusters.plant_seeds[clusters.plant_of_leaf].T.astype(np.int64)
    leaf_indices = np.flatnonzero(core.contains(*seeds) & (leaf_sums["pixel_count"] > 0))
    seed_keys = compute_position_key(*seeds[:, leaf_indices])
    leaf_indices = leaf_indices[np.lexsort((leaf_sums["position_key"][leaf_indices], seed_keys))]
    plant_position_keys, leaf_counts = np.unique(seed_keys, return_counts=True)
    is_patch_in_core = core.contains(votes["row"][first_votes], votes["column"][first_votes])
    core_weed_regions = first_weed_region + np.flatnonzero(is_patch_in_core)

    selected_regions = np.concatenate([1 + leaf_indices, core_weed_regions])
    rings = trace_rings(votes, cell_index, regions, selected_regions)
    return Instances(
        plant_indices=clusters.plant_of_leaf[leaf_indices[np.cumsum(leaf_counts) - 1]],
        plant_position_keys=plant_position_keys,
        leaf_counts=leaf_counts,
        leaf_indices=leaf_indices,
        leaf_sums=leaf_sums[leaf_indices],
        weed_sums=region_sums[core_weed_regions],
        polygons=RaggedPolygons.from_rings(rings, len(selected_regions)),
    )
