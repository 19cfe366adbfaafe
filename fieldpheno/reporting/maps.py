"""Maps of the field: their frame and color scale, and the dot map of the plants."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from pyproj import CRS

from fieldpheno.geometry.georeference import Georeference
from fieldpheno.output import palette
from fieldpheno.reporting.charts import Axis, encode_jpeg_uri, format_to_precision, round_down_to_step

_MAP_SIZE_PX, _MARGIN_PX = 1400, 30
_MAX_HEIGHT_TO_WIDTH_RATIO = 1.3


@dataclass(frozen=True)
class MapFrame:
    """The size of a map image, and the projection from CRS coordinates to its pixels."""

    origin: np.ndarray
    to_pixels: np.ndarray
    width: int
    height: int
    pixels_per_meter: float
    north_deg: float | None
    """Clockwise from the top of the image. None if the CRS is not tied to the Earth."""

    @classmethod
    def from_points(cls, points: np.ndarray, crs: CRS | None, is_aligned: bool = False) -> Self:
        """Return a true-to-scale frame that contains `points`, which are coordinates in `crs`.

        North is up, unless the field is tall and narrow, or `is_aligned` makes its long axis horizontal.
        """
        step = max(np.ptp(points, axis=0).max() / _MAP_SIZE_PX, 1e-7)
        georeference = Georeference(Affine(step, 0, points[0, 0], 0, step, points[0, 1]), crs)
        to_meters = georeference.compute_meters_per_pixel(0, 0)[0] / step * [[1], [-1]]
        angle = _choose_rotation((points - points[0]) @ to_meters.T, is_aligned)
        to_meters = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]] @ to_meters
        points_m = (points - points[0]) @ to_meters.T
        scale = (_MAP_SIZE_PX - 2 * _MARGIN_PX) / max(np.ptp(points_m, axis=0).max(), 1)
        corner = points_m.min(axis=0) - _MARGIN_PX / scale
        width, height = (np.ptp(points_m, axis=0) * scale + 2 * _MARGIN_PX).astype(int)
        origin = points[0] + np.linalg.solve(to_meters, corner)
        north_deg = np.degrees(angle) if georeference.is_on_earth else None
        return cls(origin, to_meters * scale, width, height, scale, north_deg)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` from CRS coordinates to pixels."""
        return (points - self.origin) @ self.to_pixels.T

    @property
    def scale_bar(self) -> tuple[float, float]:
        """The length of the scale bar in meters and in pixels."""
        meters = round_down_to_step(self.width / self.pixels_per_meter / 5)
        return meters, meters * self.pixels_per_meter


@dataclass(frozen=True)
class ColorScale:
    """The values of one trait, and the range that the color ramp spans."""

    low: float
    high: float
    values: np.ndarray

    @classmethod
    def from_values(cls, values: pd.Series) -> Self:
        """Return a scale from the 2nd to the 98th percentile of `values`, or over all if those are equal."""
        numbers = values.to_numpy(float, na_value=np.nan)
        finite = numbers[np.isfinite(numbers)]
        low, high = np.quantile(finite, [0.02, 0.98], method="nearest")
        return cls(low, high, numbers) if low < high else cls(finite.min(), finite.max(), numbers)

    def quantize_values(self, level_count: int) -> np.ndarray:
        """Return the position of each value on a ramp of `level_count` colors, or -1 for NaN."""
        fractions = Axis.from_range(self.low, self.high).scale_values(self.values).clip(0, 100) / 100
        return np.nan_to_num(np.round(fractions * (level_count - 1)), nan=-1).astype(int)

    @property
    def labels(self) -> tuple[str, str]:
        """The labels of the ramp's ends, which say whether values lie beyond them."""
        low, high = (format_to_precision(value, self.high - self.low) for value in (self.low, self.high))
        if not (np.nan_to_num(self.values, posinf=0, neginf=0) % 1).any():
            low, high = f"{self.low:,.0f}", f"{self.high:,.0f}"
        return (
            f"≤ {low}" if (self.values < self.low).any() else low,
            f"≥ {high}" if (self.values > self.high).any() else high,
        )

    @property
    def colors(self) -> np.ndarray:
        """The hex color of each value."""
        ramp = np.array([*(palette.interpolate_ramp(step / 100) for step in range(101)), palette.UNKNOWN])
        return ramp[self.quantize_values(101)]


@dataclass(frozen=True)
class DotMap:
    frame: MapFrame
    image_uri: str


def build_dot_map(points: np.ndarray, areas_cm2: np.ndarray, colors: np.ndarray, crs: CRS | None) -> DotMap:
    """Draw a dot at each of `points`, with its area to scale and a radius of at least 1 px."""
    frame = MapFrame.from_points(points, crs)
    image = np.full((frame.height, frame.width, 3), 255, np.uint8)
    radii = np.clip(np.sqrt(np.nan_to_num(areas_cm2) / np.pi) / 100 * frame.pixels_per_meter, 1, _MARGIN_PX)
    # Fixed-point coordinates with 4 fractional bits.
    circles = np.round(16 * np.column_stack([frame.project_points(points), radii])).astype(int)
    for (x, y, radius), color in zip(circles.tolist(), colors, strict=True):
        cv2.circle(image, (x, y), radius, tuple(bytes.fromhex(color[1:])), cv2.FILLED, cv2.LINE_AA, shift=4)
    return DotMap(frame, encode_jpeg_uri(image))


def _choose_rotation(points: np.ndarray, is_aligned: bool) -> float:
    """Return 0 for north up, or the radians that make the field's long axis horizontal."""
    width, height = np.ptp(points, axis=0)
    if not is_aligned and height <= _MAX_HEIGHT_TO_WIDTH_RATIO * width:
        return 0
    edges = np.diff(shapely.get_coordinates(shapely.oriented_envelope(shapely.linestrings(points))), axis=0)
    dx, dy = max(edges, key=np.linalg.norm)
    angle = -np.arctan2(dy, dx) % np.pi
    return angle - np.pi if angle > 0.75 * np.pi else angle
