"""Region labeling of pixels: 0 for the background, then one label per leaf and one per weed patch."""

import numpy as np

from fieldpheno.clustering.cell_index import CellIndex, compute_position_key, get_vote_index
from fieldpheno.common.jit import jit_kernel
from fieldpheno.geometry.spatial_index import find_root
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL, count_pixels

REGION_SUMS = np.dtype(
    [("pixel_count", "i8"), ("rgb", "i8", 3), ("cut_pixel_count", "i8"), ("position_key", "i8")], align=True
)
"""Sums over the pixels of a region, and the position key of its first pixel."""

# The offset (dy, dx) of a neighboring cell, and the bit masks of the adjacent pixels in both cells.
_ADJACENCIES = (
    (0, 1, 0b1010, 0b0101),
    (1, -1, 0b0100, 0b0010),
    (1, 0, 0b1100, 0b0011),
    (1, 1, 0b1000, 0b0001),
)


@jit_kernel
def label_pixels(
    votes: np.ndarray,
    cell_index: CellIndex,
    leaf_of_vote: np.ndarray,
    patch_of_vote: np.ndarray,
    first_weed_region: int,
    regions: np.ndarray,
) -> None:
    """Fill `regions`, which is indexed by vote and bit, from each vote's leaf and weed patch."""
    for index, vote in enumerate(votes):
        leaf_region, patch = 1 + leaf_of_vote[index], patch_of_vote[index]
        weed_region = first_weed_region + patch if patch >= 0 else 0
        for bit in range(CELL * CELL):
            regions[index, bit] = (
                leaf_region if vote.crop >> bit & 1 else weed_region * (vote.weed >> bit & 1)
            )

    # The boundary between two leaves has cell-sized steps. Reassign each step's corner pixel to smooth it.
    for index in range(len(votes)):
        row, column = votes[index]["row"], votes[index]["column"]
        above = get_vote_index(cell_index, row - CELL, column)
        below = get_vote_index(cell_index, row + CELL, column)
        if leaf_of_vote[above] == leaf_of_vote[below] == leaf_of_vote[index]:
            continue
        left = get_vote_index(cell_index, row, column - CELL)
        right = get_vote_index(cell_index, row, column + CELL)
        for bit in range(CELL * CELL):
            vertical, opposite_vertical = (below, above) if bit // CELL else (above, below)
            horizontal, opposite_horizontal = (right, left) if bit % CELL else (left, right)
            if vertical < 0 or horizontal < 0 or leaf_of_vote[vertical] == leaf_of_vote[index]:
                continue
            other_leaf = leaf_of_vote[vertical]
            is_enclosed = (opposite_vertical >= 0 and leaf_of_vote[opposite_vertical] == other_leaf) or (
                opposite_horizontal >= 0 and leaf_of_vote[opposite_horizontal] == other_leaf
            )
            is_corner = other_leaf == leaf_of_vote[horizontal] and not is_enclosed
            is_adjacent = votes[vertical]["crop"] >> (bit ^ 2) & votes[horizontal]["crop"] >> (bit ^ 1) & 1
            if (
                is_corner
                and is_adjacent
                and other_leaf >= 0
                and regions[index, bit] == 1 + leaf_of_vote[index] != 0
            ):
                regions[index, bit] = 1 + other_leaf


