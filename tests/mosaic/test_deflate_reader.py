import struct

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.deflate_reader import read_planes, to_window
from fieldpheno.mosaic.reader import read_metadata
from tests.helpers.mosaics import TILED, corrupt_block, make_soil_image, save_raster

RGB = make_soil_image(150, 200)
RGB[:64, :64] = 0
BOX = Box(37, 21, 150, 199)
LAYOUTS = pytest.mark.parametrize(
    "layout", [TILED, {"blockysize": 16}, TILED | {"sparse_ok": True}], ids=["tiles", "strips", "sparse"]
)


def read_actual_and_expected(path):
    with rasterio.open(path) as dataset:
        return read_planes(dataset, BOX), dataset.read(window=to_window(BOX))


@LAYOUTS
@pytest.mark.parametrize("predictor", [1, 2])
@pytest.mark.parametrize("bands", [[0, 1, 2], [0, 1, 2, 0, 1]])
def test_deflate_pixels_match_gdal(tmp_path, layout, predictor, bands):
    path = save_raster(
        tmp_path / "field.tif", RGB[..., bands], compress="deflate", predictor=predictor, **layout
    )
    np.testing.assert_array_equal(*read_actual_and_expected(path))


@LAYOUTS
@pytest.mark.parametrize("tables_mode", [0, 1, 3])
def test_jpeg_pixels_match_gdal(tmp_path, layout, tables_mode):
    options = {"compress": "jpeg", "photometric": "ycbcr", "jpegtablesmode": tables_mode}
    path = save_raster(tmp_path / "field.tif", RGB, **options, **layout)
    np.testing.assert_array_equal(*read_actual_and_expected(path))


@LAYOUTS
@pytest.mark.parametrize("predictor", [1, 2])
def test_legacy_deflate_code_gives_the_stored_pixels(tmp_path, layout, predictor):
    path = save_raster(tmp_path / "field.tif", RGB, compress="deflate", predictor=predictor, **layout)
    old_entry, new_entry = (struct.pack("<HHII", 259, 3, 1, code) for code in (8, 32946))
    assert old_entry in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old_entry, new_entry))
    with rasterio.open(path) as dataset:
        assert not read_planes(dataset, Box(0, 0, 16, 16)).any()
        np.testing.assert_array_equal(read_planes(dataset, BOX), RGB[37:, 21:199].transpose(2, 0, 1))


@st.composite
def draw_tiff(draw):
    """Return the pixels and the creation options of a TIFF."""
    codec = draw(st.sampled_from(["deflate"] * 6 + ["none", "lzw", "zstd", "packbits", "lerc", "jpeg"]))
    dtype = np.dtype(
        draw(st.sampled_from(["u1"] * 5 + ([] if codec == "jpeg" else ["i1", "u2", "i2", "u4", "f4", "f8"])))
    )
    band_count = draw(st.integers(1, 4 if codec == "jpeg" else 6))
    options = {
        "compress": codec,
        "interleave": draw(st.sampled_from(["pixel", "pixel", "band"])),
        "endianness": draw(st.sampled_from(["little", "big"])),
        "bigtiff": draw(st.sampled_from(["no", "yes"])),
        "sparse_ok": draw(st.booleans()),
        "nodata": draw(st.sampled_from([None, 0, 7])),
        "tiled": draw(st.booleans()),
        "blockysize": draw(st.sampled_from([16, 32, 96])),
    }
    if options["tiled"]:
        options["blockxsize"] = draw(st.sampled_from([16, 48, 128]))
    elif codec != "jpeg":
        options["blockysize"] = draw(st.sampled_from([1, 7, 70]))
    if dtype.kind == "u" and codec not in ("jpeg", "lerc") and draw(st.integers(0, 4)) == 4:
        options["nbits"] = 8 * dtype.itemsize - 1
    elif codec in ("deflate", "lzw", "zstd"):
        options["predictor"] = draw(st.integers(1, 3 if dtype.kind == "f" else 2))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    pixels = rng.integers(0, 128, (70, 90, band_count)).astype(dtype)
    pixels[:32, : draw(st.sampled_from([0, 48, 90]))] = options["nodata"] or 0
    if draw(st.booleans()):
        options["mask"] = rng.random((70, 90)) < 0.8
    return pixels, options


@settings(max_examples=120, derandomize=True, deadline=None)
@given(tiff=draw_tiff(), top=st.integers(0, 69), left=st.integers(0, 89), size=st.integers(1, 90))
def test_any_tiff_gives_the_pixels_that_gdal_reads(tmp_path_factory, tiff, top, left, size):
    pixels, options = tiff
    path = save_raster(tmp_path_factory.mktemp("tiff") / "field.tif", pixels, **options)
    source = read_metadata(path).source
    box = Box(top, left, top + size, left + size) & source.bounds
    planes = np.full((pixels.shape[2], *box.shape), options["nodata"] or 0, pixels.dtype)
    for chunk in source.scan(box):
        planes[:, *chunk.box.to_slices(box)] = chunk.planes
        if "mask" in options:
            np.testing.assert_array_equal(chunk.mask > 0, options["mask"][chunk.box.to_slices(source.bounds)])
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(planes, dataset.read(window=to_window(box)))


@pytest.mark.parametrize(("dtype", "interleave"), [("u1", "pixel"), ("u1", "band"), ("u2", "pixel")])
def test_corrupt_deflate_block_fails_checksum(tmp_path, dtype, interleave):
    path = save_raster(
        tmp_path / "field.tif", RGB.astype(dtype), compress="deflate", interleave=interleave, **TILED
    )
    corrupt_block(path, column=1, row=1)
    with pytest.raises(ValueError, match="checksum"):
        read_actual_and_expected(path)
