"""Display formatting of column names and numbers, and template rendering."""

import re
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

_UNIT_BY_SUFFIX = {
    "_cm2_per_day": "cm²/day",
    "_pct_per_day": "%/day",
    "_per_day": "1/day",
    "_per_m2": "1/m²",
    "_cm2": "cm²",
    "_cm": "cm",
    "_mm": "mm",
    "_m2": "m²",
    "_m3": "m³",
    "_m": "m",
    "_pct": "%",
    "_deg": "°",
}
_LABEL_BY_WORD = {"sd": "SD", "cv": "CV", "gsd": "resolution", "exg": "ExG", "id": "ID"} | {
    word: word.upper() for word in ("gli", "ndvi", "ndre", "ngrdi")
}
_LABEL_BY_COLUMN = {
    "azimuth_deg": "Azimuth (° from north)",
    "bbch": "Growth stage (BBCH)",
    "canopy_cover_auc": "Area under the cover curve (% × days)",
    "center_x": "Centre X",
    "center_y": "Centre Y",
    "dap": "Days after planting",
    "days_to_half_cover": "Days to 50% cover",
    "days_to_half_emergence": "Days to 50% emergence",
    "gli": "Green leaf index",
    "height_auc": "Area under the height curve (cm × days)",
    "is_cut": "Cut by the edge",
    "is_edited": "Edited",
    "is_late": "Emerged late",
    "leaves_per_day": "Leaves per day",
    "model_sha256": "Model hash (SHA-256)",
    "ndvi_auc": "Area under the NDVI curve (days)",
    "neighbour_cm": "Nearest neighbour (cm)",
    "peak_growth_pct_per_day": "Peak growth of cover (%/day)",
    "plants_per_m2": "Plants per m²",
}
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def format_column_label(column: str) -> str:
    """Return the display label of `column`, such as "Canopy cover (%)" for `canopy_cover_pct`."""
    if column in _LABEL_BY_COLUMN:
        return _LABEL_BY_COLUMN[column]
    if column != column.lower():  # A user-defined column keeps its spelling.
        return column
    suffix = next((suffix for suffix in _UNIT_BY_SUFFIX if column.endswith(suffix)), "")
    words = " ".join(_LABEL_BY_WORD.get(word, word) for word in column.removesuffix(suffix).split("_"))
    words = re.sub(r"(.+) canopy mean$", r"canopy \1 mean", words)
    words = re.sub(r"(.+) mean$", r"mean \1", words)
    return words[:1].upper() + words[1:] + (f" ({_UNIT_BY_SUFFIX[suffix]})" if suffix else "")


def format_number(value: float | str | None) -> str:
    """Format `value` with three significant digits, or all integer digits. A missing value gives ""."""
    if isinstance(value, str):
        return value
    if value is None or pd.isna(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 4) + 0:.3g}"


def render_template(package: str, template: str, **values: Any) -> str:
    """Render `template` from the `templates` directory of `package`, escaping every value."""
    text = _load_environment(package).get_template(template).render(values)
    return _INVALID_XML_CHARACTERS.sub(" ", text)


@cache
def _load_environment(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_column_label=format_column_label, format_number=format_number)
    return environment
