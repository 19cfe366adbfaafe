"""Conversion of ground-truth labels to votes and clusters, from which polygons and traits are computed."""

import numpy as np

from fieldpheno.clustering.cluster import Clusters
from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.votes import CELL, VOTE, add_vote_colors


def build_ideal_votes(sample: LabeledImage, box: Box) -> tuple[np.ndarray, Clusters]:
    """Return votes (masks and colors only) and clusters for `sample`, which covers `box`.

    A cell that contains several leaves is assigned to the highest leaf id.
    """
    is_crop = _group_by_cell((sample.class_map == SemanticClass.CROP) & (sample.leaves > 0))
    is_plant = is_crop | _group_by_cell(sample.class_map == SemanticClass.WEED)
    rows, columns = np.nonzero(is_plant.any(-1))
    is_crop = is_crop[rows, columns]
    has_crop = np.any(is_crop, axis=1)
    votes = np.zeros(len(rows), VOTE)
    votes["row"], votes["column"] = rows * CELL, columns * CELL
    bits = 1 << np.arange(CELL * CELL)
    votes["crop"], votes["weed"] = is_crop @ bits, is_plant[rows, columns] @ bits * ~has_crop
    positions = np.column_stack([votes["row"], votes["column"]])[has_crop]
    add_vote_colors(votes, sample.rgb, None, box.top, box.left)

    leaf_ids = (_group_by_cell(sample.leaves)[rows, columns] * is_crop).max(-1, initial=0)[has_crop]
    leaf_ids, leaf_of_cell = np.unique(leaf_ids, return_inverse=True)
    plant_id_of_leaf = np.zeros(sample.leaves.max(initial=0) + 1, np.int64)
    plant_id_of_leaf[sample.leaves] = sample.plants
    plant_ids, plant_of_leaf = np.unique(plant_id_of_leaf[leaf_ids], return_inverse=True)
    plant_of_cell = plant_of_leaf[leaf_of_cell]
    centers = _compute_centroids(positions, plant_of_cell)
    for index, plant_id in enumerate(plant_ids):
        centers[index] = sample.centers.get(plant_id, centers[index])
    leaf_of_vote = np.full(len(votes), -1, np.int32)
    leaf_of_vote[has_crop] = leaf_of_cell
    return votes, Clusters(
        leaf_of_vote=leaf_of_vote,
        plant_of_leaf=plant_of_leaf.astype(np.int32),
        leaf_scores=np.ones(len(leaf_ids)),
        plant_scores=np.ones(len(plant_ids)),
        plant_centers=centers + np.array([box.top, box.left]),
        plant_seeds=positions[np.unique(plant_of_cell, return_index=True)[1]]
        + np.array([box.top, box.left], np.int32),
    )


def _group_by_cell(image: np.ndarray) -> np.ndarray:
    """Return `image` with the pixels of each cell stacked along a new last axis."""
    image = np.pad(image, [(0, -size_px % CELL) for size_px in image.shape])
    return np.stack([image[bit // CELL :: CELL, bit % CELL :: CELL] for bit in range(CELL * CELL)], -1)


def _compute_centroids(positions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the centroid of the cells at `positions` for each value of `labels`."""
    return (
        np.column_stack([np.bincount(labels, axis) / np.bincount(labels) for axis in positions.T]) + CELL / 2
    )
