import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldpheno.errors import ConfigError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.tiling.tiles import Tiling, trim_to_vegetation

BOXES = st.builds(
    lambda top, left, height, width: Box(top, left, top + height, left + width),
    *[st.integers(-500, 500)] * 2,
    *[st.integers(1, 300)] * 2,
)


@given(box=BOXES, width=st.integers(5, 400), height=st.integers(5, 400))
def test_split_covers_each_pixel_once(box, width, height):
    cover_counts = np.zeros(box.shape, int)
    for part in box.split(Size(width, height)):
        cover_counts[part.to_slices(box)] += 1
        assert part & box == part
    assert (cover_counts == 1).all()


@given(
    seed=st.integers(0, 1000),
    vegetation_fraction=st.sampled_from([0, 0.001, 0.01, 0.5]),
    margin=st.sampled_from([0, 24]),
)
def test_trimmed_tiles_cover_the_vegetation_of_the_core_once(seed, vegetation_fraction, margin):
    vegetation_mask = np.random.default_rng(seed).random((64, 128)) < vegetation_fraction
    bounds, core = Box(0, 0, 512, 1024), Box(32, 64, 480, 960)
    cover_counts, expected_mask = np.zeros(vegetation_mask.shape, int), np.zeros_like(vegetation_mask)
    expected_mask[core.to_slices(bounds, 8)] = vegetation_mask[core.to_slices(bounds, 8)]
    for box in trim_to_vegetation(core, vegetation_mask, margin):
        cover_counts[box.to_slices(bounds, 8)] += 1
        assert box & core == box
    assert cover_counts.max() <= 1
    assert cover_counts[expected_mask].all()


def test_trimming_excludes_the_soil_between_two_rows():
    vegetation_mask = np.zeros((56, 120), bool)
    vegetation_mask[:, 10:25] = vegetation_mask[:, 70:85] = True
    assert sorted(trim_to_vegetation(Box(0, 0, 448, 960), vegetation_mask, 24)) == [
        Box(0, 80, 448, 200),
        Box(0, 560, 448, 680),
    ]


def test_overlap_that_leaves_no_core_is_rejected():
    with pytest.raises(ConfigError, match="cannot overlap by 500"):
        Tiling(Size(1024, 512), 500)
