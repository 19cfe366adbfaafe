"""An unbounded procedural field, any window of which can be rendered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.simulation.canvas import Canvas, create_canvas, make_cell_generators
from fieldpheno.simulation.foliage import blend_leaf_edges, concatenate_leaves, draw_leaves
from fieldpheno.simulation.light import Light, compute_soil_sunlight, illuminate
from fieldpheno.simulation.noise import get_noise_texture
from fieldpheno.simulation.plants import (
    Habit,
    Variety,
    grow_beet,
    grow_grass,
    grow_lobed_weed,
    grow_paired_weed,
    make_linear_color,
)
from fieldpheno.simulation.residue import Residue, draw_residue
from fieldpheno.simulation.soil import Soil, compute_soil_normals, draw_soil

WEED_CELL_MM = 500.0

BEET_VARIETY = Variety(
    hue=0.23,
    saturation=0.66,
    brightness=0.5,
    gloss=0.5,
    crinkle=0.8,
    width_scale=1,
    elevation_offset=0,
    veins=0.6,
)
WEED_VARIETY = Variety(
    hue=0.29,
    saturation=0.4,
    brightness=0.46,
    gloss=0.2,
    crinkle=0.6,
    width_scale=1,
    elevation_offset=0,
    veins=0.3,
)


@dataclass(frozen=True)
class Stand:
    """The plants of one species."""

    habit: Habit
    variety: Variety
    size_mm: float
    """The length of a typical plant's longest leaf."""
    size_spread: float


@dataclass(frozen=True)
class Sowing:
    """The layout of the crop rows. Row 0 passes through the origin."""

    angle: float
    row_mm: float
    spacing_mm: float
    scatter_mm: float
    emergence: float
    late_fraction: float = 0.0
    stagger: float = 1.0
    """The maximum random offset of each row along its direction, in units of `spacing_mm`."""
    plot: tuple[int, int] | None = None
    """Rows per plot and seeds per plot row. Alleys of one row and two seed positions separate the plots."""
    spacing_jitter: float = 0.0
    """The maximum random offset of each seed along its row, in units of `spacing_mm`."""

    def is_sown(self, row: int, seed_index: int) -> bool:
        """Return whether position `seed_index` of `row` lies in a plot rather than an alley."""
        if self.plot is None:
            return True
        row_count, seed_count = self.plot
        return row % (row_count + 1) < row_count and seed_index % (seed_count + 2) < seed_count


@dataclass(frozen=True)
class Field:
    seed: int
    soil: Soil
    light: Light
    sowing: Sowing
    crop: Stand
    weeds: tuple[Stand, ...]
    weeds_per_m2: float
    lean: tuple[float, float] = (0.0, 0.0)
    """The off-nadir relief displacement (dx, dy) per unit height."""
    row_varieties: tuple[Variety, ...] = ()
    """If not empty, the rows cycle through these instead of using the variety of `crop`."""
    residue: Residue | None = None


class Seed(NamedTuple):
    """An emerged seed. `rng` is its own random stream, which is independent of the rendered window."""

    rng: np.random.Generator
    x: float
    y: float
    row: int
    vigor: float


class Plant(NamedTuple):
    x: float
    y: float
    semantic_class: SemanticClass
    leaves: np.ndarray


