"""Dataset metrics: COCO AP and AR (Weyler et al.), PhenoBench's IoU and PQ, and per-plant trait errors."""

import io
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fieldpheno.clustering.cluster import Clusters
from fieldpheno.datasets.samples import DatasetItem, GroundTruth, LabeledImage, SemanticClass
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality

type Scores = dict[str, dict[str, float | None]]
"""Metric values by group and name. A metric that the labels do not support is None."""

SMALL_AREA_PX = 1024
"""Weyler et al. classify an instance as small below this area, and as medium otherwise."""


class MetricAccumulator:
    """Accumulates all metrics over the images of a dataset."""

    def __init__(self) -> None:
        self._confusion = np.zeros((len(SemanticClass), len(SemanticClass)), np.int64)
        self._has_weeds = False
        self._overlaps: dict[str, list[Overlaps]] = {"plants": [], "leaves": []}
        self._coco = {"plants": CocoAccumulator(), "leaves": CocoAccumulator()}
        self._per_plant: dict[str, list[float]] = defaultdict(list)

    def add(self, item: DatasetItem, truth: GroundTruth, predicted: LabeledImage, clusters: Clusters) -> None:
        """Add the prediction for `item`. `clusters` supplies the instances' confidence scores."""
        expected, is_known = truth.sample, truth.sample.class_map != SemanticClass.UNKNOWN
        pairs = expected.class_map.astype(np.intp) * len(SemanticClass) + predicted.class_map
        self._confusion += np.bincount(pairs.ravel(), minlength=len(SemanticClass) ** 2).reshape(
            len(SemanticClass), -1
        )
        self._has_weeds |= truth.has_weeds
        if not truth.has_instances:
            return
        plants = np.minimum(predicted.plants, 1) if item.is_single_plant else predicted.plants
        predicted = replace(predicted, plants=plants * is_known, leaves=predicted.leaves * is_known)
        for level, true_ids, predicted_ids, partial_ids, scores in (
            ("plants", expected.plants, predicted.plants, truth.partial_plants, clusters.plant_scores),
            ("leaves", expected.leaves, predicted.leaves, truth.partial_leaves, clusters.leaf_scores),
        ):
            overlaps = Overlaps.from_labels(true_ids, predicted_ids).exclude_partial(partial_ids)
            self._overlaps[level].append(overlaps)
            self._coco[level].add(true_ids, predicted_ids, overlaps, scores)
        self._compare_plants(expected, predicted, self._overlaps["plants"][-1], item.gsd_mm)

    def compute_scores(self) -> Scores:
        """Return the metrics of the images added so far."""
        confusion = self._confusion[: SemanticClass.VEGETATION]
        cover_scores = {}
        for semantic_class in (SemanticClass.SOIL, SemanticClass.CROP, SemanticClass.WEED):
            union = (
                confusion[semantic_class].sum()
                + confusion[:, semantic_class].sum()
                - confusion[semantic_class, semantic_class]
            )
            is_scored = union and (self._has_weeds or semantic_class == SemanticClass.CROP)
            cover_scores[f"{semantic_class.name.lower()}_iou"] = (
                float(confusion[semantic_class, semantic_class] / union) if is_scored else None
            )
        if not self._overlaps["plants"]:
            return {"cover": cover_scores}
        plants, leaves = self._compute_instance_scores("plants"), self._compute_instance_scores("leaves")
        components = [cover_scores["soil_iou"], cover_scores["weed_iou"], plants["pq"], leaves["pq"]]
        return {
            "cover": cover_scores | {"pq_plus": None if None in components else _compute_mean(components)},
            "plants": plants,
            "leaves": leaves,
            "per_plant": {name: _compute_mean(values) for name, values in self._per_plant.items()},
        }

    def _compute_instance_scores(self, level: str) -> dict[str, float | None]:
        images = self._overlaps[level]
        return {
            "true": sum(len(image.true_ids) for image in images),
            "found": sum(len(image.predicted_ids) for image in images),
            "matched": sum(len(image.matches[0]) for image in images),
            # As in PhenoBench's devkit, an image without true instances is skipped.
            "pq": _compute_mean(
                [compute_panoptic_quality([image]) for image in images if len(image.true_ids)]
            ),
        } | self._coco[level].compute_scores()

    def _compare_plants(
        self, expected: LabeledImage, predicted: LabeledImage, plants: Overlaps, gsd_mm: float | None
    ) -> None:
        """Record the errors of each true plant against the prediction that overlaps it most, if any."""
        unit, pixel_area = ("px", 1.0) if gsd_mm is None else ("cm2", gsd_mm**2 / 100)
        for true_id, true_px, intersections in zip(
            plants.true_ids, plants.true_px, plants.intersection_px, strict=True
        ):
            is_predicted = predicted.plants == (
                plants.predicted_ids[intersections.argmax()] if intersections.any() else -1
            )
            predicted_px = is_predicted.sum()
            leaves = Overlaps.from_labels(
                expected.leaves * (expected.plants == true_id), predicted.leaves * is_predicted
            )
            count_error = len(leaves.predicted_ids) - len(leaves.true_ids)
            metrics = {
                "leaf_count_error": abs(count_error),
                "leaf_count_bias": count_error,
                "leaf_count_agreement": count_error == 0,
                "symmetric_best_dice": leaves.compute_symmetric_best_dice(),
                "foreground_dice": 2 * intersections.max(initial=0) / (true_px + predicted_px),
                f"area_error_{unit}": abs(predicted_px - true_px) * pixel_area,
                f"area_bias_{unit}": (predicted_px - true_px) * pixel_area,
            }
            for name, value in metrics.items():
                self._per_plant[name].append(value)


