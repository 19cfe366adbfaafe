"""Detection of the uniform white or black that exports put outside the imaged area."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from fieldpheno.geometry.box import Box

FILL_LEVELS = (0, 255)
_UNDECLARED_FILL_SIZE_PX = 31
"""A white or black region can be fill if it contains a square of this size."""
_DECLARED_FILL_SIZE_PX = 9
"""The smaller size that applies if the file declares that color as nodata."""

_LOSSY_TOLERANCE = 3
_RINGING_TOLERANCE = 48
_DILATION_RADIUS_PX = 16
_MAX_RAY_COUNT_PER_SIDE = 8
_UNVISITED, _CONNECTED = 255, 128


def find_declared_fill(rgb: np.ndarray, valid: np.ndarray, level: int, is_lossy: bool) -> np.ndarray | None:
    """Return a mask of the regions with the nodata gray `level`, without small highlights and shadows."""
    regions = _find_uniform_regions(rgb, valid, level, _DECLARED_FILL_SIZE_PX, is_lossy)
    return None if regions is None else _restore_outline(regions, rgb, level, is_lossy)


def find_border_fill(
    rgb: np.ndarray,
    valid: np.ndarray | None,
    level: int,
    is_lossy: bool,
    box: Box,
    bounds: Box,
    is_ray_outside: Callable[[Box], bool],
) -> np.ndarray | None:
    """Return a mask of the regions with the gray `level` that are connected to the edge of `bounds`.

    `rgb` and `valid` cover `box`. A region that continues beyond `box` is connected if `is_ray_outside` holds
    for a line of pixels from it to that edge.
    """
    regions = _find_uniform_regions(rgb, valid, level, _UNDECLARED_FILL_SIZE_PX, is_lossy)
    if regions is None:
        return None
    fill = _restore_outline(regions, rgb, level, is_lossy)
    states = (fill if valid is None else fill | ~valid).view(np.uint8) * np.uint8(_UNVISITED)
    for row, column, ray in _iterate_rays(states, box, bounds):
        if states[row, column] == _UNVISITED and (not ray.area or is_ray_outside(ray)):
            if states.all():
                return fill
            cv2.floodFill(
                states, np.zeros(np.add(states.shape, 2), np.uint8), (column, row), _CONNECTED, flags=8
            )
    return fill & (states == _CONNECTED)


def mask_gray_level(rgb: np.ndarray, level: int, is_lossy: bool) -> np.ndarray:
    """Return 255 where `rgb` has the gray `level`, and 0 elsewhere."""
    return _mask_range(rgb, level, _LOSSY_TOLERANCE if is_lossy else 0)


def _iterate_rays(states: np.ndarray, box: Box, bounds: Box) -> Iterator[tuple[int, int, Box]]:
    """Yield the center of each nonzero run on a side of `states`, and the line from there to `bounds`.

    Empty lines come first, then horizontal ones, which are the cheapest to read from strips.
    """
    rays = []
    for row in (0, box.height - 1):
        top, bottom = (bounds.top, box.top) if row == 0 else (box.bottom, bounds.bottom)
        for column in _find_run_centers(states[row], top < bottom):
            rays.append((row, column, Box(top, box.left + column, bottom, box.left + column + 1) & bounds))
    for column in (0, box.width - 1):
        left, right = (bounds.left, box.left) if column == 0 else (box.right, bounds.right)
        for row in _find_run_centers(states[:, column], left < right):
            rays.append((row, column, Box(box.top + row, left, box.top + row + 1, right) & bounds))
    return iter(sorted(rays, key=lambda ray: (ray[2].area > 0, ray[2].height, ray[2].width)))


def _find_run_centers(line: np.ndarray, is_limited: bool) -> list[int]:
    """Return the centers of the nonzero runs of `line`, longest first."""
    starts, ends = np.flatnonzero(np.diff(line > 0, prepend=False, append=False)).reshape(-1, 2).T
    centers = ((starts + ends) // 2)[np.argsort(starts - ends, kind="stable")]
    return centers[: _MAX_RAY_COUNT_PER_SIDE if is_limited else None].tolist()


def _find_uniform_regions(
    rgb: np.ndarray, valid: np.ndarray | None, level: int, size_px: int, is_lossy: bool
) -> np.ndarray | None:
    """Return the union of the squares of `size_px` with the gray `level`, or None if `valid` has none.

    A region is assumed to continue beyond the edges of `rgb`.
    """
    if not _can_contain_square(rgb, valid, level, size_px, is_lossy):
        return None
    level_mask = mask_gray_level(rgb, level, is_lossy)
    if level_mask.all():
        return level_mask
    margin = size_px - 1
    padded = cv2.copyMakeBorder(level_mask, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    opened = cv2.morphologyEx(padded, cv2.MORPH_OPEN, np.ones((size_px, size_px), np.uint8))
    regions = opened[margin:-margin, margin:-margin]
    return regions if cv2.countNonZero(regions) else None


def _restore_outline(regions: np.ndarray, rgb: np.ndarray, level: int, is_lossy: bool) -> np.ndarray:
    """Return `regions` with the acute corners and the JPEG ringing that the opening removes."""
    if regions.all():
        return regions > 0
    dilated = cv2.dilate(regions, np.ones((2 * _DILATION_RADIUS_PX + 1,) * 2, np.uint8))
    return cv2.bitwise_and(dilated, _mask_range(rgb, level, _RINGING_TOLERANCE if is_lossy else 0)) > 0


def _can_contain_square(
    rgb: np.ndarray, valid: np.ndarray | None, level: int, size_px: int, is_lossy: bool
) -> bool:
    """Return False if no square of `size_px` can have the gray `level`, which is the case in most images.

    Every such square covers 2 × 2 points of a grid with half that spacing.
    """
    step = size_px // 2
    rows, columns = (np.arange(-step, length + step, step).clip(0, length - 1) for length in rgb.shape[:2])
    matches = mask_gray_level(rgb[rows].take(columns, axis=1), level, is_lossy)
    if valid is not None:
        matches &= valid[rows].take(columns, axis=1)
    return bool((matches[1:, 1:] & matches[1:, :-1] & matches[:-1, 1:] & matches[:-1, :-1]).any())


def _mask_range(rgb: np.ndarray, level: int, tolerance: int) -> np.ndarray:
    return cv2.inRange(rgb, np.full(3, level - tolerance), np.full(3, level + tolerance))
