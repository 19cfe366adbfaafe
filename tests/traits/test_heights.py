"""Heights on a 20 m field whose canopy is 80 cm above undulating terrain."""

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Transformer
from scipy.ndimage import gaussian_filter

from fieldpheno.errors import ElevationError
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.traits.heights import HeightSampler
from tests.helpers.mosaics import NORTH, UTM, WEST, save_raster

TRANSFORM = Affine(0.1, 0, WEST, 0, -0.1, NORTH)
FEET_GRID = {"crs": "EPSG:2264", "transform": Affine(0.328, 0, 2_100_000, 0, -0.328, 740_000)}
SOIL_RGB, LEAF_RGB, STRAW_RGB = (140, 110, 90), (60, 140, 50), (200, 170, 100)
ROWS, COLUMNS = np.indices((200, 200))
TERRAIN_M = 300 + 0.002 * COLUMNS + 0.001 * ROWS + 0.01 * np.sin(ROWS / 9)
IS_PLOT = (ROWS % 40 >= 10) & (COLUMNS % 40 >= 10)
IS_CLOSED = np.ones((200, 200), bool)
SURFACE_M = TERRAIN_M + 0.8 * IS_PLOT
PLOTS = shapely.box([12, 92, 132], [12, 92, 172], [38, 118, 158], [38, 118, 198])


@pytest.fixture
def save_model(tmp_path):
    def save(name, values, band_unit=None, **profile):
        path = save_raster(tmp_path / name, values.astype("f4"), **{"transform": TRANSFORM} | profile)
        if band_unit:
            with rasterio.open(path, "r+") as dataset:
                dataset.units = [band_unit]
        return path

    return save


def measure_heights_m(dsm, dtm=None, is_canopy=IS_PLOT, color=LEAF_RGB, unit=None, **profile):
    pixels = np.where(is_canopy[..., None], color, SOIL_RGB).astype(np.uint8)
    mosaic = open_mosaic(
        save_raster(dsm.with_name("ortho.tif"), pixels, **{"transform": TRANSFORM} | profile)
    )
    sampler, bounds = HeightSampler.from_files(dsm, dtm, mosaic, unit), mosaic.bounds
    terrain = sampler.estimate_terrain_levels(
        [sampler.sum_bare_elevations(mosaic.read(bounds), bounds, bounds)]
    )
    return sampler.measure_plot_heights(PLOTS, np.ones(len(PLOTS)), terrain)[0]


@pytest.mark.parametrize(
    ("error_m", "tolerance_m"),
    [
        (0, 0.005),
        (0.08, 0.005),
        (-1, 0.005),
        (47, 0.005),
        (0.003 * COLUMNS, 0.005),
        (1 - 5e-6 * ((ROWS - 100) ** 2 + (COLUMNS - 100) ** 2), 0.025),
    ],
    ids=["none", "small", "low", "geoid", "tilt", "dome"],
)
def test_dtm_is_leveled_to_the_visible_soil(save_model, error_m, tolerance_m):
    heights_m = measure_heights_m(
        save_model("dsm.tif", SURFACE_M), save_model("dtm.tif", TERRAIN_M + error_m)
    )
    assert heights_m == pytest.approx(0.8, abs=tolerance_m)


@pytest.mark.parametrize(
    "is_canopy", [IS_PLOT, COLUMNS % 8 < 3, COLUMNS % 12 < 9], ids=["plots", "rows", "wide rows"]
)
def test_swapped_dsm_and_dtm_give_no_heights(save_model, caplog, is_canopy):
    surface_m = TERRAIN_M + 0.4 * gaussian_filter(is_canopy.astype(float), 1)
    dsm, dtm = save_model("dsm.tif", surface_m), save_model("dtm.tif", TERRAIN_M)
    assert np.isnan(measure_heights_m(dtm, dsm, is_canopy)).all()
    assert "swapped" in caplog.text


@pytest.mark.parametrize("color", [LEAF_RGB, STRAW_RGB], ids=["green", "ripe"])
def test_soil_at_one_edge_levels_the_dtm_under_a_wide_canopy(save_model, caplog, color):
    terrain_m, is_canopy = TERRAIN_M + 0.3 * np.sin(COLUMNS / 20), COLUMNS >= 10
    dsm, dtm = save_model("dsm.tif", terrain_m + 0.8 * is_canopy), save_model("dtm.tif", terrain_m - 2)
    assert measure_heights_m(dsm, dtm, is_canopy, color) == pytest.approx(0.8, abs=0.01)
    assert "offset by +200 cm from dtm.tif" in caplog.text


