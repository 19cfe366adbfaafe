"""Conversion of a result that the user has corrected in QGIS to labeled tiles."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas
import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from fieldpheno.common.files import to_gdal_path
from fieldpheno.datasets.samples import DatasetItem, GroundTruth, LabeledImage, SemanticClass, renumber_labels
from fieldpheno.errors import DatasetError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.local_frame import to_map_polygon
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.output.reader import Result, open_result
from fieldpheno.segmentation.model import ModelSpec

MAX_TILE_SIZE_PX = 1024
MARGIN_PX = 64
"""Context around the checked area: it is network input, but is excluded from the loss."""


@dataclass(frozen=True)
class _Corrections:
    mosaic: Mosaic
    checked: shapely.Geometry
    leaves: geopandas.GeoDataFrame
    """The column `plant` contains the 1-based row index of each leaf's plant."""
    weeds: geopandas.GeoDataFrame
    canopy: geopandas.GeoDataFrame
    """Closed rows: crop without instances."""

    def read(self, box: Box) -> GroundTruth:
        """Return the pixels in `box` and their labels, which are `UNKNOWN` outside the checked area."""
        patch, footprint = self.mosaic.read(box), to_map_polygon(box, self.mosaic.georeference)
        transform = self.mosaic.georeference.transform @ Affine.translation(box.left, box.top)

        def rasterize_layer(layer: geopandas.GeoDataFrame) -> np.ndarray:
            """Rasterize `layer` as 1-based row indices. Where polygons overlap, the last row is used."""
            rows = np.sort(layer.sindex.query(footprint))
            shapes = zip(layer.geometry.array[rows], rows + 1, strict=True)
            return rasterize(shapes, box.shape, transform=transform, dtype="int32")

        is_known = rasterize([self.checked], box.shape, transform=transform, dtype="uint8") > 0
        rgb = patch.rgb
        if patch.valid is not None:
            is_known, rgb = is_known & patch.valid, rgb * patch.valid[..., None]
        leaves = rasterize_layer(self.leaves) * is_known
        class_map = np.select(
            [~is_known, (leaves > 0) | (rasterize_layer(self.canopy) > 0), rasterize_layer(self.weeds) > 0],
            [SemanticClass.UNKNOWN, SemanticClass.CROP, SemanticClass.WEED],
        )
        plants = np.append(0, self.leaves["plant"])[leaves]
        return GroundTruth(
            LabeledImage(rgb, class_map.astype(np.uint8), renumber_labels(leaves), renumber_labels(plants))
        )


def list_corrected_items(path: Path, model_spec: ModelSpec) -> list[DatasetItem]:
    """Return tiles of the `checked` area of the result `path`, resampled to the GSD of `model_spec`."""
    result = open_result(path)
    if model_spec.min_plant_width_px and (working_gsd_mm := result.info.get("working_gsd_mm")):
        mosaic = result.open_mosaic().resample_to(working_gsd_mm, working_gsd_mm)
    else:
        mosaic = result.open_mosaic().resample_to(model_spec.finest_gsd_mm, model_spec.enlarge_to_mm)
    extent = to_map_polygon(mosaic.bounds, mosaic.georeference)
    checked = shapely.union_all(_read_layer(result, "checked").geometry.array) & extent
    if not checked.area:
        raise DatasetError(
            f"{path} has no checked area on its mosaic. "
            "In QGIS, draw a polygon in the layer `checked` around what you have corrected, and save it."
        )
    plants = _read_layer(result, "plants", checked)
    if model_spec.has_leaves:
        leaves = _assign_plants(_read_layer(result, "leaves", checked), plants, path)
    else:
        leaves = plants.assign(plant=np.arange(len(plants)) + 1)
    canopy = _read_layer(result, "canopy", checked) if "canopy" in result.columns else plants.iloc[:0]
    corrections = _Corrections(mosaic, checked, leaves, _read_layer(result, "weeds", checked), canopy)
    return [
        DatasetItem(f"{path.stem}_{box.top}_{box.left}", partial(corrections.read, box), mosaic.gsd_mm)
        for box in _split_into_tiles(mosaic, checked)
    ]


def _read_layer(result: Result, name: str, mask: shapely.Geometry | None = None) -> geopandas.GeoDataFrame:
    """Read the features of layer `name` that intersect `mask`, and repair invalid geometries."""
    if name not in result.columns:
        raise DatasetError(
            f"{result.path} has no layer `{name}`. Specify a flight's result with all its layers."
        )
    layer = geopandas.read_file(to_gdal_path(result.path), layer=name, mask=mask).dropna(subset="geometry")
    return layer.set_geometry(layer.make_valid(method="structure")).reset_index(drop=True)


def _assign_plants(
    leaves: geopandas.GeoDataFrame, plants: geopandas.GeoDataFrame, path: Path
) -> geopandas.GeoDataFrame:
    """Return `leaves` with a `plant` column, assigned by `plant_id`, else by the largest overlap."""
    leaf_indices, plant_indices = plants.sindex.query(leaves.geometry, "intersects")
    overlap = shapely.area(
        shapely.intersection(leaves.geometry.array[leaf_indices], plants.geometry.array[plant_indices])
    )
    plant_of_leaf = np.zeros(len(leaves), np.int64)
    order = np.argsort(overlap)
    plant_of_leaf[leaf_indices[order]] = plant_indices[order] + 1
    # Splitting a plant in QGIS duplicates its id.
    unique_ids = plants["plant_id"].dropna().drop_duplicates(keep=False)
    plant_by_id = leaves["plant_id"].map(dict(zip(unique_ids, unique_ids.index + 1, strict=True)))
    plant_of_leaf = np.where(plant_by_id.notna(), plant_by_id, plant_of_leaf).astype(np.int64)

    def raise_if_any(features: geopandas.GeoDataFrame, description: str, hint: str) -> None:
        if len(features):
            point = features.geometry.iloc[0].representative_point()
            raise DatasetError(
                f"{path} has {description} at {point.x:.10g}, {point.y:.10g} ({len(features)} in all). {hint}"
            )

    raise_if_any(
        leaves[plant_of_leaf == 0],
        "a leaf without a plant",
        "Set its plant_id, draw its plant, or delete it.",
    )
    is_leafless = ~np.isin(plants.index + 1, plant_of_leaf) & ~np.isin(
        plants.index, plant_indices[overlap > 0]
    )
    raise_if_any(plants[is_leafless], "a plant without leaves", "Draw its leaves, or delete it.")
    return leaves.assign(plant=plant_of_leaf)


def _split_into_tiles(mosaic: Mosaic, checked: shapely.Geometry) -> list[Box]:
    """Return tiles of at most `MAX_TILE_SIZE_PX` that cover the area `checked` and its margin."""
    boxes: list[Box] = []
    parts = shapely.get_parts(shapely.transform(checked, mosaic.georeference.to_grid, interleaved=False))
    # Nearby areas are merged before tiling, so that no plant is counted twice.
    for area in shapely.get_parts(shapely.union_all(shapely.envelope(shapely.buffer(parts, MARGIN_PX)))):
        region = Box(*map(round, area.bounds)) & mosaic.bounds
        size = Size(
            *(
                -(-length_px // -(-length_px // MAX_TILE_SIZE_PX))
                for length_px in (region.width, region.height)
            )
        )
        boxes += region.split(size)
    return [box for box in boxes if checked.intersection(to_map_polygon(box, mosaic.georeference)).area]
