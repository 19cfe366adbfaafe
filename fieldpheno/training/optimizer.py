"""Optimizers whose state can be stored in a safetensors file."""

from typing import Literal

import torch
from torch import Tensor, nn

OptimizerMethod = Literal["muon", "adam", "sgd"]

MOMENTUM = 0.95


class Optimizer:
    """SGD, Adam, or Muon.

    Muon applies to the hidden layers, with Adam on the rest, and needs far fewer steps.
    """

    def __init__(self, network: nn.Module, method: OptimizerMethod, weight_decay: float) -> None:
        self._parameters, self._weight_decay = list(network.parameters()), weight_decay
        self._momenta = {
            parameter: torch.zeros_like(parameter)
            for parameter in self._parameters
            if method == "muon" and _is_hidden_layer(parameter)
        }
        other_parameters = [parameter for parameter in self._parameters if parameter not in self._momenta]
        self._torch_optimizer = (
            torch.optim.SGD(other_parameters, momentum=0.9, weight_decay=weight_decay)
            if method == "sgd"
            else torch.optim.Adam(other_parameters, fused=True)
        )

    def step(self, loss: Tensor, learning_rate: float) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, 5.0)
        self._torch_optimizer.param_groups[0]["lr"] = learning_rate
        self._torch_optimizer.step()
        for kernel, momentum in self._momenta.items():
            if kernel.grad is not None:
                momentum.lerp_(kernel.grad, 1 - MOMENTUM)
                direction = _orthogonalize(kernel.grad.lerp(momentum, MOMENTUM))
                kernel.detach().mul_(1 - learning_rate * self._weight_decay).sub_(
                    direction, alpha=learning_rate
                )

    def get_state_tensors(self) -> dict[str, Tensor]:
        state = self._torch_optimizer.state_dict()["state"]
        return {f"{index}.{name}": value for index in state for name, value in state[index].items()} | {
            f"{index}.muon": momentum for index, momentum in enumerate(self._momenta.values())
        }

    def restore(self, state_tensors: dict[str, Tensor]) -> None:
        momenta = list(self._momenta.values())
        for key, value in state_tensors.items():
            index, name = key.split(".")
            if name == "muon":
                momenta[int(index)].copy_(value)
                continue
            parameter = self._torch_optimizer.param_groups[0]["params"][int(index)]
            stored = torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
            self._torch_optimizer.state[parameter][name] = stored


def _is_hidden_layer(weights: Tensor) -> bool:
    if weights.ndim == 2:
        return min(weights.shape) >= 16
    return weights.ndim == 4 and weights.shape[1] > 3 and weights.shape[2] > 1


def _orthogonalize(gradient: Tensor) -> Tensor:
    """Return the Muon update (Jordan et al. 2024): `gradient` with near-equal singular values.

    The update is scaled to the magnitude of Adam's. PyTorch's implementation uses bfloat16, which on most
    CPUs takes longer than the network itself.
    """
    matrix = gradient.flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = (matrix.T if is_tall else matrix) / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return 0.2 * max(wide.shape) ** 0.5 * (wide.T if is_tall else wide).reshape(gradient.shape)
