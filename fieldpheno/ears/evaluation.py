"""Evaluation of an ear model against labeled plants."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fieldpheno.ears.clouds.labels import LabelFields
from fieldpheno.ears.dataset import read_plants
from fieldpheno.ears.labeler import EarLabeler
from fieldpheno.ears.metrics import Scores, average_scores, compute_scores
from fieldpheno.ears.model import SHIPPED_MODEL_NAME, load_model
from fieldpheno.errors import DatasetError


@dataclass(frozen=True)
class Evaluation:
    plants: dict[str, Scores]
    mean: Scores


def evaluate_ears(
    data: str | Path | Iterable[str | Path],
    model: str | Path = SHIPPED_MODEL_NAME,
    *,
    label: str | None = None,
    ear_label: int | None = None,
    instances: str | None = None,
    up: str = "z",
    device: str = "auto",
) -> Evaluation:
    """Score `model` on `data`: labeled clouds, HDF5 files, or directories of either.

    `label`, `ear_label` and `instances` select the label fields, as described in `LabelFields`.
    """
    labeler = EarLabeler(load_model(model)[0], device)
    paths = [data] if isinstance(data, str | Path) else list(data)
    plants = read_plants(paths, LabelFields(label, ear_label, instances), up)
    scores = {
        plant.name: compute_scores(plant.ear_ids, labeler.label_voxels(plant.voxels).ear_ids)
        for plant in plants
    }
    if not scores:
        raise DatasetError(f"There is no plant in {', '.join(map(str, paths))}. Specify labeled clouds.")
    return Evaluation(scores, average_scores(list(scores.values())))
