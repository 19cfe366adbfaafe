"""Simulated stands as candidate features, without pixels. Lengths are in millimeters."""

import numpy as np

from fieldpheno.stand.candidates import Candidates

CROP_RGB = (90, 130, 60)


def make_candidates(positions, areas=3000, weed_probabilities=0.1, colors=CROP_RGB, contact_fractions=0):
    positions = np.asarray(positions, float).reshape(-1, 2)
    areas, weed_probabilities, scores, spreads, contact_fractions = (
        np.full(len(positions), values, float)
        for values in (areas, weed_probabilities, 0.9, 0.3, contact_fractions)
    )
    colors, is_cut = np.full((len(positions), 3), colors, float), np.zeros(len(positions), bool)
    return Candidates(
        positions, areas, weed_probabilities, scores, spreads, colors, contact_fractions, is_cut
    )


def simulate_stand(
    seed,
    row_count=12,
    seed_count=50,
    spacing=180,
    row_spacing=500,
    scatter=12,
    emergence=0.85,
    weeds_per_plant=1.0,
    weed_band=None,
    weed_difference=1.0,
    network_skill=1.0,
    curve_radius=np.inf,
    angle=None,
):
    """Return candidates, which of them are crop, and the row and seed index of each crop plant."""
    rng = np.random.default_rng(seed)
    slots = np.mgrid[:row_count, :seed_count].reshape(2, -1).T
    slots = slots[rng.random(len(slots)) < emergence]
    crop_count, weed_count = len(slots), int(weeds_per_plant * len(slots))
    x = (slots[:, 1] + rng.random(row_count)[slots[:, 0]]) * spacing + rng.normal(
        0, 1.6 * scatter, crop_count
    )
    y = slots[:, 0] * row_spacing + rng.normal(0, scatter, crop_count)
    weed_y = rng.integers(row_count, size=weed_count) * row_spacing
    x = np.append(x, rng.uniform(0, seed_count * spacing, weed_count))
    y = np.append(y, weed_y + (weed_band or row_spacing) * rng.uniform(-0.5, 0.5, weed_count))
    points = x + 1j * (y + (x - x.mean()) ** 2 / (2 * curve_radius))
    points *= np.exp(1j * (rng.uniform(0, np.pi) if angle is None else angle))
    is_crop, count = np.arange(len(x)) < crop_count, len(x)
    log_areas = np.where(
        is_crop, rng.normal(8, 0.35, count), rng.normal(8 - 1.2 * weed_difference, 0.8, count)
    )
    weed_tints = weed_difference * rng.normal(0, 0.06, 3) + rng.normal(0, 0.04, (count, 3))
    colors = CROP_RGB * np.exp(rng.normal(0, 0.04, (count, 3)) + weed_tints * ~is_crop[:, None])
    weed_logits = rng.normal(rng.normal(), 1.8, count) + np.where(is_crop, -1.2, 1.2) * network_skill
    positions = np.column_stack([points.real, points.imag])
    return (
        make_candidates(positions, np.exp(log_areas), 1 / (1 + np.exp(-weed_logits)), colors),
        is_crop,
        slots,
    )


def compute_f1(predicted, expected):
    return 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())
