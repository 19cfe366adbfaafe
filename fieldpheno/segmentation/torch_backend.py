"""Weight loading and batched inference in PyTorch.

On a GPU, inference uses half precision, and only the vegetation cells are copied back to the host.
"""

import threading
from collections import defaultdict

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fieldpheno.errors import DeviceError, ModelError
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.backend import Cells, build_vegetation_mask
from fieldpheno.segmentation.erfnet import PaperNetwork
from fieldpheno.segmentation.model import MODEL_SPEC_FILE, WEIGHTS_FILE, Model
from fieldpheno.segmentation.network import Network, TwoScaleNetwork
from fieldpheno.segmentation.votes import CELL
from fieldpheno.tiling.tiles import CONTEXT_STRIDE, Tile

MAX_BATCH_PX = 32 * 1024 * 512

ARCHITECTURES: dict[str, type[Network]] = {"twoscale": TwoScaleNetwork, "erfnet": PaperNetwork}


def load_network(model: Model) -> Network:
    """Return the network of `model` with its weights loaded, in evaluation mode."""
    path = model.directory / WEIGHTS_FILE
    try:
        network = ARCHITECTURES[model.model_spec.architecture]()
        network.load_state_dict(load_file(path))
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise ModelError(
            f"{path} is damaged or does not match the architecture in {MODEL_SPEC_FILE}. "
            "Copy or train the model again."
        ) from error
    return network.eval()


class TorchBackend:
    """A `Backend` that batches tiles of equal shape and halves the batch when GPU memory runs out."""

    needs_equal_tiles = True

    def __init__(self, network: Network, device: str) -> None:
        self._device = torch.device(device)
        self._network = network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._max_batch_px = MAX_BATCH_PX
        # One thread uses the GPU at a time, while the others read or vectorize blocks.
        self._gpu_lock = threading.Lock()

    @torch.inference_mode()
    def run_coarse_pass(self, overview: np.ndarray) -> tuple[Tensor, np.ndarray]:
        pixels = self._upload_image(overview)
        with self._gpu_lock, self._enable_autocast():
            context, vegetation_logits = self._network.survey(pixels[None].permute(0, 3, 1, 2).float())
            self._check_finite(context, vegetation_logits)
            logits = vegetation_logits[0, 0].float().cpu().numpy()
        return context[0].permute(1, 2, 0), build_vegetation_mask(logits)

    @torch.inference_mode()
    def run_fine_pass(self, rgb: np.ndarray, context: Tensor, tiles: list[Tile]) -> list[Cells]:
        tiles_by_shape = defaultdict(list)
        for tile in tiles:
            tiles_by_shape[tile.padded.shape].append(tile)
        pixels, batch_cells = self._upload_image(rgb), []
        for pending in tiles_by_shape.values():
            while pending:
                batch = pending[: max(1, self._max_batch_px // pending[0].padded.area)]
                try:
                    with self._gpu_lock, self._enable_autocast():
                        batch_cells.append(self._run_batch(pixels, context, batch))
                    del pending[: len(batch)]
                except torch.OutOfMemoryError as error:
                    if len(batch) == 1:
                        raise DeviceError(
                            "The GPU is out of memory at a batch size of one tile. "
                            "Free GPU memory, or use --device cpu."
                        ) from error
                    self._max_batch_px = len(batch) // 2 * batch[0].padded.area
        return batch_cells

    def _run_batch(self, pixels: Tensor, context: Tensor, batch: list[Tile]) -> Cells:
        image_box = Box(0, 0, *pixels.shape[:2])

        def stack_tiles(image: Tensor, stride: int) -> Tensor:
            crops = [image[tile.padded.to_slices(image_box, stride)] for tile in batch]
            return torch.stack(crops).permute(0, 3, 1, 2)

        raw = self._network.detail(stack_tiles(pixels, 1).float(), stack_tiles(context, CONTEXT_STRIDE))
        self._check_finite(raw)
        raw = raw.permute(0, 2, 3, 1)
        is_core = torch.zeros(raw.shape[:3], dtype=torch.bool, device=self._device)
        for index, (core, padded) in enumerate(batch):
            is_core[index][core.to_slices(padded, CELL)] = True
        indices = torch.nonzero(is_core & (raw[..., heads.VEGETATION].amax(-1) > 0))
        origins = torch.tensor([(tile.padded.top, tile.padded.left) for tile in batch], device=self._device)
        rows, columns = (origins[indices[:, 0]] + CELL * indices[:, 1:]).T.int().contiguous().cpu().numpy()
        codes = (raw[indices.unbind(1)] * heads.CODES_PER_UNIT).round().clamp(-128, 127).to(torch.int8)
        return Cells(rows, columns, codes.cpu().numpy())

    @staticmethod
    def _check_finite(*outputs: Tensor) -> None:
        """Raise `DeviceError` for NaN or infinity in `outputs`, which would be read as bare soil."""
        if not all(output.isfinite().all() for output in outputs):
            raise DeviceError("The network's output is not finite. In training, lower the learning rate.")

    def _upload_image(self, image: np.ndarray) -> Tensor:
        """Copy `image` to the device through pinned memory, so that the copy does not stall the GPU."""
        pixels = torch.from_numpy(image)
        if self._device.type != "cuda":
            return pixels
        return pixels.pin_memory().to(self._device, non_blocking=True)

    def _enable_autocast(self) -> torch.autocast:
        """Return a context manager that selects half precision on a GPU."""
        return torch.autocast(self._device.type, torch.float16, enabled=self._device.type == "cuda")
