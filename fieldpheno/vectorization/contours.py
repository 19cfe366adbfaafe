"""Contour tracing of regions.

A boundary is split into arcs at junctions, where three regions meet. An arc depends only on its adjacent
pixels and is always simplified from the same end, so its two regions get identical vertices, even in
different blocks. `simplification` defines the array layout of boundary edges.
"""

from typing import NamedTuple

import numpy as np

from fieldpheno.clustering.cell_index import CellIndex, compute_position_key, get_vote_index
from fieldpheno.common.jit import jit_helper, jit_inline, jit_kernel
from fieldpheno.segmentation.votes import CELL
from fieldpheno.vectorization.simplification import (
    COLUMN,
    MAX_SHIFT_PX,
    NORMAL_DX,
    NORMAL_DY,
    ROW,
    simplify_arc,
)

# Indexed by heading (east, south, west, north): the step, and the pixel ahead and left of a pixel corner.
_STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
_AHEAD_LEFT = np.array([(-1, 0), (0, 0), (0, -1), (-1, -1)])
_EAST = 0

type Edge = tuple[float, float, float, float, float, float, float]


class Rings(NamedTuple):
    """Closed rings in arbitrary order. In the image, shells are counterclockwise and holes clockwise."""

    points: np.ndarray
    """The concatenated (row, column) vertices of all rings."""
    starts: np.ndarray
    """The index of each ring's first point, followed by the point count."""
    polygon_indices: np.ndarray
    """The index of each ring's region among the selected regions."""
    top_keys: np.ndarray
    """The position key of the region's first pixel directly below the ring."""


def trace_rings(
    votes: np.ndarray, cell_index: CellIndex, regions: np.ndarray, selected_regions: np.ndarray
) -> Rings:
    """Return the simplified boundary rings of `selected_regions`."""
    polygon_of_region = np.full(regions.max() + 1, -1)
    polygon_of_region[selected_regions] = np.arange(len(selected_regions))
    points, rings = _trace_regions(votes, cell_index, regions, polygon_of_region)
    return Rings(points, np.append(rings[:, 0], len(points)), rings[:, 1], rings[:, 2])


@jit_inline
def _locate_pixel(cell_index: CellIndex, row: int, column: int) -> tuple[int, int]:
    """Return the vote index and bit of pixel (`row`, `column`)."""
    return get_vote_index(cell_index, row, column), row % CELL * CELL + column % CELL


