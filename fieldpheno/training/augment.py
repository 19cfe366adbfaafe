"""Data augmentation: random geometric transforms and simulated camera effects."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from fieldpheno.datasets.samples import LabeledImage, SemanticClass

MIN_VISIBLE_GREEN = 16
FOCUS_STRIDE = 4
INTENSITY_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None]
RGB_TO_YUV = np.array([[0.299, 0.587, 0.114], [-0.147, -0.289, 0.436], [0.615, -0.515, -0.1]])


def sample_random_view(
    rng: Generator, sample: LabeledImage, size_px: int, scale: float, any_angle: bool
) -> LabeledImage:
    """Return a randomly rotated and mirrored `size_px` square of `sample`, scaled by `scale`.

    The square is placed near vegetation where possible. Without `any_angle`, the rotation is a multiple of 90
    degrees.
    """
    angle = rng.uniform(0, 2 * np.pi) if any_angle else rng.integers(4) * np.pi / 2
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = scale * np.array([[cos, -sin], [sin, cos]]) * (rng.choice([-1, 1]), 1)

    extent = np.array(sample.class_map.shape[::-1])
    focus = _choose_focus(rng, sample.class_map) + rng.uniform(-0.35, 0.35, 2) * size_px / scale
    max_shift = np.abs(extent - size_px / scale) / 2
    view_center = np.clip(focus, extent / 2 - max_shift, extent / 2 + max_shift).round()
    # OpenCV's origin is the center of a pixel, while that of `sample.centers` is its corner.
    affine_matrix = np.column_stack([rotation, size_px / 2 - 0.5 - rotation @ (view_center - 0.5)])

    def warp_image(image: np.ndarray, interpolation: int = cv2.INTER_NEAREST) -> np.ndarray:
        return cv2.warpAffine(image, affine_matrix, (size_px, size_px), flags=interpolation)

    def transform_point(row: float, column: float) -> tuple[float, float]:
        x, y = rotation @ ((column, row) - view_center) + size_px / 2
        return y, x

    return LabeledImage(
        rgb=warp_image(sample.rgb, cv2.INTER_LINEAR),
        class_map=warp_image(sample.class_map),
        leaves=warp_image(sample.leaves),
        plants=warp_image(sample.plants),
        centers={plant: transform_point(*center) for plant, center in sample.centers.items()},
    )


def resize_sample(sample: LabeledImage, zoom: float) -> LabeledImage:
    """Return `sample` scaled by `zoom`."""
    if zoom == 1:
        return sample
    size = [max(1, round(zoom * length_px)) for length_px in sample.class_map.shape[::-1]]
    class_map, leaves, plants = (
        cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for labels in (sample.class_map, sample.leaves, sample.plants)
    )
    rgb = cv2.resize(sample.rgb, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    centers = {plant_id: (zoom * row, zoom * column) for plant_id, (row, column) in sample.centers.items()}
    return LabeledImage(rgb, class_map, leaves, plants, centers)


def tile_samples(grid: list[list[LabeledImage]]) -> LabeledImage:
    """Return the rows of `grid` as one image, with each sample cropped to the smallest height and width."""
    height, width = np.min([sample.class_map.shape for row in grid for sample in row], 0)
    shape = len(grid) * height, len(grid[0]) * width
    tiled = LabeledImage(
        np.empty((*shape, 3), np.uint8), np.empty(shape, np.uint8), *np.empty((2, *shape), np.int32)
    )
    id_offset, source = 0, np.s_[:height, :width]
    for row_index, row in enumerate(grid):
        for column_index, sample in enumerate(row):
            top, left = row_index * height, column_index * width
            target = np.s_[top : top + height, left : left + width]
            tiled.rgb[target], tiled.class_map[target] = sample.rgb[source], sample.class_map[source]
            for tiled_ids, ids in (
                (tiled.leaves, sample.leaves[source]),
                (tiled.plants, sample.plants[source]),
            ):
                tiled_ids[target] = (ids + id_offset) * (ids > 0)
            tiled.centers.update(
                {plant_id + id_offset: (y + top, x + left) for plant_id, (y, x) in sample.centers.items()}
            )
            id_offset += max(sample.leaves.max(), sample.plants.max(), *sample.centers)
    return tiled


def jitter_vegetation_color(rng: Generator, sample: LabeledImage) -> LabeledImage:
    """Return `sample` with a random hue, saturation and brightness change of its plants only."""
    is_plant = (sample.class_map != SemanticClass.SOIL) & (sample.class_map != SemanticClass.UNKNOWN)
    color_matrix = _make_color_matrix(rng.normal(0, 0.25), np.exp(rng.uniform(-0.6, 0.2))) * rng.lognormal(
        0, 0.15
    )
    weights = cv2.blur(is_plant.astype(np.float32), (3, 3))
    return replace(
        sample, rgb=cv2.blendLinear(cv2.transform(sample.rgb, color_matrix), sample.rgb, weights, 1 - weights)
    )


def _choose_focus(rng: Generator, class_map: np.ndarray) -> np.ndarray:
    """Return the (x, y) of a random pixel, on a plant if possible. Weeds are rare, so are oversampled."""
    coarse_map = class_map[::FOCUS_STRIDE, ::FOCUS_STRIDE]
    is_weed = coarse_map == SemanticClass.WEED
    is_candidate = (
        is_weed if rng.random() < 0.4 and is_weed.any() else is_weed | (coarse_map == SemanticClass.CROP)
    )
    indices = np.flatnonzero(is_candidate)
    index = indices[rng.integers(len(indices))] if len(indices) else rng.integers(coarse_map.size)
    return FOCUS_STRIDE * np.array(np.unravel_index(index, coarse_map.shape))[::-1]


def apply_random_camera(rng: Generator, sample: LabeledImage, strength: float) -> LabeledImage:
    """Randomize color balance, tone curve, sharpness, noise and compression, scaled by `strength`."""
    rgb = _jitter_colors(rng, sample.rgb, strength)
    if rng.random() < 0.3 * strength:
        rgb = _apply_uneven_lighting(rng, rgb)
    if rng.random() < 0.4 * strength:
        rgb = _blur_chroma(rgb, int(rng.choice([3, 3, 5])))
    if rng.random() < 0.3 * strength:
        rgb = cv2.GaussianBlur(rgb, (5, 5), sigmaX=rng.uniform(0.3, 1.2), sigmaY=rng.uniform(0.3, 1.2))
    if rng.random() < 0.5 * strength:
        amount = rng.uniform(0.2, 1.5)
        rgb = cv2.addWeighted(
            rgb, 1 + amount, cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.7, 1.5)), -amount, 0
        )
    if rng.random() < 0.5 * strength:
        noise = rng.integers(0, rng.integers(3, 14), rgb.shape, np.uint8)
        rgb = cv2.subtract(cv2.add(rgb, noise), noise[::-1])
    if rng.random() < 0.5 * strength:
        _, encoded = cv2.imencode(
            ".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 98)))
        )
        rgb = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
    # Remove the labels of vegetation that is too dark to be visible.
    green = cv2.blur(cv2.extractChannel(rgb, 1), (3, 3))
    is_visible = (green > MIN_VISIBLE_GREEN + 0.6 * min(green.min(), 40)) | (
        sample.class_map == SemanticClass.UNKNOWN
    )
    if is_visible.all():
        return replace(sample, rgb=rgb)
    return LabeledImage(
        rgb,
        sample.class_map * is_visible,
        sample.leaves * is_visible,
        sample.plants * is_visible,
        sample.centers,
    )


def _apply_uneven_lighting(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Multiply `rgb` by a smooth gain, as vignetting, cloud shadows or mosaic blending do."""
    gains = 128 * np.exp(rng.normal(0, 0.1, (3, 3, 1)) + rng.normal(0, 0.035, (3, 3, 3)))
    return cv2.multiply(rgb, cv2.resize(gains.clip(0, 255).astype(np.uint8), rgb.shape[1::-1]), scale=1 / 128)


