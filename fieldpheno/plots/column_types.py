"""Conversion of text columns to numbers, where that neither guesses nor merges distinct codes."""

import logging
import re

import pandas as pd

logger = logging.getLogger(__name__)

MISSING_VALUES = {"", ".", "-", "na", "n/a", "nan", "null", "inf", "-inf"}
MISSING_VALUES |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
_TO_ASCII = {ord(character) + 0xFEE0: character for character in "0123456789+-.,"} | {0x2212: "-"}
"""Replaces full-width characters and the minus sign."""
# 007 and 19E104 are codes. Programs write an exponent after one digit, and with a sign or decimals.
_NUMBER_PATTERN = re.compile(
    r"[-+]?((0|[1-9]\d{0,14}|(?=[.,]\d))([.,]\d+)?|\d([.,]\d+[eE][-+]?|[eE][-+])\d\d?|\d([.,]\d+)?[eE]-\d{3})",
    re.ASCII,
)
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}([.,\s'\u2019])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_DOTTED_CODE_PATTERN = re.compile(r"\d+\.[1-9]\d?|\d+")


def parse_columns(table: pd.DataFrame, separator: str, label: str) -> pd.DataFrame:
    """Return each column of `table` as numbers if all its cells are unambiguous numbers, else as strings.

    `separator` is that of the file, which `label` identifies in messages.
    """
    parsed = table.where(table != "").astype("string")
    numeric_columns = {
        name: cells for name in table if (cells := _select_numbers(table[name], label)) is not None
    }
    marks_by_column = {name: _find_decimal_marks(cells) for name, cells in numeric_columns.items()}
    table_marks = set().union(*marks_by_column.values())
    for name, cells in numeric_columns.items():
        ambiguous = cells[cells.map(_AMBIGUOUS_NUMBER_PATTERN.fullmatch).notna()]
        if len(ambiguous):
            mark = _choose_decimal_mark(cells, marks_by_column[name], table_marks, separator)
            if not mark:
                logger.warning(
                    "%s: column %s is read as text, because %s has either a decimal or a thousands "
                    "separator. Save it without thousands separators, and not with exactly three decimals.",
                    *(label, name, ambiguous.iloc[0]),
                )
                continue
            cells[ambiguous.index] = ambiguous.str.replace("," if mark == "." else ".", "")
        parsed[name] = pd.to_numeric(cells.str.replace(",", ".")).convert_dtypes()
    return parsed


def _select_numbers(cells: pd.Series, label: str) -> pd.Series | None:
    """Return the non-missing `cells` without evident thousands separators, or None unless all are numbers."""
    values = cells[~cells.str.lower().isin(MISSING_VALUES)]
    values = values.map(_normalize_number).astype(str)
    is_text = values.map(_NUMBER_PATTERN.fullmatch).isna()
    if is_text.any():
        # Text among integers is usually a check variety among numbered lines, and not a typing error.
        if is_text.mean() < 0.25 and values[~is_text].str.contains("[.,]").any():
            example = cells[is_text.idxmax()]
            logger.warning(
                "%s: column %s is read as text, because %s is not a number.", label, cells.name, example
            )
        return None
    return values if len(values) and not _are_dotted_codes(set(values)) else None


def _normalize_number(cell: str) -> str:
    cell = cell.translate(_TO_ASCII)
    match = _GROUPED_NUMBER_PATTERN.fullmatch(cell)
    return cell.replace(match[1], "") if match and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell) else cell


def _are_dotted_codes(values: set[str]) -> bool:
    """Return whether `values` count after the point, as 1.10 does in a column that also has 1.1 or 1.9."""
    return all(map(_DOTTED_CODE_PATTERN.fullmatch, values)) and any(
        value[:-1] in values or (value[-2] == "1" and f"{value[:-2]}9" in values)
        for value in values
        if "." in value and value.endswith("0")
    )


def _find_decimal_marks(cells: pd.Series) -> set[str]:
    decimals = (cell for cell in cells if not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell))
    return set("".join(decimals)) & {".", ","}


def _choose_decimal_mark(
    cells: pd.Series, marks: set[str], table_marks: set[str], separator: str
) -> str | None:
    """Return the decimal mark of `cells`, or None. `marks` and `table_marks` are the unambiguous ones."""
    if marks:
        return min(marks) if len(marks) == 1 else None
    used_marks = set("".join(cells)) & {".", ","}
    conventional_marks = {",": {"."}, ";": {","}}.get(separator, {".", ","})
    if len(table_marks) == 1 and (used_marks == table_marks or table_marks <= conventional_marks):
        return min(table_marks)
    # Beside 980, the value 1.250 is as likely to be 1250, unless commas separate the cells.
    may_be_grouped = separator != "," and cells.str.fullmatch(r"[-+]?\d{3}").any()
    expected_mark = "," if separator == ";" else "."
    return expected_mark if used_marks == {expected_mark} and not (table_marks or may_be_grouped) else None
