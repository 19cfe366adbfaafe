"""Computing each flight's result, or reusing it if it is intact and its inputs are unchanged."""

import logging
import sqlite3
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.manifest import Manifest, read_file_signature
from fieldpheno.common.files import compute_fingerprint
from fieldpheno.errors import (
    CampaignError,
    ClusterError,
    DeviceError,
    FieldphenoError,
    ModelError,
    MosaicError,
    OutputError,
    ResultError,
)
from fieldpheno.mosaic.reader import Mosaic, open_mosaic, read_metadata
from fieldpheno.output.database import connect_database
from fieldpheno.output.publishing import rename_result
from fieldpheno.output.reader import open_result
from fieldpheno.pipeline.model_selection import detect_crop, find_candidate_models
from fieldpheno.pipeline.run import run_flight
from fieldpheno.pipeline.settings import AUTO_CROP
from fieldpheno.plots.layout import PlotLayer

logger = logging.getLogger(__name__)

_ALWAYS_HASHED_OPTIONS = {"bands", "gsd", "tile_size", "overlap", "plot_buffer"}
_INDIRECT_OPTIONS = {"crop", "model", "plots", "plot_id", "field_book", "dsm", "dtm"}
"""These count by what they resolve to."""
_EXECUTION_OPTIONS = {"workers", "device", "scheduler"}


def detect_campaign_crop(flights: list[Flight]) -> str:
    """Return the crop in a sample of all `flights`. One that cannot be read gets its `error_message`."""
    sampled_flights: list[Flight] = []

    def iterate_mosaics() -> Iterator[Mosaic]:
        for flight in flights:
            if not flight.error_message:
                sampled_flights.append(flight)
                try:
                    yield open_mosaic(flight.ortho, flight.settings.bands, flight.settings.gsd)
                except MosaicError as error:
                    flight.error_message = str(error)

    while True:
        try:
            return detect_crop(iterate_mosaics())
        except MosaicError as error:  # Corrupt pixels show only when they are sampled.
            sampled_flights[-1].error_message = str(error)


def process_flight(flight: Flight, log_prefix: str, manifest: Manifest, plot_layer: PlotLayer | None) -> None:
    """Run `flight` unless its result is up to date, and set its `result_path` or `error_message`."""
    path = manifest.directory / f"{flight.name}.gpkg"
    try:
        if path.name in manifest:
            rename_if_damaged(path)
        fingerprint = compute_flight_fingerprint(flight, plot_layer)
        is_reusable = not manifest.overwrite and path.exists() and manifest[path.name].inputs is not None
        is_unchanged = is_reusable and manifest[path.name].inputs == fingerprint
        # The user's corrections are worth more than the detections of a newer model.
        if is_unchanged and (has_current_model(path, flight) or manifest.is_edited(path)):
            logger.info("%s, %s, is finished already.", log_prefix, flight.name)
            flight.is_reused = True
        elif is_reusable and manifest.is_edited(path):
            raise OutputError(f"{path} is out of date, but has been edited. Move it, or add --overwrite.")
        else:
            names = " and ".join(file.name for file in (flight.settings.dsm, flight.settings.dtm) if file)
            time = flight.date or f"day {flight.day}"
            logger.info("%s, %s: %s%s.", log_prefix, flight.name, time, names and f", with {names}")
            manifest.reserve_output(path)
            path = run_flight(flight.ortho, path, flight.settings, True, flight.date, plot_layer)
            manifest.mark_unedited(path, inputs=fingerprint)
        if not any(open_result(path).read("flown", ["area_m2"])["area_m2"].to_pylist()):
            raise CampaignError(f"{flight.ortho} contains only nodata. Export it again.")
        flight.result_path = path
    except ClusterError, DeviceError, ModelError:
        raise  # Every other flight would fail with the same error.
    except Exception as error:
        logger.debug("Traceback for %s:", flight.name, exc_info=True)
        flight.error_message = str(error) if isinstance(error, FieldphenoError) else repr(error)
        logger.warning("%s failed; continuing with the remaining flights.", flight.name)


def compute_flight_fingerprint(flight: Flight, plot_layer: PlotLayer | None) -> str:
    """Hash the inputs that the measurements of `flight` depend on, apart from the crop and its model.

    Users' manifests store this value, so a change to the hashed list reruns their finished flights.
    """
    settings = flight.settings
    elevation_paths = [path for path in (settings.dsm, settings.dtm) if path and path.exists()]
    # GDAL and QGIS write statistics and overviews beside any raster that they display.
    mosaic_paths = [path for path in read_metadata(flight.ortho).files if path.suffix not in (".xml", ".ovr")]
    other_options = settings.model_dump(
        mode="json",
        exclude=_ALWAYS_HASHED_OPTIONS | _INDIRECT_OPTIONS | _EXECUTION_OPTIONS,
        exclude_defaults=True,
    )
    hash_inputs = [
        version("fieldpheno"),
        [(path.name, read_file_signature(path)) for path in mosaic_paths + elevation_paths],
        settings.model_dump(mode="json", include=_ALWAYS_HASHED_OPTIONS) | other_options,
        [
            bool(settings.dsm),
            bool(settings.dtm),
            settings.model and find_candidate_models(settings)[0].digest,
        ],
    ]
    if plot_layer:
        hash_inputs += [
            plot_layer.shapes.crs,
            plot_layer.shapes.to_wkb(hex=True).tolist(),
            plot_layer.columns.plot_id.tolist(),
        ]
    return compute_fingerprint(hash_inputs)


def has_current_model(path: Path, flight: Flight) -> bool:
    """Return whether the result `path` has no plants, or has the crop and a model that `flight` would use."""
    info, models = open_result(path).info, find_candidate_models(flight.settings)
    crop = models[0].model_spec.crop if flight.settings.crop.lower() == AUTO_CROP else flight.settings.crop
    is_current = info["model_sha256"] in [model.digest for model in models] and info.get("crop") in (
        None,
        crop,
    )
    return is_current or not info["model"]


def is_damaged(path: Path) -> bool:
    """Return whether the file `path` is truncated, has a corrupt page, or is no result."""
    try:
        with connect_database(path) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return True
            return database.execute("SELECT format_version FROM run_info").fetchone() is None
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise ResultError(f"{path} is locked by another program. Close it, and run again.") from error
        return True


def rename_if_damaged(path: Path) -> None:
    """Move the result `path` out of the way if it is damaged. Edits may still be recoverable from it."""
    if path.exists() and is_damaged(path):
        logger.warning("%s is damaged, so it was renamed to %s.", path, rename_result(path, "damaged"))
