"""Lookup tables that decode a vote's int8 channels, and queries on the Gaussian that they define.

A table lookup is much faster than evaluating the formulas of `heads` for each cell, and needs no memory per
vote. A vote's target is the position that it votes for: its cell center plus its offset.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fieldpheno.common.jit import jit_helper, jit_inline
from fieldpheno.geometry.spatial_index import Bins, find_points_in_box
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.heads import Precision
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL

REGION_THRESHOLD = 2 * math.log(2)
"""The squared Mahalanobis distance at which the paper's Gaussian is 0.5. It bounds a seed's region."""


class GaussianTables(NamedTuple):
    """The lookup tables for the Gaussian of one level, leaf or plant."""

    inverse_variances: np.ndarray
    cos: np.ndarray
    sin: np.ndarray


class Codebook(NamedTuple):
    """Arrays indexed by int8 code. Offsets and probabilities are rounded so that their sums are exact."""

    offsets: np.ndarray
    probabilities: np.ndarray
    leaf: GaussianTables
    plant: GaussianTables


@cache
def build_codebook(model_spec: ModelSpec) -> Codebook:
    """Return the decoded values of all 256 codes for `model_spec`."""
    raw = np.arange(256).astype(np.int8) / heads.CODES_PER_UNIT
    angles = heads.decode_angle(raw, model_spec)
    return Codebook(
        np.rint(64 * heads.decode_offsets(np, raw, model_spec)) / 64,
        np.rint(4096 / (1 + np.exp(-raw))) / 4096,
        *(
            GaussianTables(
                heads.decode_inverse_variance(np, raw, sigma_px, model_spec), np.cos(angles), np.sin(angles)
            )
            for sigma_px in (heads.LEAF_SIGMA_PX, heads.PLANT_SIGMA_PX)
        ),
    )


@jit_inline
def compute_leaf_target(vote: np.record, offsets: np.ndarray) -> tuple[float, float]:
    """Return the (row, column) of the leaf center that `vote` predicts."""
    return vote.row + CELL / 2 + offsets[np.uint8(vote.leaf.dy)], vote.column + CELL / 2 + offsets[
        np.uint8(vote.leaf.dx)
    ]


@jit_inline
def compute_plant_target(vote: np.record, offsets: np.ndarray, max_radius_px: int) -> tuple[float, float]:
    """Return the (row, column) of the plant center that `vote` predicts, relative to its leaf target."""
    dy = offsets[np.uint8(vote.leaf.dy)] + offsets[np.uint8(vote.plant.dy)]
    dx = offsets[np.uint8(vote.leaf.dx)] + offsets[np.uint8(vote.plant.dx)]
    return (
        vote.row + CELL / 2 + min(max(dy, -max_radius_px), max_radius_px),
        vote.column + CELL / 2 + min(max(dx, -max_radius_px), max_radius_px),
    )


@jit_inline
def lookup_precision(vote_channels: np.record, tables: GaussianTables) -> Precision:
    """Return the inverse covariance that `vote_channels` encodes."""
    inverse_variances, cos, sin = tables
    return heads.rotate_precision(
        inverse_variances[vote_channels.log_sigma_1],
        inverse_variances[vote_channels.log_sigma_2],
        cos[vote_channels.angle],
        sin[vote_channels.angle],
    )


@jit_helper
def find_points_in_region(
    bins: Bins,
    center: tuple[float, float],
    precision: Precision,
    max_squared_distance: float,
    buffer: np.ndarray,
) -> np.ndarray:
    """Return the indices of the points in all bins that intersect an ellipse's bounding box.

    The ellipse extends to `max_squared_distance` from `center`. The result is a view of `buffer`.
    """
    determinant = max(precision.yy * precision.xx - precision.xy**2, 1e-12)
    half_height = math.sqrt(max_squared_distance * precision.xx / determinant)
    half_width = math.sqrt(max_squared_distance * precision.yy / determinant)
    return find_points_in_box(bins, center, half_height, half_width, buffer)


@jit_inline
def compute_squared_distance(dy: float, dx: float, precision: Precision) -> float:
    """Return the squared Mahalanobis length of an offset. Array parameters would cost reference counting."""
    return precision.yy * dy**2 + 2 * precision.xy * dy * dx + precision.xx * dx**2
