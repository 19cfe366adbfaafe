"""Crop/weed classification of all candidate plants of a field.

A crop's appearance differs between fields more than it differs from the weeds within one. So the rows label
the candidates, a logistic model learns the crop's appearance from those labels, and the two are iterated.
"""

from typing import NamedTuple

import numpy as np

from fieldpheno.stand.appearance import (
    MAX_LOGIT,
    AppearanceModel,
    compute_size_logits,
    to_logit,
    to_probability,
)
from fieldpheno.stand.candidates import Candidates, compute_typical_area
from fieldpheno.stand.regularity import find_regular_rows
from fieldpheno.stand.rows import (
    MAX_NULL_EVIDENCE,
    TYPICAL_NULL_EVIDENCE,
    RowGeometry,
    compute_row_evidence,
    estimate_row_geometry,
)

_SAMPLE_COUNT = 6000
"""The appearance model is fitted on about this many candidates, from windows all over the field."""
_SAMPLE_WINDOW_COUNT = 8
_ITERATION_COUNT = 6
_MIN_PLANT_COUNT, _AMPLE_PLANT_COUNT = 12, 28
"""Below the first count nothing is learned from the field, and from the second it has full weight."""
_MIN_CROP_FRACTION = 0.04
"""Rows that only so few of the candidates form were found by searching, not sown."""
_DOUBLE_RATIO = 0.2
"""How likely the less crop-like of two plants within half a spacing is crop, relative to a single one."""
_SMALL_OFF_ROW_GAIN = 1.5
"""Among few plants, standing off the row counts this much more against a small one."""


class Classification(NamedTuple):
    crop_probabilities: np.ndarray
    reliability: float
    """From 0 where the network's class stood in for missing rows, to 1 where the rows decided."""
    is_on_row: np.ndarray
    separation: float
    """The probability that appearance ranks a crop plant above an off-row weed. NaN with few of either."""

    @property
    def is_crop(self) -> np.ndarray:
        return self.crop_probabilities > 0.5


def classify_candidates(
    candidates: Candidates, max_weed_probability: float, stand_weight: float, min_area_fraction: float
) -> Classification:
    """Classify `candidates`. With a `stand_weight` of 0, `max_weed_probability` alone decides.

    A candidate with less than `min_area_fraction` of the typical area is crop only in a row of similar ones.
    """
    network_logits = to_logit(max_weed_probability) - to_logit(candidates.weed_probabilities)
    network_logits = network_logits.clip(-MAX_LOGIT, MAX_LOGIT)
    sample = _select_sample(candidates.positions)
    model, geometry, reliability = _fit_field(candidates.select(sample), network_logits[sample])
    reliability *= min(stand_weight, 1)
    logits, is_on_row, separation = np.zeros(len(network_logits)), np.zeros(len(network_logits), bool), np.nan
    if model and reliability:
        appearance_logits = model.predict_logits(candidates, network_logits)
        is_tiny = candidates.areas < min_area_fraction * model.typical_area
        appearance_logits[is_tiny & ~candidates.is_cut] = -2 * MAX_LOGIT
        logits, row_logits = _infer_classes(candidates, appearance_logits, geometry)
        is_on_row = row_logits > 0
        separation = _compute_auc(
            appearance_logits[is_on_row & (logits > 0)], appearance_logits[row_logits < -1.2]
        )
    if reliability < 1:
        fallback_logits = network_logits + stand_weight * _compute_fallback_evidence(
            candidates, network_logits
        )
        logits = reliability * logits + (1 - reliability) * fallback_logits
    return Classification(to_probability(logits), reliability, is_on_row, separation)


def _select_sample(positions: np.ndarray) -> np.ndarray:
    """Return the indices of the candidates around a few that are spread evenly through `positions`."""
    if len(positions) <= _SAMPLE_COUNT:
        return np.arange(len(positions))
    is_selected, size = np.zeros(len(positions), bool), _SAMPLE_COUNT // _SAMPLE_WINDOW_COUNT
    # Windows of equal counts would let a dense grass margin, which is small, supply most of the centers.
    cells = np.floor((positions - positions.min(axis=0)) / (np.ptp(positions, axis=0).max() / 64 + 1))
    _, representatives = np.unique(cells @ [1, 128], return_index=True)
    rng = np.random.default_rng(0)
    for center in positions[rng.permutation(representatives)[:_SAMPLE_WINDOW_COUNT]]:
        distances = np.maximum(np.abs(positions[:, 0] - center[0]), np.abs(positions[:, 1] - center[1]))
        is_selected[np.argpartition(distances, size)[:size]] = True
    return np.flatnonzero(is_selected)


