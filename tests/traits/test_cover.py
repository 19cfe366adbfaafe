import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from fieldpheno.geometry.box import Box
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.traits.cover import UNCLUSTERED_WEED, rasterize_vegetation, sum_cover
from tests.helpers.votes import WEED, make_votes


@given(st.integers(0, 1000))
def test_cover_is_counted_exactly_for_each_plot_and_plant(seed):
    rng, block = np.random.default_rng(seed), Box(8, 4, 33, 37)
    labels = rng.choice([1, 2, WEED], (20, 20)).repeat(2, 0).repeat(2, 1) * (rng.random((40, 40)) < 0.7)
    plots = shapely.buffer(shapely.points(rng.uniform(10, 30, (2, 2))), rng.uniform(3, 20))
    votes, clusters = make_votes(labels, [0, 1], [[0, 0], [9, 9]])
    table = sum_cover(PolygonEdges.from_shapes(plots), votes, clusters, block)
    keys = [(int(row) << 32) + int(column) for row, column in clusters.plant_seeds]
    rows, columns = np.indices(labels.shape)
    expected = {}
    for index, plot in enumerate(plots):
        plot_labels = labels[
            block.contains(rows, columns) & shapely.contains_xy(plot, columns + 0.5, rows + 0.5)
        ]
        for label, key in zip((1, 2, WEED), (*keys, UNCLUSTERED_WEED), strict=True):
            if count := (plot_labels == label).sum():
                expected[index, key] = count
    assert {(row["plot"], row["plant_id"]): row["pixel_count"] for row in table.to_pylist()} == expected
    assert (rasterize_vegetation(votes, Box(0, 0, 40, 40)) == (labels != 0)).all()
