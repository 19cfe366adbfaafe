"""Reading of a trial's four corners, and their division into plots."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from fieldpheno.errors import PlotsError
from fieldpheno.mosaic.metadata import IMAGE_SUFFIXES
from fieldpheno.plots.detection.overview import open_any_mosaic
from fieldpheno.plots.reader import copy_features, read_features

type CornerSource = Sequence[tuple[float, float]] | str | Path | gpd.GeoDataFrame
type CrsSource = str | int | Path | CRS


def read_corners(source: CornerSource, crs: CrsSource | None) -> gpd.GeoSeries:
    """Return the four points of `source` as a convex ring. `crs` applies to coordinate pairs only."""
    if isinstance(source, str | Path | gpd.GeoDataFrame):
        is_frame = isinstance(source, gpd.GeoDataFrame)
        path = Path("<corners>" if is_frame else source)
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise PlotsError(f"{path} is an image, not a file of corners. Specify it as --detect {path}.")
        features = copy_features(source, path) if is_frame else read_features(path)
        points, corner_crs = shapely.get_coordinates(features.geometry), features.crs
        is_ring = len(points) == 5 and (points[0] == points[-1]).all()
        if (point_count := len(points) - is_ring) != 4:
            raise PlotsError(f"{path} has {point_count} points. A grid requires the trial's four corners.")
        points = points[:4]
    else:
        points, corner_crs = np.array(source, float), crs and _resolve_crs(crs)
    points = _order_corners(points)
    if corner_crs and corner_crs.is_geographic and (np.abs(points) > [360, 90]).any():
        raise PlotsError(
            f"The corners are out of range for degrees of {corner_crs.name}. "
            "Specify the longitude first, or check --crs."
        )
    return gpd.GeoSeries(shapely.points(points), crs=corner_crs)


def divide_quadrilateral(corners: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return the contiguous plots between `corners`, as rows × columns × 4 corners × 2."""
    # Bilinear interpolation: u runs along a row, and v along a column.
    u = ((np.arange(columns)[:, None] + [0, 1, 1, 0]) / columns)[None, :, :, None]
    v = ((np.arange(rows)[:, None] + [0, 0, 1, 1]) / rows)[:, None, :, None]
    first, second, third, fourth = corners
    return (1 - v) * (first + u * (second - first)) + v * (fourth + u * (third - fourth))


def _resolve_crs(crs: CrsSource) -> CRS | None:
    if isinstance(crs, str | Path) and Path(crs).exists():
        return open_any_mosaic(Path(crs), None, None)[0].georeference.crs
    try:
        return CRS.from_user_input(str(crs) if isinstance(crs, Path) else crs)
    except CRSError as error:
        raise PlotsError(
            f"--crs {crs} is neither a file nor a known CRS. Specify a code such as EPSG:32632."
        ) from error


def _order_corners(points: np.ndarray) -> np.ndarray:
    """Return the four `points` as a convex ring, swapping the last two if necessary."""
    if points.shape == (4, 2) and np.isfinite(points).all():
        for order in ([0, 1, 2, 3], [0, 1, 3, 2]):
            edges = np.diff(points[order + order[:2]] @ [1, 1j])
            cross_products = (edges[1:] * edges[:-1].conj()).imag
            if (cross_products > 0).all() or (cross_products < 0).all():
                return points[order]
    raise PlotsError(
        "The corners do not form a convex quadrilateral. "
        "Specify four: the corner at plot 1, the other end of its row, and then the remaining two."
    )
