"""Small images of the mosaic around features, with the features' outlines."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.mosaic.source import Chunk
from fieldpheno.reporting.charts import encode_jpeg_uri, format_svg_path

THUMBNAIL_SIZE_PX = 240
_MIN_WINDOW_SIZE_PX, _MAX_WINDOW_SIZE_PX = 48, 8000
_MAX_SAMPLE_SIZE_PX = 1000
"""A larger window is subsampled while it is read."""
_WINDOW_TO_OUTLINE_RATIO = 1.4
_NODATA_LEVEL = np.uint8(230)


@dataclass(frozen=True)
class Thumbnail:
    image_uri: str
    outline_svg_path: str
    part_svg_paths: list[str]


def render_thumbnails(
    mosaic: Mosaic, features: Sequence[Sequence[shapely.Geometry]]
) -> list[Thumbnail | None]:
    """Return a thumbnail for each of `features`, or None for one that is outside `mosaic`.

    A feature is its outline followed by its parts, in map coordinates.
    """
    pixel_features = [
        shapely.transform(
            shapes, lambda x, y: mosaic.stored_georeference.to_grid(x, y)[::-1], interleaved=False
        )
        for shapes in features
    ]
    windows = [_compute_window(shapes[0], mosaic) for shapes in pixel_features]
    samples: dict[Box, list[Chunk]] = {window: [] for window in windows}
    # One pass from top to bottom, since a JPEG or PNG can only be read sequentially.
    source = mosaic.metadata.source
    for chunk in source.scan(*sorted(window & source.bounds for window in samples)):
        for window, chunks in samples.items():
            if chunk.box & window == chunk.box and (sample := _subsample_chunk(chunk, window)).box.area:
                chunks.append(sample)

    thumbnails: list[Thumbnail | None] = []
    for shapes, window in zip(pixel_features, windows, strict=True):
        if not samples[window]:
            thumbnails.append(None)
            continue
        box = _to_sample_box(window, window)
        patch = mosaic.encoding.decode(box, samples[window])
        rgb = patch.rgb if patch.valid is None else np.where(patch.valid[..., None], patch.rgb, _NODATA_LEVEL)
        interpolation = cv2.INTER_AREA if box.width > THUMBNAIL_SIZE_PX else cv2.INTER_CUBIC
        image = cv2.resize(rgb, (THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX), interpolation=interpolation)
        outline, *parts = (format_svg_path(_project_to_thumbnail(shape, window)) for shape in shapes)
        thumbnails.append(Thumbnail(encode_jpeg_uri(image), outline, parts))
    return thumbnails


def _compute_window(outline: shapely.Geometry | None, mosaic: Mosaic) -> Box:
    """Return a box of stored pixels that contains `outline` with a margin, and is square in meters."""
    if outline is None or outline.is_empty:
        return Box(0, 0, 0, 0)
    low, high = np.reshape(outline.bounds, (2, 2))
    size_mm = _WINDOW_TO_OUTLINE_RATIO * ((high - low) * mosaic.stored_pixel_size_mm).max()
    size_mm = np.clip(size_mm, _MIN_WINDOW_SIZE_PX * mosaic.gsd_mm, _MAX_WINDOW_SIZE_PX * mosaic.gsd_mm)
    size_px = size_mm / np.array(mosaic.stored_pixel_size_mm)
    left, top, right, bottom = (
        round(edge / 2) for edge in (*(low + high - size_px), *(low + high + size_px))
    )
    return Box(top, left, bottom, right)


def _compute_stride(window: Box) -> int:
    return 1 + max(window.shape) // _MAX_SAMPLE_SIZE_PX


def _to_sample_box(box: Box, window: Box) -> Box:
    """Return the indices of those samples of `window` that lie in `box`."""
    offsets = box.top - window.top, box.left - window.left, box.bottom - window.top, box.right - window.left
    return Box(*(-(-offset // _compute_stride(window)) for offset in offsets))


def _subsample_chunk(chunk: Chunk, window: Box) -> Chunk:
    stride = _compute_stride(window)
    index = np.s_[
        ...,
        (window.top - chunk.box.top) % stride :: stride,
        (window.left - chunk.box.left) % stride :: stride,
    ]
    mask = None if chunk.mask is None else chunk.mask[index].copy()
    return Chunk(_to_sample_box(chunk.box, window), chunk.planes[index].copy(), mask)


def _project_to_thumbnail(shape: shapely.Geometry, window: Box) -> shapely.Geometry:
    scale = THUMBNAIL_SIZE_PX / np.array([window.width, window.height])
    return shapely.transform(shape, lambda points: (points - (window.left, window.top)) * scale)
