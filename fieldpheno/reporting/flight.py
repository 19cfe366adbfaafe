"""The report's data for one flight."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fieldpheno.output.reader import Result
from fieldpheno.reporting.charts import Histogram, build_histogram, select_measured_columns
from fieldpheno.reporting.gallery import Gallery, build_gallery
from fieldpheno.reporting.maps import ColorScale, DotMap, build_dot_map

PLANT_TRAITS = ("area_cm2", "diameter_cm", "leaf_count", "height_cm", "neighbour_cm", "gli", "score")
LEAF_TRAITS = ("area_cm2", "length_cm", "width_cm")


class Count(NamedTuple):
    """A headline number with its labels."""

    singular: str
    plural: str
    value: int


@dataclass(frozen=True)
class FlightSummary:
    result: Result

    @cached_property
    def plants(self) -> pd.DataFrame:
        return self.result.read_frame("plants", ("plant_id", "center_x", "center_y", "is_cut", *PLANT_TRAITS))

    @cached_property
    def leaves(self) -> pd.DataFrame:
        return self.result.read_frame("leaves", ("is_cut", *LEAF_TRAITS))

    @cached_property
    def weeds(self) -> pd.DataFrame:
        return self.result.read_frame("weeds", ("weed_id", "area_cm2")).reindex(
            columns=["weed_id", "area_cm2"]
        )

    @property
    def has_single_plants(self) -> bool:
        """Whether plants were segmented, which a run skips for a coarse mosaic."""
        return bool(self.result.info["model"] or len(self.plants))

    @property
    def has_closed_canopy(self) -> bool:
        return "canopy" in self.result.columns

    def get_counts(self) -> list[Count]:
        if not self.has_single_plants:
            return []
        counts = (
            [Count("plant", "plants", len(self.plants))]
            if len(self.plants) or not self.has_closed_canopy
            else []
        )
        counts += [Count("leaf", "leaves", len(self.leaves))] if len(self.leaves) else []
        return [*counts, Count("weed patch", "weed patches", len(self.weeds)), *self.get_row_counts()]

    def get_row_counts(self) -> list[Count]:
        """Return the counts of rows, gaps and missing plants, which are unknown without rows."""
        rows = self.result.read_frame("rows", ("row_id",))
        if rows.empty:
            return []
        gaps = self.result.read_frame("gaps", ("missing_plant_count",))
        return [
            Count("row", "rows", len(rows)),
            Count("gap", "gaps", len(gaps)),
            Count("missing plant", "missing plants", int(gaps.to_numpy(float, na_value=0).sum())),
        ]

    def build_histograms(self) -> dict[str, list[Histogram]]:
        """Return the trait histograms of the uncut plants and leaves, by section title."""
        histograms = {}
        for title, table, traits in (
            ("Plants", self.plants, PLANT_TRAITS),
            ("Leaves", self.leaves, LEAF_TRAITS),
        ):
            uncut = table[table["is_cut"].ne(True)]
            if columns := select_measured_columns(uncut, traits):
                histograms[title] = [build_histogram(uncut[column]) for column in columns]
        return histograms

    def build_area_map(self) -> tuple[DotMap, ColorScale] | None:
        """Return a map of the plants colored by area and its scale, or None if there are no plants."""
        plants = self.plants.dropna(subset=["center_x", "center_y", "area_cm2"])
        if plants.empty:
            return None
        color_scale = ColorScale.from_values(plants["area_cm2"])
        points = np.array(plants[["center_x", "center_y"]])
        crs = self.result.read_crs("plants")
        return build_dot_map(points, color_scale.values, color_scale.colors, crs), color_scale

    def build_gallery(self) -> Gallery:
        return build_gallery(self.result, self.plants, self.weeds)
