"""Merging of leaves that clustering split into fragments.

At a true boundary, the vote targets jump from one leaf center to the other. Along a petiole or a long glossy
blade they change gradually. Two adjacent fragments are merged if the jump is small, if the smaller one's
offsets point toward the larger one, or if one is small and its mean score is below the seed threshold.
"""

import math

import numpy as np

from fieldpheno.clustering.cell_index import EDGE_NEIGHBOR_COUNT, CellIndex, get_neighbor_index
from fieldpheno.clustering.codebook import Codebook, build_codebook, compute_leaf_target
from fieldpheno.clustering.leaves import NONE, compute_chebyshev_distance
from fieldpheno.common.jit import jit_kernel
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL

_STEPS_PER_PX = 64
MAX_WEAK_FRAGMENT_FRACTION = 0.25
"""A low-scoring fragment is merged if it has less than this fraction of its neighbor's cells."""


def merge_fragments(
    votes: np.ndarray,
    leaf_of_vote: np.ndarray,
    seed_votes: np.ndarray,
    cell_index: CellIndex,
    model_spec: ModelSpec,
) -> np.ndarray:
    """Return `leaf_of_vote` with each fragment merged into the earlier neighbor with the smallest jump."""
    thresholds, leaf_count = model_spec.thresholds, len(seed_votes)
    radii_px, sums = np.zeros(leaf_count, np.int64), np.zeros((leaf_count, 6))
    pair_keys, jumps = _measure_fragments(
        votes, build_codebook(model_spec), leaf_of_vote, seed_votes, cell_index, radii_px, sums
    ).T
    pairs, pair_of_cell = np.unique(pair_keys, return_inverse=True)
    mean_jumps = np.bincount(pair_of_cell, jumps / _STEPS_PER_PX) / np.bincount(pair_of_cell)
    later_leaves, earlier_leaves = np.divmod(pairs, leaf_count)
    cell_counts, score_sums = sums[:, 0], sums[:, 5]
    is_weak = (score_sums[later_leaves] < thresholds.leaf_seed * cell_counts[later_leaves]) & (
        cell_counts[later_leaves] < MAX_WEAK_FRAGMENT_FRACTION * cell_counts[earlier_leaves]
    )
    points_at_neighbor = (
        _compute_offset_fractions(sums[:, :5], later_leaves, earlier_leaves) > thresholds.min_pull
    )
    mergeable_pairs = np.flatnonzero((mean_jumps < thresholds.max_jump_px) | points_at_neighbor | is_weak)
    mergeable_pairs = mergeable_pairs[np.argsort(mean_jumps[mergeable_pairs], kind="stable")]
    fragments, merge_targets = np.divmod(pairs[mergeable_pairs], leaf_count)
    fragments, first_indices = np.unique(fragments, return_index=True)

    root_leaves = np.append(np.arange(leaf_count), NONE).astype(np.int32)
    _resolve_merges(
        votes, seed_votes, radii_px, fragments, merge_targets[first_indices], model_spec.reach_px, root_leaves
    )
    return root_leaves[leaf_of_vote]


def _compute_offset_fractions(sums: np.ndarray, leaves_a: np.ndarray, leaves_b: np.ndarray) -> np.ndarray:
    """Return, per pair, the smaller fragment's mean offset as a fraction of the vector to the larger one.

    The mean offset of a complete leaf is zero.
    """
    is_a_smaller = sums[leaves_a, 0] < sums[leaves_b, 0]
    means = sums[:, 1:] / np.maximum(sums[:, :1], 1)
    smaller = means[np.where(is_a_smaller, leaves_a, leaves_b)]
    larger = means[np.where(is_a_smaller, leaves_b, leaves_a)]
    displacements = larger[:, :2] - smaller[:, :2]
    return (smaller[:, 2:] * displacements).sum(1) / np.maximum((displacements**2).sum(1), 1)


@jit_kernel
def _measure_fragments(
    votes: np.ndarray,
    codebook: Codebook,
    leaf_of_vote: np.ndarray,
    seed_votes: np.ndarray,
    cell_index: CellIndex,
    radii_px: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """Fill `radii_px` and `sums` per fragment, and return the pair key and jump of each edge between two.

    The columns of `sums` are the cell count and the sums of row, column, dy, dx and seed score.
    """
    offsets, probabilities = codebook.offsets, codebook.probabilities
    # Numba cannot convert an empty list to an array, so this one starts with a dummy row.
    edges = [(0, 0)]
    for index, leaf in enumerate(leaf_of_vote):
        if leaf == NONE:
            continue
        vote = votes[index]
        radii_px[leaf] = max(radii_px[leaf], compute_chebyshev_distance(vote, votes[seed_votes[leaf]]))
        target_row, target_column = compute_leaf_target(vote, offsets)
        row, column = vote.row + CELL / 2, vote.column + CELL / 2
        terms = 1.0, row, column, target_row - row, target_column - column, probabilities[vote.leaf.seed]
        for term, value in enumerate(terms):
            sums[leaf, term] += value
        for direction in range(EDGE_NEIGHBOR_COUNT):
            neighbor = get_neighbor_index(cell_index, vote, direction)
            if neighbor != NONE and NONE < leaf_of_vote[neighbor] < leaf:
                other_row, other_column = compute_leaf_target(votes[neighbor], offsets)
                jump = math.hypot(target_row - other_row, target_column - other_column)
                # Rounding makes the sums exact, and therefore independent of the vote order.
                edges.append((leaf * len(seed_votes) + leaf_of_vote[neighbor], round(_STEPS_PER_PX * jump)))
    return np.array(edges)[1:]


@jit_kernel
def _resolve_merges(
    votes: np.ndarray,
    seed_votes: np.ndarray,
    radii_px: np.ndarray,
    fragments: np.ndarray,
    merge_targets: np.ndarray,
    max_radius_px: int,
    root_leaves: np.ndarray,
) -> None:
    """Map each fragment to its target's root in `root_leaves`, unless that would exceed `max_radius_px`."""
    for index, fragment in enumerate(fragments):
        root = root_leaves[merge_targets[index]]
        distance_px = compute_chebyshev_distance(votes[seed_votes[fragment]], votes[seed_votes[root]])
        if radii_px[fragment] + distance_px < max_radius_px:
            root_leaves[fragment] = root
