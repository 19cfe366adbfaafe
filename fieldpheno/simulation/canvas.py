"""The geometry and material buffers that a scene is rasterized into before shading."""

from typing import NamedTuple

import numpy as np

from fieldpheno.simulation.noise import FEATURE_SIZE_PX, get_noise_texture, tile_texture


class Canvas(NamedTuple):
    """The visible surface at each pixel. Field coordinates are in millimeters, x to the right and y down."""

    left_mm: float
    top_mm: float
    gsd_mm: float
    height: np.ndarray
    albedo: np.ndarray
    normal: np.ndarray
    gloss: np.ndarray
    leaf: np.ndarray
    """The visible leaf's index plus one."""
    shadow_map: np.ndarray
    """The height of the first leaf on each sun ray, indexed by the ray's intersection with the ground."""


def create_canvas(left_mm: float, top_mm: float, gsd_mm: float, shape: tuple[int, int]) -> Canvas:
    """Return an empty canvas of `shape` pixels whose top-left corner is at (`left_mm`, `top_mm`)."""
    return Canvas(
        float(left_mm),
        float(top_mm),
        float(gsd_mm),
        height=np.zeros(shape, np.float32),
        albedo=np.zeros((*shape, 3), np.float32),
        normal=np.zeros((*shape, 3), np.float32),
        gloss=np.zeros(shape, np.float32),
        leaf=np.zeros(shape, np.int32),
        shadow_map=np.full(shape, -1e3, np.float32),
    )


def map_texture(
    canvas: Canvas, texture: np.ndarray, texel_mm: tuple[float, float], angle: float, shift: np.ndarray
) -> np.ndarray:
    """Return `texture` repeated over `canvas`, with its x axis at `angle` and offset by `shift` texels."""
    cos, sin = np.cos(angle), np.sin(angle)
    to_texels = np.array([[cos, sin], [-sin, cos]]) / np.array(texel_mm)[:, None]
    origin = to_texels @ (canvas.left_mm, canvas.top_mm) + shift
    return tile_texture(texture, np.column_stack([to_texels * canvas.gsd_mm, origin]), canvas.height.shape)


def generate_noise(canvas: Canvas, rng: np.random.Generator, size_mm: float) -> np.ndarray:
    """Return isotropic noise over `canvas`, with features of `size_mm`."""
    return generate_streaks(canvas, rng, size_mm, size_mm, rng.uniform(0, np.pi))


def generate_streaks(
    canvas: Canvas, rng: np.random.Generator, length_mm: float, width_mm: float, angle: float
) -> np.ndarray:
    """Return noise over `canvas`, with features of `length_mm` by `width_mm` oriented at `angle`."""
    return map_texture(
        canvas,
        get_noise_texture(),
        (length_mm / FEATURE_SIZE_PX, width_mm / FEATURE_SIZE_PX),
        angle,
        rng.uniform(0, 512, 2),
    )


def make_cell_generators(
    canvas: Canvas, seed: int, cell_mm: float, margin_mm: float
) -> list[tuple[float, float, np.random.Generator]]:
    """Return left, top and a random generator for each grid cell within `margin_mm` of `canvas`."""
    row_count, column_count = canvas.height.shape

    def compute_cell_range(start_mm: float, size_px: int) -> range:
        stop_mm = start_mm + size_px * canvas.gsd_mm
        return range(int((start_mm - margin_mm) // cell_mm), int((stop_mm + margin_mm) // cell_mm) + 1)

    return [
        (
            cell_column * cell_mm,
            cell_row * cell_mm,
            np.random.default_rng([seed, cell_row % 2**32, cell_column % 2**32]),
        )
        for cell_row in compute_cell_range(canvas.top_mm, row_count)
        for cell_column in compute_cell_range(canvas.left_mm, column_count)
    ]
