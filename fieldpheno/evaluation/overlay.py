"""Visualization of labels over their image."""

import cv2
import numpy as np

from fieldpheno.datasets.samples import LabeledImage, SemanticClass

PLANT_COLORS = np.array(
    [(255, 255, 255), (0, 230, 255), (255, 225, 0), (90, 130, 255), (255, 150, 40), (120, 255, 190)], np.uint8
)
WEED_COLOR = (255, 40, 200)


def draw_overlay(sample: LabeledImage, zoom: int = 2) -> np.ndarray:
    """Return `sample` with leaves outlined by plant color, weeds in magenta, and unlabeled pixels dimmed."""

    def upsample_labels(ids: np.ndarray) -> np.ndarray:
        return ids.repeat(zoom, 0).repeat(zoom, 1)

    image = cv2.resize(sample.rgb, None, None, zoom, zoom, cv2.INTER_CUBIC)
    class_map, plants = upsample_labels(sample.class_map), upsample_labels(sample.plants)
    image[class_map == SemanticClass.UNKNOWN] //= 2
    image[_find_boundaries(class_map == SemanticClass.WEED)] = WEED_COLOR
    is_outline = _find_boundaries((upsample_labels(sample.leaves) + 1) * (class_map == SemanticClass.CROP))
    image[is_outline] = PLANT_COLORS[plants[is_outline] % len(PLANT_COLORS)]
    return image


def _find_boundaries(ids: np.ndarray) -> np.ndarray:
    """Return the mask of the foreground pixels that have a 4-neighbor with another id."""
    padded = np.pad(ids, 1, mode="edge")
    differs = (
        (padded[:-2, 1:-1] != ids)
        | (padded[2:, 1:-1] != ids)
        | (padded[1:-1, :-2] != ids)
        | (padded[1:-1, 2:] != ids)
    )
    return differs & (ids > 0)
