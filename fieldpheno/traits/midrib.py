"""Measurement of a leaf's length, width and direction along its midrib.

The midrib is modeled as the circular arc that best bisects the leaf. Each iteration straightens the outline
along the current arc, and corrects the arc's offset, heading and curvature from the midpoints of the
cross-sections. Points are complex numbers, row + column * 1j, relative to the plant center.
"""

from math import atan2, cos, hypot, sin
from typing import NamedTuple

import numpy as np

from fieldpheno.common.jit import jit_helper, jit_kernel
from fieldpheno.vectorization.polygons import RaggedPolygons

_SECTION_COUNT = 24
_MAX_ITERATIONS = 10
_MAX_ARC_ANGLE = np.radians(250)
_ROUND_ASPECT_RATIO = 0.6
"""The ratio of width to length above which a leaf's shape no longer determines its midrib."""
_MIN_PART_FRACTION = 0.1
"""Parts with less than this fraction of the area of the leaf's largest part are ignored."""
_MAX_SEGMENT_PX = 6.0
"""Outline segments are subdivided to this length, because straightening maps lines to curves."""


class Midribs(NamedTuple):
    lengths_px: np.ndarray
    widths_px: np.ndarray
    chords: np.ndarray
    """The (row, column) vector from base to tip."""


def measure_midribs(polygons: RaggedPolygons, plant_centers: np.ndarray) -> Midribs:
    """Measure the first `len(plant_centers)` regions of `polygons`, given the plant center of each."""
    shells = polygons.part_starts[:-1]
    shell_spans = np.column_stack([polygons.ring_starts[shells], polygons.ring_starts[shells + 1]])
    measurements = _measure_leaves(
        polygons.points,
        shell_spans,
        polygons.ring_areas[shells],
        polygons.region_starts,
        plant_centers.astype(float),
    )
    return Midribs(measurements[:, 0], measurements[:, 1], measurements[:, 2:])


