"""Numba decorators. Their options are uniform, because Numba compiles its own library once per option set."""

from collections.abc import Callable
from typing import Any

from numba import njit, version_info
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_MAX_VERIFIED_VERSION = (0, 68)
"""The latest Numba with which `_FastLoadingCache` is known to work. Later ones use their own cache."""


class _FastLoadingCache(FunctionCache):
    """Loads machine code without importing the compiler's library and SciPy, which takes 0.3 s."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def jit_kernel[Function: Callable](function: Function) -> Function:
    """Compile and cache a function that Python calls."""
    return _create_kernel(function, fastmath=False)


def jit_fastmath_kernel[Function: Callable](function: Function) -> Function:
    """Like `jit_kernel`, but floating-point operations may be reordered."""
    return _create_kernel(function, fastmath=True)


def jit_helper[Function: Callable](function: Function) -> Function:
    """Let kernels call `function`, which is compiled and cached only as a part of them."""
    return register_jitable(**_OPTIONS)(function)


def jit_inline[Function: Callable](function: Function) -> Function:
    """Like `jit_helper`, for an inner loop. It cannot allocate, and so counts no references to its arrays."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def _create_kernel[Function: Callable](function: Function, fastmath: bool) -> Function:
    is_verified = version_info.short <= _MAX_VERIFIED_VERSION
    kernel: Any = njit(cache=not is_verified, fastmath=fastmath, **_OPTIONS)(function)
    if is_verified:
        kernel._cache = _FastLoadingCache(function)
    return kernel
