"""The report's data for a campaign."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely

from fieldpheno.errors import ResultError
from fieldpheno.output import palette
from fieldpheno.output.reader import Result, open_result
from fieldpheno.reporting.charts import GrowthCurves, build_growth_curves, select_measured_columns
from fieldpheno.reporting.flight import Count, FlightSummary
from fieldpheno.reporting.maps import DotMap, build_dot_map

PLANT_CURVE_TRAITS = ("area_cm2", "leaf_count", "height_cm")
PLOT_CURVE_TRAITS = (
    "canopy_cover_pct",
    "plant_count",
    "plant_area_mean_cm2",
    "leaf_count_mean",
    "height_cm",
    "ndvi_mean",
)
_FLIGHT_COLUMNS = ("flight", "date", "day", "status", "plant_count", "matched_pct", "shift_cm", "residual_cm")


@dataclass(frozen=True)
class CampaignSummary:
    result: Result

    @cached_property
    def flights(self) -> pd.DataFrame:
        return self.result.read("flights").to_pandas()

    @cached_property
    def tracks(self) -> pd.DataFrame:
        return self.result.read_frame("tracks", ("fate", "area_cm2", "geometry"))

    @cached_property
    def plot_flights(self) -> pd.DataFrame:
        columns = ("plot_id", "day", *PLOT_CURVE_TRAITS)
        return self.result.read_frame("plot_flights", columns)

    def open_flight(self, name: str | None) -> FlightSummary | None:
        """Open the result of the flight `name`, or return None if it is missing or invalid."""
        files = self.flights.loc[self.flights["flight"] == name, "file"].dropna()
        try:
            return FlightSummary(open_result(self.result.path.parent / files.iloc[0])) if len(files) else None
        except ResultError:
            return None

    def find_latest_flight(self) -> tuple[str, FlightSummary] | None:
        """Return the name and summary of the last readable flight that has plants."""
        names = self.flights.loc[self.flights["plant_count"] > 0, "flight"]
        return next(((name, flight) for name in names[::-1] if (flight := self.open_flight(name))), None)

    def get_counts(self) -> list[Count]:
        counts = [Count("flight", "flights", len(self.flights))]
        if len(self.tracks):
            counts += [
                Count("plant tracked", "plants tracked", len(self.tracks)),
                Count("plant lost", "plants lost", (self.tracks["fate"] == "lost").sum()),
            ]
        return counts

    @cached_property
    def flight_labels(self) -> dict[str, str]:
        """A short unique label for each flight's name: its date, else its day, else the name itself."""
        names, days = self.flights["flight"], self.flights["day"].astype("Int64").astype("str")
        labels = self.flights["date"].astype("str").fillna("Day " + days).fillna(names)
        return dict(zip(names, labels.mask(labels.duplicated(keep=False), names), strict=True))

    def build_flight_table(self) -> pd.DataFrame:
        flights = self.flights.assign(status=self.flights["status"].str.replace("_", " "))
        return flights[select_measured_columns(flights, _FLIGHT_COLUMNS)]

    def build_growth_charts(self) -> dict[str, list[GrowthCurves]]:
        """Return the growth curves of the plots and of the uncut plants, by section title."""
        plants = self.result.read_frame("observations", ("track_id", "day", "is_cut", *PLANT_CURVE_TRAITS))
        plants = plants[plants["is_cut"].ne(True)] if len(plants) else plants
        groups = (
            ("Plots", self.plot_flights, "plot_id", PLOT_CURVE_TRAITS),
            ("Plants", plants, "track_id", PLANT_CURVE_TRAITS),
        )
        return {
            title: [build_growth_curves(table, id_column, column) for column in columns]
            for title, table, id_column, traits in groups
            if (columns := select_measured_columns(table, traits))
        }

    def build_track_map(self) -> DotMap | None:
        """Return a map of the tracks colored by status, or None if there are no tracks."""
        tracks = self.tracks.dropna(subset="geometry") if len(self.tracks) else self.tracks
        if tracks.empty:
            return None
        tracks = tracks.sort_values("fate", key=lambda statuses: statuses == "lost")  # Draw lost plants last.
        points = shapely.get_coordinates(shapely.from_wkb(tracks["geometry"]))
        colors = tracks["fate"].map(palette.TRACK_STATUS_COLORS).fillna(palette.UNKNOWN).to_numpy()
        areas_cm2 = np.full(len(points), tracks["area_cm2"].median())
        return build_dot_map(points, areas_cm2, colors, self.result.read_crs("tracks"))
