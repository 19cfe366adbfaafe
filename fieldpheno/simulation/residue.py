"""Rendering of crop residue: straw mulch, and the stalks and husks of a no-till field."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from fieldpheno.simulation.canvas import Canvas, make_cell_generators
from fieldpheno.simulation.plants import make_linear_color

CELL_SIZE_IN_LENGTHS = 6
MAX_HEIGHT_MM = 10.0
"""Higher residue would occlude whole seedlings."""


@dataclass(frozen=True)
class Residue:
    cover: float
    """The summed area of the stalks, as a fraction of the ground."""
    width_mm: float
    length_mm: float
    color: np.ndarray
    cleared_mm: float
    """The half width of the strip along each row from which the drill removed most stalks."""

    @classmethod
    def sample(cls, rng: np.random.Generator, gsd_mm: float) -> Self:
        """Return random residue whose stalks are resolved at `gsd_mm`."""
        width_mm = gsd_mm * np.exp(rng.uniform(0.2, 2.0))
        return cls(
            cover=rng.uniform(0.15, 1) ** 2,
            width_mm=width_mm,
            length_mm=width_mm * rng.uniform(5, 16),
            color=make_linear_color(
                rng.uniform(0.06, 0.125), rng.uniform(0.05, 0.42), rng.uniform(0.45, 0.95)
            ),
            cleared_mm=gsd_mm * rng.uniform(0, 30),
        )


def draw_residue(canvas: Canvas, residue: Residue, seed: int, row_angle: float, row_mm: float) -> None:
    """Add `residue` to the height and albedo buffers of `canvas`."""
    cell_mm = CELL_SIZE_IN_LENGTHS * residue.length_mm
    mean_count = residue.cover * cell_mm**2 / (residue.width_mm * residue.length_mm)
    for left, top, rng in make_cell_generators(canvas, seed + 2, cell_mm, 2 * residue.length_mm):
        count = rng.poisson(mean_count * rng.uniform(0.5, 1.5))
        x, y = rng.uniform(0, cell_mm, (2, count)) + np.array([[left], [top]])
        row_distances = np.abs(
            (y * np.cos(row_angle) - x * np.sin(row_angle) + row_mm / 2) % row_mm - row_mm / 2
        )
        stalks = np.column_stack(
            [
                x,
                y,
                residue.length_mm * rng.lognormal(-0.3, 0.65, count).clip(0, 4),
                residue.width_mm * rng.lognormal(-0.15, 0.45, count),
                rng.uniform(0.2, 1, count) * min(MAX_HEIGHT_MM, 2.5 * residue.width_mm),
                rng.uniform(0, np.pi, count),
                rng.normal(0, 0.17, count),
                residue.color
                * rng.lognormal(-0.15, 0.45, (count, 1))
                * rng.lognormal(0, 0.07, (count, 1)) ** (1, 0, -3),
            ]
        )
        _draw_stalks(canvas, stalks[row_distances > residue.cleared_mm * rng.uniform(-0.3, 1.5, count)])


@njit(cache=True, nogil=True, fastmath=True)
def _draw_stalks(canvas: Canvas, stalks: np.ndarray) -> None:
    """Rasterize bent half cylinders. A row of `stalks` is x, y, length, width, height, angle, bend, RGB."""
    row_count, column_count = canvas.height.shape
    step_mm = 0.65 * canvas.gsd_mm
    for stalk in stalks:
        x, y = stalk[0] - canvas.left_mm, stalk[1] - canvas.top_mm
        length, width, height, angle, bend = stalk[2], stalk[3], stalk[4], stalk[5], stalk[6]
        cos, sin = math.cos(angle), math.sin(angle)
        for across in np.arange(-width / 2, width / 2, step_mm):
            z = height * (0.6 + 0.4 * math.sqrt(max(0, 1 - (2 * across / width) ** 2)))
            streak = 1 + 0.2 * math.sin(7 * across + x)
            for along in np.arange(-length / 2, length / 2, step_mm):
                offset = across + bend * along**2 / length
                column = int((x + along * cos - offset * sin) // canvas.gsd_mm)
                row = int((y + along * sin + offset * cos) // canvas.gsd_mm)
                if 0 <= row < row_count and 0 <= column < column_count and z > canvas.height[row, column]:
                    canvas.height[row, column] = z
                    for band in range(3):
                        canvas.albedo[row, column, band] = stalk[7 + band] * streak
