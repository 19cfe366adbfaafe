import numpy as np
import pytest

from fieldpheno.analysis.outliers import find_outliers


def test_plot_that_disagrees_with_its_replicate_is_reported_but_not_an_extreme_genotype():
    rng = np.random.default_rng(0)
    genotypes = np.arange(100) % 50
    values = rng.normal(60, 3, 50)[genotypes] + rng.normal(size=100)
    values[[3, 53]] -= 40
    values[[7, 20]] = 30, np.nan
    outliers = find_outliers(values, genotypes, min_difference=5)
    assert outliers["expected"].to_dict() == {7: pytest.approx(values[57])}
    assert find_outliers(values, np.full(100, None), min_difference=5).index.tolist() == [3, 7, 53]


@pytest.mark.parametrize(
    ("values", "expected_indices"),
    [
        ([16] * 18 + [15, 9], [19]),
        ([16] * 19 + [15], []),
        ([16] * 20, []),
        ([16, 16, 2], []),
        ([np.nan] * 9, []),
    ],
)
def test_tied_counts_and_small_trials(values, expected_indices):
    outliers = find_outliers(np.array(values, float), np.full(len(values), None), min_difference=3)
    assert outliers.index.tolist() == expected_indices
