"""A logistic model of what the crop of one field looks like, fitted with the rows as its only labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fieldpheno.stand.candidates import Candidates, compute_typical_area

SIZE_RATIO_THRESHOLD = 3.0
"""Crop plants are often this much smaller than the typical one. Each further factor of e counts one logit."""
MAX_LOGIT = 4.0
_MIN_DEVIATIONS = np.array([0.2, 0.02, 0.03, 0.04, 0.05, 0.03])
"""Of log area, the three color features, log spread and seed score. Smaller differences are noise."""
_PRIOR_COEFFICIENTS = np.array([0.5, 1.0, *np.zeros(9)])
"""Half of the network's logit, and the size logit. Everything else is learned from the field."""
_PRIOR_PRECISION = 0.5
_EM_STEP_COUNT = 15


@dataclass(frozen=True)
class AppearanceModel:
    typical_area: float
    means: np.ndarray
    deviations: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def fit(
        cls,
        candidates: Candidates,
        network_logits: np.ndarray,
        weights: np.ndarray,
        log_ratios: np.ndarray,
        previous: Self | None,
    ) -> Self:
        """Maximize the likelihood of the positions, given their `log_ratios` of crop to weed.

        `weights` are the current crop probabilities, which only center and scale the features.
        """
        values, fractions = _compute_raw_features(candidates), (weights + 1e-6) / (weights + 1e-6).sum()
        means = fractions @ values
        deviations = np.sqrt(fractions @ (values - means) ** 2 + _MIN_DEVIATIONS**2)
        coefficients = (previous.coefficients if previous else _PRIOR_COEFFICIENTS).copy()
        model = cls(compute_typical_area(candidates.areas, weights), means, deviations, coefficients)
        features = model._compute_features(candidates, network_logits)
        for _ in range(_EM_STEP_COUNT):
            logits = features @ coefficients
            priors, posteriors = to_probability(logits), to_probability(logits + log_ratios)
            gradient = (posteriors - priors) @ features - _PRIOR_PRECISION * (
                coefficients - _PRIOR_COEFFICIENTS
            )
            hessian = (features.T * (priors * (1 - priors) + 0.01)) @ features
            coefficients += np.linalg.solve(hessian + _PRIOR_PRECISION * np.eye(len(coefficients)), gradient)
        return model

    def predict_logits(self, candidates: Candidates, network_logits: np.ndarray) -> np.ndarray:
        """Return crop logits. The upper bound lets the rows reject a weed that resembles the crop."""
        logits = self._compute_features(candidates, network_logits) @ self.coefficients
        return logits.clip(-2 * MAX_LOGIT, MAX_LOGIT - 1)

    def _compute_features(self, candidates: Candidates, network_logits: np.ndarray) -> np.ndarray:
        scores = ((_compute_raw_features(candidates) - self.means) / self.deviations).clip(-4, 4)
        # A cut plant is larger than it appears.
        size = np.where(candidates.is_cut, np.maximum(scores[:, 0], 0.5 * scores[:, 0]), scores[:, 0])
        excess_size, color_distance = np.maximum(size - 1.5, 0), np.hypot(scores[:, 1], scores[:, 2]) - 1
        size_logits = compute_size_logits(candidates, self.typical_area)
        return np.column_stack(
            [
                network_logits,
                size_logits,
                np.ones(len(size)),
                size,
                excess_size,
                color_distance,
                scores[:, 1:],
            ]
        )


def compute_size_logits(candidates: Candidates, typical_area: float) -> np.ndarray:
    deficits = np.log(typical_area / SIZE_RATIO_THRESHOLD / candidates.areas)
    return -deficits.clip(0, MAX_LOGIT) * ~candidates.is_cut


def compute_color_features(colors: np.ndarray) -> np.ndarray:
    """Return two chroma values, which do not depend on exposure, and the log brightness."""
    red, green, blue = np.log(colors + 8.0).T
    return np.column_stack([green - red, green - blue, green])


def to_logit(probabilities: np.ndarray | float) -> np.ndarray:
    probabilities = np.clip(probabilities, 1e-4, 1 - 1e-4)
    return np.log(probabilities / (1 - probabilities))


def to_probability(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _compute_raw_features(candidates: Candidates) -> np.ndarray:
    colors = compute_color_features(candidates.colors)
    return np.column_stack(
        [np.log(candidates.areas), colors, np.log(candidates.spreads), candidates.seed_scores]
    )
