"""Adjusted genotype means and repeatability for one flight."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fieldpheno.analysis.coverage import read_comparable_values
from fieldpheno.analysis.design import check_design, read_labels
from fieldpheno.analysis.field_effects import build_field_effects, build_indicator_matrix
from fieldpheno.analysis.mixed_model import Fit, MixedModel

__all__ = ["check_design", "fit_genotypes"]

GENOTYPE_DTYPES = {
    "genotype": "str",
    "trait": "str",
    "adjusted_mean": "float64",
    "standard_error": "float64",
    "plot_count": "int64",
}
REPEATABILITY_DTYPES = {"trait": "str", "repeatability": "float64"}
_MAX_UNREPLICATED_FRACTION, _MIN_UNREPLICATED_COUNT = 0.25, 30
"""With more plots of unreplicated genotypes than both, field effects are estimated across genotypes."""
_MIN_REPEAT_COUNT = 30
"""Fewer repeated plots can correct the block effects of that estimate, but not its field effects."""


@threadpool_limits.wrap(limits=1, user_api="blas")  # The matrices are too small to gain from threads.
def fit_genotypes(
    plots: pd.DataFrame,
    centers_m: np.ndarray | None,
    genotype: str,
    replicate: str | None,
    traits: Sequence[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables `genotypes` and `repeatability` for those `traits` that have a value in `plots`.

    `genotype` and `replicate` name columns of `plots`. `centers_m` has the (x, y) of each plot, or NaN.
    """
    codes, names = pd.factorize(read_labels(plots, genotype, "--genotype"), sort=True)
    blocks = np.zeros(len(plots), int)
    if replicate is not None:
        blocks = pd.factorize(read_labels(plots, replicate, "--replicate"))[0]
    effects = [] if centers_m is None else build_field_effects(np.asarray(centers_m, float))

    @lru_cache(maxsize=4)  # Most traits have the same missing plots.
    def build_models(mask_bytes: bytes) -> list[MixedModel]:
        """Return the models to fit in sequence, each to the corrected values of the previous one."""
        is_used = np.frombuffer(mask_bytes, bool)
        groups, used_effects = codes[is_used], [effect[is_used] for effect in effects]
        unreplicated_count = (np.bincount(groups) == 1).sum()
        if unreplicated_count <= max(_MAX_UNREPLICATED_FRACTION * len(groups), _MIN_UNREPLICATED_COUNT):
            return [MixedModel(groups, blocks[is_used], used_effects)]
        # A few checks cannot map a field. In a randomized trial every plot can, with its genotype as noise.
        zeros = np.zeros_like(groups)
        block_effects = [build_indicator_matrix(blocks[is_used])]
        all_effects = used_effects + block_effects
        # The second model restores the genetic differences that the first took for other effects.
        has_many_repeats = len(groups) - len(np.unique(groups)) >= _MIN_REPEAT_COUNT
        return [
            MixedModel(zeros, zeros, all_effects),
            MixedModel(groups, zeros, all_effects if has_many_repeats else block_effects),
        ]

    tables, repeatabilities = [pd.DataFrame(columns=list(GENOTYPE_DTYPES)).astype(GENOTYPE_DTYPES)], []
    for trait in dict.fromkeys(traits):
        values = read_comparable_values(plots, trait)
        is_used = np.isfinite(values) & (codes >= 0)
        if not is_used.any():
            continue
        values = values[is_used]
        for model in build_models(is_used.tobytes()):
            fit = model.fit_values(values)
            values = fit.corrected_values
        plot_counts = np.bincount(codes[is_used], minlength=len(names))
        estimates = np.full((2, len(names)), np.nan)
        estimates[:, plot_counts > 0] = fit.means, np.sqrt(fit.variances)
        tables.append(
            pd.DataFrame(dict(zip(GENOTYPE_DTYPES, (names, trait, *estimates, plot_counts), strict=True)))
        )
        repeatabilities.append((trait, _compute_repeatability(fit)))
    return (
        pd.concat(tables, ignore_index=True).astype(GENOTYPE_DTYPES),
        pd.DataFrame(repeatabilities, columns=list(REPEATABILITY_DTYPES)).astype(REPEATABILITY_DTYPES),
    )


def _compute_repeatability(fit: Fit) -> float:
    """Return the fraction of the variance between the adjusted means that is not error."""
    if np.isnan(fit.contrast_variance) or np.ptp(fit.means) == fit.contrast_variance == 0:
        return np.nan
    variance = fit.means.var(ddof=1)
    return 1 - fit.contrast_variance / variance if variance > fit.contrast_variance else 0.0
