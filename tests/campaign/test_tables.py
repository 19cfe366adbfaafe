from dataclasses import replace

import numpy as np
import pytest
import shapely

from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.tables import build_track_layers
from fieldpheno.campaign.tracks import Tracks
from fieldpheno.pipeline.settings import Settings
from fieldpheno.simulation.campaign import SimulatedCampaign

MISSED, DEAD, LATE = 40, 41, 42


def link_detections(flights, directory):
    paths = [detections.save(directory / f"{week}.gpkg") for week, detections in enumerate(flights)]
    return LinkedCampaign(
        [Flight(path.stem, path, Settings(), day=7 * int(path.stem), result_path=path) for path in paths]
    )


def remove_detections(detections, is_removed):
    return replace(
        detections,
        **{
            name: getattr(detections, name)[~is_removed]
            for name in ("positions", "areas_cm2", "true_plant_indices")
        },
    )


@pytest.fixture(scope="module")
def linked_campaign(tmp_path_factory):
    """Return a campaign of four flights, and the `track_id` of each true plant.

    Plant 0 is outside the last footprint. Each plant grows by 2 cm² a day.
    """
    flights = SimulatedCampaign(
        6, 20, flights=4, gaps=0, loss=0, late=0, missed=0, false=0
    ).simulate_flights()
    flights = [
        replace(detections, areas_cm2=flights[0].areas_cm2 + 14 * week)
        for week, detections in enumerate(flights)
    ]
    corner = shapely.Point(flights[3].positions[0].real, flights[3].positions[0].imag).buffer(0.1)
    flights[3] = replace(flights[3], footprint=shapely.Polygon(flights[3].footprint.exterior) - corner)
    removed_plants = [[LATE], [MISSED], [DEAD], [DEAD, 0]]
    flights = [
        remove_detections(detections, np.isin(detections.true_plant_indices, plants))
        for detections, plants in zip(flights, removed_plants, strict=True)
    ]
    campaign = link_detections(flights, tmp_path_factory.mktemp("campaign"))
    return campaign, dict(
        zip(flights[1].true_plant_indices, campaign.links.track_of_plant[1] + 1, strict=True)
    ) | {MISSED: campaign.links.track_of_plant[0][MISSED] + 1}


def test_absences_distinguish_four_reasons(linked_campaign):
    campaign, track_ids = linked_campaign
    absences = build_track_layers(campaign)["absences"].to_pandas()
    assert set(zip(absences.track_id, absences.day, absences.reason, strict=True)) == {
        (track_ids[LATE], 0, "not_emerged"),
        (track_ids[MISSED], 7, "missed"),
        (track_ids[DEAD], 14, "lost"),
        (track_ids[DEAD], 21, "lost"),
        (track_ids[0], 21, "not_flown"),
    }


def test_tracks_record_status_observation_count_and_growth(linked_campaign):
    campaign, track_ids = linked_campaign
    tracks = build_track_layers(campaign)["tracks"].to_pandas().set_index("track_id")
    summary = tracks[["fate", "is_late", "first_day", "last_day", "sightings", "missed_count"]]
    assert len(tracks) == 120
    assert summary.loc[[track_ids[plant] for plant in (MISSED, DEAD, LATE, 0)]].to_numpy().tolist() == [
        ["standing", False, 0, 21, 3, 1],
        ["lost", False, 0, 7, 2, 0],
        ["standing", True, 7, 21, 3, 0],
        ["unknown", False, 0, 14, 3, 0],
    ]
    assert tracks.growth_cm2_per_day.to_numpy() == pytest.approx(2)


def test_emergence_and_loss_are_counted_per_plot(linked_campaign):
    campaign, track_ids = linked_campaign
    plot_of_track = np.full(120, -1)
    plot_of_track[[track_ids[plant] - 1 for plant in (MISSED, DEAD, LATE, 43)]] = 0
    rows = [campaign.tracks.count_by_plot(plot_of_track, 2, flight).loc[0].tolist() for flight in range(3)]
    assert rows == [[3, 3, 0, 75, 0], [4, 4, 0, 100, 0], [3, 4, 1, 100, 25]]


def test_track_in_closed_canopy_is_not_lost(linked_campaign):
    campaign, track_ids = linked_campaign
    observations = dict(campaign.observations)
    for index in (2, 3):
        warp = campaign.links.registrations[index].warp
        (position,) = warp.invert_positions(campaign.tracks.positions[[track_ids[DEAD] - 1]])
        canopy = np.array([shapely.Point(position.real, position.imag).buffer(0.05)])
        observations[index] = replace(observations[index], canopy=canopy)
    tracks = Tracks.from_links(campaign.links, observations, campaign.flight_times)
    assert tracks.build_track_table().fate.value_counts().to_dict() == {"standing": 118, "unknown": 2}
    absences = tracks.build_absence_table()
    assert absences.reason[absences.track_id == track_ids[DEAD]].tolist() == ["closed_canopy"] * 2


def test_weeds_that_are_observed_once_are_not_counted(tmp_path):
    flights = SimulatedCampaign(
        4, 15, flights=3, gaps=0, loss=0, late=0, missed=0, false=0
    ).simulate_flights()
    weed_position = flights[1].positions[[20, 35]].mean()  # Between two rows.
    flights[1] = replace(
        flights[1],
        positions=np.append(flights[1].positions, weed_position),
        areas_cm2=np.append(flights[1].areas_cm2, 20),
        true_plant_indices=np.append(flights[1].true_plant_indices, -1),
    )
    flights[1:] = [remove_detections(flight, flight.true_plant_indices == DEAD) for flight in flights[1:]]
    campaign = link_detections(flights, tmp_path)
    assert campaign.tracks.is_confirmed.tolist() == [True] * 60 + [False]
    counts = campaign.tracks.count_by_plot(np.zeros(61, int), 1, 2).loc[0]
    assert counts[["plants_emerged", "plants_lost", "emergence_pct"]].tolist() == [60, 1, 100]

    traits = campaign.observations[0].traits.assign(row_id=np.where(np.arange(60) == DEAD, np.nan, 1))
    observations = campaign.observations | {0: replace(campaign.observations[0], traits=traits)}
    tracks = Tracks.from_links(campaign.links, observations, campaign.flight_times)
    assert np.flatnonzero(~tracks.is_confirmed).tolist() == [DEAD, 60]


def test_unlinked_flight_has_observations_without_track_ids(tmp_path, caplog):
    simulated = SimulatedCampaign(4, 20, flights=2)
    layers = build_track_layers(
        link_detections([*simulated.simulate_flights(), simulated.simulate_flights(seed=9)[0]], tmp_path)
    )
    assert layers["flights"]["status"].to_pylist() == ["linked", "linked", "unlinked"]
    assert "2 is left unlinked" in caplog.text
    *_, last_flight = layers["observations"]
    assert last_flight["track_id"].null_count == len(last_flight) > 50
