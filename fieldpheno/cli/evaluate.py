"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Any

import click

import fieldpheno
from fieldpheno.cli.options import PATH, device_option

_METRIC_LABELS = {
    "f1": "F1",
    "pq": "PQ",
    "pq_plus": "PQ+",
    "soil_iou": "soil IoU",
    "crop_iou": "crop IoU",
    "weed_iou": "weed IoU",
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "APs",
    "ap_medium": "APm",
    "ar": "AR",
    "leaf_count_error": "leaf count error (|DiC|)",
    "leaf_count_agreement": "leaf count exact (Pa)",
    "symmetric_best_dice": "symmetric best Dice (SBD)",
    "foreground_dice": "foreground Dice (FBD)",
}


@click.command()
@click.argument("data", type=PATH)
@click.option("--model", metavar="NAME_OR_PATH", help="[default: beet for masks, as in `run` for counts]")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Also write scores.json and overlays there.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
@click.option("--result", type=PATH, metavar="RESULT.gpkg", help="Score this result's plants against DATA.")
@click.option("--area", type=PATH, metavar="FILE", help="Polygons within which DATA has every plant.")
@click.option(
    "--gsd", type=float, metavar="MM", help="Millimeters per pixel of images whose plants are counted."
)
@click.option("--crop", metavar="NAME", help="The crop of those images.  [default: auto]")
@click.option(
    "--tolerance",
    type=float,
    metavar="CM",
    help="The largest distance of a match.  [default: half the spacing]",
)
@device_option
def evaluate(data: Path, as_json: bool, device: str | None, **options: Any) -> None:
    """Evaluate a model on labeled data.

    DATA is a directory in the layout of PhenoBench, CVPPP or Weyler et al., a directory of images with
    points or YOLO labels, or a GeoPackage with polygons in its `checked` layer. With --result, it is a file
    of the true plants as points or polygons.
    """
    scores = fieldpheno.evaluate(data, device=device or "auto", **options)
    if as_json:
        click.echo(json.dumps(scores, indent=2))
        return
    for group, values in scores.items():
        click.secho(group.replace("_", " ").capitalize(), bold=True)
        for name, value in values.items():
            text = "-" if value is None else f"{value:.3f}" if isinstance(value, float) else value
            click.echo(f"  {_METRIC_LABELS.get(name, name.replace('_', ' ')):<28}{text:>9}")
