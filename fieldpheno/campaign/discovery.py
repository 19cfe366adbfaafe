"""Discovery of the rasters in a directory, and matching of elevation models to mosaics."""

import os
import re
from functools import lru_cache
from pathlib import Path

from fieldpheno.common.dates import find_dated_name, parse_dates, parse_days_after_planting
from fieldpheno.common.strings import format_truncated_list
from fieldpheno.errors import CampaignError, MosaicError
from fieldpheno.mosaic.gdal_io import open_raster

_RASTER_SUFFIXES = {".tif", ".tiff", ".vrt"}
_WORLD_FILE_SUFFIXES = {".jpg": ".jgw", ".jpeg": ".jgw", ".png": ".pgw"}
_ELEVATION_TYPE_PATTERNS = {
    "dtm": "dtm|terrain",
    "dsm": "dsm|surface",
    "dem": "(?<![a-z])(dems?|elevation)(?![a-z])",
}
_PRODUCT_NAME_PATTERN = re.compile(
    r"(?:ortho(?:photo)?|mosaic|d[set]m|terrain|surface|elevation)s?"
    r"|rgba?|odm|transparent|group\d|\d+bands?|multispectral"
)


def find_rasters(directory: Path) -> list[Path]:
    """Return the rasters in `directory` recursively, without hidden files, workspaces and Pix4D's tiles."""

    def is_selected(path: Path) -> bool:
        suffix, parts = path.suffix.lower(), path.relative_to(directory).parts
        if any(part.startswith(".") or part.endswith(".work") or part == "tiles" for part in parts):
            return False
        if world_suffix := _WORLD_FILE_SUFFIXES.get(suffix):
            return path.with_suffix(world_suffix).exists() or path.with_suffix(".wld").exists()
        return suffix in _RASTER_SUFFIXES and not path.is_dir()

    return sorted(filter(is_selected, directory.rglob("*")))


def find_sibling_rasters(ortho: Path) -> list[Path]:
    """Return the rasters in the directory of `ortho`, and in its child and sibling elevation directories."""
    ortho_directory = ortho.absolute().parent
    own_directories = [ortho.absolute()] if ortho.is_dir() else []
    elevation_directories = [
        child
        for parent in (ortho_directory, ortho_directory.parent)
        for child in parent.glob("*/")
        if _parse_elevation_type(child.name)
    ]
    return sorted(
        {
            path
            for directory in (*own_directories, ortho_directory, *elevation_directories)
            for path in directory.glob("*")
            if path.suffix.lower() in _RASTER_SUFFIXES
        }
    )


def detect_elevation_type(path: Path) -> str | None:
    """Return "dsm", "dtm" or "dem" if `path` or its directory is named so and it has at most two bands."""
    elevation_type = _parse_elevation_type(path.stem) or _parse_elevation_type(path.parent.name)
    return elevation_type if elevation_type and count_bands(path) <= 2 else None


def find_matching_elevation(ortho: Path, candidates: list[Path], root: Path) -> Path | None:
    """Return the one of `candidates` whose path under `root` has the name, or else the date, of `ortho`."""
    ortho_stem = to_relative_stem(ortho, root)
    stems = {path: to_relative_stem(path, root) for path in candidates}
    fallback = parse_flight_time if parse_flight_time(ortho_stem) is not None else _tokenize_numbered_name
    for make_key in (_tokenize_path, fallback):
        key = make_key(ortho_stem)
        if key is not None and (matches := [path for path in candidates if make_key(stems[path]) == key]):
            # Two flights on one day are distinguished by the number of tokens in common.
            ortho_tokens = set(_tokenize_path(ortho_stem))
            counts = [len(ortho_tokens.intersection(_tokenize_path(stems[path]))) for path in matches]
            matches = [path for path, count in zip(matches, counts, strict=True) if count == max(counts)]
            if len(matches) > 1:
                raise CampaignError(
                    f"{format_truncated_list(matches)} all match {ortho.name}. "
                    "Set the flight's `dsm` or `dtm` in a YAML file."
                )
            return matches[0]
    return None


@lru_cache(4096)
def find_dated_component(path: Path, root: Path) -> str:
    """Return the last component of `path` below `root` that has a date or days after planting, or ""."""
    return find_dated_name(reversed(to_relative_stem(path, root).parts))


def to_relative_stem(path: Path, root: Path) -> Path:
    """Return `path` without its raster suffix, and without the leading components that `root` shares."""
    path = path.with_suffix("") if path.suffix.lower() in {*_RASTER_SUFFIXES, *_WORLD_FILE_SUFFIXES} else path
    path, root = (Path(os.path.normpath(item.absolute())) for item in (path, root))
    ancestor = next((parent for parent in (root, *root.parents) if path.is_relative_to(parent)), path.anchor)
    return path.relative_to(ancestor)


@lru_cache(4096)
def parse_flight_time(path: Path) -> object:
    """Return the candidate dates in `path`, else its days after planting, else None."""
    name = find_dated_component(path, Path())
    return parse_dates(name) or parse_days_after_planting(name)


def _tokenize_numbered_name(path: Path) -> list[str] | None:
    """Return the tokens of the last component of `path`, or None if none of them is a number."""
    tokens = _tokenize_path(Path(path.name))
    return tokens if any(map(str.isdigit, tokens)) else None


def _tokenize_path(path: Path) -> list[str]:
    """Return the words and numbers in `path`, without product names such as "ortho" and "dsm"."""
    return re.findall(r"\d+|[^\W\d_]+", _PRODUCT_NAME_PATTERN.sub(" ", str(path).lower()))


def _parse_elevation_type(name: str) -> str | None:
    for elevation_type, pattern in _ELEVATION_TYPE_PATTERNS.items():
        if re.search(pattern, name.lower()):
            return elevation_type
    return None


def count_bands(path: Path) -> int:
    """Return the number of bands in `path`: 3 for a palette image, and 0 for an unreadable file."""
    try:
        with open_raster(path) as dataset:
            has_palette = dataset.colorinterp[:1] and dataset.colorinterp[0].name == "palette"
            return 3 if has_palette else dataset.count
    except MosaicError:
        return 0
