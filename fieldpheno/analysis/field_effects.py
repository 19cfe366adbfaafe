"""Design matrices for the position of plots in the field: rows, columns and a smooth trend."""

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.spatial import KDTree

_MIN_LINE_COUNT, _MAX_LINE_COUNT = 3, 1000
_MIN_UNIQUE_CELL_FRACTION = 0.9
_MIN_OCCUPIED_CELL_FRACTION = 0.2
_MIN_ALIGNED_COSINE = np.cos(np.radians(15))
_MAX_DIRECTION_CANDIDATE_COUNT = 100
_MAX_TREND_DEGREE = 12


def build_indicator_matrix(codes: np.ndarray) -> sparse.csr_array:
    """Return a matrix with one column per distinct value of `codes`, which is 1 in the rows that have it."""
    levels, columns = np.unique(codes, return_inverse=True)
    rows = np.arange(len(codes))
    return sparse.csr_array((np.ones(len(codes)), (rows, columns)), shape=(len(codes), len(levels)))


def build_field_effects(centers_m: np.ndarray) -> list[sparse.csr_array]:
    """Return one design matrix per random effect of position. The row of a NaN center is zero."""
    is_located = np.isfinite(centers_m).all(axis=1)
    points = centers_m[is_located]
    if len(np.unique(points, axis=0)) < _MIN_LINE_COUNT:
        return []
    points = points - points.mean(axis=0)
    effects = [sparse.csr_array(_build_trend_basis(points))]
    if (cells := find_grid_cells(points)) is not None:
        effects += [
            build_indicator_matrix(lines)
            for lines in cells.T
            if _MIN_LINE_COUNT <= lines.max() + 1 <= _MAX_LINE_COUNT
        ]
    selection = sparse.eye_array(len(centers_m), format="csc")[:, is_located]
    return [sparse.csr_array(selection @ effect) for effect in effects]


def find_grid_cells(points: np.ndarray) -> np.ndarray | None:
    """Return the two grid indices of each of `points`, or None if they do not form a grid.

    The grid may be rotated or sheared, and may have alleys and missing cells.
    """
    distinct = np.unique(points, axis=0)
    distances, neighbors = KDTree(distinct).query(distinct, k=[2])
    min_gap = np.median(distances) / 2
    direction = _find_dominant_direction(distinct[neighbors[:, 0]] - distinct)
    rows = _group_into_lines(points, direction, min_gap)
    if rows.max() == 0:
        return None
    # The row spacing in this space exceeds any distance along a row, so the match is in the next row.
    along = points @ direction
    row_spacing = 2 * np.ptp(along) + 1
    positions = np.column_stack([along, rows * row_spacing])
    has_next_row = rows < rows.max()
    _, neighbors = KDTree(positions).query(positions[has_next_row] + [0, row_spacing])
    direction = _find_dominant_direction(points[neighbors] - points[has_next_row])
    cells = np.column_stack([rows, _group_into_lines(points, direction, min_gap)])
    cell_count = len(np.unique(cells, axis=0))
    is_grid = cell_count >= max(
        _MIN_UNIQUE_CELL_FRACTION * len(distinct),
        _MIN_OCCUPIED_CELL_FRACTION * np.prod(cells.max(axis=0) + 1),
    )
    return cells if is_grid else None


def _find_dominant_direction(offsets: np.ndarray) -> np.ndarray:
    """Return the unit vector to which most `offsets` are parallel or antiparallel."""
    units = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    cosines = units[:: 1 + len(units) // _MAX_DIRECTION_CANDIDATE_COUNT] @ units.T
    signs = np.sign(cosines) * (abs(cosines) > _MIN_ALIGNED_COSINE)
    total = signs[abs(signs).sum(axis=1).argmax()] @ offsets
    return total / np.linalg.norm(total)


def _group_into_lines(points: np.ndarray, direction: np.ndarray, min_gap: float) -> np.ndarray:
    """Return the index of each point's line along `direction`. Lines are at least `min_gap` apart."""
    along, across = points @ direction, points @ [-direction[1], direction[0]]
    # A small error in `direction` merges the lines of a long field, so a short strip refines it first.
    for fraction in (0.25, 1):
        is_used = along <= np.quantile(along, fraction)
        lines = _split_at_gaps(across[is_used], min_gap)
        centered = along[is_used] - (np.bincount(lines, along[is_used]) / np.bincount(lines))[lines]
        across = across - along * (centered @ across[is_used]) / (centered @ centered + min_gap**2)
    return _split_at_gaps(across, min_gap)


def _split_at_gaps(values: np.ndarray, min_gap: float) -> np.ndarray:
    ordered = np.sort(values)
    return np.searchsorted(ordered[1:][np.diff(ordered) > min_gap], values, side="right")


def _build_trend_basis(points: np.ndarray) -> np.ndarray:
    """Return Legendre polynomials over the principal axes of `points`, with less weight on high degrees."""
    coordinates = points @ np.linalg.eigh(points.T @ points).eigenvectors
    extents = np.ptp(coordinates, axis=0)
    # The lower bound keeps the jitter across a single line of plots from becoming an axis.
    x, y = (2 * (coordinates - coordinates.min(axis=0)) / np.maximum(extents, extents.max() / 20) - 1).T
    max_degree = int(np.clip(np.sqrt(len(points)) / 2, 2, _MAX_TREND_DEGREE))
    degrees = np.add.outer(np.arange(max_degree + 1), np.arange(max_degree + 1)).ravel()
    is_used = (degrees > 0) & (degrees <= max_degree)
    return legendre.legvander2d(x, y, [max_degree, max_degree])[:, is_used] / degrees[is_used]
