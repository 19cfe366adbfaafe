"""Writing of CSV files that R and spreadsheet programs read correctly."""

from pathlib import Path

import pandas as pd

from fieldpheno.common.files import write_atomically
from fieldpheno.errors import OutputError


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as a CSV file, escaping text that a spreadsheet would evaluate as a formula."""
    escaped_table = table.apply(_escape_column).rename(columns=_escape_formula)
    content = escaped_table.to_csv(index=False, lineterminator="\r\n")
    # Excel needs a byte order mark for non-ASCII text. Old R versions misread it, so ASCII has none.
    return content.encode("utf-8" if content.isascii() else "utf-8-sig")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` atomically."""
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(encode_csv(table))
    except OSError as error:
        raise OutputError(
            f"{path} cannot be written ({error.strerror}). Close it in other programs, and run again."
        ) from error


def _escape_column(values: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(values):
        return values
    return values.map(lambda value: _escape_formula(str(value)), na_action="ignore")


def _escape_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text
