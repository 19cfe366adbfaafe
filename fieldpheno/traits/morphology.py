"""Morphological traits: a block's rows of the `plants`, `leaves` and `weeds` layers, and the BBCH stage."""

import numpy as np
import pyarrow as pa
import shapely

from fieldpheno.clustering.cluster import Clusters
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.enclosing_circle import compute_enclosing_radii
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.traits.midrib import measure_midribs
from fieldpheno.vectorization.instances import Instances, extract_block_instances
from fieldpheno.vectorization.polygons import RaggedPolygons, merge_polygons

MAX_SEEDLING_AREA_CM2 = 50.0
"""A smaller plant is assumed to show both cotyledons. On a larger one they may be dead or occluded."""
MAX_COTYLEDON_AREA_CM2 = 6.0
"""On a larger plant, a smaller blade is a cotyledon or not yet unfolded, and is not a true leaf."""

LEAF_OUTLINE_COLUMNS = ("length_cm", "width_cm", "perimeter_cm", "azimuth_deg")

# Indexed by the true leaf count. The first pair unfolds together, and the scale has no stage 13.
_BBCH_STAGES = np.array([10, 11, 12, 12, 14, 15, 16, 17, 18, 19])


def measure_block(
    votes: np.ndarray, clusters: Clusters, core: Box, georeference: Georeference, model_spec: ModelSpec
) -> dict[str, pa.Table]:
    """Vectorize and measure the instances that `core` owns, and return one table per layer.

    `votes` must cover `core` and a halo of twice `model_spec.reach_px`. `plant_id` and `weed_id` are position
    keys, and `leaf_id` restarts in each plant. `output.numbering` assigns the field-wide ids.
    """
    instances = extract_block_instances(votes, clusters, core, model_spec)
    geometries = instances.polygons.to_map_geometries(georeference)
    leaf_geometries, weed_geometries = np.split(geometries, [len(instances.leaf_indices)])
    centers = clusters.plant_centers[instances.plant_indices]
    pixel_to_cm = 100 * georeference.compute_meters_per_pixel(*centers.T)
    # In a model without leaves, the single leaf of each plant is not measured.
    leaf_count = len(leaf_geometries) if model_spec.has_leaves else 0
    return {
        "plants": _measure_plants(
            instances, leaf_geometries, clusters, pixel_to_cm, georeference, model_spec
        ),
        "leaves": _measure_leaves(instances, leaf_geometries[:leaf_count], clusters, pixel_to_cm),
        "weeds": _measure_weeds(instances.weed_sums, weed_geometries, georeference),
    }


def estimate_bbch(plant_of_leaf: np.ndarray, leaf_areas_cm2: np.ndarray, plant_count: int) -> np.ndarray:
    """Return the BBCH growth stage (10 to 19) of each plant, from its leaf count without the cotyledons."""
    leaf_counts, plant_areas_cm2, small_leaf_counts = (
        np.bincount(plant_of_leaf, weights, plant_count)
        for weights in (None, leaf_areas_cm2, leaf_areas_cm2 < MAX_COTYLEDON_AREA_CM2)
    )
    is_seedling = plant_areas_cm2 < MAX_SEEDLING_AREA_CM2
    cotyledon_counts = np.where(is_seedling, 2, np.minimum(small_leaf_counts, 2)).astype(int)
    return _BBCH_STAGES[np.clip(leaf_counts - cotyledon_counts, 0, len(_BBCH_STAGES) - 1)]


def measure_plant_outlines(pixel_geometries: np.ndarray, pixel_area_cm2: np.ndarray) -> dict[str, np.ndarray]:
    """Return the diameter, perimeter and solidity of `pixel_geometries`."""
    hulls = shapely.convex_hull(pixel_geometries)
    return {
        "diameter_cm": 2 * compute_enclosing_radii(hulls) * np.sqrt(pixel_area_cm2),
        "perimeter_cm": shapely.length(pixel_geometries) * np.sqrt(pixel_area_cm2),
        "solidity": np.minimum(shapely.area(pixel_geometries) / shapely.area(hulls), 1),
    }


def measure_leaf_outlines(
    polygons: RaggedPolygons, plant_centers: np.ndarray, pixel_to_cm: np.ndarray
) -> dict[str, np.ndarray]:
    """Return `LEAF_OUTLINE_COLUMNS` of the first `polygons`, given a center and a 2x2 matrix for each."""
    midribs, pixel_size_cm = (
        measure_midribs(polygons, plant_centers),
        np.sqrt(compute_pixel_area(pixel_to_cm)),
    )
    east, north = np.einsum("nij,nj->in", pixel_to_cm, midribs.chords[:, ::-1])
    columns = (
        midribs.lengths_px * pixel_size_cm,
        midribs.widths_px * pixel_size_cm,
        polygons.compute_perimeters_px()[: len(plant_centers)] * pixel_size_cm,
        (np.degrees(np.arctan2(east, north)) + 360) % 360,
    )
    return dict(zip(LEAF_OUTLINE_COLUMNS, columns, strict=True))


