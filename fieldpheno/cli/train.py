"""The `train` command, and the options that it shares with `ears train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH, device_option

type Command = Callable[..., None]


def add_training_options(data_help: str, shipped_names: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the argument and the options of a training command."""
    decorators = [
        click.argument("config", type=PATH),
        click.option("--data", type=PATH, metavar="PATH", help=data_help),
        click.option(
            "--from",
            "start_from",
            metavar="MODEL",
            help=f"Fine-tune this model: {shipped_names} or your own.",
        ),
        click.option(
            "-o", "--output", type=PATH, required=True, metavar="MODEL", help="The new model's directory."
        ),
        click.option("--overwrite", is_flag=True, help="Replace an existing model."),
        device_option,
    ]

    def add_options(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add_options


@click.command()
@add_training_options("Labeled images, or a corrected GeoPackage.", "beet, rows")
@click.option("--crop", metavar="NAME", help="The labeled crop. Only sugar beet gets growth stages.")
def train(config: Path, output: Path, device: str | None, **options: Any) -> None:
    """Train or fine-tune a model with the settings in the YAML file CONFIG.

    After an interruption, the same command resumes from the last checkpoint.
    """
    fieldpheno.train(config, output, device=device or "auto", **options)
