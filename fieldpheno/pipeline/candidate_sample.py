"""The candidate plants in a few windows of a mosaic, from which its crop and its plants' size are judged."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from os import process_cpu_count
from typing import NamedTuple

import numpy as np

from fieldpheno.clustering.cluster import Clusters, cluster_votes
from fieldpheno.geometry.box import Box, Size
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.mosaic.source import Layout
from fieldpheno.segmentation.model import Model
from fieldpheno.segmentation.segmenter import Segmenter, load_segmenter
from fieldpheno.segmentation.votes import CELL
from fieldpheno.stand.candidates import FEATURE_COUNT, Candidates
from fieldpheno.stand.classification import Classification, classify_candidates
from fieldpheno.tiling.tiles import Tiling

_WINDOW_IN_PLANT_RADII = 3.3
"""A window's size, in multiples of the model's largest plant radius."""
_MAX_STORED_WINDOW_PX = 2048
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 3, 12
_SAMPLED_FRACTION = 0.02
_MAX_ATTEMPT_COUNT = 40
"""Windows without vegetation do not count, up to this total."""
_MAX_THREAD_COUNT = 4
_CENTRALITY_WEIGHT = 2.0
"""A mosaic's border shows margins and other fields, so windows near its center are preferred."""


class Sample(NamedTuple):
    """Lengths are in millimeters."""

    candidates: Candidates
    classification: Classification
    plant_of_leaf: np.ndarray
    leaf_areas: np.ndarray
    leaf_lengths: np.ndarray
    """The major axis of the ellipse with the leaf's second moments."""


def sample_candidates(mosaic: Mosaic, model: Model) -> Sample:
    """Detect and classify the plants in a sample of `mosaic`. The sample depends on nothing but the mosaic.

    It runs on the CPU, so that the choice of model and scale is the same on every device.
    """
    model_spec, segmenter = model.model_spec, load_segmenter(model, "cpu", Tiling())
    windows = _list_windows(mosaic, round(_WINDOW_IN_PLANT_RADII * model_spec.reach_px))
    window_count = math.ceil(np.clip(_SAMPLED_FRACTION * len(windows), _MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT))
    matrices, leaves = [np.zeros((0, FEATURE_COUNT))], [np.zeros((3, 0))]
    pending = iter(windows[:_MAX_ATTEMPT_COUNT])
    with ThreadPoolExecutor(min(process_cpu_count() or 1, _MAX_THREAD_COUNT)) as pool:
        while batch := list(islice(pending, window_count + 1 - len(matrices))):
            for matrix, leaf_columns in pool.map(partial(_measure_window, mosaic, segmenter), batch):
                if len(matrix):
                    leaf_columns[0] += sum(map(len, matrices))
                    leaves.append(leaf_columns)
                    matrices.append(matrix)
    candidates = Candidates.from_matrix(np.vstack(matrices)).scale(mosaic.gsd_mm)
    classification = classify_candidates(candidates, *model_spec.thresholds.classification)
    plant_of_leaf, leaf_areas, leaf_lengths = np.hstack(leaves)
    return Sample(candidates, classification, plant_of_leaf.astype(int), leaf_areas, leaf_lengths)


def _measure_window(mosaic: Mosaic, segmenter: Segmenter, window: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature matrix of the candidates in `window`, and each leaf's plant, area and length."""
    patch, box = mosaic.read(window), Box(0, 0, *window.shape)
    votes = segmenter.segment(patch.rgb, patch.valid, box, box)
    clusters = cluster_votes(votes, segmenter.model_spec)
    positions = clusters.candidates.positions + np.array([window.left, window.top])
    leaves = np.vstack([clusters.plant_of_leaf, *_measure_leaves(votes, clusters, mosaic.gsd_mm)])
    return clusters.candidates._replace(positions=positions).to_matrix(), leaves


def _measure_leaves(votes: np.ndarray, clusters: Clusters, gsd_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the area and the length of each leaf."""
    labels, pixel_counts = clusters.leaf_of_vote + 1, np.bitwise_count(votes["crop"])
    y, x = votes["row"].astype(float), votes["column"].astype(float)
    areas, *sums = (np.bincount(labels, pixel_counts * term)[1:] for term in (1, y, x, y * y, x * x, x * y))
    y, x, yy, xx, xy = sums / areas
    yy, xx, xy = yy - y * y, xx - x * x, xy - x * y
    major_variances = (yy + xx) / 2 + np.hypot((yy - xx) / 2, xy) + CELL**2 / 12
    return areas * gsd_mm**2, 4 * np.sqrt(major_variances) * gsd_mm


def _list_windows(mosaic: Mosaic, size_px: int) -> list[Box]:
    """Return windows that tile `mosaic`, or a lattice of them in a large one, in a fixed random order."""
    bounds, source = mosaic.bounds, mosaic.metadata.source
    scale = bounds.width / source.bounds.width
    # Twice the size is affordable where the mosaic is not downsampled much.
    size_px = int(np.clip(_MAX_STORED_WINDOW_PX * scale, size_px, max(size_px, 640)))
    if source.layout is Layout.STREAM:
        # Every read decodes the file from its start, so one wide window replaces several.
        size_px *= 2
    row_count, column_count = (max(round(length / size_px), 1) for length in bounds.shape)
    size = Size(-(-bounds.width // column_count), -(-bounds.height // row_count))
    rows, columns = (
        np.unique(np.linspace(0, count - 1, 64).round().astype(int)) for count in (row_count, column_count)
    )
    cells = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).reshape(-1, 2)
    eccentricities = np.abs((cells + 0.5) / [row_count, column_count] - 0.5).max(axis=1)
    order = np.argsort(np.random.default_rng(0).random(len(cells)) + _CENTRALITY_WEIGHT * eccentricities)
    corners = (cells[order] * [size.height, size.width]).tolist()
    return [Box(top, left, top + size.height, left + size.width) & bounds for top, left in corners]
