"""Join of a field book to the plots."""

import logging
from pathlib import Path

import pandas as pd

from fieldpheno.common.strings import format_truncated_list, make_unique_name, normalize_name
from fieldpheno.errors import PlotsError
from fieldpheno.plots.column_types import parse_columns
from fieldpheno.plots.identifiers import is_plot_column, normalize_keys
from fieldpheno.plots.join_keys import JoinKey, describe_missing_key, find_join_key
from fieldpheno.plots.reader import copy_columns
from fieldpheno.plots.spreadsheet import Worksheet, read_worksheets

logger = logging.getLogger(__name__)

_HEADER_SEARCH_ROW_COUNT = 30
_AXIS_NAMES = ("row", "column")


def join_field_book(
    columns: pd.DataFrame, plot_ids: pd.Series, source: Path | pd.DataFrame, *, is_id_explicit: bool = True
) -> pd.DataFrame:
    """Return the plots' `columns`, followed by the columns of the field book `source`.

    `plot_ids` is unnamed if it contains row numbers that the user did not request. Unless `is_id_explicit`,
    any unique one of `columns` can be the join key.
    """
    candidates = [plot_ids]
    if not is_id_explicit:
        candidates += [
            values for name, values in columns.items() if name != plot_ids.name and values.is_unique
        ]
    if isinstance(source, pd.DataFrame):
        label, table = "<field_book>", copy_columns(source)
        if not (key := find_join_key(table, candidates, label)):
            raise PlotsError(describe_missing_key(table, plot_ids, label))
        field_book = _align_rows(table, key, plot_ids, label)
    else:
        worksheet, table, key = _choose_worksheet(source, columns, candidates)
        label = worksheet.label
        field_book = parse_columns(
            _align_rows(table, key, plot_ids, label).fillna(""), worksheet.separator, label
        )
    return _append_columns(columns, field_book, plot_ids, label)


def _choose_worksheet(
    path: Path, columns: pd.DataFrame, candidates: list[pd.Series]
) -> tuple[Worksheet, pd.DataFrame, JoinKey]:
    """Return the only worksheet of `path` that joins on one of `candidates`, its table and its key."""
    known_names = {"id", *map(normalize_name, columns)}
    tables = [
        (worksheet, _build_table(worksheet, known_names, candidates[0]))
        for worksheet in read_worksheets(path)
    ]
    joins = [
        (worksheet, table, key)
        for worksheet, table in tables
        if (key := find_join_key(table, candidates, worksheet.label))
    ]
    if not joins:
        worksheet, table = max(tables, key=lambda entry: entry[1].size)
        if table.empty:
            raise PlotsError(f"{path} contains no table. It requires a header and one row per plot.")
        raise PlotsError(describe_missing_key(table, candidates[0], worksheet.label))
    if any(not table.equals(joins[0][1]) for _, table, _ in joins[1:]):
        raise PlotsError(
            f"Several worksheets list the plots: {'; '.join(worksheet.label for worksheet, _, _ in joins)}. "
            "Hide all but one of them, or save that one as CSV."
        )
    return joins[0]


def _align_rows(table: pd.DataFrame, key: JoinKey, plot_ids: pd.Series, label: str) -> pd.DataFrame:
    """Return the row of `table` for each plot, without the `key` column."""
    logger.info("Joining %s on its column %s.", label, key.name)
    table = table[normalize_keys(table[key.name]) != ""].drop_duplicates()
    key_column = table[key.name]
    plot_keys, table_keys = normalize_keys(key.plot_values), normalize_keys(key_column)
    if plot_keys.duplicated().any():  # Normalization merged distinct IDs, such as 01 and 1.
        plot_keys, table_keys = key.plot_values.astype(str), key_column.astype(str)
    has_plot = pd.Index(plot_keys).get_indexer(table_keys) >= 0
    if len(duplicates := key_column[table_keys.duplicated() & has_plot].unique()):
        raise PlotsError(
            f"{label} has several rows for {key.name} {format_truncated_list(duplicates)}. "
            "Keep one row per plot."
        )
    if len(missing_ids := plot_ids[~plot_keys.isin(table_keys)]):
        logger.warning("%s has no row for plot %s.", label, format_truncated_list(missing_ids))
    if len(unmatched_keys := key_column[~has_plot]):
        logger.warning(
            "%s: there is no plot for %s %s.", label, key.name, format_truncated_list(unmatched_keys)
        )
    table = table.drop(columns=key.name).set_axis(table_keys)[has_plot]
    return table.reindex(plot_keys).set_axis(plot_ids.index)


