"""Simulation of one wheat tiller: the stem with its sheaths, the leaves, and an optional ear."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fieldpheno.ears.simulation.shapes import (
    CURVE_PARAMETERS,
    Curve,
    Scanner,
    interpolate_profile,
    sample_smooth_noise,
)


@dataclass(frozen=True)
class GrowthHabit:
    """Parameters shared by the tillers of one plant."""

    height: float
    lean: float
    stem_radius: float
    neck: float
    """Length of the peduncle above the flag leaf. If it is negative, the ear is partly in its sheath."""
    neck_radius: float
    leaf_length: float
    leaf_width: float
    leaf_thickness: float
    leaf_count: int
    droop: float
    ear_length: float
    ear_radius: float
    ear_tip: float
    """Width of the ear at its tip, as a fraction of the width at its center."""
    nod: float
    bumps: float
    awn_count: int
    awn_length: float

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        height = float(np.exp(rng.uniform(np.log(33), np.log(100))))
        size, has_awns = (height / 60) ** 0.4, rng.random() < 0.65
        return cls(
            height=height,
            lean=rng.uniform(0.06, 0.24),
            stem_radius=size * rng.uniform(0.13, 0.3),
            neck=rng.uniform(-1, 5) if rng.random() < 0.6 else rng.uniform(0.08, 0.25) * height,
            neck_radius=rng.uniform(0.01, 0.15),
            leaf_length=size * rng.uniform(13, 26),
            leaf_width=size * rng.uniform(0.8, 2.3),
            leaf_thickness=size * rng.uniform(0, 0.62),
            leaf_count=int(rng.integers(1, 5)),
            droop=rng.uniform(0.2, 2.7),
            ear_length=size * rng.uniform(6.5, 11.5),
            ear_radius=size * rng.uniform(0.35, 0.85),
            ear_tip=rng.uniform(0.4, 1.2) if has_awns else rng.uniform(0.2, 0.9),
            nod=rng.uniform(0.3, 1.6) if rng.random() < 0.15 else 0.1,
            bumps=rng.uniform(0.01, 0.22),
            awn_count=int(np.exp(rng.uniform(0, 3.7))) if has_awns else 0,
            awn_length=rng.uniform(2, 7),
        )


def simulate_tiller(
    scanner: Scanner, habit: GrowthHabit, base_point: np.ndarray, has_ear: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of the shoot and the points of its ear."""
    rng = scanner.rng
    vigor = 1 - rng.uniform(0, 0.64) ** 1.6 if has_ear else rng.uniform(0.35, 0.95)
    ear_length = habit.ear_length * vigor**0.5 * rng.uniform(0.85, 1.15)
    neck = max(habit.neck * vigor**2 + rng.normal(0, 1.5), -0.4 * ear_length)
    tilt = habit.lean * rng.rayleigh(0.8) * (
        1 + rng.uniform(-0.7, 0.5) * CURVE_PARAMETERS
    ) + sample_smooth_noise(rng, 0.04)
    azimuth = np.arctan2(base_point[1], base_point[0]) + rng.normal(0, 0.8) + sample_smooth_noise(rng, 0.15)
    stem = Curve(base_point, max(habit.height * vigor - ear_length - neck, 8), tilt, azimuth)
    radius = habit.stem_radius * rng.uniform(0.8, 1.2) * (1 + sample_smooth_noise(rng, 0.13, 10))
    if rng.random() < (0.3 if has_ear else 0.6):
        # The boot: a sheath that is swollen by the ear inside, or loose after the ear has emerged.
        below_top = (1 - CURVE_PARAMETERS) * stem.length / ear_length
        radius *= 1 + rng.uniform(0.2, 0.9) * np.exp(-(((below_top - rng.uniform(0.1, 0.7)) / 0.5) ** 2))
    parts = [scanner.sample_tube(stem, radius, rng.uniform(0.7, 1))]
    if rng.random() < 0.5:
        # A thin stem is often reconstructed as a solid rod.
        parts.append(scanner.sample_tube(stem, radius / 2))
    positions = 1 - np.cumsum([0, *rng.uniform(0.15, 0.33, habit.leaf_count)])
    parts += [
        _simulate_leaf(scanner, habit, stem, position)
        for position in positions
        if position > 0 and rng.random() < 0.85
    ]
    if rng.random() < 0.1:
        parts.append(_simulate_tag(scanner, interpolate_profile(min(1, rng.uniform(0.7, 1.2)), stem.nodes)))
    if not has_ear:
        return np.concatenate(parts), np.empty((0, 3))
    nod = habit.nod * rng.uniform(-0.3, 1.3)
    stalk = stem.make_branch(1, max(neck, 0.1), nod * CURVE_PARAMETERS**2 * np.clip(neck / 10, 0, 1))
    parts.append(scanner.sample_tube(stalk, np.full_like(CURVE_PARAMETERS, habit.neck_radius)))
    rachis = stalk.make_branch(1, ear_length + min(neck, 0), rng.normal(0, 0.1) + nod * CURVE_PARAMETERS / 2)
    return np.concatenate(parts), _simulate_ear(scanner, habit, rachis, vigor)


