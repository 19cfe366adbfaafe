"""The `evaluate` command: score a model on a labeled dataset, or a result on labeled plant positions."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from fieldpheno.common.progress import track_progress
from fieldpheno.datasets.loaders import open_dataset
from fieldpheno.datasets.samples import DatasetItem
from fieldpheno.errors import ConfigError
from fieldpheno.evaluation.inference import label_image
from fieldpheno.evaluation.metrics import MetricAccumulator, Scores
from fieldpheno.evaluation.overlay import draw_overlay
from fieldpheno.segmentation.model import Model, find_model
from fieldpheno.segmentation.segmenter import load_segmenter
from fieldpheno.tiling.tiles import Tiling

if TYPE_CHECKING:
    from fieldpheno.evaluation.counts import Features

logger = logging.getLogger(__name__)

MAX_OVERLAY_COUNT = 40


def evaluate(
    data: "Features",
    model: str | Path | None = None,
    *,
    output: str | Path | None = None,
    device: str = "auto",
    result: str | Path | None = None,
    area: "Features | None" = None,
    gsd: float | None = None,
    crop: str | None = None,
    tolerance: float | None = None,
) -> Scores:
    """Score `model` on the `val` or `test` split of the dataset `data`, or on a GeoPackage's checked area.

    Masks are scored by default with the model `beet`. Images with points or boxes get count scores, from a
    run with `gsd`, `crop` and `model`. With `result`, a flight's GeoPackage, `data` holds that flight's true
    plants as points or polygons, and `area` the polygons within which they are complete. Centers match within
    `tolerance` centimeters. The directory `output` receives `scores.json` and, for masks, up to 40 overlays.
    """
    if tolerance is not None and not tolerance > 0:
        raise ConfigError(f"--tolerance cannot be {tolerance:g}. Specify a distance above 0, in centimeters.")
    if area is not None and result is None:
        raise ConfigError("--area requires --result. Add --result, or omit --area.")
    output_directory = Path(output) if output else None
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    if result is not None:
        from fieldpheno.evaluation.counts import score_result_counts  # Only counts need GIS libraries.

        scores = {"counts": score_result_counts(data, Path(result), area, tolerance)}
    else:
        resolved_model = find_model(model or "beet")
        items = open_dataset(Path(data), ("val", "test"), resolved_model.model_spec)
        if gsd is not None or items[0].read().points is not None:
            from fieldpheno.evaluation.counts import score_image_counts
            from fieldpheno.pipeline.settings import Settings

            settings = Settings.merge_options(
                None, {"gsd": gsd, "crop": crop, "model": model, "device": device}
            )
            scores = {"counts": score_image_counts(items, settings, tolerance)}
        else:
            scores = _score_masks(items, resolved_model, device, output_directory)
    if output_directory:
        (output_directory / "scores.json").write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")
        logger.info("The scores are in %s", output_directory)
    return scores


def _score_masks(
    items: Sequence[DatasetItem], model: Model, device: str, output_directory: Path | None
) -> Scores:
    segmenter, accumulator = load_segmenter(model, device, Tiling()), MetricAccumulator()
    with track_progress("Scoring", len(items)) as advance:
        for index, item in enumerate(items):
            truth = item.read()
            if not model.model_spec.has_leaves:
                truth = truth.merge_leaves()
            predicted, clusters = label_image(segmenter, truth.sample.rgb, item.gsd_mm)
            accumulator.add(item, truth, predicted, clusters)
            if output_directory and index % -(-len(items) // MAX_OVERLAY_COUNT) == 0:
                overlay = np.hstack([draw_overlay(truth.sample), draw_overlay(predicted)])
                cv2.imencode(".jpg", overlay[..., ::-1])[1].tofile(
                    output_directory / f"{item.name}.overlay.jpg"
                )
            advance()
    return accumulator.compute_scores()
