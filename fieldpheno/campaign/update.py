"""The `update` command: recompute a flight or a campaign from the user's edits, without the network."""

import datetime
import logging
from pathlib import Path
from typing import Any

from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.manifest import GEOPACKAGE_NAME, LOCK_NAME, Manifest
from fieldpheno.common.files import lock_output
from fieldpheno.errors import ResultError
from fieldpheno.output.geopackage import check_geopackage_path
from fieldpheno.output.reader import open_result
from fieldpheno.pipeline.settings import Settings
from fieldpheno.pipeline.update import update_flight

logger = logging.getLogger(__name__)

_FLIGHT_COLUMNS = ["flight", "date", "day", "dap", "file", "note"]


def update(path: str | Path) -> Path:
    """Recompute the result `path` from the edits made in QGIS, and return the path of its GeoPackage.

    `path` is a flight's GeoPackage, or a campaign's directory or campaign.gpkg. A campaign updates every
    edited flight, applies the plots of campaign.gpkg to all flights, and rebuilds its tables and report.
    """
    path = Path(path)
    if path.is_dir():
        path /= GEOPACKAGE_NAME
    if "flights" not in open_result(path).columns:
        if is_in_campaign := path.with_name(GEOPACKAGE_NAME).exists():
            logger.info("To update the campaign's tables too, run `fieldpheno update %s`.", path.parent)
        return update_flight(path, creates_csv=not is_in_campaign)
    if path.name != GEOPACKAGE_NAME:
        logger.warning("%s is a copy of a campaign. Only %s is recomputed.", path, GEOPACKAGE_NAME)
        return update_flight(path)  # It relinks the copy's QGIS project.
    return _update_campaign(path)


def _update_campaign(path: Path) -> Path:
    from fieldpheno.campaign.summary import write_summaries  # A flight's update needs none of its libraries.

    with lock_output(path.parent, path.parent / LOCK_NAME):
        check_geopackage_path(path, [], overwrite=True)
        result = open_result(path)
        if missing_names := [name for name in _FLIGHT_COLUMNS if name not in result.columns["flights"]]:
            raise ResultError(f"{path}: flights has no column {missing_names[0]}. Run the campaign again.")
        flights = [_restore_flight(row, path) for row in result.read("flights", _FLIGHT_COLUMNS).to_pylist()]
        if not any(flight.result_path for flight in flights):
            raise ResultError(f"{path} lists no finished flight. Run the campaign again.")
        return write_summaries(flights, Manifest(path.parent))


def _restore_flight(row: dict[str, Any], campaign_path: Path) -> Flight:
    """Return the flight that a `row` of the table `flights` in `campaign_path` describes."""
    from fieldpheno.campaign.flight_results import is_damaged

    try:
        date = datetime.date.fromisoformat(row["date"]) if row["date"] else None
    except ValueError as error:
        raise ResultError(
            f"{campaign_path}: the date {row['date']} in flights is invalid. Write it as YYYY-MM-DD."
        ) from error
    flight = Flight(row["flight"], Path(), Settings(), date, row["dap"], row["day"])
    if not row["file"]:
        flight.error_message = row["note"]
        return flight
    flight.result_path = campaign_path.with_name(Path(row["file"]).name)
    if not flight.result_path.is_file() or is_damaged(flight.result_path):
        raise ResultError(
            f"{flight.result_path} is missing or damaged. Restore it, or run the campaign again."
        )
    result = open_result(flight.result_path)
    settings = result.info["settings"]
    flight.ortho = result.mosaic_path or Path(result.info["source"])
    flight.settings = Settings(bands=settings.get("bands"), gsd=settings.get("gsd_mm"))
    return flight
