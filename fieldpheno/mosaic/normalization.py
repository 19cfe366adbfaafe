"""Conversion of stored values to 8-bit RGB, calibrated bands and the validity that the file declares."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.bands import OTHER, RGB, identify_bands
from fieldpheno.mosaic.exposure import Exposure, convert_to_srgb, estimate_exposure
from fieldpheno.mosaic.fill import find_declared_fill
from fieldpheno.mosaic.metadata import Metadata
from fieldpheno.mosaic.sampling import is_colored, sample_pixels
from fieldpheno.mosaic.source import Chunk, Layout

logger = logging.getLogger(__name__)

_NON_DATA_BANDS = ("alpha", OTHER)
_BLUE_PER_RED = 0.7
"""The approximate ratio for both soil and leaves, used to synthesize a missing blue band."""


@dataclass(frozen=True)
class Patch:
    """The decoded pixels of one box."""

    rgb: np.ndarray
    """8-bit sRGB, rows × columns × 3."""
    valid: np.ndarray | None
    """Where all visible bands have data. None if all pixels are valid."""
    spectral: dict[str, np.ndarray] = field(default_factory=dict)
    """The calibrated values of every named band if the mosaic has nir, with NaN for a band's nodata."""

    @property
    def has_blue(self) -> bool:
        """Whether the mosaic has a blue band. A mosaic without one always has nir."""
        return not self.spectral or "blue" in self.spectral

    @property
    def is_empty(self) -> bool:
        return self.valid is not None and not self.valid.any()

    def get_band(self, name: str) -> np.ndarray:
        """Return the calibrated band `name` as float32. It exists only in a mosaic with nir."""
        return self.spectral[name]


