"""Inference of an ear id and an uncertainty for every point of a cloud."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import entr

from fieldpheno.ears.clustering import split_by_gaps, split_by_votes
from fieldpheno.ears.networks.base import VOTE_UNIT, EarNetwork
from fieldpheno.ears.voxels import Voxels, compute_group_means

_MONTE_CARLO_PASS_COUNT = 8


@dataclass(frozen=True)
class PointLabels:
    ear_ids: np.ndarray
    """Ears are numbered from 1 by descending height, and 0 is no ear."""
    uncertainty: np.ndarray
    """Binary entropy of the ear probability, in bits: from 0 (certain) to 1 (probability 0.5)."""


@torch.no_grad()
def label_points(network: EarNetwork, voxels: Voxels) -> PointLabels:
    """Classify and cluster the network's sites, and interpolate the result to every point."""
    network_input = network.prepare_input(voxels, np.random.default_rng(0))
    features = network([network_input])
    with torch.random.fork_rng([features.device] if features.is_cuda else []):
        torch.manual_seed(0)
        probabilities = (
            network.sample_probabilities(features, _MONTE_CARLO_PASS_COUNT).mean(dim=0).cpu().numpy()
        )
    is_ear = probabilities > 0.5
    site_ids = np.zeros(len(probabilities), np.int32)
    if is_ear.any() and network.has_votes:
        votes = network_input.sites + VOTE_UNIT * network.head(features)[:, 2:].cpu().numpy()
        site_ids[is_ear] = split_by_votes(network_input.sites[is_ear], votes[is_ear], probabilities[is_ear])
    elif is_ear.any():
        site_ids[is_ear] = split_by_gaps(network_input.sites[is_ear])

    distances, nearest = KDTree(network_input.sites).query(voxels.centers, 3)
    probability = np.average(probabilities[nearest], axis=1, weights=1 / (distances**2 + 1e-9)).clip(0, 1)
    candidates = site_ids[nearest]
    ear_ids = candidates[np.arange(len(nearest)), (candidates > 0).argmax(axis=1)] * (probability > 0.5)
    uncertainty = ((entr(probability) + entr(1 - probability)) / np.log(2)).astype(np.float32)
    point_ids = np.where(
        voxels.is_outlier, 0, _renumber_by_height(ear_ids, voxels.centers)[voxels.voxel_indices]
    )
    return PointLabels(point_ids, uncertainty[voxels.voxel_indices])


def _renumber_by_height(ear_ids: np.ndarray, centers: np.ndarray) -> np.ndarray:
    ears, heights = np.unique(ear_ids[ear_ids > 0]), compute_group_means(ear_ids, centers)[:, 2]
    new_ids = np.zeros(len(heights), np.int32)
    new_ids[ears[np.argsort(-heights[ears])]] = np.arange(1, len(ears) + 1)
    return new_ids[ear_ids]
