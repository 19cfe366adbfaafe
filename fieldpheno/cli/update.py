"""The `update` command."""

from pathlib import Path

import click

import fieldpheno
from fieldpheno.cli.options import PATH


@click.command()
@click.argument("result", type=PATH, metavar="RESULT.gpkg|CAMPAIGN_DIRECTORY")
def update(result: Path) -> None:
    """Recompute traits and tables after you have corrected a result in QGIS."""
    fieldpheno.update(result)
