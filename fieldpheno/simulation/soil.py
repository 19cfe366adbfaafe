"""Rendering of bare soil: tilth, clods, stones, straw and litter."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numba import njit

from fieldpheno.simulation.canvas import (
    Canvas,
    generate_noise,
    generate_streaks,
    make_cell_generators,
    map_texture,
)
from fieldpheno.simulation.plants import make_linear_color

CELL_MM = 400.0


@dataclass(frozen=True)
class Soil:
    color: np.ndarray
    roughness: float
    clods_per_m2: float
    stones_per_m2: float
    straws_per_m2: float
    litter_per_m2: float
    photo: np.ndarray | None = None
    """A soil photograph in linear RGB, which replaces the procedural tilth and clods."""

    @classmethod
    def sample(cls, rng: np.random.Generator, photo: np.ndarray | None = None) -> Self:
        """Return a random soil, textured with `photo` if there is one."""
        hue = rng.normal(27, 7) if rng.random() < 0.8 else rng.uniform(-15, 52)
        saturation = rng.uniform(0.05, 0.55 if 4 < hue < 42 else 0.3)
        color = make_linear_color(hue / 360, saturation, rng.uniform(0.27, 0.85))
        if photo is not None and rng.random() < 0.4:
            color = np.array(cv2.mean(photo)[:3])
        return cls(
            color=color,
            roughness=rng.uniform(0.3, 1.3),
            clods_per_m2=rng.uniform(500, 9000),
            stones_per_m2=rng.choice([5, 60, 900]) * rng.random(),
            straws_per_m2=rng.choice([3, 20, 300]) * rng.random(),
            litter_per_m2=float(rng.choice([0, 0, 0, 4])),
            photo=photo,
        )


def draw_soil(canvas: Canvas, soil: Soil, seed: int, row_angle: float) -> None:
    """Fill the height and albedo buffers of `canvas`, with furrows along `row_angle`."""
    rng = np.random.default_rng(seed)
    moisture = generate_noise(canvas, rng, rng.uniform(150, 600)) + generate_streaks(
        canvas, rng, 3000, 90, row_angle
    )
    brightness = np.exp(rng.uniform(0.02, 0.16) * moisture)
    if soil.photo is None:
        for size_mm in (2.5, 6.0, 18.0):
            if size_mm > canvas.gsd_mm:
                noise = generate_noise(canvas, rng, size_mm)
                canvas.height[:] += noise * (0.2 * size_mm**0.75 * soil.roughness * rng.uniform(0.4, 1.3))
                brightness *= 1 + 0.05 * noise
        canvas.height[:] += generate_streaks(canvas, rng, 900, rng.uniform(25, 80), row_angle) * rng.uniform(
            0, 2.5
        )
        canvas.albedo[:] = soil.color
    else:
        texel_mm = canvas.gsd_mm * rng.uniform(0.8, 2.0)
        canvas.albedo[:] = map_texture(
            canvas, soil.photo, (texel_mm, texel_mm), rng.uniform(0, 6), rng.random(2) * 999
        )
        canvas.albedo[:] *= (soil.color / cv2.mean(soil.photo)[:3]).astype(np.float32)
    for left, top, cell_rng in make_cell_generators(canvas, seed, CELL_MM * max(1, canvas.gsd_mm // 2), 200):
        _draw_particles(canvas, left, top, _sample_particles(cell_rng, soil, canvas.gsd_mm))
    canvas.albedo[:] *= brightness[..., None]


def compute_soil_normals(canvas: Canvas) -> None:
    """Fill the normal buffer of `canvas` from its height buffer."""
    for axis in (0, 1):
        slope = cv2.Sobel(canvas.height, -1, 1 - axis, axis, ksize=1, scale=-0.5 / canvas.gsd_mm)
        canvas.normal[..., axis] = slope
    canvas.normal[..., 2] = 1


def _sample_particles(rng: np.random.Generator, soil: Soil, gsd_mm: float) -> np.ndarray:
    """Return one row per particle in a grid cell: x, y, half length, half width, height, angle and RGB."""
    # Only large particles are resolved at a coarse GSD, so fewer and larger ones are generated.
    cell_scale = max(1, gsd_mm // 2)

    def scatter_particles(
        per_m2: float, radius: float, aspect_range: tuple[float, float], color: np.ndarray
    ) -> np.ndarray:
        count = rng.poisson(per_m2 * (CELL_MM / 1000) ** 2)
        width = np.minimum(radius * (1 + rng.pareto(2.6, count)), 6 * radius + 12) * cell_scale**0.6
        return np.column_stack(
            [
                rng.uniform(0, CELL_MM * cell_scale, (count, 2)),
                np.minimum(width * rng.uniform(*aspect_range, count), 190),
                width,
                np.minimum(width * rng.uniform(0.5, 1.2, count), 18),
                rng.uniform(0, np.pi, count),
                color * rng.lognormal(0, 0.15, (count, 1)) * rng.lognormal(0, 0.025, (count, 3)),
            ]
        )

    stone_color = make_linear_color(rng.uniform(0.04, 0.13), rng.uniform(0, 0.35), rng.uniform(0.45, 0.95))
    straw_color = make_linear_color(rng.uniform(0.08, 0.13), rng.uniform(0.15, 0.5), rng.uniform(0.5, 0.9))
    litter_color = make_linear_color(
        rng.uniform(0.53, 1.12), rng.random(), float(rng.choice([0.12, 0.5, 0.95]))
    )
    return np.concatenate(
        [
            scatter_particles(soil.clods_per_m2 * (soil.photo is None), 2.0, (1, 1.6), soil.color * 1.08),
            scatter_particles(soil.stones_per_m2, 4.0, (1, 1.9), stone_color),
            scatter_particles(soil.straws_per_m2, 0.8, (6, 35), straw_color),
            scatter_particles(soil.litter_per_m2, 14.0, (1, 5), litter_color),
        ]
    )


@njit(cache=True, nogil=True, fastmath=True)
def _draw_particles(canvas: Canvas, left_mm: float, top_mm: float, particles: np.ndarray) -> None:
    """Rasterize `particles` as rough half ellipsoids, positioned relative to (`left_mm`, `top_mm`)."""
    row_count, column_count = canvas.height.shape
    gsd = canvas.gsd_mm
    for particle in particles:
        x, y = (left_mm + particle[0] - canvas.left_mm) / gsd, (top_mm + particle[1] - canvas.top_mm) / gsd
        length, width, height = particle[2] / gsd, particle[3] / gsd, particle[4]
        cos, sin = math.cos(particle[5]), math.sin(particle[5])
        for row in range(max(0, int(y - length)), min(row_count, int(y + length) + 2)):
            for column in range(max(0, int(x - length)), min(column_count, int(x + length) + 2)):
                along = ((column - x) * cos + (row - y) * sin) / length
                across = ((row - y) * cos - (column - x) * sin) / width
                squared_profile = 1 - along**2 - across**2
                if squared_profile <= 0:
                    continue
                squared_profile -= 0.3 * abs(
                    math.sin(3 * along + particle[0]) + math.sin(3.5 * across + particle[1])
                )
                soil_height = canvas.height[row, column]
                if squared_profile > 0 and height * math.sqrt(squared_profile) > 0.6 * soil_height:
                    canvas.height[row, column] = height * math.sqrt(squared_profile) + 0.4 * soil_height
                    canvas.albedo[row, column] = particle[6:9]
