import numpy as np
import pytest
import shapely
from affine import Affine

from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import LocalFrame
from fieldpheno.traits.footprint import build_footprint_layer, trace_block_footprint

BOUNDS = Box(0, 0, 403, 605)
GEOREFERENCE = Georeference(Affine.scale(0.01, -0.01))


def build_footprint(valid, block_size):
    tables = [trace_block_footprint(valid, BOUNDS, block) for block in BOUNDS.split(block_size)]
    layer = build_footprint_layer(tables, GEOREFERENCE, LocalFrame.from_georeference(GEOREFERENCE, BOUNDS))
    return layer["area_m2"][0].as_py(), shapely.from_wkb(layer["geometry"][0].as_py())


@pytest.mark.parametrize("valid_fraction", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("block_size", [Size(1024, 1024), Size(128, 64)])
def test_fragmented_footprint_is_valid_and_has_the_imaged_area(valid_fraction, block_size):
    cells = np.random.default_rng(0).random((17, 26)) < valid_fraction
    valid = cells.repeat(24, axis=0).repeat(24, axis=1)[:403, :605]
    area_m2, footprint = build_footprint(valid, block_size)
    rows, columns = np.mgrid[12:403:24, 12:605:24]
    assert footprint.is_valid
    assert area_m2 == pytest.approx(valid.sum() / 1e4, rel=0.01)
    np.testing.assert_array_equal(
        shapely.contains_xy(footprint, columns / 100, -rows / 100), valid[rows, columns]
    )


def test_fully_imaged_blocks_merge_into_one_rectangle():
    _, footprint = build_footprint(None, Size(128, 64))
    assert footprint.symmetric_difference(shapely.box(0, -4.03, 6.05, 0)).area < 1e-9
    assert len(footprint.geoms) == 1


def test_empty_mosaic_has_no_footprint():
    assert build_footprint(np.zeros(BOUNDS.shape, bool), Size(128, 64)) == (0, None)
