"""Containers, coordinate systems and resampling."""

import cv2
import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Transformer
from rasterio.control import GroundControlPoint

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.mosaic.source import Layout
from tests.helpers.mosaics import (
    MILLIMETER_TRANSFORM,
    NORTH,
    TILED,
    UTM,
    WEST,
    make_soil_image,
    save_raster,
    save_vrt,
)

RGB = make_soil_image()
BOUNDS = Box.from_image(RGB)


def save_cog(directory):
    rasterio.shutil.copy(
        save_raster(directory / "plain.tif", RGB), directory / "cog.tif", driver="COG", blocksize=128
    )
    return directory / "cog.tif"


def save_with_world_file(directory, transform=MILLIMETER_TRANSFORM, crs=UTM):
    cv2.imwrite(directory / "field.png", RGB[..., ::-1])
    a, b, c, d, e, f = (transform @ Affine.translation(0.5, 0.5))[:6]
    (directory / "field.pgw").write_text("\n".join(map(repr, (a, d, b, e, c, f))))
    if crs:
        (directory / "field.prj").write_text(CRS(crs).to_wkt("WKT1_ESRI"))
    return directory / "field.png"


def save_blocks(directory):
    """Write blocks whose transparent margins overlap their neighbors, and an elevation model."""
    for index, core in enumerate(BOUNDS.split(Size(100, 90))):
        box = core.expand(5) & BOUNDS
        pixels = np.zeros((*box.shape, 4), np.uint8)
        pixels[core.to_slices(box)] = np.dstack([RGB, RGB[..., 0] | 255])[core.to_slices(BOUNDS)]
        save_raster(
            directory / f"{9 - index}.TIF",
            pixels,
            transform=MILLIMETER_TRANSFORM @ Affine.translation(box.left, box.top),
        )
    save_raster(directory / "dsm.tif", RGB[..., 0].astype(np.float32))
    return directory


def save_band_files(directory):
    for band, name in [(0, "Red"), (1, "Green"), (2, "Blue"), (1, "RedEdge"), (1, "NIR"), (0, "NDVI")]:
        save_raster(directory / f"green_farm_{name}.tif", RGB[..., band] / np.float32(255))
    return directory


def save_with_control_points(directory):
    corners = [(0, 0), (0, 224), (160, 0), (160, 224)]
    points = [
        GroundControlPoint(row, column, *MILLIMETER_TRANSFORM @ (column, row)) for row, column in corners
    ]
    return save_raster(directory / "field.tif", RGB, transform=None, gcps=points)


CONTAINERS = {
    "strips": lambda directory: save_raster(directory / "field.tif", RGB, blockysize=1, compress="lzw"),
    "tiles": lambda directory: save_raster(directory / "field.tif", RGB, compress="zstd", **TILED),
    "BigTIFF": lambda directory: save_raster(directory / "field.tif", RGB, bigtiff="yes"),
    "COG": save_cog,
    "VRT": lambda directory: save_vrt(
        directory / "field.vrt", save_raster(directory / "a.tif", RGB).name, 224, 160
    ),
    "blocks": save_blocks,
    "one file per band": save_band_files,
    "world file": save_with_world_file,
    "world file alone": lambda directory: save_with_world_file(directory, crs=None),
    "control points": save_with_control_points,
    "special characters in name": lambda directory: save_raster(directory / "Rübe été #2 (100%)!.tif", RGB),
    "south up": lambda directory: save_raster(
        directory / "field.tif", RGB[::-1], transform=Affine(0.001, 0, WEST, 0, 0.001, NORTH - 0.16)
    ),
    "non-square pixels": lambda directory: save_raster(
        directory / "field.tif", RGB.repeat(2, axis=1), transform=MILLIMETER_TRANSFORM @ Affine.scale(0.5, 1)
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_pixels_and_transform(tmp_path, container):
    mosaic = open_mosaic(CONTAINERS[container](tmp_path))
    patch = mosaic.read(mosaic.bounds)
    np.testing.assert_array_equal(patch.rgb, RGB)
    assert patch.valid is None
    assert patch.rgb.flags.c_contiguous
    assert mosaic.georeference.transform.almost_equals(MILLIMETER_TRANSFORM, 1e-7)
    assert mosaic.gsd_mm == pytest.approx(1, rel=1e-3)


def reproject_transform(crs):
    """Return the equivalent of `MILLIMETER_TRANSFORM` in `crs`."""
    reproject = Transformer.from_crs(UTM, crs, always_xy=True).transform
    origin, column_point, row_point = (
        np.array(reproject(*MILLIMETER_TRANSFORM @ pixel)) for pixel in ((0, 0), (100, 0), (0, 100))
    )
    return Affine(
        *np.column_stack([(column_point - origin) / 100, (row_point - origin) / 100, origin]).ravel()
    )


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        *(
            (crs, reproject_transform(crs))
            for crs in ("EPSG:4326", "EPSG:3857", "EPSG:3413", "+proj=utm +zone=32 +units=us-ft")
        ),
        (UTM, MILLIMETER_TRANSFORM @ Affine.rotation(30)),
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', Affine.scale(1 / 304.8, -1 / 304.8)),
        (None, reproject_transform("EPSG:4326")),
    ],
    ids=["degrees", "mercator", "polar", "feet", "rotated", "local feet", "unnamed degrees"],
)
def test_pixel_area_is_one_square_millimeter_in_any_crs(tmp_path, crs, transform):
    path = save_raster(tmp_path / "field.tif", RGB, crs=crs, transform=transform)
    mosaic = open_mosaic(path).resample_to(1)
    assert mosaic.bounds == BOUNDS
    assert np.linalg.det(mosaic.georeference.compute_meters_per_pixel(0, 0)) == pytest.approx(-1e-6, rel=2e-3)