def render_field(field: Field, box: Box, gsd_mm: float, oversampling: int = 1) -> LabeledImage:
    """Render the pixels in `box` with their labels. Plant centers are relative to the corner of `box`."""
    shape = box.height * oversampling, box.width * oversampling
    canvas = create_canvas(box.left * gsd_mm, box.top * gsd_mm, gsd_mm / oversampling, shape)
    draw_soil(canvas, field.soil, field.seed, field.sowing.angle)
    if field.residue:
        draw_residue(canvas, field.residue, field.seed, field.sowing.angle, field.sowing.row_mm)
    compute_soil_normals(canvas)
    sunlit_soil = compute_soil_sunlight(canvas, field.light)
    plants = [*_generate_crop_plants(field, canvas), *_generate_weeds(field, canvas)]
    leaves = concatenate_leaves([plant.leaves for plant in plants])
    draw_leaves(canvas, leaves, get_noise_texture(), field.light.shadow, field.lean)
    linear_rgb = illuminate(canvas, field.light, sunlit_soil)
    blend_leaf_edges(linear_rgb, canvas.leaf)
    linear_rgb = cv2.resize(linear_rgb, box.shape[::-1], interpolation=cv2.INTER_AREA)

    leaf_ids = np.ascontiguousarray(
        canvas.leaf[oversampling // 2 :: oversampling, oversampling // 2 :: oversampling]
    )
    plant_of_leaf = np.repeat(
        np.arange(len(plants) + 1, dtype=np.int32), [1, *(len(plant.leaves) for plant in plants)]
    )
    plant_ids = plant_of_leaf[leaf_ids]
    return LabeledImage(
        rgb=cv2.convertScaleAbs(
            cv2.pow(np.maximum(cv2.GaussianBlur(linear_rgb, (3, 3), 0.45), 0), 1 / 2.2), alpha=255
        ),
        class_map=np.array([SemanticClass.SOIL, *(plant.semantic_class for plant in plants)], np.uint8)[
            plant_ids
        ],
        leaves=leaf_ids,
        plants=plant_ids,
        centers={
            plant_id: (plant.y / gsd_mm - box.top, plant.x / gsd_mm - box.left)
            for plant_id, plant in enumerate(plants, start=1)
        },
    )


def _grow_plant(
    rng: np.random.Generator,
    canvas: Canvas,
    stand: Stand,
    semantic_class: SemanticClass,
    x: float,
    y: float,
    vigor: float = 1,
) -> Iterator[Plant]:
    """Yield the plant at (`x`, `y`), unless it is too far from `canvas` to be visible or to shadow it."""
    size = max(8.0, stand.size_mm * vigor * np.exp(stand.size_spread * np.clip(rng.normal(), -3, 1.2)))
    row_count, column_count = canvas.height.shape
    if (
        -1.3 * size < x - canvas.left_mm < column_count * canvas.gsd_mm + 1.3 * size
        and -1.5 * size < y - canvas.top_mm < row_count * canvas.gsd_mm + 1.1 * size
    ):
        leaves = stand.habit(rng, stand.variety, size)
        leaves["x"] += x
        leaves["y"] += y
        yield Plant(x, y, semantic_class, leaves)


def _generate_crop_plants(field: Field, canvas: Canvas) -> Iterator[Plant]:
    """Yield the crop plants near `canvas`."""
    stands = [replace(field.crop, variety=variety) for variety in field.row_varieties] or [field.crop]
    extent = np.array(canvas.height.shape[::-1]) * canvas.gsd_mm
    for rng, x, y, row, vigor in generate_seeds(field, extent / 2 + (canvas.left_mm, canvas.top_mm), extent):
        yield from _grow_plant(rng, canvas, stands[row % len(stands)], SemanticClass.CROP, x, y, vigor)


def generate_seeds(field: Field, center: np.ndarray, extent: np.ndarray) -> Iterator[Seed]:
    """Yield the seeds in and near the rectangle at `center` of size `extent`, both (x, y) in millimeters."""
    sowing = field.sowing
    row_direction = np.array([np.cos(sowing.angle), np.sin(sowing.angle)])
    row_normal = np.array([-row_direction[1], row_direction[0]])

    def compute_index_range(direction: np.ndarray, step_mm: float) -> range:
        radius = extent @ np.abs(direction) / 2 + 3 * field.crop.size_mm + 2 * sowing.spacing_mm
        return range(
            int((center @ direction - radius) // step_mm), int((center @ direction + radius) // step_mm) + 1
        )

    for row in compute_index_range(row_normal, sowing.row_mm):
        row_offset = sowing.stagger * np.random.default_rng([field.seed, 1, row % 2**32]).random()
        for seed_index in compute_index_range(row_direction, sowing.spacing_mm):
            rng = np.random.default_rng([field.seed, 2, row % 2**32, seed_index % 2**32])
            if sowing.is_sown(row, seed_index) and rng.random() < sowing.emergence:
                distance = (seed_index + row_offset) * sowing.spacing_mm + rng.normal(
                    0, 2 * sowing.scatter_mm
                )
                if sowing.spacing_jitter:
                    distance += rng.uniform(-1, 1) * sowing.spacing_jitter * sowing.spacing_mm
                x, y = row_direction * distance + row_normal * (
                    row * sowing.row_mm + rng.normal(0, sowing.scatter_mm)
                )
                vigor = rng.uniform(0.25, 0.75) if rng.random() < sowing.late_fraction else 1
                yield Seed(rng, x, y, row, vigor)


def _generate_weeds(field: Field, canvas: Canvas) -> Iterator[Plant]:
    """Yield the weeds near `canvas`, from a Poisson process in each grid cell."""
    for left, top, rng in make_cell_generators(canvas, field.seed + 1, WEED_CELL_MM, 250):
        count = rng.poisson(field.weeds_per_m2 * (WEED_CELL_MM / 1000) ** 2)
        for weed_rng in rng.spawn(count):
            x, y = weed_rng.uniform(0, WEED_CELL_MM, 2)
            stand = field.weeds[weed_rng.integers(len(field.weeds))]
            yield from _grow_plant(weed_rng, canvas, stand, SemanticClass.WEED, left + x, top + y)


def make_demo_field(seed: int = 0, size_mm: float = 90, weeds_per_m2: float = 4) -> Field:
    """Return a sugar-beet field. `size_mm` is the length of a typical plant's longest leaf."""
    return Field(
        seed=seed,
        soil=Soil(make_linear_color(0.075, 0.38, 0.55), 0.8, 5000, 20, 10, 0),
        light=Light(
            sun_fraction=0.6, shadow=(0.25, 0.55), softness_mm=1.5, sky_color=(0.95, 1.0, 1.1), shininess=40.0
        ),
        sowing=Sowing(
            np.radians(4), row_mm=450, spacing_mm=190, scatter_mm=7, emergence=0.88, late_fraction=0.05
        ),
        crop=Stand(grow_beet, BEET_VARIETY, size_mm, 0.18),
        weeds=tuple(
            Stand(habit, WEED_VARIETY, 28, 0.35) for habit in (grow_grass, grow_paired_weed, grow_lobed_weed)
        ),
        weeds_per_m2=weeds_per_m2,
    )
