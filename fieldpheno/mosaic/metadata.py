"""Reading and validation of the metadata of a mosaic file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from rasterio.enums import ColorInterp

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.deflate_reader import is_single_strip
from fieldpheno.mosaic.gdal_io import open_raster
from fieldpheno.mosaic.georeferencing import read_declared_georeferencing
from fieldpheno.mosaic.source import Layout, Source, SourceFile, has_mask

MAX_PIXELS = 2 * 10**12
"""200 ha at 1 mm/px."""
MAX_DIMENSION_PX = 5 * 10**6
MAX_BANDS = 64
MAX_STORED_BLOCK_BYTES = 2**31
_MAX_VRT_TILE_WIDTH_PX = 8192
"""A VRT whose sources are at most this wide is treated as tiled."""

IMAGE_SUFFIXES = {".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2"}


@dataclass(frozen=True)
class Metadata:
    source: Source
    files: tuple[Path, ...]
    """All input files, including sidecar files and the sources of a VRT."""
    transform: Affine | None
    crs: CRS | None
    dtype: np.dtype
    descriptions: tuple[str | None, ...]
    interpretations: tuple[str, ...]
    calibrations: tuple[tuple[float, float], ...]
    """Each band's scale and offset."""
    palette: tuple[tuple[int, ...], ...] | None
    nodata: float | None
    has_mask: bool
    is_lossy: bool
    tags: dict[str, str]
    band_files: Metadata | None = None
    """The single-band files beside a color composite, which supply its spectral values."""


def check_size(path: Path, bounds: Box) -> None:
    """Raise `MosaicError` if `bounds` exceeds the size limits, which usually indicates a corrupt header."""
    if bounds.area > MAX_PIXELS or max(bounds.shape) > MAX_DIMENSION_PX:
        raise MosaicError(
            f"{path} declares a size of {bounds.width:,} × {bounds.height:,} px. "
            f"The limit is {MAX_PIXELS:,} px in total and {MAX_DIMENSION_PX:,} px per axis. "
            "If the file is intact, export each field separately."
        )


def read_file_metadata(path: Path) -> Metadata:
    with open_raster(path) as dataset:
        _check_bands(path, dataset)
        bounds = Box(0, 0, *dataset.shape)
        files = [*map(Path, dataset.files), path.absolute().with_suffix(".prj")]
        transform, crs = read_declared_georeferencing(path, dataset)
        has_palette = dataset.colorinterp[0] == ColorInterp.palette
        compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", dataset.driver)
        return Metadata(
            source=Source(
                (SourceFile(path.absolute(), bounds),), bounds, _detect_layout(dataset), dataset.count
            ),
            files=tuple(file for file in files if file.exists()),
            transform=transform,
            crs=crs,
            dtype=np.dtype(dataset.dtypes[0]),
            descriptions=dataset.descriptions,
            interpretations=tuple(color.name for color in dataset.colorinterp),
            calibrations=tuple(zip(dataset.scales, dataset.offsets, strict=True)),
            palette=tuple(dataset.colormap(1).values()) if has_palette else None,
            nodata=dataset.nodata,
            has_mask=has_mask(dataset),
            is_lossy=any(codec in compression for codec in ("JPEG", "WEBP", "JP2")),
            tags=dataset.tags(),
        )


def _check_bands(path: Path, dataset: rasterio.DatasetReader) -> None:
    if not 1 <= dataset.count <= MAX_BANDS or len(set(dataset.dtypes)) > 1 or "complex" in dataset.dtypes[0]:
        raise MosaicError(
            f"{path} has {dataset.count} bands of {', '.join(sorted(set(dataset.dtypes))) or 'pixels'}. "
            f"A mosaic has 1 to {MAX_BANDS} bands of one real data type. Specify the orthomosaic."
        )
    block_height, block_width = dataset.block_shapes[0]
    if (
        block_height * block_width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        > MAX_STORED_BLOCK_BYTES
    ):
        raise MosaicError(
            f"{path} declares blocks of {block_width:,} × {block_height:,} px, and the limit is "
            f"{MAX_STORED_BLOCK_BYTES // 2**30} GB per block. If the file is intact, export it with tiles."
        )


def _detect_layout(dataset: rasterio.DatasetReader) -> Layout:
    if dataset.driver == "VRT":
        source_paths = [Path(name) for name in dataset.files if Path(name).suffix.lower() in IMAGE_SUFFIXES]
        if not source_paths or not source_paths[0].exists():
            return Layout.TILES
        with open_raster(source_paths[0]) as first_source:
            return (
                _detect_layout(first_source) if first_source.width > _MAX_VRT_TILE_WIDTH_PX else Layout.TILES
            )
    block_height, block_width = dataset.block_shapes[0]
    if block_width < dataset.width:
        return Layout.TILES
    if dataset.driver in ("JPEG", "PNG", "WEBP", "GIF"):
        return Layout.STREAM
    return Layout.STREAM if block_height >= dataset.height or is_single_strip(dataset) else Layout.STRIPS
