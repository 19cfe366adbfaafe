"""The layers of campaign.gpkg that describe flights and tracks."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.placement import Placement
from fieldpheno.plots.schema import FLIGHT_COLUMNS, to_table

_REGISTRATION_COLUMNS = ["shift_cm", "rotation_deg", "residual_cm", "matched_pct"]

type Layers = dict[str, pa.Table | Iterable[pa.Table]]


def build_track_layers(
    campaign: LinkedCampaign, placement: Placement | None = None, track_plot_ids: pd.Series | None = None
) -> Layers:
    """Return the layers `flights`, `tracks`, `observations` and `absences`."""
    placement = placement or Placement.from_plants(campaign)
    tracks = campaign.tracks.build_track_table()
    if track_plot_ids is not None:
        tracks.insert(1, "plot_id", track_plot_ids)
    positions = campaign.frame.local_frame.to_map(placement.locate_tracks(campaign.tracks.positions))
    points = pa.array(shapely.to_wkb(shapely.points(positions)), pa.binary())
    table = to_table(tracks).append_column("geometry", points)
    return {
        "flights": to_table(_build_flight_table(campaign, placement)),
        "tracks": table,
        "observations": _iterate_observation_tables(campaign, table),
        "absences": to_table(campaign.tracks.build_absence_table()),
    }


def _build_flight_table(campaign: LinkedCampaign, placement: Placement) -> pd.DataFrame:
    flights, indices = campaign.flights, range(len(campaign.flights))
    statuses, notes = zip(*map(campaign.get_status, indices), strict=True)
    methods = {
        index: alignment.method for index, alignment in placement.alignments.items() if alignment.method
    }
    metrics = {index: _measure_registration(campaign, placement, index) for index in methods}
    references = {index: flights[placement.get_reference(index)].name for index in methods}
    counts = {index: len(plants.points) for index, plants in campaign.observations.items()}
    return campaign.flight_times.assign(
        dap=pd.array([flight.dap for flight in flights], "Int64"),
        file=pd.array([flight.result_path and flight.result_path.name for flight in flights], "string"),
        status=statuses,
        note=pd.array(notes, "string"),
        plant_count=pd.Series(counts, dtype="Int64"),
        registration=pd.Series(methods, dtype="string"),
        reference_flight=pd.Series(references, dtype="string"),
    ).join(pd.DataFrame.from_dict(metrics, "index", float, _REGISTRATION_COLUMNS))


def _measure_registration(campaign: LinkedCampaign, placement: Placement, index: int) -> list[float]:
    """Return the values of `_REGISTRATION_COLUMNS` for the flight `index`, relative to its reference."""
    alignment, reference = (placement.alignments[item] for item in (index, placement.get_reference(index)))
    transform = reference.warp.transform.invert() @ alignment.warp.transform
    center, match_values = complex(*campaign.footprints[index].centroid.coords[0]), [np.nan, np.nan]
    if alignment.method == "plants":
        registration, center = (
            campaign.links.registrations[index],
            campaign.observations[index].points.positions.mean(),
        )
        match_values = [100 * registration.residual_m, 100 * registration.matched_fraction]
    shift_m = abs(transform.rotation * center + transform.shift - center)
    return [100 * shift_m, np.degrees(np.angle(transform.rotation)), *match_values]


def _iterate_observation_tables(campaign: LinkedCampaign, tracks: pa.Table) -> Iterator[pa.Table]:
    """Yield the rows of the `observations` layer, one flight at a time."""

    def read_plants(index: int, where: str | None = None) -> pa.Table:
        result = campaign.results[index]
        return result.read("plants", [name for name in result.columns["plants"] if name != "geometry"], where)

    # These give every flight the union of all columns, since only some flights may have heights.
    empty_tables = [read_plants(index, where="fid < 0") for index in campaign.observations]
    for index in campaign.observations:
        plants = pa.concat_tables([*empty_tables, read_plants(index)], promote_options="permissive")
        times = to_table(campaign.flight_times.loc[[index]]).take(np.zeros(len(plants), int))
        track_indices = campaign.links.track_of_plant.get(index, pa.nulls(len(plants), pa.int64()))
        plant_tracks = tracks.take(track_indices)
        columns = {"track_id": plant_tracks["track_id"]} | {name: times[name] for name in FLIGHT_COLUMNS}
        columns |= {name: plants[name] for name in plants.column_names}
        if "plot_id" in columns and index in campaign.links.track_of_plant:
            columns["plot_id"] = plant_tracks["plot_id"].cast(columns["plot_id"].type)
        yield pa.table(columns)
