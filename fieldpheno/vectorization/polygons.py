"""Assembly of rings into multipolygons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from fieldpheno.common.jit import jit_helper, jit_kernel
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.vectorization.contours import Rings


@dataclass(frozen=True)
class RaggedPolygons:
    """One multipolygon per region, in the flat layout of GeoArrow. Points are (row, column).

    Each array of starts ends with the length of the array that it indexes.
    """

    points: np.ndarray
    ring_starts: np.ndarray
    """Indices into the points."""
    part_starts: np.ndarray
    """Indices into the rings. A part's first ring is its shell."""
    region_starts: np.ndarray
    """Indices into the parts."""
    ring_areas: np.ndarray
    """Signed areas in pixels, negative for holes."""

    @classmethod
    def from_rings(cls, rings: Rings, region_count: int) -> Self:
        """Group `rings` by region, and each hole with the shell that contains it."""
        order = np.lexsort((rings.top_keys, rings.polygon_indices))
        areas = _compute_signed_areas(rings.points, rings.starts)
        shells = _find_shells(rings.points, rings.starts, order, areas)
        order = order[np.argsort(shells, kind="stable")]

        point_counts = np.diff(rings.starts)[order]
        ring_starts = np.append(0, np.cumsum(point_counts))
        index_offsets = np.repeat(rings.starts[order] - ring_starts[:-1], point_counts)
        points = rings.points[np.arange(len(rings.points)) + index_offsets]
        part_starts = np.flatnonzero(areas[order] > 0)
        region_starts = np.searchsorted(
            rings.polygon_indices[order[part_starts]], np.arange(region_count + 1)
        )
        return cls(points, ring_starts, np.append(part_starts, len(order)), region_starts, areas[order])

    def to_map_geometries(self, georeference: Georeference) -> np.ndarray:
        """Return Shapely multipolygons in map coordinates."""
        points = np.column_stack(georeference.to_map(*self.points.T))
        starts = (self.ring_starts, self.part_starts, self.region_starts)
        return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, starts)

    def compute_perimeters_px(self) -> np.ndarray:
        """Return the total length of each region's rings, including holes."""
        segment_lengths = np.hypot(*np.diff(self.points, axis=0, append=self.points[-1:]).T)
        segment_lengths[self.ring_starts[1:] - 1] = 0
        return np.add.reduceat(segment_lengths, self.ring_starts[self.part_starts[self.region_starts[:-1]]])


def merge_polygons(polygons: np.ndarray, group_sizes: np.ndarray) -> np.ndarray:
    """Return one multipolygon per consecutive group of `polygons`. Shared boundaries must match exactly."""
    starts = np.cumsum(group_sizes) - group_sizes
    merged = polygons[starts]
    for size in np.unique(group_sizes[group_sizes > 1]):
        indices = starts[group_sizes == size, None] + np.arange(size)
        merged[group_sizes == size] = shapely.coverage_union_all(polygons[indices], axis=1)
    is_single_part = shapely.get_type_id(merged) == shapely.GeometryType.POLYGON
    merged[is_single_part] = shapely.multipolygons(merged[is_single_part, None])
    return merged


@jit_kernel
def _compute_signed_areas(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    areas = np.zeros(len(starts) - 1)
    for ring in range(len(areas)):
        origin_row = points[starts[ring], 0]
        for index in range(starts[ring] + 1, starts[ring + 1]):
            height = (points[index, 0] + points[index - 1, 0]) / 2 - origin_row
            areas[ring] += height * (points[index, 1] - points[index - 1, 1])
    return areas


@jit_kernel
def _find_shells(points: np.ndarray, starts: np.ndarray, order: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return, for each ring in `order`, the index in `order` of its shell.

    The shell of a hole is the last preceding shell that contains it.
    """
    shells = np.arange(len(order))
    for index, ring in enumerate(order):
        if areas[ring] < 0:
            row, column = points[starts[ring], 0], points[starts[ring], 1]
            shell = order[index]
            while areas[shell] < 0 or not _contains_point(
                points[starts[shell] : starts[shell + 1]], row, column
            ):
                shells[index] -= 1
                shell = order[shells[index]]
    return shells


@jit_helper
def _contains_point(ring: np.ndarray, row: float, column: float) -> bool:
    """Return whether `ring` contains (`row`, `column`), by the even-odd rule."""
    is_inside = False
    for end in range(1, len(ring)):
        start = end - 1
        if (ring[start, 0] > row) != (ring[end, 0] > row):
            fraction = (row - ring[start, 0]) / (ring[end, 0] - ring[start, 0])
            is_inside ^= column < ring[start, 1] + fraction * (ring[end, 1] - ring[start, 1])
    return is_inside
