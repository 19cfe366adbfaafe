"""Options shared by several commands. Those of `run` and `campaign` mirror `pipeline.settings.Settings`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path, readable=False)
"""Not validated, because the library's error messages are more specific than Click's."""

device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    help="The device for the network.  [default: auto]",
)

_RUN_OPTIONS = [
    click.option("--overwrite", is_flag=True, help="Replace an existing result."),
    click.option("--config", type=PATH, metavar="FILE", help="A YAML file with any of the options below."),
    click.option("--crop", metavar="NAME", help="The crop, as in beet or maize.  [default: auto]"),
    click.option(
        "--model", metavar="NAME_OR_PATH", help="beet, rows or a model directory.  [default: by crop]"
    ),
    click.option(
        "--plots", type=PATH, metavar="FILE", help="A shapefile, GeoPackage or GeoJSON, in any CRS."
    ),
    click.option("--plot-id", metavar="COLUMN", help="The column with the plot IDs.  [default: detected]"),
    click.option(
        "--plot-buffer", metavar="M|ALONG,ACROSS", help="Shrink each plot by so many meters on each side."
    ),
    click.option(
        "--field-book", type=PATH, metavar="FILE", help="A CSV or .xlsx table to join to the plots."
    ),
    click.option(
        "--plant-spacing", type=float, metavar="CM", help="The sown spacing in a row.  [default: estimated]"
    ),
    click.option("--seeds-per-plot", metavar="N_OR_COLUMN", help="For the percentage of established plants."),
    click.option(
        "--index",
        multiple=True,
        callback=lambda _context, _option, values: values or None,
        metavar="NAME=EXPRESSION",
        help="An index of your own, as in gndvi=(nir-green)/(nir+green). Repeatable.",
    ),
    click.option(
        "--genotype", metavar="COLUMN", help="Compute adjusted means for the genotypes in this column."
    ),
    click.option("--replicate", metavar="COLUMN", help="The column with the replicates, for --genotype."),
    click.option("--dsm", type=PATH, metavar="FILE", help="A surface model, for heights."),
    click.option(
        "--dtm", type=PATH, metavar="FILE", help="A terrain model.  [default: estimated from the DSM]"
    ),
    click.option(
        "--dsm-unit",
        type=click.Choice(["m", "cm", "mm", "ft"], case_sensitive=False),
        help="The unit of the elevations.  [default: from the file]",
    ),
    click.option(
        "--bands", metavar="NAMES", help="The band names in order, as in blue,green,red,rededge,nir."
    ),
    click.option(
        "--gsd", type=float, metavar="MM", help="Millimeters per pixel, for a file without a scale."
    ),
    click.option(
        "--tile-size", metavar="WxH", help="The network's input size in pixels.  [default: 1024x512]"
    ),
    click.option("--overlap", type=int, metavar="PX", help="Context around each tile.  [default: 64]"),
    click.option(
        "--workers", type=int, metavar="N", help="Blocks processed in parallel.  [default: one per core]"
    ),
    device_option,
    click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster with a shared file system."),
]


def add_run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the run options to `command`. An omitted option is None, so that `--config` can set it."""
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command
