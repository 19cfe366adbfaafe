"""Reading of an orthomosaic as 8-bit RGB on a working grid with square, unmirrored pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from affine import Affine

from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.mosaic.directory import read_directory_metadata
from fieldpheno.mosaic.fill import FILL_LEVELS, find_border_fill, mask_gray_level
from fieldpheno.mosaic.georeferencing import compute_pixel_size_mm, resolve_georeference
from fieldpheno.mosaic.metadata import Metadata, check_size, read_file_metadata
from fieldpheno.mosaic.normalization import Encoding, Patch, detect_encoding
from fieldpheno.mosaic.source import Layout
from fieldpheno.mosaic.strip_cache import StripCache

_PERIOD_PX = 32
"""This many working pixels span an integer number of stored pixels, so resampling is the same in any box."""
_MAX_RESIZE_AREA_PX = 2**23
_RAY_SEGMENT_PX = 1024


@dataclass(frozen=True)
class Mosaic:
    """An orthomosaic. Boxes are in the working grid, unless a name says `stored`."""

    path: Path
    metadata: Metadata
    encoding: Encoding
    stored_georeference: Georeference
    stored_pixel_size_mm: tuple[float, float]
    stored_period: Size = Size(_PERIOD_PX, _PERIOD_PX)  # noqa: RUF009
    """The size in stored pixels of one period of the working grid."""
    strip_cache: StripCache | None = None
    spectral_mosaic: Mosaic | None = None
    """The band files beside a color composite, on their own grid."""

    @property
    def band_names(self) -> tuple[str, ...]:
        return (self.spectral_mosaic or self).encoding.names

    @property
    def bounds(self) -> Box:
        stored = self.metadata.source.bounds
        height, width = (
            stored.height * _PERIOD_PX // self.stored_period.height,
            stored.width * _PERIOD_PX // self.stored_period.width,
        )
        return Box(0, 0, max(height, 1), max(width, 1))

    @property
    def gsd_mm(self) -> float:
        return float(np.sqrt(np.prod(self.stored_pixel_size_mm) * np.prod(self.stored_period))) / _PERIOD_PX

    @property
    def georeference(self) -> Georeference:
        to_stored = Affine.scale(
            self.stored_period.width / _PERIOD_PX, self.stored_period.height / _PERIOD_PX
        )
        if self._is_mirrored:
            to_stored = Affine(1, 0, 0, 0, -1, self.metadata.source.bounds.height) @ to_stored
        return self.stored_georeference.transform_grid(to_stored)

    @property
    def _is_mirrored(self) -> bool:
        return self.stored_georeference.transform.determinant > 0

    @property
    def _padding_px(self) -> int:
        """The margin that upsampling needs in order to interpolate the edge pixels of a box."""
        return _PERIOD_PX if min(self.stored_period) < _PERIOD_PX else 0

    def resample_to(self, finest_mm: float, coarsest_mm: float | None = None) -> Mosaic:
        """Return a copy downsampled to `finest_mm` if finer, or upsampled to `coarsest_mm` if coarser."""
        gsd_mm = min(max(finest_mm, *self.stored_pixel_size_mm), coarsest_mm or np.inf)
        return replace(
            self,
            stored_period=Size(*(round(_PERIOD_PX * gsd_mm / step) for step in self.stored_pixel_size_mm)),
        )

    def attach_strip_cache(self, directory: Path) -> Mosaic:
        """Return a copy with a `strip_cache` in `directory`, which the caller must fill before reading."""
        source = self.metadata.source
        has_mask = self.metadata.has_mask or bool(source.files[0].extra_band_paths)
        strip_cache = StripCache(source, directory, self.metadata.dtype, has_mask)
        return replace(self, strip_cache=strip_cache)

    def to_stored_box(self, box: Box) -> Box:
        """Return the box of stored pixels that reading `box` accesses."""
        return (
            self._scale_to_stored(box.align_to(_PERIOD_PX).expand(self._padding_px))
            & self.metadata.source.bounds
        )

    def read(self, box: Box) -> Patch:
        """Read and resample `box`. Pixels outside the mosaic are invalid."""
        patch = self._read_resampled(box)
        if self.spectral_mosaic is None:
            return patch
        return replace(patch, spectral=self._read_spectral_mosaic(self.spectral_mosaic, box))

    def _read_spectral_mosaic(self, other: Mosaic, box: Box) -> dict[str, np.ndarray]:
        """Return the bands of `other` at the pixels of `box`, with NaN where it has no data."""
        other = other.resample_to(self.gsd_mm)
        to_other = ~other.georeference.transform @ self.georeference.transform
        corners = [to_other @ (x, y) for x in (box.left, box.right) for y in (box.top, box.bottom)]
        other_box = Box.from_points(np.array(corners)).expand(1)
        patch = other.read(other_box)
        # OpenCV maps the centers of pixels.
        to_patch = Affine.translation(-other_box.left - 0.5, -other_box.top - 0.5) @ to_other
        matrix = np.reshape((to_patch @ Affine.translation(box.left + 0.5, box.top + 0.5))[:6], (2, 3))
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return {
            name: cv2.warpAffine(
                band if patch.valid is None else np.where(patch.valid, band, np.float32(np.nan)),
                matrix,
                box.shape[::-1],
                flags=flags,
            )
            for name, band in patch.spectral.items()
        }

    def _read_resampled(self, box: Box) -> Patch:
        if self.stored_period == (_PERIOD_PX, _PERIOD_PX):
            return self._read_stored(box)
        rgb, valid, spectral = np.empty((*box.shape, 3), np.uint8), np.empty(box.shape, bool), {}
        for part in box.align_to(_PERIOD_PX).split(self._choose_part_size(box.align_to(_PERIOD_PX))):
            padded_part = part.expand(self._padding_px)
            patch = _resize_patch(self._read_stored(padded_part), padded_part)
            source_slices, target_slices = (part & box).to_slices(padded_part), (part & box).to_slices(box)
            rgb[target_slices], valid[target_slices] = (
                patch.rgb[source_slices],
                True if patch.valid is None else patch.valid[source_slices],
            )
            for name, values in patch.spectral.items():
                if name not in spectral:
                    spectral[name] = np.empty(box.shape, np.float32)
                spectral[name][target_slices] = values[source_slices]
        return Patch(rgb, None if valid.all() else valid, spectral)

    def _choose_part_size(self, box: Box) -> Size:
        """Return the part size for `box` that minimizes decoding: square for tiles, and wide for strips."""
        period_count = max(
            _MAX_RESIZE_AREA_PX // max(self.stored_period.width * self.stored_period.height, _PERIOD_PX**2), 1
        )
        is_square = self.strip_cache or self.metadata.source.layout is Layout.TILES
        column_count = max(
            min(box.width // _PERIOD_PX, int(period_count**0.5) if is_square else period_count), 1
        )
        return Size(column_count * _PERIOD_PX, period_count // column_count * _PERIOD_PX)

    def _scale_to_stored(self, box: Box) -> Box:
        top, bottom = (row * self.stored_period.height // _PERIOD_PX for row in (box.top, box.bottom))
        left, right = (column * self.stored_period.width // _PERIOD_PX for column in (box.left, box.right))
        height = self.metadata.source.bounds.height
        return (
            Box(height - bottom, left, height - top, right)
            if self._is_mirrored
            else Box(top, left, bottom, right)
        )

    def _read_stored(self, box: Box) -> Patch:
        stored, source = self._scale_to_stored(box), self.metadata.source
        patch = self.encoding.decode(stored, (self.strip_cache or source).scan(stored & source.bounds))
        if not self.metadata.has_mask and (self.encoding.palette or "alpha" not in self.encoding.names):
            patch = self._mask_border_fill(patch, stored)
        if not self._is_mirrored:
            return patch
        spectral = {name: values[::-1].copy() for name, values in patch.spectral.items()}
        return Patch(
            patch.rgb[::-1].copy(), None if patch.valid is None else patch.valid[::-1].copy(), spectral
        )

    def _mask_border_fill(self, patch: Patch, stored: Box) -> Patch:
        """Return `patch`, which covers `stored`, with undeclared white or black borders marked invalid."""
        bounds, is_lossy = self.metadata.source.bounds, self.encoding.is_lossy
        for level in FILL_LEVELS:
            if level == self.encoding.nodata_level or patch.is_empty:
                continue
            is_ray_outside = partial(self._is_ray_outside, level)
            fill = find_border_fill(patch.rgb, patch.valid, level, is_lossy, stored, bounds, is_ray_outside)
            if fill is not None and fill.any():
                patch = replace(patch, valid=~fill if patch.valid is None else patch.valid & ~fill)
        return patch

    def _is_ray_outside(self, level: int, ray: Box) -> bool:
        """Return whether every stored pixel of `ray` is invalid or has the gray `level`."""
        source = self.metadata.source
        if self.strip_cache and source.layout is Layout.STREAM:
            chunks = self.strip_cache.scan(ray)
        else:
            # Reading ends at the first segment that has another color.
            width = _RAY_SEGMENT_PX if source.layout is Layout.TILES else ray.width
            chunks = source.scan(*ray.split(Size(width, _RAY_SEGMENT_PX)))
        for chunk in chunks:
            patch = self.encoding.decode(chunk.box, [chunk])
            is_imaged = mask_gray_level(patch.rgb, level, self.encoding.is_lossy) == 0
            if (is_imaged if patch.valid is None else is_imaged & patch.valid).any():
                return False
        return True


def _resize_patch(patch: Patch, box: Box) -> Patch:
    """Resize `patch` to `box`. Upsampling is bicubic for RGB, and nearest-neighbor for the other arrays."""
    if patch.is_empty:
        spectral = {name: np.zeros(box.shape, np.float32) for name in patch.spectral}
        return Patch(np.zeros((*box.shape, 3), np.uint8), np.zeros(box.shape, bool), spectral)
    is_upsampled = box.area > Box.from_image(patch.rgb).area

    def resize_image(image: np.ndarray, upsampling_method: int = cv2.INTER_NEAREST_EXACT) -> np.ndarray:
        method = upsampling_method if is_upsampled else cv2.INTER_AREA
        return cv2.resize(image, (box.width, box.height), interpolation=method)

    valid = None if patch.valid is None else resize_image(patch.valid * np.uint8(255)) == 255
    spectral = {name: resize_image(band) for name, band in patch.spectral.items()}
    return Patch(resize_image(patch.rgb, cv2.INTER_CUBIC), valid, spectral)


def read_metadata(path: Path) -> Metadata:
    """Read the metadata of the mosaic file or directory `path`, and check its size."""
    metadata = read_directory_metadata(path) if path.is_dir() else read_file_metadata(path)
    check_size(path, metadata.source.bounds)
    return metadata


def open_mosaic(path: str | Path, bands: Sequence[str] | None = None, gsd_mm: float | None = None) -> Mosaic:
    """Open the mosaic file or directory `path`. `bands` and `gsd_mm` supply undeclared metadata."""
    path = Path(path)
    metadata = read_metadata(path)
    mosaic = _create_mosaic(path, metadata, bands.split(",") if isinstance(bands, str) else bands, gsd_mm)
    if metadata.band_files is None or "nir" in mosaic.band_names:
        return mosaic
    return replace(mosaic, spectral_mosaic=_create_mosaic(path, metadata.band_files, None, gsd_mm))


def _create_mosaic(
    path: Path, metadata: Metadata, bands: Sequence[str] | None, gsd_mm: float | None
) -> Mosaic:
    bounds = metadata.source.bounds
    if metadata.source.layout is not Layout.STREAM:
        # Read the last pixel, so that a truncated file fails now instead of at the end of the run.
        list(metadata.source.scan(Box(bounds.bottom - 1, bounds.right - 1, bounds.bottom, bounds.right)))
    encoding = detect_encoding(path, metadata, bands)
    georeference = resolve_georeference(path, bounds, metadata.transform, metadata.crs, gsd_mm)
    steps_mm = compute_pixel_size_mm(path, georeference, bounds)
    return Mosaic(path.absolute(), metadata, encoding, georeference, steps_mm).resample_to(0)
