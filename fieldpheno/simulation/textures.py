"""Soil textures and plant cutouts for training scenes, extracted from photographs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import find_objects

from fieldpheno.datasets.partial_labels import compute_greenness
from fieldpheno.datasets.samples import (
    LabeledImage,
    SemanticClass,
    list_image_paths,
    read_rgb,
    renumber_labels,
)
from fieldpheno.errors import DatasetError

BEET_DIRECTORY = "sugar_beet"
MAX_BACKGROUND_SIZE_PX = 512
MAX_BACKGROUNDS_PER_SOURCE = 100
MAX_CUTOUTS_PER_SOURCE = 2000
MIN_CUTOUT_AREA_PX = 40


class Cutout(NamedTuple):
    """One plant."""

    rgba: np.ndarray
    leaves: np.ndarray
    """Leaf ids from 1, or 0 where they are not labeled."""


@dataclass(frozen=True)
class Photos:
    """Each attribute has one non-empty list per source, so that a large source does not dominate."""

    backgrounds: list[list[np.ndarray]] = field(default_factory=list)
    """RGB images without vegetation."""
    crops: list[list[Cutout]] = field(default_factory=list)
    weeds: list[list[Cutout]] = field(default_factory=list)
    other_species: list[list[Cutout]] = field(default_factory=list)
    """Plants of which a whole field is either a crop other than sugar beet, or weed."""


class PhotoExtractor:
    """Collects the soil and the isolated plants of the labeled images of one source."""

    def __init__(self) -> None:
        self._backgrounds: list[np.ndarray] = []
        self._cutouts: dict[int, list[Cutout]] = {SemanticClass.CROP: [], SemanticClass.WEED: []}

    def extract_from(self, sample: LabeledImage) -> None:
        if len(self._backgrounds) < MAX_BACKGROUNDS_PER_SOURCE:
            self._backgrounds += _extract_background(sample.rgb, sample.class_map != SemanticClass.SOIL)
        for semantic_class, cutout in _extract_isolated_plants(sample):
            if len(self._cutouts[semantic_class]) < MAX_CUTOUTS_PER_SOURCE:
                self._cutouts[semantic_class].append(cutout)

    def add_to(self, photos: Photos) -> None:
        _append_source(photos.backgrounds, self._backgrounds)
        _append_source(photos.crops, self._cutouts[SemanticClass.CROP])
        _append_source(photos.weeds, self._cutouts[SemanticClass.WEED])


def choose_item[Item](rng: np.random.Generator, items: list[Item] | tuple[Item, ...]) -> Item:
    return items[rng.integers(len(items))]


def choose_source[Item](rng: np.random.Generator, sources: list[list[Item]]) -> list[Item]:
    """Return one of `sources`, with a probability proportional to the square root of its length."""
    weights = np.sqrt([len(source) for source in sources])
    return sources[rng.choice(len(sources), p=weights / weights.sum())]


def load_photos(directory: Path) -> Photos:
    """Load the unlabeled photographs in the subdirectories `sesame_and_weeds`, `seedlings` and `soil`."""

    def read_images(subdirectory: str, pattern: str = "*") -> list[np.ndarray]:
        paths = [path for path in list_image_paths(directory / subdirectory) if path.match(pattern)]
        if not paths:
            raise DatasetError(
                f"{directory / subdirectory} has no images. See docs/models.md for the required photographs."
            )
        return [read_rgb(path) for path in paths]

    def extract_cutouts(images: list[np.ndarray]) -> list[Cutout]:
        return [cutout for image in images for cutout in _extract_green_plant(image)]

    photos, close_ups = Photos(), read_images("sesame_and_weeds")
    for images in (close_ups, read_images("soil", "*diff*") * 4):
        _append_source(
            photos.backgrounds,
            [soil for image in images for soil in _extract_background(image, compute_greenness(image) > 1)],
        )
    beets = extract_cutouts(read_images(f"seedlings/{BEET_DIRECTORY}"))
    _append_source(photos.crops, [cutout for cutout in beets if not _is_single_leaf(cutout)])
    for species_directory in sorted((directory / "seedlings").glob("*/")):
        if species_directory.name != BEET_DIRECTORY:
            cutouts = extract_cutouts(read_images(f"seedlings/{species_directory.name}"))
            _append_source(photos.other_species, cutouts)
    _append_source(photos.weeds, [cutout for species in photos.other_species for cutout in species])
    _append_source(photos.weeds, extract_cutouts(close_ups))
    return photos


def _is_single_leaf(cutout: Cutout) -> bool:
    points = cv2.findNonZero(cutout.rgba[..., 3])
    return len(points) > 0.8 * cv2.contourArea(cv2.convexHull(points))


def _append_source[Item](sources: list[list[Item]], items: list[Item]) -> None:
    if items:
        sources.append(items)


def _extract_background(rgb: np.ndarray, is_vegetation: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a crop of `rgb` with vegetation replaced by soil, unless there is too little soil."""
    window = np.s_[:MAX_BACKGROUND_SIZE_PX, :MAX_BACKGROUND_SIZE_PX]
    rgb, is_vegetation = (
        rgb[window],
        cv2.dilate(is_vegetation[window].astype(np.uint8), np.ones((13, 13))) > 0,
    )
    if is_vegetation.mean() > 0.5:
        return
    background, is_unfilled = rgb.copy(), is_vegetation.copy()
    for attempt in range(1, 24):
        shift = attempt * 97, attempt * 151
        is_fillable = is_unfilled & ~np.roll(is_vegetation, shift, (0, 1))
        cv2.copyTo(np.roll(rgb, shift, (0, 1)), is_fillable.view(np.uint8), background)
        is_unfilled &= ~is_fillable
        if not is_unfilled.any():
            yield background
            return


