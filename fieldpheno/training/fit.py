"""Training and validation of a plant and leaf segmentation network."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.evaluation.inference import label_image
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality
from fieldpheno.segmentation.model import MODEL_FILES, ModelSpec, find_model
from fieldpheno.segmentation.network import Network
from fieldpheno.segmentation.segmenter import Segmenter
from fieldpheno.segmentation.torch_backend import ARCHITECTURES, TorchBackend, load_network
from fieldpheno.tiling.tiles import Tiling
from fieldpheno.training.checkpoints import make_work_directory, publish_model, train_best_weights
from fieldpheno.training.config import TrainingConfig
from fieldpheno.training.data_loader import Batch, BatchDataset, choose_worker_count
from fieldpheno.training.export import export_model
from fieldpheno.training.loss import compute_losses
from fieldpheno.training.provenance import fill_in_provenance
from fieldpheno.training.sources import SampleIndex
from fieldpheno.training.splits import build_dataset_split
from fieldpheno.training.trainer import BaseTrainer

CALIBRATION_IMAGES = 48


class Trainer(BaseTrainer[Network]):
    def __init__(self, network: Network, model_spec: ModelSpec, batches: BatchDataset, device: str) -> None:
        super().__init__(network, batches.schedule, device)
        self._model_spec, self._batches = model_spec, batches

    def compute_batch_losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        rgb, class_map, targets = next(self._batch_iterator)
        with self._use_half_precision():
            outputs, vegetation_logits = self._network(rgb.permute(0, 3, 1, 2).float())
        terms, weights = (
            compute_losses(outputs, vegetation_logits, class_map, targets, self._model_spec),
            self._batches.schedule.loss,
        )
        total = torch.stack([getattr(weights, name) * value for name, value in terms.items()]).sum()
        return terms | {"total": total}

    @cached_property
    def _batch_iterator(self) -> Iterator[Batch]:
        """The batch iterator. It is created at the first step, which may follow `restore`."""
        return self._batches.iterate_from(self.completed_step_count, self._device)


def train_model(config: TrainingConfig, output_directory: Path, device: str) -> Path:
    """Train a model by `config` into `output_directory`. Checkpoints are kept in `OUTPUT.work` meanwhile."""
    config = fill_in_provenance(config)
    network, model_spec = _initialize_network(config)
    split = build_dataset_split(config, model_spec, device)
    work_directory = make_work_directory(
        output_directory,
        config,
        network,
        (labels for sample in split.held_out for labels in (sample.class_map, sample.leaves)),
    )
    batches = BatchDataset(split.source, config.schedule, choose_worker_count(device))
    trainer = Trainer(network, model_spec, batches, device)

    def compute_score(averaged_network: Network) -> float:
        return compute_held_out_score(averaged_network, model_spec, split.held_out, device)

    network.load_state_dict(
        train_best_weights(trainer, compute_score, config.checks, work_directory, bool(config.start_from))
    )
    calibration_images = [
        batches.make_sample(np.random.default_rng(index), SampleIndex(0, index)).rgb
        for index in range(CALIBRATION_IMAGES)
    ]
    export_model(network, model_spec, calibration_images, work_directory)
    return publish_model(work_directory, MODEL_FILES, output_directory)


def compute_held_out_score(
    network: Network, model_spec: ModelSpec, samples: list[LabeledImage], device: str
) -> float:
    """Return the mean of plant and leaf panoptic quality. A sample without instances scores its IoU."""
    segmenter = Segmenter(TorchBackend(copy.deepcopy(network), device), model_spec, Tiling())
    scores = [_score_prediction(expected, label_image(segmenter, expected.rgb)[0]) for expected in samples]
    return float(np.mean([score for score in scores if score is not None] or 0))


def _score_prediction(expected: LabeledImage, predicted: LabeledImage) -> float | None:
    is_crop, is_classified = (
        expected.class_map == SemanticClass.CROP,
        expected.class_map < SemanticClass.VEGETATION,
    )
    qualities = [
        compute_panoptic_quality(
            [
                Overlaps.from_labels(
                    expected_ids * is_crop, predicted_ids * (is_classified & ~(is_crop & (expected_ids == 0)))
                )
            ]
        )
        for expected_ids, predicted_ids in (
            (expected.plants, predicted.plants),
            (expected.leaves, predicted.leaves),
        )
        if (expected_ids * is_crop).any()
    ]
    if qualities:
        return float(np.mean([quality or 0 for quality in qualities]))
    is_plant = (expected.class_map != SemanticClass.SOIL) | (predicted.class_map != SemanticClass.SOIL)
    is_correct = np.where(
        is_classified, expected.class_map == predicted.class_map, predicted.class_map != SemanticClass.SOIL
    )
    is_scored = is_plant & (expected.class_map != SemanticClass.UNKNOWN)
    return float(is_correct[is_scored].mean()) if is_scored.any() else None


def _initialize_network(config: TrainingConfig) -> tuple[Network, ModelSpec]:
    torch.manual_seed(config.schedule.seed)
    if config.start_from:
        parent_model = find_model(config.start_from)
        network, model_spec = load_network(parent_model), config.card or parent_model.model_spec
        model_spec = replace(
            model_spec,
            architecture=parent_model.model_spec.architecture,
            sight_px=parent_model.model_spec.sight_px,
        )
    else:
        model_spec = config.card or ModelSpec()
        network = ARCHITECTURES[model_spec.architecture]()
    return network, replace(model_spec, crop=config.crop or model_spec.crop)
