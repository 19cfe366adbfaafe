"""Benchmark mosaics of any size, assembled from square patches of real or simulated pixels."""

from functools import cache
from pathlib import Path
from xml.sax.saxutils import escape

import cv2
import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from fieldpheno.common.files import write_atomically
from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.simulation.field import make_demo_field, render_field

PATCH_SIZE_PX = 1024
CRS = "EPSG:32632"
TRANSFORM = Affine(0.001, 0, 500_000, 0, -0.001, 5_600_000)
_TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256}
ENCODINGS = {
    "Deflate tiles": _TILED | {"compress": "deflate", "predictor": 2, "zlevel": 1},
    "JPEG tiles": _TILED | {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90},
    "LZW strips": {"blockysize": 1, "compress": "lzw", "predictor": 2},
    "ZSTD strips": {"blockysize": 1, "compress": "zstd", "zstd_level": 1},
}


@cache
def load_patches(content: str, data_directory: Path | None) -> list[np.ndarray]:
    """Return the RGB patches of `content`: "real" or "simulated", followed by "sparse" or "dense"."""
    if content.startswith("simulated"):
        field = make_demo_field(size_mm=260 if content.endswith("dense") else 90)
        return [
            render_field(field, box, 1).rgb
            for box in Box(0, 0, PATCH_SIZE_PX, 2 * PATCH_SIZE_PX).split(Size(PATCH_SIZE_PX, PATCH_SIZE_PX))
        ]
    assert data_directory is not None
    large = _read_rgb(data_directory / "check/large_beets/large_beets.tif")
    if content == "real dense":
        row = large[:, 100:442]
        return [np.hstack([row, row[:, ::-1], row])[:, :PATCH_SIZE_PX]]
    tile = _read_rgb(data_directory / "check/beet_tile/beet_tile.tif")
    young = np.vstack([tile, tile[::-1]])
    sunny = [_read_rgb(path) for path in sorted((data_directory / "check/phenobench/images").glob("*.png"))]
    return [young, sunny[0], large, sunny[1], young, sunny[0], large]


def _read_rgb(path: Path, gsd_mm: float | None = 1) -> np.ndarray:
    mosaic = open_mosaic(path, gsd_mm=gsd_mm)
    return mosaic.read(mosaic.bounds).rgb


def write_mosaic(
    directory: Path, content: str, encoding: str, size: Size, data_directory: Path | None
) -> Path:
    """Write a mosaic of `size` patches to `directory`, unless the file exists, and return its path."""
    path = directory / f"{content} {encoding} {size.width}x{size.height}.tif".lower().replace(" ", "_")
    if path.exists():
        return path
    planes = [patch.transpose(2, 0, 1) for patch in load_patches(content, data_directory)]
    profile = {
        "width": size.width * PATCH_SIZE_PX,
        "height": size.height * PATCH_SIZE_PX,
        "count": 3,
        "dtype": "uint8",
    }
    profile |= {"crs": CRS, "transform": TRANSFORM, "bigtiff": "yes", "num_threads": "all_cpus"}
    with (
        write_atomically(path) as temporary_path,
        rasterio.open(temporary_path, "w", "GTiff", **profile, **ENCODINGS[encoding]) as file,
    ):
        for row in range(size.height):
            strip = np.dstack([planes[(row + column) % len(planes)] for column in range(size.width)])
            file.write(
                strip, window=Window(0, row * PATCH_SIZE_PX, size.width * PATCH_SIZE_PX, PATCH_SIZE_PX)
            )
    return path


def write_coarse_mosaic(directory: Path, gsd_mm: int, size_px: int, data_directory: Path | None) -> Path:
    """Write a square mosaic of a row crop at `gsd_mm`: mirrored copies of the lettuce, or simulated beets."""
    path = directory / f"{'real' if data_directory else 'simulated'}_{gsd_mm}mm_{size_px}.tif"
    if data_directory:
        pixels, scale = _read_rgb(data_directory / "orthos/lettuce/lettuce.tif", None), 10 / gsd_mm
    else:
        pixels, scale = load_patches("simulated dense", None)[0], 1 / gsd_mm
    pixels = cv2.resize(pixels, None, None, scale, scale, cv2.INTER_AREA)[:size_px, :size_px]
    pixels = np.pad(pixels, [*((0, size_px - length) for length in pixels.shape[:2]), (0, 0)], "symmetric")
    grid = (size_px, size_px, 3, CRS, TRANSFORM @ Affine.scale(gsd_mm), "uint8")
    with rasterio.open(path, "w", "GTiff", *grid, **ENCODINGS["Deflate tiles"]) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def write_hectare_vrt(directory: Path, content: str, data_directory: Path | None) -> Path:
    """Write a VRT of 100 m by 100 m that repeats one GeoTIFF, and return its path."""
    source_path, size_px = (
        write_mosaic(directory, content, "JPEG tiles", Size(10, 10), data_directory),
        100_000,
    )
    size = f'xSize="{10 * PATCH_SIZE_PX}" ySize="{10 * PATCH_SIZE_PX}"'
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{escape(source_path.name)}</SourceFilename>'
        f'<SourceBand>BAND</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
        f'<DstRect xOff="{box.left}" yOff="{box.top}" {size}/></SimpleSource>'
        for box in Box(0, 0, size_px, size_px).split(Size(10 * PATCH_SIZE_PX, 10 * PATCH_SIZE_PX))
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">{sources.replace("BAND", band)}</VRTRasterBand>'
        for band in "123"
    )
    georeference = f"<SRS>{CRS}</SRS><GeoTransform>{', '.join(map(str, TRANSFORM.to_gdal()))}</GeoTransform>"
    path = directory / "hectare.vrt"
    path.write_text(
        f'<VRTDataset rasterXSize="{size_px}" rasterYSize="{size_px}">{georeference}{bands}</VRTDataset>'
    )
    return path
