"""Resolution of a mosaic's transform, CRS and scale from its metadata and the `--gsd` option."""

import logging
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError, ProjError

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference

logger = logging.getLogger(__name__)

_GCP_TOLERANCE_PX = 2
_GSD_TOLERANCE = 0.05
_MAX_PIXEL_SIZE_DEGREES = 1e-5
"""About 1 m. No orthomosaic has pixels of 0.01 mm, so a smaller pixel size must be in degrees."""


def read_declared_georeferencing(
    path: Path, dataset: rasterio.DatasetReader
) -> tuple[Affine | None, CRS | None]:
    """Return the transform and CRS that `dataset` or its .prj file declares, with None for a missing one."""
    transform, crs = dataset.transform, dataset.crs
    if transform.is_identity and len(dataset.gcps[0]) >= 3:
        transform, crs = _fit_gcp_transform(dataset.gcps[0]), dataset.gcps[1]
    # Some programs write a pixel size of 1 or -1 for an image without georeferencing.
    is_placeholder = transform.is_identity or (not crs and abs(transform.a) == abs(transform.e) == 1)
    if is_placeholder or transform.determinant == 0:
        return None, None
    return transform, CRS.from_user_input(crs) if crs else _read_prj(path.with_suffix(".prj"))


def _fit_gcp_transform(points: list) -> Affine:
    """Fit an affine transform to ground control `points`. Return the identity if a residual is too large."""
    pixels = np.array([(point.col, point.row, 1) for point in points])
    map_positions = np.array([(point.x, point.y) for point in points])
    solution = np.linalg.lstsq(pixels, map_positions)[0]
    tolerance = _GCP_TOLERANCE_PX * np.sqrt(abs(np.linalg.det(solution[:2])))
    is_affine = np.abs(pixels @ solution - map_positions).max() <= tolerance
    return Affine(*solution.T.ravel()) if is_affine else Affine.identity()


def _read_prj(path: Path) -> CRS | None:
    try:
        return CRS.from_user_input(path.read_text("utf-8-sig", "replace")) if path.exists() else None
    except CRSError as error:
        raise MosaicError(f"{path} does not describe a coordinate system. Export it again.") from error


def resolve_georeference(
    path: Path, bounds: Box, transform: Affine | None, crs: CRS | None, gsd_mm: float | None
) -> Georeference:
    """Combine the declared `transform` and `crs` with the explicit `gsd_mm`.

    An image without a transform gets a local frame in meters, with its top left corner at the origin.
    """
    if transform is None:
        if gsd_mm is None:
            raise MosaicError(
                f"{path} has no scale: its metadata declares no ground sampling distance. "
                "Specify it in mm/px, as in --gsd 1.5."
            )
        return Georeference(Affine.scale(gsd_mm / 1000, -gsd_mm / 1000))
    pixel_size = abs(transform.determinant) ** 0.5
    if (
        crs is None
        and pixel_size < _MAX_PIXEL_SIZE_DEGREES
        and abs(transform.c) <= 360
        and abs(transform.f) <= 90
    ):
        logger.warning("%s declares no coordinate system; assuming degrees in WGS 84.", path)
        crs = CRS.from_epsg(4326)
    declared = Georeference(transform, crs)
    if declared.is_on_earth:
        declared_gsd_mm = float(np.sqrt(np.prod(compute_pixel_size_mm(path, declared, bounds))))
        if gsd_mm is not None and abs(gsd_mm / declared_gsd_mm - 1) > _GSD_TOLERANCE:
            raise MosaicError(
                f"{path} declares a scale of {declared_gsd_mm:.3g} mm/px, but --gsd is {gsd_mm:g}. "
                "Omit --gsd: it applies only to files without a scale."
            )
        return declared
    if gsd_mm is not None:
        return Georeference(transform, crs, gsd_mm / 1000 / pixel_size)
    if crs is None:
        logger.warning("%s declares no coordinate system; assuming meters (override with --gsd).", path)
        return declared
    return Georeference(transform, crs, crs.axis_info[0].unit_conversion_factor)


def compute_pixel_size_mm(path: Path, georeference: Georeference, bounds: Box) -> tuple[float, float]:
    """Return the width and height in millimeters of the pixel at the center of `bounds`."""
    try:
        (steps,) = georeference.compute_meters_per_pixel(bounds.height / 2, bounds.width / 2)
    except ProjError:
        steps = np.zeros((2, 2))
    width, height = (1000 * np.hypot(*steps)).tolist()
    if not (0 < width < np.inf and 0 < height < np.inf):
        raise MosaicError(
            f"{path} has coordinates outside the range of its coordinate system. Export it with a valid CRS."
        )
    return width, height
