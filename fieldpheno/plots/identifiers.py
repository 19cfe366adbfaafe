"""Selection and comparison of plot IDs."""

import logging
import re
from pathlib import Path

import pandas as pd

from fieldpheno.common.strings import find_name, format_truncated_list, normalize_name, suggest_name
from fieldpheno.errors import PlotsError

logger = logging.getLogger(__name__)

ROW_NUMBER = "row_number"
"""The `--plot-id` that requests the plots' order in the file as their IDs."""
_SHAPEFILE_MAX_NAME_LENGTH = 10
_PLOT_COLUMN_PATTERN = re.compile(
    r"(id|no|nr)?(plot|parcel|parcell?[ae]|parzellen?|perceel)(id|name|no|nr|num|number|nummer|code)?"
)


def is_plot_column(name: str) -> bool:
    """Return whether `name` is a usual name for a column of plot IDs."""
    return bool(_PLOT_COLUMN_PATTERN.fullmatch(normalize_name(name)))


def normalize_keys(values: pd.Series) -> pd.Series:
    """Return `values` in lowercase and without leading zeros or a trailing `.0`, which spreadsheets alter."""
    strings = values.astype("string").fillna("").str.normalize("NFKC").str.strip()
    return strings.str.casefold().str.replace(r"^'?0*(\d+)([.,]0+)?$", r"\1", regex=True)


def number_rows(row_count: int) -> pd.Series:
    """Return the IDs of plots that have no ID column."""
    return pd.Series(range(1, row_count + 1))


def find_plot_ids(columns: pd.DataFrame, path: Path) -> pd.Series:
    """Return a complete and unique one of `columns` that is named like a plot ID, else the row numbers."""
    for name in sorted(filter(is_plot_column, columns), key=lambda name: normalize_name(name) != "plotid"):
        if columns[name].is_unique and (normalize_keys(columns[name]) != "").all():
            logger.info("%s: using the column %s as the plot ID.", path.name, name)
            return columns[name]
    return number_rows(len(columns))


def get_plot_ids(columns: pd.DataFrame, id_column: str, path: Path) -> pd.Series:
    """Return the one of `columns` that `id_column` names, which must have no empty cell."""
    names = columns.columns[::-1]  # Of several inexact matches, the last column takes precedence.
    name = find_name(id_column, names) or find_name(id_column[:_SHAPEFILE_MAX_NAME_LENGTH], names)
    if name is None and id_column == ROW_NUMBER:
        return number_rows(len(columns)).rename(ROW_NUMBER)
    if name is None:
        hint = suggest_name(id_column, columns.columns)
        raise PlotsError(f"{path} has no column {id_column} for --plot-id. {hint}")
    plot_ids = columns[name]
    if len(empty_rows := plot_ids.index[normalize_keys(plot_ids) == ""]):
        raise PlotsError(
            f"{path}: {name} is empty in row {format_truncated_list(empty_rows + 1)}. "
            "Enter the missing IDs, or omit --plot-id."
        )
    return plot_ids
