"""Interpolation of scattered values on a coarse grid of cells."""

from collections.abc import Iterable

import cv2
import numpy as np


def fill_grid(
    sums: np.ndarray, weights: np.ndarray, sigmas: Iterable[float], min_weight: float
) -> np.ndarray:
    """Return each cell's Gaussian-weighted mean, at the first of `sigmas` that accumulates `min_weight`.

    `sums` and `weights` are totals per cell. A cell for which no sigma suffices is NaN.
    """
    means = np.full(sums.shape, np.nan, np.float32)
    for sigma in sigmas:
        blurred_sums, blurred_weights = (
            cv2.GaussianBlur(grid.astype(np.float32), (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
            for grid in (sums, weights)
        )
        is_fillable = np.isnan(means) & (blurred_weights * 2 * np.pi * sigma**2 >= min_weight)
        means[is_fillable] = blurred_sums[is_fillable] / blurred_weights[is_fillable]
        if not np.isnan(means).any():
            break
    return means


def interpolate_grid(grid: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Interpolate `grid` bilinearly at (`rows`, `columns`), where (0.5, 0.5) is the first cell's center."""
    from scipy.ndimage import map_coordinates

    return map_coordinates(grid, np.broadcast_arrays(rows - 0.5, columns - 0.5), order=1, mode="nearest")
