"""Growth habits of sugar beet and weeds: functions that generate the leaves of one plant."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from fieldpheno.simulation.foliage import LEAF

GOLDEN_ANGLE = np.radians(137.5)


@dataclass(frozen=True)
class Variety:
    """The appearance parameters shared by all plants of one species in one field."""

    hue: float
    saturation: float
    brightness: float
    gloss: float
    crinkle: float
    width_scale: float
    """Scales the width of the blades."""
    elevation_offset: float
    """Adds to the leaves' elevation."""
    veins: float
    petiole_scale: float = 1.0
    """Scales the petiole's fraction of the leaf length."""
    leaf_count_scale: float = 1.0
    """Scales the number of leaves on a beet of a given size."""
    stress: float = 0.0
    """From 0 to 1. Cold, wind and herbicides make beet seedlings compact and irregular."""

    @classmethod
    def sample(cls, rng: Generator, hue_deg: tuple[float, float], saturation: tuple[float, float]) -> Self:
        """Return a random variety, with its hue and saturation in the ranges `hue_deg` and `saturation`."""
        return cls(
            hue=rng.uniform(*hue_deg) / 360,
            saturation=rng.uniform(*saturation),
            brightness=rng.uniform(0.36, 0.58),
            gloss=rng.uniform(0.15, 1.6),
            crinkle=rng.uniform(0.5, 1.7),
            width_scale=rng.uniform(0.8, 1.15),
            elevation_offset=rng.normal(0.05, 0.12),
            veins=rng.uniform(0.25, 1.2),
            petiole_scale=rng.uniform(0.85, 1.3),
            leaf_count_scale=rng.uniform(0.8, 1.15),
        )


type Habit = Callable[[Generator, Variety, float], np.ndarray]
"""Returns the `LEAF` records of a plant at the origin, given its longest leaf's length in millimeters."""


def make_linear_color(hue: float, saturation: float, brightness: float) -> np.ndarray:
    """Convert an HSV color to linear RGB."""
    return np.array(colorsys.hsv_to_rgb(hue % 1, min(max(saturation, 0), 0.95), brightness)) ** 2.2


