"""Training samples for the ear networks, from labeled data and from the simulator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from fieldpheno.ears.metrics import LabeledPlant
from fieldpheno.ears.networks.base import VOTE_UNIT, EarNetwork, NetworkInput
from fieldpheno.ears.simulation.wheat import simulate_wheat
from fieldpheno.ears.training.loss import Feature
from fieldpheno.ears.voxels import compute_group_means, voxelize

_POOL_SIZE, _REUSE_COUNT = 200, 8
"""Simulated plants are drawn from the latest 200, and each is used about 8 times."""
TRAINING_STREAM, HELD_OUT_STREAM, TEST_STREAM = range(3)
"""Disjoint random streams of simulated plants."""


@dataclass(frozen=True)
class TrainingSample:
    network_input: NetworkInput
    is_ear: np.ndarray
    votes: np.ndarray
    features: dict[Feature, float]

    def rotate_randomly(self, rng: np.random.Generator) -> Self:
        """Return this sample rotated about the vertical, and mirrored with probability 0.5."""
        rotation = _sample_rotation(rng)
        network_input = replace(
            self.network_input, positions=[positions @ rotation for positions in self.network_input.positions]
        )
        return replace(self, network_input=network_input, votes=self.votes @ rotation)


SampleSource = Callable[[np.random.Generator, int], TrainingSample]
"""Returns the training sample with the given index."""


def make_sample(plant: LabeledPlant, network: EarNetwork, rng: np.random.Generator) -> TrainingSample:
    voxels = replace(plant.voxels, centers=plant.voxels.centers @ _sample_rotation(rng))
    voxel_ids = np.zeros(len(voxels.centers), int)
    voxel_ids[voxels.voxel_indices] = plant.ear_ids
    network_input, is_ear = network.prepare_input(voxels, rng), voxel_ids > 0
    site_ids = voxel_ids[KDTree(voxels.centers, balanced_tree=False).query(network_input.sites)[1]]
    votes = (compute_group_means(voxel_ids, voxels.centers)[site_ids] - network_input.sites) / VOTE_UNIT
    features: dict[Feature, float] = {
        "ear_count": float(plant.ear_ids.max()),
        "ear_share": float(is_ear.mean()),
        "ear_height": float(voxels.centers[is_ear, 2].mean()) if is_ear.any() else 0.0,
    }
    return TrainingSample(network_input, site_ids > 0, votes, features)


def simulate_plant(stream: int, index: int) -> LabeledPlant:
    points, ear_ids = simulate_wheat([stream, index])
    return LabeledPlant(f"simulated {index}", voxelize(points), ear_ids)


def make_sample_source(
    plants: list[LabeledPlant], simulated_fraction: float, network: EarNetwork, seed: int
) -> SampleSource:
    @lru_cache(2 * _POOL_SIZE)
    def make_simulated_sample(index: int) -> TrainingSample:
        return make_sample(simulate_plant(TRAINING_STREAM, index), network, np.random.default_rng(index))

    def draw_sample(rng: np.random.Generator, index: int) -> TrainingSample:
        if rng.random() >= simulated_fraction:
            return make_sample(plants[rng.integers(len(plants))], network, rng)
        return make_simulated_sample(
            seed * 10**7 + index // _REUSE_COUNT + int(rng.integers(_POOL_SIZE))
        ).rotate_randomly(rng)

    return draw_sample


def _sample_rotation(rng: np.random.Generator) -> np.ndarray:
    angle, mirror_sign = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, sin, 0], [-sin * mirror_sign, cos * mirror_sign, 0], [0, 0, 1]], np.float32)
