"""Detection of rows of an unusual genotype, which the appearance model of the whole field would reject."""

import numpy as np

from fieldpheno.geometry.spatial_index import find_nearest_neighbors
from fieldpheno.stand.appearance import compute_color_features
from fieldpheno.stand.candidates import Candidates, compute_typical_area
from fieldpheno.stand.links import find_row_neighbors, label_chains
from fieldpheno.stand.rows import RowGeometry

_MIN_AREA_FRACTION = 1 / 30
"""Of the typical crop plant. Smaller candidates are not examined."""
_MAX_LOG_AREA_DIFFERENCE, _MAX_COLOR_DIFFERENCE = 1.1, 0.2
_STEP_EVIDENCE = 2.8
"""The log likelihood ratio of a similar plant one spacing further on: 0.8 for crop, 0.05 for weeds."""
_MIN_CHAIN_EVIDENCE = 6.5
"""Four evenly spaced plants reach it."""
_MIN_SUPPORTED_EVIDENCE = 2.0
_LATERAL_EVIDENCE, _CONFLICT_EVIDENCE = -3.0, -4.0


def find_regular_rows(candidates: Candidates, is_crop: np.ndarray, geometry: RowGeometry) -> np.ndarray:
    """Flag the candidates outside `is_crop` that resemble each other and fill a row at the sown spacing."""
    is_regular, spacing = np.zeros(len(is_crop), bool), geometry.spacing_mm
    min_area = _MIN_AREA_FRACTION * compute_typical_area(candidates.areas, is_crop)
    indices = np.flatnonzero(~is_crop & (candidates.areas > min_area))
    positions, geometry = (
        candidates.positions[indices],
        geometry._replace(headings=geometry.headings[indices]),
    )
    traits = np.column_stack(
        [
            np.log(candidates.areas[indices]) / _MAX_LOG_AREA_DIFFERENCE,
            compute_color_features(candidates.colors[indices]) / _MAX_COLOR_DIFFERENCE,
        ]
    )
    neighbors = find_row_neighbors(positions, geometry, 2.5 * spacing, traits, spacing)
    steps = np.linalg.norm(positions[neighbors] - positions[:, None], axis=2) / spacing
    errors = steps - np.rint(steps)
    is_mutual = (neighbors[neighbors] == np.arange(len(indices))[:, None, None]).any(axis=2)
    is_link = (neighbors >= 0) & is_mutual & (steps > 0.5) & (np.abs(errors) < 0.35)
    chains = label_chains(np.where(is_link, neighbors, -1))
    # Both ends of a link count it, so each counts half.
    evidence = np.where(is_link, _STEP_EVIDENCE - 1.5 * (steps > 1.5) - 15 * errors**2, 0).sum(axis=1) / 2
    if np.bincount(chains, evidence).max(initial=0) <= _MIN_CHAIN_EVIDENCE:
        return is_regular

    # Dense weeds line up too, but similar ones then also stand beside the line, or crop plants within it.
    diagonal = geometry._replace(headings=geometry.headings * np.exp(0.25j * np.pi))
    has_lateral_neighbor = (find_row_neighbors(positions, diagonal, spacing, traits) >= 0).any(axis=1)
    is_beside_crop = find_nearest_neighbors(positions, candidates.positions[is_crop])[0] < 0.6 * spacing
    evidence += _LATERAL_EVIDENCE * has_lateral_neighbor + _CONFLICT_EVIDENCE * is_beside_crop
    chain_evidence = np.bincount(chains, evidence)[chains]
    is_member = chain_evidence > _MIN_CHAIN_EVIDENCE
    # One certain row establishes the genotype, so the similar rows around it need less evidence.
    for _ in range(2 * is_member.any()):
        others = np.flatnonzero(~is_member & (chain_evidence > _MIN_SUPPORTED_EVIDENCE))
        distances, nearest = find_nearest_neighbors(positions[others], positions[is_member])
        is_similar = (np.abs(traits[others] - traits[is_member][nearest]) < 1).all(axis=1)
        is_member |= np.isin(chains, chains[others[is_similar & (distances < geometry.radius_mm)]])
    is_regular[indices] = is_member
    return is_regular
