"""Inward buffering of plots, by one distance or by one for each axis."""

import re

import numpy as np
import shapely

from fieldpheno.errors import ConfigError

_STRETCH_FACTOR = 1e5
"""Stretching one axis by this factor makes the effect of a buffer on that axis negligible."""
_MAX_SQUARE_ASPECT_RATIO = 1.02


def parse_buffer(value: float | tuple[float, float] | str) -> float | tuple[float, float]:
    """Return the option `plot_buffer`, which may be the text `M` or `ALONG,ACROSS`, as one or two numbers."""
    if isinstance(value, str) and re.fullmatch(r"-?0,0*[1-9]\d*", value.strip()):
        raise ConfigError(
            f"--plot-buffer {value} could be one distance or two. Use decimal points, as in 0.2 or 0.0,0.2."
        )
    try:
        distances = np.array(re.split("[,;]", value) if isinstance(value, str) else value, float, ndmin=1)
    except TypeError, ValueError:
        distances = np.array([np.nan])
    if distances.shape not in ((1,), (2,)) or not np.isfinite(distances).all():
        raise ConfigError(f"--plot-buffer {value} is invalid. Specify meters, as in 0.2 or 0.5,0.1.")
    return float(distances[0]) if len(distances) == 1 else (float(distances[0]), float(distances[1]))


def buffer_plots(shapes: np.ndarray, inward_m: float | tuple[float, float]) -> np.ndarray:
    """Shrink `shapes`, which are in meters, by one distance or by (along, across) their long axes."""
    along_m, across_m = np.broadcast_to(inward_m, 2)
    if along_m == across_m:
        return shapely.buffer(shapes, -along_m, quad_segs=32, join_style="mitre") if along_m else shapes
    shapes, has_area = shapes.copy(), shapely.area(shapes) > 0
    if has_area.any():
        axes = _compute_long_axes(shapes[has_area])
        shapes[has_area] = _buffer_axis(_buffer_axis(shapes[has_area], axes, along_m), 1j * axes, across_m)
    return shapes


def _compute_long_axes(shapes: np.ndarray) -> np.ndarray:
    """Return the direction of each shape's long axis, as a complex number of modulus 1."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapes)).reshape(-1, 5, 2) @ [1, 1j]
    sides = np.diff(corners[:, :3])
    lengths = np.abs(sides)
    directions = sides / lengths
    # Rounding must not decide the axis of square plots: all follow the first plot's more northerly side.
    reference = directions[0, np.abs(directions[0].imag).argmax()]
    is_square = lengths.max(axis=1) < _MAX_SQUARE_ASPECT_RATIO * lengths.min(axis=1)
    scores = np.where(is_square[:, None], np.abs((directions / reference).real), lengths)
    return directions[np.arange(len(shapes)), scores.argmax(axis=1)]


def _buffer_axis(shapes: np.ndarray, axes: np.ndarray, inward_m: float) -> np.ndarray:
    if not inward_m:
        return shapes
    points, indices = shapely.get_coordinates(shapes, return_index=True)
    aligned = points @ [1, 1j] / axes[indices]
    stretched = shapely.set_coordinates(shapes.copy(), np.c_[aligned.real, aligned.imag * _STRETCH_FACTOR])
    buffered = shapely.buffer(stretched, -inward_m, quad_segs=1)
    points, indices = shapely.get_coordinates(buffered, return_index=True)
    restored = points @ [1, 1j / _STRETCH_FACTOR] * axes[indices]
    return shapely.set_coordinates(buffered, np.c_[restored.real, restored.imag])
