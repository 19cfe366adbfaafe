"""Sums over the pixels of each plot. They are additive across blocks, so a plot may span several."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from fieldpheno.common.jit import jit_fastmath_kernel, jit_kernel
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.scanlines import PolygonEdges, stack_spans
from fieldpheno.mosaic.bands import RGB
from fieldpheno.mosaic.normalization import Patch
from fieldpheno.traits.indices import BUILTIN_INDICES, evaluate_expression, list_missing_bands

GLI_THRESHOLD = 0.04
GREEN_RED_RATIO_THRESHOLD = 0.95
NDVI_THRESHOLD, NDVI_THRESHOLD_WITHOUT_BLUE = 0.4, 0.5
_STRIP_PX = 2**20
"""Indices are evaluated on so many pixels at a time, which bounds their memory."""


def is_green(patch: Patch, index: tuple) -> np.ndarray:
    """Return which pixels of `patch` at the array index `index` are vegetation, by color thresholds."""
    red, green = _get_band(patch, "red", index), _get_band(patch, "green", index)
    mask = green > GREEN_RED_RATIO_THRESHOLD * red
    if patch.has_blue:
        blue = _get_band(patch, "blue", index)
        mask &= 2 * green - red - blue > GLI_THRESHOLD * (2 * green + red + blue)
    if patch.spectral:
        # Both tests must pass: dark soil has a high NDVI, and soil appears green in uncalibrated bands.
        nir = _get_band(patch, "nir", index)
        threshold = NDVI_THRESHOLD if patch.has_blue else NDVI_THRESHOLD_WITHOUT_BLUE
        mask &= ~(nir - red <= threshold * (nir + red))  # Negated, so that a NaN passes.
    return mask


def sum_indices(
    plots: PolygonEdges,
    patch: Patch,
    window: Box,
    block: Box,
    canopy: np.ndarray | None,
    user_indices: Mapping[str, str],
) -> pa.Table:
    """Return sums over the valid pixels of `plots` within `block`, and over those in the mask `canopy`.

    `patch` and `canopy` cover `window`. Without `canopy`, green pixels are canopy and count as `crop`. The
    columns are `plot`, `imaged`, and for each index the sum `NAME_mean` and its pixel count
    `NAME_mean.count`.
    """
    plot_indices = plots.find_intersecting(block)
    spans = plots.compute_spans(plot_indices, block)
    spans[:, 1:] += [block.top - window.top, block.left - window.left, block.left - window.left]
    if patch.valid is not None:
        spans = _mask_spans(spans, patch.valid)
    is_by_color = canopy is None
    if canopy is None:
        canopy = np.zeros(window.shape, bool)
        for rows in _iter_strips(window, spans):
            canopy[rows] = is_green(patch, (rows,))
    selections = {"_mean": spans, "_canopy_mean": _mask_spans(spans, canopy)}
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(plot_indices)))

    def add(name: str, selected_spans: np.ndarray, values: np.ndarray) -> None:
        sums[name] += np.bincount(selected_spans[:, 0], values, len(plot_indices))

    add("imaged", spans, spans[:, 3] - spans[:, 2])
    if is_by_color:
        add("crop", canopy_spans := selections["_canopy_mean"], canopy_spans[:, 3] - canopy_spans[:, 2])
    band_names = list(patch.spectral) or RGB
    expressions = {
        name: text for name, text in BUILTIN_INDICES.items() if not list_missing_bands(text, band_names)
    }
    if not patch.spectral:
        # One compiled loop is several times as fast as three expressions, and most mosaics are RGB.
        for suffix, selected in selections.items():
            totals = _sum_rgb_indices(selected, patch.rgb.reshape(window.height, -1))
            for name, values in zip(expressions, totals, strict=True):
                add(name + suffix, selected, values)
                add(f"{name}{suffix}.count", selected, selected[:, 3] - selected[:, 2])
        expressions = {}
    expressions |= user_indices
    for rows in _iter_strips(window, spans) if expressions else ():
        bands = {name: _get_band(patch, name, (rows,)) for name in band_names}
        images = {name: evaluate_expression(text, bands) for name, text in expressions.items()}
        for suffix, selected in selections.items():
            selected = selected[(selected[:, 1] >= rows.start) & (selected[:, 1] < rows.stop)]
            for name, image in images.items():
                totals, counts = _sum_finite(selected, image, rows.start)
                add(name + suffix, selected, totals)
                add(f"{name}{suffix}.count", selected, counts)
    return pa.table({"plot": plot_indices} | sums)


def _get_band(patch: Patch, name: str, index: tuple) -> np.ndarray:
    """Return the file's own values of the band `name` at `index`, as float32."""
    if patch.spectral:
        # Calibration can produce slightly negative reflectances, which would make a ratio unbounded.
        return np.maximum(patch.get_band(name)[index], 0)
    return patch.rgb[..., RGB.index(name)][index].astype(np.float32)


def _iter_strips(window: Box, spans: np.ndarray) -> Iterator[slice]:
    """Yield ranges of rows that together contain `spans`."""
    height = max(_STRIP_PX // window.width, 1)
    for strip in np.unique(spans[:, 1] // height).tolist():
        yield slice(strip * height, (strip + 1) * height)


@jit_kernel
def _mask_spans(spans: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Split `spans` into the runs of pixels in which `valid` is true."""
    valid_spans = []
    for plot, row, start, end in spans:
        for column in range(start, end + 1):
            if column == end or not valid[row, column]:
                if start < column:
                    valid_spans.append((plot, row, start, column))
                start = column + 1
    return stack_spans(valid_spans)


@jit_fastmath_kernel
def _sum_rgb_indices(spans: np.ndarray, interleaved_rgb: np.ndarray) -> np.ndarray:
    """Sum GLI, NGRDI and ExG over each of `spans`, in one loop that the compiler vectorizes."""
    sums = np.empty((3, len(spans)))
    epsilon = np.float32(1e-6)
    for index, (_, row, start, end) in enumerate(spans):
        values = interleaved_rgb[row, 3 * start : 3 * end]
        gli = ngrdi = exg = np.float32(0)
        for pixel in range(end - start):
            red = np.float32(values[3 * pixel])
            green = np.float32(values[3 * pixel + 1])
            blue = np.float32(values[3 * pixel + 2])
            excess_green = green + green - red - blue
            gli += excess_green / (green + green + red + blue + epsilon)
            ngrdi += (green - red) / (green + red + epsilon)
            exg += excess_green / (green + red + blue + epsilon)
        sums[0, index], sums[1, index], sums[2, index] = gli, ngrdi, exg
    return sums


@jit_kernel
def _sum_finite(spans: np.ndarray, image: np.ndarray, top: int) -> np.ndarray:
    """Return the sum and the count of the finite values in each of `spans`. `image` starts at row `top`."""
    sums = np.empty((2, len(spans)))
    for index, (_, row, start, end) in enumerate(spans):
        total, count = 0.0, 0
        for value in image[row - top, start:end]:
            if np.isfinite(value):
                total, count = total + value, count + 1
        sums[0, index], sums[1, index] = total, count
    return sums
