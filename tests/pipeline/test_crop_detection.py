from dataclasses import replace

import pytest
from affine import Affine

from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.pipeline.model_selection import BEET_CROP, ROW_CROP, detect_crop
from fieldpheno.simulation.crops import grow_maize
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.simulation.plants import grow_beet
from tests.helpers.mosaics import MILLIMETER_TRANSFORM, save_raster


@pytest.mark.parametrize(
    ("habit", "size_mm", "expected"),
    [(grow_beet, 50, BEET_CROP), (grow_beet, 120, BEET_CROP), (grow_maize, 120, ROW_CROP)],
)
def test_simulated_crop_is_detected(tmp_path, habit, size_mm, expected):
    field = make_demo_field(1, size_mm)
    pixels = render_field(replace(field, crop=replace(field.crop, habit=habit)), Box(0, 0, 384, 384), 3).rgb
    ortho = save_raster(tmp_path / "field.tif", pixels, transform=MILLIMETER_TRANSFORM @ Affine.scale(3))
    assert detect_crop([open_mosaic(ortho)]) == expected


@pytest.mark.parametrize(
    ("name", "gsd_mm", "expected"),
    [
        ("check/maize_plots/images/500001.jpg", 3.3, ROW_CROP),
        ("orthos/potato_field/potato_field.tif", None, ROW_CROP),
        ("check/large_beets/large_beets.tif", None, BEET_CROP),
    ],
)
def test_real_crop_is_detected(real_data, name, gsd_mm, expected):
    assert detect_crop([open_mosaic(real_data / name, gsd_mm=gsd_mm)]) == expected
