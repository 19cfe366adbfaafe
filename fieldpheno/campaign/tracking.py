"""Assignment of each plant of each flight to a track."""

from dataclasses import dataclass, field

import numpy as np
import shapely

from fieldpheno.campaign.initial_match import MIN_PLANT_COUNT
from fieldpheno.campaign.point_set import PointSet, match_points
from fieldpheno.campaign.registration import Registration, Warp, register_flight

IDENTITY_REGISTRATION = Registration(Warp(), residual_m=np.nan, matched_fraction=np.nan)


@dataclass
class Links:
    """Tracks in the frame of the first flight added. The dicts are keyed by the index of a linked flight."""

    tracks: PointSet
    """The latest observation of each track."""
    track_of_plant: dict[int, np.ndarray] = field(default_factory=dict)
    """The track index of each plant."""
    registrations: dict[int, Registration] = field(default_factory=dict)
    footprints: dict[int, shapely.Geometry] = field(default_factory=dict)

    def add_flight(self, index: int, flight: PointSet, registration: Registration) -> None:
        """Match the plants of `flight` to the tracks, and start a track for each unmatched plant."""
        warped = registration.warp(flight.positions)
        spacing = self.tracks.spacing if len(self.tracks) else 0
        max_distance = min(max(0.45 * spacing, 4 * registration.residual_m), 0.75 * spacing)
        track_indices = match_points(warped, self.tracks.positions, max_distance)
        is_new = track_indices < 0
        track_indices[is_new] = len(self.tracks) + np.arange(is_new.sum())
        positions = np.concatenate([self.tracks.positions, warped[is_new]])
        sizes = np.concatenate([self.tracks.sizes, flight.sizes[is_new]])
        positions[track_indices], sizes[track_indices] = warped, flight.sizes
        self.track_of_plant[index] = track_indices
        self.registrations[index] = registration
        self.footprints[index] = registration.warp.transform_geometry(flight.footprint)
        footprint = self.tracks.footprint | self.footprints[index] if len(flight) else self.tracks.footprint
        self.tracks = PointSet(positions, sizes, footprint)


def link_flights(flights: dict[int, PointSet]) -> Links:
    """Link the largest group of `flights` that register to each other, and every flight without plants.

    A flight is registered at most three times, so the time is linear even if no two flights match.
    """
    indices = [index for index in flights if len(flights[index])]
    # A flight from before emergence has too few plants to be the reference.
    indices.sort(key=lambda index: len(flights[index]) < MIN_PLANT_COUNT)
    attempts: set[tuple[int, ...]] = set()

    def try_linking(links: Links, index: int) -> bool:
        if not links.track_of_plant or (attempt := (index, *links.track_of_plant)) in attempts:
            return False
        attempts.add(attempt)
        if registration := register_flight(flights[index], links.tracks):
            links.add_flight(index, flights[index], registration)
        return registration is not None

    largest = latest = _make_empty_links()
    for index in indices:
        if not try_linking(largest, index) and not try_linking(latest, index):
            latest = _make_empty_links()
            latest.add_flight(index, flights[index], IDENTITY_REGISTRATION)
        largest = max(largest, latest, key=lambda group: len(group.track_of_plant))
    # A rejected flight may register to the extended tracks. The nearest in time goes first.
    for index in reversed(indices):
        if index not in largest.track_of_plant:
            try_linking(largest, index)
    for index, flight in flights.items():
        if not len(flight):
            largest.add_flight(index, flight, IDENTITY_REGISTRATION)
    return largest


def _make_empty_links() -> Links:
    return Links(PointSet(np.empty(0, complex), np.empty(0), shapely.Polygon()))
