"""Simulation of a wheat plant as captured by a scanner or by photogrammetry."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from fieldpheno.ears.simulation.shapes import CURVE_PARAMETERS, Curve, Scanner
from fieldpheno.ears.simulation.tillers import GrowthHabit, simulate_tiller
from fieldpheno.ears.voxels import compute_cell_indices

_MIN_EAR_POINT_COUNT = 8


def simulate_wheat(seed: int | Sequence[int], density: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return points in centimeters with z up, and the ear id of each, from 1, or 0 for no ear.

    Most plants have 5,000 to 50,000 points at a `density` of 1.
    """
    rng = np.random.default_rng(seed)
    habit = GrowthHabit.sample(rng)
    occluded_direction = rng.normal(0, 0.7, 3) * (1, 1, 0.3) * (rng.random() < 0.2)
    resolution = rng.uniform(200, 360) if rng.random() < 0.85 else rng.uniform(360, 700)
    scanner = Scanner(rng, density * (resolution / habit.height) ** 2, occluded_direction)
    ear_probability = 0 if rng.random() < 0.06 else rng.uniform(0.6, 1.3)
    spread = rng.uniform(0.6, 2) if rng.random() < 0.85 else rng.uniform(3, 8)
    parts, ears = [_simulate_clutter(scanner, habit.height)], []
    for _ in range(rng.integers(2, 15)):
        shoot, ear = simulate_tiller(
            scanner, habit, rng.normal(0, spread, 3) * (1, 1, 0), rng.random() < ear_probability
        )
        parts.append(shoot)
        ears.append(ear)
    parts = [np.concatenate(parts), *ears]
    points, ear_ids = np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    noise = rng.uniform(0.0002, 0.0014) if rng.random() < 0.8 else rng.uniform(0.0014, 0.003)
    points += rng.normal(0, habit.height * noise, points.shape)
    selected_indices = _subsample_points(rng, points, habit.height, density)
    points, ear_ids = points[selected_indices], ear_ids[selected_indices]
    if rng.random() < 0.3:
        outliers = points[rng.integers(len(points), size=int(len(points) * rng.uniform(0, 0.02)))]
        outliers += rng.normal(0, habit.height * rng.uniform(0.01, 0.1), outliers.shape)
        points, ear_ids = np.concatenate([points, outliers]), np.pad(ear_ids, (0, len(outliers)))
    ear_ids[np.bincount(ear_ids)[ear_ids] < _MIN_EAR_POINT_COUNT] = 0
    tilt = Rotation.from_rotvec(rng.normal(0, 0.06, 3))
    return tilt.apply(points), np.unique(ear_ids, return_inverse=True)[1]


def _simulate_clutter(scanner: Scanner, height: float) -> np.ndarray:
    """Return the points of a pot with soil and of a stake, each present with a small probability."""
    rng, zeros, parts = scanner.rng, np.zeros_like(CURVE_PARAMETERS), [np.empty((0, 3))]
    if rng.random() < 0.12:
        depth, radius = rng.uniform(5, 16), rng.uniform(4, 8)
        wall = Curve(np.array([0, 0, -depth]), depth + 1, zeros, zeros)
        soil = Curve(np.array([0.0, 0, -1]), radius, zeros + np.pi / 2, zeros)
        disc = scanner.sample_ribbon(soil, 2 * np.pi * radius * CURVE_PARAMETERS, zeros, 0.01, 0)[:, 0]
        angle = rng.uniform(0, 2 * np.pi, len(disc))
        parts += [
            scanner.sample_tube(wall, radius * (0.75 + 0.25 * CURVE_PARAMETERS)),
            np.column_stack([disc * np.cos(angle), disc * np.sin(angle), rng.normal(0, 0.2, len(disc))]),
        ]
    if rng.random() < 0.08:
        stake = Curve(rng.normal(0, 2, 3) * (1, 1, 0), height * rng.uniform(0.5, 1.1), zeros, zeros)
        parts.append(scanner.sample_tube(stake, zeros + rng.uniform(0.2, 0.5)))
    return np.concatenate(parts)


def _subsample_points(
    rng: np.random.Generator, points: np.ndarray, height: float, density: float
) -> np.ndarray:
    """Return the indices of the points that remain after holes, uneven coverage and downsampling."""
    frequencies = rng.normal(0, rng.uniform(10, 50) / height, (3, 6))
    coverage = np.sin((points @ frequencies + rng.uniform(0, 7, 6)).astype(np.float32)).sum(axis=1) / np.sqrt(
        3
    )
    is_visible = coverage + rng.normal(0, rng.uniform(0.1, 0.7), len(points)) > rng.uniform(-3.2, -1.2)
    selected_indices = rng.permutation(
        np.flatnonzero(is_visible & (points[:, 2] > -height * rng.uniform(0, 0.5)))
    )
    method_draw = rng.random()
    if method_draw < 0.15:
        return selected_indices[: int(density * rng.uniform(2000, 7000))]
    if method_draw < 0.65:
        cells = compute_cell_indices(
            points[selected_indices], height / rng.uniform(150, 320) / np.sqrt(density)
        )
        return selected_indices[np.unique(cells, return_index=True)[1]]
    return selected_indices
