import struct

import numpy as np
import pytest

from fieldpheno.ears.clouds.reader import read_cloud
from fieldpheno.errors import CloudError

POINTS = np.array([[1.5, -2.25, 3], [4, 5.5, -6.125], [7.75, 8, 9.5]])
FORMATS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
VERTEX = "element vertex 3\nproperty float x\nproperty float32 y\nproperty double z\nproperty uchar red\n"
FACE = "element face 2\nproperty list uchar int vertex_indices\n"
VERTEX_ROWS = [("ffdB", *point, 200) for point in POINTS]
FACE_ROWS = [("B3i", 3, 0, 1, 2), ("B4i", 4, 0, 1, 2, 0)]
LAYOUTS = {
    "latin-1 comment": ("comment Höhe\n" + VERTEX, VERTEX_ROWS),
    "PCL": (VERTEX + "element face 0\nelement camera 1\nproperty float view_px\n", [*VERTEX_ROWS, ("f", 0)]),
    "mixed faces": (VERTEX + FACE, VERTEX_ROWS + FACE_ROWS),
    "faces first": ("element edge 0\n" + FACE + VERTEX, FACE_ROWS + VERTEX_ROWS),
    "vertex lists": (
        VERTEX.replace("property double", "property list ushort int views\nproperty double"),
        [(f"ffH{size}idB", x, y, size, *range(size), z, 200) for size, (x, y, z) in enumerate(POINTS)],
    ),
}


def save_ply(directory, file_format, header, rows):
    """Write `rows`, each a `struct` format followed by its values, with CRLF and a final newline."""
    byte_order = FORMATS[file_format]
    body = b"".join(
        struct.pack(byte_order + types, *values)
        if byte_order
        else f"{' '.join(map(str, values))}\r\n".encode()
        for types, *values in rows
    )
    header = f"ply\nformat {file_format} 1.0\n{header}end_header\n".replace("\n", "\r\n")
    (directory / "scan.ply").write_bytes(header.encode("latin-1") + body + b"\n")
    return directory / "scan.ply"


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_yields_the_same_vertices(tmp_path, file_format, layout):
    cloud = read_cloud(save_ply(tmp_path, file_format, *LAYOUTS[layout]))
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert list(cloud.fields) == ["red"]
    np.testing.assert_array_equal(cloud.fields["red"], np.full(3, 200, np.uint8), strict=True)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("layout", ["latin-1 comment", "vertex lists"])
@pytest.mark.parametrize("declared_count", [2, 4, 10**12])
def test_wrong_vertex_count_is_rejected(tmp_path, file_format, layout, declared_count):
    header, rows = LAYOUTS[layout]
    with pytest.raises(CloudError, match=f"{declared_count:,} points that its header declares"):
        read_cloud(
            save_ply(tmp_path, file_format, header.replace("vertex 3", f"vertex {declared_count}"), rows)
        )
