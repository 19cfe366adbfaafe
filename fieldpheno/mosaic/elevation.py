"""Reading of a surface or terrain model, converted to meters and resampled to the grid of a mosaic."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import rasterio
from pyproj import CRS, Transformer
from rasterio.enums import ColorInterp

from fieldpheno.errors import ElevationError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.reprojection import warn_if_inaccurate
from fieldpheno.mosaic.deflate_reader import to_window
from fieldpheno.mosaic.elevation_units import (
    METERS_PER_UNIT,
    VerticalUnit,
    infer_unit,
    parse_declared_unit,
    resolve_units,
)
from fieldpheno.mosaic.gdal_io import open_raster, translate_decoding_errors

ElevationReader = Callable[[Box, int], np.ndarray]
"""Maps (box, step) to elevations or NaN. `box` is in a grid whose cell size is `step` mosaic pixels."""

_MIN_ELEVATION_M, _MAX_ELEVATION_M = -500, 9000
"""Values outside this range are undeclared nodata."""
_MIN_RANGE_MARGIN_M = 30
"""Values further than this from the sampled range are undeclared nodata, too."""
_MIN_FILL_GAP_M, _MAX_FILL_GAP_M = 0.3, 3
_FILL_MARGIN_PX = 2
"""Resampling blends undeclared nodata into the pixels within this distance."""
_WINDOW_COUNT_PER_AXIS, _WINDOW_SIZE_PX = 12, 16


@dataclass(frozen=True)
class Elevation:
    path: Path
    georeference: Georeference
    """The georeference of the mosaic, not of the elevation model."""
    to_elevation_crs: Transformer | None
    unit: str = "m"
    valid_range_m: tuple[float, float] = (_MIN_ELEVATION_M, _MAX_ELEVATION_M)
    is_zero_fill: bool = False
    """True if zero is undeclared nodata."""

    @contextmanager
    def open_reader(self) -> Iterator[ElevationReader]:
        with open_raster(self.path) as dataset:
            yield lambda box, step: self._read_box(dataset, box, step)

    def _read_box(self, dataset: rasterio.DatasetReader, box: Box, step: int) -> np.ndarray:
        corners = self._compute_stored_corners(dataset, box, step)
        if not box.area or not np.isfinite(corners).all():
            return np.full(box.shape, np.nan, np.float32)
        # A much finer model is decimated on reading. The aligned window selects the same pixels for any box.
        decimation = max(int(np.hypot(*(corners[1] - corners[0])) / box.width + 0.05), 1)
        stored_bounds = Box(0, 0, *(length - length % decimation for length in dataset.shape))
        margin_px = (_FILL_MARGIN_PX + 2) * decimation
        window = Box.from_points(corners).expand(margin_px).align_to(decimation) & stored_bounds
        if not window.area:
            return np.full(box.shape, np.nan, np.float32)
        values = self._mask_fill(_read_values(dataset, window, decimation) * METERS_PER_UNIT[self.unit])
        corners = (corners - [window.left, window.top]) / decimation
        column_step, row_step = (corners[1] - corners[0]) / box.width, (corners[2] - corners[0]) / box.height
        matrix = np.column_stack([column_step, row_step, corners[0] + (column_step + row_step) / 2 - 0.5])
        bilinear, nearest = (
            cv2.warpAffine(
                values, matrix, box.shape[::-1], flags=method | cv2.WARP_INVERSE_MAP, borderValue=np.nan
            )
            for method in (cv2.INTER_LINEAR, cv2.INTER_NEAREST)
        )
        return np.where(np.isnan(bilinear), nearest, bilinear)

    def _mask_fill(self, values_m: np.ndarray) -> np.ndarray:
        """Return `values_m` as float32, with NaN at and beside undeclared nodata."""
        is_fill = (values_m < self.valid_range_m[0]) | (values_m > self.valid_range_m[1])
        if self.is_zero_fill:
            is_fill |= values_m == 0
        if is_fill.any():
            kernel = np.ones((2 * _FILL_MARGIN_PX + 1,) * 2, np.uint8)
            values_m[cv2.dilate(is_fill.view(np.uint8), kernel) > 0] = np.nan
        return values_m.astype(np.float32)

    def _compute_stored_corners(self, dataset: rasterio.DatasetReader, box: Box, step: int) -> np.ndarray:
        """Return the file's (column, row) of the four corners of `box`, in row-major order."""
        rows, columns = np.repeat([box.top, box.bottom], 2), np.tile([box.left, box.right], 2)
        x, y = self.georeference.to_map(rows * step, columns * step)
        if self.to_elevation_crs:
            x, y = self.to_elevation_crs.transform(x, y)
        return np.column_stack(Georeference(dataset.transform).to_grid(x, y)[::-1])


