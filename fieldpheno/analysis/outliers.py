"""Detection of plots whose value disagrees with their replicates, or else with the field."""

import numpy as np
import pandas as pd

MIN_OUTLIER_SCORE = 4
_MIN_PLOT_COUNT = 6
_MAD_TO_SD, _MEAN_DEVIATION_TO_SD = 1.4826, 1.2533


def find_outliers(values: np.ndarray, genotypes: np.ndarray, min_difference: float) -> pd.DataFrame:
    """Return `value`, `expected`, `is_replicated` and `score` for each outlier, indexed by its position.

    `genotypes` has a label per plot, which may be null. `score` is in robust standard deviations. An
    outlier also differs from `expected` by at least `min_difference`.
    """
    plots = pd.DataFrame({"value": values, "genotype": genotypes}).dropna(subset="value")
    value, groups = plots["value"], plots.groupby("genotype")["value"]
    counts, field_median = groups.transform("count"), value.median()
    others_mean = ((groups.transform("sum") - value) / (counts - 1)).where(counts > 1)
    if others_mean.count() < _MIN_PLOT_COUNT:
        others_mean[:] = np.nan
    is_replicated = others_mean.notna()
    # The median keeps one outlier from implicating the other plots of its genotype.
    expected = groups.transform("median").where(counts > 2, others_mean).where(is_replicated, field_median)
    scale = np.where(is_replicated, _estimate_sd(value - others_mean), _estimate_sd(value - field_median))
    differences = (value - expected).abs()
    # Of two plots that disagree, the one farther from the field's median is reported.
    is_farther = (counts != 2) | ((value - field_median).abs() >= (expected - field_median).abs())
    table = pd.DataFrame(
        {"value": value, "expected": expected, "is_replicated": is_replicated, "score": differences / scale}
    )
    return table[(table["score"] > MIN_OUTLIER_SCORE) & (differences >= min_difference) & is_farther]


def _estimate_sd(deviations: pd.Series) -> float:
    """Return a robust standard deviation. The median absolute deviation of counts is often zero."""
    sizes = deviations.abs().dropna()
    if len(sizes) < _MIN_PLOT_COUNT:
        return np.nan
    return _MAD_TO_SD * sizes.median() or _MEAN_DEVIATION_TO_SD * sizes.mean()
