"""Rasterization of leaves as curved, crinkled 3D surfaces."""

import math

import numpy as np
from numba import njit

from fieldpheno.simulation.canvas import Canvas
from fieldpheno.simulation.noise import sample_noise

LEAF = np.dtype(
    [
        # Lengths are in millimeters and angles in radians.
        ("x", "f4"),
        ("y", "f4"),
        ("z", "f4"),
        ("azimuth", "f4"),
        ("elevation", "f4"),
        ("length", "f4"),
        ("width", "f4"),
        ("petiole_fraction", "f4"),
        ("petiole_width", "f4"),
        # The blade outline: relative position of the maximum width, taper exponent, and lobes.
        ("widest_at", "f4"),
        ("taper", "f4"),
        ("lobe_depth", "f4"),
        ("lobe_count", "f4"),
        # The change in the midrib's pitch, heading and roll from base to tip.
        ("droop", "f4"),
        ("bend", "f4"),
        ("twist", "f4"),
        ("fold", "f4"),
        # The curl of the margins: positive is upward.
        ("curl", "f4"),
        # Margin wave amplitudes: billow has a wavelength near the blade width, ruffle a shorter one.
        ("billow", "f4"),
        ("ruffle", "f4"),
        ("crinkle", "f4"),
        ("crinkle_size", "f4"),
        ("color", "f4", 3),
        ("petiole_color", "f4", 3),
        ("veins", "f4"),
        ("gloss", "f4"),
        ("blemish", "f4"),
        ("phase", "f4"),
    ]
)

SAMPLES_PER_PIXEL = 1.7
LEAF_EDGE_SOIL_FRACTION = 0.33
"""The fraction of soil color blended into a leaf pixel for each 4-neighbor that is soil."""
WITHERED_COLOR = (0.30, 0.24, 0.07)


