"""A linear mixed model with fixed group and block effects, and independent random effects.

The groups are absorbed from Henderson's equations, so time and memory are linear in their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from fieldpheno.analysis.field_effects import build_indicator_matrix

_LOG_VARIANCE_RATIO_BOUNDS = (-12, 16)
_RANK_TOLERANCE = 1e-8
_MIN_RANDOM_EFFECT_DF = 10
"""With fewer residual degrees of freedom, the variances of the random effects are not estimated."""


@dataclass(frozen=True)
class Fit:
    means: np.ndarray
    """The best linear unbiased estimate of each group's mean, at the average of the other effects."""
    variances: np.ndarray
    """The error variance of each of `means`. NaN without residual degrees of freedom."""
    contrast_variance: float
    """Half the mean error variance of the difference between two of `means`."""
    corrected_values: np.ndarray
    """The observations without their block and random effects."""


class MixedModel:
    """The design of observations with the codes `groups` and `blocks`, and design matrices `effects`."""

    def __init__(self, groups: np.ndarray, blocks: np.ndarray, effects: Sequence[sparse.csr_array]) -> None:
        self._groups = build_indicator_matrix(groups)
        self._counts = self._groups.sum(axis=0)
        self._averaging = sparse.diags_array(1 / self._counts) @ self._groups.T

        # Only block contrasts within groups are estimable. The others are constrained to zero.
        block_design = build_indicator_matrix(blocks)
        eigenvalues, eigenvectors = np.linalg.eigh(self._compute_within_gram(block_design))
        contrasts = eigenvectors[:, eigenvalues > _RANK_TOLERANCE]
        self._fixed_count = contrasts.shape[1]
        self._residual_df = len(groups) - len(self._counts) - self._fixed_count

        # An effect that is constant within groups cannot be separated from them.
        effects = [
            effect
            for effect in effects
            if self._residual_df >= _MIN_RANDOM_EFFECT_DF
            and effect.power(2).sum() - self._counts @ (self._averaging @ effect).power(2).sum(axis=1)
            > _RANK_TOLERANCE * len(groups)
        ]
        self._effect_of_column = np.repeat(np.arange(len(effects)), [effect.shape[1] for effect in effects])
        self._effect_count = len(effects)
        self._design = sparse.hstack([block_design, *effects], format="csr")
        self._to_design = linalg.block_diag(contrasts, np.eye(len(self._effect_of_column)))
        self._gram = self._to_design.T @ self._compute_within_gram(self._design) @ self._to_design
        # Blocks are weighted equally, and their estimable contrasts sum to zero.
        self._average_row = self._design.mean(axis=0) @ self._to_design
        self._average_row[: self._fixed_count] = 0
        self._group_offsets = (self._averaging @ self._design) @ self._to_design - self._average_row

    def fit_values(self, values: np.ndarray) -> Fit:
        """Estimate the variances by restricted maximum likelihood (REML), and then the group means."""
        # Subtracting one observation keeps constant values exact.
        raw_means = values[0] + self._averaging @ (values - values[0])
        deviations = values - self._groups @ raw_means
        moments, total = self._to_design.T @ (self._design.T @ deviations), deviations @ deviations
        log_ratios = np.zeros(self._effect_count)
        if self._effect_count and total > 0:
            bounds = [_LOG_VARIANCE_RATIO_BOUNDS] * self._effect_count
            log_ratios = optimize.minimize(
                self._compute_deviance, log_ratios, args=(moments / np.sqrt(total),), jac=True, bounds=bounds
            ).x
        inverse_factor = self._invert_cholesky_factor(log_ratios)
        scores = inverse_factor @ moments
        coefficients = scores @ inverse_factor
        residual_variance = max(total - scores @ scores, 0) / (self._residual_df or np.nan)
        loadings = self._group_offsets @ inverse_factor.T
        contrast_variance = np.nan
        if len(loadings) > 1:
            contrast_variance = np.mean(1 / self._counts) + loadings.var(axis=0, ddof=1).sum()
        return Fit(
            raw_means - self._group_offsets @ coefficients,
            residual_variance * (1 / self._counts + np.square(loadings).sum(axis=1)),
            residual_variance * contrast_variance,
            values - self._design @ (self._to_design @ coefficients) + self._average_row @ coefficients,
        )

    def _compute_within_gram(self, design: sparse.csr_array) -> np.ndarray:
        """Return the Gram matrix of `design` after its group means are subtracted."""
        return (design.T @ design - (self._groups.T @ design).T @ (self._averaging @ design)).toarray()

    def _invert_cholesky_factor(self, log_ratios: np.ndarray) -> np.ndarray:
        """Return the inverse lower Cholesky factor of the coefficient matrix of the equations."""
        penalties = np.r_[np.zeros(self._fixed_count), np.exp(-log_ratios)[self._effect_of_column]]
        factor = np.linalg.cholesky(self._gram + np.diag(penalties))
        return linalg.lapack.dtrtri(factor, lower=True)[0] if len(factor) else factor

    def _compute_deviance(self, log_ratios: np.ndarray, moments: np.ndarray) -> tuple[float, np.ndarray]:
        """Return -2 times the profiled restricted log-likelihood, and its gradient.

        `log_ratios` are the logarithms of each effect's variance divided by the residual variance.
        `moments` are those of observations whose sum of squares within groups is 1.
        """
        inverse_factor = self._invert_cholesky_factor(log_ratios)
        scores = inverse_factor @ moments
        squared_error = max(1 - scores @ scores, np.finfo(float).eps)
        column_log_ratios = log_ratios[self._effect_of_column]
        log_determinant = column_log_ratios.sum() - 2 * np.log(inverse_factor.diagonal()).sum()
        random_columns = inverse_factor[:, self._fixed_count :]
        second_moments = np.square(scores @ random_columns) * self._residual_df / squared_error
        second_moments += np.square(random_columns).sum(axis=0)
        gradient = np.bincount(self._effect_of_column, 1 - second_moments * np.exp(-column_log_ratios))
        return self._residual_df * np.log(squared_error) + log_determinant, gradient
