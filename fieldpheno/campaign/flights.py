"""Resolution of a campaign's settings into flights, with their names, elevation models and dates."""

import datetime
import logging
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fieldpheno.campaign import discovery
from fieldpheno.campaign.mosaic_selection import select_mosaics
from fieldpheno.campaign.settings import CampaignSettings, FlightEntry
from fieldpheno.common.dates import (
    detect_date_orders,
    find_dated_name,
    list_nearest_names,
    parse_dates,
    parse_days_after_planting,
    resolve_flight_date,
)
from fieldpheno.common.strings import format_truncated_list, make_unique_name
from fieldpheno.errors import CampaignError, FieldphenoError
from fieldpheno.mosaic.reader import read_metadata
from fieldpheno.pipeline.settings import Settings

logger = logging.getLogger(__name__)

_DATE_HINT = "Put 2025-05-26 or DAP_30 in its name, or set `date` or `dap` in a YAML file."


@dataclass
class Flight:
    name: str
    ortho: Path
    settings: Settings
    date: datetime.date | None = None
    dap: int | None = None
    day: int | None = None
    """Days after planting if that is known, else days after the first flight."""
    result_path: Path | None = None
    error_message: str | None = None
    is_reused: bool = False
    """Whether an earlier run computed the result from the same inputs."""


def find_flights(campaign: CampaignSettings, root: Path) -> list[Flight]:
    """Return the flights of `campaign` in chronological order.

    Dates are also parsed from the names of directories under `root`. A flight that cannot be run has its
    `error_message` set.
    """
    entries = [FlightEntry(ortho=entry) if isinstance(entry, Path) else entry for entry in campaign.flights]
    rasters = discovery.find_rasters(campaign.folder) if campaign.folder else []
    listed_paths = {entry.ortho.resolve() for entry in entries}
    # A listed directory or file replaces the flight that its files would be discovered as.
    unlisted_rasters = [path for path in rasters if path.resolve().parent not in listed_paths]
    mosaics = select_mosaics(unlisted_rasters, root, listed_paths)
    entries += [FlightEntry(ortho=path) for path in mosaics if path.resolve() not in listed_paths]
    if not entries:
        raise CampaignError(
            f"{root} has no flights. Specify a directory of mosaics, or list them under `flights`."
        )
    if campaign.dsm and not campaign.dsm.is_dir() and len(entries) > 1:
        raise CampaignError(
            f"{campaign.dsm} is a single DSM, but there are {len(entries)} flights. "
            "Set --dsm to a directory with one DSM per flight."
        )

    # The genotype tables are the campaign's, so that a changed field book reprocesses no flight.
    defaults = {name: getattr(campaign, name) for name in Settings.model_fields}
    defaults |= dict.fromkeys(["dsm", "dtm", "genotype", "replicate"])
    dated_names = [discovery.find_dated_component(entry.ortho, root) for entry in entries]
    if len(entries) == 1:  # A directory that several flights share cannot date them.
        dated_names = [dated_names[0] or find_dated_name(list_nearest_names(entries[0].ortho))]
    date_orders, detect_elevation_type = (
        detect_date_orders(dated_names),
        cache(discovery.detect_elevation_type),
    )
    flights, tag_dated_flights = [], []
    for entry, name, dated_name in zip(entries, _assign_names(entries, root), dated_names, strict=True):
        overrides = entry.model_dump(include={"bands", "gsd"}, exclude_none=True)
        settings = Settings.model_construct(**defaults | overrides)
        flight = Flight(
            name, entry.ortho, settings, entry.date, entry.dap, error_message=mosaics.get(entry.ortho)
        )
        flights.append(flight)
        if flight.error_message:
            continue
        try:
            paths = rasters or discovery.find_sibling_rasters(entry.ortho)
            elevations = _find_elevations(
                entry, campaign, {path: detect_elevation_type(path) for path in paths}, root
            )
            flight.settings = settings.model_copy(
                update=elevations | ({} if elevations["dsm"] else {"dsm_unit": None})
            )
            if _infer_flight_time(flight, dated_name, date_orders):
                tag_dated_flights.append(flight)
        except FieldphenoError as error:
            flight.error_message = str(error)
    if len(tag_dated_flights) > 1 and len({flight.date for flight in tag_dated_flights}) == 1:
        for flight in tag_dated_flights:
            flight.error_message = (
                f"Several mosaics are tagged {flight.date}, which is probably the export date. {_DATE_HINT}"
            )
    valid_flights = [flight for flight in flights if not flight.error_message]
    names_without_dsm = [flight.name for flight in valid_flights if not flight.settings.dsm]
    if names_without_dsm and (campaign.dsm or campaign.dtm or any(flight.settings.dsm for flight in flights)):
        logger.warning(
            "No DSM was found for %s. For heights, set the flight's `dsm` in a YAML file.",
            format_truncated_list(names_without_dsm),
        )
    _assign_days(valid_flights, campaign.planting_date)
    day_counts = Counter(flight.day for flight in valid_flights if not flight.error_message)
    if same_day_names := [flight.name for flight in valid_flights if day_counts[flight.day] > 1]:
        logger.warning(
            "%s share their day with another mosaic, and each counts as a flight. "
            "To use only one, list the flights in a YAML file.",
            format_truncated_list(same_day_names),
        )
    return sorted(flights, key=lambda flight: (flight.day is None, flight.day, flight.name))


