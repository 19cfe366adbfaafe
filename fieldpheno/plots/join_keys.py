"""Selection of the columns on which a field book is joined to the plots."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fieldpheno.common.strings import format_truncated_list, normalize_name
from fieldpheno.errors import PlotsError
from fieldpheno.plots.identifiers import ROW_NUMBER, is_plot_column, normalize_keys

_HINT = "Set --plot-id to the plots' ID column, and use the same column name in the field book."


@dataclass(frozen=True)
class JoinKey:
    """The name of a field book's column, and the plots' values that it is matched with."""

    name: str
    plot_values: pd.Series


def find_join_key(field_book: pd.DataFrame, candidates: list[pd.Series], label: str) -> JoinKey | None:
    """Return the best match between a column of `field_book` and one of the plots' columns `candidates`.

    The first candidate holds the plot IDs. If it is unnamed, they are row numbers, which are never matched.
    """
    candidate_keys = [(values, normalize_keys(values)) for values in candidates if values.name]
    joins_by_rank: dict[tuple[int, int], list[tuple[JoinKey, np.ndarray]]] = {}
    for name in field_book:
        keys = normalize_keys(field_book[name])
        keys = keys[keys != ""].drop_duplicates()
        index = pd.Index(keys)
        for values, plot_keys in candidate_keys:
            positions = index.get_indexer(plot_keys)
            matched = plot_keys[positions >= 0]
            if len(matched) and (rank := _rank_join(name, values, matched, values is candidates[0])):
                rows = np.where(positions >= 0, keys.index[positions], -1)
                joins_by_rank.setdefault((rank, len(matched)), []).append((JoinKey(name, values), rows))
    if not joins_by_rank:
        return None
    (best, best_rows), *tied_joins = joins_by_rank[max(joins_by_rank)]
    if alternatives := [key for key, rows in tied_joins if (rows != best_rows).any()]:
        joins = format_truncated_list(
            f"{key.name} with {key.plot_values.name}" for key in [best, *alternatives]
        )
        raise PlotsError(f"{label} has an ambiguous join: {joins}. {_HINT}")
    return best


def _rank_join(name: str, values: pd.Series, matched: pd.Series, is_id: bool) -> int:
    """Rank the join of the column `name` with `values`, whose `matched` keys it has. 0 rejects the join."""
    has_same_name = normalize_name(name) == normalize_name(str(values.name))
    if has_same_name and (is_id or is_plot_column(name)):
        return 4
    # Unrelated columns share the numbers 1 to n, so those match only if the column names agree.
    numbers = pd.to_numeric(matched, errors="coerce").astype(float)
    is_distinctive = len(matched) > len(values) / 2 and not (numbers <= len(values)).mean() > 0.9
    if is_plot_column(name) and (is_id or is_distinctive):
        return 3
    if has_same_name:
        return 2 * (len(matched) > len(values) / 2)
    return int(is_distinctive and (numbers.isna().all() or normalize_name(name) == "id"))


def describe_missing_key(field_book: pd.DataFrame, plot_ids: pd.Series, label: str) -> str:
    """Return the error message for a `field_book` without a join key."""
    cause = f"{label}: none of its columns ({format_truncated_list(field_book.columns)}) matches"
    if plot_ids.name:
        return f"{cause} the plot IDs ({format_truncated_list(plot_ids)}). {_HINT}"
    return (
        f"{cause} a column of the plots. {_HINT} If the field book's `plot` is the order of the plots "
        f"in their file, add --plot-id {ROW_NUMBER}."
    )
