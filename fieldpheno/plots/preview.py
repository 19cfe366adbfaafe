"""Drawing of a numbered plot grid over its mosaic."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely

from fieldpheno.geometry.local_frame import to_pixels
from fieldpheno.plots.detection.overview import Overview

_PLOT_WIDTH_PX = 24
_SIZE_RANGE_PX = (1000, 6000)
_FONT_SIZE_PX = 14
_OUTLINE_BGR, _TEXT_BGR, _BACKGROUND_BGR = (0, 255, 255), (255, 255, 255), (40, 40, 40)


def render_preview(
    overview: Overview, rings: np.ndarray, outlines: np.ndarray, labels: Sequence[str]
) -> bytes:
    """Return a PNG of the polygons `outlines` over `overview`, rotated so that rows are horizontal.

    `rings` are the n × 4 × 2 map coordinates of the plots before buffering. Each starts along its row.
    """
    rows, columns = overview.georeference.to_grid(rings[..., 0], rings[..., 1])
    points = columns + 1j * rows
    width_px, height_px = np.median(np.abs(points[:, [1, 3]] - points[:, :1]), axis=0)
    direction = (points[:, 1] - points[:, 0]).mean()
    aligned = points * abs(direction) / direction
    # The margin shows the guard plots.
    margin = max(width_px, height_px) * 1.2 * (1 + 1j)
    start = complex(aligned.real.min(), aligned.imag.min()) - margin
    size = complex(aligned.real.max(), aligned.imag.max()) + margin - start
    scale = np.clip(
        _PLOT_WIDTH_PX / min(width_px, height_px), *np.divide(_SIZE_RANGE_PX, max(size.real, size.imag))
    )
    rotation, offset = scale * abs(direction) / direction, -scale * start
    shift = offset + (rotation - 1) * (0.5 + 0.5j)  # OpenCV's coordinates are those of pixel centers.
    image = cv2.warpAffine(
        cv2.cvtColor(overview.rgb, cv2.COLOR_RGB2BGR),
        np.array([[rotation.real, -rotation.imag, shift.real], [rotation.imag, rotation.real, shift.imag]]),
        (int(scale * size.real), int(scale * size.imag)),
    )
    vertices, indices = shapely.get_coordinates(to_pixels(outlines, overview.georeference), return_index=True)
    vertices = (vertices @ [1, 1j] * rotation + offset).view(float).reshape(-1, 2).astype(np.int32)
    cv2.polylines(image, np.split(vertices, np.flatnonzero(np.diff(indices)) + 1), True, _OUTLINE_BGR)
    centers = points.mean(axis=1) * rotation + offset
    if height_px > 1.3 * width_px and scale * width_px < 0.75 * _FONT_SIZE_PX * max(map(len, labels)):
        rotated = cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE)
        _draw_labels(rotated, len(image) + 1j * centers, labels)
        image = cv2.rotate(rotated, cv2.ROTATE_90_COUNTERCLOCKWISE)
    else:
        _draw_labels(image, centers, labels)
    north = np.linalg.solve(overview.georeference.compute_meters_per_pixel(0, 0)[0], [0, 1]) @ [1, 1j]
    _draw_north_arrow(image, north * rotation / abs(north * rotation))
    return cv2.imencode(".png", image)[1].tobytes()


def _draw_labels(image: np.ndarray, centers: np.ndarray, labels: Sequence[str]) -> None:
    """Draw each of `labels` that does not cover an earlier one."""
    font, is_covered = cv2.FontFace("uni"), np.zeros(image.shape[:2], bool)
    for center, label in zip(centers, labels, strict=True):
        half_width = cv2.getTextSize((0, 0), label, (0, 0), font, _FONT_SIZE_PX)[2] // 2
        x, y, half_height = int(center.real), int(center.imag), _FONT_SIZE_PX // 2
        box = np.s_[
            max(y - half_height, 0) : y + half_height, max(x - half_width - 1, 0) : x + half_width + 2
        ]
        if not is_covered[box].any():
            is_covered[box] = True
            image[box] //= 3
            cv2.putText(image, label, (x - half_width, y + half_height - 2), _TEXT_BGR, font, _FONT_SIZE_PX)


def _draw_north_arrow(image: np.ndarray, direction: complex) -> None:
    tail, tip, label = 36 + 36j + direction * np.array([-26, 10, 22])
    cv2.circle(image, (36, 36), 32, _BACKGROUND_BGR, cv2.FILLED, cv2.LINE_AA)
    start, end = ((int(point.real), int(point.imag)) for point in (tail, tip))
    cv2.arrowedLine(image, start, end, _TEXT_BGR, 2, cv2.LINE_AA, tipLength=0.3)
    _draw_labels(image, np.array([label]), ["N"])
