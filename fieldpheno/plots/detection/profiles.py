"""Location of the repeating cells in a one-dimensional vegetation profile."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

_STEP_RANGE = (0.75, 1.9)
"""The distance between adjacent cells, in periods. Wheel tracks and paths lengthen some."""
_STEP_STIFFNESS = 8
_MAX_STEP_PENALTY = 0.3


@dataclass(frozen=True)
class Cells:
    """The cells along a profile, in samples."""

    centers: np.ndarray
    """The integer center of every cell, including those outside the trial."""
    template: np.ndarray
    """The mean profile of one period, with the widest gap split between its ends."""
    gap_width: int


def locate_cells(profile: np.ndarray, period: int, region: slice) -> Cells | None:
    """Learn the shape of a cell from `region` of `profile`, and track it along the entire profile."""
    is_valid = np.isfinite(profile)
    if is_valid[region].sum() < period:
        return None
    indices = np.arange(len(profile))
    profile = np.interp(indices, indices[is_valid], profile[is_valid])
    offsets = np.arange(period) - period // 2
    template, gap_width = np.cos(2 * np.pi * offsets / period), period // 2
    for iteration in range(3):
        response = ndimage.correlate1d(profile, template - template.mean(), mode="nearest")
        scale = np.sort(response[region])[-1 - len(response[region]) // (2 * period)]
        if not scale > 1e-6:
            return None
        centers = _track_peaks(np.clip(response / scale, -2, 2), period)
        inner_centers = centers[(centers >= region.start) & (centers < region.stop)]
        if not len(inner_centers):
            return None
        if iteration < 2:
            template = profile.take(inner_centers[:, None] + offsets, mode="clip").mean(axis=0)
            gap_start, gap_width = find_gaps(template, 0.5)[0]
            template = np.roll(template, -(gap_start + gap_width // 2))
    return Cells(centers, template, gap_width) if 0 < gap_width < period else None


def find_gaps(template: np.ndarray, level: float) -> list[tuple[int, int]]:
    """Return (start, width) of the circular runs of `template` below `level` of its range, largest first."""
    shift = int(template.argmax())
    low, high = np.sort(template)[[0, -1 - len(template) // 7]]
    depths = low + level * (high - low) - np.roll(template, -shift)
    runs = [run for (run,) in ndimage.find_objects(ndimage.label(depths >= 0)[0])]
    runs.sort(key=lambda run: -depths[run].sum())
    return [(run.start + shift, run.stop - run.start) for run in runs]


def _track_peaks(response: np.ndarray, period: int) -> np.ndarray:
    """Return the indices, about `period` apart, with the highest total `response`, by dynamic programming."""
    steps = np.arange(round(_STEP_RANGE[0] * period), round(_STEP_RANGE[1] * period))
    penalties = _STEP_STIFFNESS * (steps / period - 1) ** 2
    penalties = np.where(steps > period, np.minimum(penalties, _MAX_STEP_PENALTY), penalties)
    # Negative indices address the zeros after the scores, where a path may start.
    scores, previous = np.zeros(len(response) + steps[-1]), np.zeros(len(response), int)
    for start in range(0, len(response), steps[0]):
        indices = np.arange(start, min(start + steps[0], len(response)))
        options = scores[indices[:, None] - steps] - penalties
        previous[indices] = indices - steps[options.argmax(axis=1)]
        scores[indices] = options.max(axis=1) + response[indices]
    tail_start = max(len(response) - period, 0)
    path = [tail_start + int(scores[tail_start : len(response)].argmax())]
    while previous[path[-1]] >= 0:
        path.append(previous[path[-1]])
    return np.array(path[::-1])


def find_best_run(scores: np.ndarray) -> slice:
    """Return the non-empty slice of `scores` with the highest sum."""
    sums = np.r_[0, np.cumsum(scores)]
    stop = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax()) + 1
    return slice(int(sums[:stop].argmin()), stop)
