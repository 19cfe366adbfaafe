"""Rebuild the shipped models from simulated scenes and the public datasets that docs/models.md lists.

    python workflows/rebuild_models.py "$FIELDPHENO_DATA/train" runs/models

It needs no GIS library, Dask or pydantic, so it runs on a bare GPU host. After an interruption, the same
command resumes from the last checkpoint. Copy `beet` and `rows` to fieldpheno/models if they score better.
"""

import logging
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import click
import yaml
from training_data.instances import label_instances
from training_data.prepare import prepare_datasets

from fieldpheno.common.device import choose_device
from fieldpheno.segmentation.model import MODEL_SPEC_FILE, find_model
from fieldpheno.training.config import TrainingConfig
from fieldpheno.training.fit import train_model
from fieldpheno.training.pseudo_labels import PseudoLabeler

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
MODEL_NAMES = ("beet", "rows")
BEET_DATASETS = ("phenobench_labelled", "sugarbeets2016")


def build_dataclass(schema: Any, content: Any) -> Any:
    """Convert `content` to the nested dataclass `schema`, without validation and so without pydantic."""
    if isinstance(content, list):
        return tuple(build_dataclass(schema, item) for item in content)
    if not isinstance(content, dict):
        return content
    schema = next(filter(is_dataclass, (schema, *get_args(schema))))
    return schema(
        **{name: build_dataclass(get_type_hints(schema)[name], value) for name, value in content.items()}
    )


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path))
@click.argument("models", nargs=-1, type=click.Choice(MODEL_NAMES))
@click.option("--steps", type=int, help="Override the number of steps.")
@click.option("--batch", type=int, help="Override the number of images per step.")
def main(source: Path, output: Path, models: tuple[str, ...], **schedule_overrides: int | None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fieldpheno").setLevel(logging.INFO)
    device, data = choose_device("auto"), output / "data"
    if not data.exists():
        incomplete_data = output / "data.work"
        prepare_datasets(source, incomplete_data)
        for name in BEET_DATASETS:
            label_instances(incomplete_data / name, PseudoLabeler(find_model("beet"), device))
        incomplete_data.rename(data)
    for name in models or MODEL_NAMES:
        if (output / name / MODEL_SPEC_FILE).exists():
            continue
        config = build_dataclass(
            TrainingConfig, yaml.safe_load((CONFIG_DIRECTORY / f"{name}.yaml").read_bytes())
        )
        config = replace(
            config,
            simulation=replace(config.simulation, photos=data),
            datasets=tuple(replace(dataset, path=data / dataset.path) for dataset in config.datasets),
            schedule=replace(
                config.schedule, **{key: value for key, value in schedule_overrides.items() if value}
            ),
        )
        train_model(config, output / name, device)


if __name__ == "__main__":
    main()
