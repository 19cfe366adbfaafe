import numpy as np
import pytest

from fieldpheno.pipeline.quality_checks import check_classification
from fieldpheno.stand.candidates import Candidates
from fieldpheno.stand.classification import classify_candidates
from tests.helpers.stands import compute_f1, make_candidates, simulate_stand

SEEDS = range(3)


def classify(candidates, stand_weight=1, min_area_fraction=0):
    return classify_candidates(candidates, 0.4, stand_weight, min_area_fraction)


@pytest.mark.parametrize(
    ("options", "min_f1"),
    [
        ({}, 0.96),
        ({"weeds_per_plant": 0}, 0.995),
        ({"weeds_per_plant": 5}, 0.92),
        ({"network_skill": 0}, 0.95),
        ({"network_skill": -0.5}, 0.93),
        ({"weed_difference": 0.2}, 0.88),
        ({"weed_band": 140}, 0.92),
        ({"emergence": 0.4}, 0.95),
        ({"curve_radius": 8000}, 0.94),
        ({"spacing": 300, "row_spacing": 300}, 0.96),
        ({"spacing": 60}, 0.94),
        ({"row_count": 60, "seed_count": 120}, 0.96),
    ],
    ids=str,
)
def test_rows_correct_the_networks_class(options, min_f1):
    scores = []
    for seed in SEEDS:
        candidates, is_crop, _ = simulate_stand(seed, **options)
        scores.append(compute_f1(classify(candidates).is_crop, is_crop))
    assert np.mean(scores) >= min_f1


def test_blocks_sown_in_different_directions_are_both_crop():
    (first, is_first_crop, _), (second, is_second_crop, _) = (
        simulate_stand(0, angle=angle) for angle in (0, np.pi / 2)
    )
    second.positions[:, 0] -= 600
    is_crop = classify(Candidates.from_matrix(np.vstack([first.to_matrix(), second.to_matrix()]))).is_crop
    assert compute_f1(is_crop[: len(is_first_crop)], is_first_crop) > 0.92
    assert compute_f1(is_crop[len(is_first_crop) :], is_second_crop) > 0.92


@pytest.mark.parametrize(
    ("color_factors", "area_factor", "min_recall"),
    [((1.3, 0.5, 1.2), 1, 0.85), (1, 4, 0.85), (1, 1 / 6, 0.7)],
)
def test_plot_of_another_color_or_size_stays_crop(color_factors, area_factor, min_recall):
    recalls = []
    for seed in SEEDS:
        candidates, _, slots = simulate_stand(seed)
        plot = np.flatnonzero((slots // (4, 12) == 1).all(axis=1))
        candidates.colors[plot] *= color_factors
        candidates.areas[plot] *= area_factor
        candidates.weed_probabilities[plot] = 0.9
        recalls.append(classify(candidates).is_crop[plot].mean())
    assert np.mean(recalls) > min_recall


def test_tiny_plants_are_weeds_unless_their_whole_plot_is_tiny():
    candidates, _, slots = simulate_stand(0, weeds_per_plant=0.2)
    is_in_plot = (slots // (4, 12) == 1).all(axis=1)
    plot, singles = np.flatnonzero(is_in_plot), np.flatnonzero(~is_in_plot)[::8]
    candidates.areas[np.concatenate([plot, singles])] /= 22
    assert classify(candidates).is_crop[singles].mean() > 0.7
    is_crop = classify(candidates, min_area_fraction=1 / 8).is_crop
    assert is_crop[singles].mean() < 0.2
    assert is_crop[plot].mean() > 0.7


@pytest.mark.parametrize("seed", SEEDS)
def test_stand_without_rows_falls_back_on_the_network_and_warns(seed):
    candidates, _, _ = simulate_stand(seed, scatter=300, weed_difference=0)
    classification = classify(candidates)
    assert classification.reliability == 0
    assert np.mean(classification.is_crop == (candidates.weed_probabilities < 0.4)) > 0.95
    assert "No rows were found" in next(check_classification(classification))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"weed_difference": 0, "network_skill": 0}, "look alike"),
        ({"weeds_per_plant": 4, "weed_band": 140}, "on the rows"),
    ],
)
def test_weak_evidence_gives_a_warning(options, expected):
    warnings = " ".join(check_classification(classify(simulate_stand(0, **options)[0])))
    assert expected in warnings if expected else not warnings


def test_stand_weight_of_zero_leaves_the_networks_class():
    candidates, _, _ = simulate_stand(0)
    assert (classify(candidates, 0).is_crop == (candidates.weed_probabilities < 0.4)).all()


@pytest.mark.parametrize(
    ("position", "area", "is_crop"),
    [((500, 0), 3000, True), ((500, 200), 3000, False), ((500, 0), 60, False)],
)
def test_uncertain_plant_among_few_is_judged_by_position_and_size(position, area, is_crop):
    positions = [position, *((x, y) for x in (0, 200, 800, 1000) for y in (0, 450))]
    candidates = make_candidates(positions, [area, *[3000] * 8], [0.45 if is_crop else 0.3, *[0.05] * 8])
    assert classify(candidates).is_crop.tolist() == [is_crop, *[True] * 8]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 40])
def test_coincident_candidates_are_classified(count):
    assert classify(make_candidates(np.zeros((count, 2)))).crop_probabilities.round().tolist() == [1] * count
