"""Smooth noise in field coordinates, so that separately rendered blocks match at their boundaries."""

from functools import cache

import cv2
import numpy as np
from numba import njit

TEXTURE_SIZE_PX = 512
FEATURE_SIZE_PX = 4
"""The width of one noise feature, in texture pixels."""


@cache
def get_noise_texture() -> np.ndarray:
    """Return a square, periodic noise texture with unit variance."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(TEXTURE_SIZE_PX), np.fft.fftfreq(TEXTURE_SIZE_PX)))
    white_noise = np.random.default_rng(0).normal(size=(TEXTURE_SIZE_PX, TEXTURE_SIZE_PX))
    filtered = np.fft.ifft2(
        np.fft.fft2(white_noise) * np.exp(-((frequency * FEATURE_SIZE_PX * 1.6) ** 2))
    ).real
    return (filtered / filtered.std()).astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def sample_noise(texture: np.ndarray, x: float, y: float) -> float:
    """Interpolate `texture` bilinearly at (`x`, `y`), in units of `FEATURE_SIZE_PX`."""
    x, y = x * FEATURE_SIZE_PX + 8 * TEXTURE_SIZE_PX, y * FEATURE_SIZE_PX + 8 * TEXTURE_SIZE_PX
    column, row = int(x), int(y)
    dx, dy = x - column, y - row
    left, right, top, bottom = (
        column % TEXTURE_SIZE_PX,
        (column + 1) % TEXTURE_SIZE_PX,
        row % TEXTURE_SIZE_PX,
        (row + 1) % TEXTURE_SIZE_PX,
    )
    upper = texture[top, left] + dx * (texture[top, right] - texture[top, left])
    lower = texture[bottom, left] + dx * (texture[bottom, right] - texture[bottom, left])
    return upper + dy * (lower - upper)


def tile_texture(texture: np.ndarray, to_texture: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Repeat `texture` over `shape`. `to_texture` is the 2x3 affine map from image to texture pixels."""
    to_texture = to_texture.copy()
    to_texture[:, 2] %= texture.shape[1::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(texture, to_texture, shape[::-1], flags=flags, borderMode=cv2.BORDER_WRAP)