@pytest.mark.parametrize(("error_m", "expected_m"), [(0, 0.8), (-47, np.nan), (2, np.nan)])
@pytest.mark.parametrize(
    "is_green", [IS_CLOSED, (ROWS % 20 > 4) | (COLUMNS % 20 > 4)], ids=["green", "flowering"]
)
def test_closed_canopy_uses_only_a_plausible_dtm(save_model, is_green, error_m, expected_m):
    dsm, dtm = save_model("dsm.tif", TERRAIN_M + 0.8), save_model("dtm.tif", TERRAIN_M + error_m)
    assert measure_heights_m(dsm, dtm, is_green) == pytest.approx(expected_m, abs=0.005, nan_ok=True)


@pytest.mark.parametrize(("base_m", "fill"), [(300, 0), (2, 0), (-5, 0), (300, -99), (20, 255), (300, -9999)])
def test_undeclared_fill_is_not_an_elevation(save_model, base_m, fill):
    surface_m = SURFACE_M - 300 + base_m
    surface_m[:, 185:], surface_m[:, 184] = fill, (fill + base_m) / 2
    assert measure_heights_m(save_model("dsm.tif", surface_m)) == pytest.approx(0.8, abs=0.03)


def test_plot_on_the_fill_of_a_dtm_has_no_height(save_model):
    dsm, dtm = save_model("dsm.tif", SURFACE_M), save_model("dtm.tif", TERRAIN_M * (ROWS < 160))
    assert measure_heights_m(dsm, dtm) == pytest.approx([0.8, 0.8, np.nan], abs=0.005, nan_ok=True)


def test_alpha_band_masks_an_elevation_model(save_model):
    bands = np.dstack([SURFACE_M - 3 * (ROWS >= 160), 255 * (ROWS < 160)])
    heights_m = measure_heights_m(save_model("dsm.tif", bands, alpha="yes"))
    assert heights_m == pytest.approx([0.8, 0.8, np.nan], abs=0.03, nan_ok=True)


def test_zero_is_the_soil_of_a_height_model(save_model):
    assert measure_heights_m(save_model("dsm.tif", 0.8 * IS_PLOT)) == pytest.approx(0.8, abs=0.001)


@pytest.mark.parametrize(
    ("meters_per_value", "band_unit", "unit", "grid"),
    [
        (0.3048, None, None, FEET_GRID),
        (1, None, "m", FEET_GRID),
        (1, "metre", None, FEET_GRID),
        (0.3048, None, "ft", {}),
        (0.3048, "m", "ft", {}),
        (0.01, "centimetres", None, {}),
        (0.001, None, "mm", {}),
    ],
)
def test_vertical_unit_is_explicit_declared_or_horizontal(
    save_model, caplog, meters_per_value, band_unit, unit, grid
):
    dsm = save_model("dsm.tif", SURFACE_M / meters_per_value, band_unit, **grid)
    assert measure_heights_m(dsm, unit=unit, **grid) == pytest.approx(0.8, abs=0.03)
    assert ("assuming feet" in caplog.text) == (band_unit is unit is None)


@pytest.mark.parametrize(("dsm_scale", "dtm_unit", "grid"), [(1, "m", FEET_GRID), (0.3048, None, {})])
def test_dtm_corrects_the_assumed_unit(save_model, dsm_scale, dtm_unit, grid):
    dsm = save_model("dsm.tif", SURFACE_M / dsm_scale, **grid)
    dtm = save_model("dtm.tif", TERRAIN_M, dtm_unit, **grid)
    assert measure_heights_m(dsm, dtm, **grid) == pytest.approx(0.8, abs=0.005)


def test_undeclared_centimeters_give_no_heights(save_model, caplog):
    with pytest.raises(ElevationError, match="--dsm-unit"):
        measure_heights_m(save_model("dsm.tif", 100 * SURFACE_M))
    assert np.isnan(measure_heights_m(save_model("dsm.tif", 100 * (SURFACE_M - 290)))).all()
    assert "--dsm-unit" in caplog.text


@pytest.mark.parametrize(("crs", "is_inaccurate"), [("EPSG:31467", True), ("EPSG:32631", False)])
def test_inaccurate_datum_shift_is_reported(save_model, caplog, crs, is_inaccurate):
    west, north = Transformer.from_crs(UTM, crs, always_xy=True).transform(WEST, NORTH)
    measure_heights_m(
        save_model("dsm.tif", SURFACE_M, crs=crs, transform=Affine(0.1, 0, west, 0, -0.1, north))
    )
    assert ("different datums" in caplog.text) == is_inaccurate
