"""Compositing of photographed plants and soil with a labeled image."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.simulation.noise import tile_texture
from fieldpheno.simulation.textures import Cutout, Photos, choose_item, choose_source


@dataclass(frozen=True)
class PasteStyle:
    """The color and shadow shared by the cutouts of one species in one image."""

    color: np.ndarray | None
    """The mean RGB of a plant, or None to keep that of the photograph."""
    shadow_offset: np.ndarray
    """(dy, dx), as a fraction of the plant's width."""
    shadow_opacity: float

    @classmethod
    def sample(cls, rng: Generator, color: np.ndarray | None) -> Self:
        return cls(
            color, rng.uniform((0.05, -0.2), (0.45, 0.2)), rng.choice([0.25, 0.8]) * rng.uniform(0.4, 1)
        )


def paste_plant(
    rng: Generator,
    scene: LabeledImage,
    cutout: Cutout,
    semantic_class: SemanticClass,
    center: tuple[float, float],
    width_px: float,
    style: PasteStyle,
) -> None:
    """Add `cutout` to `scene` in place as a new instance at `center` (row, column), under other plants."""
    rgba, leaves = _transform_cutout(rng, cutout, width_px)
    top, left = (round(position - len(rgba) / 2) for position in center)
    bounds, cutout_box = Box.from_image(scene.rgb), Box(top, left, top + len(rgba), left + len(rgba))
    visible_box = cutout_box & bounds
    if visible_box.height <= 0 or visible_box.width <= 0 or not rgba[..., 3].any():
        return
    target, source = visible_box.to_slices(bounds), visible_box.to_slices(cutout_box)
    # `rgba` is premultiplied by its alpha channel.
    gains = np.full(3, rng.uniform(0.88, 1.12))
    if style.color is not None:
        total = np.array(cv2.sumElems(rgba))
        gains *= style.color * rng.lognormal(0, 0.03, 3) * total[3] / (255 * total[:3] + 1)
    is_soil = (scene.class_map[target] == SemanticClass.SOIL)[..., None]
    alpha = rgba[..., 3:] / np.float32(255)
    shadow = (
        np.roll(alpha, (style.shadow_offset * width_px).astype(int), (0, 1))[source] * style.shadow_opacity
    )
    composite = scene.rgb[target] * ((1 - shadow) * (1 - alpha[source])) + rgba[source][
        ..., :3
    ] * gains.astype(np.float32)
    np.copyto(scene.rgb[target], composite.clip(0, 255), "unsafe", is_soil)
    is_plant = (is_soil & (alpha[source] > 0.35))[..., 0]
    scene.class_map[target][is_plant] = semantic_class
    leaf_ids = leaves[source][is_plant]
    scene.leaves[target][is_plant] = (leaf_ids + scene.leaves.max()) * (leaf_ids > 0)
    plant_id = max(scene.plants.max(), max(scene.centers, default=0)) + 1
    scene.plants[target][is_plant] = plant_id
    moments = cv2.moments(rgba[..., 3])
    scene.centers[plant_id] = (
        top + moments["m01"] / moments["m00"] + 0.5,
        left + moments["m10"] / moments["m00"] + 0.5,
    )


def paste_weeds(
    rng: Generator, scene: LabeledImage, photos: Photos, count: int, width_range_px: tuple[float, float]
) -> None:
    """Add `count` photographed weeds to `scene` in place, mostly in the color of its vegetation."""
    is_plant = (scene.class_map == SemanticClass.CROP) | (scene.class_map == SemanticClass.WEED)
    color = np.array(cv2.mean(scene.rgb, is_plant.view(np.uint8))[:3]) if is_plant.any() else None
    if color is not None and rng.random() < 0.5:
        color *= rng.uniform(0.8, 1.15) * rng.uniform((0.85, 1, 0.85), (1.1, 1, 1.3))
    style, source = PasteStyle.sample(rng, color), choose_source(rng, photos.weeds)
    for _ in range(count):
        cutout, (row, column) = choose_item(rng, source), rng.uniform(0, scene.class_map.shape)
        width_px = min(np.exp(rng.uniform(*np.log(width_range_px))), 1.6 * max(cutout.leaves.shape))
        paste_plant(rng, scene, cutout, SemanticClass.WEED, (row, column), width_px, style)


def replace_soil(rng: Generator, scene: LabeledImage, photos: Photos) -> LabeledImage:
    """Return `scene` with its soil replaced by a random background. Cast shadows are preserved."""
    background = choose_item(rng, choose_source(rng, photos.backgrounds))
    to_texture = cv2.getRotationMatrix2D(
        rng.uniform(0, 512, 2).tolist(), rng.uniform(0, 360), rng.uniform(0.6, 1.3)
    )
    soil = tile_texture(background, np.array(to_texture), scene.class_map.shape)
    is_soil = (scene.class_map == SemanticClass.SOIL).view(np.uint8)
    brightness = cv2.blur(cv2.extractChannel(scene.rgb, 1), (5, 5))
    shading = cv2.convertScaleAbs(brightness, alpha=255 / (0.8 * cv2.mean(brightness, is_soil)[0] + 1))
    soil = cv2.multiply(soil, cv2.cvtColor(shading, cv2.COLOR_GRAY2RGB), scale=1 / 255)
    weights = cv2.blur(is_soil.astype(np.float32), (3, 3)) * is_soil
    return replace(scene, rgb=cv2.blendLinear(soil, scene.rgb, weights, 1 - weights))


def _transform_cutout(rng: Generator, cutout: Cutout, width_px: float) -> Cutout:
    """Return `cutout` premultiplied, scaled to `width_px`, rotated, and centered in a padded square."""
    scales = width_px / max(cutout.leaves.shape) * rng.uniform(0.9, 1.1, 2)
    size = np.maximum(np.round(scales * cutout.leaves.shape[::-1]).astype(int), 2)
    rgba = cv2.resize(cv2.cvtColor(cutout.rgba, cv2.COLOR_RGBA2mRGBA), size, interpolation=cv2.INTER_AREA)
    leaves = cv2.resize(cutout.leaves, size, interpolation=cv2.INTER_NEAREST_EXACT)
    square_px = round(2 * width_px) + 4
    warp = np.array(cv2.getRotationMatrix2D((size - 1) / 2, rng.uniform(0, 360), 1))
    warp[:, 2] += (square_px - size) / 2
    return Cutout(
        cv2.warpAffine(rgba, warp, (square_px, square_px)),
        cv2.warpAffine(leaves, warp, (square_px, square_px), flags=cv2.INTER_NEAREST),
    )
