"""Registration of one flight's overview to another's, by the correlation of many small patches.

A trial matches itself at every shift by one plot, and rows match themselves at every shift along them. So the
best transform is accepted only if, patch by patch, it correlates significantly better than every other shift.
"""

import cv2
import numpy as np

from fieldpheno.campaign.initial_match import MAX_ROTATION_DEG, MAX_SHIFT_M, SimilarityTransform
from fieldpheno.campaign.overview import OverviewGrid

MIN_Z_SCORE = 3.0
"""The required margin over every alternative shift, in standard errors."""
_GNSS_ERROR_M = 3.0
"""The mosaics' own georeferencing is evidence too: a shift that is longer by this loses a standard error."""
_TOLERANCE_M, _TOLERANCE_PX = 0.4, 4
"""A shift that differs from the best by more than both of these is an alternative."""
_PATCH_COUNT = 200
_MIN_PATCH_SIZE_PX = 8
_MIN_PATCH_COUNT = 12
_MIN_VALID_FRACTION = 0.6
"""Patches at the mosaic's edge count too, since the border of the trial is often there."""
_MIN_CORRELATION_ERROR = 0.02
_ROTATION_STEP_PX = 3
_BACKGROUND_SIGMA_PX = 6
"""Variation at larger scales is removed: it is mostly illumination and soil moisture."""
_MIN_CONTRAST = 0.002
"""The greenness that one 8-bit level amounts to. A patch with less variation correlates with nothing."""
_VEGETATION_RANGE = 0.03, 0.1
"""The greenness above the soil's over which a pixel goes from soil to vegetation."""
_MAX_ROW_SPACING_M = 1.0
_OUTLINE_WEIGHT = 2
"""Outlines are compared only after the texture has failed, so they count more."""
_OUTLINE_PRECISION_M = 0.25
"""A canopy can overhang one side by this much, so outlines do not establish a smaller shift."""


def register_overview(
    overview: np.ndarray, reference: np.ndarray, grid: OverviewGrid
) -> SimilarityTransform | None:
    """Return the transform from positions in `overview` to those in `reference`, or None if ambiguous."""
    radius_px = min(int(MAX_SHIFT_M / grid.pixel_size_m), max(grid.shape) // 2)
    centers, correlations = _compute_patch_correlations(
        _extract_texture(overview), _extract_texture(reference), radius_px
    )
    if len(centers) < _MIN_PATCH_COUNT or np.isnan(correlations).all():
        return None
    sources = grid.to_positions(centers)
    if (targets := _match_patches(centers, correlations, grid.pixel_size_m, is_precise=True)) is not None:
        return SimilarityTransform.fit(sources, grid.to_positions(targets))
    outlines = [_extract_outlines(image, grid.pixel_size_m) for image in (overview, reference)]
    correlations += _OUTLINE_WEIGHT * _compute_patch_correlations(outlines[0], outlines[1], radius_px)[1]
    if (targets := _match_patches(centers, correlations, grid.pixel_size_m, is_precise=False)) is None:
        return None
    if np.median(abs(targets - centers)) * grid.pixel_size_m < _OUTLINE_PRECISION_M:
        return SimilarityTransform()
    return SimilarityTransform.fit(sources, grid.to_positions(targets))


def _match_patches(
    centers: np.ndarray, correlations: np.ndarray, pixel_size_m: float, *, is_precise: bool
) -> np.ndarray | None:
    """Return the positions in the reference of the patches at `centers`, or None if they are ambiguous.

    Unless `is_precise`, the tolerance is larger and no scale is fitted, since growth would pass for one.
    """
    tolerance_px = max(round(_TOLERANCE_M * (1 if is_precise else 1.5) / pixel_size_m), _TOLERANCE_PX)
    radius_px = correlations.shape[1] // 2
    offsets = _estimate_rotation_offsets(centers, correlations, radius_px)
    correlations = np.array(list(map(_shift_image, correlations, offsets, strict=True)))
    steps = np.arange(-radius_px, radius_px + 1)
    shifts = steps + 1j * steps[:, None]
    scores = np.nansum(correlations, axis=0) / (np.isfinite(correlations).sum(axis=0) + _MIN_PATCH_COUNT)
    row, column = np.unravel_index(np.where(abs(shifts) <= radius_px, scores, -np.inf).argmax(), shifts.shape)
    shift = shifts[row, column]
    if abs(shift) > radius_px - tolerance_px:  # The true maximum may be outside the search range.
        return None
    z_scores = _compute_z_scores(correlations, correlations[:, row, column])
    z_scores += (abs(shifts) - abs(shift)) * pixel_size_m / _GNSS_ERROR_M
    z_scores = z_scores[
        (abs(shifts - shift) > tolerance_px) & (abs(shifts) <= radius_px) & ~np.isnan(z_scores)
    ]
    if not len(z_scores) or z_scores.min() < MIN_Z_SCORE:
        return None
    rows, columns = (slice(index - tolerance_px, index + tolerance_px + 1) for index in (row, column))
    peaks = np.nan_to_num(correlations[:, rows, columns])
    return _refine_targets(centers, centers + offsets + shift, peaks, fit_scale=is_precise)


def _extract_texture(overview: np.ndarray) -> np.ndarray:
    """Return the plants, rows and gaps in `overview`, which are precise but change as the crop grows."""
    return overview - _blur_image(overview, _BACKGROUND_SIGMA_PX)


def _extract_outlines(overview: np.ndarray, pixel_size_m: float) -> np.ndarray:
    """Return the outlines of the sown areas in `overview`, which persist as the canopy closes."""
    vegetation = np.clip(overview - np.nanpercentile(overview, 5), *_VEGETATION_RANGE)
    size_px = int(_MAX_ROW_SPACING_M / pixel_size_m) | 1
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size_px, size_px))
    closed = cv2.morphologyEx(np.nan_to_num(vegetation), cv2.MORPH_CLOSE, kernel)
    closed[np.isnan(overview)] = np.nan
    return _blur_image(closed, 0.3 * size_px) - _blur_image(closed, 1.2 * size_px)


