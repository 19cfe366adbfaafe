"""White and black regions are invalid only if they are an undeclared border."""

import numpy as np
import pytest

from fieldpheno.geometry.box import Size
from fieldpheno.mosaic.reader import open_mosaic
from tests.helpers.mosaics import TILED, make_soil_image, save_raster

RGB = make_soil_image(400, 400)
ROWS, COLUMNS = np.indices(RGB.shape[:2])
IS_CORNER = ROWS + COLUMNS > 620
IS_NOTCH = (ROWS < 230) & (COLUMNS >= 250) & (COLUMNS < 340)
IS_MULCH = (ROWS >= 150) & (ROWS < 330) & (COLUMNS >= 50) & (COLUMNS < 150)


def paint_regions(level):
    return np.where((IS_CORNER | IS_NOTCH | IS_MULCH)[..., None], np.uint8(level), RGB)


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize(
    "profile", [TILED, {"blockysize": 1}, {"driver": "PNG"}], ids=["tiles", "strips", "png"]
)
def test_only_regions_connected_to_the_edge_are_invalid_in_any_box(tmp_path, level, profile):
    mosaic = open_mosaic(save_raster(tmp_path / "field", paint_regions(level), **profile))
    for box in [mosaic.bounds, *mosaic.bounds.split(Size(100, 100))]:
        valid = mosaic.read(box).valid
        expected = ~(IS_CORNER | IS_NOTCH)[box.to_slices(mosaic.bounds)]
        np.testing.assert_array_equal(True if valid is None else valid, expected)


def test_white_border_inside_a_nodata_border_is_invalid(tmp_path):
    pixels = RGB.copy()
    pixels[:, :100] = 255
    pixels[:20] = pixels[-20:] = pixels[:, :20] = 0
    mosaic = open_mosaic(save_raster(tmp_path / "field.tif", pixels, nodata=0))
    np.testing.assert_array_equal(
        mosaic.read(mosaic.bounds).valid, (ROWS >= 20) & (ROWS < 380) & (COLUMNS >= 100)
    )


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("has_alpha", [True, False], ids=["alpha", "mask"])
def test_alpha_or_mask_alone_determines_validity(tmp_path, level, has_alpha):
    pixels = np.dstack([paint_regions(level), ~IS_CORNER * np.uint8(255)])[..., : 3 + has_alpha]
    mosaic = open_mosaic(save_raster(tmp_path / "field.tif", pixels, mask=None if has_alpha else ~IS_CORNER))
    np.testing.assert_array_equal(mosaic.read(mosaic.bounds).valid, ~IS_CORNER)
