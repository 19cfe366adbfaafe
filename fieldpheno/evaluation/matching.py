"""One-to-one matching of predicted to true plant centers, and the count scores that follow from it."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from fieldpheno.errors import DatasetError
from fieldpheno.geometry.spatial_index import find_nearest_neighbors


def score_counts(
    true_centers: Sequence[np.ndarray], predicted_centers: Sequence[np.ndarray], tolerance_cm: float | None
) -> dict[str, float | None]:
    """Score the centers, in centimeters, of several images or areas.

    A pair matches within `tolerance_cm`, by default half the median distance between nearest true plants.
    """
    if tolerance_cm is None:
        distances = np.concatenate([find_nearest_neighbors(centers)[0] for centers in true_centers])
        if np.isnan(distances).all():
            raise DatasetError("No image has two plants from which to derive a tolerance. Add --tolerance.")
        tolerance_cm = float(np.nanmedian(distances)) / 2
    pairs = list(zip(true_centers, predicted_centers, strict=True))
    matched = sum(count_matches(true, predicted, tolerance_cm) for true, predicted in pairs)
    true_count, predicted_count = sum(map(len, true_centers)), sum(map(len, predicted_centers))
    errors = np.array([len(predicted) - len(true) for true, predicted in pairs])
    return {
        "true": true_count,
        "found": predicted_count,
        "matched": matched,
        "precision": matched / predicted_count if predicted_count else None,
        "recall": matched / true_count if true_count else None,
        "f1": 2 * matched / (true_count + predicted_count) if true_count + predicted_count else None,
        "count_error": float(np.abs(errors).mean()),
        "count_bias": float(errors.mean()),
        "tolerance_cm": tolerance_cm,
    }


def count_matches(true_centers: np.ndarray, predicted_centers: np.ndarray, tolerance: float) -> int:
    """Return the size of the largest one-to-one matching of centers that lie within `tolerance`."""
    if not len(true_centers) or not len(predicted_centers):
        return 0
    graph = KDTree(true_centers).sparse_distance_matrix(
        KDTree(predicted_centers), tolerance, output_type="coo_matrix"
    )
    graph.data[:] = 1  # A distance of 0 is an edge too.
    return int((maximum_bipartite_matching(graph.tocsr()) >= 0).sum())
