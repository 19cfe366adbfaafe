"""The report's data for the plots: every trait in every flight, aligned with the layer `plots`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from fieldpheno.analysis.design import read_labels
from fieldpheno.common.strings import find_name
from fieldpheno.output.reader import Result
from fieldpheno.plots.schema import CAMPAIGN_COLUMNS, FLIGHT_COLUMNS, list_trait_columns
from fieldpheno.reporting.charts import select_measured_columns

KEY_TRAITS = (
    "canopy_cover_pct",
    "plant_count",
    "plants_per_m2",
    "plant_area_mean_cm2",
    "leaf_count_mean",
    "weed_cover_pct",
    "height_cm",
    "ndvi_mean",
    "gli_mean",
    "loss_pct",
)
FLAG_COLUMN = "quality_flag"
# These limits keep the page small enough for an email.
_MAX_MAPPED_VALUE_COUNT = 1_500_000
_MAX_TABLE_CELL_COUNT = 60_000
_MAX_VIEW_COUNT = 1000


@dataclass(frozen=True)
class TraitView:
    """The values of one trait in one flight."""

    code: str
    """The CSS class of the view's elements."""
    trait: str
    flight: str | None
    """None in the report of a single flight, and for a trait that does not depend on the flight."""
    values: pd.Series


@dataclass(frozen=True)
class PlotSummary:
    result: Result

    @cached_property
    def plots(self) -> pd.DataFrame:
        return self._read_layer("plots")

    @cached_property
    def tables_by_flight(self) -> dict[str | None, pd.DataFrame]:
        """The plots' values in each flight of a campaign, or under the key None for a single flight."""
        if (rows := self._read_layer("plot_flights")).empty:
            return {None: self.plots}
        return {str(name): self._align_rows(table) for name, table in rows.groupby("flight", sort=False)}

    @cached_property
    def seasons(self) -> pd.DataFrame:
        """The measured season traits."""
        if (rows := self._read_layer("plot_seasons")).empty:
            return pd.DataFrame(index=self.plots.index)
        return (
            self._align_rows(rows).drop(columns=self.plots.columns, errors="ignore").dropna(axis=1, how="all")
        )

    @cached_property
    def genotypes(self) -> pd.Series:
        """The genotype of each plot, which is null in a run without `--genotype`."""
        name = self.result.info["settings"].get("genotype")
        if name and find_name(name, self.plots.columns):
            return read_labels(self.plots, name, "--genotype").rename("genotype")
        return pd.Series(index=self.plots.index, dtype="str", name="genotype")

    @cached_property
    def trait_groups(self) -> dict[str, list[str]]:
        """The columns that can be mapped: `measured` in a flight, for the `season`, and the `user`'s own."""
        index_names = [
            name.removesuffix("_canopy_mean") for name in self.plots if name.endswith("_canopy_mean")
        ]
        known = (*KEY_TRAITS, *CAMPAIGN_COLUMNS, *list_trait_columns(self.plots.columns, index_names))
        known = tuple(dict.fromkeys(known))
        measured = {
            name for table in self.tables_by_flight.values() for name in select_measured_columns(table, known)
        }
        user_names = tuple(name for name in self.plots if name not in (*known, *FLIGHT_COLUMNS, "plot_id"))
        return {
            "measured": [name for name in known if name in measured and name != "plot_note"],
            "season": _select_numeric_columns(self.seasons, tuple(self.seasons)),
            "user": _select_numeric_columns(self.plots, user_names),
        }

    @cached_property
    def views(self) -> list[TraitView]:
        """Every trait in its latest flight, then user columns and earlier flights up to a size limit."""
        latest: list[tuple[str, str | None, pd.Series]] = []
        earlier: list[tuple[str, str | None, pd.Series]] = []
        for flight, table in reversed(self.tables_by_flight.items()):
            mapped_traits = {trait for trait, *_ in latest}
            for trait in select_measured_columns(table, tuple(self.trait_groups["measured"])):
                (earlier if trait in mapped_traits else latest).append((trait, flight, table[trait]))
        latest += [(trait, None, self.seasons[trait]) for trait in self.trait_groups["season"]]
        user_columns = [(name, None, self.plots[name]) for name in self.trait_groups["user"]]
        view_count = max(len(latest), self._max_view_count)
        views = (latest + user_columns + earlier)[:view_count]
        return [TraitView(f"v{index}", *view) for index, view in enumerate(views)]

    @property
    def has_omitted_views(self) -> bool:
        return len(self.views) >= self._max_view_count

    @property
    def _max_view_count(self) -> int:
        return min(_MAX_MAPPED_VALUE_COUNT // len(self.plots), _MAX_VIEW_COUNT)

    def build_table(self) -> pd.DataFrame:
        """Return the traits of the plots. Above the size limit, flagged plots take precedence."""
        traits = [name for name in self.trait_groups["measured"] if name != FLAG_COLUMN]
        table = pd.concat(
            [self.plots.drop(columns="genotype", errors="ignore"), self.genotypes, self.seasons], axis=1
        )
        names = ("genotype", FLAG_COLUMN, *traits, *self.trait_groups["season"], "plot_note")
        table = table[["plot_id", *select_measured_columns(table, names)]].astype({"plot_id": "str"})
        if table.size > _MAX_TABLE_CELL_COUNT and FLAG_COLUMN in table:
            table = table.sort_values(FLAG_COLUMN, key=lambda flags: flags == "ok", kind="stable")
        return table.head(_MAX_TABLE_CELL_COUNT // len(table.columns))

    def list_flagged_plots(self) -> list[tuple[str | None, str, pd.Series]]:
        """Return a flight, the name of a quality check, and the IDs of the plots that failed it."""
        flagged = []
        for flight, table in self.tables_by_flight.items():
            if FLAG_COLUMN in table:
                flags = table[FLAG_COLUMN].dropna().loc[lambda flags: flags != "ok"].astype("str")
                flags = flags.str.split(";").explode()
                flagged += [
                    (flight, str(name), self.plots["plot_id"][rows.index])
                    for name, rows in flags.groupby(flags)
                ]
        return flagged

    def _read_layer(self, layer: str) -> pd.DataFrame:
        return self.result.read_frame(layer, self.result.columns.get(layer, ()))

    def _align_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return (
            table.drop_duplicates("plot_id").set_index("plot_id").reindex(self.plots["plot_id"]).reset_index()
        )


def _select_numeric_columns(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    return [
        name
        for name in names
        if is_numeric_dtype(table[name]) and not is_bool_dtype(table[name]) and np.isfinite(table[name]).any()
    ]
