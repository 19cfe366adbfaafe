import numpy as np
import pytest

from fieldpheno.traits.morphology import estimate_bbch


@pytest.mark.parametrize(
    ("areas_cm2", "expected_stage"),
    [
        ([1] * 1, 10),
        ([1] * 2, 10),
        ([2] * 4, 12),
        ([2] * 5, 12),
        ([7] * 6, 14),
        ([2, 2] + [20] * 5, 15),
        ([40] * 7, 17),
        ([3] * 3 + [60] * 14, 19),
    ],
)
def test_bbch_stage_excludes_cotyledons(areas_cm2, expected_stage):
    assert estimate_bbch(np.zeros(len(areas_cm2), int), np.array(areas_cm2, float), 1).tolist() == [
        expected_stage
    ]
