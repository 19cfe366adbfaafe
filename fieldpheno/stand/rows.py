"""Row geometry of a field: local row direction, lateral scatter, and the likelihood of lying on a row.

Positions are (x, y) in millimeters. All windows are fixed in those coordinates, so no result depends on how
the mosaic was divided into blocks.
"""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np

from fieldpheno.common.jit import jit_fastmath_kernel
from fieldpheno.geometry.spatial_index import Bins, bin_points, find_nearest_neighbors, find_points_in_box

TYPICAL_NULL_EVIDENCE, MAX_NULL_EVIDENCE = 3.0, 12.0
"""The median and the near maximum of the log likelihood that rows gain in simulated random stands."""
MIN_SOURCE_WEIGHT = 0.1
"""Candidates with a lower crop weight are not used as evidence of rows, which bounds the cost of weeds."""
_RADIUS_IN_SPACINGS, _MIN_RADIUS_MM = 6, 800
_ANGLE_BIN_COUNT = 90
_SCATTERS_IN_SPACINGS = np.array([0.06, 0.1, 0.16, 0.25, 0.4, 0.6])
_DIRECTION_ERROR = 0.025
"""In radians. A row's band widens with distance by this much, which also absorbs curvature."""
_BAND_WIDTH_RATIO, _BAND_FRACTION = 4.0, 0.5
"""Hoeing leaves weeds only near the rows, so a fraction of them is expected in a band so many rows wide."""
_PRIOR_NEIGHBOR_COUNT = 0.5
_OFF_ROW_FRACTION = 0.02
"""The fraction of crop plants that appear to stand between the rows."""
_TIE_BREAK_GAIN = 0.4
"""Square planting has two equal directions. The preferred one wins unless the other leads by this much."""
_MAX_SAMPLE_COUNT = 1500
_MAX_SPACING_COUNT = 20_000


class RowGeometry(NamedTuple):
    headings: np.ndarray
    """For each position, the unit vector along the rows as a complex number."""
    spacing_mm: float
    """The median distance from a plant to its nearest neighbor."""
    scatter_mm: float
    """The standard deviation of the lateral offset between two plants of a row."""
    contrast: float
    """The mean log likelihood ratio of rows to a random stand, per plant. Near or below 0 without rows."""
    plant_count: float

    @property
    def radius_mm(self) -> int:
        return compute_neighbor_radius(self.spacing_mm)

    def compute_reliability(self, null_evidence: float) -> float:
        """Return 0 where no rows show, up to 1 where they are certain.

        Choosing the best direction gains up to `null_evidence` of log likelihood even in a random stand.
        """
        significance = np.clip(self.contrast * self.plant_count / null_evidence - 1, 0, 1)
        return float(significance * np.clip((self.contrast - 0.08) / 0.17, 0, 1))

    def orient(self, positions: np.ndarray, weights: np.ndarray) -> Self:
        """Return this geometry with the headings of other `positions` of the same field."""
        return self._replace(headings=_estimate_headings(positions, weights, self.spacing_mm, None))


def compute_neighbor_radius(spacing_mm: float) -> int:
    return round(max(_RADIUS_IN_SPACINGS * spacing_mm, _MIN_RADIUS_MM))


