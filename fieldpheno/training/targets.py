"""Loss targets, computed from a batch of labeled images."""

from typing import Any, NamedTuple

import numpy as np

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.segmentation.votes import CELL

WEED_WEIGHT = 0.2
"""Weed instances need only be accurate enough to be classified as a unit."""
FULL_WEIGHT_PX = 150

Array = Any
"""A NumPy array while a batch is assembled, and a PyTorch tensor in the loss."""


class InstanceTargets(NamedTuple):
    """The instances of all images. The first of each image is the background, with weight 0."""

    instance_indices: Array
    """For each sampled cell, the index of its instance."""
    image_indices: Array
    centers: Array
    radii: Array
    weights: Array
    """Loss weight of each instance. Every image has the same total weight."""


class Targets(NamedTuple):
    cells: Array
    """The sampled cells as (row, column) on the cell grid, the same number for each image."""
    class_map: Array
    """Semantic class of each sampled cell. It is `UNKNOWN` for padding."""
    leaves: InstanceTargets
    plants: InstanceTargets


def sample_targets(rng: np.random.Generator, batch: list[LabeledImage], cell_count: int) -> Targets:
    """Sample `cell_count` vegetation cells per image, which makes the instance losses cheap to compute."""
    cells, class_map, leaves, plants = zip(
        *(_sample_image_targets(rng, sample, cell_count) for sample in batch), strict=True
    )
    return Targets(
        np.stack(cells), np.stack(class_map), _concatenate_instances(leaves), _concatenate_instances(plants)
    )


def _sample_image_targets(rng: np.random.Generator, sample: LabeledImage, cell_count: int) -> Targets:
    pixel_indices = np.flatnonzero(
        (sample.class_map == SemanticClass.CROP) | (sample.class_map == SemanticClass.WEED)
    )
    rows, columns = np.divmod(pixel_indices, sample.class_map.shape[1])
    class_map, leaves, plants = (
        image.take(pixel_indices) for image in (sample.class_map, sample.leaves, sample.plants)
    )
    is_weed = class_map == SemanticClass.WEED
    leaf_areas, plant_areas = np.bincount(leaves), np.bincount(plants)
    # The metrics weight small and large instances equally, so pixels of small ones are oversampled.
    sizes = np.where(
        (leaves > 0) & ~is_weed, leaf_areas[leaves], np.where(plants > 0, plant_areas[plants], 300)
    )
    sampling_keys = (
        rng.standard_exponential(len(pixel_indices), np.float32) * sizes.astype(np.float32) ** 0.35
    )
    sampled_indices = (
        np.argpartition(sampling_keys, cell_count)[:cell_count]
        if len(pixel_indices) > cell_count
        else np.arange(len(pixel_indices))
    )

    def take_padded(values: np.ndarray, fill_value: int = 0) -> np.ndarray:
        return np.append(
            values[sampled_indices], np.full(cell_count - len(sampled_indices), fill_value, values.dtype)
        )

    def build_instances(
        ids: np.ndarray, all_areas: np.ndarray, explicit_centers: dict[int, tuple[float, float]]
    ) -> InstanceTargets:
        present_ids, instance_indices = np.unique(np.append(0, take_padded(ids)), return_inverse=True)
        instance_indices = instance_indices[1:]
        areas, centers = np.append(1, all_areas[present_ids[1:]]), np.zeros((len(present_ids), 2))
        for axis, coordinates in enumerate((rows, columns)):
            centers[1:, axis] = np.bincount(ids, coordinates)[present_ids[1:]] / areas[1:] + 0.5
        for index, instance in enumerate(present_ids):
            centers[index] = explicit_centers.get(instance, centers[index])
        importance = np.minimum(areas / FULL_WEIGHT_PX, 1) * (present_ids > 0)
        importance[instance_indices[take_padded(is_weed)]] *= WEED_WEIGHT
        properties = centers, np.sqrt(areas / np.pi), importance / (importance.sum() or 1)
        return InstanceTargets(
            instance_indices,
            np.zeros_like(present_ids),
            *(values.astype(np.float32) for values in properties),
        )

    return Targets(
        cells=np.column_stack([take_padded(rows), take_padded(columns)]) // CELL,
        class_map=take_padded(class_map, SemanticClass.UNKNOWN),
        leaves=build_instances(leaves, leaf_areas, {}),
        plants=build_instances(plants, plant_areas, sample.centers),
    )


def _concatenate_instances(parts: tuple[InstanceTargets, ...]) -> InstanceTargets:
    instance_indices, _, centers, radii, weights = zip(*parts, strict=True)
    counts = np.array([len(part) for part in radii])
    return InstanceTargets(
        instance_indices=np.stack(instance_indices) + (counts.cumsum() - counts)[:, None],
        image_indices=np.repeat(np.arange(len(parts)), counts),
        centers=np.concatenate(centers),
        radii=np.concatenate(radii),
        weights=np.concatenate(weights) / len(parts),
    )
