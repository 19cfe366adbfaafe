import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fieldpheno.ears.traits import measure_ear


@pytest.mark.parametrize(("tilt", "awn_points"), [(0, 0), (30, 0), (30, 200), (80, 200)])
def test_a_cylinder_is_measured_without_its_awns(tilt, awn_points):
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 3000)
    body = np.column_stack([0.6 * np.cos(angle), 0.6 * np.sin(angle), rng.uniform(0, 8, 3000)])
    awns = (0, 0, 8) + rng.random((awn_points, 1)) * rng.normal((0, 0, 6), (1, 1, 0), (awn_points, 3))
    points = Rotation.from_euler("x", tilt, degrees=True).apply(np.concatenate([body, awns]))
    ear = measure_ear(points, ground_z=-50)
    assert ear.length == pytest.approx(8, rel=0.06)
    assert ear.width == pytest.approx(1.2, rel=0.03)
    assert ear.volume == pytest.approx(np.pi * 0.6**2 * 8, rel=0.08)
    assert ear.height == pytest.approx(50 + 8 * np.cos(np.radians(tilt)), abs=0.5)
    assert ear.tilt_deg == pytest.approx(tilt, abs=1)


@pytest.mark.parametrize("point_count", [1, 2, 40])
def test_coincident_points_have_zero_size(point_count):
    ear = measure_ear(np.ones((point_count, 3)), ground_z=0)
    assert (ear.length, ear.width, ear.volume, ear.height) == (0, 0, 0, 1)