def _blur_image(image: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return the local mean of `image`. It excludes and preserves NaN, so the mosaic's edge is no feature."""
    sums, weights = (
        cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma_px)
        for values in (np.nan_to_num(image), ~np.isnan(image))
    )
    return sums / np.where(np.isnan(image), np.nan, weights)


def _compute_patch_correlations(
    overview: np.ndarray, reference: np.ndarray, radius_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers of the patches of `overview`, and their correlation with `reference` by shift.

    A correlation is NaN at a shift that moves its patch off `reference`.
    """
    size = max(int((np.isfinite(overview).sum() / _PATCH_COUNT) ** 0.5), _MIN_PATCH_SIZE_PX)
    reference, window_size = np.pad(reference, radius_px, constant_values=np.nan), 2 * radius_px + size
    centers, correlations = [], []
    for top in range(0, overview.shape[0] - size + 1, size):
        for left in range(0, overview.shape[1] - size + 1, size):
            patch = overview[top : top + size, left : left + size]
            if np.isfinite(patch).mean() >= _MIN_VALID_FRACTION:
                window = reference[top : top + window_size, left : left + window_size]
                correlations.append(_compute_correlation(patch, window))
                centers.append(complex(left, top) + (size - 1) / 2 * (1 + 1j))
    return np.array(centers), np.array(correlations)


def _compute_correlation(patch: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return the correlation of `patch` at each position in `window`, over the pixels that both have."""
    size, span = len(patch), len(window) - len(patch) + 1

    def sum_products(image: np.ndarray, template: np.ndarray) -> np.ndarray:
        if template.dtype == bool and template.all():
            return cv2.boxFilter(image.astype(np.float32), -1, (size, size), anchor=(0, 0), normalize=False)[
                :span, :span
            ]
        if image.dtype == bool and image.all():
            return np.full((span, span), template.sum(), np.float32)
        return cv2.matchTemplate(image.astype(np.float32), template.astype(np.float32), cv2.TM_CCORR)

    patch_mask, window_mask = np.isfinite(patch), np.isfinite(window)
    patch, window = np.where(patch_mask, patch, 0), np.where(window_mask, window, 0)
    patch_energy, window_energy = (
        np.maximum(sum_products(*operands), 0) + patch.size * _MIN_CONTRAST**2
        for operands in ((window_mask, patch**2), (window**2, patch_mask))
    )
    has_overlap = sum_products(window_mask, patch_mask) > _MIN_VALID_FRACTION * patch_mask.sum()
    return np.where(has_overlap, sum_products(window, patch) / np.sqrt(patch_energy * window_energy), np.nan)


def _shift_image(image: np.ndarray, offset: complex) -> np.ndarray:
    """Return `image` with the value at the integer `offset` from each pixel, or NaN outside it."""
    matrix = np.array([[1, 0, -offset.real], [0, 1, -offset.imag]])
    return cv2.warpAffine(image, matrix, image.shape[::-1], flags=cv2.INTER_NEAREST, borderValue=(np.nan,))


def _estimate_rotation_offsets(centers: np.ndarray, correlations: np.ndarray, radius_px: int) -> np.ndarray:
    """Return each patch's offset in whole pixels under the rotation with the highest mean correlation."""
    arms = centers - centers.mean()
    max_arm_px = np.abs(arms).max()
    max_angle = min(np.radians(MAX_ROTATION_DEG), radius_px / max_arm_px)
    step_count = int(max_angle * max_arm_px / _ROTATION_STEP_PX)
    angles = sorted(np.arange(-step_count, step_count + 1) * _ROTATION_STEP_PX / max_arm_px, key=abs)
    values, is_valid = np.nan_to_num(correlations), ~np.isnan(correlations)
    span = correlations.shape[1]
    steps = np.arange(2 * span) - 2 * radius_px
    is_in_range = np.hypot(steps, steps[:, None]) <= radius_px

    def score_offsets(offsets: np.ndarray) -> float:
        sums, counts = np.zeros((2 * span, 2 * span), np.float32), np.zeros((2 * span, 2 * span), np.int16)
        for index, offset in enumerate(offsets):
            top, left = radius_px - int(offset.imag), radius_px - int(offset.real)
            sums[top : top + span, left : left + span] += values[index]
            counts[top : top + span, left : left + span] += is_valid[index]
        return (sums / (counts + _MIN_PATCH_COUNT))[is_in_range].max()

    return max((np.round((np.exp(1j * angle) - 1) * arms) for angle in angles), key=score_offsets)


def _compute_z_scores(correlations: np.ndarray, best_correlations: np.ndarray) -> np.ndarray:
    """Return the margin of `best_correlations` over each shift of `correlations`, in standard errors.

    Two shifts are compared on the patches that overlap the reference under both, so that a larger overlap is
    no advantage. The margin is NaN if those are too few.
    """
    sums, squares, counts = np.zeros((3, *correlations.shape[1:]), np.float32)
    for correlation, best_correlation in zip(correlations, best_correlations, strict=True):
        margins = best_correlation - correlation
        is_missing = np.isnan(margins)
        margins[is_missing] = 0
        sums, squares, counts = sums + margins, squares + margins**2, counts + ~is_missing
    is_comparable = counts >= max(np.isfinite(best_correlations).sum() / 3, _MIN_PATCH_COUNT)
    return np.where(
        is_comparable, sums / np.sqrt(squares + np.maximum(counts, 1) * _MIN_CORRELATION_ERROR**2), np.nan
    )


def _refine_targets(
    centers: np.ndarray, targets: np.ndarray, correlations: np.ndarray, *, fit_scale: bool
) -> np.ndarray:
    """Return the similarity transform of `centers` that maximizes the total of the patches' `correlations`.

    Each of `correlations` is centered on its patch's entry in `targets`.
    """
    from scipy.ndimage import map_coordinates, spline_filter
    from scipy.optimize import minimize

    arms = (centers - centers.mean()) / np.abs(centers - centers.mean()).max()
    initial_targets = SimilarityTransform.fit(centers, targets)(centers)
    coefficients = spline_filter(correlations)

    def apply_parameters(parameters: np.ndarray) -> np.ndarray:
        return (
            initial_targets
            + complex(*parameters[:2])
            + complex(fit_scale * parameters[2], parameters[3]) * arms
        )

    def compute_cost(parameters: np.ndarray) -> float:
        pixels = apply_parameters(parameters) - targets + correlations.shape[1] // 2 * (1 + 1j)
        coordinates = [np.arange(len(centers)), pixels.imag, pixels.real]
        return -map_coordinates(coefficients, coordinates, mode="mirror", prefilter=False).mean()

    return apply_parameters(minimize(compute_cost, np.zeros(4)).x)
