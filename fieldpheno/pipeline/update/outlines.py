"""Traits of edited polygons in map coordinates, with the formulas of a run."""

import cv2
import numpy as np
import pandas as pd
import shapely

from fieldpheno.geometry.local_frame import to_pixels
from fieldpheno.geometry.scanlines import PolygonEdges, expand_spans
from fieldpheno.pipeline.update.imagery import Imagery
from fieldpheno.traits import morphology
from fieldpheno.vectorization.polygons import RaggedPolygons

_HEIGHT_TILE_PX = 1024


def measure_outlines(shapes: np.ndarray, imagery: Imagery) -> pd.DataFrame:
    """Return the area, diameter, perimeter, solidity and centroid of `shapes`, or NaN for an empty one."""
    (indices,) = np.nonzero(~shapely.is_empty(shapes))
    x, y = shapely.get_coordinates(shapely.centroid(shapes[indices])).T
    pixel_shapes, pixel_to_cm = _to_grid(shapes[indices], imagery)
    pixel_area_cm2 = morphology.compute_pixel_area(pixel_to_cm)
    traits = morphology.measure_plant_outlines(pixel_shapes, pixel_area_cm2)
    traits |= {"area_cm2": shapely.area(pixel_shapes) * pixel_area_cm2, "center_x": x, "center_y": y}
    return pd.DataFrame(traits, indices).reindex(range(len(shapes)))


def measure_leaves(shapes: np.ndarray, plant_centers: np.ndarray, imagery: Imagery) -> pd.DataFrame:
    """Return the midrib traits of the leaves `shapes`. NaN in `plant_centers` gives no azimuth."""
    (indices,) = np.nonzero(~shapely.is_empty(shapes))
    if not len(indices):
        return pd.DataFrame(np.nan, range(len(shapes)), list(morphology.LEAF_OUTLINE_COLUMNS))
    pixel_shapes, pixel_to_cm = _to_grid(shapes[indices], imagery)
    has_plant = ~np.isnan(plant_centers[indices, 0])
    centroids = shapely.get_coordinates(shapely.centroid(shapes[indices]))
    centers = np.where(has_plant[:, None], plant_centers[indices], centroids)
    centers = np.column_stack(imagery.mosaic.georeference.to_grid(*centers.T))
    traits = morphology.measure_leaf_outlines(_to_ragged_polygons(pixel_shapes), centers, pixel_to_cm)
    traits["azimuth_deg"][~has_plant] = np.nan
    return pd.DataFrame(traits, indices).reindex(range(len(shapes)))


def measure_pixels(shapes: np.ndarray, imagery: Imagery) -> pd.DataFrame:
    """Return `gli` of `shapes`, and `is_cut`: whether they reach the edge of the imaged area."""
    mosaic = imagery.mosaic
    pixel_shapes = to_pixels(shapes, mosaic.georeference)
    is_cut = ~shapely.covers(shapely.box(0, 0, mosaic.bounds.width, mosaic.bounds.height), pixel_shapes)
    edges, rgb_sums = PolygonEdges.from_shapes(pixel_shapes), np.zeros((len(shapes), 3))
    for window, indices in imagery.iterate_windows(edges):
        padded_window = window.expand(1)
        patch = mosaic.read(padded_window)
        owners, rows, columns = expand_spans(edges.compute_spans(indices, window))
        rgb = patch.rgb[rows + 1, columns + 1]
        if patch.valid is not None:
            rgb = rgb * patch.valid[rows + 1, columns + 1, None]
            is_interior = cv2.erode(patch.valid.astype(np.uint8), np.ones((3, 3), np.uint8))[
                rows + 1, columns + 1
            ]
            is_cut[indices[owners[is_interior == 0]]] = True
        rgb_sums[indices] += np.column_stack([np.bincount(owners, band, len(indices)) for band in rgb.T])
    traits = {"is_cut": is_cut}
    if "blue" in mosaic.band_names:
        traits["gli"] = morphology.compute_green_leaf_index(rgb_sums).to_numpy(zero_copy_only=False)
    return pd.DataFrame(traits)


def measure_heights_cm(shapes: np.ndarray, imagery: Imagery) -> np.ndarray:
    """Return the height of each plant in `shapes`. `imagery` must have a `height_sampler`."""
    sampler, heights_m = imagery.height_sampler, np.full(len(shapes), np.nan)
    assert sampler is not None
    (indices,) = np.nonzero(~shapely.is_empty(shapes))
    pixel_shapes = to_pixels(shapes[indices], imagery.mosaic.georeference)
    columns, rows = shapely.get_coordinates(shapely.centroid(pixel_shapes)).T
    # The sampler reads the envelope of all the shapes that it is given.
    tiles = pd.Series(indices).groupby([rows // _HEIGHT_TILE_PX, columns // _HEIGHT_TILE_PX])
    for members in tiles.indices.values():
        tops_m = sampler.measure_plant_tops(pixel_shapes[members])
        heights_m[indices[members]] = imagery.terrain.compute_heights_m(
            tops_m, rows[members], columns[members]
        )
    return 100 * np.maximum(heights_m, 0)


def _to_grid(shapes: np.ndarray, imagery: Imagery) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-empty `shapes` in (row, column), and the matrix from pixels to cm at each."""
    georeference = imagery.mosaic.georeference
    pixel_shapes = shapely.transform(shapes, georeference.to_grid, interleaved=False)
    rows, columns = shapely.get_coordinates(shapely.centroid(pixel_shapes)).T
    return pixel_shapes, 100 * georeference.compute_meters_per_pixel(rows, columns)


def _to_ragged_polygons(pixel_shapes: np.ndarray) -> RaggedPolygons:
    parts, owners = shapely.get_parts(shapely.orient_polygons(pixel_shapes), return_index=True)
    parts, owners = parts[shapely.area(parts) > 0], owners[shapely.area(parts) > 0]
    _, points, (ring_starts, part_starts) = shapely.to_ragged_array(parts)
    rings = shapely.get_rings(parts)
    return RaggedPolygons(
        points,
        ring_starts.astype(np.int64),
        part_starts.astype(np.int64),
        np.searchsorted(owners, np.arange(len(pixel_shapes) + 1)),
        shapely.area(shapely.polygons(rings)) * np.where(shapely.is_ccw(rings), 1, -1),
    )
