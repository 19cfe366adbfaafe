"""The heat map of the plots: SVG paths that CSS variables color, or for a large field an image per view."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import shapely
from rasterio.features import rasterize

from fieldpheno.output import palette
from fieldpheno.reporting.charts import encode_png_uri, format_svg_path
from fieldpheno.reporting.maps import ColorScale, MapFrame
from fieldpheno.reporting.plots import FLAG_COLUMN, PlotSummary, TraitView

_RAMP_COLORS = [palette.interpolate_ramp(fraction) for fraction in np.linspace(0, 1, 16)]
_OK_COLOR = "#cfe8dc"
_FLAG_COLORS = ("#d55e00", "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#7a4fa3", "#8c564b", "#333333")
_MAX_LABELED_PLOT_COUNT = 250
_MAX_PATH_COUNT, _MAX_VARIABLE_COUNT = 2000, 200_000
"""Above either of these, images are smaller and a browser switches between them faster."""


@dataclass(frozen=True)
class Coloring:
    levels: np.ndarray
    """The index of each plot's color, or -1 if it has no value."""
    colors: list[str]
    color_scale: ColorScale | None
    color_by_category: dict[str, str]
    """The entries of the legend, apart from `color_scale`."""

    def format_css_variables(self) -> str:
        """Return a declaration for each plot that has a value, named by the plot's index."""
        levels = self.levels.tolist()
        return "".join(f"--{index}:{self.colors[level]};" for index, level in enumerate(levels) if level >= 0)


@dataclass(frozen=True)
class HeatMap:
    """Dicts are keyed by the code of the view."""

    frame: MapFrame
    colorings: dict[str, Coloring]
    plots: list[dict] = field(default_factory=list)
    image_uris: dict[str, str] = field(default_factory=dict)


def build_heat_map(summary: PlotSummary) -> HeatMap | None:
    """Return the map of every view, or None if no plot has a geometry or a value."""
    shapes = shapely.from_wkb(summary.plots["geometry"].to_numpy(na_value=None))
    if not summary.views or not len(points := shapely.get_coordinates(shapes)):
        return None
    is_raster = len(shapes) > _MAX_PATH_COUNT or len(shapes) * len(summary.views) > _MAX_VARIABLE_COUNT
    # An image of a grid compresses far better if the grid is aligned with its pixels.
    frame = MapFrame.from_points(points, summary.result.read_crs("plots"), is_aligned=is_raster)
    shapes = shapely.simplify(shapely.transform(shapes, frame.project_points), 0.5)
    colorings = {view.code: _build_coloring(view) for view in summary.views}
    if is_raster:
        return HeatMap(frame, colorings, image_uris=_render_images(shapes, frame, colorings))
    entries = [
        {
            "name": str(name),
            "genotype": genotype,
            "path": format_svg_path(shape),
            "label": _fit_label(shape, str(name)) if len(shapes) <= _MAX_LABELED_PLOT_COUNT else None,
        }
        for name, genotype, shape in zip(
            summary.plots["plot_id"], summary.genotypes.fillna(""), shapes, strict=True
        )
    ]
    return HeatMap(frame, colorings, entries)


def _render_images(shapes: np.ndarray, frame: MapFrame, colorings: dict[str, Coloring]) -> dict[str, str]:
    numbered_shapes = [(shape, number) for number, shape in enumerate(shapes, 1) if shape]
    plot_numbers = rasterize(numbered_shapes, (frame.height, frame.width), all_touched=True, dtype="int32")
    return {
        code: encode_png_uri(
            np.r_[0, coloring.levels + 2].astype(np.uint8)[plot_numbers],
            ["#ffffff", palette.UNKNOWN, *coloring.colors],
        )
        for code, coloring in colorings.items()
    }


def _build_coloring(view: TraitView) -> Coloring:
    color_scale = None
    color_by_category: dict[str, str] = {}
    if view.trait == FLAG_COLUMN:
        levels, color_by_category = _categorize_flags(view.values)
        colors = list(color_by_category.values())
    else:
        color_scale, colors = ColorScale.from_values(view.values), _RAMP_COLORS
        levels = color_scale.quantize_values(len(colors))
    if (levels < 0).any():
        color_by_category["not measured"] = palette.UNKNOWN
    return Coloring(levels, colors, color_scale, color_by_category)


def _categorize_flags(flags: pd.Series) -> tuple[np.ndarray, dict[str, str]]:
    """Return each plot's category index or -1, and each category's color. Rare flags share a category."""
    labels = flags.astype("str").str.replace("_", " ").str.replace(";", ", ")
    frequent = labels[labels != "ok"].value_counts().index[: len(_FLAG_COLORS) - 1]
    labels = labels.where(labels.isin(["ok", *frequent]) | labels.isna(), "other flags")
    colors = {"ok": _OK_COLOR} | dict(zip([*frequent, "other flags"], _FLAG_COLORS, strict=False))
    colors = {label: color for label, color in colors.items() if (labels == label).any()}
    return pd.Index(colors).get_indexer(labels), colors


def _fit_label(shape: shapely.Geometry | None, name: str) -> tuple[float, float, float] | None:
    """Return the x, y and font size with which `name` fits in `shape`, or None if it would be illegible."""
    if shape is None or shape.is_empty:
        return None
    x, y = shapely.point_on_surface(shape).coords[0]
    left, top, right, bottom = shape.bounds
    chords = shapely.linestrings([[(left, y), (right, y)], [(x, top), (x, bottom)]])
    width, height = shapely.length(shapely.intersection(chords, shapely.make_valid(shape)))
    font_size = min(16, 0.65 * height, width / max(len(name), 2))
    return (x, y, font_size) if font_size > 7 else None
