"""Clustering of votes into leaves."""

import numpy as np

from fieldpheno.clustering.cell_index import NEIGHBOR_COUNT, CellIndex, get_neighbor_index
from fieldpheno.clustering.codebook import (
    REGION_THRESHOLD,
    Codebook,
    compute_leaf_target,
    compute_squared_distance,
    find_points_in_region,
    lookup_precision,
)
from fieldpheno.common.jit import jit_inline, jit_kernel
from fieldpheno.geometry.spatial_index import Bins, find_root
from fieldpheno.segmentation.heads import Precision
from fieldpheno.segmentation.votes import CELL

NONE = -1
"""The index that stands for no vote, no leaf or no plant."""
MAX_GROWTH_STEPS = 24
MIN_COMPONENT_FRACTION = 0.12
"""A connected component with less than this fraction of its leaf's cells is treated as outlier votes."""
_PRECEDING_DIRECTIONS = (0, 1, 4, 5)


def sort_seed_candidates(seed_codes: np.ndarray, min_code: int, cell_index: CellIndex) -> np.ndarray:
    """Return the indices of the votes with a seed code of at least `min_code`, in descending order of code.

    This counting sort breaks ties in row-major order, so every block gets the same order.
    """
    candidates = np.empty(np.count_nonzero(seed_codes >= min_code), np.int32)
    _sort_by_code(seed_codes, min_code, cell_index.grid.ravel(), np.zeros(257, np.int64), candidates)
    return candidates


@jit_kernel
def _sort_by_code(
    seed_codes: np.ndarray, min_code: int, grid: np.ndarray, bucket_starts: np.ndarray, candidates: np.ndarray
) -> None:
    for code in seed_codes:
        bucket_starts[128 - code] += code >= min_code
    for bucket in range(1, len(bucket_starts)):
        bucket_starts[bucket] += bucket_starts[bucket - 1]
    for entry in grid:
        if entry and seed_codes[entry - 1] >= min_code:
            candidates[bucket_starts[127 - seed_codes[entry - 1]]] = entry - 1
            bucket_starts[127 - seed_codes[entry - 1]] += 1


@jit_kernel
def assign_votes(
    votes: np.ndarray,
    bins: Bins,
    pixel_counts: np.ndarray,
    candidates: np.ndarray,
    codebook: Codebook,
    min_area_px: int,
    max_radius_px: int,
    leaf_of_vote: np.ndarray,
) -> np.ndarray:
    """Cluster greedily as in the paper: each of `candidates` claims the unassigned votes in its region.

    Fill `leaf_of_vote`, and return the index of each leaf's seed vote. `bins` indexes the leaf targets.
    """
    buffer, unassigned = np.empty(len(votes), np.int32), np.empty(len(votes), np.int32)
    seed_votes, leaf_count = np.empty(len(candidates), np.int32), 0
    is_visited, offsets = np.zeros(len(votes), np.bool_), codebook.offsets
    for seed in candidates:
        if is_visited[seed]:
            continue
        seed_vote = votes[seed]
        center, precision = (
            compute_leaf_target(seed_vote, offsets),
            lookup_precision(seed_vote.leaf, codebook.leaf),
        )
        indices = find_points_in_region(bins, center, precision, REGION_THRESHOLD, buffer)
        unassigned_count, unassigned_px, assigned_px = 0, 0, 0
        for index in indices:
            if (
                leaf_of_vote[index] == NONE
                and _measure_deviation(votes[index], seed_vote, precision, offsets, max_radius_px)
                < REGION_THRESHOLD
            ):
                is_visited[index], unassigned[unassigned_count] = True, index
                unassigned_count += 1
                unassigned_px += pixel_counts[index]
        if unassigned_px < min_area_px:
            continue
        # A region that is mostly assigned is the periphery of an existing leaf.
        for index in indices:
            if assigned_px >= unassigned_px:
                break
            if (
                leaf_of_vote[index] != NONE
                and _measure_deviation(votes[index], seed_vote, precision, offsets, max_radius_px)
                < REGION_THRESHOLD
            ):
                assigned_px += pixel_counts[index]
        if unassigned_px > assigned_px:
            for index in unassigned[:unassigned_count]:
                leaf_of_vote[index] = leaf_count
            seed_votes[leaf_count] = seed
            leaf_count += 1
    return seed_votes[:leaf_count]


@jit_inline
def _measure_deviation(
    vote: np.record, seed_vote: np.record, precision: Precision, offsets: np.ndarray, max_radius_px: int
) -> float:
    """Return the squared Mahalanobis distance between two leaf targets, or infinity for distant cells."""
    row, column = compute_leaf_target(vote, offsets)
    seed_row, seed_column = compute_leaf_target(seed_vote, offsets)
    squared_distance = compute_squared_distance(row - seed_row, column - seed_column, precision)
    return squared_distance if compute_chebyshev_distance(vote, seed_vote) < max_radius_px - CELL else np.inf


