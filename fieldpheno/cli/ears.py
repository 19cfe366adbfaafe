"""The `ears` command group: segment, train and evaluate."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH, device_option
from fieldpheno.cli.train import add_training_options

_HEADINGS = {
    "accuracy": "accuracy",
    "miou": "mIoU",
    "ear_iou": "ear IoU",
    "non_ear_iou": "non-ear IoU",
    "true_ears": "true ears",
    "found_ears": "found ears",
    "count_error": "count error",
}

_model_option = click.option("--model", default="wheat", show_default=True, metavar="NAME_OR_PATH")
_UP_HELP = "The up direction: x, y, z, -x, -y, -z, or as in 0.1,-0.9,0.3."


@click.group()
def ears() -> None:
    """Find and measure wheat ears in 3D scans."""


@ears.command()
@click.argument("clouds", nargs=-1, required=True, type=PATH, metavar="CLOUD...")
@click.option("-o", "--output", type=PATH, required=True, metavar="DIR", help="The output directory.")
@click.option("--up", default="auto", metavar="AXIS", help=f"{_UP_HELP}  [default: estimated for each cloud]")
@_model_option
@click.option("--overwrite", is_flag=True, help="Replace existing results.")
@device_option
def segment(clouds: tuple[Path, ...], output: Path, device: str | None, **options: Any) -> None:
    """Label every point of each cloud, and measure each ear.

    A CLOUD is a PLY, PCD, LAS, LAZ or text file, or a directory of them. DIR gets NAME.ply with an ear_id for
    each point, ears.csv with a row for each ear, and clouds.csv with a row for each cloud.
    """
    fieldpheno.segment_ears(clouds, output, device=device or "auto", **options)


@ears.command()
@add_training_options("A directory of labeled clouds, or HDF5.", "wheat")
def train(config: Path, output: Path, device: str | None, **options: Any) -> None:
    """Train or fine-tune an ear model with the settings in the YAML file CONFIG.

    After an interruption, the same command resumes from the last checkpoint.
    """
    fieldpheno.train_ears(config, output, device=device or "auto", **options)


@ears.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@_model_option
@click.option("--label", metavar="FIELD", help="The class field, by name or column number.")
@click.option("--ear-label", type=int, metavar="N", help="The ear class.  [default: 1, of 0 and 1]")
@click.option("--instances", metavar="FIELD", help="The field with the ear instance ids.")
@click.option("--up", default="z", show_default=True, metavar="AXIS", help=_UP_HELP)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
@device_option
def evaluate(data: tuple[Path, ...], as_json: bool, device: str | None, **options: Any) -> None:
    """Score an ear model against labeled plants.

    DATA is clouds with a label field, HDF5 files with `data` and `pid`, or directories of either.
    """
    result = fieldpheno.evaluate_ears(data, device=device or "auto", **options)
    if as_json:
        click.echo(json.dumps(asdict(result), indent=2))
        return
    click.secho("".join(f"{heading:>13}" for heading in _HEADINGS.values()) + "  plant", bold=True)
    for name, scores in [*result.plants.items(), ("mean", result.mean)]:
        cells = (f"{scores[key]:13{'.3f' if isinstance(scores[key], float) else 'd'}}" for key in _HEADINGS)
        click.echo(f"{''.join(cells)}  {name}")
