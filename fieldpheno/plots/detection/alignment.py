"""Correction of staggered rows and columns, such as those of a planter that starts late on return passes."""

import cv2
import numpy as np
from scipy import ndimage

_SAMPLE_COUNTS = (48, 4)
"""Per plot, in the direction of the shift and perpendicular to it."""
_MAX_SHIFT_FRACTION = 0.25
_MIN_CORRELATION = 0.8
_MIN_CORRELATION_GAIN = 0.05


def align_lines(image: np.ndarray, rings: np.ndarray, pitches: tuple[float, float]) -> np.ndarray:
    """Shift each row and column of `rings` along itself, if its mean profile clearly matches better there.

    `rings` are rows × columns × 4 × 2 corners in pixels, and `pitches` are those of the rows and columns.
    """
    sides = rings[0, 0, [3, 1]] - rings[0, 0, 0]
    centers, offsets = rings.mean(axis=2), np.zeros((*rings.shape[:2], 2))
    sample_count, cross_count = _SAMPLE_COUNTS
    for axis, pitch in enumerate(pitches):
        step = sides[axis] / np.linalg.norm(sides[axis]) * pitch / sample_count
        along = (np.arange(sample_count) - (sample_count - 1) / 2)[:, None, None] * step
        across = np.linspace(-0.3, 0.3, cross_count)[:, None] * sides[1 - axis]
        # Without smoothing, regularly spaced plants would outweigh the ends of the plots.
        smoothed = cv2.GaussianBlur(image, (0, 0), 1.2 * pitch / sample_count)
        profiles = []
        for line in np.moveaxis(centers + offsets, axis, 1):
            points = line[:, None, None] + along + across - 0.5
            values = ndimage.map_coordinates(smoothed, points.T[::-1], order=1, cval=np.nan)
            profiles.append(np.ma.masked_invalid(values).mean(axis=(0, 2)).filled(np.nan))
        offsets += np.expand_dims(_estimate_shifts(np.array(profiles)), axis)[..., None] * step
    return rings + offsets[:, :, None]


def _estimate_shifts(profiles: np.ndarray) -> np.ndarray:
    """Return the circular shift, in samples, of each of the periodic `profiles` relative to their median."""
    profiles = np.nan_to_num(profiles - profiles.mean(axis=1, keepdims=True))
    limit = int(_MAX_SHIFT_FRACTION * profiles.shape[1])
    candidates = np.arange(-limit, limit + 1)
    unshifted = np.stack([np.roll(profiles, -shift, axis=1) for shift in candidates], axis=1)
    lines, best = np.arange(len(profiles)), np.full(len(profiles), limit)
    for _ in range(2):
        template = unshifted[lines, best].mean(axis=0)
        norms = np.linalg.norm(profiles, axis=1, keepdims=True) * np.linalg.norm(template)
        correlations = unshifted @ template / (norms + 1e-12)
        best = correlations.argmax(axis=1)
    is_clear = correlations.max(axis=1) > np.maximum(
        _MIN_CORRELATION, correlations[:, limit] + _MIN_CORRELATION_GAIN
    )
    return np.where(is_clear, best - np.median(best), 0)
