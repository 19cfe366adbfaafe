"""Vegetation pixels from votes: as a mask, and counted by plot and candidate plant."""

import numpy as np
import pyarrow as pa

from fieldpheno.clustering.cell_index import compute_position_key
from fieldpheno.clustering.cluster import Clusters
from fieldpheno.common.jit import jit_kernel
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.scanlines import PolygonEdges, stack_spans
from fieldpheno.segmentation.votes import CELL

UNCLUSTERED_CROP, UNCLUSTERED_WEED = -1, -2
"""In place of a plant's key, for vegetation that belongs to no candidate."""


def rasterize_vegetation(votes: np.ndarray, window: Box) -> np.ndarray:
    """Return the mask of the pixels in `window` that are crop or weed. All `votes` must lie within it."""
    mask = np.zeros(window.shape, bool)
    _fill_mask(votes, window.top, window.left, mask)
    return mask


def sum_cover(plots: PolygonEdges, votes: np.ndarray, clusters: Clusters, block: Box) -> pa.Table:
    """Return the `pixel_count` within `block` of each pair of `plot` and candidate key `plant_id`.

    The classes of the candidates are only known after the last block, so they cannot be summed here.
    """
    plot_indices = plots.find_intersecting(block)
    keys = np.append(
        [UNCLUSTERED_CROP, UNCLUSTERED_WEED], compute_position_key(*clusters.plant_seeds.T.astype(np.int64))
    )
    owner_of_leaf = np.append(clusters.plant_of_leaf + 2, 0).astype(np.int32)
    cells = np.zeros((block.height // CELL + 1, block.width // CELL + 1), np.int32)
    _fill_cells(votes, clusters.leaf_of_vote, owner_of_leaf, block.top, block.left, cells)
    plot, owner, count, _ = _count_pixels(plots.compute_spans(plot_indices, block), cells, len(keys)).T
    return pa.table({"plot": plot_indices[plot], "plant_id": keys[owner], "pixel_count": count})


@jit_kernel
def _fill_mask(votes: np.ndarray, top: int, left: int, mask: np.ndarray) -> None:
    for vote in votes:
        for bit in range(CELL * CELL):
            if (vote.crop | vote.weed) >> bit & 1:
                mask[vote.row - top + bit // CELL, vote.column - left + bit % CELL] = True


@jit_kernel
def _fill_cells(
    votes: np.ndarray,
    leaf_of_vote: np.ndarray,
    owner_of_leaf: np.ndarray,
    top: int,
    left: int,
    cells: np.ndarray,
) -> None:
    """Store each cell's owner index above the 4 bits of its pixel mask."""
    for index, vote in enumerate(votes):
        row, column = (vote.row - top) // CELL, (vote.column - left) // CELL
        if 0 <= row < cells.shape[0] and 0 <= column < cells.shape[1]:
            owner = owner_of_leaf[leaf_of_vote[index]] + (vote.weed > 0)
            cells[row, column] = owner << CELL * CELL | vote.crop | vote.weed


@jit_kernel
def _count_pixels(spans: np.ndarray, cells: np.ndarray, owner_count: int) -> np.ndarray:
    """Return rows of (plot, owner, pixel count, 0). `spans` must be sorted by plot."""
    counts, owners, used_count = np.zeros(owner_count, np.int64), np.empty(owner_count, np.int64), 0
    rows = []
    for index, (plot, row, start, end) in enumerate(spans):
        cell_row = cells[row // CELL]
        for column in range(start, end):
            cell = cell_row[column // CELL]
            if cell >> (CELL * (row % CELL) + column % CELL) & 1:
                owner = cell >> CELL * CELL
                if not counts[owner]:
                    owners[used_count], used_count = owner, used_count + 1
                counts[owner] += 1
        if index + 1 == len(spans) or spans[index + 1, 0] != plot:
            for owner in owners[:used_count]:
                rows.append((plot, owner, counts[owner], 0))
                counts[owner] = 0
            used_count = 0
    return stack_spans(rows)
