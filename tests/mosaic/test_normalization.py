"""An image decodes to the same pixels and validity mask in every encoding."""

import numpy as np
import pytest
import rasterio

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Size
from fieldpheno.mosaic.reader import open_mosaic
from tests.helpers.mosaics import TILED, make_soil_image, save_raster

RGB = make_soil_image()
ROWS, COLUMNS = np.indices(RGB.shape[:2])
IS_INSIDE = (ROWS + COLUMNS > 60) & (COLUMNS < 221)
ALPHA = IS_INSIDE * np.uint8(255)
RGB_UINT16, RGB_FLOAT32 = RGB.astype(np.uint16), RGB.astype(np.float32)
UNTAGGED = {"photometric": "minisblack"}


def fill_border(pixels, value):
    return np.where(IS_INSIDE[..., None], pixels, np.array(value, pixels.dtype))


ENCODINGS = {
    "RGBA": (np.dstack([RGB, ALPHA]), {"colors": "red green blue alpha"}),
    "RGBA, untagged": (np.dstack([RGB, ALPHA]), UNTAGGED),
    "RGBA, alpha 0 or 1": (np.dstack([RGB, IS_INSIDE]), {}),
    "BGRA": (np.dstack([RGB[..., ::-1], ALPHA]), {"colors": "blue green red alpha"}),
    "BGRA, untagged": (np.dstack([RGB[..., ::-1], ALPHA]), UNTAGGED),
    "BGR by name": (fill_border(RGB[..., ::-1], 0), {"names": ["Blue", "Green", "Red"]}),
    "16 bits, alpha of 8": (np.dstack([RGB_UINT16 * 257, ALPHA]), {}),
    "16 bits, alpha of 16": (np.dstack([RGB_UINT16, ALPHA]) * 257, {}),
    "mask band": (RGB, {"mask": IS_INSIDE}),
    "out-of-range nodata and alpha": (np.dstack([RGB, ALPHA]).astype(np.int16), {"nodata": -10000}),
    "nodata 255": (fill_border(RGB, 255), {"nodata": 255}),
    "nodata 0": (fill_border(RGB, 0), {"nodata": 0}),
    "nodata 120": (fill_border(RGB, 120), {"nodata": 120}),
    "white border": (fill_border(RGB, 255), {}),
    "black border": (fill_border(RGB, 0), {}),
    "8 bits in 16": (fill_border(RGB_UINT16, 0), {}),
    "12 bits": (fill_border(RGB_UINT16 * 16, 0), {"nbits": 12}),
    "12 bits, rounded": (fill_border((RGB_FLOAT32 * 4095 / 255).round().astype(np.uint16), 65535), {}),
    "12 bits, nodata 65535": (fill_border(RGB_UINT16 * 16, 65535), {"nodata": 65535}),
    "16 bits, shifted": (fill_border(RGB_UINT16 * 256, 65535), {}),
    "floats to 1, NaN": (fill_border(RGB_FLOAT32 / 255, np.nan), {}),
    "doubles to 1, nodata NaN": (fill_border(RGB / 255, np.nan), {"nodata": np.nan}),
    "floats to 255, R's nodata": (fill_border(RGB_FLOAT32, -3.4e38), {"nodata": -3.4e38}),
    "floats to 255, nodata 255": (fill_border(RGB_FLOAT32, 255), {"nodata": 255}),
    "named reflectance": (
        fill_border(np.dstack([RGB_FLOAT32[..., ::-1], RGB_FLOAT32[..., :2] + 50]) / 700, -10000),
        {"nodata": -10000, "names": ["Blue-475", "Green-560", "Red-668", "Red edge", "NIR"]},
    ),
    "band interleaved": (fill_border(RGB, 0), {"interleave": "band", "compress": "lzw", **TILED}),
}


def read_patch(path, **options):
    mosaic = open_mosaic(path, **options)
    return mosaic.read(mosaic.bounds)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_decodes_to_the_same_pixels(tmp_path, encoding):
    pixels, profile = ENCODINGS[encoding]
    patch = read_patch(save_raster(tmp_path / "field.tif", pixels, **profile))
    np.testing.assert_array_equal(patch.valid, IS_INSIDE)
    np.testing.assert_array_equal(patch.rgb[IS_INSIDE], RGB[IS_INSIDE])


