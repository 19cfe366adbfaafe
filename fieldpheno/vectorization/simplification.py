"""Smoothing and simplification of the pixel boundary between two regions.

An arc is a sequence of boundary edges. A boundary edge separates two pixels of different regions, and its
normal segment connects their centers. The simplified arc is constrained to cross every normal segment.
Therefore arcs cannot intersect, polygons are valid without repair, and each polygon contains exactly the
centers of its region's pixels.
"""

import numpy as np

from fieldpheno.common.jit import jit_helper, jit_inline

# The columns of an array of boundary edges: the midpoint, the unit normal, the range of a vertex's shift
# along the normal, and the step length of the unsmoothed boundary.
ROW, COLUMN, NORMAL_DY, NORMAL_DX, SHIFT_LOWER, SHIFT_UPPER, STEP_PX = range(7)
MAX_SHIFT_PX = 0.48

TOLERANCE_PX = 0.3
"""The maximum deviation of a chord from the smoothed curve."""
_MAX_CHORD_EDGE_COUNT = 48

# The kernel 2G - G*G, for a Gaussian G, removes the steps without shrinking a curve.
_KERNEL_RADIUS = 7
_GAUSSIAN = np.exp(-0.5 * (np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1) / 2.0) ** 2)
_GAUSSIAN /= _GAUSSIAN.sum()
_KERNEL = 2 * _GAUSSIAN - np.convolve(_GAUSSIAN, _GAUSSIAN, "same")
_KERNEL /= _KERNEL.sum()