@jit_kernel
def _measure_leaves(
    points: np.ndarray, spans: np.ndarray, areas: np.ndarray, leaf_starts: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return one row of (length, width, chord dy, chord dx) per leaf."""
    measurements = np.empty((len(centers), 4))
    for leaf in range(len(centers)):
        parts = range(leaf_starts[leaf], leaf_starts[leaf + 1])
        max_area = _find_maximum(areas[parts.start : parts.stop])
        center = complex(centers[leaf, 0], centers[leaf, 1])
        outline = [0j for _ in range(0)]
        is_connected = [False for _ in range(0)]
        for part in parts:
            if areas[part] < _MIN_PART_FRACTION * max_area:
                continue
            for index in range(spans[part, 0], spans[part, 1]):
                point = complex(points[index, 0], points[index, 1]) - center
                has_previous = index > spans[part, 0]
                step_count = 1 + int(abs(point - outline[-1]) / _MAX_SEGMENT_PX) if has_previous else 1
                for remaining in range(step_count, 0, -1):
                    outline.append(
                        outline[-1] + (point - outline[-1]) / remaining if remaining > 1 else point
                    )
                    is_connected.append(has_previous)
        length, width, chord = _measure_leaf(outline, is_connected)
        for column, value in enumerate((length, width, chord.real, chord.imag)):
            measurements[leaf, column] = value
    return measurements


@jit_helper
def _measure_leaf(outline: list[complex], is_connected: list[bool]) -> tuple[float, float, complex]:
    """Return a leaf's length, width and chord. `is_connected[i]` is true if a segment ends at point i."""
    # Initialize with the principal axis about the plant center, which is also defined for a round leaf.
    origin = second_moment = 0j
    perimeter = 0.0
    for index in range(1, len(outline)):
        weight = is_connected[index] * abs(outline[index] - outline[index - 1])
        midpoint = (outline[index] + outline[index - 1]) / 2
        origin += weight * midpoint
        second_moment += weight * midpoint**2
        perimeter += weight
    origin /= perimeter
    heading, curvature = atan2(second_moment.imag, second_moment.real) / 2, 0.0

    straightened = np.empty(len(outline), np.complex128)
    widths, moments = np.empty(_SECTION_COUNT), np.empty(_SECTION_COUNT)
    for remaining_iterations in range(_MAX_ITERATIONS - 1, -1, -1):
        direction = complex(cos(heading), sin(heading))
        arc_start, arc_end = _straighten_outline(outline, origin, direction, curvature, straightened)
        # Such an angle means that the leaf encloses the arc's center, not that it is curved.
        if abs(curvature) * (arc_end - arc_start) > _MAX_ARC_ANGLE:
            curvature = 0.0
            arc_start, arc_end = _straighten_outline(outline, origin, direction, curvature, straightened)
        half_length, arc_midpoint = (arc_end - arc_start) / 2, (arc_start + arc_end) / 2
        spacing = 2 * half_length / _SECTION_COUNT
        _measure_cross_sections(straightened, is_connected, arc_start, spacing, widths, moments)
        plant_center = _to_arc_coordinates(-origin * direction.conjugate(), curvature) - arc_midpoint
        offset, slope, bend = _fit_parabola(
            widths,
            moments,
            half_length,
            plant_center / half_length,
            curvature * half_length / 2,
        )
        if not remaining_iterations or abs(slope) + abs(bend) < 0.01:
            break
        origin += direction * _from_arc_coordinates(complex(arc_midpoint, offset * half_length), curvature)
        heading += curvature * arc_midpoint + np.arctan(slope)
        max_curvature = min(2 / half_length, 1 / max(_find_maximum(widths), 1.0))
        curvature = min(max(curvature + 2 * bend / half_length, -max_curvature), max_curvature)

    start = origin + direction * _from_arc_coordinates(arc_start + 0j, curvature)
    end = origin + direction * _from_arc_coordinates(arc_end + 0j, curvature)
    # Average three sections, because pixel noise biases the maximum of single sections upward.
    width = 1.0
    for section in range(1, _SECTION_COUNT - 1):
        width = max(width, (widths[section - 1] + 2 * widths[section] + widths[section + 1]) / 4)
    return arc_end - arc_start, width, end - start if abs(start) <= abs(end) else start - end


@jit_helper
def _find_maximum(values: np.ndarray) -> float:
    """Loading a kernel that calls `values.max()` would import SciPy."""
    maximum = values[0]
    for value in values:
        maximum = max(maximum, value)
    return maximum


@jit_helper
def _straighten_outline(
    outline: list[complex], origin: complex, direction: complex, curvature: float, straightened: np.ndarray
) -> tuple[float, float]:
    """Fill `straightened` with `outline` in arc coordinates, and return its range along the arc."""
    arc_start, arc_end = np.inf, -np.inf
    for index, point in enumerate(outline):
        straightened[index] = _to_arc_coordinates((point - origin) * direction.conjugate(), curvature)
        arc_start, arc_end = min(arc_start, straightened[index].real), max(arc_end, straightened[index].real)
    return arc_start, arc_end


@jit_helper
def _to_arc_coordinates(point: complex, curvature: float) -> complex:
    """Return the arc length and lateral offset of `point`, for an arc tangent to the real axis at 0."""
    if abs(curvature) < 1e-9:
        return point
    tangential, radial = curvature * point.real, 1 - curvature * point.imag
    return complex(atan2(tangential, radial) / curvature, (1 - hypot(tangential, radial)) / curvature)


@jit_helper
def _from_arc_coordinates(point: complex, curvature: float) -> complex:
    """Invert `_to_arc_coordinates`."""
    if abs(curvature) < 1e-9:
        return point
    angle, radius = curvature * point.real, 1 / curvature - point.imag
    return complex(radius * sin(angle), 1 / curvature - radius * cos(angle))


@jit_helper
def _measure_cross_sections(
    straightened: np.ndarray,
    is_connected: list[bool],
    arc_start: float,
    spacing: float,
    widths: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill in each section's width and first moment (its width times the offset of its midpoint)."""
    for section in range(_SECTION_COUNT):
        widths[section] = moments[section] = 0
    for index in range(1, len(straightened)):
        if not is_connected[index]:
            continue
        a, b = straightened[index - 1], straightened[index]
        start, end = (a.real - arc_start) / spacing - 0.5, (b.real - arc_start) / spacing - 0.5
        sign = 1 if end < start else -1
        for section in range(int(np.ceil(min(start, end))), int(np.ceil(max(start, end)))):
            offset = a.imag + (b.imag - a.imag) * (section - start) / (end - start)
            widths[section] += sign * offset
            moments[section] += sign * offset**2 / 2


@jit_helper
def _fit_parabola(
    widths: np.ndarray, moments: np.ndarray, half_length: float, plant_center: complex, current_bend: float
) -> tuple[float, float, float]:
    """Return the offset, slope and bend (x**2 coefficient) of a parabola fitted to the section midpoints.

    The unit is `half_length`, so x spans -1 to 1. `current_bend` is the bend that straightening removed.
    The rounder the leaf, the more the fit is regularized toward a straight line through `plant_center`.
    """
    power_sums, moment_sums = np.zeros(5), np.zeros(3)
    for section in range(1, _SECTION_COUNT - 1):  # The outermost sections may only intersect a corner.
        x = (2 * section + 1) / _SECTION_COUNT - 1
        term = 1.0 if widths[section] > 0 else 0.0  # Parts scattered around the arc's center give widths < 0.
        for power in range(5):
            power_sums[power] += widths[section] / half_length * term
            if power < 3:
                moment_sums[power] += moments[section] / half_length**2 * term
            term *= x
    area = power_sums[0] + 1e-9
    roundness = (min(_find_maximum(widths) / half_length / 2, 1.0) / _ROUND_ASPECT_RATIO) ** 10 + 1e-4
    center_weight = area * roundness / (1 + plant_center.real**2)

    # The normal equations: [[a, b, c], [b, d, e], [c, e, f]] @ [offset, slope, bend] = [p, q, r].
    a, b, c = area, power_sums[1], power_sums[2]
    d = power_sums[2] + center_weight * plant_center.real**2 + 1e-4 * area
    e, f = power_sums[3], power_sums[4] + area * roundness
    p, q = moment_sums[0], moment_sums[1] + center_weight * plant_center.real * plant_center.imag
    r = moment_sums[2] - area * roundness * current_bend
    # Eliminate the offset, then solve for the slope and the bend.
    d, e, f, q, r = d - b * b / a, e - b * c / a, f - c * c / a, q - b * p / a, r - c * p / a
    determinant = d * f - e * e
    slope, bend = (q * f - r * e) / determinant, (r * d - q * e) / determinant
    return (p - b * slope - c * bend) / a, slope, bend
