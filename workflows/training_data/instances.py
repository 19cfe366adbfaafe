"""Model-labeled plants and leaves for images that have only class maps. The classes stay their authors'."""

from pathlib import Path

import cv2
import numpy as np

from fieldpheno.datasets.loaders import list_directory_items
from fieldpheno.datasets.partial_labels import add_predicted_instances
from fieldpheno.datasets.samples import SemanticClass, renumber_labels
from fieldpheno.training.augment import resize_sample
from fieldpheno.training.pseudo_labels import PseudoLabeler

LARGE_PLANT_COVER = 0.08
LARGE_PLANT_ZOOM = 0.625
"""Large plants are segmented better at a lower magnification."""


def label_instances(directory: Path, labeler: PseudoLabeler) -> None:
    """Write `plant_instances` and `leaf_instances` for the crop pixels of the dataset `directory`."""
    # All images are read first, since a dataset with an incomplete instance directory is invalid.
    samples = {
        item.name: item.read().sample for item in list_directory_items(directory, (), tuple(SemanticClass))
    }
    for name, sample in samples.items():
        zoom = LARGE_PLANT_ZOOM if np.mean(sample.class_map == SemanticClass.CROP) > LARGE_PLANT_COVER else 1
        predicted = labeler.predict_plants(resize_sample(sample, zoom).rgb)
        labeled = add_predicted_instances(sample, resize_sample(predicted, 1 / zoom))
        for subdirectory, ids in (("leaf_instances", labeled.leaves), ("plant_instances", labeled.plants)):
            (directory / subdirectory).mkdir(exist_ok=True)
            cv2.imwrite(directory / subdirectory / f"{name}.png", renumber_labels(ids).astype(np.uint16))
