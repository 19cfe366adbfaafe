import laspy
import numpy as np
import pytest
from pypcd4 import Encoding, PointCloud

from fieldpheno.ears.clouds.cloud import compute_upright_rotation
from fieldpheno.ears.clouds.reader import read_cloud
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.errors import CloudError, ConfigError

POINTS = np.array([[1.5, -2.25, 3], [4, 5.5, -6.125], [7.75, 8, 9.5]])
PLY = "ply\nformat ascii 1.0\nelement vertex 3\n"
PLY += "property float x\nproperty float y\nproperty float z\nend_header\n"
PCD = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
PCD += "WIDTH {}\nHEIGHT {}\nPOINTS {}\nDATA ascii\n"


def format_rows(pattern):
    return "".join(pattern.format(*point, n=number) + "\n" for number, point in enumerate(POINTS))


TEXT_FILES = {
    "plain.xyz": format_rows("{} {} {}"),
    "aligned.txt": format_rows("  {:8} {:8} {:8} "),
    "cloudcompare.asc": "//X,Y,Z,R,G,B\n3\n" + format_rows("{},{},{},10,20,30"),
    "counted.pts": "3\n" + format_rows("{}\t{}\t{}\t0"),
    "german.CSV": "\ufeffScan 4 1 2027;;\n;;\nX (mm);Y (mm);Z (mm)\n"
    + format_rows("{};{};{}\n;;").replace(".", ","),
    "commas.txt": format_rows("{} {} {}").replace(".", ","),
    "spaced.csv": "x, y, z\r\n" + format_rows("{}, {}, {}\r"),
    "reordered.csv": '"organ","z","x","y"\n' + format_rows("leaf,{2},{0},{1}"),
    "numbered.csv": format_rows("{n},{},{},{}"),
    "points3D.txt": "# 3D point list\n#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[]\n"
    + format_rows("7 {} {} {} 1 2 3 0.5 1 2 3 4")[:-1]
    + " 5 6 7 8\n",
    "commented.txt": "# x y z\n" + format_rows("{} {} {} # note\n#2 1 1"),
    "typographic.csv": format_rows("{},{},{}").replace("-", "\u2212"),
    "ascii.ply": PLY + format_rows("{} {} {}"),
    "organised.pcd": PCD.format(2, 2, 4) + "nan nan nan\n" + format_rows("{} {} {}"),
}
INVALID_FILES = {
    "empty.ply": ("", "is empty"),
    "blank.txt": ("\n\n", "contains no points"),
    "none.ply": (PLY.replace("3", "0"), "contains no points"),
    "short.ply": (PLY + "1 2 3\n", "header declares"),
    "short.pcd": (PCD.format(3, 1, 3) + "1 2 3\n", "header declares"),
    "nan.txt": ("1 2 3\nnan nan nan\n1 inf 3\n", "2 of 3 points .* point 2"),
    "word.csv": ("1,2,3\n4,5,6\n7,eight,9\n", "point 3"),
    "first.csv": ("x,y,z\nn/a,2,3\n4,5,6\n7,8,9\n", "point 1"),
    "spreadsheet.csv": ("x;y;z\n1,5;2;3\n#DIV/0!;5;6\n7,5;8;9\n", "x of point 2 is #DIV/0!"),
    "infinite.txt": ("1 2 3\n4 5 6\n7 8 1.#INF\n", "z of point 3"),
    "flat.txt": ("1 2\n3 4\n", "three numbers"),
    "words.laz": ("no cloud", "cannot be read"),
    "mesh.obj": ("v 1 2 3", "known format"),
}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_variants_yield_the_same_points(tmp_path, name):
    (tmp_path / name).write_bytes(TEXT_FILES[name].encode())
    np.testing.assert_array_equal(read_cloud(tmp_path / name).points, POINTS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_windows_encodings_are_decoded(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("x\ty\tz\tHöhe\n" + format_rows("{}\t{}\t{}\t1"), encoding)
    cloud = read_cloud(tmp_path / "a.txt")
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert list(cloud.fields) == ["höhe"]


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_cloud_error_names_file_and_cause(tmp_path, name):
    content, cause = INVALID_FILES[name]
    (tmp_path / name).write_text(content)
    with pytest.raises(CloudError, match=f"{name}.*{cause}"):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize("encoding", [Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_packed_pcd_colors_are_decoded(tmp_path, encoding):
    packed = np.full(3, 0x0A141E, np.uint32).view(np.float32)
    PointCloud.from_xyzrgb_points(np.column_stack([POINTS, packed])).save(tmp_path / "a.pcd", encoding)
    cloud = read_cloud(tmp_path / "a.pcd")
    np.testing.assert_array_equal(cloud.points, POINTS)
    assert [cloud.fields[name][0] for name in ("red", "green", "blue")] == [10, 20, 30]


def test_laz_to_ply_preserves_map_coordinates_and_fields(tmp_path):
    header = laspy.LasHeader(point_format=2)
    map_points = POINTS / 125 + (500_000, 5_600_000, 100)
    header.offsets, header.scales = map_points[0].round(), np.full(3, 0.001)
    las = laspy.LasData(header)
    las.x, las.y, las.z = map_points.T
    las.red, las.classification = [0, 32896, 65535], [0, 1, 1]
    las.write(tmp_path / "a.laz")
    cloud = read_cloud(tmp_path / "a.laz")
    write_ply(tmp_path / "a.ply", cloud.points, cloud.fields | {"leaf angle": np.arange(3)})
    reloaded = read_cloud(tmp_path / "a.ply")
    np.testing.assert_allclose(reloaded.points, map_points, rtol=0, atol=1e-6)
    assert {name: list(field) for name, field in reloaded.fields.items()} == {
        "classification": [0, 1, 1],
        "red": [0, 128, 255],
        "leaf_angle": [0, 1, 2],
    }


@pytest.mark.parametrize(
    ("name", "point_count", "field"),
    [
        ("03-08.ply", 179757, None),
        ("fused.ply", 924, "red"),
        ("9_maize_control_plant1_D08.pcd", 10000, "label"),
        ("autzen-bmx-cc.txt", 103, "m3c2 distance"),
        ("odm_georeferenced_model.laz", 48142, "red"),
    ],
)
def test_third_party_files_have_the_expected_points_and_fields(real_data, name, point_count, field):
    cloud = read_cloud(real_data / "clouds" / "formats" / name)
    assert len(cloud.points) == point_count
    assert field in cloud.fields if field else not cloud.fields


@pytest.mark.parametrize(
    ("up", "direction"),
    [("z", (0, 0, 1)), ("-z", (0, 0, -1)), ("-Y", (0, -1, 0)), ("3, 0, 4", (0.6, 0, 0.8))],
)
def test_up_direction_is_rotated_to_z_without_reflection(up, direction):
    np.testing.assert_allclose(direction @ compute_upright_rotation(up), (0, 0, 1), atol=1e-12)
    assert np.linalg.det(compute_upright_rotation(up)) == pytest.approx(1)


@pytest.mark.parametrize("up", ["w", "1,2", "0,0,0", "nan,0,1"])
def test_invalid_up_direction_is_rejected(up):
    with pytest.raises(ConfigError, match="Use x, y, z"):
        compute_upright_rotation(up)
