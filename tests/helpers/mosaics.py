"""A synthetic image, and writers for the raster formats that photogrammetry software exports."""

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp

UTM = "EPSG:32632"
WEST, NORTH = 500_000, 5_600_000
MILLIMETER_TRANSFORM = Affine(0.001, 0, WEST, 0, -0.001, NORTH)
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64}


def make_soil_image(height=160, width=224, seed=0):
    """Return brown noise with a green patch, a highlight, a shadow, and pixels saturated in one band."""
    rng = np.random.default_rng(seed)
    rgb = rng.integers(-45, 45, (height, width, 1)) + rng.integers(-4, 4, (height, width, 3))
    rgb += (150, 120, 90)
    rgb[40:70, 50:90] += (-70, 30, -40)
    rgb[45:60, 55:70, 1] = 255
    rgb[62:66, 72:76], rgb[90:94, 100:104] = 255, 0
    return rgb.clip(0, 255).astype(np.uint8)


def save_raster(path, pixels, *, colors=None, names=None, mask=None, **profile):
    """Write `pixels` (rows × columns × bands) to `path`, by default as a GeoTIFF at 1 mm/px."""
    pixels = np.atleast_3d(pixels)
    height, width, count = pixels.shape
    profile = {"driver": "GTiff", "crs": UTM, "transform": MILLIMETER_TRANSFORM} | profile
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=pixels.dtype, **profile
    ) as dataset:
        if colors:
            dataset.colorinterp = [ColorInterp[name] for name in colors.split()]
        dataset.write(pixels.transpose(2, 0, 1))
        if names:
            dataset.descriptions = names
        if mask is not None:
            dataset.write_mask(mask)
    return path


def save_vrt(path, source, width, height):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><SimpleSource><SourceBand>{band}</SourceBand>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand>'
        for band in (1, 2, 3)
    )
    georeferencing = (
        f"<SRS>{UTM}</SRS><GeoTransform>{str(MILLIMETER_TRANSFORM.to_gdal())[1:-1]}</GeoTransform>"
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{georeferencing}{bands}</VRTDataset>'
    )
    return path


def corrupt_block(path, column, row):
    """Overwrite the second half of the stored block at (`column`, `row`) of the TIFF `path`."""
    with rasterio.open(path) as dataset:
        offset, size = (
            int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", bidx=1))
            for item in ("OFFSET", "SIZE")
        )
    with path.open("r+b") as file:
        file.seek(offset + size // 2)
        file.write((b"\xff\xd9\x00\x55" * size)[: size - size // 2])
