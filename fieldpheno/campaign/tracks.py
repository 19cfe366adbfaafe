"""Emergence, loss and growth of each track. Arrays have a row per track and a column per linked flight."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import shapely

from fieldpheno.campaign.observations import Observations
from fieldpheno.campaign.point_set import to_xy
from fieldpheno.campaign.tracking import Links
from fieldpheno.plots.schema import FLIGHT_COLUMNS


@dataclass(frozen=True)
class Tracks:
    flights: pd.DataFrame
    """`flight`, `date` and `day` of the linked flights, in chronological order, by flight index."""
    positions: np.ndarray
    """The position at the first observation, since the center of a seedling is the most accurate."""
    is_observed: np.ndarray
    is_imaged: np.ndarray
    """Whether a plant at the track's position would have been detected."""
    is_covered: np.ndarray
    """Whether the track's position is in closed canopy."""
    is_off_row: np.ndarray
    """Whether the flight has rows, and the plant is in none."""
    is_edited: np.ndarray
    is_uncut: np.ndarray
    areas_cm2: np.ndarray
    leaf_counts: np.ndarray

    @classmethod
    def from_links(cls, links: Links, observations: dict[int, Observations], flights: pd.DataFrame) -> Self:
        linked_indices = sorted(links.track_of_plant)
        shape = len(links.tracks), len(linked_indices)
        positions = np.zeros(shape[0], complex)
        is_observed, is_imaged, is_covered, is_off_row, is_edited, is_uncut = np.zeros((6, *shape), bool)
        areas_cm2, leaf_counts = np.full((2, *shape), np.nan)
        for column, index in reversed(list(enumerate(linked_indices))):
            rows, traits = links.track_of_plant[index], observations[index].traits
            positions[rows] = links.registrations[index].warp(observations[index].points.positions)
            is_observed[rows, column], is_uncut[rows, column] = True, traits["is_cut"] != 1
            areas_cm2[rows, column], leaf_counts[rows, column] = traits["area_cm2"], traits["leaf_count"]
            is_off_row[rows, column] = traits["row_id"].isna() & traits["row_id"].notna().any()
            is_edited[rows, column] = traits["is_edited"] == 1
        for column, index in enumerate(linked_indices):
            footprint = links.footprints[index]
            shapely.prepare(footprint)
            is_imaged[:, column] = is_observed[:, column] | shapely.contains_xy(footprint, to_xy(positions))
            rows = np.flatnonzero(is_imaged[:, column] & ~is_observed[:, column])
            flight_positions = links.registrations[index].warp.invert_positions(positions[rows])
            is_covered[rows, column] = observations[index].is_covered(flight_positions)
        states = is_observed, is_imaged & ~is_covered, is_covered, is_off_row, is_edited, is_uncut
        return cls(
            flights.loc[linked_indices, list(FLIGHT_COLUMNS)], positions, *states, areas_cm2, leaf_counts
        )

    @cached_property
    def has_emerged(self) -> np.ndarray:
        """True from the first observation on."""
        return np.logical_or.accumulate(self.is_observed, axis=1)

    @cached_property
    def is_standing(self) -> np.ndarray:
        """True from the first observation to the last."""
        return self.has_emerged & np.logical_or.accumulate(self.is_observed[:, ::-1], axis=1)[:, ::-1]

    @cached_property
    def is_lost(self) -> np.ndarray:
        """True from the first flight after the last observation that imaged the track's position."""
        return np.logical_or.accumulate(self.has_emerged & ~self.is_standing & self.is_imaged, axis=1)

    @cached_property
    def has_crop(self) -> np.ndarray:
        """For each flight, whether most of the crop has emerged."""
        return np.logical_or.accumulate(2 * self.is_observed.sum(axis=0) > self.is_imaged.sum(axis=0))

    @cached_property
    def is_confirmed(self) -> np.ndarray:
        """For each track, whether it is credibly a crop plant rather than a misclassified weed.

        A single observation is credible if it is in a row, and either emerged with the crop or is not lost.
        """
        is_emergence_flight = np.diff(self.has_crop, prepend=False)
        is_transient = self.is_lost.any(axis=1) & ~(self.is_observed & is_emergence_flight).any(axis=1)
        is_credible = ~is_transient & ~self.is_off_row.any(axis=1)
        return (self.is_observed.sum(axis=1) > 1) | self.is_edited.any(axis=1) | is_credible

    def build_track_table(self) -> pd.DataFrame:
        """Return the attributes of the `tracks` layer, with one row per track."""
        rows = np.arange(len(self.positions))
        first_columns = (~self.has_emerged).sum(axis=1)
        last_columns = first_columns + self.is_standing.sum(axis=1) - 1
        is_lost, is_in_last_flight = self.is_lost.any(axis=1), last_columns == len(self.flights) - 1
        table = pd.DataFrame(
            {
                "track_id": rows + 1,
                "fate": np.select([is_in_last_flight, is_lost], ["standing", "lost"], "unknown"),
                # Absence from a flight that precedes the crop's emergence does not make a plant late.
                "is_late": (~self.has_emerged & self.is_imaged & self.has_crop).any(axis=1),
                "is_confirmed": self.is_confirmed,
            }
        )
        for prefix, columns in (("first_", first_columns), ("last_", last_columns)):
            table = table.join(self.flights.iloc[columns].add_prefix(prefix).reset_index(drop=True))
        return table.assign(
            sightings=self.is_observed.sum(axis=1),
            missed_count=(self.is_standing & self.is_imaged & ~self.is_observed).sum(axis=1),
            area_cm2=self.areas_cm2[rows, last_columns],
            leaf_count=pd.array(self.leaf_counts[rows, last_columns], "Int64"),
            growth_cm2_per_day=self._fit_slopes(self.areas_cm2),
            relative_growth_per_day=self._fit_slopes(np.log(np.maximum(self.areas_cm2, 0.01))),
            leaves_per_day=self._fit_slopes(self.leaf_counts),
        )

    def build_absence_table(self) -> pd.DataFrame:
        """Return the `absences` layer, with one row per track and flight without an observation."""
        rows, columns = cells = np.nonzero(~self.is_observed)
        conditions = {
            "closed_canopy": self.is_covered[cells],
            "not_flown": ~self.is_imaged[cells],
            "not_emerged": ~self.has_emerged[cells],
            "missed": self.is_standing[cells],
        }
        table = self.flights.iloc[columns].reset_index(drop=True)
        table.insert(0, "track_id", rows + 1)
        return table.assign(reason=np.select(list(conditions.values()), list(conditions), "lost"))

    def count_by_plot(self, plot_of_track: np.ndarray, plot_count: int, flight_index: int) -> pd.DataFrame:
        """Count the confirmed tracks of each plot by their state in the linked flight `flight_index`."""
        column = self.flights.index.get_loc(flight_index)
        states = {"standing": self.is_standing, "emerged": self.has_emerged, "lost": self.is_lost}
        tracks = pd.DataFrame({f"plants_{name}": state[:, column] for name, state in states.items()})
        plot_of_track = np.where(self.is_confirmed, plot_of_track, -1)
        counts = tracks.assign(total=1).groupby(plot_of_track).sum().reindex(range(plot_count), fill_value=0)
        counts["emergence_pct"] = 100 * counts["plants_emerged"] / counts.pop("total")
        counts["loss_pct"] = 100 * counts["plants_lost"] / counts["plants_emerged"]
        return counts

    def _fit_slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the least-squares slope of each row of `values` per day, over its uncut observations."""
        is_used = self.is_uncut & ~np.isnan(values)
        days = self.flights["day"].to_numpy(float) * is_used
        mean_days = days.sum(axis=1, keepdims=True) / np.maximum(is_used.sum(axis=1, keepdims=True), 1)
        centered_days = (days - mean_days) * is_used
        sums_of_squares = (centered_days**2).sum(axis=1)
        sums_of_products = (centered_days * np.nan_to_num(values)).sum(axis=1)
        return sums_of_products / np.where(sums_of_squares > 0, sums_of_squares, np.nan)