def _simulate_leaf(scanner: Scanner, habit: GrowthHabit, stem: Curve, position: float) -> np.ndarray:
    rng = scanner.rng
    length = habit.leaf_length * rng.uniform(0.6, 1.25) * (rng.uniform(0.5, 1) if position == 1 else 1)
    droop = habit.droop * rng.uniform(0, 1.5) * CURVE_PARAMETERS ** rng.uniform(1, 2.5)
    if rng.random() < 0.3:
        droop += rng.uniform(0.8, 2.2) / (
            1 + np.exp((rng.uniform(0.1, 0.7) - CURVE_PARAMETERS) * rng.uniform(12, 40))
        )
    tilt = np.minimum(rng.uniform(0.15, 0.95) ** 2 + droop, rng.uniform(2.5, 3.1))
    midrib = Curve(
        interpolate_profile(position, stem.nodes),
        length,
        tilt,
        rng.uniform(0, 2 * np.pi) + sample_smooth_noise(rng, 0.15, 3),
    )
    outline = np.minimum(1, 0.4 + CURVE_PARAMETERS * rng.uniform(2, 6)) * (
        1 - CURVE_PARAMETERS ** rng.uniform(1.8, 4)
    )
    width = habit.leaf_width * rng.uniform(0.7, 1.2) * outline * (1 + sample_smooth_noise(rng, 0.08, 9))
    curl = rng.uniform(0.1, 2.8)
    if rng.random() < 0.15:
        # A dry leaf shrinks and rolls up.
        width, curl = width * rng.uniform(0.3, 0.8), rng.uniform(2, 5.5)
    if rng.random() < 0.1:
        width *= rng.uniform(0.3, 0.8) > CURVE_PARAMETERS
    roll = rng.normal(0, 0.3) + rng.normal(0, 1.6) * CURVE_PARAMETERS
    return scanner.sample_ribbon(midrib, width, roll, curl, habit.leaf_thickness * rng.uniform(0.5, 1.3))


def _simulate_ear(scanner: Scanner, habit: GrowthHabit, rachis: Curve, vigor: float) -> np.ndarray:
    rng = scanner.rng
    base = np.minimum(1, 0.2 + CURVE_PARAMETERS / rng.uniform(0.1, 0.4)) ** 0.8
    tip = 1 + (habit.ear_tip * rng.uniform(0.8, 1.2) - 1) * CURVE_PARAMETERS ** rng.uniform(1.5, 4)
    radius = (
        habit.ear_radius
        * vigor**0.6
        * rng.uniform(0.8, 1.15)
        * base
        * tip
        * (1 + sample_smooth_noise(rng, 0.06, 9))
    )
    radius[-1] *= rng.uniform(0.1, 1)
    parts = [scanner.sample_tube(rachis, radius, rng.uniform(0.55, 1), rng.uniform(2, 4.5), habit.bumps)]
    if rng.random() < 0.2:
        parts.append(scanner.sample_tube(rachis, radius * rng.uniform(0.4, 0.8))[::2])
    awn_count = rng.poisson(habit.awn_count)
    if awn_count:
        parts.append(_simulate_awns(scanner, habit, rachis, radius, awn_count))
    if awn_count and rng.random() < 0.3:
        # Photogrammetry reconstructs a false surface between adjacent awns.
        web = rachis.make_branch(
            rng.uniform(0.5, 0.95), rng.uniform(2, 5), np.full_like(CURVE_PARAMETERS, rng.normal(0, 0.4))
        )
        width = rng.uniform(0.5, 1.8) * (1 - CURVE_PARAMETERS**2)
        parts.append(
            scanner.sample_ribbon(web, width, np.full_like(CURVE_PARAMETERS, rng.uniform(0, np.pi)), 1, 0.15)
        )
    return np.concatenate(parts)


def _simulate_awns(
    scanner: Scanner, habit: GrowthHabit, rachis: Curve, radius: np.ndarray, awn_count: int
) -> np.ndarray:
    rng = scanner.rng
    positions, angle = rng.random(awn_count) ** rng.uniform(0.15, 0.8), rng.uniform(0, 2 * np.pi, awn_count)
    outward = rachis.compute_offsets(positions, np.cos(angle), np.sin(angle), np.zeros_like(CURVE_PARAMETERS))
    roots = (
        interpolate_profile(positions, rachis.nodes)
        + outward * interpolate_profile(positions, radius)[:, None]
    )
    spans = interpolate_profile(positions, rachis.tangents) + outward * rng.uniform(0, 0.5, (awn_count, 1))
    spans *= habit.awn_length * rng.uniform(0.2, 1, (awn_count, 1))
    awn_indices = rng.integers(
        awn_count, size=int(awn_count * habit.awn_length * scanner.points_per_cm2 * 0.08) + 1
    )
    return roots[awn_indices] + spans[awn_indices] * rng.random((len(awn_indices), 1))


def _simulate_tag(scanner: Scanner, attachment_point: np.ndarray) -> np.ndarray:
    """Return the points of a tag that hangs from `attachment_point`."""
    rng, ones = scanner.rng, np.ones_like(CURVE_PARAMETERS)
    centerline = Curve(
        attachment_point, rng.uniform(3, 6), ones * rng.uniform(2.4, 3.1), ones * rng.uniform(0, 2 * np.pi)
    )
    sparse_scanner = replace(scanner, points_per_cm2=scanner.points_per_cm2 * 0.8)
    return sparse_scanner.sample_ribbon(
        centerline, ones * rng.uniform(1.5, 3.5), ones * rng.uniform(0, np.pi), rng.uniform(0.1, 2), 0.3
    )