def test_image_without_georeferencing_requires_gsd(tmp_path):
    cv2.imwrite(tmp_path / "photo.jpg", RGB[..., ::-1])
    with pytest.raises(MosaicError, match=r"photo\.jpg has no scale.*--gsd"):
        open_mosaic(tmp_path / "photo.jpg")
    mosaic = open_mosaic(tmp_path / "photo.jpg", gsd_mm=2)
    assert mosaic.gsd_mm == pytest.approx(2)
    assert mosaic.georeference.to_map(100, 50) == pytest.approx((0.1, -0.2))


def test_explicit_gsd_defines_an_unknown_unit_but_cannot_override_a_crs(tmp_path):
    assert open_mosaic(save_with_world_file(tmp_path, crs=None), gsd_mm=0.3).gsd_mm == pytest.approx(0.3)
    with pytest.raises(MosaicError, match="declares a scale of 1 mm/px"):
        open_mosaic(save_raster(tmp_path / "field.tif", RGB), gsd_mm=3)


def test_downsampling_averages_pixels(tmp_path):
    mosaic = open_mosaic(save_raster(tmp_path / "field.tif", RGB)).resample_to(4)
    assert mosaic.georeference.transform == MILLIMETER_TRANSFORM @ Affine.scale(4)
    means = RGB.reshape(40, 4, 56, 4, 3).mean(axis=(1, 3))
    assert np.abs(mosaic.read(mosaic.bounds).rgb - means).max() <= 0.5


def test_upsampling_requires_coarsest_mm_and_preserves_positions(tmp_path):
    stored = open_mosaic(save_raster(tmp_path / "field.tif", RGB))
    assert stored.resample_to(0.5) == stored
    mosaic = stored.resample_to(0.2, 0.5)
    assert mosaic.georeference.transform == MILLIMETER_TRANSFORM @ Affine.scale(0.5)
    patch = mosaic.read(mosaic.bounds)
    assert patch.valid is None
    assert np.abs(patch.rgb.reshape(160, 2, 224, 2, 3).mean(axis=(1, 3)) - RGB).mean() < 0.2 * RGB.std()


@pytest.fixture(scope="module")
def large_mosaics(tmp_path_factory):
    """A masked south-up mosaic of several cache strips and tiles, without and with a strip cache."""
    directory, rgb = tmp_path_factory.mktemp("large"), make_soil_image(600, 700)
    rows, columns = np.indices(rgb.shape[:2])
    south_up = MILLIMETER_TRANSFORM @ Affine.scale(1, -1)
    mosaic = open_mosaic(
        save_raster(directory / "field.tif", rgb, mask=rows + columns > 99, transform=south_up)
    )
    cached_mosaic = mosaic.attach_strip_cache(directory)
    for strip in cached_mosaic.strip_cache.find_strips(mosaic.bounds):
        cached_mosaic.strip_cache.cache_strip(strip)
    return mosaic, cached_mosaic


@given(
    gsd_mm=st.sampled_from([0.4, 0.75, 1, 1.3, 2, 2.7]), margin_fractions=st.tuples(*[st.floats(0, 0.49)] * 4)
)
def test_reading_a_box_equals_cropping_the_full_mosaic(large_mosaics, gsd_mm, margin_fractions):
    mosaic, cached_mosaic = (mosaic.resample_to(gsd_mm, gsd_mm) for mosaic in large_mosaics)
    full_patch, (height, width) = mosaic.read(mosaic.bounds), mosaic.bounds.shape
    top, left, bottom, right = (
        (np.array(margin_fractions) * (height, width, height, width)).astype(int).tolist()
    )
    box = Box(top, left, height - bottom, width - right)
    for part in (mosaic.read(box), cached_mosaic.read(box)):
        assert np.abs(part.rgb.astype(int) - full_patch.rgb[box.to_slices(mosaic.bounds)]).max() <= 1
        assert (
            full_patch.valid[box.to_slices(mosaic.bounds)] == (True if part.valid is None else part.valid)
        ).all()


def test_storage_layout_is_detected(tmp_path):
    def read_layout(path):
        return open_mosaic(path).metadata.source.layout

    wide = save_raster(tmp_path / "wide.tif", np.tile(RGB[:4], (1, 40, 1)), blockysize=1)
    assert read_layout(wide) is Layout.STRIPS
    assert read_layout(save_vrt(tmp_path / "wide.vrt", wide.name, 8960, 4)) is Layout.STRIPS
    assert read_layout(save_raster(tmp_path / "tiles.tif", RGB, **TILED)) is Layout.TILES
    assert read_layout(save_with_world_file(tmp_path)) is Layout.STREAM
    single_strip = save_raster(
        tmp_path / "one.tif", make_soil_image(2100, 110), blockysize=2100, compress="lzw"
    )
    assert read_layout(single_strip) is Layout.STREAM
