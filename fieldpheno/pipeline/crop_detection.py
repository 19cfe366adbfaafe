"""The decision whether the crop in the beet model's samples is sugar beet."""

from collections.abc import Iterable

import numpy as np

from fieldpheno.pipeline.candidate_sample import Sample
from fieldpheno.stand.candidates import compute_typical_area

_MIN_BEET_PROBABILITY = 0.3
_MAX_COTYLEDON_LENGTH_MM = 70
_MIN_LEAF_ELONGATION, _MAX_LEAF_ELONGATION = 1.4, 2.6
"""Length over width. Beet stands with true leaves measure 1.8 to 2.5, and maize about 3."""


def is_beet_stand(samples: Iterable[Sample]) -> bool:
    """Return whether the crop is beet, on average over `samples`, each of which is from one flight."""
    probabilities = [_estimate_beet_probability(sample) for sample in samples if len(sample.leaf_areas)]
    return bool(probabilities) and float(np.mean(probabilities)) > _MIN_BEET_PROBABILITY


def _estimate_beet_probability(sample: Sample) -> float:
    """Return the network's mean over the crop's area, or 0 if the leaves have another shape than beet's."""
    areas, reliability = sample.candidates.areas, sample.classification.reliability
    # Without rows, the class only repeats the network's opinion, so size must single out the crop.
    is_large = areas >= compute_typical_area(areas, np.ones(len(areas)))
    weights = reliability * sample.classification.is_crop + (1 - reliability) * is_large + 1e-9
    leaf_weights = weights[sample.plant_of_leaf] * sample.leaf_areas
    if np.average(sample.leaf_lengths, weights=leaf_weights) > _MAX_COTYLEDON_LENGTH_MM:
        elongations = np.pi / 4 * sample.leaf_lengths**2 / sample.leaf_areas
        if not _MIN_LEAF_ELONGATION < np.average(elongations, weights=leaf_weights) < _MAX_LEAF_ELONGATION:
            return 0
    return float(np.average(1 - sample.candidates.weed_probabilities, weights=weights * areas))
