"""Comparison and formatting of the names that users give to columns, plots and settings."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_COUNT = 6


def normalize_name(name: str) -> str:
    """Return a key under which `Plot ID`, `plot_id` and `PlotID` are equal."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return the entry of `known_names` that equals `name`, exactly or else after normalization."""
    matches = [known for known in known_names if normalize_name(known) == normalize_name(name)]
    return name if name in matches else next(iter(matches), None)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: the most similar of `known_names`, or else all of them."""
    by_key = {normalize_name(known): known for known in known_names}
    if matches := get_close_matches(normalize_name(name), by_key, n=1):
        return f"Did you mean {by_key[matches[0]]}?"
    return f"Use one of: {', '.join(by_key.values())}." if by_key else "There is none to choose from."


def make_unique_name(name: str, existing_names: Iterable[str], prefix: str) -> str:
    """Prefix `name` until it is not in `existing_names`, ignoring letter case as a GeoPackage does."""
    existing_keys = {other.casefold() for other in existing_names}
    while name.casefold() in existing_keys:
        name = prefix + name
    return name


def format_truncated_list(values: Iterable[object]) -> str:
    """Join the first few `values` for a message, and count the remainder."""
    words = [str(value) for value in values]
    remainder = f" and {len(words) - _MAX_LISTED_COUNT} more" if len(words) > _MAX_LISTED_COUNT else ""
    return ", ".join(words[:_MAX_LISTED_COUNT]) + remainder
