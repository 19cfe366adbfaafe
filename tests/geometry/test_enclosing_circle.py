import numpy as np
import pytest
import shapely

from fieldpheno.geometry.enclosing_circle import compute_enclosing_radii


@pytest.mark.parametrize("point_count", [1, 2, 3, 4, 12, 200])
@pytest.mark.parametrize("origin", [0, 1e6])
def test_radii_match_geos(point_count, origin):
    rng = np.random.default_rng(point_count)
    angles = rng.uniform(0, 2 * np.pi, (100, point_count))
    scattered = rng.normal(0, 20, (100, point_count, 2))
    on_circle = 30 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    on_grid = rng.integers(0, 5, (100, point_count, 2))
    points = origin + np.concatenate([scattered, on_circle, on_grid])
    hulls = shapely.convex_hull(shapely.multipoints(points))
    assert compute_enclosing_radii(hulls) == pytest.approx(shapely.minimum_bounding_radius(hulls), abs=1e-6)


def test_empty_input_has_no_radii():
    assert compute_enclosing_radii(np.empty(0, object)).shape == (0,)