def _measure_plants(
    instances: Instances,
    leaf_geometries: np.ndarray,
    clusters: Clusters,
    pixel_to_cm: np.ndarray,
    georeference: Georeference,
    model_spec: ModelSpec,
) -> pa.Table:
    leaf_counts = instances.leaf_counts

    def sum_by_plant(field: str) -> np.ndarray:
        return np.add.reduceat(instances.leaf_sums[field], np.cumsum(leaf_counts) - leaf_counts)

    geometries = merge_polygons(leaf_geometries, leaf_counts)
    pixel_geometries = shapely.transform(geometries, georeference.to_grid, interleaved=False)
    centers = np.column_stack(georeference.to_map(*clusters.plant_centers[instances.plant_indices].T))
    x, y = np.clip(centers, *np.hsplit(shapely.bounds(geometries), 2)).T
    pixel_area_cm2 = compute_pixel_area(pixel_to_cm)
    return pa.table(
        {
            "plant_id": instances.plant_position_keys,
            "score": clusters.plant_scores[instances.plant_indices].astype(float),
            "leaf_count": leaf_counts if model_spec.has_leaves else pa.nulls(len(geometries), pa.int64()),
            "area_cm2": sum_by_plant("pixel_count") * pixel_area_cm2,
            **measure_plant_outlines(pixel_geometries, pixel_area_cm2),
            "gli": compute_green_leaf_index(sum_by_plant("rgb")),
            "center_x": x,
            "center_y": y,
            "is_cut": sum_by_plant("cut_pixel_count") > 0,
            "geometry": _encode_wkb(geometries),
        }
    )


def _measure_leaves(
    instances: Instances, geometries: np.ndarray, clusters: Clusters, pixel_to_cm: np.ndarray
) -> pa.Table:
    """Return the table of the first leaves, which have `geometries`. `pixel_to_cm` has a matrix per plant."""
    leaf_count = len(geometries)
    plant_of_leaf = np.repeat(np.arange(len(instances.plant_indices)), instances.leaf_counts)[:leaf_count]
    leaf_sums = instances.leaf_sums[:leaf_count]
    plant_centers = clusters.plant_centers[instances.plant_indices[plant_of_leaf]]
    pixel_area_cm2 = compute_pixel_area(pixel_to_cm)[plant_of_leaf]
    return pa.table(
        {
            "leaf_id": 1 + np.arange(leaf_count) - np.searchsorted(plant_of_leaf, plant_of_leaf),
            "plant_id": instances.plant_position_keys[plant_of_leaf],
            "score": clusters.leaf_scores[instances.leaf_indices[:leaf_count]].astype(float),
            "area_cm2": leaf_sums["pixel_count"] * pixel_area_cm2,
            **measure_leaf_outlines(instances.polygons, plant_centers, pixel_to_cm[plant_of_leaf]),
            "gli": compute_green_leaf_index(leaf_sums["rgb"]),
            "is_cut": leaf_sums["cut_pixel_count"] > 0,
            "geometry": _encode_wkb(geometries),
        }
    )


def _measure_weeds(region_sums: np.ndarray, geometries: np.ndarray, georeference: Georeference) -> pa.Table:
    west, south, east, north = shapely.bounds(geometries).T
    pixel_to_cm = 100 * georeference.compute_meters_per_pixel(
        *georeference.to_grid((west + east) / 2, (south + north) / 2)
    )
    return pa.table(
        {
            "weed_id": region_sums["position_key"],
            "area_cm2": region_sums["pixel_count"] * compute_pixel_area(pixel_to_cm),
            "is_cut": region_sums["cut_pixel_count"] > 0,
            "geometry": _encode_wkb(geometries),
        }
    )


def compute_pixel_area(pixel_to_cm: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.det(pixel_to_cm))


def compute_green_leaf_index(rgb: np.ndarray) -> pa.Array:
    """Return (2G - R - B) / (2G + R + B) for each row of `rgb`, or null for black."""
    total = rgb @ [1, 2, 1]
    return pa.array(rgb @ [-1, 2, -1] / np.maximum(total, 1), mask=total == 0)


def _encode_wkb(geometries: np.ndarray) -> pa.Array:
    return pa.array(shapely.to_wkb(geometries), pa.binary())
