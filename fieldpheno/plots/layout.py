"""Reading of the user's plots, and their projection onto a mosaic."""

import logging
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS, Transformer

from fieldpheno.common.strings import format_truncated_list, make_unique_name
from fieldpheno.errors import PlotsError
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import LocalFrame, to_map_polygon
from fieldpheno.geometry.reprojection import warn_if_inaccurate
from fieldpheno.plots.field_book import join_field_book
from fieldpheno.plots.identifiers import find_plot_ids, get_plot_ids
from fieldpheno.plots.reader import copy_features, read_features
from fieldpheno.plots.repair import NO_AREA_NOTE, repair_plots
from fieldpheno.plots.schema import RESERVED_COLUMNS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlotLayer:
    """Plots as read from the file at `path`, before projection and repair."""

    path: Path
    shapes: gpd.GeoSeries
    columns: pd.DataFrame
    """`plot_id`, followed by the columns of the file and of the field book."""


@dataclass(frozen=True)
class Plots:
    """Plots projected onto a mosaic."""

    shapes: np.ndarray
    """Valid, buffered polygons in the mosaic's CRS. A plot without area is an empty polygon."""
    columns: pd.DataFrame
    notes: np.ndarray
    """The `plot_note` of each plot, or an empty string."""
    local_frame: LocalFrame

    def __len__(self) -> int:
        return len(self.shapes)


def read_plot_layer(
    plots: Path | gpd.GeoDataFrame,
    id_column: str | None = None,
    field_book: Path | pd.DataFrame | None = None,
) -> PlotLayer:
    """Read `plots`, identified by `id_column` or else as `find_plot_ids` chooses, and join `field_book`."""
    path = plots if isinstance(plots, Path) else Path("<plots>")
    features = read_features(plots) if isinstance(plots, Path) else copy_features(plots, path)
    # QGIS displays a GeoPackage's feature IDs as the column `fid`, so users may request it.
    features = features.reset_index(drop=(id_column or "").lower() != "fid" or "fid" in features)
    columns = pd.DataFrame(features.drop(columns=features.geometry.name)).convert_dtypes()
    shapes = features.geometry
    if not id_column:
        plot_ids = find_plot_ids(columns, path)
    else:
        plot_ids = get_plot_ids(columns, id_column, path)
        is_duplicate = plot_ids.duplicated()
        if is_duplicate.any() and (shapes.geom_type == "Point").all():
            # Points with the same ID are the corners of one plot, as a GNSS rover records them.
            grouped = features[[shapes.name]].dissolve(plot_ids.to_numpy(), sort=False)
            shapes = grouped.geometry.reset_index(drop=True)
            columns, plot_ids = (table[~is_duplicate].reset_index(drop=True) for table in (columns, plot_ids))
        if len(duplicates := plot_ids[plot_ids.duplicated()].unique()):
            raise PlotsError(
                f"{path}: several plots have the {plot_ids.name} {format_truncated_list(duplicates)}. "
                "Set --plot-id to a column with unique values, or merge the parts of a plot into one feature."
            )
    if field_book is not None:
        columns = join_field_book(columns, plot_ids, field_book, is_id_explicit=bool(id_column))
    return PlotLayer(path, shapes, _resolve_name_conflicts(columns, plot_ids, path))


def _resolve_name_conflicts(columns: pd.DataFrame, plot_ids: pd.Series, path: Path) -> pd.DataFrame:
    """Return `plot_ids` followed by `columns`, with the prefix `user_` on reserved and duplicate names."""
    output_columns = {"plot_id": plot_ids}
    for name, values in columns.items():
        if name.casefold() == "plot_id" and values.tolist() == plot_ids.tolist():
            continue
        unique_name = make_unique_name(name, [*RESERVED_COLUMNS, *output_columns], "user_")
        if unique_name != name:
            logger.info("%s: the column name %s is in use, so it becomes %s.", path.name, name, unique_name)
        output_columns[unique_name] = values.astype("string") if values.dtype == object else values
    return pd.DataFrame(output_columns)


def project_plots(
    plot_layer: PlotLayer, georeference: Georeference, bounds: Box, inward_m: float | tuple[float, float] = 0
) -> Plots:
    """Project `plot_layer` onto the mosaic with `georeference` and `bounds`, then repair and buffer it.

    `inward_m` is one distance, or the distances along and across each plot's long axis.
    A negative `inward_m` expands the plots, and converts points to circles.
    """
    local_frame = LocalFrame.from_georeference(georeference, bounds)
    extent = to_map_polygon(bounds, georeference)
    projected = reproject_shapes(plot_layer.shapes, georeference, plot_layer.path)
    shapes, notes = repair_plots(shapely.transform(projected, local_frame.to_meters), inward_m)
    shapes = shapely.transform(shapes, local_frame.to_map)
    is_empty = shapely.is_empty(shapes)
    if not shapely.intersects(extent, np.where(is_empty, shapely.envelope(projected), shapes)).any():
        raise PlotsError(
            f"{plot_layer.path}: no plot intersects the mosaic. The plots span {_format_extent(projected)} "
            f"and the mosaic {_format_extent(extent)}, both in {_format_crs(georeference.crs)}. Check that "
            f"both cover the same field, and that the plots' CRS ({_format_crs(plot_layer.shapes.crs)}) "
            "is correct."
        )
    if (notes == NO_AREA_NOTE).all():
        raise PlotsError(
            f"{plot_layer.path} contains points or lines, which have no area. If they are the trial's "
            "corners, create plots with `fieldpheno grid`. If they are plot centers, `--plot-buffer -0.5` "
            "creates circles of 0.5 m radius."
        )
    if is_empty.all():
        distances = ",".join(f"{distance:g}" for distance in np.atleast_1d(inward_m))
        raise PlotsError(
            f"{plot_layer.path}: --plot-buffer {distances} leaves every plot empty. Specify it in meters."
        )
    for note in sorted(set(notes) - {""}):
        plot_ids = format_truncated_list(plot_layer.columns.plot_id[notes == note])
        logger.warning("%s: plot %s %s.", plot_layer.path.name, plot_ids, note)
    return Plots(shapes, plot_layer.columns, notes, local_frame)


def reproject_shapes(shapes: gpd.GeoSeries, georeference: Georeference, path: Path) -> np.ndarray:
    """Return `shapes`, which were read from `path`, in the CRS of `georeference`."""
    crs = georeference.crs
    if not georeference.is_on_earth:
        return shapes.to_numpy()
    are_degrees = (np.abs(shapes.total_bounds) <= [360, 90, 360, 90]).all()
    # A shapefile may lack its .prj, and GeoJSON defaults to degrees regardless of its coordinates.
    if shapes.crs is None or shapes.crs.is_engineering or (shapes.crs.is_geographic and not are_degrees):
        assumed_crs = CRS("EPSG:4326") if are_degrees and crs and crs.is_projected else crs
        logger.info("%s declares no usable CRS; assuming %s.", path.name, _format_crs(assumed_crs))
        shapes = shapes.set_crs(assumed_crs, allow_override=True)
    if shapes.crs != crs and len(points := shapely.get_coordinates(shapes)):
        transformer = Transformer.from_crs(shapes.crs, crs, always_xy=True)
        warn_if_inaccurate(transformer, points[0, 0], points[0, 1], path.name)
    return shapes.to_crs(crs).to_numpy()


def _format_extent(shapes: np.ndarray) -> str:
    left, bottom, right, top = shapely.total_bounds(shapes)
    return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}"


def _format_crs(crs: CRS | None) -> str:
    return crs.name if crs else "no CRS"
