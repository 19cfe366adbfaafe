"""The shipped network: a deep coarse pass at quarter resolution and a shallow fine pass at full resolution.

Only the coarse pass has a large receptive field, and it is cheap enough for wide margins. The fine pass has a
receptive radius of 19 pixels, so its output on any patch of vegetation equals that on the full mosaic.

Layer attribute names are the keys in weights.safetensors and must not change.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate

from fieldpheno.segmentation.heads import CHANNELS

CONTEXT_CHANNELS = 32


class Network(nn.Module):
    """The base class of two-pass networks. Both passes take RGB in 0 to 255 and ignore a fourth channel.

    `survey`, the coarse pass, maps the overview to context features and a vegetation logit, at stride 8.
    `detail`, the fine pass, maps pixels and context to the channels in `heads`, at stride 2.
    """

    survey: nn.Module
    detail: nn.Module

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        context, vegetation_logits = self.survey(avg_pool2d(rgb, 4))
        return self.detail(rgb, context), vegetation_logits


class ColorConvolution(nn.Conv2d):
    """A convolution over brightness and two amplified color differences, which discriminate plants best."""

    to_opponents: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        color_matrix = torch.tensor([[1, 1, 1, 0], [-12, 12, 0, 0], [5, 5, -10, 0]]) / 128
        self.register_buffer("to_opponents", color_matrix, persistent=False)

    def forward(self, rgb: Tensor) -> Tensor:
        return conv2d(rgb, self.get_rgb_kernel(rgb.shape[1]), None, self.stride, self.padding)

    def get_rgb_kernel(self, channel_count: int) -> Tensor:
        """Return the equivalent kernel for an RGB input with `channel_count` channels (3 or 4)."""
        return (self.weight.permute(0, 2, 3, 1) @ self.to_opponents[:, :channel_count]).permute(0, 3, 1, 2)

    def set_rgb_kernel(self, kernel: Tensor) -> None:
        """Set the weights so that the equivalent 3-channel RGB kernel is `kernel`."""
        self.weight.copy_(
            (kernel.permute(0, 2, 3, 1) @ self.to_opponents[:, :3].inverse()).permute(0, 3, 1, 2)
        )


def _build_conv(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Return a 3x3 convolution followed by batch normalization and ReLU."""
    layer_class = ColorConvolution if in_channels == 3 else nn.Conv2d
    return nn.Sequential(
        layer_class(in_channels, out_channels, 3, stride, padding=dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def _upsample(features: Tensor) -> Tensor:
    """Upsample `features` by 2 with nearest-neighbor interpolation."""
    if not torch.compiler.is_exporting():
        return interpolate(features, scale_factor=2.0)
    # Equivalent operations that ONNX Runtime executes six times faster on 8-bit tensors.
    batch_size, channels, height, width = features.shape
    rows = torch.cat([features.permute(0, 2, 3, 1)] * 2, 3).reshape(batch_size, height, 2 * width * channels)
    return torch.cat([rows] * 2, 2).reshape(batch_size, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


class _ResidualBlock(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class CoarseNetwork(nn.Module):
    """The coarse pass. The number in a name is the stride relative to the full-resolution image."""

    def __init__(self) -> None:
        super().__init__()
        self.down8 = nn.Sequential(_build_conv(3, 16), _build_conv(16, 48, 2), _build_conv(48, 48))
        self.down16 = nn.Sequential(
            _build_conv(48, 96, 2), _ResidualBlock(_build_conv(96, 96), _build_conv(96, 96))
        )
        self.down32 = nn.Sequential(
            _build_conv(96, 128, 2), _ResidualBlock(_build_conv(128, 128), _build_conv(128, 128, dilation=2))
        )
        self.narrow32, self.up16 = nn.Conv2d(128, 96, 1), _build_conv(96, 96)
        self.narrow16, self.up8 = nn.Conv2d(96, 48, 1), _build_conv(48, 48)
        self.context, self.presence = nn.Conv2d(48, CONTEXT_CHANNELS, 1), nn.Conv2d(48, 1, 1)

    def forward(self, overview: Tensor) -> tuple[Tensor, Tensor]:
        features8 = self.down8(overview)
        features16 = self.down16(features8)
        features16 = self.up16(features16 + _upsample(self.narrow32(self.down32(features16))))
        features8 = self.up8(features8 + _upsample(self.narrow16(features16)))
        return self.context(features8), self.presence(features8)


class FineNetwork(nn.Module):
    """The fine pass. The number in a name is the stride."""

    def __init__(self) -> None:
        super().__init__()
        self.down2 = _build_conv(3, 16, 2)
        self.down4 = nn.Sequential(_build_conv(16, 32, 2), _build_conv(32, CONTEXT_CHANNELS))
        self.mix = _ResidualBlock(_build_conv(CONTEXT_CHANNELS, 32), _build_conv(32, CONTEXT_CHANNELS))
        self.narrow4, self.up2 = nn.Conv2d(CONTEXT_CHANNELS, 16, 1), _build_conv(16, 32)
        self.head = nn.Conv2d(32, CHANNELS, 1)
        with torch.no_grad():
            self.head.weight.mul_(0.1)

    def forward(self, rgb: Tensor, context: Tensor) -> Tensor:
        features2 = self.down2(rgb)
        features4 = self.mix(self.down4(features2) + _upsample(context))
        return self.head(self.up2(features2 + _upsample(self.narrow4(features4))))


class TwoScaleNetwork(Network):
    def __init__(self) -> None:
        super().__init__()
        self.survey, self.detail = CoarseNetwork(), FineNetwork()
