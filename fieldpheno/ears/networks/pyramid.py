"""The shipped network: a U-Net over cells of increasing size, which uses every point of a cloud."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from fieldpheno.ears.networks.base import CellLevel, EarNetwork, LastAxisBatchNorm, NetworkInput, build_mlp
from fieldpheno.ears.networks.surfaces import DESCRIPTOR_COUNT, compute_surface_descriptors
from fieldpheno.ears.voxels import Voxels, compute_cell_indices, compute_group_means

CELL_SIZES = (1 / 100, 1 / 50, 1 / 25, 2 / 25)
_WIDTHS = (32, 48, 80, 96)
_ENCODER_BLOCK_COUNTS = (1, 2, 2, 2)
_SURFACE_NEIGHBOR_COUNT, _EDGE_NEIGHBOR_COUNT = 20, 10
"""The numbers of neighbors used for a cell's surface descriptors, and for its edge convolutions."""
_CHUNK_CELL_COUNTS = {"cpu": 512, "cuda": 65536}


@dataclass(frozen=True)
class _BatchedLevel:
    """One level of a batch. Positions are in units of the cell size."""

    positions: Tensor
    descriptors: Tensor
    neighbors: Tensor
    parents: Tensor


class Pyramid(EarNetwork):
    has_votes = True
    # The blocks subtract positions, and half precision would lose the differences.
    supports_half_precision = False

    def __init__(self) -> None:
        super().__init__()
        self.entries = nn.ModuleList(
            nn.Sequential(
                LastAxisBatchNorm(DESCRIPTOR_COUNT + 1),
                build_mlp(DESCRIPTOR_COUNT + 1, width),
                nn.Linear(width, width),
            )
            for width in _WIDTHS
        )
        self.down = nn.ModuleList(
            nn.ModuleList(_EdgeConvolutionBlock(width) for _ in range(count))
            for width, count in zip(_WIDTHS, _ENCODER_BLOCK_COUNTS, strict=True)
        )
        self.gathers = nn.ModuleList(build_mlp(fine + 3, coarse) for fine, coarse in pairwise(_WIDTHS))
        self.spreads = nn.ModuleList(nn.Linear(coarse, fine) for fine, coarse in pairwise(_WIDTHS))
        self.joins = nn.ModuleList(build_mlp(2 * width + 3, width) for width in _WIDTHS[:-1])
        self.up = nn.ModuleList(_EdgeConvolutionBlock(width) for width in _WIDTHS[:-1])
        self.neck = build_mlp(_WIDTHS[0], 48)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(48, 5))

    def prepare_input(self, voxels: Voxels, rng: np.random.Generator) -> NetworkInput:
        points, weights, positions, levels = voxels.centers, voxels.weights, [], []
        for cell_size in CELL_SIZES:
            parents = compute_cell_indices(points, cell_size)
            centers = compute_group_means(parents, points, weights)
            neighbor_indices = KDTree(centers).query(
                centers, _SURFACE_NEIGHBOR_COUNT, distance_upper_bound=3.5 * cell_size
            )[1]
            neighbor_indices[neighbor_indices == len(centers)] = -1
            descriptors = compute_surface_descriptors(
                points / cell_size, weights, parents, centers / cell_size, neighbor_indices
            )
            edge_indices = np.where(
                neighbor_indices[:, :_EDGE_NEIGHBOR_COUNT] < 0,
                neighbor_indices[:, :1],
                neighbor_indices[:, :_EDGE_NEIGHBOR_COUNT],
            )
            levels.append(
                CellLevel(
                    np.column_stack([descriptors, centers[:, 2].clip(-0.2, 1.2)]), edge_indices, parents
                )
            )
            positions.append(centers)
            points, weights = centers, np.minimum(1, np.bincount(parents, weights) / 2).astype(np.float32)
        return NetworkInput(positions, levels)

    def forward(self, inputs: list[NetworkInput]) -> Tensor:
        levels = [self._concatenate_level(inputs, depth) for depth in range(len(CELL_SIZES))]
        parent_offsets = [
            fine.positions - 2 * coarse.positions[coarse.parents] for fine, coarse in pairwise(levels)
        ]
        skips: list[Tensor] = []
        for depth, cells in enumerate(levels):
            features = self.entries[depth](cells.descriptors)
            if depth:
                children = self.gathers[depth - 1](torch.cat([skips[-1], parent_offsets[depth - 1]], dim=1))
                features = features.index_add(0, cells.parents, children, alpha=0.4)
            for block in self.down[depth].children():
                features = block(features, cells)
            skips.append(features)
        for depth in reversed(range(len(parent_offsets))):
            context = self.spreads[depth](features).index_select(0, levels[depth + 1].parents)
            features = self.joins[depth](torch.cat([skips[depth], context, parent_offsets[depth]], dim=1))
            features = self.up[depth](features + context, levels[depth])
        return self.neck(features)

    def _concatenate_level(self, inputs: list[NetworkInput], depth: int) -> _BatchedLevel:
        levels = [item.levels[depth] for item in inputs]
        starts = np.cumsum([0, *(len(level.descriptors) for level in levels[:-1])])
        columns = (
            [item.positions[depth] / CELL_SIZES[depth] for item in inputs],
            [level.descriptors for level in levels],
            [level.neighbors + start for level, start in zip(levels, starts, strict=True)],
            [level.parents + start for level, start in zip(levels, starts, strict=True)],
        )
        return _BatchedLevel(*(self.to_tensor(np.concatenate(column)) for column in columns))


class _EdgeConvolutionBlock(nn.Module):
    """An edge convolution that is linear before its maximum, so it needs no per-edge features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = nn.Linear(width, width, bias=False)
        self.direction = nn.Parameter(torch.randn(3, width) * 0.3)
        self.own = nn.Linear(width, width, bias=False)
        self.update = nn.Sequential(LastAxisBatchNorm(width), nn.ReLU(inplace=True), nn.Linear(width, width))

    def forward(self, features: Tensor, cells: _BatchedLevel) -> Tensor:
        position_term = cells.positions @ self.direction
        gathered = _pool_neighbors(self.message(features) + position_term, cells.neighbors) - position_term
        return features + self.update(gathered + self.own(features))


def _pool_neighbors(messages: Tensor, neighbors: Tensor) -> Tensor:
    """Return each channel's maximum over `neighbors`. `max_pool2d` finds the argmax far faster than `max`."""
    source_indices = []
    for chunk in neighbors.split(_CHUNK_CELL_COUNTS[messages.device.type]):
        gathered = messages.detach().index_select(0, chunk.flatten()).view(1, *chunk.shape, -1)
        argmax_indices = nn.functional.max_pool2d(
            gathered.permute(0, 3, 1, 2), (1, _EDGE_NEIGHBOR_COUNT), return_indices=True
        )[1]
        source_indices.append(chunk.take(argmax_indices[0, :, :, 0].T))
    return messages.gather(0, torch.cat(source_indices))
