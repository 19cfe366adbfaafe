"""The interface between the segmenter and an inference runtime."""

from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from fieldpheno.tiling.tiles import Tile

_MIN_ADJACENT_LOGIT = -1.0


def make_overview(rgb: np.ndarray) -> np.ndarray:
    """Return `rgb` downsampled by 4, the input of the coarse pass."""
    # In OpenCV, two reductions by 2 are faster than one by 4.
    half_resolution = cv2.resize(rgb, None, None, 0.5, 0.5, cv2.INTER_AREA)
    return cv2.resize(half_resolution, None, None, 0.5, 0.5, cv2.INTER_AREA)


def build_vegetation_mask(logits: np.ndarray) -> np.ndarray:
    """Return the coarse cells that need the fine pass: the likely ones, and their less likely neighbors."""
    return (cv2.dilate(logits, np.ones((3, 3), np.uint8)) > 0) & (logits > _MIN_ADJACENT_LOGIT)


class Cells(NamedTuple):
    """The cells that contain vegetation: each cell's top left pixel and its output channels as int8."""

    rows: np.ndarray
    columns: np.ndarray
    codes: np.ndarray


class Backend(Protocol):
    """A runtime for both network passes. Coordinates are relative to the top left corner of `rgb`."""

    needs_equal_tiles: bool
    """Whether tiles are batched and so must have one size. If not, they are trimmed to their vegetation."""

    def run_coarse_pass(self, overview: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the context features, in the backend's array type, and `build_vegetation_mask`'s result."""
        ...

    def run_fine_pass(self, rgb: np.ndarray, context: Any, tiles: list[Tile]) -> list[Cells]:
        """Return the vegetation cells in the cores of `tiles`. `rgb` is padded to the network's stride."""
        ...
