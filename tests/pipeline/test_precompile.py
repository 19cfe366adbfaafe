from unittest.mock import patch

from numba import njit

import fieldpheno
from fieldpheno.pipeline.precompile import measure_one_cell, precompile_outlines
from fieldpheno.traits import midrib
from fieldpheno.vectorization import contours, regions
from tests.helpers.mosaics import save_raster
from tests.helpers.runs import render_beets


def test_precompiled_signatures_are_those_of_a_run(tmp_path):
    functions = contours._trace_regions, midrib._measure_leaves, regions.label_pixels
    fieldpheno.run(save_raster(tmp_path / "field.tif", render_beets()), crop="beet")
    signatures = [function.signatures for function in functions]
    measure_one_cell()
    assert [function.signatures for function in functions] == signatures


def test_second_process_starts_once_and_only_on_a_cache_miss():
    measure_one_cell()
    with patch("subprocess.Popen") as popen:
        with precompile_outlines():
            measure_one_cell()
            popen.assert_not_called()
            assert njit(lambda: 1)() + njit(lambda: 2)() == 3
        popen.assert_called_once()
        popen.return_value.__enter__.return_value.kill.assert_called_once()
