"""The `report` command."""

from pathlib import Path

import click

import fieldpheno
from fieldpheno.cli.options import PATH


@click.command()
@click.argument("result", type=PATH, metavar="RESULT.gpkg|DIR")
@click.option("-o", "--output", type=PATH, metavar="PAGE.html", help="[default: beside RESULT]")
@click.option("--overwrite", is_flag=True, help="Replace a file that is not a previous report.")
def report(result: Path, output: Path | None, overwrite: bool) -> None:
    """Write a self-contained HTML report of a flight or a campaign."""
    fieldpheno.report(result, output, overwrite=overwrite)
