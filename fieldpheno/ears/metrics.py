"""The paper's metrics, computed per plant and then averaged, and the ear count error."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fieldpheno.ears.inference import label_points
from fieldpheno.ears.networks.base import EarNetwork
from fieldpheno.ears.voxels import Voxels

Scores = dict[str, float]


@dataclass(frozen=True)
class LabeledPlant:
    """A cloud with its ground truth."""

    name: str
    voxels: Voxels
    ear_ids: np.ndarray
    """Ear id of each point. Ids are consecutive from 1, and 0 is no ear."""


def score_plant(network: EarNetwork, plant: LabeledPlant) -> Scores:
    return compute_scores(plant.ear_ids, label_points(network, plant.voxels).ear_ids)


def compute_scores(expected_ids: np.ndarray, predicted_ids: np.ndarray) -> Scores:
    expected, predicted = expected_ids > 0, predicted_ids > 0
    ear_iou, non_ear_iou = _compute_iou(expected, predicted), _compute_iou(~expected, ~predicted)
    return {
        "accuracy": float(np.mean(expected == predicted)),
        "miou": (ear_iou + non_ear_iou) / 2,
        "ear_iou": ear_iou,
        "non_ear_iou": non_ear_iou,
        "true_ears": int(expected_ids.max()),
        "found_ears": int(predicted_ids.max()),
        "count_error": abs(int(expected_ids.max()) - int(predicted_ids.max())),
    }


def average_scores(plant_scores: list[Scores]) -> Scores:
    return {name: fmean(scores[name] for scores in plant_scores) for name in plant_scores[0]}


def _compute_iou(expected: np.ndarray, predicted: np.ndarray) -> float:
    """Return the IoU of two masks. Two empty masks score 1, as is conventional in part segmentation."""
    union = np.sum(expected | predicted)
    return float(np.sum(expected & predicted) / union) if union else 1.0
