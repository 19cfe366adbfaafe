"""The features of clustered plants, from which the stand stage classifies them."""

import numpy as np

from fieldpheno.clustering.cell_index import EDGE_NEIGHBOR_COUNT, CellIndex, get_neighbor_index
from fieldpheno.clustering.leaves import NONE
from fieldpheno.common.jit import jit_kernel
from fieldpheno.segmentation.votes import CELL

_SUM_COUNT = 8


def measure_appearance(
    votes: np.ndarray,
    pixel_counts: np.ndarray,
    plant_of_vote: np.ndarray,
    seeds: np.ndarray,
    cell_index: CellIndex,
    areas_px: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `spreads`, `colors` and `contact_fractions` of `stand.candidates.Candidates`.

    Each plant's votes are also relabeled as crop, so that a plant has one class until the field decides.
    """
    sums = np.zeros((len(seeds), _SUM_COUNT), np.int64)
    _accumulate_appearance(votes, pixel_counts, plant_of_vote, seeds, cell_index, sums)
    means = sums[:, :6] / areas_px[:, None]
    variances = means[:, 2] - means[:, 0] ** 2 - means[:, 1] ** 2 + CELL**2 / 6
    return variances / areas_px, means[:, 3:], sums[:, 7] / np.maximum(sums[:, 6], 1)


@jit_kernel
def _accumulate_appearance(
    votes: np.ndarray,
    pixel_counts: np.ndarray,
    plant_of_vote: np.ndarray,
    seeds: np.ndarray,
    cell_index: CellIndex,
    sums: np.ndarray,
) -> None:
    """Sum dy, dx, their squares and RGB over pixels, then count outline edges and those with a neighbor."""
    for index, plant in enumerate(plant_of_vote):
        if plant == NONE:
            continue
        vote, area = votes[index], np.int64(pixel_counts[index])
        vote.crop, vote.weed = vote.crop | vote.weed, 0
        dy, dx = vote.row - seeds[plant, 0], vote.column - seeds[plant, 1]
        sums[plant, 0] += area * dy
        sums[plant, 1] += area * dx
        sums[plant, 2] += area * (dy * dy + dx * dx)
        for band in range(3):
            sums[plant, 3 + band] += area * vote.rgb[band]
        for direction in range(EDGE_NEIGHBOR_COUNT):
            other = get_neighbor_index(cell_index, vote, direction)
            if other == NONE:
                sums[plant, 6] += 1
            elif plant_of_vote[other] != plant:
                sums[plant, 6] += 1
                # A partly covered cell leaves a gap, which is a large part of a small plant's width.
                sums[plant, 7] += area + pixel_counts[other] == 2 * CELL**2