def test_sidecar_mask_file_is_applied(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        path = save_raster(tmp_path / "field.tif", RGB, mask=IS_INSIDE)
    assert tmp_path / "field.tif.msk" in open_mosaic(path).metadata.files
    np.testing.assert_array_equal(read_patch(path).valid, IS_INSIDE)


@pytest.mark.parametrize("nodata", [None, 0, 255])
def test_highlights_and_shadows_are_valid(tmp_path, nodata):
    assert read_patch(save_raster(tmp_path / "field.tif", RGB, nodata=nodata)).valid is None


@pytest.mark.parametrize("level", [0, 255])
def test_border_fill_is_detected_after_jpeg_compression(tmp_path, level):
    is_outside = ROWS + COLUMNS < 90
    pixels = np.where(is_outside[..., None], np.uint8(level), RGB)
    valid = read_patch(
        save_raster(tmp_path / "field.tif", pixels, compress="jpeg", photometric="ycbcr", **TILED)
    ).valid
    assert np.mean(valid[is_outside]) < 0.05
    assert np.mean(valid[~is_outside]) > 0.98


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_high_bit_depth_is_scaled_by_its_nominal_white_level(tmp_path, white):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, RGB.shape)
    pixels = ((RGB + noise).clip(0, 255) * white / 255).astype(np.uint16)
    assert np.abs(read_patch(save_raster(tmp_path / "field.tif", pixels)).rgb - RGB_FLOAT32).max() <= 1


def test_white_level_is_constant_across_the_mosaic(tmp_path):
    rgb = make_soil_image(600, 600)
    rgb[300:] //= 4
    mosaic = open_mosaic(save_raster(tmp_path / "field.tif", rgb.astype(np.uint16) * 16, **TILED))
    _, dark_box = mosaic.bounds.split(Size(600, 300))
    np.testing.assert_array_equal(mosaic.read(dark_box).rgb, rgb[300:])


def test_reflectance_is_auto_exposed_and_spectral_values_are_preserved(tmp_path):
    bands = np.random.default_rng(0).normal((0.04, 0.06, 0.08, 0.2, 0.4), 0.005, (64, 64, 5)).astype("f4")
    path = save_raster(tmp_path / "field.tif", bands)
    with pytest.raises(MosaicError, match="--bands"):
        open_mosaic(path)
    patch = read_patch(path, bands=["B", "G", "R", "Red Edge", "NIR"])
    # The median, 0.06, maps to 15% of white, and the sRGB values of 20%, 15% and 10% are these.
    assert patch.rgb.mean(axis=(0, 1)) == pytest.approx([124, 108, 89], abs=2)
    assert patch.has_blue
    np.testing.assert_array_equal(np.dstack(list(patch.spectral.values())), bands)


def make_linear_image():
    """Return a scene whose median is 15% of white, as sRGB values in 0-255 and as linear values in 0-1."""
    linear = np.random.default_rng(0).lognormal(0, 0.4, (*RGB.shape[:2], 1)) * (0.24, 0.14, 0.07)
    linear = linear.clip(0, 1)
    return 255 * (1.055 * linear ** (1 / 2.4) - 0.055), linear


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1, "f4"), (0.3, "f4"), (40, "f4"), (65535, "u2"), (10_000, "u2")]
)
def test_linear_values_decode_to_the_srgb_image(tmp_path, scale, dtype):
    expected, linear = make_linear_image()
    patch = read_patch(save_raster(tmp_path / "field.tif", (scale * linear).astype(dtype)))
    assert np.abs(patch.rgb - expected).max() < 2


def test_bright_surroundings_are_valid_and_do_not_change_the_exposure(tmp_path):
    expected, linear = make_linear_image()
    pixels = (0.3 * linear).astype("f4")
    pixels[:40] = np.random.default_rng(1).normal(0.9, 0.01, pixels[:40].shape)
    patch = read_patch(save_raster(tmp_path / "field.tif", pixels))
    assert np.abs(patch.rgb - expected)[40:].max() < 2
    assert patch.valid is None


