"""Layout and decoding of the network's output channels.

The decoders accept NumPy arrays and PyTorch tensors: `xp` is the module `numpy` or `torch`.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

from numba.extending import register_jitable

from fieldpheno.segmentation.model import ModelSpec

VEGETATION = slice(0, 4)
"""One logit per pixel of the cell."""
WEED = 4
LEAF = slice(5, 11)
PLANT = slice(11, 17)
CHANNELS = 17

# Indices within LEAF and PLANT:
OFFSET = slice(0, 2)
SHAPE = slice(2, 5)
SEED = 5

CODES_PER_UNIT = 24
"""The int8 quantization scale of every channel. It covers raw values up to 5.3, or offsets up to 800 px."""
OFFSET_UNIT_PX = 8.0
LEAF_SIGMA_PX = 5.0
PLANT_SIGMA_PX = 16.0


class Precision(NamedTuple):
    """An inverse covariance matrix."""

    yy: Any
    xy: Any
    xx: Any


def decode_offsets(xp: ModuleType, raw: Any, model_spec: ModelSpec) -> Any:
    """Return offsets in pixels. The sinh gives small and large plants the same relative precision."""
    bound = math.asinh(model_spec.reach_px / OFFSET_UNIT_PX) if model_spec.offsets else 0.0
    return OFFSET_UNIT_PX * xp.sinh(xp.clip(raw, -bound, bound))


def decode_precision(xp: ModuleType, shape: Any, typical_sigma_px: float, model_spec: ModelSpec) -> Precision:
    """Return the inverse covariance from `shape`: two log standard deviations and an angle."""
    inverse_variances = decode_inverse_variance(xp, shape[..., :2], typical_sigma_px, model_spec)
    angle = decode_angle(shape[..., 2], model_spec)
    return rotate_precision(
        inverse_variances[..., 0], inverse_variances[..., 1], xp.cos(angle), xp.sin(angle)
    )


def decode_inverse_variance(xp: ModuleType, raw: Any, typical_sigma_px: float, model_spec: ModelSpec) -> Any:
    """Return the inverse variance along one axis from `raw`, the log of sigma / `typical_sigma_px`."""
    log_sigma = xp.clip(raw + math.log(typical_sigma_px), math.log(0.5), math.log(model_spec.reach_px / 3))
    return xp.exp(-2 * log_sigma)


def decode_angle(raw: Any, model_spec: ModelSpec) -> Any:
    """Return the rotation of the Gaussian in radians, or 0 for a model with diagonal covariance."""
    return raw * (math.pi / 2 if model_spec.full_covariance else 0.0)


@register_jitable
def rotate_precision(inverse_variance_1: Any, inverse_variance_2: Any, cos: Any, sin: Any) -> Precision:
    """Return the diagonal matrix of the two inverse variances, rotated by the angle of `cos` and `sin`."""
    return Precision(
        inverse_variance_1 * cos**2 + inverse_variance_2 * sin**2,
        (inverse_variance_1 - inverse_variance_2) * cos * sin,
        inverse_variance_1 * sin**2 + inverse_variance_2 * cos**2,
    )