def _fit_field(
    candidates: Candidates, network_logits: np.ndarray
) -> tuple[AppearanceModel | None, RowGeometry, float]:
    """Return the appearance model, the row geometry, and the reliability of the rows that they rest on."""
    weights, geometry = _choose_initial_weights(candidates, to_probability(network_logits))
    count_factor = float(np.interp(geometry.plant_count, [_MIN_PLANT_COUNT, _AMPLE_PLANT_COUNT], [0, 1]))
    if not count_factor:
        return None, geometry, 0
    model, appearance_logits, reliability = (
        None,
        to_logit(weights),
        geometry.compute_reliability(MAX_NULL_EVIDENCE),
    )
    is_regular = np.zeros(len(weights), bool)
    for iteration in range(_ITERATION_COUNT):
        _, log_ratios = _compute_log_ratios(candidates, weights, appearance_logits, geometry)
        # An unusual genotype would widen the model, and so let weeds pass.
        usable = np.flatnonzero(~is_regular) if not is_regular.all() else np.arange(len(weights))
        arrays = network_logits[usable], weights[usable], log_ratios[usable]
        model = AppearanceModel.fit(candidates.select(usable), *arrays, model)
        appearance_logits = model.predict_logits(candidates, network_logits)
        if iteration == 2:
            is_regular = find_regular_rows(candidates, appearance_logits + log_ratios > 0, geometry)
        weights = to_probability(np.where(is_regular, MAX_LOGIT, appearance_logits + log_ratios))
        if iteration in (0, 2, 4):
            geometry = estimate_row_geometry(candidates.positions, weights)
    if reliability < 1:
        # The iteration selects candidates that line up even in a random stand. Appearance alone cannot.
        unbiased = estimate_row_geometry(candidates.positions, to_probability(appearance_logits))
        if unbiased.plant_count > max(_MIN_CROP_FRACTION * len(weights), 2 * _AMPLE_PLANT_COUNT):
            reliability = max(reliability, unbiased.compute_reliability(2 * MAX_NULL_EVIDENCE))
    return model, geometry, reliability * count_factor


def _infer_classes(
    candidates: Candidates, appearance_logits: np.ndarray, sample_geometry: RowGeometry
) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's crop logit, and the part that its position across the rows contributes."""
    weights = to_probability(appearance_logits)
    geometry = sample_geometry.orient(candidates.positions, weights)
    _, log_ratios = _compute_log_ratios(candidates, weights, appearance_logits, geometry)
    is_regular = find_regular_rows(candidates, appearance_logits + log_ratios > 0, geometry)
    appearance_logits = np.where(is_regular, MAX_LOGIT, appearance_logits)
    weights = to_probability(appearance_logits + log_ratios)
    geometry = geometry.orient(candidates.positions, weights)
    row_logits, log_ratios = _compute_log_ratios(candidates, weights, appearance_logits, geometry)
    return appearance_logits + log_ratios, row_logits


def _compute_log_ratios(
    candidates: Candidates, weights: np.ndarray, appearance_logits: np.ndarray, geometry: RowGeometry
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log likelihood ratios of the positions: across the rows alone, and with the spacing too."""
    ratios, conflicts = compute_row_evidence(candidates.positions, weights, appearance_logits, geometry)
    return np.log(ratios), np.log(ratios * (1 - (1 - _DOUBLE_RATIO) * conflicts))


def _compute_fallback_evidence(candidates: Candidates, network_logits: np.ndarray) -> np.ndarray:
    """Return logits from each candidate's size and position, relative to the network's crop."""
    typical_area = compute_typical_area(candidates.areas, to_probability(network_logits))
    size_logits = compute_size_logits(candidates, typical_area)
    weights = to_probability(network_logits + size_logits)
    weights *= weights > 0.5
    geometry = estimate_row_geometry(candidates.positions, weights)
    if not (reliability := geometry.compute_reliability(TYPICAL_NULL_EVIDENCE)):
        return size_logits
    ratios, _ = compute_row_evidence(candidates.positions, weights, network_logits, geometry)
    gains = np.where((ratios < 1) & (2 * candidates.areas < typical_area), _SMALL_OFF_ROW_GAIN, 1)
    return size_logits + reliability * (gains * np.log(ratios)).clip(max=1)


def _choose_initial_weights(
    candidates: Candidates, probabilities: np.ndarray
) -> tuple[np.ndarray, RowGeometry]:
    """Start from the network's class or from size alone, whichever shows the clearer rows."""
    fits = []
    for prior in (probabilities, np.ones(len(probabilities))):
        relative_areas = candidates.areas / compute_typical_area(candidates.areas, prior)
        weights = prior * np.minimum(1.5 * relative_areas, 1) * np.minimum(8 / relative_areas, 1)
        fits.append((weights, estimate_row_geometry(candidates.positions, weights)))
    return max(fits, key=lambda fit: fit[1].contrast * fit[1].plant_count)


def _compute_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    if min(len(positives), len(negatives)) < 10:
        return np.nan
    return float(np.searchsorted(np.sort(negatives), positives).mean() / len(negatives))
