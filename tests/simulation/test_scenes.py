import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldpheno.datasets.samples import SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.simulation.clutter import (
    cast_shadow,
    drop_ground_target,
    drop_markers,
    drop_object,
    drop_tarpaulin,
)
from fieldpheno.simulation.compositing import PasteStyle, paste_plant, replace_soil
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.simulation.residue import Residue
from fieldpheno.simulation.scenes import SCENES
from fieldpheno.simulation.textures import Cutout, Photos
from tests.helpers.datasets import make_sample


@pytest.mark.parametrize("scene_type", SCENES)
@given(seed=st.integers(0, 1000))
def test_scene_labels_are_consistent(scene_type, seed):
    scene = SCENES[scene_type](np.random.default_rng(seed), 64, None)
    assert np.array_equal(
        scene.leaves > 0, np.isin(scene.class_map, (SemanticClass.CROP, SemanticClass.WEED))
    )
    assert np.array_equal(scene.leaves > 0, scene.plants > 0)
    assert set(np.unique(scene.plants)) - {0} <= set(scene.centers)


@pytest.mark.parametrize("add_object", [drop_object, drop_markers, drop_ground_target, drop_tarpaulin])
def test_object_clears_labels_and_shadow_preserves_them(add_object):
    original = make_sample(1)
    shaded, occluded, rng = copy.deepcopy(original), copy.deepcopy(original), np.random.default_rng(0)
    for _ in range(10):
        cast_shadow(rng, shaded)
        add_object(rng, occluded)
    assert shaded.rgb.mean() < 0.8 * original.rgb.mean()
    assert np.array_equal(shaded.leaves, original.leaves)
    is_occluded = occluded.leaves != original.leaves
    assert is_occluded.any()
    assert (occluded.class_map[is_occluded] == SemanticClass.SOIL).all()
    assert (occluded.rgb != original.rgb).any(-1)[is_occluded].mean() > 0.99


def test_pasted_plant_is_labeled_where_it_is_drawn():
    rng, original = np.random.default_rng(0), make_sample(1)
    scene, square = (
        copy.deepcopy(original),
        Cutout(np.full((40, 40, 4), 255, np.uint8), np.ones((40, 40), np.int32)),
    )
    style = PasteStyle(np.array([0, 0, 200]), np.zeros(2), 0)
    paste_plant(rng, scene, square, SemanticClass.CROP, (20, 300), 20, style)
    plant_id = max(scene.centers)
    is_new = scene.plants == plant_id
    assert plant_id not in original.centers
    assert is_new.sum() == pytest.approx(400, rel=0.25)
    assert scene.centers[plant_id] == pytest.approx(np.argwhere(is_new).mean(0) + 0.5, abs=1)
    assert np.median(scene.rgb[is_new], 0) == pytest.approx([0, 0, 200], abs=35)
    assert np.mean(scene.leaves[is_new] == original.leaves.max() + 1) > 0.9
    assert np.array_equal(scene.leaves[~is_new], original.leaves[~is_new])


def test_soil_replacement_preserves_plants():
    original, blue = make_sample(1), np.full((8, 8, 3), (0, 0, 200), np.uint8)
    scene = replace_soil(np.random.default_rng(0), original, Photos(backgrounds=[[blue]]))
    is_soil = original.class_map == SemanticClass.SOIL
    assert np.array_equal(scene.rgb[~is_soil], original.rgb[~is_soil])
    assert np.median(scene.rgb[is_soil], 0).tolist() == [0, 0, 200]


def test_residue_covers_the_specified_fraction():
    residue = Residue(cover=0.3, width_mm=4, length_mm=30, color=np.array([0, 0, 0.8]), cleared_mm=0)
    rgb = render_field(replace(make_demo_field(size_mm=15), residue=residue), Box(0, 0, 300, 300), 2.0).rgb
    assert (rgb[..., 2] > rgb[..., 0]).mean() == pytest.approx(0.3, abs=0.1)
