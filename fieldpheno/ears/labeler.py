"""Labeling of clouds on the requested device. A GPU is verified against the CPU, which is its fallback."""

import copy

import numpy as np

from fieldpheno.common.device import GpuGuard
from fieldpheno.ears.inference import PointLabels, label_points
from fieldpheno.ears.networks.base import EarNetwork
from fieldpheno.ears.voxels import Voxels
from fieldpheno.errors import DeviceError

_MAX_MISMATCH_FRACTION = 0.25
"""Of the ear points. Each device draws its own dropout masks, so the labels are never identical."""
_NEGLIGIBLE_FRACTION = 0.02
"""Of all points."""


class EarLabeler:
    def __init__(self, network: EarNetwork, device: str) -> None:
        self._cpu_network, self._guard = network, GpuGuard(device)
        if self._guard.is_enabled:
            with self._guard.catch_failures():
                self._gpu_network = copy.deepcopy(network).cuda()

    def label_voxels(self, voxels: Voxels) -> PointLabels:
        if self._guard.is_enabled:
            with self._guard.catch_failures():
                labels = label_points(self._gpu_network, voxels)
                self._verify_labels(labels, voxels)
                return labels
        return label_points(self._cpu_network, voxels)

    def _verify_labels(self, labels: PointLabels, voxels: Voxels) -> None:
        """Raise `DeviceError` if the GPU's `labels` are not finite, or differ from the CPU's.

        Once a cloud with ears has matched, only clouds without ears are compared.
        """
        if not np.isfinite(labels.uncertainty).all():
            raise DeviceError("its result is not finite")
        actual = labels.ear_ids > 0
        if self._guard.is_verified and actual.any():
            return
        expected = label_points(self._cpu_network, voxels).ear_ids > 0
        if np.mean(actual != expected) > _MAX_MISMATCH_FRACTION * expected.mean() + _NEGLIGIBLE_FRACTION:
            raise DeviceError("its result differs from the CPU's")
        if expected.mean() > 2 * _NEGLIGIBLE_FRACTION:
            self._guard.is_verified = True
