import numpy as np
import pytest
from affine import Affine
from pyproj import CRS, Proj, Transformer

from fieldpheno.geometry.georeference import Georeference


def make_north_up_georeference(crs, longitude, latitude, step):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude)
    return Georeference(Affine(step, 0, x, 0, -step, y), CRS(crs))


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude", "step", "east_mm", "north_mm"),
    [
        ("EPSG:32632", 9, 50, 0.001, 1.0004, 1.0004),
        ("EPSG:32632+5773", 9, 50, 0.001, 1.0004, 1.0004),
        ("+proj=utm +zone=32 +ellps=intl +towgs84=-87,-98,-121", 9, 50, 0.001, 1.0004, 1.0004),
        ("EPSG:3857", 9, 60, 0.002, 1.0025, 1.0008),
        ("EPSG:4326", 9, 60, 1e-8, 0.5580, 1.1141),
        ("EPSG:2263", -74, 40.7, 0.01, 3.0480, 3.0480),
        ("EPSG:27572", 2.337, 46.8, 0.001, 1.0001, 1.0001),
    ],
)
def test_pixel_size_is_the_geodesic_size(crs, longitude, latitude, step, east_mm, north_mm):
    (matrix,) = (
        make_north_up_georeference(crs, longitude, latitude, step).compute_meters_per_pixel(0, 0) * 1000
    )
    assert matrix == pytest.approx(np.diag([east_mm, -north_mm]), abs=2e-4)


def test_pixel_steps_are_relative_to_true_north():
    (matrix,) = make_north_up_georeference("EPSG:3413", 10, 70, 0.001).compute_meters_per_pixel(0, 0)
    image_up_azimuth = np.degrees(np.arctan2(*-matrix[:, 1]))
    assert image_up_azimuth == pytest.approx(Proj(3413).get_factors(10, 70).meridian_convergence, abs=0.01)


def test_georeference_without_crs_scales_by_meters_per_unit():
    georeference = Georeference(Affine(2, 0, 5, 0, -3, 7), meters_per_unit=0.5)
    assert georeference.compute_meters_per_pixel([0, 9], [0, 9]).tolist() == [[[1, 0], [0, -1.5]]] * 2
    assert georeference.to_map(1, 2) == (9, 4)
    assert georeference.to_grid(9, 4) == pytest.approx((1, 2))


def test_empty_positions_return_an_empty_matrix_array():
    assert make_north_up_georeference("EPSG:32632", 9, 50, 0.001).compute_meters_per_pixel([], []).shape == (
        0,
        2,
        2,
    )
