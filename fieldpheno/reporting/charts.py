"""Chart data scaled to coordinates from 0 to 100, and the encoding of SVG paths and inline images."""

import math
from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from typing import Self

import cv2
import numpy as np
import pandas as pd
import shapely
from PIL import Image

from fieldpheno.output.formatting import format_number

_MAX_BIN_COUNT = 30
_MAX_LINE_COUNT = 150


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_integer: bool = False

    @classmethod
    def from_range(cls, low: float, high: float, is_integer: bool = False) -> Self:
        """Return the axis from `low` to `high`, or to `low + 1` if that range is empty."""
        return cls(low, high if high > low else low + 1, is_integer)

    def scale_values(self, values: np.ndarray) -> np.ndarray:
        """Map `values` linearly, so that `low` becomes 0 and `high` becomes 100."""
        return np.round(100 * (np.asarray(values, float) - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, float]]:
        """The value and the scaled position of each tick."""
        step = round_down_to_step((self.high - self.low) / 2.5)
        step = max(step, 1) if self.is_integer else step
        values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1)
        return list(zip(values + 0.0, self.scale_values(values), strict=True))


@dataclass(frozen=True)
class Histogram:
    column: str
    x_axis: Axis
    y_axis: Axis
    heights: np.ndarray
    median: float


@dataclass(frozen=True)
class GrowthCurves:
    column: str
    x_axis: Axis
    y_axis: Axis
    lines: list[tuple[str, np.ndarray]]
    """The id and the scaled points of each sampled plot or plant."""
    median: np.ndarray


def round_down_to_step(value: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed `value`."""
    power = 10.0 ** np.floor(np.log10(value))
    return power * max(factor for factor in (1, 2, 5) if factor * power <= value * 1.000001)


def format_to_precision(value: float, precision: float) -> str:
    """Format `value` with the decimals that show two significant digits of `precision`. NaN gives ""."""
    if math.isnan(value) or not precision > 0:
        return format_number(value)
    return f"{value:z,.{min(max(1 - math.floor(math.log10(precision)), 0), 6)}f}"


def select_measured_columns(table: pd.DataFrame, columns: tuple[str, ...]) -> list[str]:
    """Return those of `columns` that have at least one non-null value in `table`."""
    return [column for column in columns if column in table and table[column].notna().any()]


def build_histogram(values: pd.Series) -> Histogram:
    """Bin `values` between their 0.2% and 99.8% quantiles. Outliers count in the first and last bins."""
    values = values.dropna().astype(float)
    low, high = np.quantile(values, [0.002, 0.998])
    if (values % 1 == 0).all() and high - low <= 2 * _MAX_BIN_COUNT:
        x_axis = Axis(np.floor(low) - 0.5, np.ceil(high) + 0.5, is_integer=True)
        bin_count = round(x_axis.high - x_axis.low)
    else:
        x_axis = Axis.from_range(low, high)
        bin_count = int(np.clip(np.sqrt(len(values)) * 1.5, 5, _MAX_BIN_COUNT))
    counts = np.histogram(values.clip(x_axis.low, x_axis.high), bin_count, (x_axis.low, x_axis.high))[0]
    y_axis = Axis(0, int(counts.max()), is_integer=True)
    return Histogram(str(values.name), x_axis, y_axis, y_axis.scale_values(counts), values.median())


def build_growth_curves(table: pd.DataFrame, id_column: str, column: str) -> GrowthCurves:
    """Return `column` by day for a sample of the ids in `id_column`, and its median over all rows."""
    table = table.loc[table[column].notna(), [id_column, "day", column]]
    median = table.groupby("day")[column].median()
    ids = table[id_column].dropna().unique()
    sample = table[table[id_column].isin(ids[:: 1 + len(ids) // _MAX_LINE_COUNT])]
    values = np.concatenate([sample[column], median])
    x_axis = Axis.from_range(median.index.min(), median.index.max(), is_integer=True)
    y_axis = Axis.from_range(min(values.min(), 0), values.max())

    def scale_points(days: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.column_stack([x_axis.scale_values(days), y_axis.scale_values(values)])

    lines = [(str(key), scale_points(rows["day"], rows[column])) for key, rows in sample.groupby(id_column)]
    return GrowthCurves(column, x_axis, y_axis, lines, scale_points(median.index, median))


def format_svg_path(shape: shapely.Geometry) -> str:
    """Return the rings of the polygonal `shape` as the `d` attribute of an SVG path."""
    rings = shapely.get_rings(shapely.get_parts(shape))
    vertex_lists = (" ".join(f"{value:.1f}" for value in np.ravel(ring.coords[:-1])) for ring in rings)
    return "".join(f"M{vertices}Z" for vertices in vertex_lists)


def encode_png_uri(indices: np.ndarray, colors: list[str]) -> str:
    """Return the 8-bit `indices` into the hex `colors` as a PNG data URI."""
    image, buffer = Image.fromarray(indices), BytesIO()
    image.putpalette(bytes.fromhex("".join(color[1:] for color in colors)))
    image.save(buffer, "PNG")
    return "data:image/png;base64," + b64encode(buffer.getvalue()).decode()


def encode_jpeg_uri(rgb: np.ndarray) -> str:
    """Return the image `rgb` as a JPEG data URI."""
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        85,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1], options)
    return "data:image/jpeg;base64," + b64encode(jpeg.data).decode()
