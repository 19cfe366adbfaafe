"""Placement of the plots where they lie on each flight."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import shapely

from fieldpheno.campaign.alignment import PLANT_GROUP, Alignment, PixelMatcher, align_flights
from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.manifest import Manifest
from fieldpheno.campaign.plot_set import PlotSet, to_plot_keys
from fieldpheno.campaign.point_set import to_xy
from fieldpheno.campaign.reference import detect_reference
from fieldpheno.common.strings import format_truncated_list
from fieldpheno.output.reader import Result
from fieldpheno.pipeline.update import update_flight

logger = logging.getLogger(__name__)

_TOLERANCE_M = 0.01
"""A flight is not remeasured for a smaller change of a plot."""


@dataclass(frozen=True)
class Placement:
    """The alignment of each flight, and the reference flight of each group, by flight index."""

    alignments: dict[int, Alignment]
    references: dict[int, int]

    @classmethod
    def from_plants(cls, campaign: LinkedCampaign) -> Self:
        """Return the placement of a campaign without plots, whose reference is the first linked flight."""
        alignments = align_flights(campaign)
        return cls(alignments, {alignments[index].group: index for index in sorted(alignments, reverse=True)})

    @classmethod
    def from_plots(
        cls, campaign: LinkedCampaign, plots: PlotSet, manifest: Manifest, reference_names: list[str]
    ) -> Self:
        """Register every flight. A group's reference is its first in `reference_names`, or is detected."""
        matcher = PixelMatcher(campaign, plots.shapes, manifest)
        alignments = align_flights(campaign, matcher)
        references: dict[int, int] = {}
        index_by_name = {campaign.flights[index].name: index for index in alignments}
        for index in (index_by_name[name] for name in reference_names if name in index_by_name):
            references.setdefault(alignments[index].group, index)
        for group in {alignment.group for alignment in alignments.values()} - references.keys():
            members = {
                index: alignment for index, alignment in alignments.items() if alignment.group == group
            }
            references[group] = detect_reference(members, plots.shapes, campaign.tracks.positions, matcher)
        placement = cls(alignments, references)
        main_group = alignments[placement.main_reference].group
        if names := [campaign.flights[i].name for i in alignments if alignments[i].group != main_group]:
            logger.warning(
                "%s could not be registered to %s, as is usual for bare soil, so the plots are placed by the "
                "mosaic's own georeferencing. Check their position in the flight's GeoPackage.",
                format_truncated_list(names),
                campaign.flights[placement.main_reference].name,
            )
        return placement

    @property
    def main_reference(self) -> int:
        """The reference of the largest group."""
        groups = [alignment.group for alignment in self.alignments.values()]
        return self.references[max(groups, key=lambda group: (groups.count(group), group == PLANT_GROUP))]

    def get_reference(self, index: int) -> int:
        return self.references[self.alignments[index].group]

    def locate_tracks(self, positions: np.ndarray) -> np.ndarray:
        """Convert `positions` from the frame of the tracks to (x, y) on their reference flight."""
        if PLANT_GROUP in self.references:
            positions = self.alignments[self.references[PLANT_GROUP]].warp.invert_positions(positions)
        return to_xy(positions)

    def transform_shapes(self, shapes: np.ndarray, index: int) -> np.ndarray:
        """Return `shapes` on the flight `index`, unmoved if the registration cannot tell the difference."""
        alignment, reference = self.alignments[index], self.alignments[self.get_reference(index)]
        positions = shapely.get_coordinates(shapes) @ [1, 1j]
        moved = alignment.warp.invert_positions(reference.warp(positions))
        if abs(moved - positions).max(initial=0) < max(alignment.precision_m, reference.precision_m):
            return shapes
        return shapely.set_coordinates(shapes.copy(), to_xy(moved))


def move_plots(campaign: LinkedCampaign, plots: PlotSet, placement: Placement, manifest: Manifest) -> None:
    """Remeasure each flight whose result does not have exactly `plots`, where `placement` puts them."""
    for index, result in campaign.results.items():
        shapes, is_edited = placement.transform_shapes(plots.shapes, index), manifest.is_edited(result.path)
        stored = _read_stored_plots(campaign, result)
        is_misplaced = _flag_misplaced_plots(stored, plots, shapes, is_edited)
        # A deleted or renamed plot would still take plants from the plot that replaces it.
        stale_ids = stored["plot_id"][~stored.index.isin(plots.keys) & ~stored["is_edited"]]
        if not is_misplaced.any() and stale_ids.empty:
            continue
        logger.info("%s: measuring the plots at their position.", result.path.stem)
        map_shapes = campaign.frame.unproject_shapes(shapes[is_misplaced], result.read_crs("plots"))
        changes = dict(zip(plots.columns["plot_id"][is_misplaced], map_shapes, strict=True))
        update_flight(result.path, pd.Series(changes | dict.fromkeys(stale_ids), dtype=object))
        if not is_edited:
            manifest.mark_unedited(result.path)
        campaign.reopen_result(index)


def _read_stored_plots(campaign: LinkedCampaign, result: Result) -> pd.DataFrame:
    """Return the `plot_id`, `is_edited` and `shape` of the plots in the flight's `result`, by plot key."""
    stored = result.read_frame("plots", ["plot_id", "is_edited"]).reindex(columns=["plot_id", "is_edited"])
    stored["is_edited"] = stored["is_edited"].eq(True)
    stored["shape"] = campaign.frame.read_shapes(result, "plots")
    stored = stored.set_axis(to_plot_keys(stored["plot_id"]))
    return stored[~stored.index.duplicated()]


def _flag_misplaced_plots(
    stored: pd.DataFrame, plots: PlotSet, shapes: np.ndarray, is_flight_edited: bool
) -> np.ndarray:
    """Return which `plots` are not at `shapes` in `stored`, apart from those that the user edited there."""
    rows = stored.index.get_indexer(plots.keys)
    stored_shapes = stored["shape"].to_numpy()[rows]
    # The distance is NaN for a plot without area.
    is_different = shapely.hausdorff_distance(stored_shapes, shapes) > _TOLERANCE_M
    is_different |= (shapely.area(shapes) > 0) != (shapely.area(stored_shapes) > 0)
    # A plot that the user deleted in one flight stays deleted, unless it was drawn in campaign.gpkg.
    is_restored = plots.is_edited | (not is_flight_edited)
    return np.where(rows < 0, is_restored, is_different & ~stored["is_edited"].to_numpy()[rows])
