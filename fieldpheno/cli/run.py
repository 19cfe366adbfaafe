"""The `run` command."""

from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH, add_run_options
from fieldpheno.cli.process import configure_process


@click.command()
@click.argument("ortho", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="OUT.gpkg", help="[default: beside ORTHO]")
@add_run_options
def run(ortho: Path, output: Path | None, **options: Any) -> None:
    """Detect and measure the plants and leaves of one orthomosaic.

    ORTHO is a GeoTIFF, VRT, JPEG or PNG, or a directory of raster tiles. To resume an interrupted run,
    repeat the command.
    """
    configure_process()
    fieldpheno.run(ortho, output, **options)
