import numpy as np
import pytest

from fieldpheno.stand.closure import find_closed_canopy
from tests.helpers.stands import make_candidates

POSITIONS = np.mgrid[:40, :4].reshape(2, -1).T * (200, 500)
IS_LEFT = POSITIONS[:, 0] < 4000
CANDIDATES = make_candidates(POSITIONS, 40_000, contact_fractions=np.where(IS_LEFT, 0.5, 0.1))


def test_each_plot_is_closed_or_open_as_a_whole():
    is_crop = np.arange(len(POSITIONS)) % 3 > 0
    assert (find_closed_canopy(CANDIDATES, is_crop, IS_LEFT.astype(int)) == IS_LEFT).all()


@pytest.mark.parametrize("is_crop", [True, False])
def test_closed_vegetation_outside_plots_is_canopy_only_if_it_is_crop(is_crop):
    is_closed = find_closed_canopy(CANDIDATES, np.full(len(POSITIONS), is_crop), np.full(len(POSITIONS), -1))
    is_far_from_border = np.abs(POSITIONS[:, 0] - 4000) > 1000
    assert (is_closed == (IS_LEFT & is_crop))[is_far_from_border].all()
