"""Detection of closed canopy, where clustering cuts arbitrary fragments instead of plants."""

import cv2
import numpy as np

from fieldpheno.stand.candidates import Candidates, compute_typical_area

_MAX_CONTACT_FRACTION = 0.3
"""Round plants that touch share less of their outline. A closed row cut into squares shares half."""
_WINDOW_IN_DIAMETERS = 4
_MIN_FRAGMENT_COUNT = 6
"""A smaller clump is a few touching plants."""


def find_closed_canopy(
    candidates: Candidates, is_crop: np.ndarray, plot_of_candidate: np.ndarray
) -> np.ndarray:
    """Flag the candidates that are fragments of a closed crop canopy.

    A plot is closed or open as a whole. Outside the plots, where `plot_of_candidate` is -1, a window decides.
    """
    if not len(is_crop):
        return is_crop
    areas = candidates.areas
    is_touching = candidates.contact_fractions > 0
    terms = areas, areas * candidates.contact_fractions, areas * is_crop, is_touching
    size = _WINDOW_IN_DIAMETERS * np.sqrt(compute_typical_area(areas, np.ones(len(areas))))
    size = max(size, np.sqrt(np.ptp(candidates.positions, axis=0).prod() / (4 * len(areas))))
    cells = np.floor(candidates.positions / size).astype(np.int64)
    cells -= cells.min(axis=0)
    shape = cells.max(axis=0) + 1
    keys, is_in_plot = cells @ [shape[1], 1], plot_of_candidate >= 0

    def sum_by_region(values: np.ndarray) -> np.ndarray:
        grid = np.bincount(keys, values, shape.prod()).reshape(shape)
        by_window = cv2.boxFilter(grid, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT).ravel()[
            keys
        ]
        return np.where(
            is_in_plot, np.bincount(plot_of_candidate + 1, values)[plot_of_candidate + 1], by_window
        )

    area, contact, crop_area, fragment_count = map(sum_by_region, terms)
    is_closed = (contact > _MAX_CONTACT_FRACTION * area) & (
        fragment_count >= np.where(is_in_plot, 2, _MIN_FRAGMENT_COUNT)
    )
    # A closed plot is crop whatever its color, but a closed margin of grass is not.
    return is_closed & (is_in_plot | (2 * crop_area > area)) & (is_crop | is_touching)
