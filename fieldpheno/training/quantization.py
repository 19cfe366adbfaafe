"""Error-compensating rounding of weights to 8-bit levels (GPTQ, Frantar et al. 2023).

Neighboring pixels and color channels are strongly correlated, so the errors of round-to-nearest accumulate,
especially in the first layer.
"""

import copy
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import unfold

from fieldpheno.segmentation.network import ColorConvolution, Network

MAX_QUANTIZED_WEIGHT = 64
"""Number of levels on either side of zero to which ONNX Runtime quantizes each output channel."""
PATCH_COUNT = 2000
"""Number of input patches sampled per image and layer."""


@torch.no_grad()
def round_network_weights(network: Network, calibration_images: list[np.ndarray]) -> Network:
    """Return a copy of `network` whose convolution weights lie on the quantization levels."""
    network, rng = copy.deepcopy(network), torch.Generator().manual_seed(0)
    moments: dict[nn.Conv2d, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))

    def accumulate_moment(layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        patches = unfold(inputs[0], layer.kernel_size, layer.dilation, layer.padding, layer.stride)[0]  # type: ignore[arg-type]
        patches = patches[:, torch.randperm(patches.shape[1], generator=rng)[:PATCH_COUNT]].double()
        moments[layer] = moments[layer] + patches @ patches.T

    hooks = [
        module.register_forward_pre_hook(accumulate_moment)
        for module in network.modules()
        if isinstance(module, nn.Conv2d)
    ]
    for rgb in calibration_images:
        network(torch.from_numpy(rgb)[None].permute(0, 3, 1, 2).float())
    for hook in hooks:
        hook.remove()
    for layer, moment in moments.items():
        if isinstance(layer, ColorConvolution):
            layer.set_rgb_kernel(_round_kernel(layer.get_rgb_kernel(3), moment))
        else:
            layer.weight.copy_(_round_kernel(layer.weight, moment))
    return network


def _round_kernel(kernel: Tensor, moment: Tensor) -> Tensor:
    """Round `kernel` one input at a time, compensating each error in the remaining inputs' weights."""
    step_size = kernel.flatten(1).abs().amax(1, keepdim=True).clamp(min=1e-12) / MAX_QUANTIZED_WEIGHT
    weights = (kernel.flatten(1) / step_size).double()
    # The largest weight determines `step_size`, so it must not change.
    pinned = torch.where(weights.abs() > MAX_QUANTIZED_WEIGHT - 1e-3, weights.round(), torch.nan)
    damping = (1e-4 * moment.diag().mean() + 1e-9) * torch.eye(len(moment))
    inverse_cholesky = torch.linalg.cholesky(torch.linalg.inv(moment + damping), upper=True)
    for index, column in enumerate(weights.T):
        nearest = torch.where(
            pinned[:, index].isnan(),
            column.round().clamp(-MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_WEIGHT),
            pinned[:, index],
        )
        weights[:, index:] -= torch.outer(
            column - nearest, inverse_cholesky[index, index:] / inverse_cholesky[index, index]
        )
    return (weights * step_size).float().view(kernel.shape)
