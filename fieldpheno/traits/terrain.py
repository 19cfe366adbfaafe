"""Estimation of the terrain from the elevations of bare soil, on a coarse grid of cells."""

from dataclasses import dataclass

import cv2
import numpy as np

from fieldpheno.geometry import interpolation

TERRAIN_CELL_MM = 250
MAX_HEIGHT_M = 12
"""No crop is taller, so a larger height is an error of the elevation models."""
_MIN_HEIGHT_M = -1

_OPENING_SIZES_CELLS = (21,)
"""Raised objects narrower than this, such as a ripe plot, are excluded from the terrain."""
_RELATIVE_OPENING_SIZES_CELLS = (21, 41, 81, 161, 321)
"""A DTM removes the relief, so that much wider objects can be excluded."""
_ROUGHNESS_M = 0.06
_ROUGHNESS_PER_CELL_M = 0.00125
"""The additional tolerance of a wider opening, which allows for the doming of a reconstruction."""
_FILL_WIDTHS = (1.5, 3, 6, 12)
_RELATIVE_FILL_WIDTHS = (6, 12)
_RELATIVE_ROUGHNESS_M = 0.005


@dataclass(frozen=True)
class TerrainEstimate:
    """The terrain elevation on a grid whose cells are `cell_px` mosaic pixels wide."""

    levels: np.ndarray
    """The elevation of each cell in meters, relative to the DTM if there is one, or NaN if it is unknown."""
    cell_px: int

    def interpolate_levels(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the terrain elevation at `rows` and `columns` of the mosaic."""
        return interpolation.interpolate_grid(self.levels, rows / self.cell_px, columns / self.cell_px)

    def compute_heights_m(self, elevations: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the heights of `elevations` at `rows` and `columns`, with NaN for implausible ones."""
        heights_m = elevations - self.interpolate_levels(rows, columns)
        return np.where((heights_m > _MIN_HEIGHT_M) & (heights_m < MAX_HEIGHT_M), heights_m, np.nan)


def estimate_terrain(bare_levels: np.ndarray, is_relative: bool) -> np.ndarray:
    """Remove raised objects from `bare_levels`, and interpolate the terrain under the canopy.

    Far from visible soil the result is NaN, unless `is_relative` says that a DTM has been subtracted.
    """
    is_bare = is_soil = ~np.isnan(bare_levels)
    if not is_bare.any():
        return bare_levels
    sizes = _RELATIVE_OPENING_SIZES_CELLS if is_relative else _OPENING_SIZES_CELLS
    # The opening requires detrended levels. Later iterations refit the plane without raised objects.
    for iteration in range(3):
        # A DTM's error is mostly constant, whereas a wide canopy would tilt the first plane.
        is_level = is_relative and iteration == 0
        plane = (
            np.full_like(bare_levels, np.nanmedian(bare_levels))
            if is_level
            else _fit_plane(bare_levels, is_soil)
        )
        residuals = np.nan_to_num(bare_levels - plane, nan=1e6).astype(np.float32)
        is_soil = is_bare.copy()
        for size in sizes:
            lower_envelope = cv2.morphologyEx(residuals, cv2.MORPH_OPEN, np.ones((size, size), np.uint8))
            is_soil &= residuals < lower_envelope + _ROUGHNESS_M + _ROUGHNESS_PER_CELL_M * (size - sizes[0])
    if not is_relative:
        return plane + interpolation.fill_grid(residuals * is_soil, is_soil, _FILL_WIDTHS, 1)
    # A DSM is too high beside plants. The offset from a DTM is smooth, so the lowest soil nearby gives it.
    for _ in range(3):
        offsets = interpolation.fill_grid(residuals * is_soil, is_soil, _RELATIVE_FILL_WIDTHS, 1)
        is_soil &= residuals < offsets + _RELATIVE_ROUGHNESS_M
    # A slope that is fitted to a small area must not be extrapolated.
    bounded_plane = plane.clip(plane[is_soil].min(), plane[is_soil].max())
    return np.where(np.isnan(offsets), bounded_plane, plane + offsets)


def _fit_plane(levels: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return the least-squares plane through `levels[is_known]`, evaluated at every cell."""
    indices = np.argwhere(is_known)[:: is_known.sum() // 50_000 + 1]
    values, centroid = levels[*indices.T], indices.mean(axis=0)
    # Collinear cells do not constrain the perpendicular slope, which `rcond` then sets to zero.
    row_slope, column_slope = np.linalg.lstsq(indices - centroid, values - values.mean(), rcond=0.01)[0]
    rows, columns = np.ogrid[: levels.shape[0], : levels.shape[1]]
    return values.mean() + row_slope * (rows - centroid[0]) + column_slope * (columns - centroid[1])
