"""The features of the plants that clustering found, before they are classified as crop or weed."""

from typing import NamedTuple, Self

import numpy as np


class Candidates(NamedTuple):
    """One array element, or row, per candidate. The stand stage expects lengths in millimeters."""

    positions: np.ndarray
    """(x, y) of the plant's center."""
    areas: np.ndarray
    weed_probabilities: np.ndarray
    """The network's."""
    seed_scores: np.ndarray
    spreads: np.ndarray
    """The mean squared distance of the pixels from their centroid, over the area. A disk has the least."""
    colors: np.ndarray
    """Mean RGB."""
    contact_fractions: np.ndarray
    """The fraction of the outline that borders on other vegetation."""
    is_cut: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        """The inverse of `to_matrix`."""
        areas, weed_probabilities, seed_scores, spreads = matrix[:, 2:6].T
        positions, colors = np.ascontiguousarray(matrix[:, :2]), matrix[:, 6:9]
        return cls(
            positions,
            areas,
            weed_probabilities,
            seed_scores,
            spreads,
            colors,
            matrix[:, 9],
            matrix[:, 10] > 0,
        )

    def to_matrix(self) -> np.ndarray:
        """Return an array of `FEATURE_COUNT` columns, for storage and concatenation."""
        return np.column_stack(self)

    def select(self, indices: np.ndarray) -> Self:
        return type(self)(*(values[indices] for values in self))

    def scale(self, factor: float) -> Self:
        """Multiply all lengths by `factor`, as from pixels to millimeters."""
        return self._replace(positions=self.positions * factor, areas=self.areas * factor**2)


FEATURE_COUNT = 11


def compute_typical_area(areas: np.ndarray, weights: np.ndarray) -> float:
    """Return the median of `areas` under `weights` times diameter, which small weeds hardly lower."""
    if not len(areas):
        return 1
    step = len(areas) // 50_000 + 1
    areas, weights = areas[::step], weights[::step] + 1e-6
    return float(np.quantile(areas, 0.5, weights=weights * np.sqrt(areas), method="inverted_cdf"))
