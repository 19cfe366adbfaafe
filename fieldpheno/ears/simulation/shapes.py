"""3D curves, and point sampling on the surfaces swept along them. Lengths are in centimeters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

CURVE_PARAMETERS = np.linspace(0, 1, 24)
"""The normalized positions along a curve at which the curve and its profiles are sampled."""


@dataclass(frozen=True)
class Curve:
    start: np.ndarray
    length: float
    tilt: np.ndarray
    """Angle from the vertical at each of `CURVE_PARAMETERS`."""
    azimuth: np.ndarray

    @property
    def tangents(self) -> np.ndarray:
        horizontal = np.sin(self.tilt)
        return np.column_stack(
            [horizontal * np.cos(self.azimuth), horizontal * np.sin(self.azimuth), np.cos(self.tilt)]
        )

    @property
    def nodes(self) -> np.ndarray:
        steps = self.tangents * self.length / (len(CURVE_PARAMETERS) - 1)
        return self.start + np.cumsum(steps, axis=0) - steps[0]

    def make_branch(self, position: float, length: float, bend: np.ndarray) -> Self:
        """Return a curve that starts at `position`, tangent to this one, with `bend` added to its tilt."""
        tilt, azimuth = interpolate_profile(position, self.tilt), interpolate_profile(position, self.azimuth)
        return type(self)(
            interpolate_profile(position, self.nodes),
            length,
            tilt + bend,
            np.full_like(CURVE_PARAMETERS, azimuth),
        )

    def compute_offsets(
        self, positions: np.ndarray, lateral: np.ndarray, outward: np.ndarray, roll: np.ndarray
    ) -> np.ndarray:
        """Return offsets perpendicular to the curve, in a frame rotated about it by `roll`."""
        binormal = np.column_stack(
            [-np.sin(self.azimuth), np.cos(self.azimuth), np.zeros_like(CURVE_PARAMETERS)]
        )
        normal = np.cross(self.tangents, binormal)
        cos, sin = np.cos(roll)[:, None], np.sin(roll)[:, None]
        lateral_axis, outward_axis = (
            interpolate_profile(positions, cos * binormal + sin * normal),
            interpolate_profile(positions, cos * normal - sin * binormal),
        )
        return lateral[:, None] * lateral_axis + outward[:, None] * outward_axis


def interpolate_profile(positions: np.ndarray | float, profile: np.ndarray) -> np.ndarray:
    if profile.ndim == 1:
        return np.interp(positions, CURVE_PARAMETERS, profile)
    return np.stack([np.interp(positions, CURVE_PARAMETERS, column) for column in profile.T], axis=-1)


def sample_smooth_noise(rng: np.random.Generator, sigma: float, knot_count: int = 5) -> np.ndarray:
    return np.interp(CURVE_PARAMETERS, np.linspace(0, 1, knot_count), rng.normal(0, sigma, knot_count))


@dataclass(frozen=True)
class Scanner:
    rng: np.random.Generator
    points_per_cm2: float
    occluded_direction: np.ndarray
    """Surfaces that face this direction are not scanned. It is zero for a scan from all directions."""

    def sample_positions(self, curve: Curve, perimeter: np.ndarray) -> np.ndarray:
        """Return random positions along `curve` that cover a surface of that `perimeter` uniformly."""
        area = np.cumsum(perimeter + 1e-6)
        count = int(self.points_per_cm2 * curve.length * perimeter.mean()) + 1
        return np.interp(self.rng.uniform(area[0], area[-1], count), area, CURVE_PARAMETERS)

    def sample_tube(
        self, curve: Curve, radius: np.ndarray, flatness: float = 1, squareness: float = 2, bumps: float = 0
    ) -> np.ndarray:
        rng = self.rng
        positions = self.sample_positions(curve, np.pi * (1 + flatness) * radius)
        angle = rng.uniform(0, 2 * np.pi, len(positions))
        cos, sin = np.cos(angle), np.sin(angle)
        surface_radius = interpolate_profile(positions, radius) / (
            np.abs(cos) ** squareness + np.abs(sin) ** squareness
        ) ** (1 / squareness)
        if bumps:
            # Spikelets alternate between two ranks, with a groove between the ranks.
            phase = 2 * np.pi * positions * curve.length / rng.uniform(0.7, 1.2)
            surface_radius *= (
                1 + bumps * np.sin(phase) * cos - rng.uniform(0, 0.35) * sin**8 * rng.integers(2)
            )
            surface_radius *= 1 + interpolate_profile(positions, sample_smooth_noise(rng, 0.09, 8)) * np.cos(
                rng.integers(1, 4) * angle + 5 * positions
            )
        roll = rng.uniform(0, np.pi) + rng.normal(0, 0.6) * CURVE_PARAMETERS
        offsets = curve.compute_offsets(
            positions, surface_radius * cos, flatness * surface_radius * sin, roll
        )
        is_visible = offsets @ self.occluded_direction <= surface_radius * rng.uniform(0, 0.7, len(positions))
        return (interpolate_profile(positions, curve.nodes) + offsets)[is_visible]

    def sample_ribbon(
        self, curve: Curve, width: np.ndarray, roll: np.ndarray, curl: float, thickness: float
    ) -> np.ndarray:
        """Return points on a ribbon that arches by the angle `curl` from edge to edge.

        A thick one may be hollow.
        """
        positions = self.sample_positions(curve, width * (1 + 2 * thickness))
        lateral_fraction, depth = self.rng.uniform(-0.5, 0.5, (2, len(positions)))
        depth = np.sign(depth) * np.abs(2 * depth) ** self.rng.uniform(0.1, 1) / 2
        depth *= interpolate_profile(
            positions, np.sqrt(width / (width.max() + 1e-6)) * np.exp(sample_smooth_noise(self.rng, 0.25, 7))
        )
        radius = interpolate_profile(positions, width) / curl
        outward = radius * (1 - np.cos(lateral_fraction * curl)) + thickness * depth * np.sqrt(
            1.2 - 4 * lateral_fraction**2
        )
        return interpolate_profile(positions, curve.nodes) + curve.compute_offsets(
            positions, radius * np.sin(lateral_fraction * curl), outward, roll
        )
