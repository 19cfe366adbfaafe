"""The report's outlier plots, with their thumbnails."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import shapely

from fieldpheno.analysis.coverage import read_comparable_values
from fieldpheno.analysis.outliers import find_outliers
from fieldpheno.errors import FieldphenoError
from fieldpheno.output.reader import Result
from fieldpheno.reporting.plots import PlotSummary
from fieldpheno.reporting.thumbnails import Thumbnail, render_thumbnails

_MIN_DIFFERENCE_BY_TRAIT = {"canopy_cover_pct": 5, "plant_count": 3, "height_cm": 10, "ndvi_mean": 0.05}
"""The traits that are checked. On bare soil, even a negligible difference is many standard deviations."""
_MAX_SHOWN_COUNT = 18

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outliers:
    plot_count: int
    shown: list[tuple[dict, Thumbnail | None]]
    """The most extreme value of each of the most extreme plots."""


def build_outliers(summary: PlotSummary, open_flight: Callable[[str | None], Result | None]) -> Outliers:
    """Find the outliers of every flight. `open_flight` returns the result of a named flight, or None."""
    table = pd.concat(
        find_outliers(
            read_comparable_values(plots, trait), summary.genotypes.to_numpy(), min_difference
        ).assign(trait=trait, flight=flight or "")
        for flight, plots in summary.tables_by_flight.items()
        for trait, min_difference in _MIN_DIFFERENCE_BY_TRAIT.items()
    ).sort_values("score", ascending=False, kind="stable")
    table = table[~table.index.duplicated()]
    shown = table.head(_MAX_SHOWN_COUNT).join(summary.plots["plot_id"]).join(summary.genotypes.fillna(""))
    thumbnails: dict[object, Thumbnail | None] = {}
    for flight, rows in shown.groupby("flight"):
        if (result := open_flight(str(flight) or None)) and result.mosaic_path:
            try:
                thumbnails.update(zip(rows.index, _render_plots(result, rows["plot_id"]), strict=True))
            except FieldphenoError as error:
                logger.warning("The report has no plot thumbnails. %s", error)
    return Outliers(
        len(table), [(row, thumbnails.get(index)) for index, row in shown.to_dict("index").items()]
    )


def _render_plots(result: Result, plot_ids: pd.Series) -> list[Thumbnail | None]:
    """Return thumbnails of the plots where the flight `result` measured them."""
    plots = result.read_frame("plots", ("plot_id", "geometry"))
    wkb_by_id = dict(zip(plots.get("plot_id", ()), plots.get("geometry", ()), strict=True))
    features = [[shapely.from_wkb(wkb_by_id.get(plot_id))] for plot_id in plot_ids]
    return render_thumbnails(result.open_mosaic(), features)
