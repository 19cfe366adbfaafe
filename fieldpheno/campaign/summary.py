"""Building campaign.gpkg, the CSV files and the report from the flights' results."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.manifest import GEOPACKAGE_NAME, REPORT_NAME, Manifest, hash_file
from fieldpheno.campaign.placement import Placement, move_plots
from fieldpheno.campaign.plot_set import PlotSet, compute_source_digests
from fieldpheno.campaign.plots import build_plot_tables
from fieldpheno.campaign.tables import Layers, build_track_layers
from fieldpheno.campaign.user_columns import copy_user_columns, list_layer_columns
from fieldpheno.common.csv_writer import write_csv
from fieldpheno.common.warning_log import record_warnings
from fieldpheno.errors import ResultError
from fieldpheno.geometry.local_frame import locate_points, to_multipolygon_wkb
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.reader import Result, open_result
from fieldpheno.output.run_info import RunInfo
from fieldpheno.output.schema import GEOMETRY
from fieldpheno.pipeline.update import update_flight
from fieldpheno.plots.layout import PlotLayer, Plots
from fieldpheno.plots.schema import to_table
from fieldpheno.reporting.page import report

logger = logging.getLogger(__name__)

CSV_NAMES = {"plot_flights": "plots.csv", "plot_seasons": "plot_seasons.csv", "genotypes": "genotypes.csv"}
_STATE_KEY = "campaign_state"


class CampaignState(BaseModel):
    """What tells the user's changes in campaign.gpkg from the program's. `run_info.settings` stores it."""

    source_digests: dict[str, str] = {}
    """Of the geometry and each column in the plot file and the field book."""
    columns: dict[str, list[str]] = {}
    """The columns that the program wrote to each layer."""
    input_warnings: list[str] = []
    """Warnings about files that `update` does not read."""

    @classmethod
    def from_result(cls, result: Result | None) -> CampaignState:
        try:
            return cls.model_validate(result.info["settings"].get(_STATE_KEY, {}) if result else {})
        except ValidationError as error:
            assert result is not None
            raise ResultError(f"{result.path}: run_info has been altered. Restore a backup.") from error


@dataclass(frozen=True)
class CampaignInputs:
    """What the `campaign` command has read. `update` has only what the previous result stores."""

    settings: Mapping[str, Any]
    """As `run_info` stores them."""
    warnings: list[str] = field(default_factory=list)
    plot_layer: PlotLayer | None = None
    plots: Plots | None = None
    """`plot_layer`, projected onto the first finished flight."""


def write_summaries(flights: list[Flight], manifest: Manifest, inputs: CampaignInputs | None = None) -> Path:
    """Apply the edits in `flights`, link them, write the campaign's files, and return the GeoPackage's path.

    Without `inputs`, the settings and plots are those in the existing GeoPackage.
    """
    path = manifest.directory / GEOPACKAGE_NAME
    previous = _open_previous_result(path)
    previous_state = CampaignState.from_result(previous)
    is_update = inputs is None
    if inputs is None:
        assert previous is not None
        inputs = CampaignInputs(previous.info["settings"], previous_state.input_warnings)
    for flight in flights:
        if flight.result_path and manifest.is_edited(flight.result_path):
            update_flight(flight.result_path, creates_csv=False)

    with record_warnings() as warnings:
        campaign = LinkedCampaign(flights)
        plots, digests = None, previous_state.source_digests
        if previous and "plots" in previous.columns and (is_update or inputs.plot_layer):
            plots = PlotSet.from_result(previous, campaign.frame)
        if inputs.plot_layer:
            plots, digests = _merge_plots(campaign, inputs, plots, digests)
        placement = Placement.from_plants(campaign)
        if plots:
            reference_names = [name] if (name := inputs.settings.get("reference_flight")) else []
            if previous and (is_update or plots.is_edited.any()):  # Edits are relative to the base map.
                reference_names += _list_reference_names(previous)
            placement = Placement.from_plots(campaign, plots, manifest, reference_names)
    if plots:
        move_plots(campaign, plots, placement, manifest)

    layers, tables = _build_layers(campaign, placement, plots, inputs.settings)
    state = CampaignState(
        source_digests=digests, columns=list_layer_columns(layers), input_warnings=inputs.warnings
    )
    if previous:
        program_columns = {
            layer: {name.lower() for name in (*names, *previous_state.columns.get(layer, ()))}
            for layer, names in state.columns.items()
        }
        layers = copy_user_columns(previous, layers, program_columns)
    settings = {**inputs.settings, _STATE_KEY: state.model_dump()}
    info = _build_run_info(campaign, placement, settings, list(dict.fromkeys(inputs.warnings + warnings)))
    path = write_geopackage(path, layers, campaign.frame.crs, info, keep_user_layers=True)
    for layer, name in CSV_NAMES.items():
        _replace_csv(manifest.directory / name, tables.get(layer), layers.get(layer), manifest)
    report(path, manifest.directory / REPORT_NAME, overwrite=REPORT_NAME in manifest)
    if campaign.observations:
        logger.info("Tracked plants: %d; linked flights: %d.", *campaign.tracks.is_observed.shape)
    logger.info("Finished flights: %d. The campaign is %s", len(campaign.results), path)
    return path


def _open_previous_result(path: Path) -> Result | None:
    """Return the campaign's result at `path`, or None if it is missing or another kind of file."""
    try:
        result = open_result(path)
    except ResultError:
        return None
    return result if "flights" in result.columns else None


