"""Sampling of pixels across a mosaic."""

import numpy as np

from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic.source import Chunk, Layout, Source

_WINDOW_SIZE = Size(128, 16)
_WINDOW_COUNTS_PER_AXIS = (6, 24, 64)
"""Grid densities to try in turn. The first can miss a narrow, diagonal field."""
_MIN_SAMPLE_COUNT = 4096
_MAX_FULL_READ_PX = 2**16
_MAX_SAMPLED_FILE_COUNT = 16


def sample_pixels(source: Source) -> np.ndarray:
    """Return unmasked pixels from a regular grid of windows in `source`, as bands × pixels."""
    if source.bounds.area <= _MAX_FULL_READ_PX:
        return _join_samples(
            source, [_select_unmasked(chunk, slice(None)) for chunk in source.scan(source.bounds)]
        )
    files = source.files[:: -(-len(source.files) // _MAX_SAMPLED_FILE_COUNT)]
    for mosaic_window_count in _WINDOW_COUNTS_PER_AXIS:
        window_count = max(round(mosaic_window_count / len(files) ** 0.5), 2)
        samples = _join_samples(
            source, [part for file in files for part in _sample_windows(source, file.box, window_count)]
        )
        if is_colored(samples).sum() >= _MIN_SAMPLE_COUNT:
            break
    return samples


def is_colored(samples: np.ndarray) -> np.ndarray:
    """Return a mask of the finite, non-gray `samples`. A fill value is equal in all bands, or NaN."""
    return (samples[:3] != samples[0]).any(axis=0) & np.isfinite(samples[:3]).all(axis=0)


def _join_samples(source: Source, parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate `parts`, of which there are none if a sparse file omits every sampled block."""
    return np.hstack(parts) if parts else np.empty((source.band_count, 0))


def _sample_windows(source: Source, box: Box, window_count: int) -> list[np.ndarray]:
    """Read `window_count` × `window_count` evenly spaced windows in `box`, as bands × pixels arrays."""
    width, height = _WINDOW_SIZE
    fractions = (np.arange(window_count) + 0.5) / window_count
    tops = (box.top + fractions * max(box.height - height, 0)).astype(int).tolist()
    lefts = (box.left + fractions * max(box.width - width, 0)).astype(int).tolist()
    if source.layout is Layout.TILES:
        windows = (Box(top, left, top + height, left + width) for top in tops for left in lefts)
        return [_select_unmasked(chunk, slice(None)) for chunk in source.scan(*windows)]
    # These layouts decode entire rows, so each strip is read once for all its windows.
    columns = np.add.outer(lefts, np.arange(min(width, box.width))).ravel()
    strips = (Box(top, box.left, top + height, box.right) for top in tops)
    return [_select_unmasked(chunk, columns) for chunk in source.scan(*strips)]


def _select_unmasked(chunk: Chunk, columns: np.ndarray | slice) -> np.ndarray:
    planes = chunk.planes[:, :, columns]
    return planes.reshape(len(planes), -1) if chunk.mask is None else planes[:, chunk.mask[:, columns] > 0]
