"""Estimation of the transform from one patch of a flight to the reference.

A sown field matches itself at every shift by one plant spacing. So the best transform is accepted only if,
plant by plant, it explains the gaps, jitter and sizes significantly better than every alternative.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from fieldpheno.campaign.point_set import PointSet, to_xy

MAX_SHIFT_M = 6.0
MAX_ROTATION_DEG = 3.0
PROPOSAL_POINT_COUNT = 150
"""The number of plants from which transforms are proposed."""
SCORING_POINT_COUNT = 2000
"""The number of plants on which the proposals are scored."""
MAX_PROPOSAL_COUNT = 12
MIN_Z_SCORE = 3.0
"""The required margin over every alternative transform, in standard errors."""
MIN_PLANT_COUNT = 10
MIN_NOISE_M = 0.004
OUTLIER_LIKELIHOOD = 0.01
"""The likelihood of an unmatched plant, relative to that of a perfect match."""


@dataclass(frozen=True)
class SimilarityTransform:
    """A rotation and uniform scaling, followed by a shift."""

    rotation: complex = 1
    """A complex factor, whose modulus is the scale."""
    shift: complex = 0

    @classmethod
    def fit(cls, sources: np.ndarray, targets: np.ndarray) -> Self:
        """Return the least-squares transform from `sources` to `targets`."""
        centered = sources - sources.mean()
        rotation = np.vdot(centered, targets - targets.mean()) / np.vdot(centered, centered)
        return cls(rotation, targets.mean() - rotation * sources.mean())

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return self.rotation * positions + self.shift

    def __matmul__(self, other: Self) -> Self:
        """Return the transform that applies `other`, then this one."""
        return type(self)(self.rotation * other.rotation, self.rotation * other.shift + self.shift)

    def invert(self) -> Self:
        return type(self)(1 / self.rotation, -self.shift / self.rotation)


@dataclass(frozen=True)
class InitialMatch:
    transform: SimilarityTransform
    plant_indices: np.ndarray
    """The plants of the patch, sorted by distance from its center."""


def estimate_initial_transform(flight: PointSet, reference: PointSet, center: complex) -> InitialMatch | None:
    """Match the plants of `flight` nearest to `center` to `reference`. Return None if that is ambiguous."""
    plant_indices = np.argsort(np.abs(flight.positions - center))[:SCORING_POINT_COUNT]
    positions, sizes = flight.positions[plant_indices], flight.sizes[plant_indices]
    proposals = _propose_transforms(positions[:PROPOSAL_POINT_COUNT], reference)
    transforms = [_refine_transform(proposal, positions, reference) for proposal in proposals]
    best, _ = _select_best_transform(transforms, positions, sizes, reference)
    # The strongest alternatives map each plant to a neighbor of its match.
    transforms += [
        SimilarityTransform(best.rotation, best.shift + vector)
        for vector in _find_lattice_vectors(best(positions), reference)
    ]
    best, z_score = _select_best_transform(transforms, positions, sizes, reference)
    if z_score < MIN_Z_SCORE:
        return None
    return InitialMatch(_refine_transform(best, positions, reference), plant_indices)


def _propose_transforms(proposal_points: np.ndarray, reference: PointSet) -> list[SimilarityTransform]:
    """Return the transforms that map the most `proposal_points` onto plants of `reference`."""
    center = proposal_points.mean()
    radius = np.percentile(np.abs(proposal_points - center), 80)
    bin_size_m = max(reference.spacing / 12, 0.015)
    candidates = reference.positions[np.abs(reference.positions - center) < MAX_SHIFT_M + 1.5 * radius]
    max_angle = np.radians(MAX_ROTATION_DEG)
    step_count = min(int(np.ceil(max_angle * radius / (2 * bin_size_m))), 30)
    proposals = []
    for rotation in np.exp(1j * np.linspace(-max_angle, max_angle, 2 * step_count + 1)):
        rotated = center + rotation * (proposal_points - center)
        offsets = (candidates - rotated[:, None]).ravel()
        shifts, densities = _find_density_peaks(offsets, MAX_SHIFT_M, bin_size_m, MAX_PROPOSAL_COUNT)
        proposals += [(density, rotation, shift) for density, shift in zip(densities, shifts, strict=True)]
    selected: dict[complex, SimilarityTransform] = {}
    for _, rotation, shift in sorted(proposals, key=lambda proposal: -proposal[0]):
        if len(selected) == MAX_PROPOSAL_COUNT:
            break
        if all(abs(shift - other) > reference.spacing / 2 for other in selected):
            selected[shift] = SimilarityTransform(rotation, center - rotation * center + shift)
    return list(selected.values()) or [SimilarityTransform()]


def _find_density_peaks(
    vectors: np.ndarray, max_length_m: float, bin_size_m: float, peak_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and heights of the `peak_count` highest peaks in the density of `vectors`."""
    center_bin = int(max_length_m / bin_size_m) + 1
    size = 2 * center_bin + 1
    bins = np.rint(vectors[np.abs(vectors) < max_length_m] / bin_size_m) + center_bin * (1 + 1j)
    counts = np.bincount((bins.imag * size + bins.real).astype(int), minlength=size**2)
    density = cv2.GaussianBlur(counts.reshape(size, size).astype(np.float32), (0, 0), 1.2)
    rows, columns = np.nonzero((density > 0) & (density == cv2.dilate(density, np.ones((5, 5), np.uint8))))
    order = np.argsort(-density[rows, columns], kind="stable")[:peak_count]
    rows, columns = rows[order], columns[order]
    return (columns - center_bin + 1j * (rows - center_bin)) * bin_size_m, density[rows, columns]