def _compute_mean(values: list) -> float | None:
    return float(np.mean(values)) if values else None


class CocoAccumulator:
    """Accumulates instance masks for COCO average precision and recall."""

    def __init__(self) -> None:
        self._images: list[dict[str, int]] = []
        self._true_annotations: list[dict[str, Any]] = []
        self._predicted_annotations: list[dict[str, Any]] = []

    def add(self, truth: np.ndarray, predicted: np.ndarray, overlaps: Overlaps, scores: np.ndarray) -> None:
        """Add the instances listed in `overlaps`. `scores` is indexed by predicted id minus one."""
        self._images.append({"id": len(self._images), "height": truth.shape[0], "width": truth.shape[1]})
        truth, predicted = np.asfortranarray(truth), np.asfortranarray(predicted)
        for instance_id, area in zip(overlaps.true_ids, overlaps.true_px, strict=True):
            self._add_annotation(self._true_annotations, truth == instance_id, area=area)
        for instance_id, area in zip(overlaps.predicted_ids, overlaps.predicted_px, strict=True):
            self._add_annotation(
                self._predicted_annotations,
                predicted == instance_id,
                area=area,
                score=scores[instance_id - 1],
            )

    def compute_scores(self) -> dict[str, float | None]:
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(
                self._build_coco_index(self._true_annotations),
                self._build_coco_index(self._predicted_annotations),
                "segm",
            )
            # COCO's cap of 100 instances per image is too low for leaves.
            evaluation.params.maxDets = [max(len(self._predicted_annotations), 1)]
            evaluation.params.areaRng = [[0, np.inf], [0, SMALL_AREA_PX - 0.5], [SMALL_AREA_PX, np.inf]]
            evaluation.evaluate()
            evaluation.accumulate()
        precision, recall = evaluation.eval["precision"][:, :, 0, :, 0], evaluation.eval["recall"][:, 0, 0, 0]
        components = {
            "ap": precision[..., 0],
            "ap50": precision[0, :, 0],
            "ap75": precision[5, :, 0],
            "ap_small": precision[..., 1],
            "ap_medium": precision[..., 2],
            "ar": recall,
        }
        return {
            name: float(values.mean()) if values.min() >= 0 else None for name, values in components.items()
        }

    def _add_annotation(
        self, annotations: list[dict[str, Any]], mask: np.ndarray, **attributes: float
    ) -> None:
        identity = {
            "id": len(annotations) + 1,
            "image_id": len(self._images) - 1,
            "category_id": 1,
            "iscrowd": 0,
        }
        annotations.append(identity | {"segmentation": coco_mask.encode(mask.view(np.uint8))} | attributes)

    def _build_coco_index(self, annotations: list[dict[str, Any]]) -> COCO:
        collection = COCO()
        collection.dataset = {"images": self._images, "categories": [{"id": 1}], "annotations": annotations}
        collection.createIndex()
        return collection
