"""Estimation of a cloud's up direction: the stems give the axis, and the ears give its sign."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from fieldpheno.ears.clouds.cloud import Cloud, compute_upright_rotation
from fieldpheno.ears.inference import PointLabels
from fieldpheno.ears.voxels import Voxels, compute_cell_indices, compute_group_means
from fieldpheno.errors import CloudError

_MAX_POINT_COUNT = 200_000
_MAX_NEIGHBORHOOD_COUNT = 5000
_NEIGHBOR_COUNT = 16
_CELL_SIZE = 0.03
"""As a fraction of the cloud's smallest extent, which is close to a plant's width even for a row of them."""
_MIN_LINEARITY = 0.7
_MIN_STEM_FRACTION = 0.15
"""With fewer neighborhoods along the axis, it may be a table's edge or a row, so ears must confirm it."""
_MAX_LEAN_DEGREES = 35
"""Stems that lean less from a coordinate axis are assumed to be in a leveled cloud."""
_CONCLUSIVE_EAR_SCORE = 0.07
"""Upside down, simulated plants score up to about 0.05."""


@dataclass(frozen=True)
class UprightCloud:
    """A cloud that was labeled with `up` as its up direction."""

    up: str
    voxels: Voxels
    labels: PointLabels

    @property
    def ear_score(self) -> float:
        """The fraction of points that are ears, weighted by their certainty."""
        return float(np.mean((self.labels.ear_ids > 0) * (1 - self.labels.uncertainty)))


def label_upright(cloud: Cloud, up: str, label_voxels: Callable[[Voxels], PointLabels]) -> UprightCloud:
    """Label `cloud` with the up direction `up`, which is estimated if it is `auto`."""

    def label_cloud(direction: str) -> UprightCloud:
        voxels = cloud.voxelize(compute_upright_rotation(direction))
        return UprightCloud(direction, voxels, label_voxels(voxels))

    likely_up, *alternatives = _list_candidates(cloud.points) if up == "auto" else [up]
    best = label_cloud(likely_up)
    if likely_up == "z" and best.ear_score >= _CONCLUSIVE_EAR_SCORE:
        return best
    for direction in alternatives:
        with suppress(CloudError):
            candidate = label_cloud(direction)
            if candidate.ear_score >= max(_CONCLUSIVE_EAR_SCORE, 2 * best.ear_score):
                best = candidate
    return best


def _list_candidates(points: np.ndarray) -> list[str]:
    """Return the plausible up directions of `points`, with the most likely one first."""
    sample = points[:: len(points) // _MAX_POINT_COUNT + 1]
    sample = sample - np.median(sample, axis=0)
    extents = np.ptp(np.quantile(sample, [0.02, 0.98], axis=0), axis=0)
    scaled = np.clip(sample / (max(extents.min(), extents.max() / 100) or 1), -1000, 1000)
    cells = compute_group_means(compute_cell_indices(scaled, _CELL_SIZE), scaled)
    if len(cells) < _NEIGHBOR_COUNT:
        return ["z"]
    axis, stem_fraction = _estimate_stem_axis(cells)
    if _format_direction(axis) in ("z", "-z"):
        return ["z", "-z"]
    # Tillers diverge from the crown, so the upper end is usually the wider one.
    heights = cells @ axis
    low, high = np.quantile(heights, [0.15, 0.85])
    lower_width, upper_width = (
        np.cross(cells[is_end], axis).var(axis=0).sum() for is_end in (heights <= low, heights >= high)
    )
    axis = axis if upper_width >= lower_width else -axis
    directions = [_format_direction(axis), _format_direction(-axis)]
    return [*directions, "z"] if stem_fraction >= _MIN_STEM_FRACTION else ["z", *directions]


def _estimate_stem_axis(cells: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the main direction of the linear neighborhoods of `cells`, and the fraction that follows it."""
    centers = cells[:: len(cells) // _MAX_NEIGHBORHOOD_COUNT + 1]
    neighbors = cells[KDTree(cells).query(centers, _NEIGHBOR_COUNT)[1]]
    offsets = neighbors - neighbors.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(offsets.mT @ offsets)
    directions = vectors[variances[:, 1] < (1 - _MIN_LINEARITY) * variances[:, 2], :, 2]
    alignments, axes = np.linalg.eigh(directions.T @ directions)
    return axes[:, 2], alignments[2] / len(centers)


def _format_direction(direction: np.ndarray) -> str:
    """Return the unit vector `direction` in the syntax of `--up`, as a coordinate axis if one is near."""
    index = np.abs(direction).argmax()
    if abs(direction[index]) >= np.cos(np.radians(_MAX_LEAN_DEGREES)):
        return ("-" if direction[index] < 0 else "") + "xyz"[index]
    return ",".join(f"{component:.2f}" for component in direction)
