"""The `grid` command."""

from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH


def _parse_corners(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...] | None
) -> list | None:
    try:
        return [(float(x), float(y)) for x, y in (value.split(",") for value in values)] if values else None
    except ValueError as error:
        raise click.BadParameter("specify each corner as X,Y, with decimal points and no space") from error


@click.command()
@click.argument("corner_file", type=PATH, required=False)
@click.option("--detect", type=PATH, metavar="ORTHO", help="Find the plots in this mosaic.")
@click.option(
    "--corners", nargs=4, callback=_parse_corners, metavar="X,Y X,Y X,Y X,Y", help="Instead of CORNER_FILE."
)
@click.option(
    "--crs",
    metavar="CODE_OR_ORTHO",
    help="The CRS of --corners, as in EPSG:32632.  [default: that of --detect]",
)
@click.option("--rows", type=int, required=True, help="The number of rows, without guard plots.")
@click.option("--columns", type=int, required=True, help="The number of plots per row, without guard plots.")
@click.option("--serpentine", is_flag=True, help="Number every second row in reverse.")
@click.option("--ids", type=PATH, metavar="FIELD_MAP", help="A CSV or .xlsx matrix of plot IDs.")
@click.option(
    "--plot-buffer",
    default="0",
    metavar="M|ALONG,ACROSS",
    help="Shrink each plot by so many meters on each side.",
)
@click.option("--bands", metavar="NAMES", help="The band names of ORTHO, as in blue,green,red,rededge,nir.")
@click.option("--gsd", type=float, metavar="MM", help="Millimeters per pixel, for an ORTHO without a scale.")
@click.option("-o", "--output", type=PATH, required=True, help="The GeoPackage to write.")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
def grid(corner_file: Path | None, corners: list | None, **options: Any) -> None:
    """Create a grid of plots from a mosaic or a trial's corners.

    --detect finds the plots, and draws them in OUTPUT_preview.png. Plot 1 is at the top left of the map.

    CORNER_FILE contains four points, or a polygon with four corners. Plot 1 is at the first corner, and its
    row extends to the second. With --detect, the corners may be approximate.
    """
    corner_source = corner_file or corners
    if corner_file and corners:
        raise click.UsageError("Specify either CORNER_FILE or --corners.")
    if not corner_source and not options["detect"]:
        raise click.UsageError("Specify --detect, CORNER_FILE or --corners.")
    fieldpheno.make_grid(corner_source, **options)
