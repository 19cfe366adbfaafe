"""PointNet++ with multi-scale grouping and the gradient attention of Hu et al., as Reena et al. use it."""

import torch
from torch import Tensor, nn

from fieldpheno.ears.networks.base import NetworkInput, SampledNetwork, build_mlp, gather_rows

Scale = tuple[float, int, tuple[int, ...]]
"""A ball radius, a neighbor count, and the layer widths."""

_FINE_SCALES: list[Scale] = [(0.1, 32, (32, 32, 64)), (0.2, 64, (64, 64, 128)), (0.4, 128, (64, 96, 128))]
_COARSE_SCALES: list[Scale] = [(0.4, 64, (128, 128, 256)), (0.8, 128, (128, 196, 256))]


class PointNet(SampledNetwork):
    def __init__(self, point_count: int) -> None:
        super().__init__(point_count)

        def build_level(center_count: int, width: int, scales: list[Scale]) -> _SetAbstraction:
            scales = [(radius, self.scale_count(count, 4), widths) for radius, count, widths in scales]
            return _SetAbstraction(self.scale_count(center_count, 4), width, scales)

        self.fine, self.coarse = build_level(512, 3, _FINE_SCALES), build_level(128, 320, _COARSE_SCALES)
        self.whole = build_mlp(512 + 3, 256, 512, 1024)
        self.to_coarse = build_mlp(1024 + 512, 256, 256)
        self.to_fine = build_mlp(256 + 320, 256, 128)
        self.to_points = build_mlp(128 + 3, 128, 128, 128)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(128, 2))

    def forward(self, inputs: list[NetworkInput]) -> Tensor:
        xyz = self.normalize_to_unit_sphere(inputs)
        fine_xyz, fine = self.fine(xyz, xyz)
        coarse_xyz, coarse = self.coarse(fine_xyz, fine)
        global_features = self.whole(torch.cat([coarse_xyz, coarse], dim=2)).amax(dim=1, keepdim=True)
        coarse = self.to_coarse(torch.cat([coarse, global_features.expand(-1, coarse.shape[1], -1)], dim=2))
        fine = self.to_fine(torch.cat([fine, _interpolate_features(coarse, coarse_xyz, fine_xyz)], dim=2))
        return self.to_points(torch.cat([xyz, _interpolate_features(fine, fine_xyz, xyz)], dim=2)).flatten(
            end_dim=1
        )


class _SetAbstraction(nn.Module):
    def __init__(self, center_count: int, width: int, scales: list[Scale]) -> None:
        super().__init__()
        self._center_count, self._scales = center_count, scales
        self.attention = nn.Linear(2, 1)
        self.layers = nn.ModuleList(build_mlp(width + 3, *widths) for _, _, widths in scales)

    def forward(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centers = gather_rows(xyz, sample_farthest_points(xyz, self._center_count))
        distances, pooled = torch.cdist(centers, xyz), []
        for (radius, count, _), layers in zip(self._scales, self.layers, strict=True):
            members = query_ball(distances, radius, count)
            offsets = gather_rows(xyz, members) - centers[:, :, None]
            attention = self.attention(compute_gradient_and_distance(offsets)).sigmoid()
            group = torch.cat([gather_rows(features, members), offsets], dim=3) * (1 + attention) / 2
            pooled.append(layers(group).max(dim=2).values)
        return centers, torch.cat(pooled, dim=2)


def compute_gradient_and_distance(offsets: Tensor) -> Tensor:
    x, y, z = offsets.unbind(dim=-1)
    distance = offsets.norm(dim=-1)
    gradient = z / distance.clamp(min=1e-9) * (x + y) / torch.hypot(x, y).clamp(min=1e-9)
    return torch.stack([gradient, distance], dim=-1)


def sample_farthest_points(xyz: Tensor, count: int) -> Tensor:
    """Return `count` indices by farthest point sampling. It starts at index 0, as the points are shuffled."""
    selected_indices = xyz.new_zeros(len(xyz), count, dtype=torch.long)
    min_distances, cloud_indices = (
        torch.full_like(xyz[:, :, 0], torch.inf),
        torch.arange(len(xyz), device=xyz.device),
    )
    for index in range(1, count):
        min_distances = min_distances.minimum(
            (xyz - xyz[cloud_indices, selected_indices[:, index - 1], None]).norm(dim=2)
        )
        selected_indices[:, index] = min_distances.argmax(dim=1)
    return selected_indices


def query_ball(distances: Tensor, radius: float, count: int) -> Tensor:
    """Return the first `count` point indices within `radius` of each center, padded with the first."""
    point_count = distances.shape[2]
    point_indices = torch.arange(point_count, device=distances.device).where(distances <= radius, point_count)
    members = point_indices.topk(count, largest=False).values
    return members.where(members < point_count, members[:, :, :1])


def _interpolate_features(features: Tensor, source_xyz: Tensor, target_xyz: Tensor) -> Tensor:
    distances, nearest = torch.cdist(target_xyz, source_xyz).topk(3, largest=False)
    weights = nn.functional.normalize(1 / (distances.square() + 1e-8), p=1, dim=2)
    return (gather_rows(features, nearest) * weights[..., None]).sum(dim=2)