def _append_columns(
    columns: pd.DataFrame, field_book: pd.DataFrame, plot_ids: pd.Series, label: str
) -> pd.DataFrame:
    """Return `columns` followed by those of `field_book` that add information, and report contradictions."""
    joined = dict(columns.items())
    for name, values in field_book.items():
        unique_name = make_unique_name(name, joined, "book_")
        if existing_name := next((other for other in columns if other.casefold() == name.casefold()), None):
            existing_keys, keys = _format_values(columns[existing_name]), _format_values(values)
            is_new = (keys != existing_keys) & (keys != "")
            if not is_new.any():
                continue
            if _is_renumbered_axis(name, keys, columns):
                logger.info("%s numbers %s in its own way. Its values are in %s.", label, name, unique_name)
            elif len(conflicting_ids := plot_ids[is_new & (existing_keys != "")]):
                logger.warning(
                    "%s: %s differs from the plot file for plot %s. The field book's values are in %s.",
                    *(label, name, format_truncated_list(conflicting_ids), unique_name),
                )
        joined[unique_name] = values
    return pd.DataFrame(joined, index=columns.index)


def _is_renumbered_axis(name: str, keys: pd.Series, columns: pd.DataFrame) -> bool:
    """Return whether the column `name` with the values `keys` maps one to one to a grid axis in `columns`.

    A field book may count from any corner and any number, and may call either axis the row.
    """
    if name.casefold() not in _AXIS_NAMES:
        return False
    axes = [values for other, values in columns[keys != ""].items() if other.casefold() in _AXIS_NAMES]
    keys = keys[keys != ""]
    return any(
        keys.nunique() == axis.nunique() == len(set(zip(keys, axis, strict=True))) < len(keys)
        for axis in axes
    )


def _format_values(values: pd.Series) -> pd.Series:
    """Return `values` as strings that are equal if they differ only by spelling or floating-point error."""
    if values.dtype.kind == "f" and (values.dropna() % 1).any():
        values = values.map("{:.7g}".format, na_action="ignore")
    return normalize_keys(values)


def _build_table(worksheet: Worksheet, known_names: set[str], plot_ids: pd.Series) -> pd.DataFrame:
    """Return the rows of `worksheet` below the header as a table of strings."""
    rows = [row for row in worksheet.rows if any(row)]
    header_index = _find_header_index(rows[:_HEADER_SEARCH_ROW_COUNT], known_names, plot_ids)
    header = rows[header_index]
    data_rows = [row for row in rows[header_index + 1 :] if row != header]
    if long_row := next((row for row in data_rows if any(row[len(header) :])), None):
        raise PlotsError(
            f"{worksheet.label}: the row `{format_truncated_list(long_row)}` has more cells than the header. "
            "Name every column, and quote the cells that contain the separator."
        )
    table: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        cells = [row[index] if index < len(row) else "" for row in data_rows]
        if name or any(cells):
            table[make_unique_name(" ".join(name.split()) or f"column_{index + 1}", table, "book_")] = cells
    return pd.DataFrame(table, dtype=str)


def _find_header_index(rows: list[list[str]], known_names: set[str], plot_ids: pd.Series) -> int:
    """Return the index of the header in `rows`. `known_names` are the plots' normalized column names."""
    # A title row has fewer cells than the header, and a data row may start with a plot ID.
    plot_keys = set(normalize_keys(plot_ids))
    cell_counts = [sum(map(bool, row)) for row in rows]
    candidates = [
        index
        for index, row in enumerate(rows[:-1])
        if any(normalize_name(cell) in known_names or is_plot_column(cell) for cell in row if cell)
        and cell_counts[index] > max(cell_counts) / 2
        and not plot_keys.intersection(normalize_keys(pd.Series(row[:1])))
    ]
    return max(candidates[:3] or range(len(rows)), key=cell_counts.__getitem__)
