"""Reading of TIFF pixels with verification of the Deflate checksum.

GDAL ignores that checksum, so a corrupt block can decode to incorrect pixels without an error.
"""

import os
from collections.abc import Iterator

import deflate
import numpy as np
import rasterio
from rasterio.windows import Window

from fieldpheno.common.jit import jit_kernel
from fieldpheno.geometry.box import Box, Size

_HORIZONTAL_PREDICTOR = "2"
_decoder_agreements: dict[tuple[str, int, int], bool] = {}
"""Whether `_decode_block` agrees with GDAL, by a file's path, size and modification time."""


def read_planes(dataset: rasterio.DatasetReader, box: Box) -> np.ndarray:
    """Return `box` as bands × rows × columns. Corrupt data raises `ValueError` or a rasterio error."""
    structure = dataset.tags(ns="IMAGE_STRUCTURE") if dataset.driver == "GTiff" else {}
    if structure.get("COMPRESSION") == "DEFLATE" and not is_single_strip(dataset):
        is_interleaved = structure.get("INTERLEAVE") == "PIXEL"
        is_8_bit = dataset.dtypes[0] == "uint8" and "NBITS" not in dataset.tags(1, ns="IMAGE_STRUCTURE")
        if is_interleaved and is_8_bit and "SOURCE_COLOR_SPACE" not in structure:
            predictor = structure.get("PREDICTOR")
            if _verify_decoder(dataset, box, predictor):
                return _read_interleaved_planes(dataset, box, predictor)
        # GDAL decodes the other pixel formats. They are inflated here only to verify the checksum.
        for band in [1] if is_interleaved else dataset.indexes:
            for _, content in _iterate_stored_blocks(dataset, box, band):
                if content is not None:
                    _inflate_block(dataset, content)
    return dataset.read(window=to_window(box))


def to_window(box: Box) -> Window:
    return Window(box.left, box.top, box.width, box.height)


def is_single_strip(dataset: rasterio.DatasetReader) -> bool:
    """Detect a TIFF with one large strip, which GDAL exposes as rows where only the first has an offset."""
    first_offset, second_offset = (
        dataset.get_tag_item(f"BLOCK_OFFSET_0_{row}", "TIFF", bidx=1) for row in (0, 1)
    )
    return dataset.block_shapes[0][0] == 1 and bool(first_offset) and not second_offset


def _verify_decoder(dataset: rasterio.DatasetReader, box: Box, predictor: str | None) -> bool:
    """Return whether `_decode_block` reproduces GDAL's pixels on a nonzero block of `dataset`.

    GDAL's metadata is insufficient: for example, it omits the predictor if the compression code is 32946.
    """
    status = os.stat(dataset.name)  # noqa: PTH116
    key = (dataset.name, status.st_size, status.st_mtime_ns)
    if key not in _decoder_agreements:
        for block, content in _iterate_stored_blocks(dataset, box, 1):
            if content is None:
                continue
            expected_box = block & Box(0, 0, *dataset.shape)
            decoded = np.empty((dataset.count, *expected_box.shape), np.uint8)
            _decode_block(dataset, content, predictor, block, expected_box, decoded)
            # A predictor has no effect on zeros or on the last column.
            if decoded[:, :, :-1].any():
                expected = dataset.read(window=to_window(expected_box))
                _decoder_agreements[key] = np.array_equal(decoded, expected)
                break
    return _decoder_agreements.get(key, False)


def _read_interleaved_planes(dataset: rasterio.DatasetReader, box: Box, predictor: str | None) -> np.ndarray:
    planes = np.empty((dataset.count, *box.shape), np.uint8)
    for block, content in _iterate_stored_blocks(dataset, box, 1):
        if content is None:
            planes[:, *(block & box).to_slices(box)] = dataset.read(window=to_window(block & box))
        else:
            _decode_block(dataset, content, predictor, block, box, planes)
    return planes


def _iterate_stored_blocks(
    dataset: rasterio.DatasetReader, box: Box, band: int
) -> Iterator[tuple[Box, bytes | None]]:
    """Yield each tile or strip that intersects `box` with its zlib stream, or None to leave it to GDAL.

    A sparse file omits blocks, and a file with a reversed fill order stores no plain zlib stream.
    """
    height, width = dataset.block_shapes[0]
    bottom, right = box.bottom + -box.bottom % height, box.right + -box.right % width
    aligned = Box(box.top - box.top % height, box.left - box.left % width, bottom, right)
    with open(dataset.name, "rb", buffering=0) as file:  # noqa: PTH123
        for block in aligned.split(Size(width, height)):
            index = f"{block.left // width}_{block.top // height}"
            offset = dataset.get_tag_item(f"BLOCK_OFFSET_{index}", "TIFF", bidx=band)
            size = dataset.get_tag_item(f"BLOCK_SIZE_{index}", "TIFF", bidx=band)
            if offset is None or size is None:
                yield block, None
                continue
            file.seek(int(offset))
            content = file.read(min(int(size), 2 * _compute_block_bytes(dataset) + 2**16))
            has_zlib_header = int.from_bytes(content[:2]) % 31 == 0 and content[:1].hex().endswith("8")
            yield block, content if has_zlib_header else None


def _compute_block_bytes(dataset: rasterio.DatasetReader) -> int:
    height, width = dataset.block_shapes[0]
    return height * width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize


def _inflate_block(dataset: rasterio.DatasetReader, content: bytes) -> bytearray:
    try:
        return deflate.zlib_decompress(content, _compute_block_bytes(dataset))
    except deflate.DeflateError as error:
        raise ValueError("a block fails its checksum") from error


def _decode_block(
    dataset: rasterio.DatasetReader,
    content: bytes,
    predictor: str | None,
    block: Box,
    box: Box,
    planes: np.ndarray,
) -> None:
    """Decode the part of `block` that lies in `box` into `planes`, which cover `box`."""
    values = np.frombuffer(_inflate_block(dataset, content), np.uint8).reshape(-1, block.width, dataset.count)
    part = block & box
    if len(values) < part.bottom - block.top:
        raise ValueError("a block is truncated")
    rows, columns = part.to_slices(block)
    is_differenced = predictor == _HORIZONTAL_PREDICTOR
    _deinterleave_rows(
        values[rows],
        columns.start,
        columns.stop,
        is_differenced,
        planes,
        part.top - box.top,
        part.left - box.left,
    )


@jit_kernel
def _deinterleave_rows(
    values: np.ndarray, start: int, stop: int, is_differenced: bool, planes: np.ndarray, top: int, left: int
) -> None:
    """Copy columns `start` to `stop` of `values` to (`top`, `left`) in `planes`, and undo the predictor."""
    for row in range(len(values)):
        for band in range(len(planes)):
            source, target, total = values[row, start:stop, band], planes[band, top + row, left:], 0
            if is_differenced:
                for column in range(start):
                    total += values[row, column, band]
                for column in range(len(source)):
                    total += source[column]
                    target[column] = total
            else:
                for column in range(len(source)):
                    target[column] = source[column]
