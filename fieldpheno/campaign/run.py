"""The `campaign` command: run each flight, link the results and write the campaign's tables."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from fieldpheno.campaign.flight_results import (
    detect_campaign_crop,
    has_current_model,
    process_flight,
    rename_if_damaged,
)
from fieldpheno.campaign.flights import Flight, find_flights
from fieldpheno.campaign.initial_match import MIN_PLANT_COUNT
from fieldpheno.campaign.manifest import GEOPACKAGE_NAME, LOCK_NAME, REPORT_NAME, Manifest
from fieldpheno.campaign.settings import CampaignOptions, CampaignSettings
from fieldpheno.campaign.summary import CSV_NAMES, CampaignInputs, write_summaries
from fieldpheno.common.config import read_config
from fieldpheno.common.files import check_output_path, lock_output
from fieldpheno.common.strings import find_name, format_truncated_list, suggest_name
from fieldpheno.common.warning_log import record_warnings
from fieldpheno.errors import CampaignError
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.reader import open_result
from fieldpheno.pipeline.settings import AUTO_CROP
from fieldpheno.plots.layout import PlotLayer, project_plots

logger = logging.getLogger(__name__)


def run_campaign(
    source: str | Path,
    output: str | Path,
    *,
    overwrite: bool = False,
    config: str | Path | None = None,
    **options: Unpack[CampaignOptions],
) -> Path:
    """Run the flights in the directory or YAML file `source`, link them, and return the campaign.gpkg path.

    Flights with an up-to-date result in the directory `output` are skipped, unless `overwrite` is set.
    `options` are those of `run`, plus `flights`, `folder`, `planting_date` and `reference_flight`. They
    override `source`, which overrides the YAML file `config`. If a flight fails, the others are written
    before `CampaignError` is raised.
    """
    source, output = Path(source).absolute(), Path(output)
    settings = _load_settings(source, config, options)
    # A DSM may still be discovered.
    settings.model_copy(update={"dtm": None, "dsm_unit": None}).check_dependent_options()
    with record_warnings() as warnings:
        flights = find_flights(settings, settings.folder or source.parent)
        plot_layer = settings.read_plots()
        settings = _check_names(settings, flights, plot_layer)
    layers = ["plot_flights", "plot_seasons"] * bool(plot_layer) + ["genotypes"] * bool(settings.genotype)
    summary_paths = [
        output / name for name in (GEOPACKAGE_NAME, REPORT_NAME, *map(CSV_NAMES.get, layers)) if name
    ]
    for path in summary_paths:
        # The manifest decides later, under the lock, whether an existing file may be replaced.
        check_output_path(path, overwrite=True, inputs=settings.files)

    result_path = None
    with lock_output(output, output / LOCK_NAME):
        manifest = Manifest(output, overwrite)
        if GEOPACKAGE_NAME in manifest:
            rename_if_damaged(output / GEOPACKAGE_NAME)
        for path in summary_paths:
            manifest.reserve_output(path)
        _process_flights(flights, settings, manifest, plot_layer)
        warnings += _warn_about_other_models(flights)
        if first_flight := next((flight for flight in flights if flight.result_path), None):
            inputs = _collect_inputs(settings, first_flight, plot_layer, warnings)
            result_path = write_summaries(flights, manifest, inputs)
    failures = [f"  {flight.name}: {flight.error_message}" for flight in flights if flight.error_message]
    if failures or result_path is None:
        hint = f" The others are in {result_path}." if result_path else ""
        raise CampaignError(
            "\n".join([f"{len(failures)} of {len(flights)} flights failed.{hint}", *failures])
        )
    return result_path


def _load_settings(source: Path, config: str | Path | None, options: Mapping[str, Any]) -> CampaignSettings:
    if not source.exists():
        raise CampaignError(f"{source} does not exist. Specify a directory of mosaics, or a YAML file.")
    if not source.is_dir() and source.suffix.lower() not in (".yaml", ".yml", ".txt"):
        raise CampaignError(
            f"{source} is neither a directory nor a YAML file. For one mosaic, use `fieldpheno run`."
        )
    declared = CampaignSettings(folder=source) if source.is_dir() else read_config(source, CampaignSettings)
    explicit = {name: value for name, value in options.items() if value is not None}
    return CampaignSettings.merge_options(config, declared.model_dump(exclude_unset=True) | explicit)


def _check_names(
    settings: CampaignSettings, flights: list[Flight], plot_layer: PlotLayer | None
) -> CampaignSettings:
    """Check the columns and the flight that `settings` name, and return it with the flight's exact name."""
    if plot_layer and settings.genotype:
        from fieldpheno.analysis.genotypes import check_design

        check_design(plot_layer.columns, settings.genotype, settings.replicate)
    if not (text := settings.reference_flight):
        return settings
    names = [flight.name for flight in flights]
    names_by_date = [flight.name for flight in flights if text in (str(flight.date), flight.ortho.name)]
    if not (name := find_name(text, names) or (len(names_by_date) == 1 and names_by_date[0])):
        raise CampaignError(f"There is no flight {text} for --reference-flight. {suggest_name(text, names)}")
    return settings.model_copy(update={"reference_flight": name})


def _process_flights(
    flights: list[Flight], settings: CampaignSettings, manifest: Manifest, plot_layer: PlotLayer | None
) -> None:
    """Run `flights` with one crop, which `--crop auto` detects once and the manifest then stores."""
    is_detected = settings.crop.strip().lower() == AUTO_CROP and not settings.model
    if is_detected:
        crop = None if manifest.overwrite else manifest[GEOPACKAGE_NAME].crop
        manifest.update_entry(GEOPACKAGE_NAME, crop=(crop := crop or detect_campaign_crop(flights)))
        for flight in flights:
            flight.settings = flight.settings.model_copy(update={"crop": crop})
    for number, flight in enumerate(flights, 1):
        if not flight.error_message:
            process_flight(flight, f"Flight {number} of {len(flights)}", manifest, plot_layer)
    if not is_detected:
        return
    results = (open_result(flight.result_path) for flight in flights if flight.result_path)
    if any(len(result.read_frame("plants", ["plant_id"])) >= MIN_PLANT_COUNT for result in results):
        logger.info("The crop of all flights is %s (--crop auto).", crop)
    else:  # Bare soil and coarse mosaics are no evidence, so a later flight decides.
        manifest.update_entry(GEOPACKAGE_NAME, crop=None)


def _warn_about_other_models(flights: list[Flight]) -> list[str]:
    """Log and return a warning if edited `flights` were kept although the model or the crop has changed."""
    names = [
        flight.name
        for flight in flights
        if flight.result_path and not has_current_model(flight.result_path, flight)
    ]
    with record_warnings() as warnings:
        if names:
            logger.warning(
                "The results of %s are from another model or crop, and are kept for your edits. "
                "To recompute one, move its GeoPackage and run again.",
                format_truncated_list(names),
            )
    return warnings


def _collect_inputs(
    settings: CampaignSettings, first_flight: Flight, plot_layer: PlotLayer | None, warnings: list[str]
) -> CampaignInputs:
    if plot_layer is None:
        return CampaignInputs(settings.result_settings, warnings)
    mosaic = open_mosaic(first_flight.ortho, first_flight.settings.bands, first_flight.settings.gsd)
    with record_warnings() as plot_warnings:
        plots = project_plots(plot_layer, mosaic.georeference, mosaic.bounds, settings.plot_buffer)
    return CampaignInputs(settings.result_settings, warnings + plot_warnings, plot_layer, plots)
