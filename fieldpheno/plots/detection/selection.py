"""Selection of the lines of a lattice that are plots, as opposed to guard plots and paths."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fieldpheno.plots.detection.lattice import MIN_LINE_SCORE, Axis, Lattice

MAX_GUARD_COUNT = 8
"""On both sides of one axis together."""
_MAX_ROW_SPACING_M = 1.3
_MAX_SOWN_ROW_COUNT = 16
_MIN_TRIMMED_WIDTH_M = 0.9
"""Narrower vegetation is a single sown row, whose plot includes the soil beside it."""
_MIN_GROUPING_T_STATISTIC = 3


@dataclass(frozen=True)
class Selection:
    """The plots along one axis of a lattice, in its coordinates."""

    centers: np.ndarray
    pitch: float
    size: float
    cost: float
    """Lower for a more plausible selection."""
    warning: str = ""
    """A reason why the user should check the selection."""


def select_centered(lattice: Lattice, index: int, count: int, pixel_size_m: float) -> Selection | None:
    """Return the most plausible `count` plots on the axis `index`, centered among any guard plots."""
    axis = lattice.axes[index]
    may_be_sown_rows = (
        axis.period == lattice.periods.min() and axis.period * pixel_size_m < _MAX_ROW_SPACING_M
    )
    selections = []
    for lines in _list_line_sets(axis):
        max_group_size = min(len(lines) // count, _MAX_SOWN_ROW_COUNT if may_be_sown_rows else 1)
        # Sown rows run along a plot. Cells that would make it much wider than long are plants in a row.
        max_group_size = min(max_group_size, int(1.5 * lattice.periods.max() / axis.period))
        groupings = {
            size: _choose_group_start(lattice, index, lines, size, count, (len(lines) - size * count) / 2)
            for size in range(1, max_group_size + 1)
        }
        best_t_statistic = max([2 * _MIN_GROUPING_T_STATISTIC, *(t for _, t in groupings.values())])
        # If all cells are alike, a lack of evidence for a grouping is no evidence against it.
        is_uniform = _get_line_vegetation(lattice, index, lines).std() < 0.07 * lattice.contrast
        for group_size, (start, t_statistic) in groupings.items():
            if (excess := len(lines) - group_size * count) > MAX_GUARD_COUNT * group_size:
                continue
            if group_size == 1:
                start, cost = _choose_centered_start(lattice, index, lines, excess), 0.0
            else:
                cost = float(
                    np.interp(t_statistic / best_t_statistic, [0.3, 0.9], [1.2 if is_uniform else 3, 0.2])
                )
                # Several plots side by side also look like a group, but less so than each of them does.
                cost += 2 * any(
                    _choose_group_start(lattice, index, lines, size, count * group_size // size, start)[1]
                    > max(t_statistic, _MIN_GROUPING_T_STATISTIC)
                    for size in range(2, group_size)
                    if group_size % size == 0
                )
                # Without evidence, only counts that fit exactly can identify the plots.
                is_exact = excess in (0, 2) or excess % (2 * group_size) == 0
                if t_statistic < _MIN_GROUPING_T_STATISTIC and not is_exact:
                    continue
            is_off_center = abs(2 * start - excess) >= group_size
            selected = lines[start : start + group_size * count]
            warning = "an empty strip was skipped as a path" if np.ptp(selected) >= len(selected) else ""
            if group_size > 1 and excess and t_statistic < _MIN_GROUPING_T_STATISTIC:
                warning = "the image does not show which sown rows form a plot"
            warning = "the guard plots are not equal on both sides" if is_off_center else warning
            cost += 0.5 * excess / group_size + 1.2 * is_off_center + 0.1 * bool(warning)
            selections.append(_build_selection(axis, selected, count, pixel_size_m, cost, warning))
    return min(selections, key=lambda selection: selection.cost, default=None)


def select_between(
    lattice: Lattice, index: int, count: int, pixel_size_m: float, bounds: np.ndarray
) -> Selection | None:
    """Return the `count` plots on the axis `index` whose ends are nearest to `bounds`, if any are near."""
    axis, pitch = lattice.axes[index], np.ptp(bounds) / count
    selections = []
    for lines in _list_line_sets(axis):
        # The outer plots may be bare.
        lines = np.r_[: axis.block.start, lines, axis.block.stop : len(axis.centers)]
        ratio = pitch / axis.period
        for group_size in {max(int(ratio), 1), int(ratio) + 1}:
            if (excess := len(lines) - group_size * count) < 0:
                continue
            centers = axis.centers[lines]
            midpoints = (centers[: excess + 1] + centers[group_size * count - 1 :]) / 2
            preferred = float(np.interp(bounds.mean(), midpoints, np.arange(excess + 1)))
            start, t_statistic = _choose_group_start(lattice, index, lines, group_size, count, preferred)
            selected = lines[start : start + group_size * count]
            ends = axis.centers[selected[[0, -1]]] + np.array([-0.5, 0.5]) * axis.period
            distance = np.abs(ends - bounds).max() / pitch
            empty_fraction = np.mean(axis.scores[selected] < MIN_LINE_SCORE)
            if distance < 1 and empty_fraction < 0.4:
                # Arbitrary groups of sown rows can fit inaccurate corners better than the true plots do.
                grouping_cost = (group_size > 1) * (0.4 if t_statistic > _MIN_GROUPING_T_STATISTIC else 1)
                cost = distance + empty_fraction + grouping_cost
                selections.append(_build_selection(axis, selected, count, pixel_size_m, cost, ""))
    return min(selections, key=lambda selection: selection.cost, default=None)


def _list_line_sets(axis: Axis) -> Iterator[np.ndarray]:
    """Yield the lines of the block, with and without the empty ones, which are bare plots or paths."""
    lines = np.arange(axis.block.start, axis.block.stop)
    yield lines
    is_empty = axis.scores[lines] < MIN_LINE_SCORE / 2
    if 0 < is_empty.mean() < 0.34:
        yield lines[~is_empty]


def _get_line_vegetation(lattice: Lattice, index: int, lines: np.ndarray) -> np.ndarray:
    vegetation = np.moveaxis(lattice.vegetation, index, 0)[lines, lattice.axes[1 - index].block]
    return np.nan_to_num(vegetation, nan=np.nanmean(vegetation))


def _choose_centered_start(lattice: Lattice, index: int, lines: np.ndarray, excess: int) -> int:
    """Return half of `excess`, rounded so that the less typical of the two outer candidates is a guard."""
    if excess % 2 == 0:
        return excess // 2
    axis, candidates = lattice.axes[index], [excess // 2, -1 - excess // 2]
    means = _get_line_vegetation(lattice, index, lines).mean(axis=1)
    deviations = np.abs(axis.scores[lines] - 1) + np.abs(means - np.median(means)) / (2 * lattice.contrast)
    # A faint line outside the block is probably the missing guard.
    outer_scores = np.pad(axis.scores, 1)[[axis.block.start, axis.block.stop + 1]].clip(0)
    first, last = deviations[candidates] - 3 * outer_scores
    return excess // 2 + int(first > last)


def _choose_group_start(
    lattice: Lattice, index: int, lines: np.ndarray, group_size: int, count: int, preferred: float
) -> tuple[int, float]:
    """Return the start near `preferred` of `count` groups of `lines`, and the evidence for that grouping.

    The sown rows of one plot resemble each other more than those of adjacent plots, and may be closer.
    """
    if group_size == 1 or count == 1:
        return round(preferred), 0
    axis = lattice.axes[index]
    differences = np.abs(np.diff(_get_line_vegetation(lattice, index, lines), axis=0)) ** 0.5
    spacings = np.diff(axis.centers[lines])[:, None] / axis.period

    def compute_t_statistic(values: np.ndarray, start: int, min_deviation: float) -> float:
        values = values[start : start + group_size * count - 1]
        is_boundary = np.arange(1, len(values) + 1) % group_size == 0
        between, within = values[is_boundary], values[~is_boundary]
        deviation = max(np.sqrt((between.var() + within.var()) / 2), min_deviation)
        return (between.mean() - within.mean()) / deviation / np.sqrt(1 / between.size + 1 / within.size)

    t_statistics = {
        start: max(compute_t_statistic(differences, start, 0.01), compute_t_statistic(spacings, start, 0.07))
        for start in range(len(lines) - group_size * count + 1)
        if abs(start - preferred) <= group_size / 2
    }
    start = max(t_statistics, key=t_statistics.__getitem__)
    start = start if t_statistics[start] > _MIN_GROUPING_T_STATISTIC else round(preferred)
    return start, t_statistics[start]


def _build_selection(
    axis: Axis, lines: np.ndarray, count: int, pixel_size_m: float, cost: float, warning: str
) -> Selection:
    groups = axis.centers[lines].reshape(count, -1)
    centers, pitch = groups.mean(axis=1), axis.period * groups.shape[1]
    if count > 1:
        indices = np.arange(count)
        regular = np.polyval(np.polyfit(indices, centers, 1), indices)
        centers = regular if np.abs(regular - centers).max() < max(0.02 * pitch, 1) else centers
        pitch = float(np.median(np.diff(centers)))
    if groups.shape[1] > 1:
        size = np.ptp(groups, axis=1).mean() * groups.shape[1] / (groups.shape[1] - 1)
    elif axis.planted_width * pixel_size_m >= _MIN_TRIMMED_WIDTH_M or count == 1:
        size = axis.planted_width + axis.inner_gap_width
    else:
        size = pitch
    return Selection(centers, pitch, np.diff(centers).min(initial=size), cost, warning)
