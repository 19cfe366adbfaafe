"""Generation of a plot grid from a mosaic, from the four corners of a trial, or from both."""

import logging
from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from pyproj import CRS

from fieldpheno.common.files import check_output_path, write_atomically
from fieldpheno.errors import OutputError, PlotsError
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import LocalFrame, to_multipolygon_wkb
from fieldpheno.output.geopackage import check_geopackage_path, write_geopackage
from fieldpheno.output.run_info import RunInfo
from fieldpheno.plots.buffer import buffer_plots, parse_buffer
from fieldpheno.plots.corners import CornerSource, CrsSource, divide_quadrilateral, read_corners
from fieldpheno.plots.detection.detect import detect_plots
from fieldpheno.plots.detection.overview import Overview, open_any_mosaic, read_overview
from fieldpheno.plots.field_map import FieldMapSource, read_field_map
from fieldpheno.plots.layout import reproject_shapes
from fieldpheno.plots.preview import render_preview
from fieldpheno.plots.reader import MAX_FEATURE_COUNT
from fieldpheno.plots.schema import to_table

logger = logging.getLogger(__name__)

_SEARCH_MARGIN_PLOT_COUNT = 2.5


def make_grid(
    corners: CornerSource | None = None,
    rows: int | None = None,
    columns: int | None = None,
    output: str | Path | None = None,
    *,
    detect: str | Path | None = None,
    crs: CrsSource | None = None,
    ids: FieldMapSource | None = None,
    serpentine: bool = False,
    plot_buffer: float | tuple[float, float] | str = 0,
    bands: str | Sequence[str] | None = None,
    gsd: float | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a trial's `rows` × `columns` plots to the GeoPackage `output`, and return its path.

    `detect` is a mosaic in which to find the plots, with `bands` and `gsd` as for `run`. It also gives the
    picture `OUTPUT_preview.png`. `corners` is a vector file or GeoDataFrame with four points, or four (x, y)
    pairs in `crs`, which is a CRS or the path of a mosaic. They are divided evenly, or refined by `detect`.

    Plot 1 is at the first corner, and its row extends to the second. Without `corners`, it is at the top left
    of the map. `serpentine` numbers every second row in reverse, and `ids` is a matrix of IDs to use instead.
    `plot_buffer` shrinks each side of a plot by one distance in meters, or by (along, across) its long axis.
    """
    if rows is None or columns is None or output is None:
        raise PlotsError("A grid requires `rows`, `columns` and `output`. Specify all three.")
    output, inward_m = Path(output), parse_buffer(plot_buffer)
    preview_path = output.parent / f"{output.stem}_preview.png"
    input_paths = [Path(value) for value in (corners, crs, detect, ids) if isinstance(value, str | Path)]
    check_geopackage_path(output, input_paths, overwrite)
    table = _number_plots(rows, columns, serpentine, ids)
    if detect is not None:
        check_output_path(preview_path, overwrite=overwrite, inputs=input_paths)
        points = None if corners is None else read_corners(corners, crs)
        overview, rings = _detect_rings(Path(detect), bands, gsd, points, rows, columns)
        georeference = overview.georeference
    elif corners is None:
        raise PlotsError("A grid requires --detect with a mosaic, or the trial's --corners. Specify either.")
    elif crs is None and not isinstance(corners, str | Path | gpd.GeoDataFrame):
        raise PlotsError(
            "The corners require --crs: a code such as EPSG:32632, or the mosaic that they were read from."
        )
    else:
        points = read_corners(corners, crs)
        rings = divide_quadrilateral(shapely.get_coordinates(points), rows, columns)
        georeference = _to_georeference(points.total_bounds, points.crs)

    rings = rings[table["row"] - 1, table["column"] - 1]
    shapes = to_multipolygon_wkb(_buffer_shapes(shapely.polygons(rings), inward_m, georeference))
    layers = {"plots": to_table(table).append_column("geometry", shapes)}
    written_path = write_geopackage(output, layers, georeference.crs, RunInfo())
    logger.info("Wrote %d plots to %s", len(table), written_path)
    if detect is not None:
        outlines = shapely.from_wkb(shapes.to_numpy(zero_copy_only=False))
        _write_preview(
            preview_path, render_preview(overview, rings, outlines, table["plot_id"].astype(str).tolist())
        )
    return written_path


def _number_plots(rows: int, columns: int, serpentine: bool, ids: FieldMapSource | None) -> pd.DataFrame:
    """Return the `plot_id`, `row` and `column` of each plot."""
    if min(rows, columns) < 1 or rows * columns > MAX_FEATURE_COUNT:
        raise PlotsError(
            f"--rows {rows} and --columns {columns} are out of range. "
            f"Both must be positive, with at most {MAX_FEATURE_COUNT:,} plots in total."
        )
    if serpentine and ids is not None:
        raise PlotsError(
            "--ids gives the position of every plot, so --serpentine has no effect. Omit either."
        )
    row, index_in_row = np.divmod(np.arange(rows * columns), columns)
    column = np.where(serpentine & (row % 2 == 1), columns - 1 - index_in_row, index_in_row)
    table = pd.DataFrame({"plot_id": np.arange(len(row)) + 1, "row": row + 1, "column": column + 1})
    if ids is not None:
        table["plot_id"] = read_field_map(ids, rows, columns)
    return table.dropna()


def _detect_rings(
    path: Path,
    bands: str | Sequence[str] | None,
    gsd_mm: float | None,
    points: gpd.GeoSeries | None,
    rows: int,
    columns: int,
) -> tuple[Overview, np.ndarray]:
    mosaic, has_band_names = open_any_mosaic(path, bands, gsd_mm)
    corners = area = None
    if points is not None:
        corners = shapely.get_coordinates(reproject_shapes(points, mosaic.georeference, Path("<corners>")))
        sides = np.array([[-1, -1, 1, 1], [-1, 1, 1, -1]])
        margins = _SEARCH_MARGIN_PLOT_COUNT * (sides @ corners) / 2 / [[rows], [columns]]
        area = corners + sides.T @ margins
    if not (overview := read_overview(mosaic, has_band_names, area)):
        raise PlotsError(f"The corners are outside {path}. Check them and --crs.")
    return overview, detect_plots(overview, rows, columns, corners, path)


def _to_georeference(bounds: np.ndarray, crs: CRS | None) -> Georeference:
    """Return a georeference whose origin is at the center of `bounds`, with pixels much smaller than them."""
    center, size = (bounds[:2] + bounds[2:]) / 2, (bounds[2:] - bounds[:2]).max()
    return Georeference(Affine.translation(*center) @ Affine.scale(size / 1000), crs)


def _buffer_shapes(
    shapes: np.ndarray, inward_m: float | tuple[float, float], georeference: Georeference
) -> np.ndarray:
    if not np.any(inward_m):
        return shapes
    frame = LocalFrame.from_georeference(georeference, Box(0, 0, 1, 1))
    buffered = buffer_plots(shapely.transform(shapes, frame.to_meters), inward_m)
    if shapely.is_empty(buffered).any():
        raise PlotsError(
            "--plot-buffer is at least half the size of a plot. Specify a smaller one, in meters."
        )
    return shapely.transform(buffered, frame.to_map)


def _write_preview(path: Path, content: bytes) -> None:
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        raise OutputError(
            f"{path} cannot be written ({error.strerror}). Close it in other programs."
        ) from error
    logger.info("Check the plots and their IDs in %s", path)
