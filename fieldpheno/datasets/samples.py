"""Labeled images, dataset items, and the readers of image and label files."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from fieldpheno.errors import DatasetError


class SemanticClass(IntEnum):
    SOIL = 0
    CROP = 1
    WEED = 2
    VEGETATION = 3
    """A plant that is not labeled as either crop or weed."""
    UNKNOWN = 4


@dataclass(frozen=True)
class LabeledImage:
    rgb: np.ndarray
    class_map: np.ndarray
    leaves: np.ndarray
    """Leaf instance ids, including weed leaves where they are labeled, and 0 elsewhere."""
    plants: np.ndarray
    centers: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The stem position (row, column) by plant id. The centroid is used for an id that is absent."""


@dataclass(frozen=True)
class GroundTruth:
    sample: LabeledImage
    has_instances: bool = True
    """Whether both plants and leaves are labeled."""
    has_weeds: bool = True
    """If False, weeds are labeled as soil."""
    partial_leaves: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The ids of the leaves that are at most half inside the image, which are not scored."""
    partial_plants: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    has_plants_only: bool = False
    """Whether plants are labeled, but not their leaves."""
    points: np.ndarray | None = None
    """If set, the only labels: the (row, column) of each crop plant."""

    def merge_leaves(self) -> Self:
        """Return a copy with each plant as one leaf, for a model whose `has_leaves` is False."""
        sample = replace(self.sample, leaves=self.sample.plants)
        has_instances = self.has_instances or self.has_plants_only
        return replace(self, sample=sample, has_instances=has_instances, partial_leaves=self.partial_plants)


@dataclass(frozen=True)
class DatasetItem:
    """One image of a dataset, which `read` loads on demand."""

    name: str
    read: Callable[[], GroundTruth]
    gsd_mm: float | None
    """None if the scale is unknown; areas are then in pixels."""
    is_single_plant: bool = False


def list_image_paths(directory: Path) -> list[Path]:
    """Return the sorted paths of the image files in `directory`, except hidden files."""
    suffixes = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
    return sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in suffixes)


def read_rgb(path: Path) -> np.ndarray:
    return _decode_image(path, cv2.IMREAD_COLOR_RGB)


def read_label(path: Path, rgb: np.ndarray) -> np.ndarray:
    """Read the label image `path` of `rgb`. In a color image each color is an id, and black is 0."""
    image = _decode_image(path, cv2.IMREAD_UNCHANGED)
    if image.shape[:2] != rgb.shape[:2]:
        raise DatasetError(
            f"{path} is {image.shape[1]}x{image.shape[0]}, but its image is {rgb.shape[1]}x{rgb.shape[0]}. "
            "Save both at the same size."
        )
    if image.ndim == 2:
        return image.astype(np.int32)
    is_gray = (image[..., :3] == image[..., :1]).all()
    return (
        image[..., 0].astype(np.int32) if is_gray else renumber_labels(image[..., :3] @ [1, 1 << 16, 1 << 32])
    )


def renumber_labels(ids: np.ndarray) -> np.ndarray:
    """Return `ids` with the positive values renumbered consecutively from 1."""
    renumbered = np.zeros(ids.shape, np.int32)
    renumbered[ids > 0] = np.unique(ids[ids > 0], return_inverse=True)[1] + 1
    return renumbered


def check_leaves_have_plants(leaves: np.ndarray, plants: np.ndarray, leaves_path: Path) -> None:
    """Raise `DatasetError` if a leaf overlaps no plant."""
    orphan_ids = np.setdiff1d(leaves[leaves > 0], leaves[plants > 0])
    if len(orphan_ids):
        row, column = np.argwhere(leaves == orphan_ids[0])[0]
        raise DatasetError(
            f"{leaves_path} has a leaf without a plant, at row {row} and column {column}. "
            "Label its plant, or remove it."
        )


def _decode_image(path: Path, flags: int) -> np.ndarray:
    if not path.is_file():
        raise DatasetError(f"{path} is missing. Add it, or remove its image from the dataset.")
    content = np.fromfile(path, np.uint8)
    image = cv2.imdecode(content, flags) if len(content) else None
    if image is None:
        raise DatasetError(f"{path} is not a readable image. Replace or remove it.")
    return image
