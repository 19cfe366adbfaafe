"""Detection of the reference flight: the one in whose georeferencing the user's plots are right."""

from collections.abc import Callable

import numpy as np
import shapely

from fieldpheno.campaign.alignment import PLANT_GROUP, Alignment, PixelMatcher
from fieldpheno.campaign.initial_match import MIN_PLANT_COUNT, MIN_Z_SCORE
from fieldpheno.campaign.point_set import to_xy
from fieldpheno.campaign.registration import Warp
from fieldpheno.geometry.interpolation import interpolate_grid
from fieldpheno.geometry.local_frame import locate_points

_AGREEMENT_M = 0.1
_MIN_GAIN_FRACTION = 0.05
"""Plots that are drawn by hand can miss this much of their crop on the flight that they were drawn on."""
_MAX_SAMPLED_PLOT_COUNT = 2000
_MAX_SAMPLED_FLIGHT_COUNT = 3
_SAMPLES_PER_AXIS = 9
_MIN_GREENNESS = 0.02

type Scorer = Callable[[Warp], np.ndarray]
"""Returns how much crop each independent unit puts inside the plots, after the warp has moved those."""


def detect_reference(
    alignments: dict[int, Alignment], shapes: np.ndarray, track_positions: np.ndarray, matcher: PixelMatcher
) -> int:
    """Return the index of the reference among `alignments`, which are one group.

    That is the first flight of those that agree with the most others, unless the plots `shapes` contain
    significantly more of the crop when they are taken to be drawn on another.
    """
    shapes = shapes[shapely.area(shapes) > 0]
    shapes = shapes[:: len(shapes) // _MAX_SAMPLED_PLOT_COUNT + 1]
    indices = sorted(alignments)
    centers = shapely.get_coordinates(shapely.centroid(shapes)) @ [1, 1j]
    positions = np.array([alignments[index].warp(centers) for index in indices])
    is_agreed = np.array([np.median(abs(positions - row), axis=1) < _AGREEMENT_M for row in positions])
    default_row = int(is_agreed.sum(axis=1).argmax())
    if is_agreed[default_row].all():
        return indices[default_row]
    has_tracks = alignments[indices[0]].group == PLANT_GROUP and len(track_positions) >= MIN_PLANT_COUNT
    compute_scores = (
        _make_track_scorer(shapes, track_positions)
        if has_tracks
        else _make_greenness_scorer(shapes, alignments, matcher)
    )
    best_index, default_scores = indices[default_row], compute_scores(alignments[indices[default_row]].warp)
    best_gain = _MIN_GAIN_FRACTION * np.nansum(default_scores)
    for index in np.compress(~is_agreed[default_row], indices).tolist():
        gains = np.nan_to_num(compute_scores(alignments[index].warp) - default_scores)
        if gains.sum() > max(best_gain, MIN_Z_SCORE * np.linalg.norm(gains)):
            best_index, best_gain = index, gains.sum()
    return best_index


def _make_track_scorer(shapes: np.ndarray, track_positions: np.ndarray) -> Scorer:
    points = to_xy(track_positions)
    return lambda warp: (locate_points(warp.transform_geometry(shapes), points) >= 0).astype(float)


def _make_greenness_scorer(
    shapes: np.ndarray, alignments: dict[int, Alignment], matcher: PixelMatcher
) -> Scorer:
    """Return a scorer of each plot's greenness above the soil's, summed over a few flights.

    Its center counts most, since plots that adjoin each other contain as much of the crop after any shift.
    """
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapes)).reshape(-1, 5, 2) @ [1, 1j]
    along, across = (
        np.mgrid[:_SAMPLES_PER_AXIS, :_SAMPLES_PER_AXIS].reshape(2, -1) + 0.5
    ) / _SAMPLES_PER_AXIS
    weights = np.sin(np.pi * along) * np.sin(np.pi * across)
    origins = corners[:, :1]
    samples = origins + along * (corners[:, 1:2] - origins) + across * (corners[:, 3:4] - origins)
    indices = sorted(alignments)[:: -(-len(alignments) // _MAX_SAMPLED_FLIGHT_COUNT)]
    grid = matcher.choose_grid(*indices)
    overviews = {index: matcher.read_overview(index, grid) for index in indices}
    for index, overview in overviews.items():
        # Normalized, so that a closed canopy does not outweigh the seedlings, which show the rows best.
        greenness = overview - np.nanpercentile(overview, 5)
        overviews[index] = greenness / max(np.nanmean(greenness), _MIN_GREENNESS)

    def compute_scores(warp: Warp) -> np.ndarray:
        scores, positions = np.zeros(len(samples)), warp(samples.ravel())
        for index, overview in overviews.items():
            pixels = grid.to_pixels(alignments[index].warp.invert_positions(positions))
            values = interpolate_grid(overview, pixels.imag + 0.5, pixels.real + 0.5)
            scores += values.reshape(samples.shape) @ weights
        return scores

    return compute_scores