@pytest.mark.parametrize(("dtype", "nodata"), [("u2", 0), ("u2", 65535), ("i2", -9999), ("f4", np.nan)])
def test_nodata_applies_to_each_band_of_a_multispectral_mosaic(tmp_path, dtype, nodata):
    bands = np.random.default_rng(0).normal((400, 600, 800, 2000, 4000), 50, (64, 64, 5)).astype(dtype)
    bands[:10, :, 2] = bands[30:50, :, 4] = nodata
    path = save_raster(tmp_path / "field.tif", bands, nodata=nodata)
    patch, rows = read_patch(path, bands="blue,green,red,rededge,nir"), np.indices((64, 64))[0]
    np.testing.assert_array_equal(patch.valid, rows >= 10)
    np.testing.assert_array_equal(
        patch.get_band("nir"), np.where((rows >= 30) & (rows < 50), np.nan, bands[..., 4])
    )
    np.testing.assert_array_equal(patch.get_band("rededge"), bands[..., 3])


def test_mosaic_without_blue_band_decodes_to_rgb(tmp_path):
    bands = np.dstack([RGB[..., 1], RGB[..., 0], RGB[..., 1:]])
    patch = read_patch(save_raster(tmp_path / "field.tif", bands, names=["green", "red", "rededge", "nir"]))
    np.testing.assert_array_equal(patch.rgb[..., :2], RGB[..., :2])
    assert not patch.has_blue


@pytest.mark.parametrize(
    "names",
    [
        "Blue-444,Green-531,Red-650,Red edge-705,Blue,Green,Red,Red edge,NIR,Red edge-740",
        "Blue 444nm,Green 531nm,Red 650nm,RedEdge 705nm,Blue 475nm,Green 560nm,"
        "Red 668nm,RedEdge 717nm,NIR 842nm,RedEdge 740nm",
    ],
    ids=["plain names", "wavelengths"],
)
def test_duplicate_band_descriptions_resolve_to_the_standard_bands(tmp_path, names):
    path = save_raster(tmp_path / "field.tif", np.tile(RGB_UINT16, 4)[..., :10], names=names.split(","))
    assert open_mosaic(path).band_names == (*["other"] * 4, "blue", "green", "red", "rededge", "nir", "other")


def test_ambiguous_band_descriptions_are_rejected(tmp_path):
    names = ["Green", "Red", "Red edge 1", "Red edge 2", "NIR"]
    with pytest.raises(MosaicError, match=r"could be rededge: Red edge 1, Red edge 2.*--bands"):
        open_mosaic(save_raster(tmp_path / "field.tif", np.tile(RGB_UINT16, 2)[..., :5], names=names))


@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 100), ("f4", 0.002)])
def test_four_spectral_bands_with_default_rgb_tags_are_rejected(tmp_path, dtype, scale):
    bands = np.random.default_rng(0).normal((40, 30, 90, 160), 8, (64, 64, 4)) * scale
    with pytest.raises(MosaicError, match="--bands green,red,rededge,nir"):
        open_mosaic(save_raster(tmp_path / "field.tif", bands.astype(dtype), photometric="rgb"))


def test_near_infrared_band_tagged_as_alpha_masks_no_pixels(tmp_path):
    path = save_raster(tmp_path / "field.tif", np.dstack([RGB, RGB[..., 2]]), colors="red green blue alpha")
    assert read_patch(path).valid is None


def test_palette_indices_decode_to_rgb(tmp_path):
    path = save_raster(tmp_path / "field.tif", (COLUMNS % 2).astype(np.uint8), photometric="palette")
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (150, 120, 90), 1: (60, 140, 40)})
    assert read_patch(path).rgb[0, :2].tolist() == [[150, 120, 90], [60, 140, 40]]


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ("red,green", "has 3 bands"),
        ("red,green,gren", "unknown band name gren"),
        ("red,red,blue", "duplicate band name red"),
    ],
)
def test_invalid_band_names_are_rejected(tmp_path, bands, message):
    with pytest.raises(MosaicError, match=message):
        open_mosaic(save_raster(tmp_path / "field.tif", RGB), bands=bands.split(","))
