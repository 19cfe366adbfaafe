import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from fieldpheno.cli.main import main
from fieldpheno.clustering.cluster import Clusters
from fieldpheno.datasets.loaders import list_directory_items
from fieldpheno.datasets.samples import DatasetItem, GroundTruth, LabeledImage, SemanticClass
from fieldpheno.evaluation.metrics import MetricAccumulator
from tests.helpers.datasets import make_sample, save_image, write_phenobench


def make_striped_sample(*leaves):
    """Return a sample of rectangular leaves 10 px tall, each specified as (left, right, plant id)."""
    leaf_ids, plant_ids = np.zeros((2, 12, 100), np.int32)
    for leaf_id, (left, right, plant) in enumerate(leaves, start=1):
        leaf_ids[:10, left:right], plant_ids[:10, left:right] = leaf_id, plant
    return LabeledImage(
        np.zeros((12, 100, 3), np.uint8), (leaf_ids > 0).astype(np.uint8), leaf_ids, plant_ids
    )


def score_prediction(expected, predicted, **truth_options):
    accumulator, scores = MetricAccumulator(), np.linspace(0.9, 0.5, 9)
    accumulator.add(
        DatasetItem("a", None, gsd_mm=2.0),
        GroundTruth(expected, **truth_options),
        predicted,
        Clusters(*[scores] * 6),
    )
    return accumulator.compute_scores()


def test_scores_match_analytic_values():
    expected = make_striped_sample((0, 10, 1), (10, 20, 1), (50, 60, 2))
    predicted = make_striped_sample((0, 8, 1), (50, 60, 2), (80, 90, 3))
    scores = score_prediction(expected, predicted)
    assert scores["leaves"]["pq"] == pytest.approx((0.8 + 1) / 3)
    assert scores["plants"]["pq"] == pytest.approx(1 / 2.5)
    assert scores["leaves"]["ap50"] == pytest.approx(2 / 3, abs=0.01)
    assert scores["leaves"]["ar"] == pytest.approx((7 * 2 + 3 * 1) / 30)
    assert scores["leaves"]["ap_medium"] is None
    assert scores["cover"]["crop_iou"] == pytest.approx(18 / 40)
    assert scores["per_plant"] == pytest.approx(
        {
            "leaf_count_error": 0.5,
            "leaf_count_bias": -0.5,
            "leaf_count_agreement": 0.5,
            "symmetric_best_dice": (16 / 18 / 2 + 1) / 2,
            "foreground_dice": (16 / 28 + 1) / 2,
            "area_error_cm2": 120 * 0.04 / 2,
            "area_bias_cm2": -120 * 0.04 / 2,
        }
    )


def test_partial_leaf_and_predictions_inside_it_are_ignored():
    expected, predicted = (
        make_striped_sample((0, 10, 1), (10, 30, 1)),
        make_striped_sample((0, 10, 1), (10, 15, 1)),
    )
    assert score_prediction(expected, predicted)["leaves"]["pq"] == 0.5
    assert score_prediction(expected, predicted, partial_leaves=np.array([2]))["leaves"]["pq"] == 1


def test_crop_predicted_on_a_weed_is_a_false_positive_unless_the_weed_is_partial(tmp_path):
    write_phenobench(tmp_path, "val", [1])
    scene = make_sample(1)
    weeds = np.unique(scene.plants[scene.class_map == SemanticClass.WEED])
    predicted = replace(scene, leaves=scene.plants)

    def compute_plant_pq():
        (item,) = list_directory_items(tmp_path, ("val",))
        accumulator, scores = MetricAccumulator(), np.ones(scene.plants.max())
        accumulator.add(item, item.read(), predicted, Clusters(*[scores] * 6))
        return accumulator.compute_scores()["plants"]["pq"]

    assert compute_plant_pq() < 0.9
    visibility = np.where(np.isin(scene.plants, weeds), 100, 255).astype(np.uint8)
    save_image(tmp_path / "val/plant_visibility/1.png", visibility)
    assert compute_plant_pq() == 1


def test_empty_prediction_scores_zero():
    scores = score_prediction(make_striped_sample((0, 10, 1)), make_striped_sample())
    assert scores["plants"]["pq"] == scores["plants"]["ap"] == scores["per_plant"]["foreground_dice"] == 0


def test_evaluate_prints_a_table_and_writes_json_and_overlays(tmp_path):
    data = write_phenobench(tmp_path / "data", "val", [1, 2])
    cli_result = CliRunner().invoke(main, ["evaluate", str(data), "-o", str(tmp_path / "out")])
    scores = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert scores["cover"]["pq_plus"] > 0.6
    assert f"{scores['leaves']['pq']:.3f}" in cli_result.stdout
    assert len(list((tmp_path / "out").glob("*.jpg"))) == 2
