"""Segmentation on a GPU, verified against the CPU, which takes over if the GPU fails."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from fieldpheno.common.device import GpuGuard
from fieldpheno.errors import DeviceError
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.backend import Backend
from fieldpheno.segmentation.segmenter import Segmenter
from fieldpheno.tiling.tiles import STRIDE

_SAMPLE_RADIUS_PX = 96
_SAMPLE_STEP_PX = 8
_MIN_VERIFIED_VOTE_COUNT = 1000
"""A block with fewer votes says too little about the GPU, so the next one is compared in full as well."""

# The tolerances cover the rounding error of the CPU's 8-bit graphs, on imagery unlike the training data too.
_MAX_UNMATCHED_FRACTION = 0.2
_NEGLIGIBLE_VOTE_COUNT = 30
_MAX_MEAN_CODE_ERROR = 4
_MAX_CHANNEL_CODE_ERROR = 16


@dataclass(frozen=True)
class GpuSegmenter(Segmenter):
    """A segmenter that prefers `gpu_backend` to `backend`, the CPU's.

    Blocks are computed on both until one with vegetation has matched. After that, a sample of each block is.
    """

    gpu_backend: Backend
    guard: GpuGuard

    def segment(self, rgb: np.ndarray, valid_mask: np.ndarray | None, window: Box, core: Box) -> np.ndarray:
        if self.guard.is_enabled:
            with self.guard.catch_failures():
                gpu_segmenter = Segmenter(self.gpu_backend, self.model_spec, self.tiling)
                votes = gpu_segmenter.segment(rgb, valid_mask, window, core)
                self._verify_votes(votes, rgb, valid_mask, window, core)
                return votes
        return super().segment(rgb, valid_mask, window, core)

    def _verify_votes(
        self, votes: np.ndarray, rgb: np.ndarray, valid_mask: np.ndarray | None, window: Box, core: Box
    ) -> None:
        """Raise `DeviceError` unless `votes`, the GPU's result for `core`, match the CPU's."""
        if self.guard.is_verified:
            sample = _choose_sample(rgb[core.to_slices(window)], core)
            sample_votes = votes[sample.contains(votes["row"], votes["column"])]
            if _are_votes_close(sample_votes, super().segment(rgb, valid_mask, window, sample)):
                return
        # One borderline plant can dominate a sample, so only the whole block can reject the GPU.
        if not _are_votes_close(votes, super().segment(rgb, valid_mask, window, core)):
            raise DeviceError("its result differs from the CPU's")
        if len(votes) >= _MIN_VERIFIED_VOTE_COUNT:
            self.guard.is_verified = True


def _choose_sample(rgb: np.ndarray, core: Box) -> Box:
    """Return the greenest small box of `core`, whose pixels are `rgb`. The GPU has no influence on it."""
    excess_green = rgb[::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX] @ np.array([-1, 2, -1], np.float32)
    mean_green = cv2.blur(excess_green.clip(min=0), (2 * _SAMPLE_RADIUS_PX // _SAMPLE_STEP_PX,) * 2)
    x, y = cv2.minMaxLoc(mean_green)[3]
    row, column = core.top + y * _SAMPLE_STEP_PX, core.left + x * _SAMPLE_STEP_PX
    return Box(row, column, row, column).expand(_SAMPLE_RADIUS_PX).align_to(STRIDE) & core


def _are_votes_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two sets of votes cover nearly the same cells, with nearly the same channels."""
    keys = (votes["row"].astype(np.int64) << 32 | votes["column"] for votes in (actual, expected))
    _, actual_indices, expected_indices = np.intersect1d(*keys, return_indices=True)
    matched_count = len(actual_indices)
    union_count = len(actual) + len(expected) - matched_count
    if union_count - matched_count > _MAX_UNMATCHED_FRACTION * union_count + _NEGLIGIBLE_VOTE_COUNT:
        return False
    if matched_count <= _NEGLIGIBLE_VOTE_COUNT:
        return True
    actual_codes, expected_codes = (
        structured_to_unstructured(votes[["leaf", "plant", "weed_logit"]], np.int16)
        for votes in (actual[actual_indices], expected[expected_indices])
    )
    channel_errors = np.abs(actual_codes - expected_codes).mean(axis=0)
    return bool(
        channel_errors.mean() <= _MAX_MEAN_CODE_ERROR and channel_errors.max() <= _MAX_CHANNEL_CODE_ERROR
    )
