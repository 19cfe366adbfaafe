"""The public `train` function."""

from dataclasses import replace
from pathlib import Path

from fieldpheno.training.config import TrainingConfig
from fieldpheno.training.fit import train_model
from fieldpheno.training.runner import run_training


def train(
    config: str | Path,
    output: str | Path,
    *,
    data: str | Path | None = None,
    start_from: str | Path | None = None,
    crop: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Path:
    """Train a model by the YAML file `config`, and return its directory, `output`.

    `data`, `start_from` and `crop` override the values in the file. An interrupted training resumes.
    """

    def train_crop_model(training_config: TrainingConfig, output_directory: Path, device_name: str) -> Path:
        return train_model(
            replace(training_config, crop=crop or training_config.crop), output_directory, device_name
        )

    return run_training(
        train_crop_model,
        TrainingConfig,
        config,
        output,
        data=data,
        start_from=start_from,
        overwrite=overwrite,
        device=device,
        usage_command="fieldpheno run",
    )
