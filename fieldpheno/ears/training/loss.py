"""Per-plant weights for the cross-entropy, which increase with uncertainty and with an ear feature."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Feature = Literal["ear_count", "ear_share", "ear_height"]


@dataclass(frozen=True)
class Weighting:
    """The uncertainty and feature weighted loss of Reena et al."""

    feature_weight: float = 1.25
    """Alpha in the paper's formula."""
    uncertainty_weight: float = 0.75
    """Beta in the paper's formula."""
    feature: Feature = "ear_count"
    passes: int = 5
    scaling: Literal["min_max", "max"] = "min_max"
    """Normalization within a batch. The paper specifies `min_max`, and its authors' code uses `max`."""

    def compute_plant_weights(self, features: Tensor, probabilities: list[Tensor]) -> Tensor:
        """Return a weight per plant.

        `probabilities` has each plant's ear probabilities as (passes, sites).
        """
        # Both classes have the same variance, so the mean over classes is the variance of either.
        uncertainties = torch.stack([passes.var(dim=0).mean() for passes in probabilities])
        scaled = self._normalize(features)
        if self.scaling == "max":
            scaled = scaled.where(features > 0, 0.05)
        return self.feature_weight * scaled + self.uncertainty_weight * self._normalize(uncertainties)

    def _normalize(self, values: Tensor) -> Tensor:
        if self.scaling == "min_max":
            values = values - values.min()
        # If all values are equal, every weight would otherwise be 0.
        return values / values.max() if values.max() > 0 else torch.ones_like(values)
