"""Plants as a set of points. Positions are complex numbers: meters east plus 1j times meters north."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from scipy.spatial import KDTree


def to_xy(positions: np.ndarray) -> np.ndarray:
    """Convert complex `positions` to an array of shape (n, 2)."""
    return np.column_stack([positions.real, positions.imag])


@dataclass(frozen=True)
class PointSet:
    positions: np.ndarray
    sizes: np.ndarray
    """Each plant's log area, standardized within its flight so that growth cancels."""
    footprint: shapely.Geometry
    """The imaged area, in which a plant would have been detected."""

    @classmethod
    def from_areas(cls, positions: np.ndarray, areas: np.ndarray, footprint: shapely.Geometry) -> Self:
        """Return the point set whose `sizes` are the standardized logarithms of `areas`."""
        sizes = np.log(np.fmax(areas, 0.01))
        if len(sizes):
            sizes = (sizes - sizes.mean()) / (sizes.std() + 0.01)
        return cls(positions, sizes, footprint)

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(to_xy(self.positions), balanced_tree=False)

    @cached_property
    def spacing(self) -> float:
        """The median distance from a plant to its nearest neighbor, in meters."""
        sample = self.positions[:: len(self) // 2000 + 1]
        return float(np.clip(np.median(self.tree.query(to_xy(sample), k=2)[0][:, 1]), 0.02, 1.0))

    def find_nearest(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance from each of `positions` to the nearest plant, and that plant's index."""
        return self.tree.query(to_xy(positions))

    def is_imaged(self, positions: np.ndarray) -> np.ndarray:
        """Return whether each of `positions` is inside `footprint`."""
        shapely.prepare(self.footprint)
        return shapely.contains_xy(self.footprint, positions.real, positions.imag)


def match_points(sources: np.ndarray, targets: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the index in `targets` of the match of each of `sources`, or -1 if it has none.

    The matching is one-to-one and greedy: the closest pairs within `max_distance` are matched first.
    """
    match_indices = np.full(len(sources), -1)
    is_target_matched = np.zeros(len(targets), bool)
    source_tree, target_tree = (KDTree(to_xy(points), balanced_tree=False) for points in (sources, targets))
    pairs = source_tree.sparse_distance_matrix(target_tree, max_distance, output_type="ndarray")
    pairs = pairs[np.argsort(pairs["v"], kind="stable")]
    while len(pairs):
        best_by_source, best_by_target = (np.unique(pairs[key], return_index=True)[1] for key in "ij")
        mutual_pairs = pairs[np.intersect1d(best_by_source, best_by_target)]
        match_indices[mutual_pairs["i"]] = mutual_pairs["j"]
        is_target_matched[mutual_pairs["j"]] = True
        pairs = pairs[(match_indices[pairs["i"]] < 0) & ~is_target_matched[pairs["j"]]]
    return match_indices
