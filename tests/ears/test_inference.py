import numpy as np
import pytest

import fieldpheno
from fieldpheno.ears.clustering import split_by_gaps, split_by_votes
from fieldpheno.ears.inference import label_points
from fieldpheno.ears.metrics import compute_scores, score_plant
from fieldpheno.ears.simulation.wheat import simulate_wheat
from fieldpheno.ears.training.samples import TEST_STREAM, simulate_plant
from fieldpheno.ears.voxels import voxelize


def test_shipped_model_reaches_documented_scores_on_real_plants(real_data):
    result = fieldpheno.evaluate_ears(real_data / "clouds" / "wheat", label="7", ear_label=0, instances="8")
    assert [scores["true_ears"] for scores in result.plants.values()] == [11, 10, 8, 7, 9, 2]
    assert result.mean["ear_iou"] >= 0.87
    assert result.mean["count_error"] <= 1.0


def test_shipped_model_segments_typical_simulated_plants(shipped_network):
    plants = [score_plant(shipped_network, simulate_plant(TEST_STREAM, index)) for index in range(12)]
    assert np.median([scores["ear_iou"] for scores in plants]) >= 0.8
    assert np.median([scores["count_error"] for scores in plants]) <= 1


@pytest.mark.parametrize("density", [0.3, 15])
def test_segmentation_is_accurate_at_low_and_high_density(shipped_network, density):
    points, ear_ids = simulate_wheat(18, density)
    scores = compute_scores(ear_ids, label_points(shipped_network, voxelize(points)).ear_ids)
    assert scores["ear_iou"] > 0.75
    assert scores["count_error"] <= 1


def test_dense_cloud_with_noise_and_outliers_is_segmented(shipped_network):
    rng = np.random.default_rng(0)
    points, ear_ids = (np.repeat(column, 40, axis=0) for column in simulate_wheat(11))
    is_outlier = rng.random(len(points)) < 0.02
    points += rng.normal(0, 1, points.shape) * np.where(is_outlier, 3, 0.08)[:, None]
    scores = compute_scores(ear_ids * ~is_outlier, label_points(shipped_network, voxelize(points)).ear_ids)
    assert scores["ear_iou"] > 0.8
    assert scores["count_error"] <= 1


def test_labels_are_invariant_to_scale_translation_and_distant_outliers(shipped_network, wheat):
    points = wheat[0]
    outliers = np.random.default_rng(0).normal(0, 3000, (100, 3))
    transformed = np.concatenate([points, outliers]) / 100 + (500_000, 5_600_000, 80)
    expected, actual = (
        label_points(shipped_network, voxelize(cloud)).ear_ids for cloud in (points, transformed)
    )
    scores = compute_scores(expected, actual[: len(points)])
    assert scores["ear_iou"] > 0.9
    assert scores["count_error"] == 0


def test_misclassified_points_have_higher_uncertainty(shipped_network, wheat):
    labels = label_points(shipped_network, voxelize(wheat[0]))
    is_misclassified = (labels.ear_ids > 0) != (wheat[1] > 0)
    assert labels.uncertainty[is_misclassified].mean() > 5 * labels.uncertainty[~is_misclassified].mean()
    assert 0 <= labels.uncertainty.min() < labels.uncertainty.max() <= 1


def test_votes_separate_touching_ears_and_drop_a_fragment():
    rng = np.random.default_rng(0)
    centers = np.repeat([[0, 0, 0.9], [0.02, 0, 0.9], [0.3, 0, 0.5]], [200, 200, 8], axis=0)
    sites = centers + rng.uniform(-1, 1, centers.shape) * (0.01, 0.01, 0.06)
    votes = centers + rng.normal(0, 0.002, centers.shape)
    assert not split_by_votes(sites, votes, np.full(len(sites), 0.55)).any()
    ids = split_by_votes(sites, votes, np.ones(len(sites)))
    first, second, fragment = (set(part) for part in np.split(ids, [200, 400]))
    assert (len(first), len(second), len(first | second | fragment), fragment) == (1, 1, 3, {0})
    assert len(set(split_by_gaps(sites)) - {0}) == 1


def test_horizontal_ear_with_drifting_votes_is_not_split():
    sites = np.random.default_rng(0).uniform(-1, 1, (1000, 3)) * (0.12, 0.01, 0.01)
    votes = 0.02 * np.tanh(sites / 0.03) * (1, 0, 0)
    assert set(split_by_votes(sites, votes, np.ones(1000))) == {1}


def test_scores_match_manually_computed_values():
    assert compute_scores(np.array([1, 2, 3, 0, 0, 0, 0]), np.array([1, 0, 0, 1, 0, 0, 0])) == {
        "accuracy": 4 / 7,
        "miou": 0.375,
        "ear_iou": 0.25,
        "non_ear_iou": 0.5,
        "true_ears": 3,
        "found_ears": 1,
        "count_error": 2,
    }
    assert compute_scores(np.zeros(3, int), np.zeros(3, int))["ear_iou"] == 1
