"""The network of Weyler et al.: the ERFNet encoder, one decoder for the votes and one for the seeds."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, pixel_unshuffle, relu

from fieldpheno.segmentation.network import CONTEXT_CHANNELS, Network


class _DownsamplerBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(in_channels, out_channels - in_channels, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(out_channels, eps=1e-3)

    def forward(self, features: Tensor) -> Tensor:
        branches = [self.convolution(features), max_pool2d(features, 2, ceil_mode=True)]
        return relu(self.norm(torch.cat(branches, 1)))


class _FactorizedBlock(nn.Sequential):
    """A residual block whose 3x3 convolutions are each factorized into a 3x1 and a 1x3."""

    def __init__(self, channels: int, dropout: float = 0.0, dilation: int = 1) -> None:
        def build_layers(rate: int) -> list[nn.Module]:
            return [
                nn.Conv2d(channels, channels, (3, 1), padding=(rate, 0), dilation=(rate, 1)),
                nn.ReLU(inplace=True),
                nn.Conv2d(channels, channels, (1, 3), padding=(0, rate), dilation=(1, rate)),
                nn.BatchNorm2d(channels, eps=1e-3),
            ]

        super().__init__(
            *build_layers(1), nn.ReLU(inplace=True), *build_layers(dilation), nn.Dropout2d(dropout)
        )

    def forward(self, features: Tensor) -> Tensor:
        return relu(features + super().forward(features))


def _build_decoder(out_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_channels, channels in ((128, 64), (64, 16)):
        layers += [
            nn.ConvTranspose2d(in_channels, channels, 3, stride=2, padding=1, output_padding=1),
            nn.BatchNorm2d(channels, eps=1e-3),
            nn.ReLU(inplace=True),
            _FactorizedBlock(channels),
            _FactorizedBlock(channels),
        ]
    output_layer = nn.ConvTranspose2d(16, out_channels, 2, stride=2)
    for parameter in output_layer.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(*layers, output_layer)


class Erfnet(nn.Module):
    """Maps RGB to 10 offset and covariance channels and `map_count` score maps, at full resolution."""

    def __init__(self, map_count: int = 2) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            _DownsamplerBlock(3, 16),
            _DownsamplerBlock(16, 64),
            *(_FactorizedBlock(64, 0.03) for _ in range(5)),
            _DownsamplerBlock(64, 128),
            *(_FactorizedBlock(128, 0.3, dilation) for dilation in (2, 4, 8, 16) * 2),
        )
        self.votes, self.maps = _build_decoder(10), _build_decoder(map_count)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(rgb)
        return self.votes(features), self.maps(features)


class EmptyCoarseNetwork(nn.Module):
    """A coarse pass that returns zero context and a positive vegetation logit everywhere."""

    def forward(self, overview: Tensor) -> tuple[Tensor, Tensor]:
        zeros = avg_pool2d(overview[:, :1], 2) * 0
        return zeros.repeat(1, CONTEXT_CHANNELS, 1, 1), zeros + 10


class _ErfnetFineNetwork(Erfnet):
    """ERFNet with its outputs reordered and pooled to the per-cell channels of `heads`."""

    def __init__(self) -> None:
        super().__init__(map_count=4)

    def forward(self, rgb: Tensor, context: Tensor) -> Tensor:  # type: ignore[override]
        votes, maps = super().forward(rgb[:, :3] / 255)
        vegetation, weed, leaf_seed, plant_seed = maps.split(1, dim=1)
        cell_channels = torch.cat([weed, votes[:, :5], leaf_seed, votes[:, 5:], plant_seed], 1)
        return torch.cat([pixel_unshuffle(vegetation, 2), avg_pool2d(cell_channels, 2)], 1)


class PaperNetwork(Network):
    """ERFNet with class logits added to its seed decoder, adapted to the `Network` interface."""

    def __init__(self) -> None:
        super().__init__()
        self.survey, self.detail = EmptyCoarseNetwork(), _ErfnetFineNetwork()
