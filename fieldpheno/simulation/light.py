"""Shading of a canvas with direct sunlight and diffuse skylight."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numba import njit

from fieldpheno.simulation.canvas import Canvas


@dataclass(frozen=True)
class Light:
    sun_fraction: float
    shadow: tuple[float, float]
    """The shadow offset (dx, dy) per unit height. The horizon sweep requires dy >= |dx|."""
    softness_mm: float
    sky_color: tuple[float, float, float]
    shininess: float

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        """Return random sunny or overcast lighting."""
        is_sunny = rng.random() < 0.65
        length, bearing = rng.uniform(0.4, 1.3), rng.uniform(-np.pi / 4, np.pi / 4)
        blueness = rng.uniform(0, rng.choice([0.3, 0.3, 0.7])) * is_sunny
        return cls(
            sun_fraction=rng.uniform(0.72, 0.96) if is_sunny else rng.uniform(0.15, 0.55),
            shadow=(length * np.sin(bearing), length * np.cos(bearing)),
            softness_mm=rng.uniform(0.4, 1.2) if is_sunny else rng.uniform(2, 6),
            sky_color=(1 - blueness, 1.0, 1 + rng.uniform(0.5, 1.4) * blueness),
            shininess=rng.uniform(20, 90) if is_sunny else rng.uniform(6, 25),
        )


def compute_soil_sunlight(canvas: Canvas, light: Light) -> np.ndarray:
    """Return the sun visibility (0 to 1) of the self-shadowed soil. Call it before `draw_leaves`."""
    dx, dy = light.shadow
    return _sweep_horizon(canvas.height, dx / dy, canvas.gsd_mm / dy)


def illuminate(canvas: Canvas, light: Light, sunlit_soil: np.ndarray) -> np.ndarray:
    """Return the shaded `canvas` in linear RGB."""
    sunlit = _compute_sunlight(canvas, light.shadow, sunlit_soil)
    sunlit = cv2.GaussianBlur(sunlit, (0, 0), max(0.4, light.softness_mm / canvas.gsd_mm))
    occlusion = np.zeros_like(sunlit)
    for radius_mm in (5, 30):
        kernel_size = 2 * math.ceil(radius_mm / canvas.gsd_mm) + 1
        mean_height = cv2.blur(
            cv2.blur(canvas.height, (kernel_size, kernel_size)), (kernel_size, kernel_size)
        )
        occlusion += np.clip((mean_height - canvas.height) / radius_mm, -0.1, 1.2)
    sun = np.array([-light.shadow[0], -light.shadow[1], 1])
    sun /= np.linalg.norm(sun)
    return _shade(canvas, sunlit, occlusion, sun, light.sun_fraction, light.sky_color, light.shininess)


@njit(cache=True, nogil=True, fastmath=True)
def _sweep_horizon(height: np.ndarray, column_step: float, height_step: float) -> np.ndarray:
    """Return the sun visibility of `height`. A ray moves by `column_step` and `height_step` per row."""
    row_count, column_count = height.shape
    sunlit, horizon = np.ones_like(height), height.copy()
    for row in range(1, row_count):
        for column in range(column_count):
            source = min(max(column - column_step, 0), column_count - 1.001)
            left, fraction = int(source), source % 1
            ray_height = (
                horizon[row - 1, left] * (1 - fraction) + horizon[row - 1, left + 1] * fraction - height_step
            )
            if ray_height > height[row, column]:
                horizon[row, column] = ray_height
                sunlit[row, column] = max(0, 1 - 2 * (ray_height - height[row, column]) / height_step)
    return sunlit


@njit(cache=True, nogil=True, fastmath=True)
def _compute_sunlight(canvas: Canvas, shadow: tuple[float, float], sunlit_soil: np.ndarray) -> np.ndarray:
    """Return the sun visibility of each pixel, from the shadow map and `sunlit_soil`."""
    row_count, column_count = canvas.height.shape
    sunlit = np.empty_like(sunlit_soil)
    for row in range(row_count):
        for column in range(column_count):
            z = canvas.height[row, column]
            x, y = column + 0.5 + z * shadow[0] / canvas.gsd_mm, row + 0.5 + z * shadow[1] / canvas.gsd_mm
            # The depth bias prevents self-shadowing.
            if (
                0 <= x < column_count
                and 0 <= y < row_count
                and canvas.shadow_map[int(y), int(x)] > z + 2.5 * canvas.gsd_mm
            ):
                sunlit[row, column] = 0
            else:
                sunlit[row, column] = 1 if canvas.leaf[row, column] else sunlit_soil[row, column]
    return sunlit


@njit(cache=True, nogil=True, fastmath=True)
def _shade(
    canvas: Canvas,
    sunlit: np.ndarray,
    occlusion: np.ndarray,
    sun: np.ndarray,
    sun_fraction: float,
    sky_color: tuple[float, float, float],
    shininess: float,
) -> np.ndarray:
    """Return diffuse plus Blinn-Phong specular radiance. `occlusion` attenuates the indirect light."""
    image = np.empty_like(canvas.albedo)
    halfway = sun + np.array([0, 0, 1.0])
    halfway /= math.sqrt((halfway**2).sum())
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            x, y, z = canvas.normal[row, column]
            length = math.sqrt(x * x + y * y + z * z) + 1e-6
            cos_incidence = (x * sun[0] + y * sun[1] + z * sun[2]) / length
            sun_intensity = sun_fraction * sunlit[row, column] / sun[2]
            sky = (1 - sun_fraction) * (0.4 + 0.65 * z / length) / (1 + 0.9 * occlusion[row, column])
            direct, specular = sun_intensity * max(cos_incidence, 0), 0.0
            if canvas.leaf[row, column]:
                # Add light transmitted through the leaf and scattered by neighboring leaves.
                direct += 0.3 * sun_intensity * max(-cos_incidence, 0) + 0.09 * sun_fraction / (
                    1 + occlusion[row, column]
                )
                cos_halfway = max((x * halfway[0] + y * halfway[1] + z * halfway[2]) / length, 0)
                specular = canvas.gloss[row, column] * (
                    sun_intensity * 0.009 * shininess * cos_halfway**shininess + 0.025 * sky
                )
            for band in range(3):
                irradiance = direct + sky * sky_color[band]
                image[row, column, band] = canvas.albedo[row, column, band] * irradiance + specular
    return image
