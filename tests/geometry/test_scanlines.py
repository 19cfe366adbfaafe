import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.scanlines import PolygonEdges, expand_spans


@given(st.integers(0, 1000), st.integers(3, 40), st.integers(3, 40))
def test_spans_of_all_blocks_cover_each_interior_pixel_center_once(seed, width, height):
    rng = np.random.default_rng(seed)
    disks = shapely.buffer(shapely.points(rng.uniform(-5, 45, (4, 2))), rng.uniform(2, 15, 4), quad_segs=2)
    shapes = np.array([shapely.union_all(disks[:3]) - disks[3], shapely.Polygon(), disks[3]])
    edges, counts = PolygonEdges.from_shapes(shapes), np.zeros((3, 40, 40), int)
    for block in Box(0, 0, 40, 40).split(Size(width, height)):
        selected_indices = edges.find_intersecting(block)
        polygon_indices, rows, columns = expand_spans(edges.compute_spans(selected_indices, block))
        np.add.at(counts, (selected_indices[polygon_indices], rows + block.top, columns + block.left), 1)
    rows, columns = np.indices((40, 40)) + 0.5
    assert (counts == shapely.contains_xy(shapes[:, None, None], columns, rows)).all()
