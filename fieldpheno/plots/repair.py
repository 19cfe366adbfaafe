"""Conversion of user-drawn shapes to valid polygons, where the repair is unambiguous."""

import numpy as np
import shapely
from shapely import GeometryType

from fieldpheno.plots.buffer import buffer_plots

NO_AREA_NOTE = "has no area"
_POLYGON_TYPES = (GeometryType.POLYGON, GeometryType.MULTIPOLYGON)
_MAX_OVERLAP_FRACTION = 0.01
"""Adjacent hand-drawn plots overlap by up to this fraction of their area, which is not reported."""


def repair_plots(shapes: np.ndarray, inward_m: float | tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return `shapes` as valid, possibly empty polygons buffered by `inward_m`, and a note for each.

    `shapes` are in meters. The note is an empty string if there is nothing to report.
    """
    shapes, notes = shapes.copy(), np.full(len(shapes), "", object)
    is_polygon = np.isin(shapely.get_type_id(shapes), _POLYGON_TYPES)
    for index in np.flatnonzero(~is_polygon | ~shapely.is_valid(shapes)):
        shapes[index], notes[index] = _repair_shape(shapes[index])
    had_area = shapely.area(shapes) > 0
    shapes = buffer_plots(shapes, inward_m)
    is_empty = ~(shapely.area(shapes) > 0)
    shapes[is_empty] = shapely.Polygon()
    notes[is_empty] = np.where(had_area[is_empty], "is narrower than twice the buffer", NO_AREA_NOTE)
    notes[_find_overlapping_plots(shapes)] = "overlaps another plot"
    return shapes, notes


def _repair_shape(shape: shapely.Geometry | None) -> tuple[shapely.Geometry, str]:
    points = shapely.get_coordinates(shape)
    if shape is None or not np.isfinite(points).all():
        return shapely.Polygon(), ""
    parts = shapely.get_parts(shape)
    geometry_types = set(shapely.get_type_id(parts))
    if geometry_types == {GeometryType.POINT} and len(points) >= 3:
        return shape.convex_hull, "was made from its corner points"
    if geometry_types == {GeometryType.LINESTRING}:
        enclosed = shapely.build_area(shapely.node(shape))
        if enclosed.area:
            return enclosed, "was made from its outline"
    if not geometry_types.intersection(_POLYGON_TYPES):
        return shape, ""
    if geometry_types == {GeometryType.POLYGON} and len(points) == 5:
        return shape.convex_hull, "had its corners out of order"
    polygons = parts[np.isin(shapely.get_type_id(parts), _POLYGON_TYPES)]
    valid_polygons = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    return shapely.union_all(valid_polygons), "was invalid and has been repaired"


def _find_overlapping_plots(shapes: np.ndarray) -> np.ndarray:
    """Return the indices of the `shapes` that overlap another by more than `_MAX_OVERLAP_FRACTION`."""
    # Eroded by 1 mm, so that no intersection is computed for plots that only touch.
    first, second = shapely.STRtree(shapes).query(shapely.buffer(shapes, -0.001, quad_segs=1), "intersects")
    first, second = first[first < second], second[first < second]
    areas = shapely.area(shapes)
    overlap_areas = shapely.area(shapely.intersection(shapes[first], shapes[second]))
    is_significant = overlap_areas > _MAX_OVERLAP_FRACTION * np.minimum(areas[first], areas[second])
    return np.union1d(first[is_significant], second[is_significant])
