"""Reading of the cells of an .xlsx workbook as text."""

import io
import re
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from fieldpheno.errors import PlotsError

MAX_UNCOMPRESSED_BYTES = 100 << 20


def read_workbook_rows(content: bytes, path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each visible worksheet in `content`, which was read from `path`, by title."""
    from openpyxl import load_workbook

    try:
        with ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            is_too_large = sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES
            workbook = None if is_too_large else load_workbook(io.BytesIO(content), data_only=True)
    except Exception as error:  # openpyxl propagates the errors of its ZIP, XML and value parsers.
        raise PlotsError(
            f"{path} is damaged, or is not an .xlsx workbook ({error}). Save it again as .xlsx or as CSV."
        ) from error
    if workbook is None:
        raise PlotsError(
            f"{path} exceeds {MAX_UNCOMPRESSED_BYTES >> 20} MB uncompressed. Save the table as CSV."
        )
    return {
        worksheet.title: _read_worksheet(worksheet)
        for worksheet in workbook.worksheets
        if worksheet.sheet_state == "visible"
    }


def _read_worksheet(worksheet: Any) -> list[list[str]]:
    # `iter_rows` would create every cell up to the last formatted one, which may be in row 1,048,576.
    cells = {index: text for index, cell in worksheet._cells.items() if (text := _format_cell(cell))}
    for merged in worksheet.merged_cells.ranges:
        if text := cells.get((merged.min_row, merged.min_col), ""):
            cells.update({(row, merged.min_col): text for row in range(merged.min_row, merged.max_row + 1)})
    rows: list[list[str]] = [[] for _ in range(max(cells, default=(0, 0))[0])]
    for (row, column), text in sorted(cells.items()):
        rows[row - 1] += [""] * (column - 1 - len(rows[row - 1])) + [text]
    width = max(map(len, rows), default=0)
    return [row and row + [""] * (width - len(row)) for row in rows]


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        # A format such as 000 displays a code with leading zeros.
        digit_count = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return f"{value:.15g}".zfill(digit_count)
    return "" if value is None else str(value)