def _blur_chroma(rgb: np.ndarray, kernel_size_px: int) -> np.ndarray:
    """Blur the chroma channels: cameras resolve them less finely, so thin leaves take the soil color."""
    ycrcb = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    blurred = cv2.GaussianBlur(ycrcb, (kernel_size_px, kernel_size_px), kernel_size_px / 3)
    return cv2.cvtColor(cv2.insertChannel(cv2.extractChannel(ycrcb, 0), blurred, 0), cv2.COLOR_YCrCb2RGB)


def _make_color_matrix(hue_angle: float, saturation: float) -> np.ndarray:
    """Return the RGB matrix that rotates chroma by `hue_angle` radians and scales it by `saturation`."""
    cos, sin = saturation * np.cos(hue_angle), saturation * np.sin(hue_angle)
    return np.linalg.inv(RGB_TO_YUV) @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ RGB_TO_YUV


def _jitter_colors(rng: Generator, rgb: np.ndarray, strength: float) -> np.ndarray:
    hue_angle, saturation = rng.normal(0, 0.055 * strength), np.exp(rng.normal(-0.06, 0.15) * strength)
    color_matrix = _make_color_matrix(hue_angle, saturation)
    gains = np.exp(strength * (rng.normal(0, 0.17) + rng.normal(0, (0.028, 0.015, 0.045))))
    curve = np.clip(INTENSITY_LEVELS ** np.exp(rng.normal(0, 0.13 * strength)) * gains, 0, 1)
    black_level = max(0, rng.normal(0, 0.07 * strength))
    curve = np.clip((curve - black_level) / (1 - black_level), 0, 1)
    curve += strength * rng.uniform(-0.2, 0.9) * (curve**2 * (3 - 2 * curve) - curve)
    haze = max(0, rng.normal(-0.02, 0.06) * strength) * rng.uniform((0.4, 0.8, 0.7), (1.1, 1.1, 1.4))
    curve += haze * (1 - curve)
    return cv2.LUT(cv2.transform(rgb, color_matrix), (255 * curve).round().astype(np.uint8)[None])
