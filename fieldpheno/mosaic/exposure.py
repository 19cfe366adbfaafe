"""Estimation of one white level and transfer curve for all blocks of a mosaic, and conversion to 8 bits."""

from typing import NamedTuple

import cv2
import numpy as np

_FLOAT_WHITE_LEVELS = (1, 255, 4095, 65535)
_INTEGER_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_TARGET_LINEAR_MEDIAN = 0.15
"""The median of a field image under a camera's automatic exposure: 0.42 after sRGB encoding."""
_MAX_MEDIAN_MULTIPLE = 4
"""Brighter samples, such as roofs, roads and calibration panels, do not influence the exposure."""

_LINEAR_LEVELS = np.linspace(0, 1, 4096)
_SRGB_TABLE = np.rint(
    255
    * np.where(
        _LINEAR_LEVELS <= 0.0031308, 12.92 * _LINEAR_LEVELS, 1.055 * _LINEAR_LEVELS ** (1 / 2.4) - 0.055
    )
).astype(np.uint8)


class Exposure(NamedTuple):
    white: float
    """The stored value that maps to 255."""
    is_linear: bool = False
    """True for reflectance or raw sensor counts, and False for sRGB-encoded values."""


def convert_to_srgb(plane: np.ndarray, exposure: Exposure) -> np.ndarray:
    """Return the stored values `plane` as 8-bit sRGB."""
    if plane.dtype == np.uint8 and exposure.white == 255:
        return plane
    if exposure.is_linear or plane.dtype.kind != "u" or plane.itemsize > 2:
        plane = np.fmin(np.fmax(plane, 0), float(exposure.white), dtype=np.float32)
    if exposure.is_linear:
        return _SRGB_TABLE.take((plane * ((len(_SRGB_TABLE) - 1) / exposure.white) + 0.5).astype(np.uint16))
    return cv2.convertScaleAbs(plane, alpha=255 / exposure.white)


def estimate_exposure(colors: np.ndarray, is_multispectral: bool) -> Exposure:
    """Estimate the exposure from the valid samples `colors` (bands × pixels).

    Neither the data type nor the metadata determines it.
    """
    luminances = colors.mean(axis=0, dtype=float)
    if not colors.size or np.median(luminances) <= 0:
        return Exposure(255)
    is_typical = luminances <= _MAX_MEDIAN_MULTIPLE * np.median(luminances)
    median = float(np.median(luminances[is_typical]))
    highlight_level = float(np.percentile(colors[:, is_typical], 99.9))
    # Resampling and specular highlights can exceed the white level in floating-point data.
    is_float = colors.dtype.kind == "f"
    white_levels, headroom = (_FLOAT_WHITE_LEVELS, 1.5) if is_float else (_INTEGER_WHITE_LEVELS, 1)
    nominal_level = next((level for level in white_levels if highlight_level <= level * headroom), np.inf)
    scaled_level = _detect_scaled_8_bit_white(colors)
    if scaled_level and scaled_level <= 1.01 * min(nominal_level, white_levels[-1]):
        return Exposure(scaled_level)
    if not is_multispectral and _is_photograph(colors, median, highlight_level, nominal_level):
        return Exposure(nominal_level)
    return Exposure(median / _TARGET_LINEAR_MEDIAN, is_linear=True)


def _is_photograph(colors: np.ndarray, median: float, highlight_level: float, white: float) -> bool:
    """Return whether `colors` are sRGB-encoded with the level `white`, as opposed to linear.

    Field photographs mostly have a median of 0.3-0.55 and a saturation below 0.52. In linear light, the same
    scenes have a median of 0.1-0.28 and a higher saturation.
    """
    if white == 255:
        return median >= 0.12 * white  # Lower values are reflectance in percent.
    saturation = np.median(1 - colors.min(axis=0) / np.maximum(colors.max(axis=0), 1e-9))
    return highlight_level >= 0.5 * white and median >= (0.3 if saturation > 0.55 else 0.2) * white


def _detect_scaled_8_bit_white(colors: np.ndarray) -> float | None:
    """Return the white level that restores `colors` exactly if they are scaled 8-bit values, else None.

    Most files of a higher bit depth contain 8-bit images multiplied by 16, 256, 257 or 1/255.
    """
    levels = np.unique(colors).astype(float)
    if not 32 <= len(levels) <= 256:
        return None
    gaps = np.diff(levels)
    step = (levels[-1] - levels[0]) / np.round(gaps / np.median(gaps)).sum()
    is_evenly_spaced = np.abs(gaps / step - np.round(gaps / step)).max() < 0.3
    return 255 * step if is_evenly_spaced and 0 <= levels[0] < levels[-1] <= 255.5 * step else None
