"""Builders of synthetic votes and clusters."""

import numpy as np
import shapely
from affine import Affine

from fieldpheno.clustering.cluster import Clusters
from fieldpheno.clustering.codebook import build_codebook
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL, VOTE
from fieldpheno.traits.morphology import measure_block

WEED = -1
PLOT_NAMES = ["<script>alert(1)</script>", "R&D \"007\" 'b'", "=1+1", "outside"]
CENTIMETERS = Georeference(Affine.scale(1, -1), meters_per_unit=0.01)
"""A georeference with 1 cm pixels, where x is the column and y is the negated row."""


def encode_channels(raw):
    return np.rint(np.multiply(raw, heads.CODES_PER_UNIT)).clip(-128, 127).astype(np.int8)


def encode_probability(probability):
    probability = np.clip(probability, 0.001, 0.999)
    return encode_channels(np.log(probability / (1 - probability)))


def compute_cell_centers(votes):
    return np.column_stack([votes["row"], votes["column"]]) + 1.0


def set_vote_targets(votes, leaf_targets, plant_targets, sigma_px, seed_score):
    """Encode the offsets to both targets, an isotropic Gaussian and `seed_score` in `votes`."""
    origins = compute_cell_centers(votes)
    levels = ("leaf", leaf_targets, heads.LEAF_SIGMA_PX), ("plant", plant_targets, heads.PLANT_SIGMA_PX)
    for level, targets, typical_sigma_px in levels:
        channels = votes[level]
        codes = encode_channels(np.arcsinh((targets - origins) / heads.OFFSET_UNIT_PX))
        channels["dy"], channels["dx"] = codes.T
        channels["log_sigma_1"] = channels["log_sigma_2"] = encode_channels(
            np.log(sigma_px / typical_sigma_px)
        )
        channels["seed"] = encode_probability(seed_score)
        origins = origins + build_codebook(ModelSpec()).offsets[codes]


def make_votes(labels, plant_of_leaf, centers):
    """Return the votes and clusters of `labels`, in which leaves are 1, 2, ... and weeds are WEED.

    A cell is assigned to the highest leaf label that it contains.
    """
    height, width = np.array(labels.shape) // CELL
    cells = labels.reshape(height, CELL, width, CELL).swapaxes(1, 2).reshape(height, width, -1)
    rows, columns = np.nonzero(cells.any(axis=2))
    cells = cells[rows, columns]
    votes = np.zeros(len(cells), VOTE)
    votes["row"], votes["column"] = CELL * rows, CELL * columns
    votes["crop"], votes["weed"] = (cells > 0) @ [1, 2, 4, 8], (cells == WEED) @ [1, 2, 4, 8]
    votes["is_cut"] = (rows == 0) | (columns == 0) | (rows == height - 1) | (columns == width - 1)
    votes["rgb"] = 60, 140, 20
    centers = np.reshape(centers, (-1, 2)).astype(float)
    clusters = Clusters(
        leaf_of_vote=cells.max(axis=1, initial=0) - 1,
        plant_of_leaf=np.array(plant_of_leaf, int),
        leaf_scores=np.full(len(plant_of_leaf), 0.75),
        plant_scores=np.full(len(centers), 0.5),
        plant_centers=centers,
        plant_seeds=np.clip(centers, 0, np.subtract(labels.shape, 1)).astype(int),
    )
    return votes, clusters


def measure_labels(labels, plant_of_leaf, centers, georeference=CENTIMETERS, **spec_fields):
    """Return the `plants`, `leaves` and `weeds` tables of the label image `labels`."""
    return measure_block(
        *make_votes(labels, plant_of_leaf, centers),
        Box.from_image(labels),
        georeference,
        ModelSpec(**spec_fields),
    )


def rasterize_shape(shape, size_px):
    """Return the mask of the pixels whose centers are inside `shape`, georeferenced by CENTIMETERS."""
    rows, columns = np.indices((size_px, size_px))
    return shapely.contains_xy(shape, columns + 0.5, -rows - 0.5).astype(int)


def read_shapes(table):
    return shapely.from_wkb(table["geometry"].to_numpy())
