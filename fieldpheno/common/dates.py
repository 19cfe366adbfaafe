"""Parsing of dates in file names, metadata tags and settings. The order of day and month is never guessed."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_ABBREVIATIONS = [name[:3] for name in _MONTH_NAMES]
_MONTH = "(?<![a-z])(" + "|".join([*_MONTH_NAMES, "sept", *_MONTH_ABBREVIATIONS]) + ")(?![a-z])"
_YEAR, _NUMBER, _SEPARATOR = r"(20\d\d)", r"(\d\d?)", "[-_./:, ]"
_DAY = _NUMBER + "(?:st|nd|rd|th)?"
_UNIFORM_SEPARATORS = [r"\. ?", "-", "_", "/", ":", " ", ", ?", "- ", "/ "]
# Each pattern maps to the possible orders of its groups, in which "b" is a month name.
_DATE_PATTERNS = {
    f"{_DAY}{_SEPARATOR}*{_MONTH}{_SEPARATOR}*{_YEAR}": ["dby"],
    f"{_MONTH}{_SEPARATOR}*{_DAY}{_SEPARATOR}+{_YEAR}": ["bdy"],
    f"{_YEAR}{_SEPARATOR}*{_MONTH}{_SEPARATOR}*{_DAY}": ["ybd"],
    rf"{_YEAR}(\d\d)(\d\d)(?:\d\d\d\d(?:\d\d)?)?": ["ymd"],
    rf"(\d\d)(\d\d){_YEAR}": ["dmy", "mdy"],
    **{separator.join([_YEAR, _NUMBER, _NUMBER]): ["ymd"] for separator in _UNIFORM_SEPARATORS},
    **{separator.join([_NUMBER, _NUMBER, _YEAR]): ["dmy", "mdy"] for separator in _UNIFORM_SEPARATORS},
    # Beside further numbers, a change of separator is the boundary between a date and a time or an id.
    **{
        rf"(?<!\d{_SEPARATOR}){_SEPARATOR.join(groups)}(?!{_SEPARATOR}\d)": orders
        for groups, orders in (
            ([_YEAR, _NUMBER, _NUMBER], ["ymd"]),
            ([_NUMBER, _NUMBER, _YEAR], ["dmy", "mdy"]),
        )
    },
}
_DAP_KEYWORD = r"(?<![a-z])(?:dap|das|dat|days?)(?![a-z])"
_DAY_COUNT = r"(?<!\d)(\d{1,3})(?!\d)"
_DAP_PATTERNS = [
    _DAY_COUNT + _DAP_KEYWORD,
    _DAP_KEYWORD + _DAY_COUNT,
    f"{_DAP_KEYWORD}{_SEPARATOR}{_DAY_COUNT}(?![a-z])",
    _DAY_COUNT + _SEPARATOR + _DAP_KEYWORD,
]
_ACQUISITION_TAG_KEYWORDS = ("acqui", "flight", "capture", "original")
"""Substrings of tag names, in order of precedence. Any other tag may hold the export date."""
_MAX_PARENT_COUNT = 4
"""The depth of a mosaic in a Pix4D project: DATE/project/3_dsm_ortho/2_mosaic/."""


class _DateMatch(NamedTuple):
    value: date
    order: str
    year_offset: int


def parse_dates(text: str, orders: Iterable[str] = ()) -> list[date]:
    """Return every valid interpretation of the date in `text`, sorted: several if it is ambiguous.

    If `orders`, a result of `detect_date_orders`, selects one of several interpretations, only that is kept.
    """
    matches, orders = list(_match_dates(text)), set(orders)
    # In 26May2025_11_05 the year belongs to the month name, and does not start a second date.
    named_years = {match.year_offset for match in matches if "b" in match.order}
    matches = [match for match in matches if "b" in match.order or match.year_offset not in named_years]
    selected = {match.value for match in matches if match.order in orders}
    has_one_year = len({match.year_offset for match in matches}) == 1
    return sorted(selected if len(selected) == 1 and has_one_year else {match.value for match in matches})


def detect_date_orders(texts: Iterable[str]) -> set[str]:
    """Return which of "dmy" and "mdy" the unambiguous dates in `texts` use."""
    orders_by_text = ({match.order for match in _match_dates(text)} for text in texts)
    return {order for orders in orders_by_text if len(orders) == 1 for order in orders} & {"dmy", "mdy"}


def _match_dates(text: str) -> Iterator[_DateMatch]:
    for pattern, orders in _DATE_PATTERNS.items():
        for match in re.finditer(rf"(?<!\d){pattern}(?!\d)", text.lower()):
            for order in orders:
                fields = dict(zip(order, match.groups(), strict=True))
                month = _MONTH_ABBREVIATIONS.index(fields["b"][:3]) + 1 if "b" in order else int(fields["m"])
                with suppress(ValueError):
                    value = date(int(fields["y"]), month, int(fields["d"]))
                    yield _DateMatch(value, order, match.start(order.index("y") + 1))


def parse_days_after_planting(text: str) -> int | None:
    """Return the day count of a form such as `DAP_52`, `52dap`, `das52` or `day 52` in `text`, or None."""
    matches = (re.search(pattern, text.lower()) for pattern in _DAP_PATTERNS)
    return next((int(match[1]) for match in matches if match), None)


def find_dated_name(names: Iterable[str]) -> str:
    """Return the first of `names` that has a date or days after planting, or ""."""
    return next(
        (name for name in names if parse_dates(name) or parse_days_after_planting(name) is not None), ""
    )


def list_nearest_names(path: Path) -> list[str]:
    """Return the name of the mosaic `path`, then those of the parent directories that may date it."""
    return list(path.absolute().parts[::-1][: _MAX_PARENT_COUNT + 1])


def find_flight_date(path: Path, tags: Mapping[str, str]) -> date | None:
    """Return the date in the name of the mosaic `path` or of a parent directory, else in its `tags`."""
    name_dates = next(filter(None, map(parse_dates, list_nearest_names(Path(path)))), [])
    return resolve_flight_date(Path(path), name_dates, tags)


def resolve_flight_date(path: Path, name_dates: list[date], tags: Mapping[str, str]) -> date | None:
    """Return the only one of `name_dates`, else the one that `tags` confirm, else the date in `tags`."""
    if len(name_dates) == 1:
        return name_dates[0]
    tag_dates = {key: parse_dates(value) for key, value in tags.items() if "date" in key.lower()}
    for keyword in (*_ACQUISITION_TAG_KEYWORDS, ""):
        for key, dates in tag_dates.items():
            if keyword not in key.lower() or len(dates) != 1:
                continue
            if not keyword and not name_dates:
                logger.warning(
                    "%s is dated %s by its tag %s, which may be the export date. "
                    "Put the flight's date in its name, as in 2025-05-26.",
                    path.name,
                    dates[0],
                    key,
                )
            return dates[0] if not name_dates or dates[0] in name_dates else None
    return None