def _extract_green_plant(rgb: np.ndarray) -> Iterator[Cutout]:
    """Yield the vegetation of a close-up, unless its area is implausible or the image border truncates it."""
    mask = cv2.medianBlur((compute_greenness(rgb) > 6).astype(np.uint8) * 255, 3)
    border_px = np.count_nonzero(mask) - np.count_nonzero(mask[1:-1, 1:-1])
    if not 0.03 < mask.mean() / 255 < 0.5 or border_px > 0.12 * len(mask):
        return
    # Distant components belong to neighboring plants.
    components: np.ndarray = cv2.connectedComponents(cv2.dilate(mask, np.ones((len(mask) // 12,) * 2)))[1]
    mask *= components == np.bincount(components[mask > 0]).argmax()
    left, top, width, height = cv2.boundingRect(mask)
    rgba = np.dstack([rgb, mask])[top : top + height, left : left + width]
    yield Cutout(rgba.copy(), np.zeros((height, width), np.int32))


def _extract_isolated_plants(sample: LabeledImage) -> Iterator[tuple[SemanticClass, Cutout]]:
    """Yield the class and cutout of each plant that touches neither another plant nor the image border."""
    is_plant = (sample.class_map == SemanticClass.CROP) | (sample.class_map == SemanticClass.WEED)
    components = cv2.connectedComponents(cv2.dilate(is_plant.view(np.uint8), np.ones((7, 7))))[1]
    for index, window in enumerate(find_objects(components), start=1):
        mask = is_plant[window] & (components[window] == index)
        classes, plant_ids = np.unique(sample.class_map[window][mask]), np.unique(sample.plants[window][mask])
        is_inside = all(
            axis.start > 0 and axis.stop < size for axis, size in zip(window, is_plant.shape, strict=True)
        )
        if not is_inside or mask.sum() < MIN_CUTOUT_AREA_PX or len(classes) > 1 or len(plant_ids) > 1:
            continue
        is_whole_plant = np.count_nonzero(sample.plants == plant_ids[0]) < 1.1 * mask.sum()
        if classes[0] == SemanticClass.WEED or (plant_ids[0] and is_whole_plant):
            rgba = np.dstack([sample.rgb[window], mask * np.uint8(255)])
            yield SemanticClass(classes[0]), Cutout(rgba, renumber_labels(sample.leaves[window] * mask))
