"""Links between consecutive plants of a row. Positions are (x, y) in millimeters."""

import numpy as np

from fieldpheno.common.jit import jit_fastmath_kernel, jit_kernel
from fieldpheno.geometry.spatial_index import Bins, bin_points, find_points_in_box, find_root
from fieldpheno.stand.rows import RowGeometry

_TOLERANCE_IN_SCATTERS = 3.0
_TOLERANCE_SLOPE = 0.03
"""The lateral tolerance grows by this fraction of the distance along the row."""


def compute_lateral_tolerance(geometry: RowGeometry) -> float:
    """Return the largest lateral offset between two adjacent plants of one row."""
    return float(_TOLERANCE_IN_SCATTERS * max(geometry.scatter_mm, 0.08 * geometry.spacing_mm))


def find_row_neighbors(
    positions: np.ndarray,
    geometry: RowGeometry,
    max_distance: float,
    traits: np.ndarray,
    best_distance: float = 0,
) -> np.ndarray:
    """Return for each position the indices of its neighbors behind and ahead in its row, or -1.

    A neighbor is the position closest to `best_distance` along the row, among those for which every column
    of `traits` differs by less than 1.
    """
    if not len(positions):
        return np.zeros((0, 2), np.int64)
    bins = bin_points(positions, max(round(max_distance / 4), 1))
    limits = float(best_distance), float(max_distance), compute_lateral_tolerance(geometry)
    return _find_neighbors(positions, geometry.headings, traits.astype(float), bins, *limits)


def label_chains(neighbors: np.ndarray) -> np.ndarray:
    """Number the connected components of the links in `neighbors`, from 0."""
    return np.unique(_find_roots(neighbors), return_inverse=True)[1]


@jit_fastmath_kernel
def _find_neighbors(
    positions: np.ndarray,
    headings: np.ndarray,
    traits: np.ndarray,
    bins: Bins,
    best_distance: float,
    max_distance: float,
    tolerance: float,
) -> np.ndarray:
    neighbors, scratch = np.empty((len(positions), 2), np.int64), np.empty(len(positions), np.int32)
    costs = np.empty(2)
    for index in range(len(positions)):
        neighbors[index, 0] = neighbors[index, 1] = -1
        costs[0] = costs[1] = 1e30
        x, y = positions[index, 0], positions[index, 1]
        # Most neighbors are close, and the full search costs 16 times as much.
        for radius in (min(max_distance / 4 + best_distance, max_distance), max_distance):
            for other in find_points_in_box(bins, (x, y), radius, radius, scratch):
                step = complex(positions[other, 0] - x, positions[other, 1] - y) * headings[index].conjugate()
                along, lateral, direction = abs(step.real), abs(step.imag), int(step.real > 0)
                cost = abs(along - best_distance) + lateral
                is_match = (
                    other != index and along < radius and lateral < tolerance + _TOLERANCE_SLOPE * along
                )
                if is_match and cost < costs[direction]:
                    for column in range(traits.shape[1]):
                        is_match = is_match and abs(traits[index, column] - traits[other, column]) < 1
                    if is_match:
                        neighbors[index, direction], costs[direction] = other, cost
            if min(neighbors[index, 0], neighbors[index, 1]) >= 0:
                break
    return neighbors


@jit_kernel
def _find_roots(neighbors: np.ndarray) -> np.ndarray:
    parents = np.arange(len(neighbors))
    for index in range(len(neighbors)):
        for direction in range(2):
            if neighbors[index, direction] >= 0:
                first, second = find_root(parents, index), find_root(parents, neighbors[index, direction])
                parents[max(first, second)] = min(first, second)
    for index in range(len(parents)):
        parents[index] = find_root(parents, index)
    return parents
