"""Selection of the CPU or a GPU. The driver is queried first, since importing PyTorch takes seconds."""

import ctypes
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

from fieldpheno.common.extras import format_install_command, has_extra
from fieldpheno.errors import ConfigError, DeviceError

logger = logging.getLogger(__name__)


@cache
def count_gpus() -> int:
    """Return the number of NVIDIA GPUs that this process may use."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    has_failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if has_failed else count.value


def choose_device(requested_device: str) -> Literal["cpu", "cuda"]:
    """Resolve `auto`, `cpu` or `cuda`. If the GPU is unusable, `auto` warns and `cuda` raises."""
    if requested_device not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"There is no device {requested_device}. Use auto, cpu or cuda.")
    if requested_device == "cpu" or (requested_device == "auto" and not count_gpus()):
        return "cpu"
    if not count_gpus():
        raise DeviceError("No NVIDIA GPU was found. Install its driver, or use --device cpu.")
    cause = _find_cuda_error()
    if cause is None:
        return "cuda"
    if requested_device == "cuda":
        raise DeviceError(f"There is an NVIDIA GPU, but {cause}")
    _warn_once(f"Using the CPU: there is an NVIDIA GPU, but {cause}")
    return "cpu"


class GpuGuard:
    """The state of the GPU for one network, shared by the threads that use it."""

    def __init__(self, requested_device: str) -> None:
        self.is_enabled = choose_device(requested_device) == "cuda"
        self.is_verified = False
        """Whether a result that contains plants has matched the CPU's. The caller sets it."""
        self._is_required = requested_device == "cuda"
        self._lock = threading.Lock()

    @contextmanager
    def catch_failures(self) -> Iterator[None]:
        """Handle an exception in the block as a GPU failure.

        For `cuda`, raise `DeviceError`. For `auto`, warn, disable the GPU, and continue after the block.
        """
        try:
            yield
        # Drivers, cuDNN and PyTorch raise many exception types, and a CUDA context does not recover.
        except Exception as error:
            if self._is_required:
                raise DeviceError(f"The GPU failed ({_summarize_error(error)}). Use --device cpu.") from error
            with self._lock:
                if self.is_enabled:
                    logger.warning("The GPU failed (%s). Continuing on the CPU.", _summarize_error(error))
                self.is_enabled = False


def _find_cuda_error() -> str | None:
    if not has_extra("gpu"):
        return f"PyTorch is not installed. Install it with: {format_install_command('gpu')}"
    install_hint = "Install a CUDA build that supports it from https://pytorch.org/get-started"
    try:
        import torch

        if not torch.cuda.is_available():
            return f"this PyTorch build cannot use it. {install_hint}"
        # `is_available` only counts devices: the build may lack kernels for this one.
        ones = torch.ones(1, 1, 3, 3, device="cuda")
        torch.nn.functional.conv2d(ones, ones).item()
    except Exception as error:
        return f"PyTorch fails on it ({_summarize_error(error)}). {install_hint}"
    return None


def _summarize_error(error: Exception) -> str:
    """Return the first sentence of `error`. CUDA errors continue with debugging instructions."""
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
