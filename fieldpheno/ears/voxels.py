"""Voxelization, which normalizes the scale and the density of a cloud."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

VOXEL_SIZE = 1 / 300
"""A fraction of the cloud height, like all lengths in the network inputs."""
_MAX_COORDINATE = 1000
"""Outliers are clipped to this many cloud heights, so that cell coordinates fit in one integer key."""
_MAX_POINTS_PER_VOXEL, _SUBSAMPLED_POINTS_PER_VOXEL = 6, 2
"""If the median voxel contains more points than the first, the cloud is subsampled to the second."""
_OUTLIER_DISTANCE = 0.012


@dataclass(frozen=True)
class Voxels:
    centers: np.ndarray
    """Centroid of each voxel's points, with the base of the cloud at the origin and a height of 1."""
    weights: np.ndarray
    """Point count relative to the median voxel, at most 1."""
    voxel_indices: np.ndarray
    """For each point, the voxel that contains it or, after subsampling, is nearest."""
    is_outlier: np.ndarray
    """For each point, whether subsampling left no voxel within `_OUTLIER_DISTANCE`."""
    origin: np.ndarray
    """Position of the origin in the input coordinates."""
    height: float


def voxelize(points: np.ndarray) -> Voxels:
    """Scale `points` (z up) to unit height, and average them within voxels."""
    sample = points[:: len(points) // 100_000 + 1]
    bottom, top = _estimate_height_range(sample[:, 2])
    height = float(top - bottom) or float(np.ptp(points, axis=0).max()) or 1.0
    origin = np.array([*np.median(sample[:, :2], axis=0), bottom])
    scaled = np.clip((points - origin) / height, -_MAX_COORDINATE, _MAX_COORDINATE).astype(np.float32)
    voxel_indices = compute_cell_indices(scaled, VOXEL_SIZE)
    centers, counts, is_outlier = (
        compute_group_means(voxel_indices, scaled),
        np.bincount(voxel_indices),
        np.zeros(len(points), bool),
    )
    # Use the upper half only, since a pot may be scanned far more densely than the ears.
    median_count = np.median(counts[voxel_indices[scaled[:, 2] >= min(0.5, scaled[:, 2].max())]])
    if median_count > _MAX_POINTS_PER_VOXEL:
        # In a very dense cloud, noise fills the voxels around a stem until it resembles an ear.
        subsample = scaled[
            np.random.default_rng(0).permutation(len(scaled))[
                : int(len(scaled) * _SUBSAMPLED_POINTS_PER_VOXEL / median_count)
            ]
        ]
        subsample_indices = compute_cell_indices(subsample, VOXEL_SIZE)
        all_centers, centers, counts = (
            centers,
            compute_group_means(subsample_indices, subsample),
            np.bincount(subsample_indices),
        )
        distances, nearest = KDTree(centers).query(all_centers)
        voxel_indices, is_outlier = nearest[voxel_indices], (distances > _OUTLIER_DISTANCE)[voxel_indices]
    weights = np.minimum(1, counts / np.median(counts)).astype(np.float32)
    return Voxels(centers, weights, voxel_indices, is_outlier, origin, height)


def compute_cell_indices(points: np.ndarray, cell_size: float) -> np.ndarray:
    """Return the index of the cubic cell that contains each point. Indices are consecutive from 0."""
    x, y, z = np.floor(points.T / cell_size).astype(np.int64)
    return np.unique((x << 42) + (y << 21) + z, return_inverse=True)[1]


def compute_group_means(
    groups: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the mean row of `values` in each group, or zeros for an empty group."""
    columns = values.T if weights is None else values.T * weights
    sums = np.column_stack([np.bincount(groups, column) for column in columns])
    return (sums / np.maximum(np.bincount(groups, weights), 1e-9)[:, None]).astype(np.float32)


def _estimate_height_range(heights: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum of `heights`, excluding outliers."""
    low, high = np.quantile(heights, [0.03, 0.97])
    return np.quantile(heights[np.abs(heights - (low + high) / 2) <= high - low], [0.001, 0.999])
