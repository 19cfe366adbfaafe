"""The training loop shared by all networks. It imports no GIS library, Dask or pydantic."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fieldpheno.common.files import write_atomically
from fieldpheno.errors import ConfigError
from fieldpheno.training.optimizer import Optimizer, OptimizerMethod


def require_positive(**settings: float) -> None:
    """Raise `ConfigError` for the first of `settings` that is not above 0."""
    for name, value in settings.items():
        if value <= 0:
            raise ConfigError(f"{name} must be above 0, not {value}.")


def require_non_negative(**settings: float) -> None:
    """Raise `ConfigError` for the first of `settings` that is below 0."""
    for name, value in settings.items():
        if value < 0:
            raise ConfigError(f"{name} must be 0 or above, not {value}.")


@dataclass(frozen=True)
class OptimizerConfig:
    """The `schedule` settings common to all networks. The field names are YAML keys."""

    steps: int = 1000
    batch: int = 4
    optimiser: OptimizerMethod = "muon"
    learning_rate: float = 0.002
    decay_power: float = 0.9
    weight_decay: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, batch=self.batch, learning_rate=self.learning_rate)
        require_non_negative(seed=self.seed, weight_decay=self.weight_decay, decay_power=self.decay_power)

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`: a linear warmup, then a polynomial decay."""
        warmup_factor = min(1.0, (step + 1) / min(100, self.steps / 10))
        return self.learning_rate * warmup_factor * (1 - step / self.steps) ** self.decay_power


class BaseTrainer[NetworkT: nn.Module](ABC):
    def __init__(self, network: NetworkT, optimizer_config: OptimizerConfig, device: str) -> None:
        self._device = torch.device(device)
        self._network: NetworkT = network.to(self._device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._optimizer = Optimizer(self._network, optimizer_config.optimiser, optimizer_config.weight_decay)
        self.optimizer_config = optimizer_config
        self.averaged_network: NetworkT = copy.deepcopy(self._network).eval()
        """Exponential moving average of the weights, which is less noisy than the latest weights."""
        self.completed_step_count = 0
        self._averaged_values, self._latest_values = (
            [value for value in network.state_dict().values() if value.is_floating_point()]
            for network in (self.averaged_network, self._network)
        )

    @abstractmethod
    def compute_batch_losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the loss terms of the next batch. The term `total` is minimized."""

    def step(self) -> dict[str, Tensor]:
        """Run one optimization step, and return its loss terms."""
        rng = np.random.default_rng([self.optimizer_config.seed, self.completed_step_count])
        torch.manual_seed(int(rng.integers(2**31)))
        terms = self.compute_batch_losses(rng)
        self._optimizer.step(
            terms["total"], self.optimizer_config.compute_learning_rate(self.completed_step_count)
        )
        self.completed_step_count += 1
        self._update_average()
        return {name: value.detach() for name, value in terms.items()}

    def save(self, path: Path) -> None:
        parts = {
            "network": self._network.state_dict(),
            "averaged": self.averaged_network.state_dict(),
            "optimizer": self._optimizer.get_state_tensors(),
            "progress": {"steps": torch.tensor(self.completed_step_count)},
        }
        tensors = {
            f"{part}/{name}": value.contiguous() for part in parts for name, value in parts[part].items()
        }
        with write_atomically(path) as temporary_path:
            save_file(tensors, temporary_path)

    def restore(self, path: Path) -> None:
        tensors = load_file(path)

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            return {
                key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
            }

        self._network.load_state_dict(select_tensors("network/"))
        self.averaged_network.load_state_dict(select_tensors("averaged/"))
        self._optimizer.restore(select_tensors("optimizer/"))
        self.completed_step_count = int(tensors["progress/steps"])

    def _use_half_precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=_has_bfloat16(self._device))

    def _update_average(self) -> None:
        update = get_ema_multi_avg_fn(
            min(0.997, self.completed_step_count / (self.completed_step_count + 20))
        )
        update(self._averaged_values, self._latest_values, None)


def _has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
