"""Growth habits of the row crops other than sugar beet."""

import numpy as np
from numpy.random import Generator

from fieldpheno.simulation.foliage import concatenate_leaves
from fieldpheno.simulation.plants import Variety, arrange_in_pairs, grow_bush, make_leaves


def grow_maize(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return arching strap leaves in two ranks around an upright whorl, like maize, sorghum or leek."""
    count = max(2, round(np.interp(size, (30, 70, 160, 400), (2.3, 3.3, 5, 8)) + rng.normal(0, 0.6)))
    relative_index = (np.arange(count) + 0.5) / count
    lengths = (
        1.3 * size * np.interp(relative_index, (0, 0.65, 1), (0.35, 1, 0.7)) * rng.uniform(0.75, 1.2, count)
    )
    leaves = make_leaves(rng, variety, lengths, 0.1)
    leaves["width"] = variety.width_scale**3 * (5.5 + 0.115 * lengths) * rng.uniform(0.75, 1.25, count)
    leaves["azimuth"] = (
        leaves["azimuth"][0] + np.pi * np.arange(count) + rng.normal(0, rng.uniform(0.2, 0.8), count)
    )
    leaves["z"] += 0.45 * size * relative_index
    leaves["elevation"] = (
        0.4 + 0.65 * relative_index + 1.5 * variety.elevation_offset + rng.normal(0, 0.2, count)
    )
    leaves["droop"] = np.interp(lengths, (30, 150), (0.5, 1.5)) * rng.uniform(0.4, 1.5, count)
    leaves["petiole_fraction"], leaves["petiole_width"] = 0.02, 0.4 * leaves["width"]
    leaves["petiole_color"] = leaves["color"] * rng.uniform(1, 1.7)
    leaves["widest_at"], leaves["taper"] = rng.uniform(0.3, 0.55, count), rng.uniform(0.5, 0.9)
    leaves["bend"] *= rng.uniform(1, 3.5)
    leaves["fold"] *= 0.6
    leaves["crinkle"] *= 0.15
    leaves["veins"] *= 0.4
    return leaves


def grow_potato(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return the bushes of several stems from one tuber, which merge into one irregular canopy."""
    stem_count = rng.integers(1, 5)
    stems = []
    for offset in rng.normal(0, 0.16 * size * (stem_count > 1), (stem_count, 2)):
        leaves = grow_bush(rng, variety, size * rng.uniform(0.5, 0.85) if stem_count > 1 else size)
        leaves = leaves[:: 1 + stem_count // 2].copy()
        for name in ("length", "width"):
            leaves[name] *= np.interp(size, (60, 300), (1.3, 0.8))
        leaves["x"] += offset[0]
        leaves["y"] += offset[1]
        stems.append(leaves)
    return concatenate_leaves(stems)


def grow_legume(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a pair of simple leaves below trifoliate ones, like soybean or bean."""
    pair = make_leaves(rng, variety, np.full(2, min(0.9 * size, 60)) * rng.uniform(0.85, 1.1, 2), 0.6)
    arrange_in_pairs(pair, rng)
    pair["petiole_fraction"] = 0.2
    count = round(np.interp(size, (40, 70, 250), (0, 1.5, 9)) * rng.uniform(0.7, 1.3))
    leaflets = make_leaves(rng, variety, min(0.5 * size, 85) * rng.uniform(0.7, 1.1, 3 * count + 1), 0.62)[1:]
    bearings = np.repeat(rng.uniform(0, 7) + 2.4 * np.arange(count) + rng.normal(0, 0.3, count), 3)
    radii = np.repeat(size * np.linspace(0.55, 0.12, count) * rng.uniform(0.7, 1.2, count), 3)
    leaflets["x"], leaflets["y"] = radii * np.cos(bearings), radii * np.sin(bearings)
    leaflets["azimuth"] = bearings + np.tile((-1.4, 0, 1.4), count) + rng.normal(0, 0.2, 3 * count)
    leaflets["z"] += 0.9 * size - radii
    leaflets["petiole_fraction"] = 0.1
    leaves = concatenate_leaves([pair, leaflets])
    leaves["z"] += 0.3 * size
    leaves["elevation"], leaves["widest_at"] = rng.normal(0.3, 0.25, len(leaves)), rng.uniform(0.35, 0.5)
    for name in ("crinkle", "billow", "ruffle", "fold"):
        leaves[name] *= 0.4
    return leaves


def grow_sunflower(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return crossed pairs of broad, pointed leaves on a stem, like sunflower or cotton."""
    count = 2 * max(1, round(np.interp(size, (20, 50, 120, 300), (1, 2, 3, 6)) * rng.uniform(0.8, 1.2)))
    relative_index = (np.arange(count) // 2 + 0.5) / (count // 2)
    lengths = size * np.interp(relative_index, (0.1, 0.5, 1), (0.6, 1, 0.4)) * rng.uniform(0.88, 1.1, count)
    leaves = make_leaves(rng, variety, lengths, np.interp(size, (40, 200), (0.42, 0.6)))
    arrange_in_pairs(leaves, rng)
    leaves["z"] += 0.8 * size * relative_index
    leaves["elevation"] = rng.normal(0.3, 0.15, count) + 0.3 * relative_index
    leaves["petiole_fraction"] *= 0.6
    leaves["widest_at"], leaves["taper"] = rng.uniform(0.28, 0.45), rng.uniform(0.7, 1.1)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0, 0.12), 9
    for name in ("crinkle", "billow", "gloss", "fold", "twist"):
        leaves[name] *= 0.4
    return leaves


def grow_rapeseed(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a rosette of round, toothed blades on long petioles, like rapeseed or young cabbage."""
    count = max(2, round(np.interp(size, (15, 50, 250), (2, 4, 9)) * rng.uniform(0.8, 1.25)))
    leaves = make_leaves(
        rng, variety, size * np.linspace(1.05, 0.45, count) * rng.uniform(0.8, 1.1, count), 0.55
    )
    arrange_in_pairs(leaves[:2], rng)
    leaves["elevation"] *= 0.7
    leaves["petiole_width"] *= 0.7
    leaves["widest_at"], leaves["taper"] = rng.uniform(0.5, 0.68), rng.uniform(0.35, 0.55)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0.08, 0.3), rng.integers(3, 7)
    leaves["crinkle"] *= 0.4
    leaves["gloss"] *= 0.4
    return leaves


def grow_lettuce(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return broad, sessile leaves that close toward the center, like lettuce or cabbage."""
    # Crinkled varieties have many small leaves, which form a round head.
    leaf_factor = np.interp(variety.crinkle, (0.6, 1.3), (1, 2.2))
    count = max(4, round(leaf_factor * np.interp(size, (40, 160), (7, 20)) * rng.uniform(0.75, 1.3)))
    lengths = size * (1.1 - 0.65 * np.linspace(0, 1, count) ** leaf_factor) * rng.uniform(0.9, 1.1, count)
    leaves = make_leaves(rng, variety, lengths, 0.72 / leaf_factor**0.4)
    leaves["petiole_fraction"], leaves["widest_at"], leaves["taper"] = 0.03, 0.65, 0.5
    leaves["ruffle"] *= 1.5
    leaves["lobe_depth"], leaves["lobe_count"] = max(0, 0.4 * (variety.crinkle - 1.1)), 5
    return leaves
