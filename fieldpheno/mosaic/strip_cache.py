"""A disk cache of decoded rows, which gives random access to striped and sequential files.

A strip spans the mosaic's width. Reading a striped file block by block would decode each row once per block
column, and keeping full rows in memory would take memory proportional to the mosaic's width.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldpheno.common.files import write_atomically
from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic.source import Chunk, Layout, Source

_STRIP_HEIGHT_PX = 512
_TILE_SIZE = Size(512, 1024)


@dataclass(frozen=True)
class StripCache:
    """One uncompressed file per strip, which stores tiles from left to right, each in row-major order."""

    source: Source
    directory: Path
    dtype: np.dtype
    has_mask: bool

    def find_strips(self, box: Box) -> list[Box]:
        """Return the strips that must be cached before `box` is scanned."""
        bounds = self.source.bounds
        if self.source.layout is Layout.STREAM:
            return [bounds]
        rows = (
            Box(box.align_to(_STRIP_HEIGHT_PX).top, 0, box.align_to(_STRIP_HEIGHT_PX).bottom, bounds.right)
            & bounds
        )
        return list(rows.split(Size(bounds.width, _STRIP_HEIGHT_PX)))

    def get_strip_path(self, strip: Box) -> Path:
        return self.directory / f"{strip.top}.rows"

    def cache_strip(self, strip: Box) -> None:
        """Decode `strip` into its cache file, unless that file exists."""
        if self.get_strip_path(strip).exists():
            return
        with (
            write_atomically(self.get_strip_path(strip), is_durable=False) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            for box, planes, mask in self.source.scan(strip):
                if mask is not None:
                    planes = np.concatenate([planes, [mask > 0]], dtype=self.dtype)
                for tile in box.split(Size(_TILE_SIZE.width, box.height)):
                    file.seek(self._compute_byte_offset(strip, tile))
                    file.write(planes[:, *tile.to_slices(box)].transpose(1, 0, 2).copy().data)

    def retain_strips(self, strips: Iterable[Box]) -> None:
        """Delete the cache files of all strips except `strips`."""
        for path in set(self.directory.glob("*.rows")) - set(map(self.get_strip_path, strips)):
            path.unlink()

    def scan(self, box: Box) -> Iterator[Chunk]:
        """Yield the chunks of `box` from the cache files."""
        for strip in self.find_strips(box):
            rows = box & strip
            aligned_rows = Box(
                rows.top,
                rows.align_to(_TILE_SIZE.width).left,
                rows.bottom,
                rows.align_to(_TILE_SIZE.width).right,
            )
            with self.get_strip_path(strip).open("rb") as file:
                for tile in (aligned_rows & strip).split(_TILE_SIZE):
                    file.seek(self._compute_byte_offset(strip, tile))
                    stored = np.fromfile(file, self.dtype, tile.area * self._plane_count)
                    planes = stored.reshape(tile.height, self._plane_count, tile.width).transpose(1, 0, 2)
                    planes = planes[:, *(tile & box).to_slices(tile)]
                    mask = planes[-1] if self.has_mask else None
                    yield Chunk(tile & box, planes[: self.source.band_count], mask)

    @property
    def _plane_count(self) -> int:
        return self.source.band_count + self.has_mask

    def _compute_byte_offset(self, strip: Box, tile: Box) -> int:
        pixel_offset = tile.left * strip.height + (tile.top - strip.top) * tile.width
        return pixel_offset * self._plane_count * self.dtype.itemsize
