"""Reading of a directory as one mosaic: adjacent blocks, one file per band, or a composite and its bands."""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
from affine import Affine

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.bands import has_color_bands, parse_band_name
from fieldpheno.mosaic.metadata import IMAGE_SUFFIXES, Metadata, read_file_metadata
from fieldpheno.mosaic.source import Layout, Source, SourceFile

_MAX_OVERLAP_FRACTION = 0.6
_BAND_TOKEN_PATTERN = re.compile(
    r"(?<![a-z])(red.?edge|near.?infrared|nir|red|green|blue|reg?|gre|[rgbn])(?![a-z])([\W_]?[4-9]\d\d(nm)?(?!\d))?"
)
_VARIANT_PATTERN = re.compile(r"transparent|noalpha|[\W_]")
"""Pix4D exports the same bands with and without an alpha band."""


def read_directory_metadata(directory: Path) -> Metadata:
    """Merge the metadata of the mosaic files in `directory`, skipping elevation models and previews."""
    paths = (path for path in sorted(directory.iterdir()) if not path.name.startswith("."))
    images = [read_file_metadata(path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    images = [image for image in images if image.transform]
    band_images = [image for image in images if len(image.descriptions) < 3]
    named_bands = _find_named_bands(band_images)
    if blocks := [image for image in images if len(image.descriptions) >= 3]:
        composite = _join_blocks(blocks)
        band_names = [parse_band_name(text or "") for text in named_bands.descriptions] if named_bands else []
        if named_bands and "nir" in band_names and named_bands.crs == composite.crs:
            return replace(composite, files=composite.files + named_bands.files, band_files=named_bands)
        return composite
    if named_bands:
        return named_bands
    bands_by_grid: dict[tuple, list[Metadata]] = {}
    for image in band_images:
        bands_by_grid.setdefault((image.transform, image.source.bounds, image.dtype), []).append(image)
    if len(bands := max(bands_by_grid.values(), key=len, default=[])) >= 3:
        name_tokens = [re.split(r"[\W_]+", _get_path(band).stem) for band in bands]
        prefix = list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*name_tokens, strict=False)))
        return _stack_bands(bands, [" ".join(tokens[len(prefix) :]) for tokens in name_tokens])
    raise MosaicError(
        f"{directory} contains no georeferenced color image. "
        "Specify the orthomosaic, or the directory of its blocks."
    )


def _get_path(image: Metadata) -> Path:
    return image.source.files[0].path


def _find_named_bands(images: list[Metadata]) -> Metadata | None:
    """Merge the `images` whose file names differ only in a band name, if they suffice for a color image."""
    groups: dict[str, dict[str, Metadata]] = {}
    for image in images:
        stem = _get_path(image).stem.lower()
        for match in _BAND_TOKEN_PATTERN.finditer(stem):
            template = _VARIANT_PATTERN.sub("", f"{stem[: match.start()]}X{stem[match.end() :]}")
            group = groups.setdefault(template, {})
            if match[0] not in group or len(image.descriptions) > len(group[match[0]].descriptions):
                group[match[0]] = image
    band_sets = [
        group for group in groups.values() if has_color_bands([parse_band_name(text) or "" for text in group])
    ]
    if len(band_sets) > 1:
        paths = (_get_path(next(iter(group.values()))) for group in band_sets)
        raise _make_conflict_error(next(paths), next(paths), "belong to different sets of bands")
    return _stack_bands(list(band_sets[0].values()), list(band_sets[0])) if band_sets else None


def _stack_bands(bands: list[Metadata], descriptions: list[str]) -> Metadata:
    """Merge files that each have one band, and optionally an alpha band."""
    first, source = bands[0], bands[0].source
    for band in bands:
        if _locate_block(band, first) != source.bounds:
            raise _make_conflict_error(_get_path(first), _get_path(band), "differ in extent")
    file = SourceFile(_get_path(first), source.bounds, tuple(map(_get_path, bands[1:])))
    return replace(
        first,
        source=replace(source, files=(file,), band_count=len(bands)),
        files=tuple(file for band in bands for file in band.files),
        descriptions=tuple(descriptions),
        interpretations=("undefined",) * len(bands),
        calibrations=tuple(band.calibrations[0] for band in bands),
        has_mask=any(band.has_mask or len(band.descriptions) > 1 for band in bands),
    )


def _join_blocks(blocks: list[Metadata]) -> Metadata:
    """Merge adjacent files into one pixel grid whose origin is the top left corner of their union."""
    if len(blocks) == 1:
        return blocks[0]
    for block in blocks:
        if (block.interpretations, str(block.nodata)) != (blocks[0].interpretations, str(blocks[0].nodata)):
            raise _make_conflict_error(_get_path(blocks[0]), _get_path(block), "differ in bands or nodata")
    files = [SourceFile(_get_path(block), _locate_block(block, blocks[0])) for block in blocks]
    corners = np.array([(box.top, box.left, box.bottom, box.right) for _, box, _ in files])
    _check_overlap(files, corners)
    top, left = corners[:, :2].min(axis=0).tolist()
    corners -= (top, left, top, left)
    files = [SourceFile(file.path, Box(*box)) for file, box in zip(files, corners.tolist(), strict=True)]
    assert blocks[0].transform is not None
    return replace(
        blocks[0],
        source=Source(
            tuple(files),
            Box(0, 0, *corners[:, 2:].max(axis=0).tolist()),
            Layout.TILES,
            blocks[0].source.band_count,
        ),
        files=tuple(file for block in blocks for file in block.files),
        transform=blocks[0].transform @ Affine.translation(left, top),
    )


def _locate_block(block: Metadata, reference: Metadata) -> Box:
    """Return the box of `block` in the pixel grid of `reference`, or raise if the two are incompatible."""
    assert reference.transform is not None
    assert block.transform is not None
    (path, box, _), to_reference = block.source.files[0], ~reference.transform @ block.transform
    left, top = to_reference @ (0, 0)
    is_on_grid = all(
        np.allclose(to_reference @ (x, y), (left + x, top + y), rtol=0, atol=1)
        for x, y in ((box.width, 0), (0, box.height))
    )
    if not is_on_grid or (block.crs, block.dtype) != (reference.crs, reference.dtype):
        raise _make_conflict_error(_get_path(reference), path, "differ in pixel size, CRS or data type")
    return Box(round(top), round(left), round(top) + box.height, round(left) + box.width)


def _check_overlap(files: list[SourceFile], corners: np.ndarray) -> None:
    """Raise `MosaicError` if two `files` mostly overlap, because they are then separate flights."""
    shapes = corners[:, 2:] - corners[:, :2]
    for index, file in enumerate(files):
        overlap_shapes = np.minimum(corners[:index, 2:], corners[index, 2:])
        overlap_shapes -= np.maximum(corners[:index, :2], corners[index, :2])
        max_overlap_areas = _MAX_OVERLAP_FRACTION * np.maximum(shapes[:index].prod(axis=1), file.box.area)
        for other_index in np.flatnonzero(overlap_shapes.clip(0).prod(axis=1) > max_overlap_areas):
            raise _make_conflict_error(files[other_index].path, file.path, "cover the same area")


def _make_conflict_error(path: Path, other_path: Path, cause: str) -> MosaicError:
    return MosaicError(
        f"{path.parent} is not one mosaic: {path.name} and {other_path.name} {cause}. "
        "Specify one file, or use `fieldpheno campaign` for a directory of flights."
    )
