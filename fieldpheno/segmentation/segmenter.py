"""Segmentation of a block: the coarse pass runs on all pixels, the fine pass only on vegetation."""

import threading
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from fieldpheno.common.device import GpuGuard
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.backend import Backend, make_overview
from fieldpheno.segmentation.model import Model, ModelSpec
from fieldpheno.segmentation.votes import VOTE, build_votes
from fieldpheno.tiling.tiles import (
    CONTEXT_STRIDE,
    STRIDE,
    Tile,
    Tiling,
    add_receptive_margin,
    trim_to_vegetation,
)

CONTEXT_PX = 256
"""The margin read around a block. It exceeds the coarse receptive radius, so blocks do not affect results."""

_load_lock = threading.Lock()


@dataclass(frozen=True)
class Segmenter:
    backend: Backend
    model_spec: ModelSpec
    tiling: Tiling

    def segment(self, rgb: np.ndarray, valid_mask: np.ndarray | None, window: Box, core: Box) -> np.ndarray:
        """Return the votes of `core`. `rgb` and `valid_mask` cover `window`: the core and its margin."""
        if valid_mask is not None:
            left, top, width, height = cv2.boundingRect(valid_mask[core.to_slices(window)].view(np.uint8))
            core = _translate(Box(top, left, top + height, left + width), core.top, core.left)
        if not core.area:
            return np.zeros(0, VOTE)
        # From here on, only the valid part of the core and its margin are processed.
        crop = core.align_to(STRIDE).expand(CONTEXT_PX) & window
        rgb = rgb[crop.to_slices(window)]
        if valid_mask is not None:
            valid_mask = np.ascontiguousarray(valid_mask[crop.to_slices(window)])
            rgb = cv2.copyTo(rgb, valid_mask.view(np.uint8))  # Nodata is black, as in training.
        rgb = np.ascontiguousarray(rgb)

        pixels = _pad_to_stride(rgb)
        context, vegetation_mask = self.backend.run_coarse_pass(make_overview(pixels))
        local_core = _translate(core, -crop.top, -crop.left).align_to(CONTEXT_STRIDE)
        tiles = self._select_tiles(local_core, vegetation_mask, Box.from_image(pixels))
        tile_cells = self.backend.run_fine_pass(pixels, context, tiles) if tiles else []
        return build_votes(tile_cells, vegetation_mask, rgb, valid_mask, crop)

    def _select_tiles(self, core: Box, vegetation_mask: np.ndarray, image_box: Box) -> list[Tile]:
        """Return tiles that cover the vegetation in `core`."""
        radius_px, tiles = self.model_spec.sight_px, []
        for box in core.split(self.tiling.core):
            if not self.backend.needs_equal_tiles:
                trimmed_boxes = trim_to_vegetation(box, vegetation_mask, radius_px)
            else:
                has_vegetation = vegetation_mask[box.to_slices(image_box, CONTEXT_STRIDE)].any()
                trimmed_boxes = [box] if has_vegetation else []
            limit = box.expand(self.tiling.margin) & image_box
            tiles += [Tile(part, add_receptive_margin(part, radius_px) & limit) for part in trimmed_boxes]
        return tiles


def load_segmenter(model: Model, device: str, tiling: Tiling) -> Segmenter:
    """Return a segmenter for `model` on `device`: `auto`, `cpu` or `cuda`.

    All threads of a process share one loaded network.
    """
    with _load_lock:
        cpu_backend = _load_backend(model, model.digest)
        guard, gpu_backend = _load_gpu_backend(model, model.digest, device)
    if gpu_backend is None:
        return Segmenter(cpu_backend, model.model_spec, tiling)
    from fieldpheno.segmentation.gpu_segmenter import GpuSegmenter

    return GpuSegmenter(cpu_backend, model.model_spec, tiling, gpu_backend, guard)


@lru_cache(maxsize=4)
def _load_backend(model: Model, digest: str) -> Backend:
    """Load the CPU backend. `digest` is in the cache key because a model can be retrained."""
    from fieldpheno.segmentation.onnx_backend import OnnxBackend

    return OnnxBackend(model)


@lru_cache(maxsize=4)
def _load_gpu_backend(model: Model, digest: str, device: str) -> tuple[GpuGuard, Backend | None]:
    """Return the guard for `device`, and the GPU backend if `device` selects a GPU that can load it."""
    guard = GpuGuard(device)
    if guard.is_enabled:
        with guard.catch_failures():
            from fieldpheno.segmentation.torch_backend import TorchBackend, load_network

            return guard, TorchBackend(load_network(model), "cuda")
    return guard, None


def _translate(box: Box, row_offset: int, column_offset: int) -> Box:
    return Box(
        box.top + row_offset, box.left + column_offset, box.bottom + row_offset, box.right + column_offset
    )


def _pad_to_stride(rgb: np.ndarray) -> np.ndarray:
    bottom_padding, right_padding = (-size_px % STRIDE for size_px in rgb.shape[:2])
    if bottom_padding or right_padding:
        return cv2.copyMakeBorder(rgb, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT)
    return rgb
