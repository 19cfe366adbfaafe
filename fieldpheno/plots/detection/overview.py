"""Reading of a downsampled mosaic and its vegetation index."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from affine import Affine

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.mosaic.reader import Mosaic, open_mosaic, read_metadata

_FINEST_GSD_MM = 20
_COARSEST_GSD_MM = 150
"""Resolves single-row plots. It is exceeded only to stay within `_MAX_AREA_PX`."""
_PREFERRED_AREA_PX = 1_500_000
_MAX_AREA_PX = 32_000_000
_PLACEHOLDER_BANDS = ("blue", "green", "red", "rededge", "nir")


@dataclass(frozen=True)
class Overview:
    """A part of a mosaic, at a resolution that shows plots but not necessarily plants."""

    rgb: np.ndarray
    vegetation: np.ndarray
    """A normalized difference that is higher for plants than for soil, and NaN without data."""
    georeference: Georeference
    pixel_size_m: float


def open_any_mosaic(
    path: Path, bands: str | Sequence[str] | None, gsd_mm: float | None
) -> tuple[Mosaic, bool]:
    """Open `path` even if its bands are unidentified, and return whether its band names are real."""
    try:
        return open_mosaic(path, bands, gsd_mm), True
    except MosaicError:
        interpretations = read_metadata(path).interpretations
        alpha_names = ("alpha",) * (interpretations[-1] == "alpha")
        band_count = len(interpretations) - len(alpha_names)
        if bands or band_count < 4:
            raise
    names = _PLACEHOLDER_BANDS[-band_count:] + ("other",) * (band_count - len(_PLACEHOLDER_BANDS))
    return open_mosaic(path, names + alpha_names, gsd_mm), False


def read_overview(mosaic: Mosaic, has_band_names: bool, area: np.ndarray | None) -> Overview | None:
    """Read all of `mosaic`, or the bounding box of the map points `area`. Return None if that is empty."""

    def find_box(mosaic: Mosaic) -> Box:
        if area is None:
            return mosaic.bounds
        rows, columns = mosaic.georeference.to_grid(*area.T)
        return Box(int(rows.min()), int(columns.min()), int(rows.max()), int(columns.max())) & mosaic.bounds

    area_mm2 = find_box(mosaic).area * mosaic.gsd_mm**2
    gsd_mm = np.clip(np.sqrt(area_mm2 / _PREFERRED_AREA_PX), _FINEST_GSD_MM, _COARSEST_GSD_MM)
    mosaic = mosaic.resample_to(max(gsd_mm, np.sqrt(area_mm2 / _MAX_AREA_PX)))
    if not (box := find_box(mosaic)).area:
        return None
    patch = mosaic.read(box)
    if "nir" not in patch.spectral:
        high, low = patch.rgb[..., 1].astype(np.float32), patch.rgb[..., ::2].mean(axis=2, dtype=np.float32)
    elif has_band_names:
        high, low = patch.get_band("nir"), patch.get_band("red")
    else:
        # In any band order, the brightest band of a plant is near-infrared, and the darkest is red or blue.
        planes = list(patch.spectral.values())
        high, low = np.max(planes, axis=0), np.min(planes, axis=0)
    vegetation = np.clip((high - low) / np.maximum(high + low, np.float32(1e-6)), -1, 1)
    if patch.valid is not None:
        vegetation[~patch.valid] = np.nan
    georeference = mosaic.georeference.transform_grid(Affine.translation(box.left, box.top))
    return Overview(patch.rgb, vegetation, georeference, mosaic.gsd_mm / 1000)
