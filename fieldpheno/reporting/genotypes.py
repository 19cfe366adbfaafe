"""The report's genotype rankings and repeatability table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fieldpheno.output.reader import Result
from fieldpheno.reporting.charts import Axis, format_to_precision
from fieldpheno.reporting.plots import PlotSummary, TraitView

_MAX_TOTAL_ROW_COUNT = 24_000
"""Shared by all rankings, so that the page stays small enough for an email."""
_MIN_ROW_COUNT = 20


class RankingRow(NamedTuple):
    rank: int
    genotype: str
    adjusted_mean: float
    standard_error: float
    plot_count: int
    position: float
    """The center of the error bar, from 0 to 100."""
    half_width: float


@dataclass(frozen=True)
class Ranking:
    rows: list[RankingRow]
    genotype_count: int
    repeatability: float
    precision: float
    """The typical standard error, or else a tenth of the range."""

    def format_value(self, value: float) -> str:
        return format_to_precision(value, self.precision)


def build_rankings(summary: PlotSummary) -> dict[str, Ranking]:
    """Return the ranking for each view's code. A long one has only its highest and lowest genotypes."""
    names = ("genotype", "adjusted_mean", "standard_error", "plot_count")
    tables = _read_by_view(summary.result, "genotypes", names, "adjusted_mean", summary.views)
    repeatabilities = _read_by_view(
        summary.result, "repeatability", ("repeatability",), "repeatability", summary.views
    )
    row_count = max(_MAX_TOTAL_ROW_COUNT // max(len(tables), 1), _MIN_ROW_COUNT)
    rankings = {}
    for code, table in tables.items():
        means, errors = (
            table["adjusted_mean"].to_numpy(),
            np.nan_to_num(table["standard_error"].to_numpy(float)),
        )
        axis = Axis.from_range((means - errors).min(), (means + errors).max())
        order = np.argsort(-means, kind="stable")
        ranks = np.searchsorted(-means[order], -means) + 1
        if len(order) > row_count:
            order = np.r_[order[: row_count // 2], order[-(row_count // 2) :]]
        bars = np.round([axis.scale_values(means), axis.scale_values(axis.low + errors)], 1)
        columns = (ranks, *(table[name].to_numpy() for name in names), *bars)
        rows = list(map(RankingRow, *(column[order].tolist() for column in columns), strict=True))
        repeatability = repeatabilities[code]["repeatability"].iloc[0] if code in repeatabilities else np.nan
        rankings[code] = Ranking(rows, len(means), repeatability, np.median(errors) or np.ptp(means) / 10)
    return rankings


def build_repeatability_table(summary: PlotSummary) -> pd.DataFrame:
    """Return a row per trait and a column per flight. The column "" has the traits without a flight."""
    rows = summary.result.read_frame("repeatability", ("trait", "flight", "repeatability"))
    if rows.empty:
        return rows
    rows = rows.reindex(columns=["trait", "flight", "repeatability"]).dropna(subset="repeatability")
    flights = rows["flight"].astype("str").fillna("")
    table = rows.groupby(["trait", flights])["repeatability"].first().unstack()
    traits = summary.trait_groups["measured"] + summary.trait_groups["season"]
    columns = [*filter(None, summary.tables_by_flight), ""]
    return table.reindex(index=traits, columns=columns).dropna(how="all").dropna(axis=1, how="all")


def _read_by_view(
    result: Result, layer: str, columns: Sequence[str], value_column: str, views: list[TraitView]
) -> dict[str, pd.DataFrame]:
    """Return the rows of `layer` that have a value, by the code of the view of their trait and flight."""
    table = result.read_frame(layer, ("trait", "flight", *columns))
    if table.empty:
        return {}
    table = table.dropna(subset=value_column)
    flights = table["flight"].fillna("") if "flight" in table else pd.Series("", table.index)
    indices = table.groupby(["trait", flights]).indices
    return {
        view.code: table.iloc[indices[key]]
        for view in views
        if (key := (view.trait, view.flight or "")) in indices
    }
