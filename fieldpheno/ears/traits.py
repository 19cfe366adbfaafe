"""Size and orientation of an ear, in the units of the cloud. Awns are excluded."""

from dataclasses import dataclass

import numpy as np

_MAX_SLICE_COUNT = 20
_MAX_POINT_COUNT = 5000


@dataclass(frozen=True)
class EarTraits:
    length: float
    width: float
    """Mean diameter of the central half of the ear."""
    volume: float
    height: float
    """Height of the ear's highest end above the ground."""
    tilt_deg: float
    """Angle between the ear's axis and the vertical, 0 to 90."""


def measure_ear(points: np.ndarray, ground_z: float) -> EarTraits:
    """Measure the ear in `points` (z up) as a stack of discs, so that bending does not inflate its width."""
    points = points[:: len(points) // _MAX_POINT_COUNT + 1]
    body = _remove_awns(_remove_awns(points))
    axis = _compute_principal_axis(body)
    projections = body @ axis
    length, slice_count = float(np.ptp(projections)), int(np.clip(len(body) // 25, 1, _MAX_SLICE_COUNT))
    slice_indices = _assign_slices(projections, slice_count)
    radii = np.array([_measure_radius(body[slice_indices == index], axis) for index in range(slice_count)])
    return EarTraits(
        length=length,
        width=float(2 * radii[slice_count // 4 : slice_count - slice_count // 4].mean()),
        volume=float(np.pi * np.mean(radii**2) * length),
        height=float(body[:, 2].mean() + np.max((projections - projections.mean()) * axis[2]) - ground_z),
        tilt_deg=float(np.degrees(np.arccos(min(1, abs(axis[2]))))),
    )


def _compute_principal_axis(points: np.ndarray) -> np.ndarray:
    centered = points - points.mean(axis=0)
    return np.linalg.eigh(centered.T @ centered)[1][:, -1]


def _assign_slices(projections: np.ndarray, slice_count: int) -> np.ndarray:
    return np.digitize(projections, np.linspace(projections.min(), projections.max(), slice_count + 1)[1:-1])


def _remove_awns(points: np.ndarray) -> np.ndarray:
    """Remove the end slices that contain far fewer points than a slice through the body."""
    slice_indices = _assign_slices(
        points @ _compute_principal_axis(points), int(np.clip(len(points) // 15, 1, _MAX_SLICE_COUNT))
    )
    counts = np.bincount(slice_indices)
    dense_slices = np.flatnonzero(counts >= 0.35 * np.median(counts[slice_indices]))
    return points[(slice_indices >= dense_slices[0]) & (slice_indices <= dense_slices[-1])]


def _measure_radius(points: np.ndarray, axis: np.ndarray) -> float:
    if not len(points):
        return 0.0
    offsets = points - points.mean(axis=0)
    return float(np.median(np.linalg.norm(np.cross(offsets, axis), axis=1)))