@dataclass(frozen=True)
class Encoding:
    """The band names of a mosaic, and the stored values of white, full opacity and nodata."""

    names: tuple[str, ...]
    white: float = 255
    is_linear: bool = False
    """True if the values are proportional to radiance, so that display requires the sRGB transfer curve."""
    opaque: float = 255
    nodata: float | None = None
    is_lossy: bool = False
    calibrations: tuple[tuple[float, float], ...] = ()
    palette: tuple[tuple[int, ...], ...] | None = None

    def decode(self, box: Box, chunks: Iterable[Chunk]) -> Patch:
        """Assemble `chunks` into `box`. Uncovered pixels are invalid, and valid ones take precedence."""
        rgb, valid = np.zeros((*box.shape, 3), np.uint8), np.zeros(box.shape, bool)
        spectral_names = [name for name in self.names if name not in _NON_DATA_BANDS and "nir" in self.names]
        spectral: dict[str, np.ndarray] = {name: np.zeros(box.shape, np.float32) for name in spectral_names}
        for part, planes, mask in chunks:
            if self.palette:
                planes = np.array(self.palette, np.uint8).T.take(planes[0], axis=1, mode="clip")
            slices, is_declared_valid = part.to_slices(box), self._compute_declared_validity(planes, mask)
            is_new: np.ndarray | bool = True
            if valid[slices].any():
                colors = cv2.merge(self._convert_to_rgb_planes(planes))
                is_new = ~valid[slices] | _is_blank(rgb[slices])
                is_new &= is_declared_valid
                np.copyto(rgb[slices], colors, where=is_new[..., None])
                valid[slices] |= is_new
            else:
                cv2.merge(self._convert_to_rgb_planes(planes), rgb[slices])
                valid[slices] = is_declared_valid
            for name, values in spectral.items():
                np.copyto(values[slices], self._calibrate_band(planes, name), where=is_new)
        if self.nodata_level is not None:
            fill = find_declared_fill(rgb, valid, self.nodata_level, self.is_lossy)
            if fill is not None:
                valid &= ~fill
        return Patch(rgb, None if valid.all() else valid, spectral)

    @property
    def nodata_level(self) -> int | None:
        """The 8-bit level of a photograph's black or white nodata, which shadows and highlights also have."""
        if self.nodata is None or not self._is_photograph:
            return None
        if self.nodata == 0:
            return 0
        return 255 if 0.99 <= self.nodata / self.white <= 1.01 else None

    @property
    def _is_photograph(self) -> bool:
        return not self.is_linear and "nir" not in self.names

    def _compute_declared_validity(self, planes: np.ndarray, mask: np.ndarray | None) -> np.ndarray | bool:
        """Return the validity of `planes` according to `mask`, the alpha band and the nodata value."""
        conditions = [] if mask is None else [mask > 0]
        if "alpha" in self.names:
            # An integer threshold avoids converting an integer band to float.
            threshold = self.opaque / 2 if planes.dtype.kind == "f" else int(self.opaque // 2)
            conditions.append(planes[self.names.index("alpha")] > threshold)
        colors = [planes[self.names.index(name)] for name in RGB if name in self.names]
        if planes.dtype.kind == "f":
            conditions += map(np.isfinite, colors)
        if (nodata := self._cast_nodata(planes.dtype)) is not None and self.nodata_level is None:
            has_data = [plane != nodata for plane in colors]
            # One band of a valid pixel in a photograph can have any value between black and white.
            is_in_range = self._is_photograph and 0 <= nodata <= 1.5 * self.white
            conditions += [np.logical_or.reduce(has_data)] if is_in_range else has_data
        for condition in conditions[1:]:
            conditions[0] &= condition
        return conditions[0] if conditions else True

    def _cast_nodata(self, dtype: np.dtype) -> float | None:
        """Return `nodata` as a Python number, or None if no finite value of `dtype` can equal it."""
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        if self.nodata is None or not float(limits.min) <= self.nodata <= float(limits.max):
            return None
        return self.nodata if dtype.kind == "f" else int(self.nodata)

    def _calibrate_band(self, planes: np.ndarray, name: str) -> np.ndarray:
        plane, (scale, offset) = planes[self.names.index(name)], self.calibrations[self.names.index(name)]
        has_data = np.isfinite(plane)
        if (nodata := self._cast_nodata(plane.dtype)) is not None:
            has_data &= plane != nodata
        values = np.where(has_data, plane, np.float32(np.nan))
        return values if (scale, offset) == (1, 0) else values * np.float32(scale) + offset

    def _convert_to_rgb_planes(self, planes: np.ndarray) -> list[np.ndarray]:
        stored = [planes[self.names.index(name)] for name in RGB if name in self.names]
        red, green, *blue = (convert_to_srgb(plane, Exposure(self.white, self.is_linear)) for plane in stored)
        is_constant = (stored[0] == stored[1]) if self.is_linear or not blue else False
        if not blue:
            blue = [np.where(is_constant & (red == 255), red, cv2.convertScaleAbs(red, alpha=_BLUE_PER_RED))]
        if self.is_linear:
            # Fill is equal in all bands. A surface that only the exposure clips must not be mistaken for it.
            red = np.where(is_constant, red, np.minimum(red, 254))
        return [red, green, *blue]


def _is_blank(rgb: np.ndarray) -> np.ndarray:
    return (rgb.max(axis=2) == 0) | (rgb.min(axis=2) == 255)


def detect_encoding(path: Path, metadata: Metadata, bands: Sequence[str] | None) -> Encoding:
    """Determine the encoding from `metadata`, the explicit names `bands` and a sample of the pixels."""
    if metadata.palette:
        return Encoding((*RGB, "alpha"), palette=metadata.palette)
    # Sampling a JPEG or PNG decodes the entire file, and its 8-bit encoding is unambiguous.
    is_rgb_stream = metadata.source.layout is Layout.STREAM and metadata.interpretations in (
        RGB,
        (*RGB, "alpha"),
    )
    samples = None if is_rgb_stream and metadata.dtype == np.uint8 else sample_pixels(metadata.source)
    names = identify_bands(path, metadata, samples, bands)
    encoding = Encoding(
        names, nodata=metadata.nodata, is_lossy=metadata.is_lossy, calibrations=metadata.calibrations
    )
    if samples is None:
        return encoding
    if is_colored(samples).any():
        samples = samples[:, is_colored(samples)]
    else:
        logger.warning("%s appears to be empty or grayscale, so the result may contain no plants.", path)
    if "alpha" in names:
        alpha = samples[names.index("alpha")]
        encoding = replace(encoding, opaque=float(np.nanmax(alpha, initial=0)))
        samples = samples[:, alpha > encoding.opaque / 2]
    if metadata.dtype == np.uint8:
        return encoding
    colors = samples[[names.index(name) for name in RGB if name in names]]
    is_data = np.isfinite(colors) & (colors != metadata.nodata)
    white, is_linear = estimate_exposure(colors[:, is_data.all(axis=0)], "nir" in names)
    return replace(encoding, white=white, is_linear=is_linear)
