"""Conversion of geometries between map coordinates, pixels and a local metric frame, and point location."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import shapely

from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference

_POINT_BATCH_SIZE = 50_000


@dataclass(frozen=True)
class LocalFrame:
    """The tangent plane at `origin`, in meters, independent of the map's unit and distortion."""

    origin: np.ndarray
    meters_per_unit: np.ndarray
    """The 2 × 2 matrix from a map offset to (east, north) meters."""

    @classmethod
    def from_georeference(cls, georeference: Georeference, bounds: Box) -> Self:
        """Return the frame whose origin is the center of `bounds`."""
        row, column = bounds.height / 2, bounds.width / 2
        units_per_pixel = np.reshape(georeference.transform[:6], (2, 3))[:, :2]
        meters_per_pixel = georeference.compute_meters_per_pixel(row, column)[0]
        return cls(
            np.array(georeference.to_map(row, column)), meters_per_pixel @ np.linalg.inv(units_per_pixel)
        )

    def to_meters(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.meters_per_unit.T

    def to_map(self, points: np.ndarray) -> np.ndarray:
        return points @ np.linalg.inv(self.meters_per_unit).T + self.origin

    def compute_area_m2(self, shapes: np.ndarray) -> np.ndarray:
        return shapely.area(shapely.transform(shapes, self.to_meters))


def to_pixels(shapes: np.ndarray, georeference: Georeference) -> np.ndarray:
    """Transform `shapes` from map coordinates to (column, row)."""
    return shapely.transform(shapes, lambda points: np.column_stack(georeference.to_grid(*points.T)[::-1]))


def from_pixels(shapes: np.ndarray, georeference: Georeference) -> np.ndarray:
    """Transform `shapes` from (column, row) to map coordinates."""
    return shapely.transform(shapes, lambda points: np.column_stack(georeference.to_map(*points.T[::-1])))


def to_map_polygon(box: Box, georeference: Georeference) -> shapely.Polygon:
    """Return the outline of the pixels in `box`, in map coordinates."""
    return from_pixels(shapely.box(box.left, box.top, box.right, box.bottom), georeference)


def to_multipolygon_wkb(polygons: np.ndarray) -> pa.Array:
    """Encode `polygons` as MultiPolygon WKB, with NULL for each that has no area."""
    parts, polygon_indices = shapely.get_parts(polygons, return_index=True)
    has_area = shapely.area(parts) > 0
    multipolygons = np.full(len(polygons), None)
    if has_area.any():
        shapely.multipolygons(parts[has_area], indices=polygon_indices[has_area], out=multipolygons)
    return pa.array(shapely.to_wkb(multipolygons), pa.binary())


def locate_points(polygons: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the index of the polygon that contains each (x, y) in `points`, or -1.

    A point inside several polygons is assigned to the one whose boundary is farthest from it.
    """
    tree = shapely.STRtree(polygons)
    shapely.prepare(polygons)
    batches = np.array_split(points, len(points) // _POINT_BATCH_SIZE + 1)
    return np.concatenate([_locate_batch(tree, batch) for batch in batches])


def _locate_batch(tree: shapely.STRtree, points: np.ndarray) -> np.ndarray:
    polygons, point_geometries = tree.geometries, shapely.points(points)
    point_indices, polygon_indices = tree.query(point_geometries)
    is_inside = shapely.intersects_xy(polygons[polygon_indices], *points[point_indices].T)
    point_indices, polygon_indices = point_indices[is_inside], polygon_indices[is_inside]
    is_ambiguous = np.bincount(point_indices)[point_indices] > 1
    boundary_distances = np.zeros(len(point_indices))
    boundary_distances[is_ambiguous] = shapely.distance(
        shapely.boundary(polygons[polygon_indices[is_ambiguous]]),
        point_geometries[point_indices[is_ambiguous]],
    )
    order = np.lexsort((polygon_indices, -boundary_distances, point_indices))
    located_indices, first_occurrences = np.unique(point_indices[order], return_index=True)
    assignments = np.full(len(points), -1)
    assignments[located_indices] = polygon_indices[order][first_occurrences]
    return assignments
