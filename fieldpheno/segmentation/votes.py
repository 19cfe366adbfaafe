"""Vote records: the network's output per vegetation cell, in mosaic coordinates and independent of tiling."""

import numpy as np

from fieldpheno.common.jit import jit_inline, jit_kernel
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.backend import Cells
from fieldpheno.tiling.tiles import CONTEXT_STRIDE

CELL = 2
"""The width and height of a cell in pixels. Each cell has one vote."""

VOTE_CHANNELS = np.dtype(
    [(name, "i1") for name in ("dy", "dx", "log_sigma_1", "log_sigma_2", "angle", "seed")]
)
"""The quantized channels of one level, leaf or plant. `heads` and `clustering.codebook` decode them.

They are the offset to the instance center, the axes and angle of the Gaussian that contains the instance's
votes, and the seed logit, which predicts how close this vote is to the center.
"""

VOTE = np.dtype(
    [
        # The cell's top left pixel.
        ("row", "i4"),
        ("column", "i4"),
        ("leaf", VOTE_CHANNELS),
        ("plant", VOTE_CHANNELS),
        ("weed_logit", "i1"),
        # Bit masks: bit `CELL * dy + dx` is set if that pixel of the cell has the class. Clustering
        # overwrites them with the class of the entire plant.
        ("crop", "u1"),
        ("weed", "u1"),
        # Whether the cell is adjacent to nodata or to the edge of the mosaic.
        ("is_cut", "?"),
        # The mean color of the cell's vegetation pixels.
        ("rgb", "u1", 3),
    ],
)
"""One record per crop or weed cell. Its size determines a run's memory use and much of its run time."""

_WEED_CHANNEL, _LEAF_START, _PLANT_START = heads.WEED, heads.LEAF.start, heads.PLANT.start


@jit_inline
def count_pixels(bits: int) -> int:
    """Return the number of pixels in a cell's bit mask."""
    return (bits & 1) + (bits >> 1 & 1) + (bits >> 2 & 1) + (bits >> 3)


def paint_votes(votes: np.ndarray, class_name: str, values: np.ndarray, box: Box) -> np.ndarray:
    """Rasterize `values` onto the votes' `class_name` ("crop" or "weed") pixels in `box`, over zeros."""
    image = np.zeros(box.shape, values.dtype)
    for bit in range(CELL * CELL):
        rows, columns = votes["row"] + bit // CELL, votes["column"] + bit % CELL
        is_selected = (votes[class_name] & (1 << bit) > 0) & box.contains(rows, columns)
        image[rows[is_selected] - box.top, columns[is_selected] - box.left] = values[is_selected]
    return image


def build_votes(
    tile_cells: list[Cells],
    vegetation_mask: np.ndarray,
    rgb: np.ndarray,
    valid_mask: np.ndarray | None,
    window: Box,
) -> np.ndarray:
    """Convert `tile_cells` to votes in mosaic coordinates. All inputs are relative to `window`."""
    votes, vote_count = np.empty(sum(len(cells.codes) for cells in tile_cells), VOTE), 0
    for cells in tile_cells:
        buffer = votes[vote_count:]
        filled_count = _fill_votes(buffer, *cells, vegetation_mask)
        vote_count += add_vote_colors(buffer[:filled_count], rgb, valid_mask, window.top, window.left)
    return votes[:vote_count]


@jit_kernel
def _fill_votes(
    votes: np.ndarray, rows: np.ndarray, columns: np.ndarray, codes: np.ndarray, vegetation_mask: np.ndarray
) -> int:
    """Write the cells inside `vegetation_mask` to `votes` and return their count.

    The mask makes the result independent of how much soil a tile includes.
    """
    count = 0
    for index in range(len(codes)):
        if not vegetation_mask[rows[index] // CONTEXT_STRIDE, columns[index] // CONTEXT_STRIDE]:
            continue
        vote, bits, count = votes[count], 0, count + 1
        for bit in range(CELL * CELL):
            bits |= (codes[index, bit] > 0) << bit
        vote.row, vote.column, vote.weed_logit = rows[index], columns[index], codes[index, _WEED_CHANNEL]
        vote.crop, vote.weed = (0, bits) if vote.weed_logit > 0 else (bits, 0)
        for channels, start in ((vote.leaf, _LEAF_START), (vote.plant, _PLANT_START)):
            channels.dy, channels.dx = codes[index, start], codes[index, start + 1]
            channels.log_sigma_1, channels.log_sigma_2 = codes[index, start + 2], codes[index, start + 3]
            channels.angle, channels.seed = codes[index, start + 4], codes[index, start + 5]
    return count


@jit_kernel
def add_vote_colors(
    votes: np.ndarray, rgb: np.ndarray, valid_mask: np.ndarray | None, top: int, left: int
) -> int:
    """Set the `rgb` and `is_cut` fields of `votes`, and translate their positions by (`top`, `left`).

    Votes that have a valid pixel are compacted to the front of the array, and their count is returned.
    """
    height, width, valid_count = rgb.shape[0], rgb.shape[1], 0
    for index, vote in enumerate(votes):
        bits, pixel_count, red, green, blue, is_cut = 0, 0, 0, 0, 0, False
        for bit in range(CELL * CELL):
            row, column = vote.row + bit // CELL, vote.column + bit % CELL
            if not (vote.crop | vote.weed) >> bit & 1 or row >= height or column >= width:
                continue
            is_interior = 0 < row < height - 1 and 0 < column < width - 1
            if valid_mask is not None:
                if not valid_mask[row, column]:
                    continue
                for dy, dx in ((-1, 0), (0, -1), (0, 1), (1, 0)):
                    is_interior = is_interior and valid_mask[row + dy, column + dx]
            bits, pixel_count, is_cut = bits | 1 << bit, pixel_count + 1, is_cut or not is_interior
            red, green, blue = (
                red + rgb[row, column, 0],
                green + rgb[row, column, 1],
                blue + rgb[row, column, 2],
            )
        if pixel_count:
            weight = 1 / pixel_count
            for band, total in enumerate((red, green, blue)):
                vote.rgb[band] = int(total * weight + 0.5)
            vote.crop, vote.weed, vote.is_cut = vote.crop & bits, vote.weed & bits, is_cut
            vote.row, vote.column = vote.row + top, vote.column + left
            if valid_count != index:
                votes[valid_count] = vote
            valid_count += 1
    return valid_count