def concatenate_leaves(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate `LEAF` arrays as bytes, which avoids NumPy's slow comparison of their record types."""
    return np.frombuffer(bytearray().join(part.tobytes() for part in parts), LEAF)


@njit(cache=True, nogil=True, fastmath=True)
def draw_leaves(
    canvas: Canvas, leaves: np.ndarray, noise: np.ndarray, sun: tuple[float, float], lean: tuple[float, float]
) -> None:
    """Rasterize `leaves` into `canvas`. `sun` and `lean` are the shadow and image offsets per unit height."""
    for index, leaf in enumerate(leaves):
        points, colors = _build_surface(leaf, noise, canvas.gsd_mm / SAMPLES_PER_PIXEL)
        for along in range(len(points) - 1):
            _draw_chord(canvas, points, colors, along, index + 1, leaf.gloss, sun, lean)


@njit(cache=True, nogil=True, fastmath=True)
def _draw_chord(
    canvas: Canvas,
    points: np.ndarray,
    colors: np.ndarray,
    along: int,
    leaf_id: int,
    gloss: float,
    sun: tuple[float, float],
    lean: tuple[float, float],
) -> None:
    """Rasterize row `along` of a leaf's surface grid, from margin to margin."""
    row_count, column_count = canvas.height.shape
    for across in range(points.shape[1] - 1):
        x0, y0, z0 = points[along, across]
        x1, y1, z1 = points[along + 1, across + 1]
        # Subdivide where waves stretch the surface: the grid points alone would leave holes.
        sample_count = 1 + int(max(abs(x1 - x0), abs(y1 - y0), abs(z1 - z0)) / canvas.gsd_mm)
        for sample_index in range(sample_count):
            fraction = sample_index / sample_count
            z = z0 + fraction * (z1 - z0)
            x = (x0 + fraction * (x1 - x0) + z * lean[0] - canvas.left_mm) / canvas.gsd_mm
            y = (y0 + fraction * (y1 - y0) + z * lean[1] - canvas.top_mm) / canvas.gsd_mm
            shadow_x, shadow_y = x + z * sun[0] / canvas.gsd_mm, y + z * sun[1] / canvas.gsd_mm
            if 0 <= shadow_x < column_count and 0 <= shadow_y < row_count:
                ray = int(shadow_y), int(shadow_x)
                canvas.shadow_map[ray] = max(canvas.shadow_map[ray], z)
            if not (0 <= x < column_count and 0 <= y < row_count):
                continue
            row, column = int(y), int(x)
            # A depth bias of 5 mm against soil keeps clods from occluding seedlings.
            if z > canvas.height[row, column] - (5 if canvas.leaf[row, column] == 0 else 0):
                normal = _compute_normal(points, along, across)
                for axis in range(3):
                    canvas.albedo[row, column, axis] = colors[along, across, axis]
                    canvas.normal[row, column, axis] = normal[axis]
                canvas.height[row, column] = z
                canvas.gloss[row, column] = gloss
                canvas.leaf[row, column] = leaf_id


@njit(cache=True, nogil=True, fastmath=True)
def blend_leaf_edges(image: np.ndarray, leaf: np.ndarray) -> None:
    """Blend soil color into leaf edge pixels, since a leaf's label includes every pixel that it touches."""
    for row in range(1, len(leaf) - 1):
        for column in range(1, leaf.shape[1] - 1):
            if leaf[row, column]:
                for dy, dx in ((-1, 0), (0, -1), (0, 1), (1, 0)):
                    if not leaf[row + dy, column + dx]:
                        for band in range(3):
                            soil = image[row + dy, column + dx, band]
                            image[row, column, band] += LEAF_EDGE_SOIL_FRACTION * (
                                soil - image[row, column, band]
                            )


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _compute_normal(points: np.ndarray, along: int, across: int) -> tuple[float, float, float]:
    """Return the upward unit normal of the surface grid `points` at (`along`, `across`)."""
    x, y, z = points[along, across]
    ax, ay, az = points[along + 1, across]
    bx, by, bz = points[along, across + 1]
    ax, ay, az, bx, by, bz = ax - x, ay - y, az - z, bx - x, by - y, bz - z
    x, y, z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    scale = math.copysign(1 / (math.sqrt(x * x + y * y + z * z) + 1e-9), z)
    return x * scale, y * scale, z * scale


@njit(cache=True, nogil=True, fastmath=True)
def _compute_half_width(leaf: np.record, blade: float) -> float:
    """Return the half width at `blade`: 0 at the blade's base, 1 at its tip, negative on the petiole."""
    petiole_half_width = leaf.petiole_width / 2 * min(1.0, 1.05 - blade)
    if not 0 < blade < 1:
        return petiole_half_width
    outline = math.sin(math.pi * blade ** (math.log(0.5) / math.log(leaf.widest_at))) ** leaf.taper
    lobe_scale = 1 - leaf.lobe_depth * abs(math.sin(math.pi * leaf.lobe_count * blade))
    return max(petiole_half_width, leaf.width / 2 * outline * lobe_scale)


@njit(cache=True, nogil=True, fastmath=True)
def _build_surface(leaf: np.record, noise: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and colors of a grid over `leaf`, base to tip by margin to margin, `step` apart."""
    along_count, across_count = (
        int(leaf.length / step) + 3,
        int(max(leaf.width, leaf.petiole_width) / step) + 3,
    )
    points, colors = (
        np.empty((along_count, across_count, 3), np.float32),
        np.empty((along_count, across_count, 3), np.float32),
    )
    x, y, z, phase = leaf.x, leaf.y, leaf.z, leaf.phase
    stride, wave_count = leaf.length / (along_count - 1), 5 + leaf.length / 20
    for along in range(along_count):
        fraction = along / (along_count - 1)
        blade = (fraction - leaf.petiole_fraction) / (1 - leaf.petiole_fraction)
        heading = leaf.azimuth + leaf.bend * fraction + 0.07 * sample_noise(noise, phase, 2 * fraction)
        pitch = leaf.elevation - leaf.droop * fraction**1.5
        roll = leaf.twist * fraction
        cos_heading, sin_heading, cos_pitch, sin_pitch = (
            math.cos(heading),
            math.sin(heading),
            math.cos(pitch),
            math.sin(pitch),
        )
        x, y, z = (
            x + stride * cos_heading * cos_pitch,
            y + stride * sin_heading * cos_pitch,
            max(z + stride * sin_pitch, 3.0),
        )
        half_width, distance = _compute_half_width(leaf, blade), along * stride
        midrib_half_width = leaf.petiole_width * 0.4 * min(1.0, 1.1 - blade) + 1e-3
        ruffles = (
            sample_noise(noise, wave_count * blade, phase + 9),
            sample_noise(noise, wave_count * blade, phase + 19),
        )
        billows = sample_noise(noise, 3.5 * blade, phase + 29), sample_noise(noise, 3.5 * blade, phase + 39)
        cos_roll, sin_roll = math.cos(roll), math.sin(roll)
        for across in range(across_count):
            lateral = 2 * across / (across_count - 1) - 1
            edge = abs(lateral)
            ruffle, billow = (ruffles[0], billows[0]) if lateral < 0 else (ruffles[1], billows[1])
            offset = lateral * half_width * (1 + 0.45 * leaf.ruffle * ruffle + 0.35 * leaf.billow * billow)
            u, v = distance / leaf.crinkle_size + phase, offset / leaf.crinkle_size + phase
            coarse, fine = sample_noise(noise, 0.3 * u + 40, 0.3 * v), sample_noise(noise, u, v)
            vein_position = (
                (distance - 1.1 * abs(offset)) / (0.09 * leaf.length) + 0.25 * coarse + (lateral < 0) / 2
            )
            between_veins = abs(2 * (vein_position % 1) - 1)
            lamina = min(1.0, abs(offset) / (2 * midrib_half_width))
            relief = 0.16 * fine + 0.45 * coarse + 0.3 * between_veins * (2 - between_veins)
            lift = (
                leaf.fold * abs(offset) * (1 - 0.45 * edge)
                + leaf.ruffle
                * half_width
                * edge**3
                * 1.3
                * sample_noise(noise, wave_count * blade + lateral, phase + 3 * lateral)
                + leaf.crinkle * leaf.crinkle_size * lamina * relief
                + (leaf.curl * edge - leaf.billow * billow) * half_width * edge**2
            )
            offset *= 1 - 0.25 * min(abs(leaf.curl), 1.2) * edge**2
            offset, lift = offset * cos_roll - lift * sin_roll, offset * sin_roll + lift * cos_roll
            points[along, across, 0] = x - offset * sin_heading - lift * sin_pitch * cos_heading
            points[along, across, 1] = y + offset * cos_heading - lift * sin_pitch * sin_heading
            points[along, across, 2] = z + lift * cos_pitch

            vein = leaf.veins * max(1.6 - 2 * lamina, 0.5 * (1 - 7 * between_veins), 0.0)
            vein_weight = min(1.0, max(vein, 0.3 - 6 * blade))
            withered_weight = min(
                1.0, max(0.0, leaf.blemish * (fraction * edge + 0.4 * coarse + 0.15 * fine) - 0.3)
            )
            brightness = math.exp(0.1 * coarse + 0.05 * fine + 0.3 * leaf.crinkle * relief)
            for band in range(3):
                color = leaf.color[band] * brightness
                color += withered_weight * (WITHERED_COLOR[band] - color)
                colors[along, across, band] = color + vein_weight * (leaf.petiole_color[band] - color)
    return points, colors
