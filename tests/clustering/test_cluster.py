from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldpheno.clustering.cluster import cluster_votes
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.model import ModelSpec, Thresholds
from fieldpheno.segmentation.votes import VOTE, paint_votes
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.simulation.ground_truth import build_ideal_votes
from tests.helpers.votes import compute_cell_centers, encode_channels, encode_probability, set_vote_targets

BOX = Box(-160, 0, 160, 640)
MODEL_SPEC = ModelSpec(thresholds=Thresholds(min_leaf_px=1, min_plant_px=1))


@pytest.fixture(scope="module")
def ground_truth():
    return build_ideal_votes(render_field(make_demo_field(3, size_mm=130), BOX, 1.0), BOX)


def paint_labels(votes, clusters, box=BOX):
    leaves = paint_votes(votes, "crop", clusters.leaf_of_vote + 1, box)
    return leaves, np.append(0, clusters.plant_of_leaf + 1)[leaves]


def cluster_copy(votes, model_spec):
    votes = votes.copy()
    return votes, cluster_votes(votes, model_spec)


def compare_labels(labels_a, labels_b):
    return [
        compute_panoptic_quality([Overlaps.from_labels(*pair)])
        for pair in zip(labels_a, labels_b, strict=True)
    ]


def make_crop_votes(ground_truth, noise_px, seed=0):
    """Return crop votes for the true leaf centroids and plant centers, with Gaussian noise of `noise_px`."""
    votes, clusters = ground_truth[0][ground_truth[1].leaf_of_vote >= 0], ground_truth[1]
    leaf_of_vote = clusters.leaf_of_vote[clusters.leaf_of_vote >= 0]
    centroids = np.column_stack(
        [
            np.bincount(leaf_of_vote, axis) / np.bincount(leaf_of_vote)
            for axis in compute_cell_centers(votes).T
        ]
    )
    noise, sigma_px = np.random.default_rng(seed).normal(0, noise_px, (len(votes), 2)), 3
    scores = np.exp(-(noise**2).sum(1) / 2 / sigma_px**2).round(1)
    centers = clusters.plant_centers[clusters.plant_of_leaf]
    set_vote_targets(votes, centroids[leaf_of_vote] + noise, centers[leaf_of_vote] + noise, sigma_px, scores)
    votes["weed_logit"] = encode_probability(0)
    return votes


def make_noisy_votes(ground_truth, seed):
    return make_crop_votes(ground_truth, 1.2, seed)


def make_square_leaf(top, left, size_px, plant_center, weed_probability=0.0):
    """Return the votes of a square leaf, which all target its center."""
    rows, columns = np.mgrid[top : top + size_px : 2, left : left + size_px : 2].reshape(2, -1)
    votes = np.zeros(len(rows), VOTE)
    votes["row"], votes["column"], votes["weed_logit"] = rows, columns, encode_probability(weed_probability)
    votes["weed" if weed_probability > 0.5 else "crop"] = 0b1111
    set_vote_targets(votes, (top + size_px / 2, left + size_px / 2), plant_center, 4, 0.95)
    return votes


def test_exact_votes_reproduce_ground_truth(ground_truth):
    model_spec = ModelSpec(thresholds=replace(MODEL_SPEC.thresholds, adopt_leftovers=False))
    assert len(ground_truth[1].plant_scores) >= 3
    actual = paint_labels(*cluster_copy(make_crop_votes(ground_truth, 0), model_spec))
    assert compare_labels(actual, paint_labels(*ground_truth)) == [1, 1]


def test_noisy_votes_approximate_ground_truth(ground_truth):
    actual = paint_labels(*cluster_copy(make_noisy_votes(ground_truth, 0), ModelSpec()))
    assert min(compare_labels(actual, paint_labels(*ground_truth))) > 0.9


@given(seed=st.integers(0, 1000), shift=st.integers(0, 400_000))
def test_clustering_is_invariant_to_vote_order_and_translation(ground_truth, seed, shift):
    votes = make_noisy_votes(ground_truth, seed)
    shifted_votes = np.random.default_rng(seed).permutation(votes)
    shifted_votes["row"] += 2 * shift
    shifted_box = Box(BOX.top + 2 * shift, BOX.left, BOX.bottom + 2 * shift, BOX.right)
    expected = paint_labels(*cluster_copy(votes, MODEL_SPEC))
    actual = paint_labels(*cluster_copy(shifted_votes, MODEL_SPEC), shifted_box)
    assert compare_labels(expected, actual) == [1, 1]


