"""Registration of a flight to a reference by plant positions: match one patch, then expand outward."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import shapely

from fieldpheno.campaign.initial_match import (
    MIN_PLANT_COUNT,
    SCORING_POINT_COUNT,
    InitialMatch,
    SimilarityTransform,
    estimate_initial_transform,
)
from fieldpheno.campaign.point_set import PointSet, to_xy
from fieldpheno.geometry import interpolation

MAX_ATTEMPT_COUNT = 3
CELL_SIZE_M = 2.0
RING_WIDTH_M = 4.0
MIN_MATCHED_FRACTION = 0.5


@dataclass(frozen=True)
class Warp:
    """A similarity transform plus a grid of offsets for the low-frequency distortion of a mosaic."""

    transform: SimilarityTransform = field(default_factory=SimilarityTransform)
    origin: complex = 0
    distortion: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), complex))

    @classmethod
    def fit(cls, sources: np.ndarray, targets: np.ndarray) -> Self:
        """Fit a similarity transform from `sources` to `targets`, and smooth its residuals on a grid."""
        transform = SimilarityTransform.fit(sources, targets)
        residuals = targets - transform(sources)
        origin = complex(sources.real.min(), sources.imag.min())
        columns, rows = to_xy((sources - origin) / CELL_SIZE_M).astype(int).T
        shape = rows.max() + 1, columns.max() + 1
        counts, *sums = (
            np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)
            for values in (None, residuals.real, residuals.imag)
        )
        east, north = (
            np.nan_to_num(interpolation.fill_grid(cell_sums, counts, (0.7, 1.5, 3, 6), 30))
            for cell_sums in sums
        )
        return cls(transform, origin, east + 1j * north)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        grid_positions = (positions - self.origin) / CELL_SIZE_M
        offsets = interpolation.interpolate_grid(self.distortion, grid_positions.imag, grid_positions.real)
        return self.transform(positions) + offsets

    def invert_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the positions that this warp maps to `positions`. The distortion is smooth and small."""
        estimates = self.transform.invert()(positions)
        return estimates + (positions - self(estimates)) / self.transform.rotation

    def transform_geometry(self, geometry: shapely.Geometry) -> shapely.Geometry:
        """Apply the similarity transform to `geometry`, ignoring the distortion."""
        return shapely.transform(geometry, lambda points: to_xy(self.transform(points @ [1, 1j])))


@dataclass(frozen=True)
class Registration:
    warp: Warp
    residual_m: float
    """The median distance between a warped plant and its match."""
    matched_fraction: float
    """The fraction of matched plants in the overlap of the footprints, for the sparser point set."""


def register_flight(flight: PointSet, reference: PointSet) -> Registration | None:
    """Return the registration of `flight` to `reference`, or None if there is no unambiguous one."""
    if min(len(flight), len(reference)) < MIN_PLANT_COUNT:
        return None
    for center in _choose_patch_centers(flight, reference):
        if initial_match := estimate_initial_transform(flight, reference, center):
            warp = _expand_match(initial_match, flight, reference)
            registration = _evaluate_warp(warp, flight, reference)
            if registration.matched_fraction >= MIN_MATCHED_FRACTION:
                return registration
    return None


def _choose_patch_centers(flight: PointSet, reference: PointSet) -> list[complex]:
    """Return the center of the overlap of the footprints, and for a large one the centers of its halves."""
    points = flight.positions[reference.is_imaged(flight.positions)]
    points = points if len(points) >= MIN_PLANT_COUNT else flight.positions
    points = points[np.argsort(points.real if np.ptp(points.real) > np.ptp(points.imag) else points.imag)]
    subsets = [points]
    if len(points) > SCORING_POINT_COUNT // 4:
        subsets += np.array_split(points, MAX_ATTEMPT_COUNT - 1)
    return [subset[np.argmin(np.abs(subset - subset.mean()))] for subset in subsets]


def _expand_match(initial_match: InitialMatch, flight: PointSet, reference: PointSet) -> Warp:
    """Extend `initial_match` to all of `flight`, refitting the warp after each concentric ring of plants.

    Extrapolating over a longer distance could match each plant to a neighbor of the correct one.
    """
    radii = np.abs(flight.positions - flight.positions[initial_match.plant_indices[0]])
    order = np.argsort(radii)
    positions, radii = flight.positions[order], radii[order]
    match_indices = np.full(len(flight), -1)
    warp, start = Warp(initial_match.transform), 0
    while start < len(flight):
        stop = int(np.searchsorted(radii, radii[start] + RING_WIDTH_M + 0.03 * radii[start]))
        stop = max(stop, MIN_PLANT_COUNT * 4)
        distances, nearest_indices = reference.find_nearest(warp(positions[start:stop]))
        match_indices[start:stop] = np.where(distances < reference.spacing / 3, nearest_indices, -1)
        is_matched = match_indices >= 0
        if is_matched.sum() >= MIN_PLANT_COUNT:
            warp = Warp.fit(positions[is_matched], reference.positions[match_indices[is_matched]])
        start = stop
    return warp


def _evaluate_warp(warp: Warp, flight: PointSet, reference: PointSet) -> Registration:
    warped = PointSet(warp(flight.positions), flight.sizes, warp.transform_geometry(flight.footprint))
    distances, _ = reference.find_nearest(warped.positions)
    residuals = distances[distances < reference.spacing / 3]
    max_match_count = min(
        reference.is_imaged(warped.positions).sum(), warped.is_imaged(reference.positions).sum()
    )
    matched_fraction = min(len(residuals) / max(max_match_count, 1), 1.0)
    return Registration(warp, float(np.median(residuals)), matched_fraction)
