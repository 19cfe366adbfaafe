"""Partition of a mosaic into blocks: the unit of scheduling, of memory use and of resumption."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from fieldpheno.geometry.box import Box, Size

MAX_BLOCK_SIZE = Size(3840, 3584)
"""A multiple of both the default tile core and the 256 px tiles of most GeoTIFF files.

Larger blocks would spend less time on reading and clustering their halos, but use more memory.
"""
_MIN_BLOCK_AREA_PX = 2**20


@dataclass(frozen=True)
class Blocks:
    """The partition of `bounds` into blocks of at most `size`, iterated in row-major order."""

    bounds: Box
    size: Size

    def __iter__(self) -> Iterator[Box]:
        return self.bounds.split(self.size)

    def __len__(self) -> int:
        return ceil(self.bounds.width / self.size.width) * ceil(self.bounds.height / self.size.height)

    def find_neighbor_blocks(self, block: Box, distance: int) -> list[Box]:
        """Return the blocks with a pixel within `distance` pixels of `block`, including `block`."""
        window, (width, height) = block.expand(distance) & self.bounds, self.size
        return [
            Box(top, left, top + height, left + width) & self.bounds
            for top in range(window.top - window.top % height, window.bottom, height)
            for left in range(window.left - window.left % width, window.right, width)
        ]


def choose_block_size(bounds: Box, tile_size: Size, worker_count: int) -> Size:
    """Return the largest multiple of `tile_size` within `MAX_BLOCK_SIZE`, reduced to balance the load."""
    full_size = Size(
        *(
            max(limit - limit % length, length)
            for limit, length in zip(MAX_BLOCK_SIZE, tile_size, strict=True)
        )
    )
    if (bounds.width // full_size.width) * (bounds.height // full_size.height) >= 2 * worker_count:
        return full_size
    tile_column_count = ceil(bounds.width / tile_size.width)
    tile_row_count = ceil(bounds.height / tile_size.height)
    column_count, row_count = ceil(bounds.width / full_size.width), ceil(bounds.height / full_size.height)
    while True:
        size = Size(
            ceil(tile_column_count / column_count) * tile_size.width,
            ceil(tile_row_count / row_count) * tile_size.height,
        )
        can_reduce_width, can_reduce_height = size.width > tile_size.width, size.height > tile_size.height
        has_enough_blocks = len(Blocks(bounds, size)) >= worker_count
        has_min_area = (
            min(size.width, bounds.width) * min(size.height, bounds.height) < 2 * _MIN_BLOCK_AREA_PX
        )
        if has_enough_blocks or has_min_area or not (can_reduce_width or can_reduce_height):
            return size
        if can_reduce_width and (size.width > size.height or not can_reduce_height):
            column_count += 1
        else:
            row_count += 1
