"""Training scenes: random fields that span the input domain of the shipped models.

Crop and weed draw their colors from overlapping distributions, since no color separates them in real fields.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.simulation.clutter import add_clutter
from fieldpheno.simulation.compositing import PasteStyle, paste_plant, paste_weeds
from fieldpheno.simulation.crops import (
    grow_legume,
    grow_lettuce,
    grow_maize,
    grow_potato,
    grow_rapeseed,
    grow_sunflower,
)
from fieldpheno.simulation.field import Field, Sowing, Stand, generate_seeds, render_field
from fieldpheno.simulation.light import Light
from fieldpheno.simulation.plants import WEED_HABITS, Habit, Variety, grow_beet, grow_bush, make_linear_color
from fieldpheno.simulation.residue import Residue
from fieldpheno.simulation.soil import Soil
from fieldpheno.simulation.textures import Cutout, Photos, choose_item, choose_source

ROW_CROPS: dict[Habit, tuple[float, tuple[float, float], tuple[float, float]]] = {
    grow_maize: (0.38, (35, 330), (0.75, 2.6)),
    grow_potato: (0.12, (50, 320), (1.3, 3.0)),
    grow_lettuce: (0.2, (45, 220), (1.35, 2.6)),
    grow_beet: (0.11, (25, 240), (1.1, 3.0)),
    grow_legume: (0.07, (28, 150), (1.1, 3.0)),
    grow_sunflower: (0.07, (28, 240), (1.2, 3.0)),
    grow_rapeseed: (0.05, (25, 240), (1.2, 3.0)),
}
"""For each habit: its probability, size range in millimeters, and spacing range in units of its size."""

RED_VARIETY_FRACTIONS: dict[Habit, float] = {grow_lettuce: 0.3, grow_beet: 0.06, grow_rapeseed: 0.08}
OTHER_CROP_FRACTION = 0.08
"""The fraction of beet scenes that show another crop, labeled as weed, so that the model recognizes beet."""
MIN_CHROMA_DIFFERENCE = 4
SRGB_TO_LINEAR = (np.arange(256, dtype=np.float32) / 255) ** 2.2


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a log-uniform random value between `low` and `high`."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_green_variety(rng: Generator) -> Variety:
    """Return a variety that is saturated green, waxy blue-green, or dull and yellowish."""
    hue_deg, saturation = (((64, 100), (0.45, 0.82)), ((85, 150), (0.22, 0.62)), ((56, 100), (0.25, 0.55)))[
        rng.choice(3, p=(0.5, 0.27, 0.23))
    ]
    variety = Variety.sample(rng, hue_deg, saturation)
    return replace(variety, brightness=rng.triangular(0.28, 0.46, 0.72), stress=rng.random())


def sample_weeds(rng: Generator, crop: Variety, size_mm: float) -> tuple[Stand, ...]:
    """Return four weed stands. Each has the color of `crop`, a duller one, or an independent one."""
    stands = []
    for index in rng.integers(len(WEED_HABITS), size=4):
        variety, color_type = sample_green_variety(rng), rng.random()
        if color_type < 0.45:
            variety = replace(variety, hue=crop.hue, saturation=crop.saturation, brightness=crop.brightness)
        elif color_type < 0.7:
            hue = max(crop.hue + rng.triangular(-22, 3, 45) / 360, 52 / 360)
            variety = replace(variety, hue=hue, saturation=max(0.18, crop.saturation * rng.uniform(0.4, 1)))
        variety = replace(variety, gloss=variety.gloss * rng.uniform(0.2, 1))
        size = size_mm * sample_log_uniform(rng, 0.5, 2) * (1.4 if WEED_HABITS[index] is grow_bush else 1)
        stands.append(Stand(WEED_HABITS[index], variety, min(size, 140), 0.4))
    return tuple(stands)


def render_beet_scene(rng: Generator, size_px: int, photos: Photos | None) -> LabeledImage:
    """Render sugar beet from the cotyledon stage to row closure, or another crop, at 0.8 to 4 mm/px."""
    gsd_mm = rng.uniform(0.8, 1.3) if rng.random() < 0.75 else sample_log_uniform(rng, 1.3, 4.2)
    low, high = choose_item(
        rng, ((13, 32), (22, 55), (22, 55), (40, 100), (40, 100), (80, 170), (130, 230), (170, 280))
    )
    size_mm, variety = max(rng.uniform(low, high), 11 * gsd_mm), sample_green_variety(rng)
    if size_mm > 110:
        variety = replace(
            variety, crinkle=variety.crinkle * rng.uniform(1, 1.5), gloss=variety.gloss * rng.uniform(1, 1.6)
        )
    habit: Habit = grow_beet
    if is_other_crop := rng.random() < OTHER_CROP_FRACTION:
        habit = choose_item(rng, [grow_maize, *(other for other in ROW_CROPS if other is not grow_beet)])
        gsd_mm = sample_log_uniform(rng, 1, 4.2)
        size_mm = max(sample_log_uniform(rng, *ROW_CROPS[habit][1]), 11 * gsd_mm, 40)
    # Young stands are often denser than on a farm, so that a scene contains more instances.
    spacing_scale = rng.uniform(0.3, 0.8) if size_mm < 100 and gsd_mm < 1.5 and rng.random() < 0.55 else 1
    sowing = Sowing(
        angle=rng.uniform(0, np.pi),
        row_mm=rng.uniform(400, 520) * spacing_scale,
        spacing_mm=max(
            rng.uniform(125, 230) * spacing_scale**0.6, (1.2 if is_other_crop else 0.65) * size_mm
        ),
        scatter_mm=rng.uniform(3, 11 + 0.04 * size_mm),
        emergence=rng.uniform(0.7, 1),
        late_fraction=float(rng.choice([0, 0.1, 0.2])),
    )
    # Weeds emerge with the crop and, unless sprayed, grow at a similar rate.
    weed_mm = rng.uniform(14, 40 + 0.25 * min(size_mm, 160)) * gsd_mm**0.3
    has_weeds = rng.random() < (0.45 if size_mm < 55 else 0.72)
    weeds_per_m2 = has_weeds * sample_log_uniform(rng, 5, 80) / gsd_mm * min(1, 40 / weed_mm)
    crop = Stand(habit, variety, size_mm, rng.uniform(0.08, 0.25))
    field = _sample_field(
        rng, sowing, crop, sample_weeds(rng, variety, weed_mm), weeds_per_m2, gsd_mm, photos
    )
    sources = None
    if photos and size_mm < 130 and rng.random() < (0.2 if is_other_crop or size_mm > 55 else 0.3):
        sources = photos.other_species + photos.weeds if is_other_crop else photos.crops
    scene = _render_scene(rng, field, size_px, gsd_mm, 1 if gsd_mm < 1.6 else 2, sources)
    if is_other_crop:
        scene.class_map[scene.class_map == SemanticClass.CROP] = SemanticClass.WEED
    if photos and photos.weeds and has_weeds and rng.random() < 0.6:
        paste_weeds(rng, scene, photos, int(rng.integers(1, 7)), (max(8, 15 / gsd_mm), 130 / gsd_mm))
    add_clutter(rng, scene)
    if rng.random() < 0.12:
        scene = _reduce_resolution(rng, scene, rng.uniform(1.2, 2))
    return _ignore_invisible_plants(scene)


def render_row_crop_scene(rng: Generator, size_px: int, photos: Photos | None) -> LabeledImage:
    """Render a row crop whose plants are 4 to 50 px wide. Each plant is labeled as one leaf."""
    habit = list(ROW_CROPS)[rng.choice(len(ROW_CROPS), p=[values[0] for values in ROW_CROPS.values()])]
    _, size_range_mm, spacing_range = ROW_CROPS[habit]
    size_mm = sample_log_uniform(rng, *size_range_mm)
    # A run scales plants by their area, so those with narrow leaves are longer in pixels. Larger ones would
    # teach that a group of touching plants is one.
    radius_px = np.exp(rng.triangular(*np.log((5, 19, 44) if habit is grow_maize else (3, 12, 26))))
    gsd_mm = size_mm / radius_px
    spacing_mm = size_mm * (
        sample_log_uniform(rng, *spacing_range) if rng.random() < 0.9 else rng.uniform(3, 5)
    )
    sowing = Sowing(
        angle=rng.uniform(0, np.pi),
        row_mm=max(spacing_mm, 1.5 * size_mm)
        * (
            rng.uniform(1, 1.3)
            if rng.random() < (0.7 if habit is grow_lettuce else 0.25)
            else rng.uniform(1.4, 4.5)
        ),
        spacing_mm=spacing_mm,
        scatter_mm=size_mm * rng.uniform(0.02, 0.14),
        emergence=rng.uniform(0.6, 1.1),
        late_fraction=float(rng.choice([0, 0.1, 0.25])),
        stagger=float(rng.choice([0.1, 1])),
        plot=(int(rng.integers(1, 7)), int(rng.integers(4, 24))) if rng.random() < 0.3 else None,
        spacing_jitter=rng.uniform(0, 0.45) * (rng.random() < (0.25 if habit is grow_lettuce else 0.7)),
    )
    varieties = tuple(_sample_row_variety(rng, habit) for _ in range(rng.choice([1, 1, 3])))
    crop = Stand(habit, varieties[0], size_mm, rng.uniform(0.05, 0.33 if habit is grow_potato else 0.25))
    weed_variety = varieties[0] if varieties[0].hue > 0.13 else sample_green_variety(rng)
    weeds = sample_weeds(rng, weed_variety, size_mm * rng.uniform(0.15, 0.45))
    weed_count = (rng.random() < 0.7) * sample_log_uniform(rng, 2, min(90, 1500 / radius_px))
    field = _sample_field(
        rng, sowing, crop, weeds, weed_count / (size_px * gsd_mm / 1000) ** 2, gsd_mm, photos
    )
    field = replace(field, row_varieties=varieties)
    # A run enlarges a mosaic whose plants are small, which blurs them.
    max_enlargement = min(4.0, radius_px / 4)
    enlargement = rng.uniform(1.2, max_enlargement) if max_enlargement > 1.2 and rng.random() < 0.5 else 1
    sources = None
    if photos and habit is not grow_maize and rng.random() < 0.3:
        sources = photos.crops * 2 + photos.other_species
    scene = _render_scene(
        rng, field, size_px, gsd_mm, 2 if radius_px < (28 if habit is grow_maize else 13) else 1, sources
    )
    if photos and photos.weeds and weed_count and radius_px > 8 and rng.random() < 0.4:
        paste_weeds(rng, scene, photos, int(rng.integers(1, 12)), (5, 1.2 * radius_px))
    scene = replace(scene, leaves=scene.plants)
    add_clutter(rng, scene)
    if enlargement > 1:
        scene = _reduce_resolution(rng, scene, enlargement)
    return _ignore_invisible_plants(scene)


def _sample_row_variety(rng: Generator, habit: Habit) -> Variety:
    """Return a green variety or, for some leaf vegetables, a red, purple or pale one."""
    variety, color_type = sample_green_variety(rng), rng.random()
    if color_type < RED_VARIETY_FRACTIONS.get(habit, 0):
        hue, saturation = rng.uniform(-50, 12) / 360, rng.uniform(0.3, 0.7)
        return replace(variety, hue=hue, saturation=saturation, brightness=rng.uniform(0.2, 0.45))
    # Leaves a few pixels wide are mixed with soil and shadow, so these are brighter than in the beet scenes.
    brightness = rng.triangular(0.36, 0.55, 0.98 if habit is grow_lettuce else 0.88)
    return replace(
        variety,
        hue=variety.hue + rng.uniform(0, 0.04),
        saturation=0.1 + 0.9 * variety.saturation,
        brightness=brightness,
    )


def _sample_field(
    rng: Generator,
    sowing: Sowing,
    crop: Stand,
    weeds: tuple[Stand, ...],
    weeds_per_m2: float,
    gsd_mm: float,
    photos: Photos | None,
) -> Field:
    """Return a field of the specified plants with random soil, residue, light and relief displacement."""
    soil_photo = None
    if photos and photos.backgrounds and rng.random() < 0.55:
        background = choose_item(rng, choose_source(rng, photos.backgrounds))
        scale = rng.uniform(0.3, 1) if gsd_mm > 2 else 1
        soil_photo = cv2.LUT(cv2.resize(background, None, None, scale, scale, cv2.INTER_AREA), SRGB_TO_LINEAR)
    residue = Residue.sample(rng, gsd_mm) if rng.random() < 0.33 else None
    lean, seed = (rng.normal(0, 0.12), rng.normal(0, 0.12)), int(rng.integers(2**31))
    soil, light = Soil.sample(rng, soil_photo), Light.sample(rng)
    return Field(seed, soil, light, sowing, crop, weeds, weeds_per_m2, lean, residue=residue)


def _render_scene(
    rng: Generator,
    field: Field,
    size_px: int,
    gsd_mm: float,
    oversampling: int,
    crop_sources: list[list[Cutout]] | None,
) -> LabeledImage:
    """Render a square of `field` that contains a row. With `crop_sources`, its crop is cutouts of one."""
    top, left = (-int(size_px * fraction) for fraction in rng.uniform(0.25, 0.75, 2))
    box = Box(top, left, top + size_px, left + size_px)
    if not crop_sources:
        return render_field(field, box, gsd_mm, oversampling)
    scene = render_field(replace(field, sowing=replace(field.sowing, emergence=0)), box, gsd_mm)
    variety, typical_width_px = field.crop.variety, 1.7 * field.crop.size_mm / gsd_mm
    color = 255 * make_linear_color(variety.hue, variety.saturation, variety.brightness) ** (1 / 2.2)
    style = PasteStyle.sample(rng, color if rng.random() < 0.75 else None)
    # Cutouts of about the target size show the corresponding growth stage.
    cutouts = sorted(
        choose_source(rng, crop_sources),
        key=lambda cutout: abs(np.log(max(cutout.leaves.shape) / (typical_width_px * gsd_mm))),
    )
    cutouts = cutouts[: max(12, len(cutouts) // 2)]
    extent = np.full(2, size_px * gsd_mm)
    for seed in generate_seeds(field, extent / 2 + (left * gsd_mm, top * gsd_mm), extent):
        center = seed.y / gsd_mm - top, seed.x / gsd_mm - left
        if -typical_width_px < min(center) and max(center) < size_px + typical_width_px:
            width_px = max(4, typical_width_px * seed.vigor * rng.lognormal(0, 0.7 * field.crop.size_spread))
            cutout = choose_item(rng, cutouts)
            width_px = min(width_px, 1.1 * max(cutout.leaves.shape))
            paste_plant(rng, scene, cutout, SemanticClass.CROP, center, width_px, style)
    return scene


def _reduce_resolution(rng: Generator, scene: LabeledImage, factor: float) -> LabeledImage:
    """Return `scene` as a JPEG whose pixels are `factor` times larger, enlarged to the original size."""
    small = cv2.resize(
        scene.rgb, [round(size / factor) for size in scene.rgb.shape[1::-1]], interpolation=cv2.INTER_AREA
    )
    if rng.random() < 0.6:
        _, encoded = cv2.imencode(
            ".jpg", small[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 98)))
        )
        small = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
    interpolation = choose_item(rng, (cv2.INTER_LINEAR, cv2.INTER_CUBIC))
    return replace(scene, rgb=cv2.resize(small, scene.rgb.shape[1::-1], interpolation=interpolation))


def _ignore_invisible_plants(scene: LabeledImage) -> LabeledImage:
    """Relabel in place, as `UNKNOWN`, the plants whose mean chroma is the soil's, and return `scene`."""
    chroma, is_plant = cv2.cvtColor(scene.rgb, cv2.COLOR_RGB2YCrCb), scene.plants > 0
    plant_ids, soil_chroma = scene.plants[is_plant], cv2.mean(chroma, (~is_plant).view(np.uint8))
    differences = [np.bincount(plant_ids, chroma[..., band][is_plant] - soil_chroma[band]) for band in (1, 2)]
    is_invisible = np.hypot(*differences) < MIN_CHROMA_DIFFERENCE * np.bincount(plant_ids)
    is_plant[is_plant] = is_invisible[plant_ids]
    scene.class_map[is_plant], scene.leaves[is_plant], scene.plants[is_plant] = SemanticClass.UNKNOWN, 0, 0
    return scene


SCENES = {"beet": render_beet_scene, "rows": render_row_crop_scene}
