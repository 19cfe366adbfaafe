"""Inference on an image that fits in memory, for evaluation and training."""

import numpy as np

from fieldpheno.clustering.cluster import Clusters, cluster_votes
from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.segmenter import Segmenter
from fieldpheno.segmentation.votes import paint_votes
from fieldpheno.stand.classification import Classification, classify_candidates


def label_image(
    segmenter: Segmenter, rgb: np.ndarray, gsd_mm: float | None = None
) -> tuple[LabeledImage, Clusters]:
    """Return the predicted labels of `rgb` and the clusters of its crop.

    A label id is the cluster index plus one. `gsd_mm` defaults to the model's finest resolution.
    """
    box, model_spec = Box.from_image(rgb), segmenter.model_spec
    votes = segmenter.segment(rgb, None, box, box)
    clusters = cluster_votes(votes, model_spec)
    is_weed = (votes["weed"] > 0) | (clusters.leaf_of_vote >= 0)
    candidates = clusters.candidates.scale(gsd_mm or model_spec.finest_gsd_mm)
    clusters = _select_crop(clusters, classify_candidates(candidates, *model_spec.thresholds.classification))
    leaves = paint_votes(votes, "crop", clusters.leaf_of_vote + 1, box)
    votes["weed"] |= votes["crop"]
    class_map = paint_votes(votes, "weed", is_weed * np.uint8(SemanticClass.WEED), box)
    class_map[leaves > 0] = SemanticClass.CROP
    plants = np.append(0, clusters.plant_of_leaf + 1).astype(np.int32)[leaves]
    centers = {
        plant_id: (row, column) for plant_id, (row, column) in enumerate(clusters.plant_centers, start=1)
    }
    return LabeledImage(rgb, class_map, leaves, plants, centers), clusters


def _select_crop(clusters: Clusters, classification: Classification) -> Clusters:
    is_crop = classification.is_crop
    is_crop_leaf = is_crop[clusters.plant_of_leaf]
    leaf_indices = np.append(np.where(is_crop_leaf, is_crop_leaf.cumsum() - 1, -1), -1).astype(np.int32)
    return Clusters(
        leaf_of_vote=leaf_indices[clusters.leaf_of_vote],
        plant_of_leaf=(is_crop.cumsum() - 1).astype(np.int32)[clusters.plant_of_leaf[is_crop_leaf]],
        leaf_scores=clusters.leaf_scores[is_crop_leaf],
        plant_scores=(clusters.plant_scores * classification.crop_probabilities)[is_crop],
        plant_centers=clusters.plant_centers[is_crop],
        plant_seeds=clusters.plant_seeds[is_crop],
        candidates=clusters.candidates.select(is_crop),
    )