def _find_lattice_vectors(positions: np.ndarray, reference: PointSet) -> np.ndarray:
    """Return the most frequent vectors between neighboring plants of `reference` near `positions`."""
    _, neighbors = reference.tree.query(to_xy(positions), k=min(16, len(reference)))
    vectors = (reference.positions[neighbors[:, 1:]] - reference.positions[neighbors[:, :1]]).ravel()
    return _find_density_peaks(vectors, 8 * reference.spacing, reference.spacing / 12, 12)[0]


def _refine_transform(
    transform: SimilarityTransform, positions: np.ndarray, reference: PointSet
) -> SimilarityTransform:
    """Refine `transform` by iterative closest point on an increasing number of `positions`."""
    for count in (PROPOSAL_POINT_COUNT, PROPOSAL_POINT_COUNT, 3 * PROPOSAL_POINT_COUNT, SCORING_POINT_COUNT):
        distances, match_indices = reference.find_nearest(transform(positions[:count]))
        is_inlier = distances < reference.spacing / 3
        inliers = positions[:count][is_inlier]
        if len(np.unique(inliers)) >= 3:
            transform = SimilarityTransform.fit(inliers, reference.positions[match_indices[is_inlier]])
    return transform


def _select_best_transform(
    transforms: list[SimilarityTransform], positions: np.ndarray, sizes: np.ndarray, reference: PointSet
) -> tuple[SimilarityTransform, float]:
    """Return the best of `transforms`, and its z-score against the strongest alternative."""
    transformed = np.array([transform(positions) for transform in transforms])
    distances, match_indices = (
        values.reshape(transformed.shape) for values in reference.find_nearest(transformed.ravel())
    )
    is_imaged = reference.is_imaged(transformed)

    closest_index = _find_best_index(np.exp(-0.5 * (distances / (reference.spacing / 8)) ** 2), is_imaged)
    is_inlier = is_imaged & (distances < reference.spacing / 3)
    if is_inlier[closest_index].sum() < MIN_PLANT_COUNT:
        return transforms[closest_index], 0.0
    noise_m = max(float(np.median(distances[closest_index, is_inlier[closest_index]])), MIN_NOISE_M)
    # Sizes correlate between flights. The correlation is estimated from the transform that maximizes it.
    reference_sizes = reference.sizes[match_indices]
    sample_sizes = np.maximum(is_inlier.sum(axis=1), len(sizes) / 2)
    correlation = np.clip(((sizes * reference_sizes * is_inlier).sum(axis=1) / sample_sizes).max(), 0, 0.9)
    size_costs = (sizes - correlation * reference_sizes) ** 2 / (1 - correlation**2) - sizes**2

    candidates = []
    # A small tolerance discriminates by jitter; a large one by the gaps in precisely sown rows.
    for tolerance in (noise_m, 2.5 * noise_m):
        costs = (distances / tolerance) ** 2 + size_costs
        log_likelihoods = np.log(OUTLIER_LIKELIHOOD + np.exp(-0.5 * costs))
        best_index = _find_best_index(log_likelihoods, is_imaged)
        median_offsets = np.median(np.abs(transformed - transformed[best_index]), axis=1)
        is_alternative = median_offsets > reference.spacing / 2
        z_scores = _compute_z_scores(best_index, log_likelihoods, is_imaged)[is_alternative]
        candidates.append((transforms[best_index], float(min(z_scores, default=0.0))))
    return max(candidates, key=lambda candidate: candidate[1])


def _find_best_index(scores: np.ndarray, is_imaged: np.ndarray) -> int:
    """Return the row of `scores` with the highest sum. A plant outside the footprint gets the mean score."""
    mean_score = scores[is_imaged].sum() / max(is_imaged.sum(), 1)
    return int(np.argmax(np.where(is_imaged, scores, mean_score).sum(axis=1)))


def _compute_z_scores(best_index: int, log_likelihoods: np.ndarray, is_imaged: np.ndarray) -> np.ndarray:
    """Return the margin of the row `best_index` over each row of `log_likelihoods`, in standard errors.

    Only the plants that the best transform maps into the reference's footprint count.
    """
    observed = log_likelihoods[is_imaged]
    # Outside the footprint, impute each transform's own mean, so that a larger overlap is no advantage.
    counts = is_imaged.sum(axis=1) + MIN_PLANT_COUNT
    row_means = ((log_likelihoods * is_imaged).sum(axis=1) + MIN_PLANT_COUNT * observed.mean()) / counts
    imputed = np.where(is_imaged, log_likelihoods, row_means[:, None])
    margins = (log_likelihoods[best_index] - imputed)[:, is_imaged[best_index]]
    imputed_counts = (is_imaged[best_index] & ~is_imaged).sum(axis=1)
    imputation_variances = imputed_counts**2 * observed.var() / counts
    variances = (margins**2).sum(axis=1) + imputation_variances + np.log(OUTLIER_LIKELIHOOD) ** 2
    return margins.sum(axis=1) / np.sqrt(variances)