def _merge_plots(
    campaign: LinkedCampaign,
    inputs: CampaignInputs,
    corrected: PlotSet | None,
    previous_digests: dict[str, str],
) -> tuple[PlotSet, dict[str, str]]:
    """Return the plots of `inputs` with the corrections in `corrected`, and the digests of their source."""
    assert inputs.plot_layer is not None
    assert inputs.plots is not None
    shapes = campaign.frame.project_shapes(inputs.plots.shapes, campaign.frame.crs)
    plots = PlotSet(inputs.plot_layer.columns, shapes, np.zeros(len(shapes), bool))
    digests = compute_source_digests(inputs.plot_layer, inputs.settings["plot_buffer"])
    if not previous_digests and any(flight.is_reused for flight in campaign.flights):
        # The previous result has no digests, but a flight's fingerprint shows that the plots are the same.
        previous_digests = {GEOMETRY: digests[GEOMETRY]}
    return plots.apply_corrections(corrected, digests, previous_digests) if corrected else plots, digests


def _list_reference_names(previous: Result) -> list[str]:
    """Return the flights on which the plots of `previous` lie, with that of the largest group first."""
    flights = previous.read_frame("flights", ["flight", "reference_flight"])
    if "reference_flight" not in flights:
        return []
    return flights["reference_flight"].value_counts(sort=True).index.tolist()


def _build_layers(
    campaign: LinkedCampaign, placement: Placement, plots: PlotSet | None, settings: Mapping[str, Any]
) -> tuple[Layers, dict[str, pd.DataFrame]]:
    """Return the layers of campaign.gpkg, and the plot tables among them as data frames."""
    if plots is None:
        return build_track_layers(campaign, placement), {}
    plot_of_track = locate_points(plots.shapes, placement.locate_tracks(campaign.tracks.positions))
    track_plot_ids = plots.columns["plot_id"].convert_dtypes().reindex(plot_of_track).reset_index(drop=True)
    tables = build_plot_tables(campaign, plots, plot_of_track, settings)
    last_rows = tables["plot_flights"].tail(len(plots.shapes)).assign(is_edited=plots.is_edited)
    geometries = to_multipolygon_wkb(campaign.frame.unproject_shapes(plots.shapes, campaign.frame.crs))
    layers = build_track_layers(campaign, placement, track_plot_ids)
    layers["plots"] = to_table(last_rows).append_column(GEOMETRY, geometries)
    return layers | {name: to_table(table) for name, table in tables.items()}, tables


def _build_run_info(
    campaign: LinkedCampaign, placement: Placement, settings: Mapping[str, Any], warnings: list[str]
) -> RunInfo:
    """Return the campaign's `run_info`, with the reference flight as the base map."""
    flight = campaign.flights[placement.main_reference]
    bands, gsd_mm = flight.settings.bands, flight.settings.gsd
    crop = next(filter(None, (result.info.get("crop") for result in campaign.results.values())), None)
    info = RunInfo(
        None,
        flight.date,
        settings={**settings, "bands": bands, "gsd_mm": gsd_mm},
        crop=crop,
        warnings=warnings,
    )
    return replace(info, mosaic=open_mosaic(flight.ortho, bands, gsd_mm)) if flight.ortho.exists() else info


def _replace_csv(path: Path, table: pd.DataFrame | None, layer: pa.Table | None, manifest: Manifest) -> None:
    """Write `table` and the user's columns in its `layer` to `path`, or else delete an outdated file."""
    if table is None or layer is None:
        if path.name in manifest:
            manifest.preserve_edited_csv(path)
            path.unlink(missing_ok=True)
        return
    manifest.preserve_edited_csv(path)
    manifest.update_entry(path.name)
    user_columns = {
        name: layer[name].to_pandas().convert_dtypes() for name in layer.column_names[table.shape[1] :]
    }
    write_csv(table.assign(**user_columns), path)
    manifest.update_entry(path.name, sha256=hash_file(path))
