"""Selection of one mosaic per flight among the rasters that photogrammetry programs export."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import shapely

from fieldpheno.campaign import discovery
from fieldpheno.common.strings import format_truncated_list
from fieldpheno.errors import MosaicError
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import to_map_polygon
from fieldpheno.mosaic.bands import has_color_bands, parse_band_name
from fieldpheno.mosaic.metadata import Metadata
from fieldpheno.mosaic.reader import read_metadata

logger = logging.getLogger(__name__)

_BYPRODUCT_PATTERN = re.compile(
    r"(?<![a-z])(original|preview|thumb(nail)?s?|render|feathered|orthophoto.cut|submodels?|segment|report"
    r"|hillshade|indices|index.map|g?ndvi|ndre|o?savi|lci|d[set]m(?!.*/))(?![a-z])"
)
"""Intermediate files, previews and colored maps. One is a mosaic only if its flight has no other."""
_VARIANT_PATTERN = re.compile(r"transparent|noalpha|(?<![a-z])cog(?![a-z])|[\W_]")
_PIX4D_STAGES = ("3_dsm_ortho", "4_index")
_MAX_TILE_OVERLAP_FRACTION = 0.3

type MetadataReader = Callable[[Path], Metadata | None]


def select_mosaics(
    paths: Iterable[Path], root: Path, listed_paths: Collection[Path] = ()
) -> dict[Path, str | None]:
    """Return the mosaic files and directories among the rasters `paths`, each with its error, if any.

    An unreadable file counts as a mosaic, so that its error is reported. None of the resolved
    `listed_paths` is merged with other files.
    """
    read = cache(_try_read_metadata)
    candidates = [path for path in paths if not discovery.detect_elevation_type(path)]
    vrt_sources = {
        source.resolve()
        for path in candidates
        if path.suffix.lower() == ".vrt" and (metadata := read(path))
        for source in metadata.files
        if source.resolve() != path.resolve()
    }
    candidates = [path for path in candidates if path.resolve() not in vrt_sources]
    mosaics: dict[Path, str | None] = {}
    for files in _group_paths(candidates, lambda path: path.parent):
        groups = _group_paths(files, lambda path: _get_time_key(path, root))
        is_mergeable = len(groups) == 1 and not any(path.resolve() in listed_paths for path in files)
        if is_mergeable and _is_one_mosaic(files, root, read):
            mosaics[files[0].parent] = None
            continue
        for group in groups:
            mosaics |= _select_files(group, read)
    selected = [
        path
        for group in _group_paths(mosaics, lambda path: _get_time_key(path, root))
        for path in _remove_duplicates(group, root, read)
    ]
    used_paths = {file.absolute() for path in selected if (metadata := read(path)) for file in metadata.files}
    if names := [
        path.name for path in candidates if path.absolute() not in used_paths and path not in selected
    ]:
        logger.info(
            "Skipped, as they are no color mosaic or repeat another: %s.", format_truncated_list(names)
        )
    return {path: mosaics[path] for path in selected}


def _is_one_mosaic(files: list[Path], root: Path, read: MetadataReader) -> bool:
    """Return whether `files`, which are in one directory, are the tiles or bands of one mosaic."""
    if len(files) == 1:
        return False
    if metadata := read(files[0].parent):
        return len({file.absolute() for file in metadata.files} & {file.absolute() for file in files}) > 1
    # One unreadable tile fails its flight, instead of making a flight of every other tile.
    return bool(discovery.find_dated_component(files[0].parent, root)) and not all(map(read, files))


def _select_files(files: list[Path], read: MetadataReader) -> dict[Path, str | None]:
    """Return the color images among `files`, which share a directory and a date, or one with an error."""
    images = [path for path in files if discovery.count_bands(path) not in (1, 2)]
    band_names = [parse_band_name(word) or "" for path in files for word in re.split(r"[\W_]", path.stem)]
    if (not images and has_color_bands(band_names)) or _are_tiles(list(filter(None, map(read, images)))):
        return {
            files[0]: f"{format_truncated_list(path.name for path in files)} in {files[0].parent} are parts "
            "of one mosaic. Move them to a directory of their own, named with the date."
        }
    return dict.fromkeys(images)


def _are_tiles(images: list[Metadata]) -> bool:
    """Return whether there are several `images`, which adjoin each other without much overlap."""
    extents = [
        to_map_polygon(image.source.bounds, Georeference(image.transform))
        for image in images
        if image.transform
    ]
    if len(extents) < 2:
        return False
    union = shapely.union_all(extents)
    is_connected = union.buffer(union.area**0.5 / 1000).geom_type == "Polygon"
    has_one_scale = len({image.transform[0] for image in images if image.transform}) == 1
    return (
        is_connected
        and has_one_scale
        and union.area > (1 - _MAX_TILE_OVERLAP_FRACTION) * shapely.area(extents).sum()
    )


def _remove_duplicates(paths: list[Path], root: Path, read: MetadataReader) -> list[Path]:
    """Return `paths`, which have one date, without byproducts and without variants of the same mosaic."""

    def is_byproduct(path: Path) -> bool:
        metadata = read(path)
        name = discovery.to_relative_stem(path, root).as_posix().lower()
        return bool(
            _BYPRODUCT_PATTERN.search(name) or (metadata and not (metadata.transform and metadata.crs))
        )

    def has_nir(path: Path) -> bool:
        descriptions = metadata.descriptions if (metadata := read(path)) else ()
        return "nir" in [parse_band_name(text or "") for text in descriptions]

    def get_variant_key(path: Path) -> Hashable:
        projects = (parent.parent for parent in path.parents if parent.name in _PIX4D_STAGES)
        if project := next(projects, None):
            return project, has_nir(path)
        return path.parent, _VARIANT_PATTERN.sub("", path.stem.lower())

    def rank_variant(path: Path) -> tuple[bool, ...]:
        """Prefer reflectance for multispectral data only, a transparent border, and a lossless format."""
        is_reflectance, name = _PIX4D_STAGES[1] in path.parts, path.name.lower()
        return is_reflectance == has_nir(path), "transparent" in name, ".tif" in name

    products = [path for path in paths if not is_byproduct(path)] or paths
    return [max(variants, key=rank_variant) for variants in _group_paths(products, get_variant_key)]


def _get_time_key(path: Path, root: Path) -> str:
    return str(discovery.parse_flight_time(discovery.to_relative_stem(path, root)))


def _group_paths(paths: Iterable[Path], get_key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_key(path)].append(path)
    return list(groups.values())


def _try_read_metadata(path: Path) -> Metadata | None:
    with suppress(MosaicError):
        return read_metadata(path)
    return None
