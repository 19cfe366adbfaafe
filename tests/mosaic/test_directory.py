"""Directories with one file per band, as photogrammetry software exports them."""

import numpy as np
import pytest
from affine import Affine

from fieldpheno.errors import MosaicError
from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.reader import open_mosaic
from tests.helpers.mosaics import MILLIMETER_TRANSFORM, make_soil_image, save_raster

RNG = np.random.default_rng(0)
BANDS = {
    name: RNG.normal(level, 100, (80, 112)).astype(np.uint16)
    for name, level in {"Green": 900, "Red": 600, "RedEdge": 2000, "NIR": 4000}.items()
}


def save_bands(directory, template, **profile):
    for name, band in BANDS.items():
        save_raster(directory / template.format(name), band, **profile)


@pytest.mark.parametrize("is_cached", [False, True])
def test_band_files_with_alpha_are_preferred_and_masked(tmp_path, is_cached):
    save_bands(tmp_path, "red_farm_noalpha_reflectance_{}.tif")
    save_raster(tmp_path / "dsm.tif", BANDS["Red"])
    expected_valid = np.ones((80, 112), bool)
    for index, (name, band) in enumerate(BANDS.items()):
        alpha = np.full_like(band, 255)
        alpha[index] = expected_valid[index] = 0
        path = tmp_path / f"red_farm_transparent_reflectance_{name}.tif"
        save_raster(path, np.dstack([band, alpha]), alpha="yes")
    mosaic = open_mosaic(tmp_path)
    if is_cached:
        mosaic = mosaic.attach_strip_cache(tmp_path)
        mosaic.strip_cache.cache_strip(mosaic.bounds)
    patch = mosaic.read(mosaic.bounds)
    np.testing.assert_array_equal(patch.valid, expected_valid)
    np.testing.assert_equal(patch.spectral, {name.lower(): band for name, band in BANDS.items()})


@pytest.mark.parametrize("box", [Box(0, 0, 160, 224), Box(31, 7, 90, 200)])
def test_composite_supplies_the_colors_and_band_files_the_spectral_values(tmp_path, box):
    rgb = make_soil_image()
    save_raster(tmp_path / "result.tif", rgb)
    save_bands(tmp_path, "result_{}.tif", transform=MILLIMETER_TRANSFORM @ Affine(2, 0, 6, 0, 2, 0))
    mosaic = open_mosaic(tmp_path)
    patch, slices = mosaic.read(box), box.to_slices(mosaic.bounds)
    expected_nir = np.full((160, 224), np.nan)
    expected_nir[:, 6:] = BANDS["NIR"].repeat(2, axis=0).repeat(2, axis=1)[:, :-6]
    np.testing.assert_array_equal(patch.rgb, rgb[slices])
    np.testing.assert_array_equal(patch.get_band("nir"), expected_nir[slices])
    assert "nir" in mosaic.band_names
    assert tmp_path / "result_NIR.tif" in mosaic.metadata.files


def test_numbered_band_files_take_explicit_names(tmp_path):
    for index, band in enumerate(BANDS.values()):
        save_raster(tmp_path / f"band{index}.tif", band)
    mosaic = open_mosaic(tmp_path, bands="green,red,rededge,nir")
    np.testing.assert_array_equal(mosaic.read(mosaic.bounds).get_band("nir"), BANDS["NIR"])


def test_band_files_of_two_flights_are_rejected(tmp_path):
    save_bands(tmp_path, "0501_{}.tif")
    save_bands(tmp_path, "0601_{}.tif")
    with pytest.raises(MosaicError, match="different sets of bands"):
        open_mosaic(tmp_path)
