"""Lookup of votes by pixel position."""

from typing import NamedTuple

import numpy as np

from fieldpheno.common.jit import jit_helper, jit_inline, jit_kernel
from fieldpheno.segmentation.votes import CELL

_CELL = np.uint64(CELL)
EDGE_NEIGHBOR_COUNT, NEIGHBOR_COUNT = 4, 8
_NEIGHBOR_OFFSETS = np.array([(-1, 0), (0, -1), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])
"""By direction: the edge neighbors, and then the diagonal ones."""


class CellIndex(NamedTuple):
    """A dense grid of cells whose first element is at pixel (`top`, `left`)."""

    grid: np.ndarray
    """The index of each cell's vote plus one, or 0. It is padded with one empty cell on every side."""
    top: int
    left: int


def index_cells(votes: np.ndarray) -> CellIndex:
    """Return the cell index of `votes`."""
    top, left, height, width = _compute_extent(votes) if len(votes) else (0, 0, 1, 1)
    cell_index = CellIndex(np.zeros((height, width), np.int32), top, left)
    _fill_grid(cell_index, votes)
    return cell_index


@jit_helper
def compute_position_key[Positions: (int, np.ndarray)](rows: Positions, columns: Positions) -> Positions:
    """Return a unique key per pixel that increases in row-major order. Array arguments must be int64."""
    return (rows << 32) + columns


@jit_inline
def get_vote_index(cell_index: CellIndex, row: int, column: int) -> int:
    """Return the index of the vote whose cell contains pixel (`row`, `column`), or -1."""
    # Unsigned indices spare the test for negative ones.
    return (
        cell_index.grid[
            np.uint64(row - cell_index.top) // _CELL, np.uint64(column - cell_index.left) // _CELL
        ]
        - 1
    )


@jit_inline
def get_neighbor_index(cell_index: CellIndex, vote: np.record, direction: int) -> int:
    """Return the index of the vote adjacent to `vote` in `direction`, or -1."""
    dy, dx = _NEIGHBOR_OFFSETS[direction, 0], _NEIGHBOR_OFFSETS[direction, 1]
    return get_vote_index(cell_index, vote.row + CELL * dy, vote.column + CELL * dx)


@jit_kernel
def _compute_extent(votes: np.ndarray) -> tuple[int, int, int, int]:
    """Return the padded grid's top and left in pixels, and its height and width in cells."""
    top = bottom = votes[0]["row"]
    left = right = votes[0]["column"]
    for vote in votes:
        top, bottom = min(top, vote["row"]), max(bottom, vote["row"])
        left, right = min(left, vote["column"]), max(right, vote["column"])
    return top - CELL, left - CELL, (bottom - top) // CELL + 3, (right - left) // CELL + 3


@jit_kernel
def _fill_grid(cell_index: CellIndex, votes: np.ndarray) -> None:
    grid, top, left = cell_index
    for index, vote in enumerate(votes):
        grid[(vote["row"] - top) // CELL, (vote["column"] - left) // CELL] = index + 1
