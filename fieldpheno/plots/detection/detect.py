"""Choice of the lattice that matches the numbers of rows and columns, and orientation of its plots."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from fieldpheno.errors import PlotsError
from fieldpheno.plots.detection.alignment import align_lines
from fieldpheno.plots.detection.lattice import Lattice, fit_lattice
from fieldpheno.plots.detection.overview import Overview
from fieldpheno.plots.detection.seeds import Seed, find_seeds
from fieldpheno.plots.detection.selection import MAX_GUARD_COUNT, Selection, select_between, select_centered

logger = logging.getLogger(__name__)

_CHECK_HINT = "Check the preview, and add --corners if the grid is wrong."
_MIN_PLOT_PITCH_M = 0.9
"""Cells that are closer on both axes are plants."""


@dataclass(frozen=True)
class _Match:
    """A grid in a lattice. Its rows are the lines of the axis `row_axis`."""

    lattice: Lattice
    row_axis: int
    selections: tuple[Selection, Selection]
    """For each axis of `lattice`."""

    @property
    def cost(self) -> float:
        return sum(selection.cost for selection in self.selections)

    @property
    def directions(self) -> np.ndarray:
        """The unit vectors in pixels along a column and along a row."""
        return np.linalg.inv(self.lattice.normals).T[[self.row_axis, 1 - self.row_axis]]

    @property
    def outline(self) -> shapely.Geometry:
        return shapely.multipoints(self.compute_rings()[[0, -1]][:, [0, -1]].reshape(-1, 2)).convex_hull

    def compute_rings(self, signs: tuple[int, int] = (1, 1)) -> np.ndarray:
        """Return rows × columns × 4 × 2 plot corners in pixels. A negative sign reverses rows or columns."""
        edges = [
            selection.centers[::sign, None] + sign * selection.size / 2 * np.array(offsets)
            for selection, sign, offsets in zip(
                self.selections[:: 1 - 2 * self.row_axis],
                signs,
                ([-1, -1, 1, 1], [-1, 1, 1, -1]),
                strict=True,
            )
        ]
        coordinates = np.stack(np.broadcast_arrays(edges[0][:, None], edges[1][None]), axis=-1)
        return self.lattice.to_pixels(coordinates[..., :: 1 - 2 * self.row_axis])


def detect_plots(
    overview: Overview, rows: int, columns: int, corners: np.ndarray | None, path: Path
) -> np.ndarray:
    """Return the map coordinates of the plots in `overview`, as rows × columns × 4 corners × 2.

    `corners` are the trial's approximate corners in map coordinates, as a ring that starts along row 1.
    Without them, rows run as nearly as possible from left to right on the map, and row 1 is at the top.
    """
    seeds = find_seeds(overview.vegetation, overview.pixel_size_m, min(rows, columns) == 1)
    if corners is None:
        match = _find_centered_match(
            overview, _fit_lattices(overview, seeds, min(rows, columns, 2)), rows, columns, path
        )
        right = _get_right_direction(overview)
        along_row = match.directions[1] * np.sign(match.directions[1] @ right or 1)
        directions = np.array([[-along_row[1], along_row[0]], along_row])
    else:
        corners = np.column_stack(overview.georeference.to_grid(*corners.T)[::-1])
        directions = np.array([[-1, -1, 1, 1], [-1, 1, 1, -1]]) @ corners / 2
        lattices = _fit_lattices(
            overview, [_to_seed(corners, directions, rows, columns), *seeds], min(rows, columns, 2)
        )
        matches = [
            m
            for lattice in lattices
            for m in _match_corners(overview, lattice, corners, directions, rows, columns)
        ]
        if not matches:
            raise PlotsError(
                f"{path} shows no grid of {rows} × {columns} plots within one plot of the corners. Check the "
                "corners, --rows and --columns, or omit --detect to divide their area evenly."
            )
        match = min(_keep_strong_matches(matches), key=lambda match: match.cost)
    _log_match(match, overview.pixel_size_m, path)
    row_sign, column_sign = np.where((match.directions * directions).sum(axis=1) < 0, -1, 1)
    pitches = match.selections[match.row_axis].pitch, match.selections[1 - match.row_axis].pitch
    rings = align_lines(overview.vegetation, match.compute_rings((row_sign, column_sign)), pitches)
    return np.stack(overview.georeference.to_map(rings[..., 1], rings[..., 0]), axis=-1)


def _get_right_direction(overview: Overview) -> np.ndarray:
    """Return the unit vector in pixels of the map's x axis."""
    inverse = ~overview.georeference.transform
    return np.array([inverse.a, inverse.d]) / np.hypot(inverse.a, inverse.d)


def _to_seed(corners: np.ndarray, directions: np.ndarray, rows: int, columns: int) -> Seed:
    normals = np.linalg.inv(directions).T
    extents = 1 / np.linalg.norm(normals, axis=1)
    counts = np.array([rows, columns])
    periods = extents / np.where(counts > 1, counts, 0.6)  # A single line needs room for its gaps.
    return Seed(
        corners.mean(axis=0), normals * extents[:, None], periods, np.maximum(extents, 1.2 * periods) / 2
    )


