"""Base classes, input types and layers shared by the three networks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fieldpheno.ears.voxels import Voxels

VOTE_UNIT = 0.03
"""Length of a vote of 1, as a fraction of the cloud height."""


@dataclass(frozen=True)
class CellLevel:
    """The cells of one pyramid level."""

    descriptors: np.ndarray
    """Surface descriptors of each cell, invariant to rotation about the vertical."""
    neighbors: np.ndarray
    parents: np.ndarray
    """For each cell or voxel of the next finer level, the index of the cell that contains it."""


@dataclass(frozen=True)
class NetworkInput:
    """A cloud, preprocessed for a network."""

    positions: list[np.ndarray]
    """The sites (the positions that the network labels), followed by the positions of any coarser levels."""
    levels: list[CellLevel] = field(default_factory=list)

    @property
    def sites(self) -> np.ndarray:
        return self.positions[0]


class EarNetwork(nn.Module, ABC):
    """A network whose `forward` returns the concatenated site features of all inputs.

    `head` maps the features to two logits (non-ear, ear) and, if `has_votes`, the offset to the center of the
    site's ear. All dropout is in `head`, so Monte Carlo passes repeat only that.
    """

    head: nn.Sequential
    has_votes = False
    supports_half_precision = True

    @abstractmethod
    def prepare_input(self, voxels: Voxels, rng: np.random.Generator) -> NetworkInput: ...

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(next(self.parameters()).device)

    @torch.no_grad()
    def sample_probabilities(self, features: Tensor, pass_count: int) -> Tensor:
        """Return the ear probability of each site in each of `pass_count` Monte Carlo dropout passes."""
        dropouts = [layer.train() for layer in self.head if isinstance(layer, nn.Dropout)]
        samples = [self.head(features)[:, :2].float().softmax(dim=1)[:, 1] for _ in range(pass_count)]
        for layer in dropouts:
            layer.train(self.training)
        return torch.stack(samples)


class SampledNetwork(EarNetwork):
    """A network that takes a fixed number of random points in the unit sphere, as in the paper."""

    PAPER_POINT_COUNT = 2048

    def __init__(self, point_count: int) -> None:
        super().__init__()
        self.point_count = point_count

    def prepare_input(self, voxels: Voxels, rng: np.random.Generator) -> NetworkInput:
        voxel_count = len(voxels.centers)
        probabilities = voxels.weights / voxels.weights.sum(dtype=np.float64)
        return NetworkInput(
            [
                voxels.centers[
                    rng.choice(
                        voxel_count, self.point_count, replace=voxel_count < self.point_count, p=probabilities
                    )
                ]
            ]
        )

    def scale_count(self, paper_count: int, min_count: int) -> int:
        """Scale `paper_count`, a number of centers or neighbors, in proportion to `point_count`."""
        return max(
            min_count, paper_count * min(self.point_count, self.PAPER_POINT_COUNT) // self.PAPER_POINT_COUNT
        )

    def normalize_to_unit_sphere(self, inputs: list[NetworkInput]) -> Tensor:
        xyz = self.to_tensor(np.stack([item.sites for item in inputs]))
        xyz = xyz - xyz.mean(dim=1, keepdim=True)
        return xyz / xyz.norm(dim=2).amax(dim=1).clamp(min=1e-9)[:, None, None]


class LastAxisBatchNorm(nn.BatchNorm1d):
    """Batch normalization of the last axis."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(end_dim=-2)).view_as(features)


def build_mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for input_width, output_width in pairwise(widths):
        layers += [
            nn.Linear(input_width, output_width, bias=False),
            LastAxisBatchNorm(output_width),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


def gather_rows(features: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of each cloud's `features` (clouds, points, channels) at that cloud's `indices`."""
    starts = torch.arange(len(features), device=indices.device) * features.shape[1]
    rows = (indices.flatten(1) + starts[:, None]).flatten()
    return features.flatten(end_dim=1).index_select(0, rows).view(*indices.shape, -1)