@jit_kernel
def accumulate_sums(votes: np.ndarray, regions: np.ndarray, region_sums: np.ndarray) -> None:
    """Add every pixel to its region's record in `region_sums`, a zeroed `REGION_SUMS` array."""
    for index in range(len(votes)):
        vote, region = votes[index], regions[index, 0]
        # Most cells lie within one region, and are added at once.
        weight = CELL * CELL if region == regions[index, 1] == regions[index, 2] == regions[index, 3] else 1
        for bit in range(CELL * CELL // weight):
            sums = region_sums[regions[index, bit]]
            key = compute_position_key(vote["row"] + bit // CELL, vote["column"] + bit % CELL)
            sums["position_key"] = min(sums["position_key"], key) if sums["pixel_count"] else key
            sums["pixel_count"] += weight
            sums["cut_pixel_count"] += weight * vote["is_cut"]
            for band in range(3):
                sums["rgb"][band] += weight * vote["rgb"][band]


def find_weed_patches(
    votes: np.ndarray, cell_index: CellIndex, model_spec: ModelSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Return the patch index of each vote, or -1, and each patch's first vote in row-major order.

    Components smaller than `min_leaf_px` are omitted. A component wider than `reach_px` is split along a grid
    that is fixed in the mosaic. A patch therefore lies within `reach_px` of its first vote, and twice that
    distance determines whether it is split, so all blocks with that halo compute the same patches.
    """
    max_size_px = model_spec.reach_px - 2 * CELL
    labels, first_votes = _label_components(votes, cell_index, np.zeros(len(votes), bool), max_size_px)
    measurements = np.zeros((len(first_votes), 4), np.int64)
    _measure_components(votes, labels, first_votes, measurements)
    areas_px, heights_px, left_px, right_px = measurements.T
    is_wide = np.maximum(heights_px, left_px + right_px) > max_size_px
    is_large_enough = areas_px >= model_spec.thresholds.min_leaf_px
    if is_wide.any():
        components = labels
        labels, first_votes = _label_components(votes, cell_index, is_wide[components], max_size_px)
        is_large_enough = is_large_enough[components[first_votes]]
    patch_of_label = np.append(np.where(is_large_enough, is_large_enough.cumsum() - 1, -1), -1)
    return patch_of_label.astype(np.int32)[labels], first_votes[is_large_enough]


def _label_components(
    votes: np.ndarray, cell_index: CellIndex, is_split: np.ndarray, grid_size_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each vote's connected component of weed, or -1, and the first vote of each in row-major order.

    Votes that are `is_split` are not connected across the lines of a grid.
    """
    roots = np.arange(len(votes), dtype=np.int32)
    is_first = np.zeros(len(votes), bool)
    _find_component_roots(votes, cell_index, is_split, grid_size_px, roots, is_first)
    first_votes = np.flatnonzero(is_first)
    label_of_root = np.full(len(votes), -1, np.int32)
    label_of_root[first_votes] = np.arange(len(first_votes))
    return label_of_root[roots], first_votes


@jit_kernel
def _find_component_roots(
    votes: np.ndarray,
    cell_index: CellIndex,
    is_split: np.ndarray,
    grid_size_px: int,
    parents: np.ndarray,
    is_root: np.ndarray,
) -> None:
    for index, vote in enumerate(votes):
        if not vote.weed:
            continue
        for dy, dx, cell_bits, neighbor_bits in _ADJACENCIES:
            row, column = vote.row + CELL * dy, vote.column + CELL * dx
            neighbor = get_vote_index(cell_index, row, column)
            if not (neighbor >= 0 and vote.weed & cell_bits and votes[neighbor].weed & neighbor_bits):
                continue
            if not is_split[index] or (
                row // grid_size_px == vote.row // grid_size_px
                and column // grid_size_px == vote.column // grid_size_px
            ):
                a, b = find_root(parents, index), find_root(parents, neighbor)
                is_a_first = compute_position_key(votes[a].row, votes[a].column) < compute_position_key(
                    votes[b].row, votes[b].column
                )
                parents[a] = parents[b] = a if is_a_first else b
    for index, vote in enumerate(votes):
        if vote.weed:
            parents[index] = find_root(parents, index)
            is_root[parents[index]] = True


@jit_kernel
def _measure_components(
    votes: np.ndarray, labels: np.ndarray, first_votes: np.ndarray, measurements: np.ndarray
) -> None:
    """Fill in each component's area, and its extent below, left and right of its first vote."""
    for index, label in enumerate(labels):
        if label >= 0:
            vote, first_vote = votes[index], votes[first_votes[label]]
            measurements[label, 0] += count_pixels(vote.weed)
            dy, dx = vote.row - first_vote.row, vote.column - first_vote.column
            for column, extent_px in enumerate((dy, -dx, dx), 1):
                measurements[label, column] = max(measurements[label, column], extent_px)
