"""Splitting of CSV files into cells, with separator detection."""

import csv
import io
from collections import Counter
from pathlib import Path

from fieldpheno.common.encoding import detect_encoding
from fieldpheno.errors import PlotsError

_SEPARATORS = "\t;,|"
_SAMPLE_LINE_COUNT = 1000
_SAMPLE_LINE_LENGTH = 100_000


def read_csv_rows(content: bytes, path: Path) -> tuple[list[list[str]], str]:
    """Return the rows of `content`, which was read from `path`, and the detected separator."""
    encoding = detect_encoding(content)
    if not encoding or (text := content.decode(encoding).removeprefix("\ufeff")).count("\0") > len(text) / 20:
        raise PlotsError(f'{path} is neither text nor an .xlsx workbook. Save it as .xlsx or as "CSV UTF-8".')
    lines = io.StringIO(text, newline=None).readlines()
    sample = [line[:_SAMPLE_LINE_LENGTH] for line in lines[:_SAMPLE_LINE_COUNT]]
    separator = max(_SEPARATORS, key=lambda separator: _score_separator(sample, separator))
    return _split_rows(lines, separator, path), separator


def _score_separator(lines: list[str], separator: str) -> float:
    """Return the number of `lines` with several cells, with the most frequent width as a tie-breaker."""
    widths = (len(next(csv.reader([line], delimiter=separator, skipinitialspace=True))) for line in lines)
    width_counts = Counter(width for width in widths if width > 1)
    return width_counts.total() + max(width_counts.values(), default=0) / (len(lines) + 1)


def _split_rows(lines: list[str], separator: str, path: Path) -> list[list[str]]:
    # The extra line becomes part of a row only if a quote is still open at the end of the file.
    reader = csv.reader([*lines, ""], delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    start = width = 0
    try:
        for row in reader:
            row_lines = lines[start : reader.line_num]
            if row_lines and (
                reader.line_num > len(lines) or _are_separate_rows(row_lines, separator, width)
            ):
                raise PlotsError(
                    f'{path}, line {start + 1}: an opening quote (") is not closed in its row. '
                    "Remove the quote, or replace a ditto mark with the value that it stands for."
                )
            rows.append(row)
            start, width = reader.line_num, len(row) or width
    except csv.Error as error:
        raise PlotsError(
            f"{path}, line {start + 1}: a cell exceeds {csv.field_size_limit():,} characters. "
            'Shorten it, or remove an unclosed quote (").'
        ) from error
    return rows


def _are_separate_rows(lines: list[str], separator: str, width: int) -> bool:
    """Return whether `lines`, which quotes have joined, are each a full row of `width` cells."""
    if len(lines) < 2 or width < 2 or any(line.count(separator) < width - 1 for line in lines):
        return False
    has_ditto_mark = '"' in map(str.strip, lines[0].split(separator))
    return has_ditto_mark or all(line.count(separator) == width - 1 for line in lines)
