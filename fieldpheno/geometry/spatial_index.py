"""Spatial queries on points: range queries on a uniform grid of bins, and nearest-neighbor search."""

from typing import NamedTuple

import cv2
import numpy as np

from fieldpheno.common.jit import jit_helper, jit_inline, jit_kernel

_FLANN_INDEX_KDTREE_SINGLE = 4
"""FLANN's algorithm id of the exact k-d tree."""


class Bins(NamedTuple):
    """Point indices grouped by square bin, in row-major order. `top` and `left` are in bins."""

    size_px: int
    top: int
    left: int
    row_count: int
    column_count: int
    starts: np.ndarray
    members: np.ndarray


def bin_points(points: np.ndarray, size_px: int) -> Bins:
    """Group the (row, column) `points` into square bins of `size_px`."""
    rows, columns = ((axis // size_px).astype(np.int32, copy=False) for axis in points.T)
    top, left = int(rows.min()), int(columns.min())
    row_count, column_count = int(rows.max()) - top + 1, int(columns.max()) - left + 1
    # In place, because the points can be all votes of a block.
    keys = np.subtract(rows, top, out=rows)
    keys *= column_count
    keys += np.subtract(columns, left, out=columns)
    starts, members = group_indices(keys, row_count * column_count)
    return Bins(size_px, top, left, row_count, column_count, starts, members)


def group_indices(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort the indices of `keys` by key with a counting sort, and return (starts, members).

    The indices with key k are `members[starts[k] : starts[k + 1]]`. Those with key -1 come first.
    """
    starts, members = np.zeros(key_count + 2, np.int64), np.empty(len(keys), np.int32)
    _sort_indices(keys, starts, members)
    return starts[: key_count + 1], members


@jit_kernel
def _sort_indices(keys: np.ndarray, offsets: np.ndarray, members: np.ndarray) -> None:
    for key in keys:
        offsets[key + 2] += 1
    for key in range(1, len(offsets)):
        offsets[key] += offsets[key - 1]
    for index, key in enumerate(keys):
        members[offsets[key + 1]] = index
        offsets[key + 1] += 1


@jit_helper
def find_points_in_box(
    bins: Bins, center: tuple[float, float], dy: float, dx: float, buffer: np.ndarray
) -> np.ndarray:
    """Return the point indices of all bins that intersect `center` ± (`dy`, `dx`), as a view of `buffer`."""
    start_column = min(max(int((center[1] - dx) // bins.size_px) - bins.left, 0), bins.column_count)
    end_column = max(min(int((center[1] + dx) // bins.size_px) - bins.left + 1, bins.column_count), 0)
    point_count = 0
    for row in range(
        max(int((center[0] - dy) // bins.size_px) - bins.top, 0),
        min(int((center[0] + dy) // bins.size_px) - bins.top + 1, bins.row_count),
    ):
        row_offset = row * bins.column_count
        for index in range(bins.starts[row_offset + start_column], bins.starts[row_offset + end_column]):
            buffer[point_count] = bins.members[index]
            point_count += 1
    return buffer[:point_count]


def find_nearest_neighbors(
    positions: np.ndarray, targets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance from each of `positions` to the nearest of `targets`, or NaN, and that one's index.

    By default the targets are the other positions.
    """
    indices, is_self_query = np.arange(len(positions)), targets is None
    targets = positions if targets is None else targets
    if not len(positions) or len(targets) <= is_self_query:
        return np.full(len(positions), np.nan), np.zeros_like(indices)
    # OpenCV's tree and not SciPy's, whose import would add a third of a second to every run.
    queries, points = ((values - targets[0]).astype(np.float32) for values in (positions, targets))
    tree = cv2.flann.Index(points, {"algorithm": _FLANN_INDEX_KDTREE_SINGLE})
    nearest = tree.knnSearch(queries, 1 + is_self_query, params={"checks": -1})[0]
    neighbors = np.where(is_self_query & (nearest[:, 0] == indices), nearest[:, -1], nearest[:, 0])
    return np.hypot(*(targets[neighbors] - positions).T), neighbors


@jit_inline
def find_root(parents: np.ndarray, index: int) -> int:
    """Return the root of `index` in the union-find forest `parents`, and shorten the path to it."""
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index
