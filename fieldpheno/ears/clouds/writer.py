"""Binary PLY writer for arbitrary fields.

The libraries round coordinates to float32, which is too coarse for map coordinates.
"""

import re
from pathlib import Path

import numpy as np

from fieldpheno.common.files import write_atomically
from fieldpheno.ears.clouds.cloud import Columns
from fieldpheno.ears.clouds.ply import PLY_DTYPES

_COLOR_FIELDS = ("red", "green", "blue")
_PLY_TYPES = {dtype: name for name, dtype in PLY_DTYPES.items()}


def write_ply(path: Path, points: np.ndarray, fields: Columns) -> None:
    if np.array_equal(points.astype(np.float32), points):
        points = points.astype(np.float32)
    columns = dict(zip("xyz", points.T, strict=True))
    for name, field in (fields | _convert_colors(fields)).items():
        columns[re.sub(r"[^!-~]+", "_", name)] = field
    dtypes = {name: column.dtype.str[1:] for name, column in columns.items()}
    dtypes = {name: dtype if dtype in _PLY_TYPES else "f8" for name, dtype in dtypes.items()}
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {_PLY_TYPES[dtype]} {name}" for name, dtype in dtypes.items()),
        "end_header\n",
    ]
    record_dtype = np.dtype([(name, f"<{dtype}") for name, dtype in dtypes.items()])
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write("\n".join(header).encode())
        file.write(np.rec.fromarrays(list(columns.values()), record_dtype).data)


def _convert_colors(fields: Columns) -> Columns:
    """Return the color fields as uint8, as viewers expect. Text may range up to 1, and LAS up to 65,535."""
    colors = {
        name: fields[name] for name in _COLOR_FIELDS if name in fields and fields[name].dtype != np.uint8
    }
    if not colors or not all((color >= 0).all() for color in colors.values()):
        return {}
    max_value = max(color.max() for color in colors.values())
    scale = 255.0 if max_value <= 1 else 1.0 if max_value <= 255 else 255 / 65535
    return {name: (color * scale).round().clip(0, 255).astype(np.uint8) for name, color in colors.items()}
