"""The default QGIS style of each layer."""

import sqlite3
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fieldpheno.output import palette
from fieldpheno.output.formatting import render_template
from fieldpheno.output.schema import LAYERS, Layer

_MAX_SAMPLE_SIZE = 2000
_LEAF_COUNT_BREAKS = (1, 3, 5, 7, 9, 13)
"""The lower bound of each class. They are fixed, so that the maps of different flights are comparable."""
_LEAF_MAX_SCALE_DENOMINATOR = 40
_ROW_MAX_SCALE_DENOMINATOR = 500
_MAX_ALWAYS_VISIBLE_WEED_COUNT = 50_000
_WEED_MAX_SCALE_DENOMINATOR = 200


class LegendClass(NamedTuple):
    color: str
    label: str = ""
    lower_bound: float = 0
    upper_bound: float = 0


@dataclass(frozen=True)
class Style:
    layer: str
    columns: dict[str, str]
    """The SQL type of each column."""
    geometry_type: str | None
    renderer: str = "singleSymbol"
    attribute: str = ""
    classes: tuple[LegendClass, ...] = (LegendClass(palette.UNKNOWN),)
    fill_opacity: float = 0
    outline_color: str | None = None
    """None selects the fill color."""
    outline_width_mm: float = 0
    """0 is a hairline, which renders several times as fast."""
    max_scale_denominator: int | None = None
    """The layer is hidden when the map is zoomed out beyond this scale."""
    label_column: str | None = None


def choose_styles(database: sqlite3.Connection, names: Container[str]) -> list[Style]:
    """Return a style for those layers of `database` that are in `names`, in the order of creation."""
    layers = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents ORDER BY rowid")]
    return [_choose_style(database, layer) for layer in layers if layer in names]


def build_styles_table(styles: list[Style]) -> pa.Table:
    """Return the table `layer_styles`, from which QGIS reads the default style of a layer."""
    # QGIS does not find a style whose catalog or schema is NULL.
    empty_columns = ["f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui"]
    return pa.Table.from_pylist(
        [
            {
                "f_table_name": style.layer,
                "f_geometry_column": "geom" if style.geometry_type else "",
                "styleName": "fieldpheno",
                "styleQML": render_template("fieldpheno.output", "style.qml", style=style),
                "useAsDefault": True,
                "update_time": "",
                **dict.fromkeys(empty_columns, ""),
            }
            for style in styles
        ]
    )


def _choose_style(database: sqlite3.Connection, layer: str) -> Style:
    columns = dict(
        database.execute("SELECT name, type FROM pragma_table_info(?) WHERE name != 'geom'", [layer])
    )
    style = Style(layer, columns, LAYERS.get(layer, Layer()).geometry_type)
    match layer:
        case "plants":
            style = replace(style, fill_opacity=0.55)
            if np.isnan(_sample_column(database, layer, "leaf_count")).all():
                areas_cm2 = _sample_column(database, layer, "area_cm2")
                return _apply_quantile_classes(style, "area_cm2", areas_cm2, "not measured")
            classes = _build_leaf_count_classes()
            return replace(style, renderer="graduatedSymbol", attribute="leaf_count", classes=classes)
        case "leaves":
            classes = (LegendClass(palette.LEAF),)
            return replace(style, classes=classes, max_scale_denominator=_LEAF_MAX_SCALE_DENOMINATOR)
        case "weeds":
            style = replace(style, classes=(LegendClass(palette.WEED),), fill_opacity=0.55)
            if _read_max_fid(database, layer) > _MAX_ALWAYS_VISIBLE_WEED_COUNT:
                return replace(style, max_scale_denominator=_WEED_MAX_SCALE_DENOMINATOR)
        case "canopy":
            return replace(style, classes=(LegendClass(palette.CANOPY),), fill_opacity=0.3)
        case "rows":
            classes = (LegendClass(palette.ROW),)
            return replace(style, classes=classes, max_scale_denominator=_ROW_MAX_SCALE_DENOMINATOR)
        case "gaps":
            return replace(style, classes=(LegendClass(palette.GAP),), outline_width_mm=0.8)
        case "checked":
            classes = (LegendClass(palette.CHECKED),)
            return replace(style, classes=classes, fill_opacity=0.1, outline_width_mm=0.7)
        case "plots":
            style = replace(
                style,
                outline_color=palette.PLOT,
                outline_width_mm=0.26,
                label_column="plot_id" if "plot_id" in columns else None,
            )
            if (column := "canopy_cover_pct") in columns:
                values = _sample_column(database, layer, column)
                return _apply_quantile_classes(replace(style, fill_opacity=0.35), column, values, "not flown")
        case "tracks" if "fate" in columns:
            colors = palette.TRACK_STATUS_COLORS
            classes = tuple(LegendClass(color, track_status) for track_status, color in colors.items())
            return replace(
                style, renderer="categorizedSymbol", attribute="fate", classes=classes, fill_opacity=1
            )
    return style


def _build_leaf_count_classes() -> tuple[LegendClass, ...]:
    classes = [
        LegendClass(
            palette.interpolate_ramp(index / (len(_LEAF_COUNT_BREAKS) - 1)),
            f"{start} to {stop - 1} leaves",
            start - 0.5,
            stop - 0.5,
        )
        for index, (start, stop) in enumerate(pairwise(_LEAF_COUNT_BREAKS))
    ]
    last_break = _LEAF_COUNT_BREAKS[-1]
    return *classes, LegendClass(palette.interpolate_ramp(1), f"{last_break} or more", last_break - 0.5, 1e9)


def _apply_quantile_classes(style: Style, column: str, values: np.ndarray, null_label: str) -> Style:
    """Return `style` graduated by `column`, with up to five classes at the quintiles of `values`."""
    valid_values = values[~np.isnan(values)]
    quantiles = np.quantile(valid_values, [0.2, 0.4, 0.6, 0.8]) if len(valid_values) else valid_values
    breaks = sorted({float(f"{value:.2g}") for value in quantiles} - {0.0})
    unit = "%" if column.endswith("_pct") else " cm²"
    classes = [
        LegendClass(palette.interpolate_ramp(index / len(breaks)), f"{low:g} to {high:g}{unit}", low, high)
        for index, (low, high) in enumerate(pairwise([0, *breaks]))
    ]
    last_break = max(breaks, default=0)
    classes.append(
        LegendClass(palette.interpolate_ramp(1), f"{last_break:g}{unit} or more", last_break, 1e12)
    )
    if len(valid_values) < len(values):
        # Values are never negative, so -1 can represent NULL.
        column = f'coalesce("{column}", -1)'
        classes.append(LegendClass(palette.UNKNOWN, null_label, -1, -1))
    return replace(style, renderer="graduatedSymbol", attribute=column, classes=tuple(classes))


def _read_max_fid(database: sqlite3.Connection, layer: str) -> int:
    return database.execute(f"SELECT coalesce(max(fid), 0) FROM {layer}").fetchone()[0]


def _sample_column(database: sqlite3.Connection, layer: str, column: str) -> np.ndarray:
    """Return `column` for all plots, or for evenly spaced rows of another `layer`, with NaN for NULL."""
    max_fid = _read_max_fid(database, layer)
    step = 1 if layer == "plots" else 1 + max_fid // _MAX_SAMPLE_SIZE
    fids = ",".join(map(str, range(1, max_fid + 1, step)))
    rows = database.execute(f"SELECT {column} FROM {layer} WHERE fid IN ({fids})").fetchall()
    return np.array(rows, float).ravel()