def _fit_lattices(overview: Overview, seeds: list[Seed], min_line_count: int) -> list[Lattice]:
    lattices: list[Lattice] = []
    strengths: list[float] = []
    for seed in seeds:
        is_redundant = any(
            (seed.has_geometry(lattice.normals, lattice.periods) or seed.strength < 0.2 * strength)
            and shapely.contains_xy(lattice.outline, *seed.center)
            for lattice, strength in zip(lattices, strengths, strict=True)
        )
        if not is_redundant and (lattice := fit_lattice(overview.vegetation, seed, min_line_count)):
            lattices.append(lattice)
            strengths.append(seed.strength)
    return [lattice for lattice in lattices if not any(_is_better_fit(other, lattice) for other in lattices)]


def _is_better_fit(first: Lattice, second: Lattice) -> bool:
    """Return whether `first` describes the same cells as `second`, and more accurately."""
    return (
        np.allclose(np.sort(first.periods), np.sort(second.periods), rtol=0.2)
        and first.outline.contains(second.outline.centroid)
        and _compute_strength(first) > _compute_strength(second)
    )


def _compute_strength(lattice: Lattice) -> float:
    return lattice.outline.area * lattice.contrast


def _keep_strong_matches(matches: list[_Match]) -> list[_Match]:
    strongest = max(_compute_strength(match.lattice) for match in matches)
    return [match for match in matches if _compute_strength(match.lattice) > 0.3 * strongest]


def _find_centered_match(
    overview: Overview, lattices: list[Lattice], rows: int, columns: int, path: Path
) -> _Match:
    if not lattices:
        raise PlotsError(
            f"{path} shows no grid of plots. Use a flight in which green plots are separated by bare soil, "
            "or omit --detect and specify --corners."
        )
    matches = []
    for lattice in lattices:
        # A part of a larger block may have the requested counts by chance.
        outline = lattice.outline
        if lattice.periods.max() * overview.pixel_size_m < _MIN_PLOT_PITCH_M or any(
            min(axis.line_count for axis in other.axes) > 2
            and other.outline.contains(outline.centroid)
            and other.outline.area > 1.3 * outline.area
            and _compute_strength(other) > 1.3 * _compute_strength(lattice)
            for other in lattices
        ):
            continue
        for row_axis, counts in enumerate([(rows, columns), (columns, rows)]):
            first, second = (select_centered(lattice, i, counts[i], overview.pixel_size_m) for i in (0, 1))
            if first and second:
                matches.append(_Match(lattice, row_axis, (first, second)))
    if not matches:
        largest = max(lattices, key=_compute_strength)
        first_count, second_count = (axis.line_count for axis in largest.axes)
        first_m, second_m = largest.periods * overview.pixel_size_m
        raise PlotsError(
            f"{path} shows no grid of {rows} × {columns} plots with at most {MAX_GUARD_COUNT // 2} guards "
            f"on each side. Its clearest grid has {first_count} × {second_count} cells of {first_m:.2f} × "
            f"{second_m:.2f} m. Check --rows and --columns, or add --corners."
        )
    right = _get_right_direction(overview)

    def compute_cost(match: _Match) -> float:
        first, second = (selection.cost for selection in match.selections)
        # Most trials have equal guards on both axes, and call a line of side-by-side plots a row.
        is_end_to_end = rows != columns and match.lattice.periods.argmin() == match.row_axis
        return (
            match.cost
            + 0.3 * abs(first - second)
            + 0.6 * is_end_to_end
            - 0.01 * abs(match.directions[1] @ right)
        )

    matches = _keep_strong_matches(matches)
    best = min(matches, key=compute_cost)
    if any(not match.outline.intersects(best.outline) and match.cost < best.cost + 1 for match in matches):
        raise PlotsError(
            f"{path} shows several grids of {rows} × {columns} plots. Add --corners to select one."
        )
    if any(
        match.lattice is best.lattice
        and compute_cost(match) < compute_cost(best) + 1
        and match.outline.symmetric_difference(best.outline).area > 0.02 * best.outline.area
        for match in matches
    ):
        logger.warning("%s: the grid also fits with rows and columns exchanged. %s", path.name, _CHECK_HINT)
    return best


def _match_corners(
    overview: Overview, lattice: Lattice, corners: np.ndarray, directions: np.ndarray, rows: int, columns: int
) -> Iterator[_Match]:
    row_axis = int(np.abs(lattice.normals @ directions[0]).argmax())
    coordinates = (corners - lattice.origin) @ lattice.normals.T
    bounds = np.sort(coordinates, axis=0).reshape(2, 2, 2).mean(axis=1).T
    counts = (columns, rows) if row_axis else (rows, columns)
    first, second = (select_between(lattice, i, counts[i], overview.pixel_size_m, bounds[i]) for i in (0, 1))
    if first and second:
        yield _Match(lattice, row_axis, (first, second))


def _log_match(match: _Match, pixel_size_m: float, path: Path) -> None:
    selections = sorted(match.selections, key=lambda selection: -selection.size)
    logger.info(
        "Detected plots of %.2f × %.2f m, at a pitch of %.2f × %.2f m.",
        *(selection.size * pixel_size_m for selection in selections),
        *(selection.pitch * pixel_size_m for selection in selections),
    )
    for warning in sorted({selection.warning for selection in selections} - {""}):
        logger.warning("%s: %s. %s", path.name, warning, _CHECK_HINT)
