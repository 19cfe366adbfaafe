"""Chunked reading of a mosaic's stored values, from one file or a directory of files."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio.enums import Interleaving, MaskFlags

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic.deflate_reader import read_planes, to_window
from fieldpheno.mosaic.gdal_io import open_raster, translate_decoding_errors

_CHUNK_PX = 2**20
"""Small enough for a chunk to stay in the CPU cache between decoding and interleaving."""
_MAX_ALIGNED_VRT_WIDTH_PX = 2**14
"""A VRT's block size is nominal. Aligning rows wider than this to it would only cost memory."""


class Layout(Enum):
    """The storage order of a file, which determines the cost of random access."""

    TILES = auto()
    STRIPS = auto()
    """Reading one pixel decodes its entire row."""
    STREAM = auto()
    """Reading one pixel decodes all preceding pixels."""


class SourceFile(NamedTuple):
    path: Path
    box: Box
    extra_band_paths: tuple[Path, ...] = ()
    """The files of the bands after the first, if each band is a separate file."""


class Chunk(NamedTuple):
    box: Box
    planes: np.ndarray
    """Bands × rows × columns."""
    mask: np.ndarray | None
    """The file's mask band or `.msk` sidecar file: zero for invalid pixels."""


@dataclass(frozen=True)
class Source:
    files: tuple[SourceFile, ...]
    bounds: Box
    layout: Layout
    band_count: int

    def scan(self, *boxes: Box) -> Iterator[Chunk]:
        """Yield the stored parts of `boxes` in chunks of a few rows, opening each file once.

        The tiles that a sparse file omits are skipped.
        """
        for file in self.files:
            parts = [part for box in boxes if (part := box & file.box).area]
            if not parts:
                continue
            # Handles are not cached: they are not thread-safe, and an open one locks the file on Windows.
            with ExitStack() as stack:
                paths = (file.path, *file.extra_band_paths)
                datasets = [stack.enter_context(open_raster(path)) for path in paths]
                for box in (box for part in parts for box in _split_into_chunks(part, file.box, datasets[0])):
                    if file.extra_band_paths:
                        yield Chunk(box, *_read_band_files(datasets, box, file.box))
                        continue
                    is_tiled = self.layout is Layout.TILES and datasets[0].driver == "GTiff"
                    for stored_box in _find_stored_boxes(datasets[0], box, file.box) if is_tiled else [box]:
                        yield Chunk(stored_box, *_read_box(datasets[0], stored_box, file.box))


def _split_into_chunks(part: Box, file_box: Box, dataset: rasterio.DatasetReader) -> Iterator[Box]:
    """Split `part` at row boundaries of the stored blocks of `dataset`, so that each is decoded once."""
    is_wide_vrt = dataset.driver == "VRT" and part.width > _MAX_ALIGNED_VRT_WIDTH_PX
    row_step = 1 if is_wide_vrt else dataset.block_shapes[0][0]
    height = max(_CHUNK_PX // part.width // row_step, 1) * row_step
    aligned = Box(part.top - (part.top - file_box.top) % height, part.left, part.bottom, part.right)
    return (box & part for box in aligned.split(Size(part.width, height)))


def _find_stored_boxes(dataset: rasterio.DatasetReader, box: Box, file_box: Box) -> list[Box]:
    """Return `box`, or its parts in the stored tiles if the sparse TIFF `dataset` omits some."""
    (height, width), (rows, columns) = dataset.block_shapes[0], box.to_slices(file_box)
    if width >= dataset.width:
        return [box]
    bands = [1] if dataset.interleaving is Interleaving.pixel else dataset.indexes
    tile_rows = range(rows.start // height, (rows.stop - 1) // height + 1)
    tile_columns = range(columns.start // width, (columns.stop - 1) // width + 1)
    origins = [
        (file_box.top + row * height, file_box.left + column * width)
        for row in tile_rows
        for column in tile_columns
        if any(dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=band) for band in bands)
    ]
    if len(origins) == len(tile_rows) * len(tile_columns):
        return [box]
    return [box & Box(top, left, top + height, left + width) for top, left in origins]


def _read_band_files(
    datasets: list[rasterio.DatasetReader], box: Box, file_box: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first plane of each of `datasets`, and the intersection of their masks and alpha bands."""
    bands, valid = [], np.ones(box.shape, bool)
    for dataset in datasets:
        (band, *alpha), mask = _read_box(dataset, box, file_box)
        bands.append(band)
        for plane in alpha if mask is None else [*alpha, mask]:
            valid &= plane > 0
        # The encoding applies only the first file's nodata value.
        if dataset.nodata not in (None, datasets[0].nodata):
            valid &= band != dataset.nodata
    return np.stack(bands), valid


def _read_box(
    dataset: rasterio.DatasetReader, box: Box, file_box: Box
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the planes and the mask of `box` from `dataset`, which occupies `file_box` in the mosaic."""
    rows, columns = box.to_slices(file_box)
    local_box = Box(rows.start, columns.start, rows.stop, columns.stop)
    try:
        with translate_decoding_errors():
            planes = read_planes(dataset, local_box)
            return planes, dataset.read_masks(1, window=to_window(local_box)) if has_mask(dataset) else None
    except ValueError as error:
        raise MosaicError(
            f"{dataset.name} is corrupt or truncated within rows {local_box.top}-{local_box.bottom - 1}, "
            f"columns {local_box.left}-{local_box.right - 1} ({error}). Copy or export it again."
        ) from error


def has_mask(dataset: rasterio.DatasetReader) -> bool:
    """Return whether `dataset` stores a mask, as opposed to one that GDAL derives from alpha or nodata."""
    return dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
