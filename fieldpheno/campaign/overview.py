"""A mosaic's greenness at low resolution, on a grid in the campaign's frame."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import shapely

from fieldpheno.campaign.observations import CampaignFrame
from fieldpheno.campaign.point_set import to_xy
from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.reader import Mosaic

_PIXEL_SIZE_RANGE_M = 0.04, 0.08
"""Rows and alleys show at the larger size, and the smaller gives a small field enough patches."""
_MIN_PIXEL_COUNT = 20_000
_MAX_PIXEL_COUNT = 4_000_000


@dataclass(frozen=True)
class OverviewGrid:
    """Square pixels in the campaign's frame. Columns increase eastward, and rows northward."""

    origin: complex
    """The position of the first pixel's center."""
    pixel_size_m: float
    shape: tuple[int, int]

    @classmethod
    def from_region(cls, region: shapely.Geometry, gsd_m: float) -> Self:
        """Return a grid that covers `region`, with pixels no smaller than `gsd_m`."""
        west, south, east, north = region.bounds
        area_m2 = (east - west) * (north - south)
        preferred_size_m = float(np.clip((area_m2 / _MIN_PIXEL_COUNT) ** 0.5, *_PIXEL_SIZE_RANGE_M))
        size_m = max(gsd_m, preferred_size_m, (area_m2 / _MAX_PIXEL_COUNT) ** 0.5)
        return cls(complex(west, south), size_m, (int((north - south) / size_m), int((east - west) / size_m)))

    def to_positions(self, pixels: np.ndarray) -> np.ndarray:
        """Convert `pixels`, which are column + 1j * row, to positions in the frame."""
        return self.origin + self.pixel_size_m * pixels

    def to_pixels(self, positions: np.ndarray) -> np.ndarray:
        return (positions - self.origin) / self.pixel_size_m


def read_overview(mosaic: Mosaic, frame: CampaignFrame, grid: OverviewGrid) -> np.ndarray:
    """Return the normalized green-red difference of `mosaic` on `grid`, with NaN where it has no data."""
    mosaic = mosaic.resample_to(1000 * grid.pixel_size_m)
    georeference = mosaic.georeference
    height, width = grid.shape
    corners = np.array([0, width, 1j * height, width + 1j * height])
    map_corners = frame.unproject_points(to_xy(grid.to_positions(corners)), georeference.crs)
    rows, columns = georeference.to_grid(*map_corners.T)
    box = Box(int(rows.min()), int(columns.min()), int(rows.max()), int(columns.max())) & mosaic.bounds
    if not box.area:
        return np.full(grid.shape, np.nan, np.float32)
    patch = mosaic.read(box)
    red, green = (patch.rgb[..., band].astype(np.float32) for band in (0, 1))
    greenness = (green - red) / (green + red + 1)
    if patch.valid is not None:
        greenness[~patch.valid] = np.nan
    targets = np.column_stack([columns - box.left, rows - box.top]) - 0.5
    matrix = np.linalg.lstsq(np.column_stack([to_xy(corners), np.ones(4)]), targets)[0].T
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(greenness, matrix, (width, height), flags=flags, borderValue=(np.nan,))
