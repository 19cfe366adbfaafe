import copy

import torch
from torch import nn

from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.network import ColorConvolution
from fieldpheno.segmentation.torch_backend import load_network
from fieldpheno.training.quantization import MAX_QUANTIZED_WEIGHT, round_network_weights
from tests.helpers.datasets import make_sample


@torch.no_grad()
def round_to_nearest(network):
    network = copy.deepcopy(network)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            is_first = isinstance(layer, ColorConvolution)
            kernel = layer.get_rgb_kernel(3) if is_first else layer.weight
            step_size = kernel.abs().amax((1, 2, 3), keepdim=True) / MAX_QUANTIZED_WEIGHT
            (layer.set_rgb_kernel if is_first else layer.weight.copy_)(
                (kernel / step_size).round() * step_size
            )
    return network


@torch.no_grad()
def test_compensated_rounding_reduces_quantization_error_on_an_unseen_image():
    network = load_network(find_model("beet"))
    rgb = torch.from_numpy(make_sample(9).rgb)[None].permute(0, 3, 1, 2).float()

    def compute_error(rounded_network):
        return (rounded_network(rgb)[0] - network(rgb)[0]).abs().mean()

    compensated = round_network_weights(network, [make_sample(seed).rgb for seed in range(1, 5)])
    assert compute_error(round_to_nearest(compensated)) < 0.6 * compute_error(round_to_nearest(network))
