"""Print the figures of docs/models.md, on real images that are not in the models' training data.

python workflows/score_models.py "$FIELDPHENO_DATA"
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import click
import cv2
import numpy as np
import score_stand
import yaml

import fieldpheno
from fieldpheno.datasets.loaders import list_directory_items
from fieldpheno.datasets.samples import SemanticClass, list_image_paths, read_rgb
from fieldpheno.evaluation.inference import label_image
from fieldpheno.evaluation.matching import score_counts
from fieldpheno.evaluation.metrics import MetricAccumulator
from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.segmenter import Segmenter, load_segmenter
from fieldpheno.tiling.tiles import Tiling

BEET_CONFIG_PATH = Path(__file__).parents[1] / "configs" / "beet.yaml"
PERTURBATIONS = {
    "unchanged": lambda rgb: rgb,
    "flipped horizontally": np.fliplr,
    "flipped vertically": np.flipud,
    "rotated 90°": np.rot90,
    "20% darker": lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.8),
    "20% brighter": lambda rgb: cv2.convertScaleAbs(rgb, alpha=1.2),
    "JPEG at 80": lambda rgb: cv2.imdecode(
        cv2.imencode(".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))[1], cv2.IMREAD_COLOR_RGB
    ),
}


def format_scores(scores: dict[str, float | None], *names: str) -> str:
    return ", ".join(f"{name} {scores[name] or 0:.3g}" for name in names)


def score_held_out_classes(data: Path, segmenter: Segmenter) -> Iterator[tuple[str, str]]:
    """Yield the IoUs on the PhenoBench photographs that configs/beet.yaml holds out, by date and in all."""
    dataset = yaml.safe_load(BEET_CONFIG_PATH.read_bytes())["datasets"][0]
    accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
    directory = data / "train" / dataset["path"]
    for item in list_directory_items(directory, (), tuple(SemanticClass)):
        is_labeled = (directory / "semantics" / f"{item.name}.png").exists()
        if is_labeled and any(fnmatch(item.name, pattern) for pattern in dataset["hold_out"]):
            truth = item.read()
            prediction = label_image(segmenter, truth.sample.rgb)
            for group in (item.name.partition("_")[0], "all dates"):
                accumulators[group].add(item, truth, *prediction)
    for group, accumulator in sorted(accumulators.items()):
        yield (
            f"phenobench_labelled, {group}",
            format_scores(accumulator.compute_scores()["cover"], "crop_iou", "weed_iou"),
        )


def score_beet_model(data: Path, model: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the result of each check of the leaf model `model`."""
    check, segmenter = data / "check", load_segmenter(find_model(model), "cpu", Tiling())
    yield from score_held_out_classes(data, segmenter)
    yield (
        "phenobench",
        format_scores(fieldpheno.evaluate(check / "phenobench", model)["cover"], "crop_iou", "weed_iou"),
    )
    scores = fieldpheno.evaluate(check / "beet_tile", model)
    for level in ("plants", "leaves"):
        yield f"beet_tile, {level}", format_scores(scores[level], "pq", "true", "found", "matched")

    truths = [item.read() for item in list_directory_items(check / "seedlings_on_straw", ())]
    counts = score_counts(
        [truth.points / 10 for truth in truths],
        [label_image(segmenter, truth.sample.rgb)[1].plant_centers / 10 for truth in truths],
        score_stand.TOLERANCES_CM["beet"],
    )
    yield "seedlings_on_straw", format_scores(counts, "recall", "precision")

    large_beets, clusters = label_image(segmenter, read_rgb(check / "large_beets/large_beets.tif"))
    areas_cm2 = np.bincount(large_beets.plants.ravel())[1:] // 100
    plants = sorted(zip(areas_cm2, np.bincount(clusters.plant_of_leaf), strict=True), reverse=True)
    yield "large_beets", ", ".join(f"{area_cm2} cm² ({leaf_count} leaves)" for area_cm2, leaf_count in plants)

    plant_counts: Counter[str] = Counter()
    for directory in ("beet_tile", "phenobench/images", "large_beets", "other_soils"):
        for path in list_image_paths(check / directory):
            # These frames are at about 0.5 mm/px, which a run would downsample.
            scale = 0.5 if path.name.startswith("lincoln") else 1
            rgb = cv2.resize(read_rgb(path), None, None, scale, scale, cv2.INTER_AREA)
            for name, perturb_image in PERTURBATIONS.items():
                predicted, _ = label_image(segmenter, np.ascontiguousarray(perturb_image(rgb)))
                plant_counts[name] += predicted.plants.max()
    yield "Plants under perturbations", ", ".join(f"{name} {count}" for name, count in plant_counts.items())


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--beet", default="beet", help="The leaf model to score.")
@click.option("--rows", help="Score the stand counts of the other crops with this model.")
@click.option("--stand/--no-stand", default=True, help="Whether to print the table of stand counts.")
@click.pass_context
def main(context: click.Context, data: Path, beet: str, rows: str | None, stand: bool) -> None:
    logging.getLogger("fieldpheno").setLevel(logging.ERROR)
    click.echo("| Images | Result |\n|---|---|")
    for name, result in score_beet_model(data, beet):
        click.echo(f"| {name} | {result} |")
    if stand:
        click.echo()
        prefixes = ("potato", "maize", "lettuce", "soy") if rows else ()
        context.invoke(score_stand.main, data=data, prefixes=prefixes, model=rows)


if __name__ == "__main__":
    main()
