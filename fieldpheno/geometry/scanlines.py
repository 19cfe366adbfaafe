"""Scanline rasterization of polygons into spans. A polygon covers the pixels whose centers it contains."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from fieldpheno.common.jit import jit_helper, jit_kernel
from fieldpheno.geometry.box import Box

_POLYGON_BATCH_SIZE = 64


@dataclass(frozen=True)
class PolygonEdges:
    """The edges of polygons in (column, row) coordinates, as flat arrays."""

    edges: np.ndarray
    """One (x0, y0, x1, y1) per edge. Those of polygon i are `edges[starts[i] : starts[i + 1]]`."""
    starts: np.ndarray
    bounds: np.ndarray

    @classmethod
    def from_shapes(cls, shapes: np.ndarray) -> Self:
        parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
        rings, part_of_ring = shapely.get_rings(parts, return_index=True)
        points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
        is_edge = ring_of_point[1:] == ring_of_point[:-1]
        shape_of_edge = shape_of_part[part_of_ring[ring_of_point[1:][is_edge]]]
        starts = np.searchsorted(shape_of_edge, np.arange(len(shapes) + 1))
        # Without rounding, reprojection error would decide the pixels whose centers lie exactly on an edge.
        edges = np.hstack([points[:-1], points[1:]])[is_edge].round(4)
        return cls(edges, starts, shapely.bounds(shapes))

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def count_pixels(self, box: Box) -> np.ndarray:
        """Return the number of pixels of each polygon inside `box`."""
        pixel_counts, selected_indices = np.zeros(len(self.bounds)), self.find_intersecting(box)
        for batch in np.array_split(selected_indices, len(selected_indices) // _POLYGON_BATCH_SIZE + 1):
            batch_indices, _, start_columns, end_columns = self.compute_spans(batch, box).T
            pixel_counts[batch] = np.bincount(batch_indices, end_columns - start_columns, len(batch))
        return pixel_counts

    def find_intersecting(self, box: Box) -> np.ndarray:
        """Return the indices of the polygons whose bounding boxes intersect `box`."""
        left, top, right, bottom = self.bounds.T
        return np.flatnonzero(
            (left < box.right) & (right > box.left) & (top < box.bottom) & (bottom > box.top)
        )

    def compute_spans(self, selected_indices: np.ndarray, box: Box) -> np.ndarray:
        """Return one (index into `selected_indices`, row, start column, end column) per span in `box`.

        Rows and columns are relative to the top left corner of `box`. The end column is exclusive.
        """
        return _compute_spans(
            self.edges, self.starts, self.bounds, selected_indices, box.top, box.left, box.bottom, box.right
        )


@jit_kernel
def _compute_spans(
    edges: np.ndarray,
    starts: np.ndarray,
    bounds: np.ndarray,
    selected_indices: np.ndarray,
    top: int,
    left: int,
    bottom: int,
    right: int,
) -> np.ndarray:
    spans = []
    for selection_index, polygon in enumerate(selected_indices):
        polygon_edges = edges[starts[polygon] : starts[polygon + 1]]
        crossings = np.empty(len(polygon_edges), np.int64)
        for row in range(max(int(bounds[polygon, 1]), top), min(int(bounds[polygon, 3]) + 1, bottom)):
            center_y, crossing_count = row + 0.5, 0
            for edge in range(len(polygon_edges)):
                x0, y0 = polygon_edges[edge, 0], polygon_edges[edge, 1]
                x1, y1 = polygon_edges[edge, 2], polygon_edges[edge, 3]
                if (y0 <= center_y) != (y1 <= center_y):
                    column = int(np.ceil(x0 + (center_y - y0) * (x1 - x0) / (y1 - y0) - 0.5))
                    insert_index = crossing_count
                    while insert_index and crossings[insert_index - 1] > column:
                        crossings[insert_index] = crossings[insert_index - 1]
                        insert_index -= 1
                    crossings[insert_index] = column
                    crossing_count += 1
            for index in range(0, crossing_count, 2):
                start, end = max(crossings[index], left), min(crossings[index + 1], right)
                if start < end:
                    spans.append((selection_index, row - top, start - left, end - left))
    return stack_spans(spans)


@jit_helper
def stack_spans(spans: list[tuple[int, int, int, int]]) -> np.ndarray:
    """Convert `spans` to an (n, 4) array. Under Numba, `np.array` fails on an empty list."""
    array = np.empty((len(spans), 4), np.int64)
    for index, (polygon, row, start, end) in enumerate(spans):
        array[index, 0], array[index, 1], array[index, 2], array[index, 3] = polygon, row, start, end
    return array


def expand_spans(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the polygon index, row and column of every pixel in `spans`."""
    polygon_indices, rows, start_columns, end_columns = spans.T
    lengths = end_columns - start_columns
    columns = np.arange(lengths.sum()) + np.repeat(end_columns - np.cumsum(lengths), lengths)
    return np.repeat(polygon_indices, lengths), np.repeat(rows, lengths), columns
