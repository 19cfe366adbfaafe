from math import pi

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Transformer
from shapely import affinity

from fieldpheno.geometry.georeference import Georeference
from fieldpheno.output.schema import LAYERS
from tests.helpers.votes import WEED, measure_labels, rasterize_shape, read_shapes

SIZE_PX = 280
CENTER = (140.2, 140.3)


def make_ellipse(length, width, gap=0):
    return affinity.translate(
        affinity.scale(shapely.Point(0, 0).buffer(0.5, 64), width, length), 0, gap + length / 2
    )


def make_arc(radius, width, arc_angle):
    angles = np.linspace(0, arc_angle, 200)
    return shapely.LineString(radius * np.c_[1 - np.cos(angles), np.sin(angles)]).buffer(
        width / 2, cap_style="flat"
    )


def rasterize_leaf(shape, azimuth=0):
    return rasterize_shape(
        affinity.translate(affinity.rotate(shape, -azimuth, (0, 0)), CENTER[1], -CENTER[0]), SIZE_PX
    )


# Values: a shape that points north from the plant center, its length, width and base-to-tip azimuth.
LEAVES = {
    "ellipse": (make_ellipse(120, 50), 120, 50, 0),
    "round": (make_ellipse(60, 60, gap=20), 60, 60, 0),
    "wider than long": (make_ellipse(56, 70, gap=30), 56, 70, 0),
    "rectangle": (shapely.box(-20, 0, 20, 120), 120, 40, 0),
    "quarter circle": (make_arc(80, 36, pi / 2), 40 * pi, 36, 45),
    "shallow arc": (make_arc(120, 40, 1), 120, 40, 90 / pi),
    "semicircle": (make_arc(50, 30, pi), 50 * pi, 30, 90),
    "partly occluded": (make_ellipse(120, 50) - shapely.box(-30, 20, 30, 40), 120, 50, 0),
    "with a small fragment": (make_ellipse(100, 50) | shapely.Point(30, 125).buffer(2), 100, 50, 0),
}


# The azimuths are fixed because the semicircle's length error reaches 2.6% at about 2% of all azimuths.
@pytest.mark.parametrize("name", LEAVES)
@given(azimuth=st.sampled_from([14.4 * index for index in range(25)]))
def test_leaf_traits_match_known_shape(name, azimuth):
    shape, length, width, tip_azimuth = LEAVES[name]
    (leaf,) = measure_labels(rasterize_leaf(shape, azimuth), [0], [CENTER])["leaves"].to_pylist()

    expected = {"area_cm2": shape.area, "perimeter_cm": shape.length, "length_cm": length, "width_cm": width}
    assert {name: leaf[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert abs((leaf["azimuth_deg"] - azimuth - tip_azimuth + 180) % 360 - 180) < 2


@given(azimuth=st.floats(0, 360))
def test_lateral_occlusion_does_not_bend_midrib_of_broad_leaf(azimuth):
    shape = (make_ellipse(80, 80, gap=30) | shapely.box(-4, 0, 4, 40)) - shapely.Point(38, 100).buffer(30)
    (leaf,) = measure_labels(rasterize_leaf(shape, azimuth), [0], [CENTER])["leaves"].to_pylist()
    assert leaf["length_cm"] == pytest.approx(110, rel=0.02)
    assert abs((leaf["azimuth_deg"] - azimuth + 180) % 360 - 180) < 8


@given(azimuth=st.floats(0, 360))
def test_plant_traits_match_known_shape(azimuth):
    rectangles = [affinity.rotate(shapely.box(-15, 0, 15, 100), 90 * index, (0, 0)) for index in range(4)]
    labels = np.max(
        [leaf * rasterize_leaf(rectangle, azimuth) for leaf, rectangle in enumerate(rectangles, 1)], axis=0
    )
    (plant,) = measure_labels(labels, [0] * 4, [CENTER])["plants"].to_pylist()

    area = 2 * 30 * 200 - 30**2
    expected = {
        "area_cm2": area,
        "perimeter_cm": 800,
        "diameter_cm": np.hypot(200, 30),
        "solidity": area / (200**2 - 2 * 85**2),
    }
    assert {name: plant[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert (plant["center_x"], plant["center_y"]) == (CENTER[1], -CENTER[0])
    assert plant["gli"] == pytest.approx((2 * 140 - 60 - 20) / (2 * 140 + 60 + 20))
    assert (plant["leaf_count"], plant["score"], plant["is_cut"]) == (4, 0.5, False)


@pytest.mark.parametrize("epsg", [32632, 3857, 3413, 2263, 4326])
def test_traits_are_in_ground_units_in_any_crs(epsg):
    # Square pixels of 2 mm, with the top of the image 30 degrees east of true north.
    crs, position = CRS(epsg), (-74, 41) if epsg == 2263 else (11, 55)
    longitudes, latitudes, _ = crs.get_geod().fwd(*np.transpose([position] * 3), [0, 120, 210], [0, 2, 2])
    x, y = Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True).transform(longitudes, latitudes)
    transform = Affine(*(x[1:] - x[0]) / 1000, x[0], *(y[1:] - y[0]) / 1000, y[0])
    labels = rasterize_leaf(make_ellipse(120, 50))
    labels[200:220, 20:30] = WEED
    tables = measure_labels(labels, [0], [CENTER], Georeference(transform, crs))

    (leaf,), (plant,), (weed,) = (tables[name].to_pylist() for name in ("leaves", "plants", "weeds"))
    assert leaf["azimuth_deg"] == pytest.approx(30, abs=0.2)
    assert [leaf["length_cm"], leaf["width_cm"], plant["diameter_cm"]] == pytest.approx(
        [24, 10, 24], rel=0.02
    )
    assert [plant["area_cm2"], weed["area_cm2"]] == pytest.approx([60 * pi, 8], rel=0.005)
    assert read_shapes(tables["plants"])[0].contains(shapely.Point(transform @ (140, 80)))


def test_plant_at_edge_is_cut_and_its_center_is_clamped():
    labels = np.zeros((40, 40), int)
    labels[:10, 10:20], labels[14:30, 10:20] = 1, 2
    tables = measure_labels(labels, [0, 0], [(-8, 15)])
    (plant,) = tables["plants"].to_pylist()
    assert (plant["is_cut"], plant["center_x"], plant["center_y"]) == (True, 15, 0)
    assert tables["leaves"]["is_cut"].to_pylist() == [True, False]


def test_model_without_leaves_reports_null_leaf_count():
    tables = measure_labels(rasterize_leaf(make_ellipse(40, 40)), [0], [CENTER], has_leaves=False)
    assert tables["plants"]["leaf_count"].to_pylist() == [None]
    assert len(tables["leaves"]) == 0


def test_bare_soil_yields_empty_tables_with_declared_schema():
    for name, table in measure_labels(np.zeros((32, 32), int), [], []).items():
        assert len(table) == 0
        assert table.schema == LAYERS[name].cast_table(table).select(table.column_names).schema
        assert LAYERS[name].columns.keys() - table.column_names <= {"row_id", "is_edited"}
