"""Completion and cleaning of labels that are partial or imprecise."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from fieldpheno.datasets.samples import LabeledImage, SemanticClass

MAX_FILL_DISTANCE_PX = 5
"""A labeled crop pixel takes the ids of a predicted instance within this distance."""
POINT_GAP_PX = 7
"""Vegetation belongs to a point if it is connected to it across gaps smaller than this."""


def compute_greenness(rgb: np.ndarray) -> np.ndarray:
    """Return the negated CIELAB a* channel: above about 5 on leaves, below 0 on most soils."""
    return 128 - cv2.cvtColor(cv2.GaussianBlur(rgb, (3, 3), 0), cv2.COLOR_RGB2LAB)[..., 1].astype(np.float32)


def ignore_color_conflicts(sample: LabeledImage) -> LabeledImage:
    """Return `sample` with soil-colored plant pixels and green soil pixels as `UNKNOWN`.

    Loose outlines include soil, and leave small plants out.
    """
    greenness, is_soil = compute_greenness(sample.rgb), sample.class_map == SemanticClass.SOIL
    if not is_soil.any():
        return sample
    soil_greenness = np.median(greenness[is_soil])
    spread = max(1.0, 1.5 * np.median(np.abs(greenness[is_soil] - soil_greenness)))
    is_green = greenness > max(soil_greenness + 3.5 * spread, 2)
    is_near_green = cv2.dilate(is_green.view(np.uint8), np.ones((3, 3))) > 0
    # Closing keeps the shadows between leaves.
    is_plant_colored = (
        cv2.morphologyEx(
            (greenness > soil_greenness + 2 * spread).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))
        )
        > 0
    )
    is_valid = np.where(is_soil, ~is_near_green, is_plant_colored)
    class_map = np.where(is_valid, sample.class_map, np.uint8(SemanticClass.UNKNOWN))
    return replace(
        sample, class_map=class_map, leaves=sample.leaves * is_valid, plants=sample.plants * is_valid
    )


def label_from_points(predicted: LabeledImage, points: np.ndarray) -> LabeledImage:
    """Return labels in which each of `points` (row, column) is one crop plant, and other vegetation is weed.

    `predicted` supplies the vegetation mask. The surroundings of a point without vegetation are `UNKNOWN`.
    """
    is_vegetation = predicted.class_map != SemanticClass.SOIL
    markers = np.zeros(is_vegetation.shape, np.uint8)
    rows, columns = np.clip(points, 0, np.array(markers.shape) - 1).astype(int).T
    markers[rows, columns] = 1
    components = cv2.connectedComponents(cv2.dilate(is_vegetation | markers, np.ones((POINT_GAP_PX,) * 2)))[1]
    is_crop = is_vegetation & np.isin(components, components[rows, columns])
    plants = np.zeros(markers.shape, np.int32)
    if is_crop.any():
        # The third coordinate restricts each pixel to the points of its own component.
        separation = sum(markers.shape)
        tree = KDTree(np.column_stack([points, separation * components[rows, columns]]))
        plants[is_crop] = (
            tree.query(np.column_stack([np.argwhere(is_crop) + 0.5, separation * components[is_crop]]))[1] + 1
        )
    class_map = np.select([is_crop, is_vegetation], [SemanticClass.CROP, SemanticClass.WEED]).astype(np.uint8)
    for index in np.setdiff1d(np.arange(len(points)), plants[is_crop] - 1):
        cv2.circle(
            class_map,
            (int(columns[index]), int(rows[index])),
            2 * POINT_GAP_PX,
            SemanticClass.UNKNOWN,
            cv2.FILLED,
        )
    plants *= class_map == SemanticClass.CROP
    centers = {plant_id: (row, column) for plant_id, (row, column) in enumerate(points, start=1)}
    return LabeledImage(predicted.rgb, class_map, np.zeros_like(plants), plants, centers)


def add_predicted_instances(sample: LabeledImage, predicted: LabeledImage) -> LabeledImage:
    """Return `sample` with the leaves of `predicted` on its crop, and its plants too if there are none."""
    if not predicted.leaves.any():
        return sample
    distances, indices = distance_transform_edt(predicted.leaves == 0, return_indices=True)
    is_filled = (sample.class_map == SemanticClass.CROP) & (distances <= MAX_FILL_DISTANCE_PX)
    leaves = predicted.leaves[tuple(indices)] * is_filled
    if sample.plants.any():
        return replace(sample, leaves=leaves * (sample.plants > 0))
    return replace(
        sample, leaves=leaves, plants=predicted.plants[tuple(indices)] * is_filled, centers=predicted.centers
    )