def _read_values(dataset: rasterio.DatasetReader, window: Box, decimation: int = 1) -> np.ndarray:
    """Return `window` in the file's unit, with NaN where its nodata value, mask or alpha band says so."""
    shape = (dataset.count, *(length // decimation for length in window.shape))
    try:
        with translate_decoding_errors():
            stored, *alpha = dataset.read(window=to_window(window), out_shape=shape, masked=True)
    except ValueError as error:
        raise ElevationError(f"{dataset.name} is damaged ({error}). Export or copy it again.") from error
    is_invalid = np.ma.getmaskarray(stored)
    # GDAL applies neither a floating-point alpha band, nor a nodata value beside a mask.
    if alpha and dataset.colorinterp[1] is ColorInterp.alpha:
        is_invalid |= ~(alpha[0].data > 0)
    if dataset.nodata is not None:
        is_invalid |= stored.data == np.float64(dataset.nodata)
    return np.where(is_invalid, np.nan, stored.data) * np.float64(dataset.scales[0]) + dataset.offsets[0]


def open_elevations(
    dsm_path: Path,
    dtm_path: Path | None,
    georeference: Georeference,
    bounds: Box,
    dsm_unit: str | None = None,
) -> tuple[Elevation, Elevation | None]:
    """Open a surface model and an optional terrain model, which must overlap the mosaic's `bounds`.

    `dsm_unit` overrides the unit of the surface model, and is the default for the terrain model.
    """
    opened = [_open_elevation(path, georeference, bounds) for path in (dsm_path, dtm_path) if path]
    units = [unit for _, unit, _ in opened]
    if dsm_unit:
        units = [unit if unit.is_declared else unit._replace(name=dsm_unit) for unit in units]
        units[0] = units[0]._replace(name=dsm_unit, is_declared=True)
    dsm, *dtm = (
        _detect_fill(replace(elevation, unit=name), samples * METERS_PER_UNIT[name])
        for (elevation, _, samples), name in zip(opened, resolve_units(units), strict=True)
    )
    return dsm, dtm[0] if dtm else None


def _open_elevation(
    path: Path, georeference: Georeference, bounds: Box
) -> tuple[Elevation, VerticalUnit, np.ndarray]:
    """Return the elevation model `path`, its declared or assumed unit, and a sample of its values."""
    with open_raster(path) as dataset:
        if dataset.count > 2:
            raise ElevationError(
                f"{path} has {dataset.count} bands, so it is a color image. Export one elevation band."
            )
        crs = CRS(dataset.crs) if dataset.crs else georeference.crs
        to_elevation_crs = None
        if (
            georeference.crs
            and georeference.is_on_earth
            and crs
            and not crs.is_engineering
            and crs != georeference.crs
        ):
            to_elevation_crs = Transformer.from_crs(georeference.crs.to_2d(), crs.to_2d(), always_xy=True)
        elevation = Elevation(path.absolute(), georeference, to_elevation_crs)
        corners = elevation._compute_stored_corners(dataset, bounds, 1)
        if not (overlap := Box.from_points(corners) & Box(0, 0, *dataset.shape)).area:
            left, bottom, right, top = dataset.bounds
            raise ElevationError(
                f"{path} does not overlap the mosaic: it spans x {left:.9g} to {right:.9g}, "
                f"y {bottom:.9g} to {top:.9g}. Check that it is georeferenced and covers the same field."
            )
        if to_elevation_crs:
            x, y = map(float, georeference.to_map(bounds.height / 2, bounds.width / 2))
            warn_if_inaccurate(to_elevation_crs, x, y, path.name)
        samples, declared_unit = _sample_values(dataset, overlap), parse_declared_unit(dataset.units[0], crs)
    # Each fill value counts once among the distinct values, however large its area is.
    median = float(np.median(np.unique(samples))) if samples.size else np.nan
    return (
        elevation,
        VerticalUnit(path, declared_unit or infer_unit(crs), bool(declared_unit), median),
        samples,
    )


def _sample_values(dataset: rasterio.DatasetReader, box: Box) -> np.ndarray:
    """Return the finite values in a regular grid of small windows in `box`."""
    cells = box.split(Size(*(-(-length // _WINDOW_COUNT_PER_AXIS) for length in box.shape[::-1])))
    windows = (
        Box(cell.top, cell.left, cell.top + _WINDOW_SIZE_PX, cell.left + _WINDOW_SIZE_PX) for cell in cells
    )
    samples = np.concatenate([_read_values(dataset, window & box).ravel() for window in windows])
    return samples[np.isfinite(samples)]


def _detect_fill(elevation: Elevation, samples_m: np.ndarray) -> Elevation:
    """Return `elevation` with the range of its valid values, which excludes undeclared nodata."""
    levels_m = np.unique(samples_m[samples_m != 0])
    is_plausible = (levels_m > _MIN_ELEVATION_M) & (levels_m < _MAX_ELEVATION_M)
    if np.count_nonzero(~is_plausible) > max(int(is_plausible.sum()), 1):
        raise ElevationError(
            f"{elevation.path} has elevations of about {np.median(levels_m):.0f} m if its values are in "
            f"{elevation.unit}. Specify their unit with --dsm-unit: {', '.join(METERS_PER_UNIT)}."
        )
    if not (levels_m := levels_m[is_plausible]).size:
        return elevation
    low_m, high_m = np.percentile(levels_m, [2, 98], method="nearest").tolist()
    margin_m = max(_MIN_RANGE_MARGIN_M, 2 * (high_m - low_m))
    # In a height model, zero is the soil, and the other values either approach it or are a few constants.
    gap_m = float(np.maximum(low_m, -high_m))
    is_zero_fill = gap_m > (_MIN_FILL_GAP_M if len(levels_m) > 100 else _MAX_FILL_GAP_M)
    valid_range_m = max(low_m - margin_m, _MIN_ELEVATION_M), min(high_m + margin_m, _MAX_ELEVATION_M)
    return replace(elevation, valid_range_m=valid_range_m, is_zero_fill=is_zero_fill)
