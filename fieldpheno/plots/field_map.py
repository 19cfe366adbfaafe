"""Reading of a field map: a matrix of plot IDs, with optional titles and row and column labels."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from fieldpheno.common.strings import format_truncated_list
from fieldpheno.errors import PlotsError
from fieldpheno.plots.column_types import MISSING_VALUES
from fieldpheno.plots.spreadsheet import read_worksheets

_NO_PLOT_VALUES = MISSING_VALUES | {"x", "fill", "filler", "border", "guard", "empty"}
_LABEL_PATTERN = re.compile(
    r"(?P<prefix>[vxcr]|col|column|row|range|pass|tier|bed|unnamed|)[\s._:]*(?P<number>\d{1,6})",
    re.IGNORECASE,
)
_INTEGER_PATTERN = re.compile(r"(0|(?!0)\d{1,15})([.,]0+)?")

type FieldMapSource = str | Path | pd.DataFrame | np.ndarray | Sequence[Sequence[object]]


def read_field_map(source: FieldMapSource, rows: int, columns: int) -> pd.Series:
    """Return the `rows` × `columns` plot IDs of `source` row by row, with NA where there is no plot."""
    if isinstance(source, str | Path):
        label, worksheets = str(source), [worksheet.rows for worksheet in read_worksheets(Path(source))]
    else:
        cells = pd.DataFrame(source).astype("string").fillna("").map(str.strip).to_numpy().tolist()
        label, worksheets = "<ids>", [cells]
    grids = [
        np.array(list(zip_longest(*worksheet, fillvalue="")), object, ndmin=2).T for worksheet in worksheets
    ]
    matrices = [matrix for grid in grids if (matrix := _extract_matrix(grid, rows, columns)) is not None]
    if not matrices:
        is_filled = max(grids, key=np.size) != ""
        raise PlotsError(
            f"{label} has {is_filled.any(axis=1).sum()} rows and {is_filled.any(axis=0).sum()} columns, but "
            f"--rows is {rows} and --columns is {columns}. Correct the options, or keep only the plot IDs."
        )
    if any((matrix != matrices[0]).any() for matrix in matrices):
        raise PlotsError(
            f"{label} has several worksheets of {rows} × {columns} cells. Hide all but the field map."
        )
    ids = pd.Series(matrices[0].ravel(), dtype="string")
    ids = ids.mask(ids.str.lower().isin(_NO_PLOT_VALUES))
    if ids.isna().all():
        raise PlotsError(f"{label} contains no plot ID. Enter one in each cell that has a plot.")
    numbers = ids.dropna().map(_INTEGER_PATTERN.fullmatch)
    if numbers.notna().all():
        ids = numbers.map(lambda match: int(match[1])).astype("Int64").reindex(ids.index)
    if len(duplicates := ids[ids.duplicated()].dropna().unique()):
        raise PlotsError(
            f"{label} has the ID {format_truncated_list(duplicates)} in several cells. Give each plot its "
            "own ID, and leave the cells of filler plots empty. Genotype names belong in the field book."
        )
    return ids


def _extract_matrix(grid: np.ndarray, rows: int, columns: int) -> np.ndarray | None:
    """Return the `rows` × `columns` IDs in `grid`, or None unless all other cells are titles or labels."""
    while (
        len(grid) > 1
        and (end := next((end for end in (0, -1) if _is_title(grid, end, rows)), None)) is not None
    ):
        grid = np.delete(grid, end, axis=0)
    for axis, count in enumerate((rows, columns)):
        grid = _trim_axis(grid if axis == 0 else grid.T, count)
    return grid.T if grid.shape == (columns, rows) else None


def _is_title(grid: np.ndarray, index: int, expected_count: int) -> bool:
    """Return whether the row `index` is a surplus one that is empty, or holds text but no row of IDs."""
    cell_counts = (grid != "").sum(axis=1)
    is_sparse = cell_counts[index] <= 2 and cell_counts[index] < cell_counts.max()
    has_id = any(re.fullmatch(r"\w{0,3}[-.\d]+", cell) for cell in grid[index][grid[index] != ""][:1])
    return not cell_counts[index] or (
        is_sparse and not has_id and len(cell_counts.nonzero()[0]) > expected_count
    )


def _trim_axis(grid: np.ndarray, count: int) -> np.ndarray:
    """Remove empty and label rows from `grid`, as far as it has more than `count` rows."""
    filled = np.flatnonzero((grid != "").any(axis=1))
    if not len(filled):
        return grid
    # An empty row is a spacer, unless it is needed for `count` rows.
    grid = (
        grid[filled]
        if len(filled) >= count
        else grid
        if len(grid) == count
        else grid[filled[0] : filled[-1] + 1]
    )
    for end in (0, -1):
        if len(grid) > count and _are_labels(grid[end], body := np.delete(grid, end, axis=0)):
            grid = body
    return grid


def _are_labels(cells: np.ndarray, body: np.ndarray) -> bool:
    """Return whether `cells` number the rows or columns of `body`, rather than being plot IDs."""
    has_corner = not _LABEL_PATTERN.fullmatch(cells[0]) and bool(body[0, 0])
    labels = [cell.casefold() for cell in cells[has_corner:] if cell]
    if len(labels) < max(len(cells) / 2, 1):
        return False
    if all(len(label) == 1 and label.isalpha() for label in labels):
        return set(np.diff([ord(label) for label in labels])) in ({1}, {-1})
    matches = [match for label in labels if (match := _LABEL_PATTERN.fullmatch(label))]
    numbers = [int(match["number"]) for match in matches]
    if len(matches) < len(labels) or set(np.diff(numbers)) not in ({1}, {-1}, set()):
        return False
    # The first row of IDs is also 1, 2, 3, but then the other rows continue it and do not repeat it.
    prefix, body_cells = labels[0].rstrip("0123456789"), {cell.casefold() for cell in body.flat}
    is_continued = f"{prefix}{max(numbers) + 1}" in body_cells and body_cells.isdisjoint(labels)
    return has_corner or (min(numbers) <= 1 and not is_continued)
