"""Reader for the vertices of a PLY file. Later elements, such as faces, are not parsed.

trimesh rejects valid files with lists of varying length, and plyfile's license is incompatible.
"""

import struct
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from fieldpheno.ears.clouds.cloud import Columns

PLY_DTYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
"""The original type names. Others, such as `float32`, are NumPy's."""
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    """The type of the length prefix, if the property is a list."""


@dataclass
class _Element:
    name: str
    row_count: int
    properties: list[_Property] = field(default_factory=list)


def read_ply(path: Path) -> Columns:
    """Return the scalar properties of the vertices in `path`, or raise `ValueError`."""
    with path.open("rb") as file:
        is_ascii, elements = _read_header(file)
        for element in elements:
            try:
                columns = (_read_ascii_element if is_ascii else _read_binary_element)(file, element)
                if element is elements[-1] and file.read().strip(b" \t\r\n\0\x1a"):
                    raise ValueError("data follows the last row")
            except (ValueError, struct.error) as error:
                raise ValueError(
                    f"it does not contain the {element.row_count:,} points that its header declares"
                ) from error
            if element.name == "vertex":
                return columns
    raise ValueError("it has no vertex element")


def _read_header(file: BinaryIO) -> tuple[bool, list[_Element]]:
    """Return whether the data is ASCII, and the elements. `file` is left at the start of the data."""
    if b"ply" not in file.readline(16).lower():
        raise ValueError("it has no PLY header")
    file_format, elements = "ascii", list[_Element]()

    def parse_dtype(name: str) -> np.dtype:
        return np.dtype(_BYTE_ORDERS[file_format] + np.dtype(PLY_DTYPES.get(name, name)).char)

    for line in file:
        match line.decode(errors="replace").split():
            case ["format", name, *_]:
                file_format = name
            case ["element", name, row_count]:
                elements.append(_Element(name, int(row_count)))
            case ["property", "list", length_type, item_type, name]:
                elements[-1].properties.append(
                    _Property(name, parse_dtype(item_type), parse_dtype(length_type))
                )
            case ["property", value_type, *words]:
                elements[-1].properties.append(_Property(" ".join(words), parse_dtype(value_type), None))
            case ["end_header"]:
                return file_format == "ascii", elements
    raise ValueError("its header has no end_header line")


def _read_binary_element(file: BinaryIO, element: _Element) -> Columns:
    start = file.tell()
    columns, byte_count = _parse_rows(file.read(), element.row_count, element.properties)
    file.seek(start + byte_count)
    return {name: column.astype(column.dtype.newbyteorder("=")) for name, column in columns.items()}


def _read_ascii_element(file: BinaryIO, element: _Element) -> Columns:
    """Parse the element's lines into float64 values, and then read those like binary data."""
    lines = (line for line in file if line.strip())
    text = b"".join(islice(lines, element.row_count if element.properties else 0))
    values = np.fromstring(text.replace(b",", b"."), sep=" ")
    float_properties = [
        _Property(name, values.dtype, None if length_dtype is None else values.dtype)
        for name, _, length_dtype in element.properties
    ]
    columns, byte_count = _parse_rows(values.tobytes(), element.row_count, float_properties)
    if byte_count != values.nbytes:
        raise ValueError("a row has too many values")
    return {name: columns[name].astype(dtype) for name, dtype, _ in element.properties if name in columns}


def _parse_rows(data: bytes, row_count: int, properties: list[_Property]) -> tuple[Columns, int]:
    """Return the scalar columns of the first `row_count` rows in `data`, and the size of those rows."""
    row_dtype = np.dtype([(name, dtype) for name, dtype, length_dtype in properties if length_dtype is None])
    byte_count = row_count * row_dtype.itemsize
    if any(length_dtype is not None for _, _, length_dtype in properties):
        data, byte_count = _remove_lists(data, row_count, properties)
    if not row_dtype.names:
        return {}, byte_count
    rows = np.frombuffer(data, row_dtype, row_count)
    return {name: rows[name] for name in row_dtype.names}, byte_count


def _remove_lists(data: bytes, row_count: int, properties: list[_Property]) -> tuple[bytes, int]:
    """Return the first `row_count` rows of `data` without their lists, and their size with them."""
    lists, scalar_size = [], 0
    for _, dtype, length_dtype in properties:
        if length_dtype is None:
            scalar_size += dtype.itemsize
        else:
            prefix = struct.Struct(length_dtype.byteorder.replace("|", "=") + length_dtype.char)
            lists.append((scalar_size, prefix, dtype.itemsize))
            scalar_size = 0
    scalars, position = bytearray(), 0
    for _ in range(row_count):
        for preceding_size, prefix, item_size in lists:
            scalars += data[position : (position := position + preceding_size)]
            position += prefix.size + abs(int(prefix.unpack_from(data, position)[0])) * item_size
        scalars += data[position : (position := position + scalar_size)]
    return bytes(scalars), position
