"""The imaged area of a mosaic, with which a campaign distinguishes lost plants from unobserved ones."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import shapely
from affine import Affine
from rasterio.features import shapes

from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import LocalFrame, from_pixels, to_multipolygon_wkb

_STEP_PX = 8


def trace_block_footprint(valid: np.ndarray | None, window: Box, block: Box) -> pa.Table:
    """Return the imaged area of `block` in (column, row), from the mask `valid`, which covers `window`."""
    parts = np.array([shapely.box(block.left, block.top, block.right, block.bottom)])
    if valid is not None:
        mask = np.ascontiguousarray(valid[block.to_slices(window)][::_STEP_PX, ::_STEP_PX])
        transform = Affine.translation(block.left, block.top) @ Affine.scale(_STEP_PX)
        outlines = shapes(mask.view("u1"), mask, transform=transform) if mask.any() else []
        parts = np.array([shapely.geometry.shape(outline) for outline, _ in outlines], object)
        # The last row and column of cells can extend beyond the block.
        parts = shapely.transform(parts, lambda points: np.minimum(points, (block.right, block.bottom)))
    is_on_edge = (shapely.bounds(parts) == (block.left, block.top, block.right, block.bottom)).any(axis=1)
    return pa.table({"geometry": pa.array(shapely.to_wkb(parts), pa.binary()), "is_on_edge": is_on_edge})


def build_footprint_layer(
    block_footprints: Iterable[pa.Table], georeference: Georeference, local_frame: LocalFrame
) -> pa.Table:
    """Return the `flown` layer: the simplified union of `block_footprints` in map coordinates."""
    table = pa.concat_tables(block_footprints)
    parts = shapely.from_wkb(table["geometry"].to_numpy())
    is_on_edge = table["is_on_edge"].to_numpy()
    # The cost of an overlay grows faster than its input, so only parts that share an edge are merged.
    edge_parts = shapely.get_parts(shapely.disjoint_subset_union_all(parts[is_on_edge]))
    merged = shapely.MultiPolygon([*edge_parts, *parts[~is_on_edge]])
    # Unlike `simplify`, this preserves the topology in linear time.
    merged = from_pixels(
        merged if merged.is_empty else shapely.coverage_simplify(merged, _STEP_PX), georeference
    )
    return pa.table(
        {
            "area_m2": [float(local_frame.compute_area_m2(merged))],
            "geometry": to_multipolygon_wkb(np.array([merged])),
        }
    )
