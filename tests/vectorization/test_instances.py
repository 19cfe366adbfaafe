from dataclasses import replace

import cv2
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fieldpheno.geometry.box import Box, Size
from fieldpheno.output.numbering import assign_ids
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.traits.morphology import measure_block
from tests.helpers.votes import CENTIMETERS, WEED, make_votes, measure_labels

MODEL_SPEC = ModelSpec(reach_px=24)
SHAPE = (128, 192)


def make_dense_field(seed):
    """Return the votes and clusters of adjacent three-leaf plants among weeds of all sizes."""
    rng = np.random.default_rng(seed)
    labels = np.where(cv2.GaussianBlur(rng.normal(size=SHAPE), (0, 0), 2) > rng.uniform(0, 0.2), WEED, 0)
    centers = np.column_stack(np.unravel_index(rng.choice(labels.size, 25, replace=False), SHAPE))
    for leaf, (row, column) in enumerate(np.repeat(centers, 3, axis=0).tolist(), 1):
        start_angle = rng.integers(360)
        cv2.ellipse(
            labels := labels.astype(np.int32),
            (column, row),
            (18, 14),
            0,
            start_angle,
            start_angle + 100,
            leaf,
            -1,
        )
    return make_votes(labels, np.repeat(np.arange(25), 3), centers)


def measure_in_blocks(votes, clusters, size):
    rng = np.random.default_rng(0)
    blocks = []
    for core in Box(0, 0, *SHAPE).split(size):
        vote_indices = np.flatnonzero(
            core.expand(2 * MODEL_SPEC.reach_px).contains(votes["row"], votes["column"])
        )
        rng.shuffle(vote_indices)
        block_clusters = replace(clusters, leaf_of_vote=clusters.leaf_of_vote[vote_indices])
        blocks.append(measure_block(votes[vote_indices], block_clusters, core, CENTIMETERS, MODEL_SPEC))
    rng.shuffle(blocks)
    layers = assign_ids(lambda layer: (block[layer] for block in blocks))
    tables = {name: pa.concat_tables(tables) for name, tables in layers.items()}
    return {name: table.sort_by(table.column_names[0]) for name, table in tables.items()}


@given(st.integers(0, 10_000), st.sampled_from([32, 64, 96]), st.sampled_from([32, 64, 128]))
def test_result_is_independent_of_block_size_and_vote_order(seed, width, height):
    field = make_dense_field(seed)
    assert measure_in_blocks(*field, Size(width, height)) == measure_in_blocks(*field, Size(*SHAPE[::-1]))


def test_ids_start_at_one_in_row_major_order():
    votes, clusters = make_dense_field(1)
    tables = measure_in_blocks(votes, clusters, Size(64, 32))
    for table in tables.values():
        assert table[0].to_pylist() == list(range(1, len(table) + 1))
    plants = tables["plants"].to_pandas()
    assert tables["leaves"]["plant_id"].to_pylist() == plants.plant_id.repeat(plants.leaf_count).tolist()
    assert np.corrcoef(plants.plant_id, plants.center_y)[0, 1] < -0.95


@given(st.integers(0, 10_000))
def test_weeds_are_connected_components_above_minimum_area(seed):
    is_weed = np.random.default_rng(seed).random((40, 40)) < 0.33
    sizes = np.bincount(ndimage.label(is_weed, np.ones((3, 3)))[0].ravel())[1:]
    weeds = measure_labels(is_weed * WEED, [], [])["weeds"]
    assert sorted(weeds["area_cm2"].to_pylist()) == pytest.approx(
        sorted(sizes[sizes >= MODEL_SPEC.thresholds.min_leaf_px])
    )


def test_only_patches_wider_than_max_radius_are_split():
    labels = np.zeros((64, 128), int)
    labels[4:8, 10:110] = labels[32:48, 32:48] = WEED
    areas = measure_labels(labels, [], [], reach_px=24)["weeds"]["area_cm2"].to_pylist()
    assert areas == pytest.approx([40, 80, 80, 80, 80, 40, 256])
