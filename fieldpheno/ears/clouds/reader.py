"""Point cloud readers for all supported formats."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from fieldpheno.ears.clouds.cloud import Cloud, Columns
from fieldpheno.ears.clouds.ply import read_ply
from fieldpheno.errors import CloudError

_IGNORED_FILE_PATTERN = re.compile(r"(ears|clouds)\.csv|(readme|cameras|images|.*_list)\.txt", re.IGNORECASE)
"""Files commonly stored with clouds: our tables, notes, other COLMAP files, and lists of HDF5 files."""


def read_cloud(path: Path) -> Cloud:
    if path.suffix.lower() not in READERS:
        raise CloudError(f"{path} is not in a known format. Save it as one of: {', '.join(READERS)}.")
    with translate_read_errors(path):
        columns = READERS[path.suffix.lower()](path)
        if missing_axes := [axis for axis in "xyz" if axis not in columns]:
            raise ValueError(f"it has no field {missing_axes[0]}")
        points = np.column_stack([columns.pop(axis).astype(float) for axis in "xyz"])
    return Cloud(str(path), points, columns)


def list_cloud_files(paths: Iterable[str | Path], suffixes: Iterable[str]) -> list[Path]:
    """Return the distinct files of `paths`, expanding each directory to its files with one of `suffixes`."""
    files: list[Path] = []
    for path in map(Path, paths):
        children = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in suffixes]
        children = [file for file in children if not _IGNORED_FILE_PATTERN.fullmatch(file.name)]
        if path.is_dir() and not children:
            raise CloudError(
                f"{path} contains no point cloud. Specify files that end in {', '.join(suffixes)}."
            )
        files += children or [path]
    return list({file.resolve(): file for file in files}.values())


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Check that `path` is a non-empty file, and convert any exception in the block to `CloudError`."""
    if not path.is_file():
        raise CloudError(f"There is no file {path}. Check the path.")
    if not path.stat().st_size:
        raise CloudError(f"{path} is empty. Export it again.")
    try:
        yield
    except UnicodeDecodeError as error:
        raise CloudError(
            f"{path} is damaged, or its text is in an unknown encoding. Export it again."
        ) from error
    # The parsing libraries raise arbitrary exception types on a damaged file.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise CloudError(f"{path} cannot be read as a point cloud ({cause}). Export it again.") from error


def _read_pcd(path: Path) -> Columns:
    from pypcd4 import Encoding, MetaData, PointCloud

    with path.open("rb") as file:
        lines = [file.readline().decode()]
        while lines[-1] and not lines[-1].startswith("DATA"):
            lines.append(file.readline().decode())
        header = MetaData.parse_header(lines)
        if header.data == Encoding.ASCII and header.points:
            # pypcd4 rejects an integer that is written as 1.0, and trailing whitespace.
            rows = unstructured_to_structured(np.loadtxt(file, ndmin=2), header.build_dtype())
        else:
            rows = PointCloud.from_path(path).pc_data
    _check_point_count({"x": rows}, header.points)
    if header.height > 1:
        # An organized cloud from a depth camera, in which NaN marks a pixel without a point.
        rows = rows[~np.isnan(rows["z"])]
    columns = {name: rows[name] for name in rows.dtype.names or () if not name.startswith("#")}
    for name in {"rgb", "rgba"} & set(columns):
        blue, green, red, _ = columns.pop(name).copy().view(np.uint8).reshape(-1, 4).T
        columns |= {"red": red, "green": green, "blue": blue}
    return columns


def _read_las(path: Path) -> Columns:
    import laspy

    las = laspy.read(path)
    fields = {name: np.asarray(las[name]) for name in list(las.point_format.dimension_names)[3:]}
    # Every LAS file has about a dozen standard fields, even if they are unused.
    unused = {name for name in las.point_format.standard_dimension_names if not np.any(fields.get(name))}
    columns = {axis: np.asarray(las[axis]) for axis in "xyz"}
    _check_point_count(columns, las.header.point_count)
    return columns | {name: field for name, field in fields.items() if name not in unused and field.ndim == 1}


def _read_text(path: Path) -> Columns:
    from fieldpheno.ears.clouds.text import read_text

    return read_text(path)


def _check_point_count(columns: Columns, expected_count: int) -> None:
    if any(len(column) != expected_count for column in columns.values()):
        raise ValueError(f"it does not contain the {expected_count:,} points that its header declares")


READERS: dict[str, Callable[[Path], Columns]] = {
    ".ply": read_ply,
    ".pcd": _read_pcd,
    **dict.fromkeys((".las", ".laz"), _read_las),
    **dict.fromkeys((".txt", ".xyz", ".asc", ".csv", ".pts"), _read_text),
}
