from dataclasses import replace

import numpy as np
import pytest
import shapely

from fieldpheno.campaign import tracking
from fieldpheno.campaign.point_set import PointSet, match_points
from fieldpheno.campaign.tracking import link_flights
from fieldpheno.simulation.campaign import SimulatedCampaign, score_links

REGULAR_GRID = {
    "sowing_scatter": 0,
    "size_spread": 0,
    "gaps": 0,
    "loss": 0,
    "late": 0,
    "missed": 0,
    "false": 0,
}


def link_detections(flights):
    point_sets = [
        PointSet.from_areas(detections.positions, detections.areas_cm2, detections.footprint)
        for detections in flights
    ]
    return link_flights(dict(enumerate(point_sets))).track_of_plant


def crop_detections(detections, region):
    is_inside = shapely.contains_xy(region, detections.positions.real, detections.positions.imag)
    arrays = {
        name: getattr(detections, name)[is_inside]
        for name in ("positions", "areas_cm2", "true_plant_indices")
    }
    return replace(detections, footprint=detections.footprint & region, **arrays)


@pytest.mark.parametrize("seed", range(5))
def test_default_campaign_meets_documented_precision_and_recall(seed):
    """docs/campaigns.md states 99.9% for five flights with 10% loss, 50 cm of drift and 1° of rotation."""
    flights = SimulatedCampaign().simulate_flights(seed)
    precision, recall = score_links(link_detections(flights), flights)
    assert precision >= 0.999
    assert recall >= 0.999


@pytest.mark.parametrize(
    "campaign",
    [
        pytest.param(
            SimulatedCampaign(flights=2, sowing_scatter=0, size_spread=0, gaps=0.1),
            id="only gaps disambiguate",
        ),
        pytest.param(SimulatedCampaign(3, 15), id="a few plants"),
        pytest.param(SimulatedCampaign(1, 100, flights=2), id="one row"),
        pytest.param(SimulatedCampaign(flights=2, drift=2.5), id="meters of drift"),
        pytest.param(SimulatedCampaign(flights=3, late=0.8), id="first flight during emergence"),
        pytest.param(SimulatedCampaign(60, 200, flights=2, distortion=0.06), id="distorted mosaics"),
    ],
)
def test_difficult_campaigns_link_with_high_precision_and_recall(campaign):
    flights = campaign.simulate_flights()
    assert min(score_links(link_detections(flights), flights)) >= 0.98


def test_partially_overlapping_flights_are_linked():
    first, second = SimulatedCampaign(flights=2).simulate_flights()
    flights = [
        crop_detections(first, shapely.box(-9, -9, 2, 9)),
        crop_detections(second, shapely.box(-2, -9, 9, 9)),
    ]
    assert min(score_links(link_detections(flights), flights)) >= 0.98


@pytest.mark.parametrize("noise", [0, 0.008])
def test_regular_grid_is_ambiguous_and_stays_unlinked(noise):
    flights = SimulatedCampaign(flights=2, center_noise=noise, **REGULAR_GRID).simulate_flights()
    flights = [crop_detections(detections, shapely.box(-2, -2, 2, 2)) for detections in flights]
    assert list(link_detections(flights)) == [0]


def test_flight_of_another_field_is_excluded_even_if_first():
    campaign = SimulatedCampaign(8, 30, flights=3)
    flights = [campaign.simulate_flights(seed=5)[0], *campaign.simulate_flights()]
    assert sorted(link_detections(flights)) == [1, 2, 3]


def test_registration_count_is_linear_in_flights_that_do_not_match(monkeypatch):
    attempts, register_flight = [], tracking.register_flight
    monkeypatch.setattr(
        tracking, "register_flight", lambda *pair: attempts.append(pair) or register_flight(*pair)
    )
    flights = [SimulatedCampaign(1, 8, flights=2).simulate_flights(seed)[0] for seed in range(30)]
    assert list(link_detections(flights)) == [0]
    assert len(flights) < len(attempts) < 3 * len(flights)


def test_flight_without_plants_counts_as_linked():
    flights = SimulatedCampaign(4, 20, flights=3).simulate_flights()
    flights[0] = crop_detections(flights[0], shapely.box(50, 50, 51, 51))
    tracks = link_detections(flights)
    assert sorted(tracks) == [0, 1, 2]
    assert min(score_links(tracks, flights)) >= 0.98


def test_adjacent_points_are_matched_one_to_one():
    match_indices = match_points(np.array([0, 0.03, 5]) + 0j, np.array([0.055, 0.02]) + 0j, max_distance=0.1)
    assert match_indices.tolist() == [0, 1, -1]
