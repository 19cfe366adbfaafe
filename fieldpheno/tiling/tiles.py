"""Selection of the tiles of a block on which the fine pass runs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fieldpheno.common.jit import jit_kernel
from fieldpheno.errors import ConfigError
from fieldpheno.geometry.box import Box, Size

STRIDE = 32
"""Blocks and tiles start at multiples of this, so that a pixel's prediction is the same in each of them."""
CONTEXT_STRIDE = 8
"""The size in pixels of one output cell of the coarse pass."""
MAX_TILE_PX = 8192
_CALL_OVERHEAD_CELLS = 60
"""The fixed cost of one network call, as the number of coarse cells that take the same time."""


class Tile(NamedTuple):
    """A network input, `padded`, and the part of its output that is used, `core`."""

    core: Box
    padded: Box


@dataclass(frozen=True)
class Tiling:
    """The size of padded tiles and the overlap of adjacent ones, in pixels."""

    size: Size = Size(1024, 512)  # noqa: RUF009
    overlap: int = 64

    def __post_init__(self) -> None:
        if self.overlap < 0 or min(self.core) < STRIDE or max(self.size) > MAX_TILE_PX:
            raise ConfigError(
                f"Tiles of {self.size.width}x{self.size.height} cannot overlap by {self.overlap}. The width "
                f"and height must exceed the overlap by at least {STRIDE}, and be at most {MAX_TILE_PX} px."
            )

    @property
    def core(self) -> Size:
        return Size(*((length - self.overlap) // STRIDE * STRIDE for length in self.size))

    @property
    def margin(self) -> int:
        return self.overlap // 2 // CONTEXT_STRIDE * CONTEXT_STRIDE


def add_receptive_margin(core: Box, radius_px: int) -> Box:
    """Return the pixels that a fine pass with the receptive radius `radius_px` needs to predict `core`.

    Two strided convolutions center a feature on the first of its 4 pixels, so the field is asymmetric.
    """
    trailing_px = max(radius_px - 3, 0)
    return Box(
        core.top - radius_px, core.left - radius_px, core.bottom + trailing_px, core.right + trailing_px
    ).align_to(CONTEXT_STRIDE)


def trim_to_vegetation(core: Box, vegetation_mask: np.ndarray, margin: int) -> list[Box]:
    """Return disjoint boxes that cover the vegetation in `core` with a small area, `margin` included.

    `vegetation_mask` has one element per coarse cell. Boxes are split recursively at the row or column that
    saves the most area, while the saving exceeds the overhead of another network call.
    """
    padding, boxes = add_receptive_margin(Box(0, 0, 0, 0), margin).width // CONTEXT_STRIDE, []
    pending = [tuple(edge // CONTEXT_STRIDE for edge in (core.top, core.left, core.bottom, core.right))]
    while pending:
        top, left, bottom, right = pending.pop()
        cells = vegetation_mask[top:bottom, left:right]
        # The copies are contiguous, so that only one signature is compiled.
        row, row_cost, first_row, last_row = _find_best_split(cells.copy(), padding)
        if last_row < 0:
            continue
        column, column_cost, first_column, last_column = _find_best_split(cells.T.copy(), padding)
        unsplit_cost = (last_row + 1 - first_row + padding) * (last_column + 1 - first_column + padding)
        if min(row_cost, column_cost) + _CALL_OVERHEAD_CELLS >= unsplit_cost:
            edges = top + first_row, left + first_column, top + last_row + 1, left + last_column + 1
            boxes.append(Box(*(edge * CONTEXT_STRIDE for edge in edges)))
        elif row_cost < column_cost:
            pending += [(top, left, top + row, right), (top + row, left, bottom, right)]
        else:
            pending += [(top, left, bottom, left + column), (top, left + column, bottom, right)]
    return boxes


@jit_kernel
def _find_best_split(cells: np.ndarray, padding: int) -> tuple[int, int, int, int]:
    """Find the row that splits `cells` into the two padded bounding boxes with the smallest total area.

    Return that row, the area, and the first and last non-empty rows. The last is -1 if all are empty.
    """
    height, width = cells.shape
    costs, first_row, last_row = np.zeros(height + 1, np.int64), height, -1
    for is_downward in range(2):
        min_column, max_column, first_step, last_step = width, -1, -1, -1
        for step in range(height):
            row = step if is_downward else height - 1 - step
            for column in range(width):
                if cells[row, column]:
                    min_column, max_column = min(min_column, column), max(max_column, column)
                    first_row, last_row, last_step = min(first_row, row), max(last_row, row), step
                    first_step = step if first_step < 0 else first_step
            if first_step >= 0:
                padded_height = last_step + 1 - first_step + padding
                costs[row + is_downward] += padded_height * (max_column + 1 - min_column + padding)
    best_row = 0
    for row in range(height):
        best_row = row if costs[row] < costs[best_row] else best_row
    return best_row, costs[best_row], first_row, last_row
