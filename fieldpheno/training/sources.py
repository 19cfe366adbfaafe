"""Sample sources. A source returns a training view, which depends only on its generator and `SampleIndex`."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fieldpheno.datasets.samples import LabeledImage
from fieldpheno.simulation.compositing import paste_weeds, replace_soil
from fieldpheno.simulation.scenes import SCENES
from fieldpheno.simulation.textures import Photos
from fieldpheno.training.augment import jitter_vegetation_color, sample_random_view, tile_samples
from fieldpheno.training.config import Schedule

SCENE_POOL_SIZE = 100
"""Number of most recent scenes from which a loader process samples."""
SCENE_MARGIN_PX = 32
"""A scene is larger than a view by this, so that repeated views of it are shifted."""


class SampleIndex(NamedTuple):
    worker_id: int
    """Each loader process has its own scene sequence, so that no scene is rendered twice."""
    sample_number: int
    """Number of samples that this process has already produced."""


SampleSource = Callable[[Generator, SampleIndex], LabeledImage]


def make_scene_source(
    scene_type: str, photos: Photos | None, schedule: Schedule, reuse_count: int
) -> SampleSource:
    """Return a source of simulated scenes, each used about `reuse_count` times.

    Rendering a scene costs more than a training step on it.
    """

    @lru_cache(3 * SCENE_POOL_SIZE // 2)
    def render_scene(worker_id: int, index: int) -> LabeledImage:
        rng = np.random.default_rng([schedule.seed, index, worker_id])
        return SCENES[scene_type](rng, schedule.crop_px + SCENE_MARGIN_PX, photos)

    def draw_sample(rng: Generator, sample_index: SampleIndex) -> LabeledImage:
        # The pool grows during training, so that a short training renders few scenes.
        pool_end = sample_index.sample_number // reuse_count + 20
        scene = render_scene(
            sample_index.worker_id, int(rng.integers(max(pool_end - SCENE_POOL_SIZE, 0), pool_end))
        )
        # The simulator has already randomized scale and rotation.
        return sample_random_view(rng, scene, schedule.crop_px, scale=1, any_angle=False)

    return draw_sample


def make_image_source(
    draw_image: Callable[[Generator], LabeledImage], schedule: Schedule, photos: Photos | None = None
) -> SampleSource:
    """Return a source of views of the images from `draw_image`, remixed with `photos` by `schedule.remix`."""

    def draw_sample(rng: Generator, _: SampleIndex) -> LabeledImage:
        image = draw_image(rng)
        size_px = min(image.class_map.shape)
        if schedule.remix and size_px < 0.8 * schedule.crop_px:
            # Small images are tiled, so that a view is not mostly padding.
            tile_count = min(4, math.ceil(1.1 * schedule.crop_px / size_px))
            others = (
                other for other in map(draw_image, repeat(rng)) if min(other.class_map.shape) >= size_px
            )
            images = chain([image], others)
            image = tile_samples([list(islice(images, tile_count)) for _ in range(tile_count)])
        view = sample_random_view(
            rng, image, schedule.crop_px, schedule.zoom ** rng.uniform(-1, 1), schedule.any_angle
        )
        if rng.random() < schedule.remix:
            view = jitter_vegetation_color(rng, view)
        if photos and photos.backgrounds and rng.random() < schedule.remix:
            view = replace_soil(rng, view, photos)
        if photos and photos.weeds and rng.random() < schedule.remix:
            paste_weeds(rng, view, photos, int(rng.integers(1, 8)), (8, schedule.crop_px / 5))
        return view

    return draw_sample


def mix_sources(sources: Sequence[SampleSource], weights: Sequence[float]) -> SampleSource:
    """Return a source that draws from `sources` with probabilities proportional to `weights`."""
    fractions = np.array(weights) / sum(weights)

    def draw_sample(rng: Generator, sample_index: SampleIndex) -> LabeledImage:
        index = rng.choice(len(sources), p=fractions)
        sample_number = int(sample_index.sample_number * fractions[index])
        return sources[index](rng, sample_index._replace(sample_number=sample_number))

    return draw_sample
