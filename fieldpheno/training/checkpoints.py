"""Checkpointing: resume an interrupted training, keep the best weights, and publish the model."""

import logging
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from fieldpheno.common.files import compute_fingerprint, write_atomically
from fieldpheno.common.progress import track_progress
from fieldpheno.training.trainer import BaseTrainer

logger = logging.getLogger(__name__)

SAVE_INTERVAL_SECONDS = 60


def make_work_directory(
    output_directory: Path, config: object, network: nn.Module, labels: Iterable[np.ndarray]
) -> Path:
    """Create and return the checkpoint directory, inside `OUTPUT.work`.

    Its name is a fingerprint of `config`, the initial weights and `labels`, because a checkpoint is valid
    only for those.
    """
    weights = [value.numpy() for value in network.state_dict().values()]
    fingerprint = compute_fingerprint([repr(config), weights, list(labels)])
    work_directory = output_directory.with_name(f"{output_directory.name}.work") / fingerprint[:16]
    work_directory.mkdir(parents=True, exist_ok=True)
    return work_directory


def train_best_weights[NetworkT: nn.Module](
    trainer: BaseTrainer[NetworkT],
    compute_score: Callable[[NetworkT], float],
    validation_count: int,
    work_directory: Path,
    is_fine_tune: bool,
) -> dict[str, Tensor]:
    """Train to the end of the schedule, and return the weights with the highest `compute_score`.

    Training resumes from a checkpoint in `work_directory`. With `is_fine_tune`, the initial weights are a
    candidate too.
    """
    state_path, best_path = work_directory / "state.safetensors", work_directory / "best.safetensors"
    step_count = trainer.optimizer_config.steps
    if state_path.exists():
        trainer.restore(state_path)
        logger.info("Resuming from step %d of %d.", trainer.completed_step_count, step_count)

    def validate() -> None:
        score = compute_score(trainer.averaged_network)
        logger.info("Step %d of %d: held-out score %.3f", trainer.completed_step_count, step_count, score)
        if not best_path.exists() or score >= _read_score(best_path):
            with write_atomically(best_path) as temporary_path:
                weights = {
                    name: value.contiguous() for name, value in trainer.averaged_network.state_dict().items()
                }
                save_file(weights, temporary_path, {"score": repr(score)})

    if is_fine_tune and not trainer.completed_step_count:
        validate()
    last_save_time = time.monotonic()
    with track_progress("Training", step_count, trainer.completed_step_count) as advance:
        while trainer.completed_step_count < step_count:
            trainer.step()
            is_validation_step = (
                trainer.completed_step_count % -(-step_count // validation_count) == 0
                or trainer.completed_step_count == step_count
            )
            if is_validation_step:
                validate()
            if is_validation_step or time.monotonic() - last_save_time > SAVE_INTERVAL_SECONDS:
                trainer.save(state_path)
                last_save_time = time.monotonic()
            advance()
    logger.info("Writing the best weights, which score %.3f.", _read_score(best_path))
    return load_file(best_path)


def publish_model(work_directory: Path, file_names: Iterable[str], output_directory: Path) -> Path:
    """Move `file_names` to `output_directory`, delete the checkpoints, and return `output_directory`."""
    output_directory.mkdir(exist_ok=True)
    for name in file_names:
        (work_directory / name).replace(output_directory / name)
    shutil.rmtree(work_directory.parent)
    return output_directory


def _read_score(path: Path) -> float:
    with safe_open(path, "pt") as file:
        return float(file.metadata()["score"])