@jit_helper
def simplify_arc(edges: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return one (row, column) point for each of `edges`, and the indices of those that are vertices."""
    points = _smooth_arc(edges)
    vertices = [0]
    while vertices[-1] < len(edges) - 1:
        vertices.append(_find_chord_end(edges, points, vertices[-1]))
    _restore_area(edges, points, vertices)
    return points, vertices


@jit_helper
def _smooth_arc(edges: np.ndarray) -> np.ndarray:
    """Return one smoothed point on the normal segment of each edge."""
    last_index = len(edges) - 1
    is_closed = edges[0, ROW] == edges[last_index, ROW] and edges[0, COLUMN] == edges[last_index, COLUMN]
    step_px = int(edges[1, STEP_PX])
    padding = _KERNEL_RADIUS * step_px
    padded = np.empty((2, len(edges) + 2 * padding))
    for index in range(-padding, len(edges) + padding):
        clamped_index = min(max(index, 0), last_index)
        mirrored_index = min(max(2 * clamped_index - index, 0), last_index)
        for axis in range(2):
            if is_closed and index != clamped_index:
                padded[axis, index + padding] = edges[index % last_index, axis]
            else:
                padded[axis, index + padding] = 2 * edges[clamped_index, axis] - edges[mirrored_index, axis]
    points = np.empty((len(edges), 2))
    for index in range(len(edges)):
        axis = ROW if edges[index, NORMAL_DY] else COLUMN
        shift = 0.0
        for tap in range(len(_KERNEL)):
            shift += _KERNEL[tap] * (padded[axis, index + tap * step_px] - edges[index, axis])
        _set_point(edges, points, index, shift)
    return points


@jit_inline
def _set_point(edges: np.ndarray, points: np.ndarray, index: int, shift: float) -> None:
    """Set `points[index]` to the edge's midpoint plus `shift` along its normal, clamped to its range."""
    shift = min(max(shift, edges[index, SHIFT_LOWER]), edges[index, SHIFT_UPPER])
    points[index, ROW] = edges[index, ROW] + shift * edges[index, NORMAL_DY]
    points[index, COLUMN] = edges[index, COLUMN] + shift * edges[index, NORMAL_DX]


@jit_inline
def _find_chord_end(edges: np.ndarray, points: np.ndarray, start: int) -> int:
    """Return the last index with a valid chord from `start`. Three invalid chords in a row end the search."""
    best_end = start + 1
    for end in range(start + 2, min(start + _MAX_CHORD_EDGE_COUNT, len(edges))):
        if _is_valid_chord(edges, points, start, end, TOLERANCE_PX * edges[1, STEP_PX]):
            best_end = end
        elif end > best_end + 2:
            break
    return best_end


@jit_inline
def _is_valid_chord(edges: np.ndarray, points: np.ndarray, start: int, end: int, tolerance: float) -> bool:
    """Return whether the chord crosses each intermediate normal segment within `tolerance` of its point."""
    row, column = points[start, ROW], points[start, COLUMN]
    dy, dx = points[end, ROW] - row, points[end, COLUMN] - column
    max_squared_deviation = tolerance**2 * (dy**2 + dx**2)
    for index in range(start + 1, end):
        # Deviations are cross products: signed distances times the chord length.
        deviation = (points[index, ROW] - row) * dx - (points[index, COLUMN] - column) * dy
        midpoint_deviation = (edges[index, ROW] - row) * dx - (edges[index, COLUMN] - column) * dy
        gradient = edges[index, NORMAL_DY] * dx - edges[index, NORMAL_DX] * dy
        lower_deviation = midpoint_deviation + gradient * (edges[index, SHIFT_LOWER] - 1e-6)
        upper_deviation = midpoint_deviation + gradient * (edges[index, SHIFT_UPPER] + 1e-6)
        if deviation**2 > max_squared_deviation or lower_deviation * upper_deviation >= 0:
            return False
    return True


@jit_helper
def _restore_area(edges: np.ndarray, points: np.ndarray, vertices: list[int]) -> None:
    """Shift the points at `vertices` along their normals to restore the area that the chords cut off."""
    chord_count = len(vertices) - 1
    area_errors = np.empty(chord_count)
    for chord in range(chord_count):
        area_errors[chord] = _compute_area_error(edges, points, vertices[chord], vertices[chord + 1])
    area_deficit = area_errors[0] / 2
    for vertex in range(1, chord_count):
        previous_index, index, next_index = vertices[vertex - 1], vertices[vertex], vertices[vertex + 1]
        is_last = vertex == chord_count - 1
        area_deficit += area_errors[vertex - 1] / 2 + area_errors[vertex] / (1 if is_last else 2)
        dy = points[next_index, ROW] - points[previous_index, ROW]
        dx = points[next_index, COLUMN] - points[previous_index, COLUMN]
        area_gradient = edges[index, NORMAL_DY] * dx - edges[index, NORMAL_DX] * dy
        if abs(area_gradient) < 1e-6:
            continue
        row, column = points[index, ROW], points[index, COLUMN]
        shift = row - edges[index, ROW] + column - edges[index, COLUMN]
        for fraction in (1.0, 0.5, 0.25):
            _set_point(edges, points, index, shift + fraction * area_deficit / area_gradient)
            is_incoming_valid = _is_valid_chord(edges, points, previous_index, index, np.inf)
            if is_incoming_valid and _is_valid_chord(edges, points, index, next_index, np.inf):
                area_deficit -= area_gradient * (points[index, ROW] - row + points[index, COLUMN] - column)
                break
            points[index, ROW], points[index, COLUMN] = row, column


@jit_inline
def _compute_area_error(edges: np.ndarray, points: np.ndarray, start: int, end: int) -> float:
    """Return twice the signed area between the chord from `start` to `end` and the pixel boundary."""
    total = previous_dy = previous_dx = 0.0
    for index in range(start, end + 1):
        dy, dx = edges[index, ROW] - points[start, ROW], edges[index, COLUMN] - points[start, COLUMN]
        total += previous_dy * dx - previous_dx * dy
        if index > start:  # Between two perpendicular edges, the boundary passes through a pixel corner.
            total += (dy - previous_dy) * (dx - previous_dx) * (-1 if edges[index - 1, NORMAL_DY] else 1)
        previous_dy, previous_dx = dy, dx
    dy, dx = points[end, ROW] - points[start, ROW], points[end, COLUMN] - points[start, COLUMN]
    return total + previous_dy * dx - previous_dx * dy
