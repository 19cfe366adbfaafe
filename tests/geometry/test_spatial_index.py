import numpy as np
import pytest

from fieldpheno.geometry.spatial_index import find_nearest_neighbors


def test_nearest_neighbors_are_exact_far_from_the_origin():
    positions = np.random.default_rng(0).uniform(-50, 50, (400, 2)) + 5_000_000
    distances = np.hypot(*(positions[:, None] - positions).T)
    np.fill_diagonal(distances, np.inf)
    assert find_nearest_neighbors(positions)[0] == pytest.approx(distances.min(axis=1))
