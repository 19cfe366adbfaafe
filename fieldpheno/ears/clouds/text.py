"""Reader for text clouds: any separator, with or without a header, and COLMAP's points3D.txt."""

import re
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fieldpheno.common.encoding import detect_encoding
from fieldpheno.ears.clouds.cloud import Columns

_NUMBER = re.compile(r"[-+]?((\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(rb"#(?<![^\s,;]#)(?![A-Z/0]+[!?]|N/?[AV]\b).*")
"""Excludes spreadsheet errors such as #VALUE!, and 1.#INF, which would silently drop or truncate a row."""
_WHITESPACE = r"\s+"
_SEPARATORS = (";", "\t", _WHITESPACE, ",")
_COLMAP_COLUMNS = ["point3d_id", "x", "y", "z", "red", "green", "blue", "error"]
_COLUMN_ALIASES = {"r": "red", "g": "green", "b": "blue"}


def read_text(path: Path) -> Columns:
    content = _read_as_utf8(path)
    lines = [line.decode().strip() for line in islice(BytesIO(content), 200)]
    file = BytesIO(_COMMENT.sub(b"", content))
    if any("POINT3D_ID" in line for line in lines[:5]):
        # Each row ends in a list of variable length.
        table = pd.read_csv(file, sep=_WHITESPACE, names=_COLMAP_COLUMNS, usecols=range(len(_COLMAP_COLUMNS)))
        return {name: table[name].to_numpy() for name in _COLMAP_COLUMNS}
    nonempty_lines = [line for line in lines if line.strip(";,")]
    if not nonempty_lines:
        return dict.fromkeys("xyz", np.empty(0))
    # The middle line is past any header. The others are needed only if it is malformed.
    sample_line, separator = next(
        (
            (line, candidate)
            for line in nonempty_lines[len(nonempty_lines) // 2 :]
            for candidate in _SEPARATORS
            if _count_cells(line, candidate)[0] >= 3
        ),
        ("", None),
    )
    if separator is None:
        raise ValueError("its rows do not contain three numbers")
    text_cell_count = _count_cells(sample_line, separator)[1]
    counts = [_count_cells(line, separator) for line in lines]
    first_data_row = next(
        row
        for row, (numeric_count, text_count) in enumerate(counts)
        if numeric_count >= 3 and text_count <= text_cell_count
    )
    # A malformed first data row must not be skipped as a header.
    column_count = len(_split_cells(sample_line, separator))
    while (
        first_data_row
        and counts[first_data_row - 1][0] >= 2
        and len(_split_cells(lines[first_data_row - 1], separator)) == column_count
    ):
        first_data_row -= 1
    decimal = (
        "," if separator != "," and any(re.search(r"\d,\d", line) for line in lines[first_data_row:]) else "."
    )
    table = pd.read_csv(
        file, sep=separator, decimal=decimal, header=None, skiprows=first_data_row, low_memory=False
    )
    if separator != _WHITESPACE:
        table = table.dropna(how="all")
    names = _infer_column_names(lines[:first_data_row], separator, table)
    columns = {}
    for name, (_, cells) in zip(names, table.items(), strict=True):
        # One text cell makes pandas leave the decimal commas of the whole column unparsed.
        is_numeric = pd.api.types.is_numeric_dtype(cells)
        values = (
            cells
            if is_numeric
            else pd.to_numeric(cells.astype(str).str.replace(decimal, "."), errors="coerce")
        )
        if name in ("x", "y", "z") and len(indices := np.flatnonzero(values.isna() & cells.notna())):
            raise ValueError(f"{name} of point {indices[0] + 1:,} is {cells.iloc[indices[0]]}, not a number")
        if name in ("x", "y", "z") or values.notna().any():
            columns[name] = values.to_numpy()
    return columns


def _read_as_utf8(path: Path) -> bytes:
    """Return the text of `path` in UTF-8, with Unix line ends and ASCII minus signs."""
    text = path.read_text(detect_encoding(path.read_bytes()) or "utf-8")
    return text.removeprefix("\ufeff").replace("\u2212", "-").encode()


def _split_cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in re.split(separator, line)]


def _count_cells(line: str, separator: str) -> tuple[int, int]:
    """Return the numbers of numeric cells and of other non-empty cells in `line`."""
    are_numbers = [bool(_NUMBER.fullmatch(cell)) for cell in _split_cells(line, separator) if cell]
    return sum(are_numbers), len(are_numbers) - sum(are_numbers)


def _infer_column_names(preamble: list[str], separator: str, table: pd.DataFrame) -> list[str]:
    """Return the column names from the header. Without one, x, y and z come first, or after a row number."""
    names = [f"column_{number}" for number in range(1, table.shape[1] + 1)]
    for line in reversed(preamble):
        # A unit may follow an axis, as in X (mm) or x_m.
        unitless_line = re.sub(r"\b([xyz])( ?[(\[]\w+[)\]]|_[cm]?m\b)", r"\1", line.lstrip("/# ").lower())
        header = [_COLUMN_ALIASES.get(cell, cell) for cell in _split_cells(unitless_line, separator)]
        if {"x", "y", "z"} <= set(header):
            declared_names = dict(enumerate(header))
            return [declared_names.get(index) or name for index, name in enumerate(names)]
    is_numbered = table[0].dtype.kind == "i" and (np.diff(table[0]) == 1).all()
    x_index = int(len(names) > 3 and is_numbered)
    names[x_index : x_index + 3] = "xyz"
    return names
