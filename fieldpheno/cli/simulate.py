"""The `simulate` command."""

from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH


@click.command(context_settings={"show_default": True})
@click.argument("output", type=PATH, metavar="OUT.tif")
@click.option("--width", default=3.0, metavar="M")
@click.option("--height", default=2.0, metavar="M")
@click.option("--gsd", default=1.0, metavar="MM", help="Millimeters per pixel.")
@click.option(
    "--leaf-length", default=9.0, metavar="CM", help="The length of a typical plant's longest leaf."
)
@click.option("--weeds", default=4.0, metavar="N", help="Weeds per square meter.")
@click.option("--seed", default=0)
@click.option("--overwrite", is_flag=True, help="Replace existing files.")
def simulate(output: Path, **options: Any) -> None:
    """Write a simulated sugar-beet field.

    The ground truth for plants, leaves and weeds is written to OUT.truth.gpkg.
    """
    fieldpheno.simulate(output, **options)
