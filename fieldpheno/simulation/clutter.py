"""Distractors for training scenes: machines, stakes, ground targets, tarpaulins and shadows."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator

from fieldpheno.datasets.samples import LabeledImage


def add_clutter(rng: Generator, scene: LabeledImage) -> None:
    """Add random distractors to `scene` in place."""
    for add_distractor, probability in (
        (drop_object, 0.12),
        (drop_markers, 0.15),
        (drop_ground_target, 0.05),
        (drop_tarpaulin, 0.07),
        (cast_shadow, 0.12),
    ):
        if rng.random() < probability:
            add_distractor(rng, scene)


def cast_shadow(rng: Generator, scene: LabeledImage) -> None:
    """Add the shadow of a pole, machine or hedge to `scene`. Only skylight reaches it, so it is bluish."""
    scene_size_px = max(scene.class_map.shape)
    mask = np.zeros_like(scene.class_map)
    for _ in range(rng.integers(1, 4)):
        mask |= _sample_shape_mask(
            rng, scene, rng.uniform(0, scene_size_px, 2), scene_size_px * rng.uniform(0.3, 1.2)
        )
    shadow_opacity = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.6, 4))[..., None] / np.float32(255)
    transmission = rng.uniform(0.15, 0.6) * np.array(
        [rng.uniform(0.55, 1), 1, rng.uniform(1, 1.45)], np.float32
    )
    scene.rgb[:] = scene.rgb * (1 - shadow_opacity * (1 - transmission))


def drop_object(rng: Generator, scene: LabeledImage) -> None:
    """Draw overlapping painted, rubber and metal parts on `scene`, and clear the labels that they occlude."""
    scene_size_px = max(scene.class_map.shape)
    center, size = rng.uniform(0, scene_size_px, 2), scene_size_px * np.exp(rng.uniform(-2.5, -0.3))
    colors = [_sample_color(rng) for _ in range(3)]
    for part in range(rng.integers(1, 14)):
        mask = _sample_shape_mask(rng, scene, center + rng.normal(0, 0.2 * size, 2), size * 0.78**part)
        _paint_mask(scene, mask, colors[rng.integers(3)], rng.lognormal(0, 0.3, rng.integers(2, 9, 2)))


def drop_markers(rng: Generator, scene: LabeledImage) -> None:
    """Draw stakes, flags and labels in saturated paint, including green, on `scene`."""
    for _ in range(rng.integers(1, 5)):
        color = 255 * np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.35, 1), rng.uniform(0.75, 1)))
        length_px, mask = np.exp(rng.uniform(2.6, 5)), np.zeros_like(scene.class_map)
        width_px = rng.uniform(3, 12) if length_px > 45 else length_px * rng.uniform(0.25, 0.9)
        rectangle = tuple(rng.uniform(0, mask.shape[::-1])), (length_px, width_px), rng.uniform(0, 180)
        cv2.fillConvexPoly(mask, cv2.boxPoints(rectangle).astype(np.int32), 255)
        _paint_mask(scene, mask, color, rng.lognormal(0, 0.06, (2, 2)))


def drop_ground_target(rng: Generator, scene: LabeledImage) -> None:
    """Draw a ground-control target, a white square with two dark or colored quadrants, on `scene`."""
    center, size_px = rng.uniform(0, scene.class_map.shape[::-1]), np.exp(rng.uniform(2.8, 5.5))
    corners = cv2.boxPoints((tuple(center), (size_px, size_px), rng.uniform(0, 90)))
    quadrants = [(corners + corners[index]) / 2 for index in (0, 2)]
    for polygons, color in (([corners], np.full(3, rng.uniform(200, 255))), (quadrants, _sample_color(rng))):
        mask = np.zeros_like(scene.class_map)
        cv2.fillPoly(mask, [polygon.astype(np.int32) for polygon in polygons], 255)
        _paint_mask(scene, mask, color, rng.lognormal(0, 0.04, (3, 3)))


def drop_tarpaulin(rng: Generator, scene: LabeledImage) -> None:
    """Draw a creased sheet with straight edges, mostly green or blue, on `scene`."""
    mask = np.zeros_like(scene.class_map)
    size_px = max(mask.shape) * np.exp(rng.uniform(-2, 0.5))
    rectangle = (
        tuple(rng.uniform(0, mask.shape[::-1])),
        (size_px, size_px * rng.uniform(0.4, 1)),
        rng.uniform(0, 180),
    )
    corners = cv2.boxPoints(rectangle) + rng.normal(0, 0.02 * size_px, (4, 2))
    cv2.fillPoly(mask, [corners.astype(np.int32)], 255)
    color = colorsys.hsv_to_rgb(
        rng.triangular(0.18, 0.33, 0.65), rng.uniform(0.3, 0.95), rng.uniform(0.25, 0.8)
    )
    creases = cv2.resize(rng.lognormal(0, rng.uniform(0, 0.15), rng.integers(2, 14, 2)), (128, 128))
    for _ in range(rng.integers(0, 14)):
        start, end = rng.integers(-40, 168, (2, 2)).tolist()
        cv2.line(creases, start, end, rng.lognormal(0, 0.2))
    _paint_mask(
        scene, mask, 255 * np.array(color), creases, noise=rng.normal(0, rng.uniform(0, 6), mask.shape)
    )


def _paint_mask(
    scene: LabeledImage,
    mask: np.ndarray,
    color: np.ndarray,
    shading: np.ndarray,
    noise: np.ndarray | None = None,
) -> None:
    """Fill `mask` with `color` times `shading`, stretched to its bounding box, and clear its labels."""
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return
    box = np.s_[top : top + height, left : left + width]
    paint = cv2.resize(shading, (width, height), interpolation=cv2.INTER_CUBIC)[..., None] * color
    if noise is not None:
        paint += noise[box][..., None]
    opacity = cv2.GaussianBlur(mask[box], (0, 0), 0.7)[..., None] / 255
    scene.rgb[box] = scene.rgb[box] * (1 - opacity) + paint.clip(0, 255) * opacity
    for labels in (scene.class_map, scene.leaves, scene.plants):
        labels[box] *= mask[box] == 0


def _sample_color(rng: Generator) -> np.ndarray:
    """Return a random non-green RGB color, often the gray-blue of metal or rubber under skylight."""
    is_unpainted = rng.random() < 0.5
    hue = rng.uniform(0.48, 0.65) if is_unpainted else rng.uniform(0.5, 1.14)
    saturation = rng.uniform(0, 0.5) if is_unpainted else rng.uniform(0.3, 1)
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, rng.uniform(0.25, 1) ** 2))


def _sample_shape_mask(rng: Generator, scene: LabeledImage, center: np.ndarray, size: float) -> np.ndarray:
    """Return the mask of a random bar, rectangle, disc or ring of length `size` at `center`."""
    mask, shape_type = np.zeros_like(scene.class_map), rng.integers(4)
    width = size * (rng.uniform(0.01, 0.12) if shape_type == 0 else rng.uniform(0.3, 1))
    rotated_rectangle = tuple(center), (size, max(width, 1.5)), rng.uniform(0, 180)
    if shape_type < 2:
        cv2.fillConvexPoly(mask, cv2.boxPoints(rotated_rectangle).astype(np.int32), 255)
    else:
        cv2.ellipse(
            mask,
            rotated_rectangle,
            255,
            cv2.FILLED if shape_type == 2 else 1 + int(size * rng.uniform(0.01, 0.15)),
        )
    return mask