def estimate_row_geometry(
    positions: np.ndarray, weights: np.ndarray, preferred_heading: complex | None = None
) -> RowGeometry:
    """Fit rows to `positions`, each of which is a crop plant with the probability in `weights`."""
    is_plant = weights > 0.5 * weights.max(initial=0)
    if is_plant.sum() < 3 or weights.max() < MIN_SOURCE_WEIGHT:
        return RowGeometry(np.full(len(positions), preferred_heading or 1, complex), 200, 20, 0, 0)
    spacing = float(
        np.clip(np.median(find_nearest_neighbors(positions[is_plant][:_MAX_SPACING_COUNT])[0]), 20, 3000)
    )
    headings = _estimate_headings(positions, weights, spacing, preferred_heading)
    geometry = RowGeometry(headings, spacing, 0, 0, float(weights[weights >= MIN_SOURCE_WEIGHT].sum()))
    sample = np.flatnonzero(weights >= MIN_SOURCE_WEIGHT)
    sample = sample[:: len(sample) // _MAX_SAMPLE_COUNT + 1]
    scatters = spacing * _SCATTERS_IN_SPACINGS
    contrasts = []
    for scatter in scatters:
        sums = _sum_neighbors(positions, weights, weights, geometry._replace(scatter_mm=scatter), sample)
        ratios = _divide_densities(sums[0], sums[2])
        # A quarter of the weight may be on weeds, which must not widen the rows.
        contrasts.append(np.average(np.log(0.75 * ratios + 0.25), weights=weights[sample]))
    return geometry._replace(scatter_mm=scatters[np.argmax(contrasts)], contrast=float(max(contrasts)))


def compute_row_evidence(
    positions: np.ndarray, weights: np.ndarray, priorities: np.ndarray, geometry: RowGeometry
) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays over `positions`, which are crop plants with the probabilities in `weights`.

    The first is the crop density along the position's row line over the density around it. The position
    itself is left out, or every weed would make its own row. The second is the probability that a crop plant
    with a higher value in `priorities` stands within half a spacing.
    """
    row, band, disk, conflicts = _sum_neighbors(positions, weights, priorities, geometry, np.s_[:])
    return _divide_densities(row, _BAND_FRACTION * band + (1 - _BAND_FRACTION) * disk), conflicts


def _divide_densities(row_sums: np.ndarray, null_sums: np.ndarray) -> np.ndarray:
    ratios = (row_sums + _PRIOR_NEIGHBOR_COUNT) / (null_sums + _PRIOR_NEIGHBOR_COUNT)
    return (1 - _OFF_ROW_FRACTION) * ratios + _OFF_ROW_FRACTION


def _sum_neighbors(
    positions: np.ndarray,
    weights: np.ndarray,
    priorities: np.ndarray,
    geometry: RowGeometry,
    targets: np.ndarray | slice,
) -> np.ndarray:
    sources = np.flatnonzero(weights >= MIN_SOURCE_WEIGHT)
    target_records = np.column_stack([positions[targets], priorities[targets]])
    if not len(sources):
        return np.zeros((4, len(target_records)))
    bins, headings = bin_points(positions[sources], geometry.radius_mm // 3), geometry.headings[sources]
    records = np.column_stack(
        [positions[sources], priorities[sources], weights[sources], headings.real, headings.imag]
    )
    limits = float(geometry.radius_mm), 0.5 * geometry.spacing_mm, float(geometry.scatter_mm)
    return _sum_kernels(target_records, records, bins, *limits)


def _estimate_headings(
    positions: np.ndarray, weights: np.ndarray, spacing: float, preferred_heading: complex | None
) -> np.ndarray:
    """Return the most frequent direction between neighbors, in the square window of each position."""
    radius, sources = compute_neighbor_radius(spacing), np.flatnonzero(weights >= MIN_SOURCE_WEIGHT)
    # Windows grow where plants are sparse, so that the grid is never much larger than the input.
    size = max(radius, np.sqrt(np.ptp(positions, axis=0).prod() / max(len(sources) / 4, 4096)))
    cells = np.floor(positions / size).astype(np.int64)
    cells -= cells.min(axis=0)
    grid = np.zeros((*(cells.max(axis=0) + 1), _ANGLE_BIN_COUNT), np.float32)
    if len(sources):
        points, bins = positions[sources], bin_points(positions[sources], radius // 3)
        _count_angles(points, weights[sources], cells[sources], bins, float(radius), 0.5 * spacing, grid)
    grid = cv2.GaussianBlur(grid, (5, 5), 0.7, borderType=cv2.BORDER_CONSTANT)
    used_cells, cell_of_position = np.unique(cells[:, 0] * grid.shape[1] + cells[:, 1], return_inverse=True)
    angles = np.pi * (np.arange(_ANGLE_BIN_COUNT) + 0.5) / _ANGLE_BIN_COUNT
    differences = np.angle(np.exp(2j * (angles[:, None] - angles))) / 2
    counts = grid.reshape(-1, _ANGLE_BIN_COUNT)[used_cells] @ np.exp(-0.5 * (differences / 0.06) ** 2)
    # Where a window has few plants, the direction of the whole field decides.
    overall = counts.sum(axis=0)
    counts += 4 * overall / max(overall.max(), 1e-9)
    preferred = np.angle(preferred_heading) if preferred_heading else angles[overall.argmax()]
    peaks = (counts * (1 + _TIE_BREAK_GAIN * (np.cos(2 * (angles - preferred)) > 0.5))).argmax(axis=1)
    before, peak, after = (counts[np.arange(len(peaks)), (peaks + step) % len(angles)] for step in (-1, 0, 1))
    shifts = np.clip(0.5 * (after - before) / np.maximum(2 * peak - before - after, 1e-9), -0.5, 0.5)
    return np.exp(1j * (angles[peaks] + shifts * np.pi / _ANGLE_BIN_COUNT))[cell_of_position]


@jit_fastmath_kernel
def _count_angles(
    points: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    bins: Bins,
    radius: float,
    min_distance: float,
    grid: np.ndarray,
) -> None:
    scratch = np.empty(len(points), np.int32)
    for index in range(len(points)):
        # Half of the disk holds each pair once.
        center = points[index, 0] + radius / 2, points[index, 1]
        for other in find_points_in_box(bins, center, radius / 2, radius, scratch):
            dx, dy = points[other, 0] - points[index, 0], points[other, 1] - points[index, 1]
            if dx >= 0 and min_distance**2 < dx * dx + dy * dy < radius**2:
                angle_bin = (
                    int((math.atan(np.float32(dy / (dx + 1e-9))) / math.pi + 1) * _ANGLE_BIN_COUNT)
                    % _ANGLE_BIN_COUNT
                )
                for end in (index, np.int64(other)):
                    grid[cells[end, 0], cells[end, 1], angle_bin] += weights[index] * weights[other]


@jit_fastmath_kernel
def _sum_kernels(
    targets: np.ndarray, sources: np.ndarray, bins: Bins, radius: float, min_distance: float, scatter: float
) -> np.ndarray:
    """Return for each target the weight under a row, a band and a disk kernel, and the largest conflict.

    Both arrays hold x, y and priority, and `sources` also weight and heading. The kernels have equal
    integrals.
    """
    sums, scratch = np.empty((4, len(targets))), np.empty(len(sources), np.int32)
    row_scale = 3 * math.pi * radius / 8 / math.sqrt(2 * math.pi)
    for index in range(len(targets)):
        x, y, priority = targets[index, 0], targets[index, 1], targets[index, 2]
        row = band = disk = conflict = 0.0
        for other in find_points_in_box(bins, (x, y), radius, radius, scratch):
            dx, dy = x - sources[other, 0], y - sources[other, 1]
            squared_distance = dx * dx + dy * dy
            # A clump lies along every direction, so close neighbors are no evidence of a row.
            if squared_distance < min_distance**2:
                conflict = max(conflict, sources[other, 3] * (sources[other, 2] > priority))
            elif squared_distance < radius**2:
                weight = sources[other, 3] * (1 - squared_distance / radius**2)
                lateral = dy * sources[other, 4] - dx * sources[other, 5]
                variance = scatter**2 + _DIRECTION_ERROR**2 * squared_distance
                disk += weight
                if lateral**2 < 9 * _BAND_WIDTH_RATIO**2 * variance:
                    exponent, weight = -0.5 * lateral**2 / variance, weight / math.sqrt(variance)
                    band += weight * math.exp(exponent / _BAND_WIDTH_RATIO**2)
                    row += weight * math.exp(exponent) if exponent > -6 else 0.0
        sums[0, index], sums[1, index] = row_scale * row, row_scale * band / _BAND_WIDTH_RATIO
        sums[2, index], sums[3, index] = disk, conflict
    return sums
