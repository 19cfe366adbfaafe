"""The `campaign` command."""

from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH, add_run_options
from fieldpheno.cli.process import configure_process


@click.command()
@click.argument("source", type=PATH, metavar="DIR_OR_YAML")
@click.option("-o", "--output", type=PATH, metavar="DIR", required=True, help="The output directory.")
@click.option("--planting-date", metavar="DATE", help="Converts between dates and days after planting.")
@click.option(
    "--reference-flight",
    metavar="NAME",
    help="The flight on which the plots were drawn.  [default: detected]",
)
@add_run_options
def campaign(source: Path, output: Path, **options: Any) -> None:
    """Process a series of flights, and track each plant and plot across them.

    Finished flights are skipped, so repeat the command after adding a flight. --overwrite reprocesses all
    flights. --dsm and --dtm may be directories.
    """
    configure_process()
    fieldpheno.run_campaign(source, output, **options)
