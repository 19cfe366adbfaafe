"""GTNet (Zhou et al.): local attention among a point's neighbors, then global attention over the cloud."""

import torch
from torch import Tensor, nn

from fieldpheno.ears.networks.base import NetworkInput, SampledNetwork, build_mlp, gather_rows

_WIDTH = 96


class GTNet(SampledNetwork):
    def __init__(self, point_count: int) -> None:
        super().__init__(point_count)
        neighbor_count = self.scale_count(20, 6)
        self.transform = _InputTransform(neighbor_count)
        self.blocks = nn.ModuleList(
            nn.Sequential(_LocalAttention(width, neighbor_count), _OffsetAttention())
            for width in (3, _WIDTH, _WIDTH, _WIDTH)
        )
        self.whole = build_mlp(3 + 4 * _WIDTH, 512)
        self.neck = build_mlp(3 + 4 * _WIDTH + 512, 256)
        self.head = nn.Sequential(
            nn.Dropout(0.5), build_mlp(256, 256), nn.Dropout(0.5), build_mlp(256, 128), nn.Linear(128, 2)
        )

    def forward(self, inputs: list[NetworkInput]) -> Tensor:
        stages = [self.transform(self.normalize_to_unit_sphere(inputs))]
        for block in self.blocks:
            stages.append(block(stages[-1]))
        local_features = torch.cat(stages, dim=2)
        global_features = self.whole(local_features).max(dim=1, keepdim=True).values
        return self.neck(
            torch.cat([local_features, global_features.expand(-1, self.point_count, -1)], dim=2)
        ).flatten(end_dim=1)


class _InputTransform(nn.Module):
    """A learned 3x3 transform for each cloud, initialized to the identity."""

    def __init__(self, neighbor_count: int) -> None:
        super().__init__()
        self._neighbor_count = neighbor_count
        self.edges, self.points = build_mlp(6, 64, 128), build_mlp(128, 1024)
        # With one row per cloud, there are too few samples for batch normalization.
        self.cloud = nn.Sequential(nn.Linear(1024, 256), nn.LayerNorm(256), nn.ReLU())
        self.change = nn.Parameter(torch.zeros(256, 9))

    def forward(self, xyz: Tensor) -> Tensor:
        neighbor_xyz = gather_rows(xyz, _find_nearest_neighbors(xyz, self._neighbor_count))
        center_xyz = xyz[:, :, None].expand_as(neighbor_xyz)
        edges = self.edges(torch.cat([neighbor_xyz - center_xyz, center_xyz], dim=3)).max(dim=2).values
        change = self.cloud(self.points(edges).max(dim=1).values) @ self.change
        return xyz + xyz @ change.view(-1, 3, 3)


class _LocalAttention(nn.Module):
    """Vector attention over the nearest points in feature space."""

    def __init__(self, width: int, neighbor_count: int) -> None:
        super().__init__()
        self._neighbor_count = neighbor_count
        self.own, self.other = nn.Linear(width, 2 * _WIDTH), nn.Linear(width, 3 * _WIDTH, bias=False)
        self.encoding = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH))
        self.weighing = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH))
        self.out = build_mlp(_WIDTH, _WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        query, start = self.own(features)[:, :, None].chunk(2, dim=3)
        key, value, end = gather_rows(
            self.other(features), _find_nearest_neighbors(features, self._neighbor_count)
        ).chunk(3, dim=3)
        # The first edge layer is linear in the two endpoints, so it is applied per point, not per edge.
        edge = self.encoding(end - start)
        weights = (self.weighing(query - key + edge) / _WIDTH**0.5).softmax(dim=2)
        return self.out((weights * (value + edge)).sum(dim=2))


class _OffsetAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(_WIDTH, _WIDTH // 4, bias=False) for _ in range(2))
        self.value, self.out = nn.Linear(_WIDTH, _WIDTH), build_mlp(_WIDTH, _WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        scores = self.query(features) @ self.key(features).mT / (_WIDTH // 4) ** 0.5
        return features + self.out(features - scores.softmax(dim=2) @ self.value(features))


def _find_nearest_neighbors(features: Tensor, neighbor_count: int) -> Tensor:
    return torch.cdist(features.detach(), features.detach()).topk(neighbor_count, largest=False).indices
