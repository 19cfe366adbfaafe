import cv2
import numpy as np
import pytest
from affine import Affine

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.reader import open_mosaic
from tests.helpers.mosaics import (
    MILLIMETER_TRANSFORM,
    TILED,
    corrupt_block,
    make_soil_image,
    save_raster,
    save_vrt,
)

RGB = make_soil_image()


def read_full_mosaic(path, **options):
    mosaic = open_mosaic(path, **options)
    return mosaic.read(mosaic.bounds)


@pytest.mark.parametrize(
    ("codec", "photometric"), [("deflate", "rgb"), ("lzw", "rgb"), ("jpeg", "rgb"), ("jpeg", "ycbcr")]
)
def test_corrupt_block_error_names_its_rows_and_columns(tmp_path, codec, photometric):
    path = save_raster(tmp_path / "field.tif", RGB, compress=codec, photometric=photometric, **TILED)
    mosaic = open_mosaic(path)
    corrupt_block(path, column=2, row=1)
    mosaic.read(Box(0, 0, 64, 224))
    with pytest.raises(MosaicError, match=r"field\.tif is corrupt .* rows 64-127, columns 128-191"):
        mosaic.read(Box(64, 128, 128, 192))


@pytest.mark.parametrize("suffix", [".tif", ".jpg", ".png"])
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"field{suffix}"
    save_raster(path, RGB) if suffix == ".tif" else cv2.imwrite(path, RGB)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(MosaicError, match="truncated"):
        read_full_mosaic(path, gsd_mm=1)


def test_vrt_with_missing_source_is_rejected(tmp_path):
    with pytest.raises(MosaicError, match=r"missing\.tif"):
        read_full_mosaic(save_vrt(tmp_path / "field.vrt", "missing.tif", 224, 160))


def test_path_that_is_not_utf8_is_rejected(tmp_path):
    path = save_raster(tmp_path / "field.tif", RGB)
    try:
        path = path.rename(tmp_path / "Fl\udce4che.tif")
    except OSError, UnicodeError:
        pytest.skip("The file system requires UTF-8.")
    with pytest.raises(MosaicError, match="not valid UTF-8"):
        open_mosaic(path)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_omitted_tiles_of_a_sparse_file_are_invalid_and_not_read(tmp_path, interleave):
    pixels = np.zeros((320, 320, 3), np.uint8)
    pixels[64:256, 64:256] = make_soil_image(192, 192)
    pixels[128:192, 128:192] = pixels[64:128, 64:128, 0] = 0
    mosaic = open_mosaic(
        save_raster(tmp_path / "a.tif", pixels, sparse_ok=True, interleave=interleave, **TILED)
    )
    assert sum(chunk.box.area for chunk in mosaic.metadata.source.scan(mosaic.bounds)) == 8 * 64**2
    patch = mosaic.read(mosaic.bounds)
    np.testing.assert_array_equal(patch.rgb, pixels)
    np.testing.assert_array_equal(
        patch.valid, pixels.any(axis=2).reshape(5, 64, 5, 64).any(axis=(1, 3)).repeat(64, 0).repeat(64, 1)
    )


def test_size_above_the_limit_is_rejected(tmp_path):
    path = save_vrt(tmp_path / "field.vrt", save_raster(tmp_path / "a.tif", RGB).name, 2 * 10**9, 2 * 10**9)
    with pytest.raises(MosaicError, match="The limit is 2,000,000,000,000 px"):
        open_mosaic(path)


def test_projected_coordinates_with_geographic_crs_are_rejected(tmp_path):
    with pytest.raises(MosaicError, match="coordinates outside the range of its coordinate system"):
        open_mosaic(save_raster(tmp_path / "field.tif", RGB, crs="EPSG:4326"))


@pytest.mark.parametrize(
    ("relative_transform", "message"),
    [
        (Affine.translation(3, 3), "cover the same area"),
        (Affine(2, 0, 224, 0, 2, 0), "differ in pixel size"),
    ],
)
def test_directory_of_flights_is_rejected_as_a_mosaic(tmp_path, relative_transform, message):
    save_raster(tmp_path / "may.tif", RGB)
    save_raster(tmp_path / "june.tif", RGB, transform=MILLIMETER_TRANSFORM @ relative_transform)
    with pytest.raises(MosaicError, match=f"{message}.*fieldpheno campaign"):
        open_mosaic(tmp_path)


@pytest.mark.parametrize(
    ("name", "valid_fraction"),
    [
        ("lettuce/lettuce.tif", 1),
        ("soy/soy_ortho.tif", 1),
        ("potato_series/MOSAIC/1_30_RGB.tif", 1),
        ("small_plots/rgb.tif", 0.41),
        ("odd/201404_13SED190110_201404_0x1500m_CL_1_extmask.tif", 0.97),
        ("odd/all-nodata.tif", 0),
        ("odd/cogeo.tif", 1),
        ("odd/odm_orthophoto.tif", 0.41),
    ],
)
def test_real_files_have_the_expected_valid_fraction(real_data, name, valid_fraction):
    mosaic = open_mosaic(real_data / "orthos" / name)
    valid = mosaic.read(mosaic.bounds).valid
    assert valid is None if valid_fraction == 1 else valid.mean() == pytest.approx(valid_fraction, abs=0.01)