def make_leaves(rng: Generator, variety: Variety, lengths: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Return default leaves of `lengths` in a spiral, oldest first, for a habit to modify."""
    count = len(lengths)
    leaves = np.zeros(count, LEAF)
    relative_index = np.arange(count) / count
    hue, saturation = variety.hue + rng.normal(0, 0.01), variety.saturation + rng.normal(0, 0.04)
    color = make_linear_color(hue, saturation, variety.brightness * rng.uniform(0.88, 1.12))
    yellowing = np.outer(
        relative_index**2 * rng.uniform(0, 0.7) + rng.normal(0, 0.07, count), (1.0, 0.6, 0.0)
    )
    leaves["color"] = color * (1 + yellowing) * rng.lognormal(0, 0.1, (count, 1))
    leaves["petiole_color"] = make_linear_color(hue - 0.03, saturation * 0.85, variety.brightness * 1.4)
    spiral = rng.choice([-1, 1]) * GOLDEN_ANGLE * np.arange(count)
    leaves["azimuth"] = rng.uniform(0, 2 * np.pi) + spiral + rng.normal(0, 0.2, count)
    leaves["elevation"] = np.minimum(
        0.5 + 0.7 * relative_index + variety.elevation_offset + rng.normal(0, 0.13, count), 1.3
    )
    leaves["z"] = 6 + 4 * relative_index
    leaves["length"] = lengths
    leaves["width"] = lengths * aspect_ratio * variety.width_scale * rng.uniform(0.85, 1.15, count)
    leaves["petiole_width"] = (1.1 + 0.03 * lengths) * rng.uniform(0.8, 1.25)
    leaves["crinkle_size"] = (3.4 + 0.017 * lengths) * rng.uniform(0.75, 1.3)
    leaves["crinkle"] = (
        variety.crinkle * np.minimum(0.08 + (lengths / 150) ** 1.4, 1) * rng.uniform(0.6, 1.3, count)
    )
    leaves["ruffle"] = variety.crinkle * rng.uniform(0.04, 0.17, count)
    leaves["veins"], leaves["gloss"] = variety.veins * rng.uniform(0.5, 1.2, count), variety.gloss
    leaves["veins"] *= np.minimum(0.15 + lengths / 150, 1)
    leaves["blemish"] = rng.exponential(0.3, count) * (1 - relative_index)
    leaves["bend"], leaves["twist"] = rng.normal(0, 0.28, count), rng.normal(0, 0.45, count)
    ranges = {
        "petiole_fraction": (0.22, 0.46),
        "widest_at": (0.35, 0.58),
        "taper": (0.45, 0.85),
        "droop": (0.3, 1.2),
        "fold": (-0.3, 1.15),
        "phase": (0, 128),
    }
    for name, (low, high) in ranges.items():
        leaves[name] = rng.uniform(low, high, count)
    leaves["petiole_fraction"] *= variety.petiole_scale
    leaves["curl"] = variety.crinkle * rng.normal(0, 0.3, count)
    leaves["billow"] = variety.crinkle * np.minimum(lengths / 90, 1) * rng.uniform(0, 0.22, count)
    return leaves


def arrange_in_pairs(leaves: np.ndarray, rng: Generator) -> None:
    """Orient `leaves` in opposite pairs, each pair perpendicular to the previous one."""
    order = np.arange(len(leaves))
    rotations = np.pi * (order % 2) + np.pi / 2 * (order // 2)
    leaves["azimuth"] = leaves["azimuth"][0] + rotations + rng.normal(0, 0.22, len(leaves))


def grow_beet(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return two strap-shaped cotyledons, a perpendicular first pair of true leaves, then a spiral."""
    true_leaf_count = np.interp(size, (20, 32, 55, 90, 150, 280), (0, 2, 3, 5, 8, 13)) * rng.uniform(
        0.8, 1.25
    )
    compactness = 1 + 0.9 * variety.stress**2
    true_leaf_count *= np.interp(size, (45, 150), (compactness, variety.leaf_count_scale))
    order = np.arange(max(2, round(true_leaf_count)) if true_leaf_count > 0.8 else 0)
    age = 1 - np.maximum(order - 0.7, 0) / max(len(order) - 0.3, 1)
    length_fractions = np.minimum(1, 0.12 + age * (1.25 if size > 110 else 0.95))
    # The first leaves stop growing early.
    lengths = np.minimum(size * length_fractions * min(1, compactness * size / 48) ** 1.3, 115 + 35 * order)
    cotyledon_lengths = np.full(2, min(size, rng.uniform(26, 46)) / compactness**0.5)
    lengths = np.concatenate([cotyledon_lengths, lengths]) * rng.uniform(0.82, 1.12, len(order) + 2)
    leaves = make_leaves(rng, variety, lengths, np.interp(size, (40, 100, 200), (0.3, 0.33, 0.36)))
    leaves["petiole_fraction"][2:] *= np.minimum(1, 0.3 + age)
    leaves["width"][2:] *= 1 + 0.35 * (1 - age)
    leaves["elevation"] += np.interp(size, (100, 200), (0, 0.1))
    leaves["widest_at"] -= np.interp(lengths, (60, 180), (0, 0.08))
    # Some leaves are twisted edge-on or have drooping tips.
    is_contorted = rng.random(len(leaves)) < 0.15 * variety.crinkle
    leaves["twist"] *= 1 + 1.5 * is_contorted
    leaves["droop"] += is_contorted * rng.uniform(-0.6, 0.9, len(leaves))
    first_leaves = leaves[:4]
    arrange_in_pairs(first_leaves, rng)
    first_leaves["elevation"] -= 0.1
    cotyledons = leaves[:2]
    cotyledons["width"] = lengths[:2] * rng.uniform(0.17, 0.29)
    cotyledons["widest_at"], cotyledons["crinkle"], cotyledons["ruffle"] = 0.55, 0.1, 0.02
    cotyledons["veins"] *= 0.3
    cotyledons["billow"], cotyledons["petiole_fraction"] = 0, rng.uniform(0.18, 0.42)
    cotyledons["elevation"] = rng.uniform(0.15, 0.7, 2)
    cotyledons["color"] *= (rng.uniform(1, 1.3), 1.05, 1)
    if rng.random() < 0.35:
        first_leaves["petiole_color"] = make_linear_color(
            rng.uniform(0.06, 0.15), rng.uniform(0.4, 0.65), 0.5
        )
        first_leaves["veins"] *= 0.5
    if variety.stress:
        _disorder_leaves(leaves, rng, variety.stress * np.interp(size, (50, 130), (1, 0.15)))
    is_dropped = rng.random(len(leaves)) < 0.03
    is_dropped[:2] = rng.random(2) < np.interp(size, (35, 90, 170), (0, 0.2, 1))
    is_dropped[-1] = False
    return leaves[~is_dropped]


def _disorder_leaves(leaves: np.ndarray, rng: Generator, strength: float) -> None:
    """Lean `leaves` to one side and vary their posture, as wind, clods and an oblique view do."""
    count, lean_offsets = len(leaves), rng.uniform(0, 2 * np.pi) - leaves["azimuth"]
    leaves["azimuth"] += strength * (0.7 * np.sin(lean_offsets) + rng.normal(0, 0.3, count))
    elevation_shifts = strength * (rng.normal(0, 0.2, count) - 0.4 * np.cos(lean_offsets))
    leaves["elevation"] = np.clip(leaves["elevation"] + elevation_shifts, 0, 1.35)
    leaves["length"] *= rng.lognormal(0, 0.15 * strength, count)
    leaves["bend"] *= 1 + strength
    leaves["twist"] *= 1 + 0.6 * strength


def grow_grass(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a tuft of narrow leaves."""
    count = rng.integers(2, 4 + int(size) // 11)
    leaves = make_leaves(rng, variety, size * rng.uniform(0.45, 1.15, count), rng.uniform(0.05, 0.19))
    leaves["azimuth"] += rng.normal(0, 0.5, count)
    leaves["width"] = leaves["width"].clip(1.3, 10)
    leaves["petiole_width"] = np.minimum(leaves["width"] * 0.6, 2.5)
    leaves["petiole_color"] = make_linear_color(rng.uniform(0.02, 0.22), rng.uniform(0.2, 0.45), 0.48)
    leaves["taper"], leaves["ruffle"], leaves["crinkle"] = rng.uniform(0.7, 1.1), 0.01, 0.05
    leaves["elevation"] -= 0.25
    leaves["bend"] *= rng.uniform(0.5, 3)
    return leaves


def grow_paired_weed(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return short, broad leaves in crossed pairs, like fat hen, chickweed or speedwell."""
    count = 2 * rng.integers(1 + (size > 18), 3 + int(size) // 20)
    lengths = size * np.linspace(1, rng.uniform(0.3, 0.8), count) * rng.uniform(0.8, 1.1, count)
    leaves = make_leaves(rng, variety, lengths * 0.75, rng.uniform(0.33, 0.68))
    arrange_in_pairs(leaves, rng)
    leaves["elevation"] *= 0.5
    leaves["petiole_width"] *= 0.55
    leaves["widest_at"], leaves["taper"] = rng.uniform(0.25, 0.5), rng.uniform(0.5, 1.1)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0, 0.25), rng.integers(3, 7)
    leaves["crinkle"] *= 0.4
    return leaves


def grow_upright_weed(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return tiers of pointed leaves on a stem, like pigweed, nightshade or mature fat hen."""
    count = rng.integers(4, 7 + int(size) // 4)
    lengths = 0.85 * size * np.linspace(1, 0.15, count) ** rng.uniform(0.4, 1) * rng.uniform(0.8, 1.1, count)
    leaves = make_leaves(rng, variety, lengths, rng.uniform(0.33, 0.6))
    relative_index = np.arange(count) / count
    leaves["z"] += relative_index * size * rng.uniform(0.2, 1.2)
    leaves["elevation"] = rng.normal(0.25, 0.15, count) + 0.4 * relative_index
    leaves["petiole_fraction"] *= rng.uniform(0.3, 1) * (1 - relative_index)
    leaves["petiole_width"] *= 0.5
    leaves["widest_at"], leaves["taper"] = rng.uniform(0.28, 0.5), rng.uniform(0.7, 1.25)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0, 0.25), rng.integers(2, 7)
    leaves["color"] *= 1 + np.outer(
        relative_index**3, rng.uniform(0, 1) * np.array([1, 0.8, rng.uniform(0.3, 2)])
    )
    for name in ("crinkle", "billow", "curl", "twist", "droop", "fold"):
        leaves[name] *= 0.5
    return leaves


def grow_stalked_weed(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a few heart-shaped or round blades on thin petioles, like bindweed, mallow or charlock."""
    count = rng.integers(2, 5 + int(size) // 20)
    leaves = make_leaves(rng, variety, size * rng.uniform(0.5, 1.1, count), rng.uniform(0.3, 0.55))
    leaves["azimuth"] += rng.normal(0, 0.5, count)
    leaves["petiole_fraction"] = rng.uniform(0.3, 0.55) + rng.normal(0, 0.05, count)
    leaves["petiole_width"] *= 0.45
    leaves["petiole_color"] = make_linear_color(rng.uniform(0, 0.2), rng.uniform(0.3, 0.6), 0.42)
    leaves["widest_at"], leaves["taper"] = rng.uniform(0.15, 0.45), rng.uniform(0.4, 1)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0, 0.2), rng.integers(2, 6)
    leaves["veins"] *= 0.4
    leaves["crinkle"] *= 0.5
    return leaves


def grow_lobed_weed(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a flat rosette of many lobed leaves, like shepherd's purse, thistle or mayweed."""
    count = rng.integers(5, 9 + int(size) // 6)
    leaves = make_leaves(rng, variety, size * np.linspace(1, 0.35, count), rng.uniform(0.15, 0.36))
    leaves["elevation"] *= 0.6
    leaves["petiole_width"] *= 0.6
    leaves["widest_at"] = rng.uniform(0.5, 0.75)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0.35, 0.95), rng.integers(3, 8)
    return leaves


def grow_ragged_weed(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a few crumpled, irregularly arranged leaves, like a weed that was sprayed or grazed."""
    count = rng.integers(3, 9)
    leaves = make_leaves(rng, variety, 0.7 * size * rng.uniform(0.4, 1.1, count), rng.uniform(0.2, 0.55))
    leaves["azimuth"] += rng.normal(0, 0.7, count)
    leaves["x"], leaves["y"] = rng.normal(0, 0.08 * size, (2, count))
    leaves["bend"] *= 3
    leaves["twist"] *= 2
    leaves["crinkle"], leaves["ruffle"] = rng.uniform(0.3, 1.2), rng.uniform(0.1, 0.4)
    leaves["lobe_depth"], leaves["lobe_count"] = rng.uniform(0, 0.6), rng.integers(2, 5)
    return leaves


def grow_bush(rng: Generator, variety: Variety, size: float) -> np.ndarray:
    """Return a dome of small leaves, like potato, bean or a branching weed."""
    count = rng.integers(25, 45) + int(size) // 2
    leaves = make_leaves(rng, variety, size * rng.uniform(0.28, 0.45) * rng.uniform(0.7, 1.2, count), 0.55)
    radius, bearing = 0.62 * size * rng.random(count) ** 0.65, leaves["azimuth"].copy()
    radius *= 1 + 0.18 * np.sin(rng.integers(2, 6) * bearing)
    leaves["x"], leaves["y"] = radius * np.cos(bearing), radius * np.sin(bearing)
    leaves["z"] += 0.8 * np.sqrt(np.maximum(0.8 * size**2 - radius**2, 0))
    leaves["petiole_fraction"] = 0.1
    leaves["azimuth"] += rng.normal(0, 0.8, count)
    leaves["elevation"] = rng.normal(0.3, 0.3, count)
    return leaves


WEED_HABITS: tuple[Habit, ...] = (
    grow_grass,
    grow_grass,
    grow_grass,
    grow_paired_weed,
    grow_paired_weed,
    grow_paired_weed,
    grow_ragged_weed,
    grow_ragged_weed,
    grow_upright_weed,
    grow_upright_weed,
    grow_upright_weed,
    grow_stalked_weed,
    grow_stalked_weed,
    grow_lobed_weed,
    grow_bush,
)
