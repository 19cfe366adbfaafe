"""Clustering of ear points into individual ears. Lengths are fractions of the cloud height."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from fieldpheno.ears.voxels import compute_cell_indices, compute_group_means

_BANDWIDTH = 0.012
_AXIS_SCALES = (1, 1, 0.35)
"""Votes are least precise along the ear, and ears are adjacent horizontally far more than vertically."""
_CONTACT_DISTANCE = 0.015
_MAX_DRIFT_FRACTION = 0.2
"""Two groups merge if the votes across their border differ by less than this fraction of their distance."""
_MIN_SIZE_FRACTION = 0.25
"""A group with less than this fraction of the median ear's sites is a fragment."""
_MIN_SITE_COUNT = 6
_MIN_MEAN_PROBABILITY = 0.7
"""Minimum mean ear probability of a group that counts as an ear."""
_FALLBACK_DISTANCE = 0.03


def split_by_votes(sites: np.ndarray, votes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Cluster `votes` by mean shift, and return the ear id of each site, from 1, or 0 for no ear."""
    scaled_votes = votes * _AXIS_SCALES
    seed_indices, tree = compute_cell_indices(scaled_votes, _BANDWIDTH / 2), KDTree(scaled_votes)
    modes = compute_group_means(seed_indices, scaled_votes)
    for _ in range(10):
        pairs = KDTree(modes).sparse_distance_matrix(tree, _BANDWIDTH, output_type="ndarray")
        modes = compute_group_means(pairs["i"], scaled_votes[pairs["j"]])
    groups = _merge_drifting_groups(sites, votes, _link_points(modes, _BANDWIDTH * 0.75)[seed_indices])
    is_confident = (np.bincount(groups) >= _MIN_SITE_COUNT) & (
        compute_group_means(groups, probabilities[:, None])[:, 0] >= _MIN_MEAN_PROBABILITY
    )
    return _assign_fragments(sites, groups, _is_large(groups) & is_confident[groups], _FALLBACK_DISTANCE)


def split_by_gaps(sites: np.ndarray, fallback_distance: float = _FALLBACK_DISTANCE) -> np.ndarray:
    """Return ear ids from the connected components of `sites`, without votes. Touching ears are merged."""
    cells = compute_cell_indices(sites, 0.005)
    centers = compute_group_means(cells, sites)
    spacing = np.median(KDTree(centers).query(centers, [3])[0])
    groups = _link_points(centers, np.clip(3 * spacing, 0.015, 0.08))[cells]
    return _assign_fragments(sites, groups, _is_large(groups), fallback_distance)


def _merge_drifting_groups(sites: np.ndarray, votes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Merge touching groups whose votes are continuous across the border.

    Along a long, nodding ear the votes drift and form two modes. Between two ears they are discontinuous.
    """
    pairs = KDTree(sites).query_pairs(_CONTACT_DISTANCE, output_type="ndarray")
    pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    borders, border_indices = np.unique(np.sort(groups[pairs], axis=1), axis=0, return_inverse=True)
    vote_differences = np.linalg.norm(votes[pairs[:, 0]] - votes[pairs[:, 1]], axis=1, keepdims=True)
    centroids = compute_group_means(groups, sites)
    centroid_distances = np.linalg.norm(centroids[borders[:, 0]] - centroids[borders[:, 1]], axis=1)
    is_drift = (
        compute_group_means(border_indices, vote_differences)[:, 0] < _MAX_DRIFT_FRACTION * centroid_distances
    )
    return _label_components(borders[is_drift], len(centroids))[groups]


def _link_points(points: np.ndarray, max_distance: float) -> np.ndarray:
    return _label_components(KDTree(points).query_pairs(max_distance, output_type="ndarray"), len(points))


def _label_components(pairs: np.ndarray, node_count: int) -> np.ndarray:
    adjacency = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(node_count, node_count))
    return connected_components(adjacency, directed=False)[1]


def _is_large(groups: np.ndarray) -> np.ndarray:
    sizes = np.bincount(groups)[groups]
    return sizes >= _MIN_SIZE_FRACTION * np.median(sizes)


def _assign_fragments(
    sites: np.ndarray, groups: np.ndarray, is_ear: np.ndarray, fallback_distance: float
) -> np.ndarray:
    """Return ear ids, assigning each fragment site to the nearest ear within `fallback_distance`."""
    nearest = KDTree(sites[is_ear]).query(sites, distance_upper_bound=fallback_distance)[1]
    return np.append(groups[is_ear] + 1, 0)[nearest]