def _assign_names(entries: list[FlightEntry], root: Path) -> list[str]:
    """Return a unique file stem for each of `entries`. It depends on the others only if names collide."""
    names = []
    for entry in entries:
        stem = entry.ortho.absolute().name if entry.ortho.is_dir() else entry.ortho.stem
        dated_component = discovery.find_dated_component(entry.ortho, root)
        names.append(entry.name or (stem if dated_component in stem else f"{dated_component}_{stem}"))
    counts = Counter(name.casefold() for name in names)
    used_names = ["campaign"]
    for entry, name in zip(entries, names, strict=True):
        if counts[name.casefold()] > 1 and entry.name:
            raise CampaignError(f"Several flights are named {name}. Give each a unique `name`.")
        name = name if counts[name.casefold()] == 1 else f"{entry.ortho.parent.name}_{name}"
        sanitized_name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name).strip(". ")
        used_names.append(make_unique_name(sanitized_name, used_names, "flight_"))
    return used_names[1:]


def _find_elevations(
    entry: FlightEntry, campaign: CampaignSettings, elevation_types: dict[Path, str | None], root: Path
) -> dict[str, Path | None]:
    """Return `dsm` and `dtm` for `entry`: from the settings, else from the rasters in `elevation_types`."""

    def find_elevation(explicit_path: Path | None, elevation_type: str) -> Path | None:
        if explicit_path and not explicit_path.is_dir():
            return explicit_path
        if explicit_path:
            return discovery.find_matching_elevation(entry.ortho, discovery.find_rasters(explicit_path), root)
        candidates = [path for path in elevation_types if elevation_types[path] == elevation_type]
        # The terrain is constant, so a single undated DTM applies to every flight, leveled to its DSM.
        is_single_dtm = elevation_type == "dtm" and len(candidates) == 1
        if is_single_dtm and not discovery.find_dated_component(candidates[0], root):
            return candidates[0]
        return discovery.find_matching_elevation(entry.ortho, candidates, root)

    dsm = find_elevation(entry.dsm or campaign.dsm, "dsm") or find_elevation(None, "dem")
    return {"dsm": dsm, "dtm": find_elevation(entry.dtm or campaign.dtm, "dtm") if dsm else None}


def _infer_flight_time(flight: Flight, name: str, date_orders: set[str]) -> bool:
    """Set `date` and `dap` of an undated `flight` from `name` or the mosaic's tags.

    Return whether the date comes from a tag alone.
    """
    if flight.date or flight.dap is not None:
        return False
    flight.dap = parse_days_after_planting(name)
    candidate_dates = parse_dates(name, date_orders)
    if flight.dap is not None or len(candidate_dates) == 1:
        flight.date = resolve_flight_date(flight.ortho, candidate_dates, {})
        return False
    flight.date = resolve_flight_date(flight.ortho, candidate_dates, read_metadata(flight.ortho).tags)
    if flight.date is None:
        cause = (
            f"has an ambiguous date: {format_truncated_list(candidate_dates)}"
            if candidate_dates
            else "has no date in its name or its tags"
        )
        raise CampaignError(f"{flight.ortho} {cause}. {_DATE_HINT}")
    return not candidate_dates


def _assign_days(flights: list[Flight], planting_date: datetime.date | None) -> None:
    """Set `day` of each of `flights`, and complete `date` and `dap` if the planting date is known."""
    implied_planting_dates = (
        flight.date - datetime.timedelta(flight.dap)
        for flight in flights
        if flight.date and flight.dap is not None
    )
    planting_date = planting_date or next(implied_planting_dates, None)
    dates = [flight.date for flight in flights if flight.date]
    for flight in flights:
        if planting_date:
            flight.date = flight.date or planting_date + datetime.timedelta(flight.dap or 0)
            flight.day = flight.dap = (flight.date - planting_date).days if flight.dap is None else flight.dap
        elif bool(flight.date) != (2 * len(dates) >= len(flights)):
            flight.error_message = (
                f"{flight.ortho} and the other flights mix dates with days after planting. "
                "Set `planting_date` in a YAML file."
            )
        else:
            flight.day = (flight.date - min(dates)).days if flight.date else flight.dap
