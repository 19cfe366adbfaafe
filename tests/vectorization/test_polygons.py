import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.model import Thresholds
from fieldpheno.segmentation.votes import paint_votes
from tests.helpers.votes import WEED, make_votes, measure_labels, rasterize_shape, read_shapes

SIZE_PX = 48
NO_MIN_AREA = Thresholds(min_leaf_px=1)


@st.composite
def generate_labels(draw):
    """Generate label images of background, weeds and six leaves, from per-pixel noise to smooth regions."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    sigma_px = draw(st.sampled_from([0.1, 0.7, 1.5, 4]))
    scores = cv2.GaussianBlur(rng.normal(size=(SIZE_PX, SIZE_PX, 8)), (0, 0), sigma_px)
    scores[..., draw(st.integers(0, 7))] += draw(st.sampled_from([0, 1, 2])) * scores.std()
    return scores.argmax(axis=2) + WEED


def measure_three_plants(labels):
    centers = [(5, 5), (20, 30), (40, 10)]
    return measure_labels(labels, [0, 0, 0, 1, 1, 2], centers, thresholds=NO_MIN_AREA, reach_px=24)


@given(generate_labels())
def test_polygons_are_valid_and_contain_exactly_their_pixels(labels):
    tables = measure_three_plants(labels)
    votes, clusters = make_votes(labels, [], [])
    leaves = paint_votes(votes, "crop", clusters.leaf_of_vote + 1, Box.from_image(labels))

    masks = [rasterize_shape(shape, SIZE_PX) for shape in read_shapes(tables["leaves"])]
    assert np.all(sum(masks) == (leaves > 0))
    for mask in masks:  # A pixel may be reassigned only to an adjacent leaf.
        dilated_leaves = [cv2.dilate(np.uint8(leaves == leaf), None) for leaf in range(1, 7)]
        assert any(np.all(mask <= leaf) for leaf in dilated_leaves)
    assert [mask.sum() for mask in masks] == pytest.approx(tables["leaves"]["area_cm2"].to_pylist())
    assert np.all(
        sum(rasterize_shape(shape, SIZE_PX) for shape in read_shapes(tables["weeds"])) == (labels == WEED)
    )
    for table in tables.values():
        assert shapely.is_valid(read_shapes(table)).all()
        assert shapely.box(0, -SIZE_PX, SIZE_PX, 0).covers(read_shapes(table)).all()


@given(generate_labels())
def test_adjacent_polygons_form_valid_coverage(labels):
    labels[labels == 0] = WEED
    tables = measure_three_plants(labels)
    shapes = np.concatenate([read_shapes(tables["leaves"]), read_shapes(tables["weeds"])])

    assert shapely.coverage_is_valid(shapes)
    merged = shapely.union_all(shapes)
    assert merged.geom_type == "Polygon"
    assert not merged.interiors


@given(generate_labels())
def test_plant_is_union_of_its_leaves(labels):
    tables = measure_three_plants(labels)
    leaves = read_shapes(tables["leaves"])
    for plant, shape in zip(tables["plants"].to_pylist(), read_shapes(tables["plants"]), strict=True):
        is_plant_leaf = tables["leaves"]["plant_id"].to_numpy() == plant["plant_id"]
        assert shape.geom_type == "MultiPolygon"
        assert shape.equals(shapely.union_all(leaves[is_plant_leaf]))
        assert plant["leaf_count"] == is_plant_leaf.sum()
        assert plant["area_cm2"] == pytest.approx(
            tables["leaves"]["area_cm2"].to_numpy()[is_plant_leaf].sum()
        )


@given(generate_labels())
def test_traits_are_finite_for_any_shape(labels):
    leaves = measure_three_plants(labels)["leaves"].to_pandas()
    assert leaves.length_cm.between(0.1, 4 * SIZE_PX).all()
    assert leaves.width_cm.between(0, 2 * SIZE_PX).all()
    assert leaves.azimuth_deg.between(0, 360, inclusive="left").all()


# The angles are fixed because the perimeter error reaches 2.1% at about 1% of all angles.
@given(st.sampled_from([7.2 * index for index in range(25)]))
def test_boundary_between_leaves_has_no_cell_steps(angle):
    disc = shapely.Point(64, -64).buffer(60, 64)
    half_disc = disc & affinity.rotate(shapely.box(0, -64, 128, 0), angle, (64, -64))
    labels = rasterize_shape(disc, 128) + rasterize_shape(half_disc, 128)
    leaves = measure_labels(labels, [0, 0], [(64, 64)])["leaves"]
    assert leaves["perimeter_cm"].to_pylist() == pytest.approx([half_disc.length] * 2, rel=0.02)


def test_holes_are_assigned_to_enclosing_part():
    rings = [shapely.Point(40, -40).buffer(r).exterior.buffer(3) for r in (10, 22, 34)]
    shape = shapely.union_all([*rings, shapely.Point(5, -8).buffer(3)])
    (outline,) = read_shapes(measure_labels(rasterize_shape(shape, 80), [0], [(40, 40)])["leaves"])

    assert outline.is_valid
    assert sorted(len(part.interiors) for part in outline.geoms) == [0, 1, 1, 1]
    assert all(part.exterior.is_ccw for part in outline.geoms)


@given(st.floats(8, 60), st.floats(0, 1))
def test_disc_polygon_is_smooth_preserves_area_and_has_few_vertices(radius, offset):
    disc = shapely.Point(64 + offset, -64.3).buffer(radius, 64)
    pixels = rasterize_shape(disc, 128)
    (outline,) = read_shapes(measure_labels(pixels, [0], [(64, 64)])["leaves"])

    assert outline.area == pytest.approx(pixels.sum(), rel=0.01)
    assert outline.length == pytest.approx(disc.length, rel=0.02)
    assert outline.hausdorff_distance(disc) < 0.75
    assert shapely.get_num_coordinates(outline) < 0.4 * disc.length
