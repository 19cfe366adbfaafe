import numpy as np
import pytest
import shapely

from fieldpheno.geometry.box import Box
from fieldpheno.geometry.scanlines import PolygonEdges
from fieldpheno.mosaic.normalization import Patch
from fieldpheno.traits import zonal_statistics
from fieldpheno.traits.zonal_statistics import sum_indices

WINDOW, BLOCK = Box(10, 10, 50, 50), Box(20, 16, 40, 48)
IN_PLOT = np.s_[10:30, 6:20]


def sum_in_plot(patch, canopy, left=0, **user_indices):
    plots = PolygonEdges.from_shapes(np.array([shapely.box(left, 0, left + 30, 99)]))
    table = sum_indices(plots, patch, WINDOW, BLOCK, canopy, user_indices)
    return {name: table[name].to_numpy().sum() for name in table.column_names}


@pytest.mark.parametrize("valid_fraction", [0, 0.5, 1])
@pytest.mark.parametrize("left", [0, 500])
def test_sums_include_only_valid_pixels_of_the_block(valid_fraction, left):
    rng = np.random.default_rng(0)
    patch = Patch(rng.integers(1, 256, (40, 40, 3), np.uint8), rng.random((40, 40)) < valid_fraction)
    canopy = rng.random((40, 40)) < 0.3
    sums, is_valid = sum_in_plot(patch, canopy, left), patch.valid[IN_PLOT] & (left == 0)
    red, green, _ = np.moveaxis(patch.rgb[IN_PLOT].astype(float), -1, 0)
    ngrdi = (green - red) / (green + red)
    assert sums["imaged"] == is_valid.sum()
    assert sums["ngrdi_mean"] == pytest.approx(ngrdi[is_valid].sum(), abs=1e-3)
    assert sums["ngrdi_canopy_mean"] == pytest.approx(ngrdi[is_valid & canopy[IN_PLOT]].sum(), abs=1e-3)


def test_compiled_indices_equal_their_expressions(monkeypatch):
    monkeypatch.setattr(zonal_statistics, "_STRIP_PX", 300)
    patch = Patch(np.random.default_rng(0).integers(1, 256, (40, 40, 3), np.uint8), None)
    names = ("gli", "ngrdi", "exg")
    sums = sum_in_plot(
        patch, None, **{f"user_{name}": zonal_statistics.BUILTIN_INDICES[name] for name in names}
    )
    for column in (name + suffix for name in names for suffix in ("_mean", "_canopy_mean", "_mean.count")):
        assert sums[f"user_{column}"] == pytest.approx(sums[column], abs=1e-3)


def test_undefined_values_are_left_out_of_an_index():
    bands = {
        name: np.full((40, 40), value, np.float32)
        for name, value in (("red", 0.1), ("green", 0.2), ("nir", 0.9))
    }
    bands["nir"][:20] = np.nan
    sums = sum_in_plot(Patch(np.zeros((40, 40, 3), np.uint8), None, bands), None)
    assert sums["ndvi_mean"] / sums["ndvi_mean.count"] == pytest.approx(0.8)
    assert sums["ndvi_mean.count"] == sums["imaged"] / 2
    assert sums["crop"] == sums["imaged"]  # Without NIR, the visible bands decide.
