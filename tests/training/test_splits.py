import shutil

import cv2
import numpy as np
import pytest

from fieldpheno.datasets.samples import SemanticClass
from fieldpheno.errors import ConfigError
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality
from fieldpheno.segmentation.model import find_model
from fieldpheno.simulation.textures import Photos
from fieldpheno.training import labeled_data
from fieldpheno.training.config import DatasetConfig, Schedule, TrainingConfig, UnlabeledConfig
from fieldpheno.training.labeled_data import SampleStore, load_labeled_dataset
from fieldpheno.training.pseudo_labels import PseudoLabeler
from fieldpheno.training.sources import SampleIndex
from fieldpheno.training.splits import build_dataset_split
from tests.helpers.datasets import make_sample, save_image, write_phenobench


def test_unlabeled_images_get_pseudo_labels(tmp_path):
    write_phenobench(tmp_path / "data", "train", [2])
    cv2.imwrite(tmp_path / "photo.png", make_sample(1).rgb[..., ::-1])
    unlabeled, model = UnlabeledConfig(tmp_path, share=1), find_model("beet")
    config = TrainingConfig(
        tmp_path / "data", unlabelled=unlabeled, start_from="beet", schedule=Schedule(crop_px=256)
    )
    source = build_dataset_split(config, model.model_spec, "cpu").source
    sample = source(np.random.default_rng(0), SampleIndex(0, 0))
    is_crop = sample.class_map == SemanticClass.CROP
    red, green, _ = sample.rgb[is_crop].T
    assert is_crop.sum() > 1000
    assert (green > red).mean() > 0.85
    assert np.array_equal(sample.leaves > 0, is_crop)
    assert set(np.unique(sample.plants[is_crop])) <= set(sample.centers)


def load_first_sample(directory, model_name="beet", photos=None, **settings):
    model = find_model(model_name)
    dataset = load_labeled_dataset(
        DatasetConfig(directory, **settings), model.model_spec, lambda: PseudoLabeler(model, "cpu"), photos
    )
    return dataset.store.draw_sample(np.random.default_rng(0)), dataset.held_out[0]


def compute_crop_quality(expected, level, actual):
    expected_ids = getattr(expected, level) * (expected.class_map == SemanticClass.CROP)
    return compute_panoptic_quality([Overlaps.from_labels(expected_ids, getattr(actual, level))])


def test_class_map_gets_predicted_instances_for_training_but_not_for_validation(tmp_path):
    write_phenobench(tmp_path, "train", [1])
    for level in ("leaf", "plant"):
        shutil.rmtree(tmp_path / "train" / f"{level}_instances")
    sample, held_out = load_first_sample(tmp_path)
    assert np.array_equal(sample.class_map, make_sample(1).class_map)
    assert compute_crop_quality(make_sample(1), "plants", sample) > 0.8
    assert compute_crop_quality(make_sample(1), "leaves", sample) > 0.6
    assert not held_out.plants.any()


def test_points_become_plant_masks_and_require_a_model(tmp_path):
    expected = make_sample(1)
    centers = [
        expected.centers[plant]
        for plant in np.unique(expected.plants[expected.class_map == SemanticClass.CROP])
    ]
    save_image(tmp_path / "images/a.png", expected.rgb)
    (tmp_path / "points").mkdir()
    (tmp_path / "points/a.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for y, x in centers if 0 < x < 352))
    sample, _ = load_first_sample(tmp_path)
    assert compute_crop_quality(expected, "plants", sample) > 0.6
    assert (sample.class_map == SemanticClass.WEED).any()
    with pytest.raises(ConfigError, match=r"has points or boxes.*--from"):
        build_dataset_split(TrainingConfig(tmp_path), find_model("beet").model_spec, "cpu")


def test_dataset_is_scaled_and_supplies_cutouts(tmp_path):
    photos = Photos()
    sample, _ = load_first_sample(write_phenobench(tmp_path, "train", [1]), "rows", photos, zooms=(0.5,))
    assert sample.class_map.shape == (96, 176)
    assert np.array_equal(sample.leaves, sample.plants)
    red, green, _, _ = np.concatenate([rgba[rgba[..., 3] > 0] for rgba, _ in photos.crops[0]]).T
    assert (green > red).mean() > 0.6
    red, green, _ = photos.backgrounds[0][0].T
    assert (green > red).mean() < 0.001


def test_store_returns_identical_samples_from_disk(monkeypatch):
    monkeypatch.setattr(labeled_data, "MAX_MEMORY_PX", 0)
    store, expected = SampleStore(), make_sample(1)
    store.append(expected)
    actual = store.draw_sample(np.random.default_rng(0))
    assert actual is not expected
    np.testing.assert_equal(vars(actual), vars(expected))
