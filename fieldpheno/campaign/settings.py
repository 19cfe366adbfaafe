"""The options of a campaign: its flights, and any option of a run."""

import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from fieldpheno.common.dates import parse_dates
from fieldpheno.pipeline.settings import Bands, Gsd, RunOptions, Settings


def _parse_unambiguous_date(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    dates = parse_dates(value)
    if len(dates) > 1:
        raise ValueError(f"It could be {' or '.join(map(str, dates))}: use the format YYYY-MM-DD")
    if not dates:
        raise ValueError("Use the format of 2025-05-26, or set `dap` to the days after planting")
    return dates[0]


Date = Annotated[datetime.date, BeforeValidator(_parse_unambiguous_date)]


class FlightEntry(BaseModel):
    """An item of `flights`. Omitted fields are inferred from the files or inherited from the campaign."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    ortho: Path
    name: str | None = None
    date: Date | None = None
    dap: Annotated[int, Field(gt=-1000, lt=10_000)] | None = None
    """Days after planting."""
    dsm: Path | None = None
    dtm: Path | None = None
    bands: Bands | None = None
    gsd: Gsd | None = None


class CampaignSettings(Settings):
    """Validated options. `dsm` and `dtm` may also be directories, which are searched for each flight."""

    flights: tuple[FlightEntry | Path, ...] = ()
    folder: Path | None = None
    """A directory that is searched recursively. Every mosaic in it is a flight."""
    planting_date: Date | None = None
    reference_flight: str | None = None
    """The name or date of the flight on which the plots were drawn. None detects it."""


class CampaignOptions(RunOptions, total=False):
    """The keyword arguments of `run_campaign`, one for each field of `CampaignSettings`."""

    flights: Sequence[str | Path | Mapping[str, Any]] | None
    folder: str | Path | None
    planting_date: str | datetime.date | None
    reference_flight: str | None
