"""Growth of a seed into the block of cells that have soil on all four sides.

A cell is a plot, or one sown row of a plot. A line is the cells that have the same index on one axis.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import shapely
from scipy import fft

from fieldpheno.plots.detection.profiles import Cells, find_best_run, find_gaps, locate_cells
from fieldpheno.plots.detection.seeds import Seed

MIN_LINE_SCORE = 0.25
"""A line of cells is planted if its contrast with its gaps is this fraction of the typical contrast."""
_MAX_ITERATION_COUNT = 8
_SAMPLES_PER_PERIOD_RANGE = (8, 40)
_MAX_SHEAR = 0.12
_MIN_CONTRAST = 0.004
"""In units of the vegetation index: about one gray level of an 8-bit image."""
_MIN_T_STATISTIC = 5
_MIN_ALLEY_DEPTH = 0.35
_MAX_WARP_SIZE_PX = 32_000


@dataclass(frozen=True)
class Axis:
    """The lines of a lattice along one normal, in pixels from its origin."""

    centers: np.ndarray
    period: float
    scores: np.ndarray
    """The contrast of each line with its gaps, relative to that of a typical line."""
    block: slice
    """The lines from the first planted one to the last."""
    planted_width: float
    inner_gap_width: float
    """The widest gap inside a cell, such as that between its sown rows."""
    is_divisible: bool

    @property
    def line_count(self) -> int:
        return self.block.stop - self.block.start

    @property
    def bounds(self) -> np.ndarray:
        return self.centers[self.block][[0, -1]] + np.array([-0.5, 0.5]) * self.period


@dataclass(frozen=True)
class Lattice:
    """A block of cells. The coordinates of a pixel `point` are `normals @ (point - origin)`."""

    origin: np.ndarray
    normals: np.ndarray
    axes: tuple[Axis, Axis]
    vegetation: np.ndarray
    """The mean index of each cell, with one dimension for each of `axes`."""
    contrast: float
    is_significant: bool

    def to_pixels(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ np.linalg.inv(self.normals).T + self.origin

    @cached_property
    def outline(self) -> shapely.Polygon:
        first, second = (axis.bounds for axis in self.axes)
        return shapely.Polygon(self.to_pixels(np.c_[first[[0, 1, 1, 0]], second[[0, 0, 1, 1]]]))

    @property
    def periods(self) -> np.ndarray:
        return np.array([axis.period for axis in self.axes])


def fit_lattice(image: np.ndarray, seed: Seed, min_line_count: int) -> Lattice | None:
    """Alternately refine the geometry of `seed` and grow its region. Return None if it has no cells."""
    origin, normals, periods, radii = seed.center, seed.normals, seed.periods, seed.radii
    previous_counts = None
    for iteration in range(_MAX_ITERATION_COUNT):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Means without data are NaN.
            normals = _refine_normals(image, origin, normals, periods, radii)
            lattice = _measure_lattice(image, origin, normals, periods, radii)
        if not lattice or (iteration > 0 and not lattice.is_significant):
            return None
        counts = [axis.line_count for axis in lattice.axes]
        if min(counts) < min_line_count:
            return None
        if counts == previous_counts and np.allclose(lattice.periods, periods, rtol=0.01):
            break
        bounds = np.array([axis.bounds for axis in lattice.axes])
        origin, radii = lattice.to_pixels(bounds.mean(axis=1)), np.ptp(bounds, axis=1) / 2
        periods, previous_counts = lattice.periods, counts
    # If a cell contains a gap like those around it, the period is a multiple of the true one.
    return lattice if lattice and not any(axis.is_divisible for axis in lattice.axes) else None


def _resample_image(
    image: np.ndarray, origin: np.ndarray, normals: np.ndarray, steps: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Return the means of `image` in the samples from `bounds[:, 0]` to `bounds[:, 1]`, of size `steps`."""
    counts = bounds[:, 1] - bounds[:, 0]
    factors = np.clip(np.round(steps).astype(int), 1, np.maximum(_MAX_WARP_SIZE_PX // counts, 1))
    inverse = np.linalg.inv(normals)
    offset = origin + inverse @ (steps * (bounds[:, 0] + 0.5 / factors)) - 0.5
    matrix = np.c_[(inverse * steps / factors)[:, ::-1], offset]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(image, matrix, (counts * factors)[::-1].tolist(), flags=flags, borderValue=np.nan)
    return cv2.resize(warped, counts[::-1].tolist(), interpolation=cv2.INTER_AREA)


def _choose_sample_counts(periods: np.ndarray) -> np.ndarray:
    return np.clip(np.ceil(1.3 * periods), *_SAMPLES_PER_PERIOD_RANGE).astype(int)


def _refine_normals(
    image: np.ndarray, origin: np.ndarray, normals: np.ndarray, periods: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Return the `normals` that give the sharpest profiles. Alleys need not be perpendicular to rows."""
    sample_counts = _choose_sample_counts(periods)
    steps = periods / sample_counts
    limits = np.ceil(radii / steps).astype(int)
    samples = _resample_image(image, origin, normals, steps, np.c_[-limits, limits])
    refined = normals.copy()
    for axis, values in enumerate((samples, samples.T)):
        length, width = values.shape
        strips = cv2.resize(values, (min(width, 32), length), interpolation=cv2.INTER_AREA)
        frequencies = fft.rfftfreq(length, steps[axis])
        is_used = (frequencies * periods[axis] > 0.7) & (frequencies * periods[axis] < 6.5)
        spectra = fft.rfft(np.nan_to_num(strips - np.nanmean(strips, axis=0)), axis=0)[is_used]
        positions = ((np.arange(strips.shape[1]) + 0.5) / strips.shape[1] - 0.5) * width * steps[1 - axis]
        # Beyond this limit, the diagonals of the lattice align.
        limit = min(
            _MAX_SHEAR, 0.6 * periods[axis] / radii[1 - axis], 0.4 * periods[axis] / periods[1 - axis]
        )
        shears = np.linspace(-limit, limit, 41)
        phases = np.exp(-2j * np.pi * shears[:, None, None] * np.outer(frequencies[is_used], positions))
        powers = np.abs((phases * spectra).sum(axis=2)) ** 2 @ frequencies[is_used]
        if powers.any():
            refined[axis] += shears[powers.argmax()] * normals[1 - axis]
    return refined / np.linalg.norm(refined, axis=1, keepdims=True)


def _measure_lattice(
    image: np.ndarray, origin: np.ndarray, normals: np.ndarray, periods: np.ndarray, radii: np.ndarray
) -> Lattice | None:
    """Learn the cells within `radii` of `origin`, and find the block of such cells in a larger area."""
    if abs(normals[0] @ normals[1]) > 0.4 or periods.min() < 2:
        return None
    sample_counts = _choose_sample_counts(periods)
    steps = periods / sample_counts
    image_corners = (np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * image.shape[::-1] - origin) @ normals.T
    max_distance = 2.5 * radii + 3 * periods
    lower = np.clip(image_corners.min(axis=0) - periods, -max_distance, -radii)
    upper = np.clip(image_corners.max(axis=0) + periods, radii, max_distance)
    bounds = np.round(np.c_[lower / steps, upper / steps]).astype(int)
    samples = _resample_image(image, origin, normals, steps, bounds)
    regions = [
        slice(max(-limit - start, 0), limit - start)
        for limit, start in zip(np.round(radii / steps).astype(int), bounds[:, 0], strict=True)
    ]
    first = locate_cells(np.nanmean(samples[:, regions[1]], axis=1), sample_counts[0], regions[0])
    second = locate_cells(np.nanmean(samples[regions[0]], axis=0), sample_counts[1], regions[1])
    if not first or not second:
        return None
    vegetation, contrasts = _measure_cells(samples, first, second)
    blocks = [
        slice(*np.searchsorted(cells.centers, [region.start, region.stop]))
        for cells, region in zip((first, second), regions, strict=True)
    ]
    scores = [np.empty(0)] * 2
    for axis in (0, 1, 0, 1):
        typical = np.nanmean(contrasts[:, *blocks].reshape(2, -1), axis=1)
        if not (typical > 0).all():
            return None
        relative = np.moveaxis(contrasts / typical.repeat(2)[:, None, None], axis + 1, 1)[
            :, :, blocks[1 - axis]
        ]
        side_scores = np.nanmean(np.clip(relative, -2, 2), axis=2)
        scores[axis] = np.nan_to_num(np.nanmin(side_scores, axis=0)) * (
            np.isfinite(relative).mean(axis=(0, 2)) > 0.25
        )
        blocks[axis] = find_best_run(np.clip(scores[axis], -0.25, 1) - MIN_LINE_SCORE)
    first_axis, second_axis = (
        _build_axis(cells, bounds[axis, 0], steps[axis], scores[axis], blocks[axis])
        for axis, cells in enumerate((first, second))
    )
    contrast, is_significant = _assess_block(
        vegetation[*blocks], contrasts[:, *blocks], int(periods.argmax())
    )
    return Lattice(origin, normals, (first_axis, second_axis), vegetation, contrast, is_significant)


def _measure_cells(samples: np.ndarray, first: Cells, second: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each cell, and its differences from the four adjacent gaps, two for each axis."""
    sums, counts = (
        cv2.integral(np.nan_to_num(samples), sdepth=cv2.CV_64F),
        cv2.integral(np.isfinite(samples).view(np.uint8)),
    )

    def find_zones(cells: Cells) -> np.ndarray:
        period = len(cells.template)
        start = cells.gap_width - cells.gap_width // 2 - period // 2
        edges = start + np.array([-cells.gap_width, 0, period - cells.gap_width, period])
        return edges[:, None] + cells.centers

    zones = find_zones(first), find_zones(second)

    def compute_means(first_zone: int, second_zone: int) -> np.ndarray:
        rows, columns = zones[0][first_zone : first_zone + 2], zones[1][second_zone : second_zone + 2]
        index = np.ix_(rows.ravel().clip(0, samples.shape[0]), columns.ravel().clip(0, samples.shape[1]))
        total, count = (
            np.diff(np.diff(table[index].reshape(*rows.shape, *columns.shape), axis=0), axis=2)[0, :, 0]
            for table in (sums, counts)
        )
        return np.where(count > 0.4 * np.ptp(rows[:, 0]) * np.ptp(columns[:, 0]), total / count, np.nan)

    means = compute_means(1, 1)
    return means, np.array([means - compute_means(*zone) for zone in ((0, 1), (2, 1), (1, 0), (1, 2))])


def _build_axis(cells: Cells, start: int, step: float, scores: np.ndarray, block: slice) -> Axis:
    period = len(cells.template)
    is_planted = scores[block] >= MIN_LINE_SCORE
    spacings = np.diff(cells.centers[block])[is_planted[1:] & is_planted[:-1]]
    median_spacing = np.sort(spacings)[(len(spacings) - 1) // 2] if len(spacings) else period
    regular_spacings = spacings[np.abs(spacings - median_spacing) <= 0.15 * period]
    shift = (2 * (cells.gap_width - cells.gap_width // 2) - cells.gap_width + period % 2) / 2
    # A low level keeps the ragged ends of plots inside them.
    gap_widths = [width for _, width in find_gaps(cells.template, 0.3)]
    # A single line has no spacing, so its period is one that leaves room for gaps.
    return Axis(
        centers=(cells.centers + start + shift) * step,
        period=step
        * (regular_spacings.mean() if len(regular_spacings) else 1.5 * (period - cells.gap_width)),
        scores=scores,
        block=block,
        planted_width=step * (period - gap_widths[0]),
        inner_gap_width=step * max(gap_widths[1:], default=0),
        is_divisible=max([width for _, width in find_gaps(cells.template, 0.5)[1:]], default=0)
        > 0.8 * cells.gap_width,
    )


def _assess_block(vegetation: np.ndarray, contrasts: np.ndarray, long_axis: int) -> tuple[float, bool]:
    """Return the lowest mean of the four `contrasts`, and whether texture or noise cannot explain them."""
    sides = contrasts.reshape(4, -1)
    means = np.nanmean(sides, axis=1)
    t_statistics = means / np.nanstd(sides, axis=1, ddof=1) * np.sqrt(np.isfinite(sides).sum(axis=1))
    # Adjacent plots may nearly touch, but the alleys at their ends are bare, unlike thin spots in a crop.
    soil = np.nanquantile(vegetation - contrasts, 0.1)
    depth = np.nanmin(means.reshape(2, 2)[long_axis]) / (np.nanmean(vegetation) - soil)
    contrast = float(np.nanmin(means))
    min_t_statistic = min(_MIN_T_STATISTIC, np.sqrt(vegetation.size))
    return contrast, bool(
        contrast > _MIN_CONTRAST and np.nanmin(t_statistics) > min_t_statistic and depth > _MIN_ALLEY_DEPTH
    )