@pytest.mark.parametrize(("angle", "leaf_count"), [(0.5, 1), (-0.5, 2)])
def test_seed_region_uses_full_covariance(angle, leaf_count):
    votes = np.concatenate([make_square_leaf(0, 0, 8, (9, 9)), make_square_leaf(10, 10, 8, (9, 9))])
    votes["leaf"]["log_sigma_1"], votes["leaf"]["angle"] = encode_channels(2), encode_channels(angle)
    assert len(cluster_votes(votes, MODEL_SPEC).leaf_scores) == leaf_count


@pytest.mark.parametrize(("large_probability", "small_probability"), [(0.2, 0.7), (0.8, 0.3)])
def test_plant_is_one_candidate_whatever_the_classes_of_its_leaves(large_probability, small_probability):
    large_leaf = make_square_leaf(0, 0, 20, (20, 20), large_probability)
    small_leaf = make_square_leaf(20, 20, 10, (20, 20), small_probability)
    votes = np.concatenate([large_leaf, small_leaf])
    clusters = cluster_votes(votes, MODEL_SPEC)
    assert (votes["crop"] == 0b1111).all()
    assert not votes["weed"].any()
    assert clusters.plant_of_leaf.tolist() == [0, 0]
    expected = 0.8 * large_probability + 0.2 * small_probability
    assert clusters.candidates.weed_probabilities == pytest.approx([expected], abs=0.01)


def test_candidate_features_of_two_touching_squares():
    votes = np.concatenate([make_square_leaf(0, 0, 40, (20, 20)), make_square_leaf(0, 40, 40, (20, 60))])
    votes["rgb"] = np.where(votes["column"][:, None] < 40, (10, 200, 30), (90, 20, 40))
    candidates = cluster_votes(votes, MODEL_SPEC).candidates
    assert candidates.positions == pytest.approx(np.array([(20, 20), (60, 20)]), abs=0.5)
    assert candidates.areas.tolist() == [1600, 1600]
    assert candidates.colors.tolist() == [[10, 200, 30], [90, 20, 40]]
    assert candidates.spreads == pytest.approx([1 / 6, 1 / 6])
    assert candidates.contact_fractions.tolist() == [0.25, 0.25]

    votes["crop"][votes["column"] == 40] = 0b1010
    assert cluster_votes(votes, MODEL_SPEC).candidates.contact_fractions.tolist() == [0, 0]


@pytest.mark.parametrize(("use_fallback", "plant_count"), [(True, 1), (False, 2)])
def test_leaf_within_fallback_distance_does_not_seed_new_plant(use_fallback, plant_count):
    votes = np.concatenate([make_square_leaf(0, 0, 20, (20, 20)), make_square_leaf(20, 20, 10, (20, 26))])
    model_spec = ModelSpec(thresholds=replace(MODEL_SPEC.thresholds, adopt_leftovers=use_fallback))
    assert len(cluster_votes(votes, model_spec).plant_scores) == plant_count


def test_leaf_beyond_max_radius_is_not_assigned_to_plant():
    votes = np.concatenate([make_square_leaf(0, 0, 20, (20, 20)), make_square_leaf(20, 120, 10, (20, 20))])
    assert len(cluster_votes(votes, MODEL_SPEC).plant_scores) == 1
    assert len(cluster_votes(votes, replace(MODEL_SPEC, reach_px=100)).plant_scores) == 2


@pytest.mark.parametrize(("size_px", "is_cut", "plant_count"), [(10, True, 0), (10, False, 1), (30, True, 1)])
def test_leaf_tip_at_edge_counts_as_cover_but_not_as_plant(size_px, is_cut, plant_count):
    votes = make_square_leaf(0, 0, size_px, (-20, 5))
    votes["is_cut"] = is_cut & (votes["row"] == 0)
    clusters = cluster_votes(votes, ModelSpec())
    assert len(clusters.plant_scores) == plant_count
    assert votes["crop"].all()


def test_empty_votes_yield_no_plants():
    assert cluster_votes(np.zeros(0, VOTE), MODEL_SPEC).plant_centers.shape == (0, 2)
