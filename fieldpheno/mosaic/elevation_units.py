"""Resolution of the vertical unit of elevation models, which most files do not declare."""

import logging
import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pyproj import CRS

logger = logging.getLogger(__name__)

METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
_UNIT_PATTERNS = {
    "m": r"m|met(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "ft": r"(us)?ft(us)?|foot|feet",
}
_MIN_MISMATCH_M, _MAX_MATCH_M = 10, 3
"""Another unit is assumed if it reduces the models' difference from the former to the latter."""


class VerticalUnit(NamedTuple):
    path: Path
    name: str
    """A key of `METERS_PER_UNIT`."""
    is_declared: bool
    median_value: float
    """In the file's own unit."""


def parse_declared_unit(band_unit: str | None, crs: CRS | None) -> str | None:
    """Return the unit that `band_unit`, or else the vertical axis of `crs`, declares."""
    axis_unit = crs.axis_info[2].unit_name if crs and len(crs.axis_info) > 2 else None
    return _parse_unit(band_unit) or _parse_unit(axis_unit)


def infer_unit(crs: CRS | None) -> str:
    """Return the horizontal unit of `crs` if it is feet, else meters."""
    return "ft" if crs and crs.axis_info and _parse_unit(crs.axis_info[0].unit_name) == "ft" else "m"


def resolve_units(units: list[VerticalUnit]) -> list[str]:
    """Return the unit names of a DSM and an optional DTM, each checked against the other's level."""
    names = [unit.name for unit in units]

    def compute_difference_m(candidate_names: list[str] | tuple[str, ...]) -> float:
        pairs = zip(units, candidate_names, strict=True)
        levels_m = [unit.median_value * METERS_PER_UNIT[name] for unit, name in pairs]
        return abs(levels_m[0] - levels_m[-1])

    if compute_difference_m(names) > _MIN_MISMATCH_M:
        candidates = product(*([unit.name] if unit.is_declared else ["m", "ft"] for unit in units))
        if compute_difference_m(best_names := min(candidates, key=compute_difference_m)) < _MAX_MATCH_M:
            for unit, name in zip(units, best_names, strict=True):
                logger.info("%s agrees with the other elevation model in the unit %s.", unit.path.name, name)
            return list(best_names)
    if not units[0].is_declared and names[0] == "ft":
        logger.warning(
            "%s declares no vertical unit; assuming feet, the unit of its coordinates. Reprojection does not "
            "convert elevations, so if they are in meters, add --dsm-unit m.",
            units[0].path.name,
        )
    elif not units[0].is_declared:
        logger.info(
            "%s declares no vertical unit; assuming meters (override with --dsm-unit).", units[0].path.name
        )
    return names


def _parse_unit(text: str | None) -> str | None:
    words = re.findall(r"[a-z]+", (text or "").lower())
    return next(
        (name for word in words for name, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, word)),
        None,
    )
