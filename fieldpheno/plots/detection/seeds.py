"""Search for windows of an image that are periodic in two nearly perpendicular directions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from scipy import fft, ndimage

_MIN_WINDOW_PX = 64
_MAX_SPECTRUM_SIZE = 256
_MAX_SMALL_WINDOW_COUNT = 300
_MIN_CYCLE_COUNT = 2.2
_PERIOD_RANGE_M = (0.2, 40)
_MIN_ALLEY_M = 0.4
_MAX_SKEW_DEGREES = 15
_PEAK_COUNT = 24
_NOISE_LEVEL = 0.02
_SEEDS_PER_WINDOW_SIZE = 6


@dataclass(frozen=True)
class Seed:
    """An initial estimate of a lattice, in (x, y) pixels."""

    center: np.ndarray
    normals: np.ndarray
    """For each axis, the unit vector perpendicular to its lines of cells."""
    periods: np.ndarray
    radii: np.ndarray
    """For each axis, the distance from `center` within which the estimate holds."""
    strength: float = 0

    def has_geometry(self, normals: np.ndarray, periods: np.ndarray) -> bool:
        """Return whether `normals` and `periods` each nearly match an axis of this seed."""
        is_similar = (np.abs(self.normals @ normals.T) > np.cos(np.radians(4))) & (
            np.abs(np.log(self.periods[:, None] / periods)) < 0.08
        )
        return bool(is_similar.any(axis=0).all())


def find_seeds(image: np.ndarray, pixel_size_m: float, is_single_line: bool) -> list[Seed]:
    """Return distinct seeds from windows of all sizes, strongest first.

    Windows isolate a trial from its surroundings. If `is_single_line`, the trial has only one period.
    """
    seeds: list[Seed] = []
    size = _MIN_WINDOW_PX
    while size <= max(4 * max(image.shape), _MIN_WINDOW_PX):
        if size >= _MAX_SPECTRUM_SIZE or 4 * image.size / size**2 < _MAX_SMALL_WINDOW_COUNT:
            candidates = sorted(_scan_windows(image, size, pixel_size_m, is_single_line), key=_rank_seed)
            seeds += _select_distinct(candidates, slice(None), _SEEDS_PER_WINDOW_SIZE * (1 + is_single_line))
            if size * pixel_size_m < _PERIOD_RANGE_M[1]:
                for seed in _select_distinct(candidates, slice(1), _SEEDS_PER_WINDOW_SIZE):
                    seeds += filter(None, (_extend_seed(image, seed, axis, pixel_size_m) for axis in (0, 1)))
        size *= 2
    return sorted(seeds, key=_rank_seed)


def _rank_seed(seed: Seed) -> float:
    return -seed.strength


def _select_distinct(seeds: list[Seed], axes: slice, count: int) -> list[Seed]:
    """Return the first `count` of `seeds` that differ from the preceding ones on `axes`."""
    distinct: list[Seed] = []
    for seed in seeds:
        if not any(other.has_geometry(seed.normals[axes], seed.periods[axes]) for other in distinct):
            distinct.append(seed)
        if len(distinct) == count:
            break
    return distinct


def _extend_seed(image: np.ndarray, seed: Seed, axis: int, pixel_size_m: float) -> Seed | None:
    """Follow the lines of `axis` beyond the window of `seed`, and take the other period from their breaks.

    A window that is long enough for several plots may be too wide to isolate a narrow trial.
    """
    normal, period, radius = seed.normals[axis], seed.periods[axis], seed.radii[axis]
    direction, max_distance = normal[::-1] * [-1, 1], int(_PERIOD_RANGE_M[1] / pixel_size_m)
    across = np.arange(-radius, radius, period / 4)
    points = (
        seed.center
        + np.arange(-max_distance, max_distance)[:, None, None] * direction
        + across[:, None] * normal
    )
    values = ndimage.map_coordinates(image, points.T[::-1], order=1, cval=np.nan)
    wave = np.exp(2j * np.pi * across / period) @ np.nan_to_num(values - values.mean(axis=0))
    amplitudes = np.abs(ndimage.uniform_filter1d(wave, int(_MIN_ALLEY_M / pixel_size_m) + 1))
    is_sown = amplitudes > 0.35 * np.quantile(
        amplitudes[max(max_distance - int(radius), 0) : max_distance + int(radius)], 0.75
    )
    edges = np.diff(is_sown.astype(int))
    # Consecutive starts of plots are one pitch apart, and so are consecutive ends.
    pairs = np.vstack(
        [
            np.c_[indices[:-1], indices[1:]]
            for indices in (np.flatnonzero(edges > 0), np.flatnonzero(edges < 0))
        ]
    )
    if len(pairs) < 2:
        return None
    nearest = pairs[np.argsort(np.abs(pairs.mean(axis=1) - max_distance))[:3]]
    pitch = np.median(np.diff(nearest))
    if pitch < 1.5 * seed.periods.max():
        return None
    return Seed(
        seed.center,
        np.array([normal, direction]),
        np.array([period, pitch]),
        np.array([radius, 1.5 * pitch]),
        seed.strength,
    )


def _scan_windows(image: np.ndarray, size: int, pixel_size_m: float, is_single_line: bool) -> Iterator[Seed]:
    scale = max(size // _MAX_SPECTRUM_SIZE, 1)
    width = size // scale
    if min(image.shape) < 2 * scale:
        return
    scaled = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    padded = np.pad(scaled, width // 2, constant_values=np.nan)
    taper = np.outer(np.hanning(width), np.hanning(width)).astype(np.float32)
    cycles = np.hypot(*np.ogrid[-width // 2 : width // 2, -width // 2 : width // 2])
    periods_m = size * pixel_size_m / np.maximum(cycles, 1e-9)
    is_allowed = (cycles >= _MIN_CYCLE_COUNT) & (cycles < 0.42 * width)
    is_allowed &= (periods_m > _PERIOD_RANGE_M[0]) & (periods_m < _PERIOD_RANGE_M[1])
    is_allowed[: width // 2] = is_allowed[width // 2, : width // 2] = False  # The spectrum is symmetric.
    counts = [int(np.ceil(2 * length / width)) for length in scaled.shape]
    starts = [
        ((np.arange(n) + 0.5) * length / n).astype(int)
        for n, length in zip(counts, scaled.shape, strict=True)
    ]
    for top, left in product(*starts):
        window = padded[top : top + width, left : left + width]
        weights = taper * np.isfinite(window)
        if not weights.any():
            continue
        values = np.nan_to_num(window)
        values = values - np.average(values, weights=weights)
        # Relative to the window's own variation, so that a sparse trial competes with a dense crop beside it.
        deviation = np.sqrt(np.average(values**2, weights=weights)) + _NOISE_LEVEL
        gain = 1 / (deviation * weights.sum() ** 0.75 * taper.sum() ** 0.25)
        frequencies, strengths = _find_peaks(
            gain * fft.fftshift(np.abs(fft.fft2(values * weights))), is_allowed
        )
        center = np.array([left, top], float) * scale
        for pair, strength in _pair_peaks(frequencies, strengths, size * pixel_size_m, is_single_line):
            periods = size / np.abs(pair)
            normals = np.c_[pair.real, pair.imag] / np.abs(pair)[:, None]
            yield Seed(center, normals, periods, np.maximum(size / 4, 1.2 * periods), strength)


def _find_peaks(spectrum: np.ndarray, is_allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies of the highest peaks, as x + iy cycles per window, and their prominences."""
    spectrum = spectrum.astype(np.float32)
    is_peak = spectrum == cv2.dilate(spectrum, np.ones((3, 3), np.uint8))
    is_peak &= is_allowed & (spectrum > max(0.03 * spectrum.max(), 1e-5))
    rows, columns = np.nonzero(is_peak)
    # A field's edge or texture has peaks too, but they are followed by others at slightly higher frequencies.
    bins = (columns + 1j * rows)[:, None] - len(spectrum) // 2 * (1 + 1j)
    outer = bins * np.minimum(1 + np.array([2, 3, 4, 5]) / np.abs(bins), 1.7) + len(spectrum) // 2 * (1 + 1j)
    outer_indices = np.round([outer.imag, outer.real]).astype(int) % len(spectrum)
    prominences = spectrum[rows, columns] - 1.3 * spectrum[*outer_indices].max(axis=1)
    order = np.argsort(-prominences)[: min(_PEAK_COUNT, np.count_nonzero(prominences > 0))]
    rows, columns, prominences = rows[order], columns[order], prominences[order]

    def interpolate_offset(row_step: int, column_step: int) -> np.ndarray:
        before, peak, after = (
            np.log(spectrum[rows + sign * row_step, columns + sign * column_step] + 1e-9)
            for sign in (-1, 0, 1)
        )
        return (after - before) / (4 * peak - 2 * before - 2 * after + 1e-9) - len(spectrum) // 2

    frequencies = columns + interpolate_offset(0, 1) + 1j * (rows + interpolate_offset(1, 0))
    # The sum of a lattice's two frequencies is also a peak, beside the higher frequency.
    relative = frequencies[:, None] / frequencies
    is_beside = (np.abs(np.abs(relative.real) - 1) < 0.08) & (np.abs(relative.imag) < 0.5)
    is_primary = ~np.tril(is_beside, -1).any(axis=1)
    return frequencies[is_primary], prominences[is_primary]


def _pair_peaks(
    frequencies: np.ndarray, strengths: np.ndarray, window_m: float, is_single_line: bool
) -> Iterator[tuple[np.ndarray, float]]:
    if not len(frequencies):
        return
    # The other period may be too long for the window. For a single line, any that exceeds the plots will do.
    perpendicular = 1j * frequencies[0] / abs(frequencies[0])
    for cycle_count in (2, 3, 4.5) if is_single_line else (3,):
        if window_m / cycle_count < _PERIOD_RANGE_M[1]:
            yield np.array([frequencies[0], perpendicular * cycle_count]), 0.2 * strengths[0]
    for first in range(0 if is_single_line else min(len(frequencies), 4)):
        skews = np.abs(np.cos(np.angle(frequencies / frequencies[first])))
        perpendicular_indices = np.flatnonzero(skews < np.sin(np.radians(_MAX_SKEW_DEGREES)))
        for second in perpendicular_indices[perpendicular_indices > first][:3]:
            high, low = sorted(frequencies[[first, second]], key=abs, reverse=True)
            if abs(low) < 4:  # The direction of so few cycles is imprecise.
                low = 1j * high / abs(high) * abs(low)
            yield np.array([high, low]), strengths[second] ** 0.75 * strengths[first] ** 0.25