@jit_inline
def compute_chebyshev_distance(vote_a: np.record, vote_b: np.record) -> int:
    """Return the Chebyshev distance in pixels between the cells of two votes."""
    return max(abs(vote_a.row - vote_b.row), abs(vote_a.column - vote_b.column))


@jit_kernel
def remove_small_components(
    votes: np.ndarray, leaf_of_vote: np.ndarray, cell_index: CellIndex, leaf_count: int
) -> None:
    """Set `leaf_of_vote` to NONE in the 8-connected components below `MIN_COMPONENT_FRACTION`."""
    vote_count = len(leaf_of_vote)
    parents, leaf_sizes = np.empty(vote_count, np.int32), np.zeros(leaf_count + 1, np.int32)
    for index in range(vote_count):
        parents[index] = index
    for index, leaf in enumerate(leaf_of_vote):
        leaf_sizes[leaf] += 1
        if leaf == NONE:
            continue
        root = find_root(parents, index)
        for direction in _PRECEDING_DIRECTIONS:
            neighbor = get_neighbor_index(cell_index, votes[index], direction)
            if neighbor != NONE and leaf_of_vote[neighbor] == leaf:
                other_root = find_root(parents, neighbor)
                parents[max(root, other_root)] = min(root, other_root)
                root = min(root, other_root)
                if direction == 0:  # The cell above is adjacent to the other three.
                    break
    component_sizes = np.zeros(vote_count, np.int32)
    for index in range(vote_count):
        parents[index] = parents[parents[index]]  # A parent precedes its child, so this is the root.
        component_sizes[parents[index]] += 1
    for index, leaf in enumerate(leaf_of_vote):
        if component_sizes[parents[index]] < MIN_COMPONENT_FRACTION * leaf_sizes[leaf]:
            leaf_of_vote[index] = NONE


def grow_leaves(
    votes: np.ndarray,
    leaf_of_vote: np.ndarray,
    seed_votes: np.ndarray,
    cell_index: CellIndex,
    codebook: Codebook,
    max_radius_px: int,
) -> None:
    """Grow the leaves into adjacent unassigned cells, starting with the cells whose targets are closest."""
    pending = np.flatnonzero(leaf_of_vote == NONE).astype(np.int32)
    best_leaves, is_stale = np.empty_like(pending), np.empty(len(votes) + 1, bool)
    for tolerance in (3 * REGION_THRESHOLD, 10 * REGION_THRESHOLD, np.inf):
        is_stale[:] = True
        for _ in range(MAX_GROWTH_STEPS):
            _choose_adjacent_leaves(
                votes,
                leaf_of_vote,
                seed_votes,
                cell_index,
                codebook,
                max_radius_px,
                tolerance,
                pending,
                is_stale,
                best_leaves,
            )
            # All cells are updated at once, so the result does not depend on the vote order.
            remaining_count = _assign_pending(votes, leaf_of_vote, cell_index, pending, best_leaves, is_stale)
            if remaining_count == len(pending):
                break
            pending = pending[:remaining_count]


@jit_kernel
def _choose_adjacent_leaves(
    votes: np.ndarray,
    leaf_of_vote: np.ndarray,
    seed_votes: np.ndarray,
    cell_index: CellIndex,
    codebook: Codebook,
    max_radius_px: int,
    tolerance: float,
    pending: np.ndarray,
    is_stale: np.ndarray,
    best_leaves: np.ndarray,
) -> None:
    """Fill `best_leaves` for `pending`. Only a cell that `is_stale` can have gained an adjacent leaf."""
    for entry, index in enumerate(pending):
        best_leaves[entry], min_deviation, last_leaf = NONE, tolerance, NONE
        for direction in range(NEIGHBOR_COUNT if is_stale[index] else 0):
            neighbor = get_neighbor_index(cell_index, votes[index], direction)
            if neighbor != NONE and NONE != leaf_of_vote[neighbor] != last_leaf:
                last_leaf = leaf_of_vote[neighbor]
                seed_vote = votes[seed_votes[last_leaf]]
                precision = lookup_precision(seed_vote.leaf, codebook.leaf)
                deviation = _measure_deviation(
                    votes[index], seed_vote, precision, codebook.offsets, max_radius_px
                )
                if deviation < min_deviation:
                    best_leaves[entry], min_deviation = last_leaf, deviation
        is_stale[index] = False


@jit_kernel
def _assign_pending(
    votes: np.ndarray,
    leaf_of_vote: np.ndarray,
    cell_index: CellIndex,
    pending: np.ndarray,
    best_leaves: np.ndarray,
    is_stale: np.ndarray,
) -> int:
    """Apply `best_leaves`, move the cells that stay unassigned to the front of `pending`, and count them."""
    remaining_count = 0
    for entry, index in enumerate(pending):
        if best_leaves[entry] == NONE:
            pending[remaining_count] = index
            remaining_count += 1
        else:
            leaf_of_vote[index] = best_leaves[entry]
            for direction in range(NEIGHBOR_COUNT):
                is_stale[get_neighbor_index(cell_index, votes[index], direction)] = True
    return remaining_count
