"""Preparation of one labeled dataset for training: splitting, label completion and scaling."""

import logging
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from fieldpheno.common.progress import track_progress
from fieldpheno.datasets.loaders import open_dataset
from fieldpheno.datasets.partial_labels import (
    add_predicted_instances,
    ignore_color_conflicts,
    label_from_points,
)
from fieldpheno.datasets.samples import DatasetItem, LabeledImage, SemanticClass
from fieldpheno.errors import ConfigError
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.simulation.textures import PhotoExtractor, Photos
from fieldpheno.training.augment import resize_sample
from fieldpheno.training.config import DatasetConfig
from fieldpheno.training.pseudo_labels import PseudoLabeler

logger = logging.getLogger(__name__)

MAX_HELD_OUT_COUNT = 60
MAX_MEMORY_PX = 120_000_000

LabelerFactory = Callable[[], PseudoLabeler | None]


class SampleStore:
    """A list of samples that keeps `MAX_MEMORY_PX` pixels in memory and the rest in temporary files."""

    def __init__(self) -> None:
        self._directory, self._total_px = TemporaryDirectory(), 0
        self._entries: list[LabeledImage | Path] = []

    def append(self, sample: LabeledImage) -> None:
        self._total_px += sample.class_map.size
        if self._total_px <= MAX_MEMORY_PX:
            self._entries.append(sample)
            return
        path = Path(self._directory.name, f"{len(self._entries)}.npz")
        centers = np.array([(plant_id, *center) for plant_id, center in sample.centers.items()])
        np.savez_compressed(path, sample.rgb, sample.class_map, sample.leaves, sample.plants, centers)
        self._entries.append(path)

    def draw_sample(self, rng: np.random.Generator) -> LabeledImage:
        entry = self._entries[rng.integers(len(self._entries))]
        if isinstance(entry, LabeledImage):
            return entry
        with np.load(entry) as arrays:
            rgb, class_map, leaves, plants, centers = arrays.values()
        return LabeledImage(
            rgb, class_map, leaves, plants, {int(row[0]): (row[1], row[2]) for row in centers}
        )


class LabeledDataset(NamedTuple):
    store: SampleStore
    """Each training image at each zoom factor."""
    held_out: list[LabeledImage]
    has_crop: bool


def load_labeled_dataset(
    config: DatasetConfig, model_spec: ModelSpec, get_labeler: LabelerFactory, photos: Photos | None
) -> LabeledDataset:
    """Read the dataset `config`, and add the soil and the plants of its training images to `photos`."""
    classes = tuple(SemanticClass[name.upper()] for name in config.classes) or None
    train_items, held_out_items = _split_items(
        open_dataset(config.path, ("train",), model_spec, classes), config.hold_out
    )
    store, held_out, extractor, has_crop = SampleStore(), [], PhotoExtractor(), False

    def read_sample(item: DatasetItem, adds_instances: bool) -> LabeledImage:
        truth = item.read()
        sample = ignore_color_conflicts(truth.sample) if config.loose else truth.sample
        if truth.points is not None:
            if not (labeler := get_labeler()):
                raise ConfigError(
                    f"{config.path} has points or boxes, so a model must outline the plants. "
                    "Specify one with --from."
                )
            sample = label_from_points(labeler.predict_plants(sample.rgb), truth.points)
        has_instances = (sample.leaves if model_spec.has_leaves else sample.plants).any()
        # Without instance targets, training on classes degrades the instance outputs.
        if (
            adds_instances
            and not has_instances
            and SemanticClass.CROP in sample.class_map
            and (labeler := get_labeler())
        ):
            sample = add_predicted_instances(sample, labeler.predict_plants(sample.rgb))
        return sample if model_spec.has_leaves else replace(sample, leaves=sample.plants)

    with track_progress("Reading the labels", len(train_items) + len(held_out_items)) as advance:
        for item, zoom in zip(held_out_items, cycle(config.zooms)):
            # Predicted instances are left out, since they would favor the initial weights.
            held_out.append(resize_sample(read_sample(item, adds_instances=False), zoom))
            advance()
        for item in train_items:
            sample = read_sample(item, adds_instances=True)
            has_crop |= SemanticClass.CROP in sample.class_map
            for zoom in config.zooms:
                store.append(resize_sample(sample, zoom))
            if photos:
                extractor.extract_from(sample)
            advance()
    if photos:
        extractor.add_to(photos)
    return LabeledDataset(store, held_out, has_crop)


def _split_items(
    items: list[DatasetItem], patterns: str | tuple[str, ...] | None
) -> tuple[list[DatasetItem], list[DatasetItem]]:
    """Return the training items and the held-out items: those matching `patterns`, else the last seventh.

    Items with adjacent names tend to show the same plants, so the default is not a random sample.
    """
    if patterns:
        patterns = (patterns,) if isinstance(patterns, str) else patterns
        held_out = [item for item in items if any(fnmatch(item.name, pattern) for pattern in patterns)]
        if not 0 < len(held_out) < len(items):
            raise ConfigError(
                f"hold_out: {', '.join(patterns)} must match some of the names, such as {items[-1].name}, "
                "but not all."
            )
    else:
        held_out = items[len(items) - min(len(items) // 7, MAX_HELD_OUT_COUNT) :]
    if not held_out:
        logger.info("Too few images to hold any out, so the scores are computed on the training images.")
        return items, items
    stride = -(-len(held_out) // MAX_HELD_OUT_COUNT)
    return [item for item in items if item not in held_out], held_out[::stride]