@jit_kernel
def _trace_regions(
    votes: np.ndarray, cell_index: CellIndex, regions: np.ndarray, polygon_of_region: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return all vertices, and one row of (start, polygon index, top key) per ring."""
    traced_bits = np.zeros(len(votes), np.uint8)
    # Numba cannot convert an empty list to an array, so each list starts with a dummy row.
    points, rings = [(0.0, 0.0)], [(0, 0, 0)]
    for index in range(len(votes)):
        vote = votes[index]
        for bit in range(CELL * CELL):
            region = regions[index, bit]
            if polygon_of_region[region] < 0:
                continue
            row, column = vote["row"] + bit // CELL, vote["column"] + bit % CELL
            if bit >= CELL:
                region_above = regions[index, bit - CELL]
            else:
                region_above = regions[_locate_pixel(cell_index, row - 1, column)]
            if region_above != region and not traced_bits[index] >> bit & 1:
                edges, top_key = _trace_boundary(votes, cell_index, regions, traced_bits, row, column)
                rings.append((len(points) - 1, polygon_of_region[region], top_key))
                _append_ring(edges, points)
    return np.array(points)[1:], np.array(rings)[1:]


@jit_helper
def _trace_boundary(
    votes: np.ndarray,
    cell_index: CellIndex,
    regions: np.ndarray,
    traced_bits: np.ndarray,
    row: int,
    column: int,
) -> tuple[list[Edge], int]:
    """Return the boundary edges and the top key of the ring through the top edge of pixel (`row`, `column`).

    The region is on the right of the path. A junction is stored as an edge with a zero normal.
    """
    start, top_key = (row, column), compute_position_key(row, column)
    heading = _EAST
    region = regions[_locate_pixel(cell_index, row, column)]
    edges = []
    while True:
        dy, dx = _STEPS[heading, 0], _STEPS[heading, 1]
        right_heading = (heading + 1) % 4
        left_dy, left_dx = _AHEAD_LEFT[heading, 0], _AHEAD_LEFT[heading, 1]
        right_dy, right_dx = _AHEAD_LEFT[right_heading, 0], _AHEAD_LEFT[right_heading, 1]
        inner_pixel = _locate_pixel(cell_index, row + right_dy, column + right_dx)
        outer_region = regions[_locate_pixel(cell_index, row + left_dy, column + left_dx)]
        if heading == _EAST:
            traced_bits[inner_pixel[0]] |= 1 << inner_pixel[1]
            top_key = min(top_key, compute_position_key(row, column))
        min_shift, max_shift = -MAX_SHIFT_PX, MAX_SHIFT_PX
        if not outer_region and votes[inner_pixel[0]]["is_cut"]:  # Stay within the mosaic.
            min_shift, max_shift = (0.0, max_shift) if dx > dy else (min_shift, 0.0)
        step_px = float(CELL if outer_region else 1)  # Only the background is segmented per pixel.
        edges.append(
            (row + dy / 2, column + dx / 2, float(abs(dx)), float(abs(dy)), min_shift, max_shift, step_px)
        )

        row, column = row + dy, column + dx
        ahead_left = regions[_locate_pixel(cell_index, row + left_dy, column + left_dx)]
        ahead_right = regions[_locate_pixel(cell_index, row + right_dy, column + right_dx)]
        if ahead_left == region:
            # Where two regions cross diagonally, the one from northwest to southeast stays connected.
            is_disconnected = outer_region != 0 and ahead_right == outer_region and heading % 2 == 0
            heading = right_heading if is_disconnected else (heading - 1) % 4
        else:
            if ahead_right != outer_region and (ahead_left != outer_region or ahead_right != region):
                edges.append((float(row), float(column), 0.0, 0.0, 0.0, 0.0, 0.0))
            heading = heading if ahead_right == region else right_heading
        if heading == _EAST and (row, column) == start:
            return edges, top_key


@jit_helper
def _append_ring(edges: list[Edge], points: list[tuple[float, float]]) -> None:
    """Simplify each arc of the closed boundary `edges`, last edge first, and append it to `points`."""
    # Start at the first junction in row-major order, or at the first edge if there is no junction.
    first = 0
    for index, edge in enumerate(edges):
        if _get_sort_key(edge) < _get_sort_key(edges[first]):
            first = index
    start = first
    for end in range(first - 1, first - len(edges) - 1, -1):
        is_last = end == first - len(edges)
        if is_last or edges[end][NORMAL_DY] + edges[end][NORMAL_DX] == 0:
            start_key = _get_sort_key(edges[start]) + _get_sort_key(edges[start - 1])
            is_forward = start_key < _get_sort_key(edges[end]) + _get_sort_key(edges[end + 1])
            arc = np.empty((start - end + 1, len(edges[0])))
            for index in range(len(arc)):
                for field, value in enumerate(edges[start - index if is_forward else end + index]):
                    arc[index, field] = value
            arc_points, vertices = simplify_arc(arc)
            # An arc's last vertex is the first of the next one.
            for vertex in range(len(vertices) - 1 + is_last):
                index = vertices[vertex if is_forward else -1 - vertex]
                points.append((arc_points[index, ROW], arc_points[index, COLUMN]))
            start = end


@jit_inline
def _get_sort_key(edge: Edge) -> tuple[float, float, float]:
    """Return a key that sorts junctions before other edges, and each group in row-major order."""
    return edge[NORMAL_DY] + edge[NORMAL_DX], edge[ROW], edge[COLUMN]
