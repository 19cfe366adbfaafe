"""A simulated campaign without images: each flight's detections and their ground-truth plant indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.run_info import RunInfo
from fieldpheno.segmentation.model import find_model
from fieldpheno.simulation.orthomosaic import CRS_CODE, MAP_ORIGIN


@dataclass(frozen=True)
class Detections:
    """The plants detected in one flight."""

    positions: np.ndarray
    """Complex coordinates in meters: east + 1j * north."""
    areas_cm2: np.ndarray
    footprint: shapely.Polygon
    true_plant_indices: np.ndarray
    """The index of the ground-truth plant, or -1 for a false positive."""

    def save(self, path: Path) -> Path:
        """Write the detections to `path` as the GeoPackage of a run, without plant polygons."""
        count, footprint = (
            len(self.positions),
            shapely.transform(self.footprint, lambda points: points + MAP_ORIGIN),
        )
        plants = {
            "plant_id": np.arange(count) + 1,
            "area_cm2": self.areas_cm2,
            "center_x": self.positions.real + MAP_ORIGIN[0],
            "center_y": self.positions.imag + MAP_ORIGIN[1],
            "is_cut": np.zeros(count, bool),
        }
        footprint_columns = {"area_m2": [footprint.area], "geometry": [shapely.MultiPolygon([footprint]).wkb]}
        layers = {"plants": pa.table(plants), "flown": pa.table(footprint_columns)}
        return write_geopackage(path, layers, CRS(CRS_CODE), RunInfo(model=find_model("beet")))


@dataclass(frozen=True)
class SimulatedCampaign:
    """The parameters of a simulated campaign. Lengths are in meters.

    `gaps`, `loss`, `late`, `missed` and `false` are the rates of failed emergence, death, late emergence,
    false negatives and false positives. `drift`, `rotation_deg` and `distortion` are georeferencing errors.
    """

    row_count: int = 20
    seeds_per_row: int = 60
    flights: int = 5
    spacing: float = 0.2
    row_spacing: float = 0.5
    sowing_scatter: float = 0.015
    center_noise: float = 0.008
    size_spread: float = 0.3
    gaps: float = 0.05
    loss: float = 0.1
    late: float = 0.03
    missed: float = 0.02
    false: float = 0.01
    drift: float = 0.5
    rotation_deg: float = 1.0
    distortion: float = 0.0

    def simulate_flights(self, seed: int = 0) -> list[Detections]:
        """Return the detections of each flight over the field that `seed` generates."""
        rng = np.random.default_rng(seed)

        def sample_offsets(count: int) -> np.ndarray:
            return rng.normal(size=(count, 2)) @ [1, 1j]

        rows, seed_indices = np.mgrid[: self.row_count, : self.seeds_per_row].reshape(2, -1)
        true_positions = (
            seed_indices * self.spacing
            + 1j * rows * self.row_spacing
            + self.sowing_scatter * sample_offsets(rows.size)
        )
        true_positions = true_positions[rng.random(rows.size) >= self.gaps] - true_positions.mean()
        count, east, north = (
            len(true_positions),
            true_positions.real.max() + 0.1,
            true_positions.imag.max() + 0.1,
        )
        log_vigor, first_flight = self.size_spread * rng.normal(size=count), rng.random(count) < self.late
        death_flight = np.where(
            rng.random(count) < self.loss, rng.integers(1, self.flights, count), self.flights
        )
        corners = np.array([1, 1, -1, -1]) * east + np.array([1j, -1j, -1j, 1j]) * north
        heading = np.exp(2j * np.pi * rng.random())
        flights = []
        for flight in range(self.flights):
            observed = np.flatnonzero(
                (first_flight <= flight) & (flight < death_flight) & (rng.random(count) >= self.missed)
            )
            false_positives = rng.uniform(-1, 1, (int(self.false * count), 2)) @ [east, 1j * north]
            positions = np.concatenate(
                [
                    true_positions[observed] + self.center_noise * sample_offsets(len(observed)),
                    false_positives,
                ]
            )
            positions += (
                self.distortion
                * sample_offsets(1)
                * np.sin(positions.real / 7 + flight)
                * np.cos(positions.imag / 9)
            )
            log_areas = (
                np.pad(log_vigor[observed], (0, len(false_positives)))
                + 0.1 * rng.normal(size=len(positions))
                + flight / 2
            )
            rotation = heading * np.exp(1j * np.radians(self.rotation_deg) * rng.uniform(-1, 1))
            shift = self.drift * rng.uniform(0.5, 1) * np.exp(2j * np.pi * rng.random())
            footprint = shapely.Polygon((corners * rotation + shift).view(float).reshape(-1, 2))
            truth = np.pad(observed, (0, len(false_positives)), constant_values=-1)
            flights.append(Detections(positions * rotation + shift, 20 * np.exp(log_areas), footprint, truth))
        return flights


def score_links(
    track_of_plant: Mapping[int, np.ndarray], flights: Sequence[Detections]
) -> tuple[float, float]:
    """Return the precision and the recall of the links in `track_of_plant`.

    A link joins consecutive observations of one plant. Unlinked flights are absent from `track_of_plant`.
    """

    def compute_link_precision(labels: np.ndarray, reference_labels: np.ndarray) -> float:
        order = np.argsort(labels, kind="stable")
        is_link, is_reference_link = (
            (np.diff(values[order]) == 0) & (values[order][1:] >= 0) for values in (labels, reference_labels)
        )
        return float(is_reference_link[is_link].mean()) if is_link.any() else np.nan

    truth = np.concatenate([detections.true_plant_indices for detections in flights])
    tracks = np.concatenate(
        [
            track_of_plant.get(index, np.full(len(detections.true_plant_indices), -1))
            for index, detections in enumerate(flights)
        ]
    )
    return compute_link_precision(tracks, truth), compute_link_precision(truth, tracks)
