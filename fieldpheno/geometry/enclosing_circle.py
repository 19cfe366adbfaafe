"""Minimum enclosing circles. GEOS takes ten times as long, which dominates a field of small plants."""

import numpy as np
import shapely

from fieldpheno.common.jit import jit_kernel

_TOLERANCE = 1 + 1e-9
"""A point whose squared distance exceeds the squared radius by less than this factor is enclosed."""
_SHUFFLE_STEP = 1_000_003
"""A prime. Its multiples visit the vertices out of order, which makes the expected time linear."""


def compute_enclosing_radii(hulls: np.ndarray) -> np.ndarray:
    """Return the radius of the smallest circle around each of the Shapely convex `hulls`."""
    points, radii = shapely.get_coordinates(hulls), np.zeros(len(hulls))
    counts = shapely.get_num_coordinates(hulls).astype(np.int64)
    starts = np.repeat(counts.cumsum() - counts, counts)
    order = starts + (np.arange(len(points)) - starts) * _SHUFFLE_STEP % np.repeat(counts, counts)
    _fit_circles(points[order] - points[starts], counts, radii)
    return radii


@jit_kernel
def _fit_circles(points: np.ndarray, counts: np.ndarray, radii: np.ndarray) -> None:
    """Welzl's algorithm: a point outside the circle of its predecessors lies on the circle that adds it."""
    start = 0
    for hull, count in enumerate(counts):
        x = y = squared_radius = 0.0
        for first in range(start, start + count):
            ax, ay = points[first, 0], points[first, 1]
            if (ax - x) ** 2 + (ay - y) ** 2 <= _TOLERANCE * squared_radius:
                continue
            x, y, squared_radius = ax, ay, 0.0
            for second in range(start, first):
                bx, by = points[second, 0] - ax, points[second, 1] - ay
                if (ax + bx - x) ** 2 + (ay + by - y) ** 2 <= _TOLERANCE * squared_radius:
                    continue
                x, y, squared_radius = ax + bx / 2, ay + by / 2, (bx**2 + by**2) / 4
                for third in range(start, second):
                    cx, cy = points[third, 0] - ax, points[third, 1] - ay
                    if (ax + cx - x) ** 2 + (ay + cy - y) ** 2 > _TOLERANCE * squared_radius:
                        dx = (cy * (bx**2 + by**2) - by * (cx**2 + cy**2)) / (2 * (bx * cy - by * cx))
                        dy = (bx * (cx**2 + cy**2) - cx * (bx**2 + by**2)) / (2 * (bx * cy - by * cx))
                        x, y, squared_radius = ax + dx, ay + dy, dx**2 + dy**2
        radii[hull], start = squared_radius**0.5, start + count
