"""CPU inference in ONNX Runtime. Each call uses one thread, so that workers do not compete for cores."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from fieldpheno.common.jit import jit_kernel
from fieldpheno.errors import ModelError
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.backend import Cells, build_vegetation_mask
from fieldpheno.segmentation.heads import CHANNELS, CODES_PER_UNIT
from fieldpheno.segmentation.model import COARSE_FILE, FINE_FILE, Model
from fieldpheno.segmentation.votes import CELL
from fieldpheno.tiling.tiles import CONTEXT_STRIDE, Tile


class OnnxBackend:
    """A `Backend` that runs one tile at a time."""

    needs_equal_tiles = False

    def __init__(self, model: Model) -> None:
        onnxruntime.disable_telemetry_events()
        self._coarse_session = _create_session(model.directory / COARSE_FILE)
        self._fine_session = _create_session(model.directory / FINE_FILE)

    def run_coarse_pass(self, overview: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        context, vegetation_logits = self._coarse_session.run(None, {"overview": to_input_batch(overview)})
        return context[0], build_vegetation_mask(vegetation_logits[0, :, :, 0])

    def run_fine_pass(self, rgb: np.ndarray, context: np.ndarray, tiles: list[Tile]) -> list[Cells]:
        image_box, tile_cells = Box.from_image(rgb), []
        for core, padded in tiles:
            inputs = {
                "rgb": to_input_batch(rgb[padded.to_slices(image_box)]),
                "context": np.ascontiguousarray(context[padded.to_slices(image_box, CONTEXT_STRIDE)])[None],
            }
            raw = self._fine_session.run(None, inputs)[0][0]
            rows, columns = core.to_slices(padded, CELL)
            cells = _extract_cells(raw, rows.start, columns.start, *core.shape, core.top, core.left)
            tile_cells.append(Cells(*cells))
        return tile_cells


def to_input_batch(rgb: np.ndarray) -> np.ndarray:
    """Return `rgb` as a batch of one RGBA image: 8-bit convolutions are faster on 4 channels than on 3."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)[None]


def _create_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # A memory pattern is cached per input size, and nearly every tile has a different size.
    options.enable_mem_pattern = False
    # The arena never releases the peak memory of concurrent coarse passes.
    options.enable_cpu_mem_arena = False
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        raise ModelError(
            f"{path} cannot be loaded as an ONNX model. Copy or train the model again."
        ) from error


@jit_kernel
def _extract_cells(
    raw: np.ndarray, first_row: int, first_column: int, height_px: int, width_px: int, top: int, left: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and quantized channels of the vegetation cells in a window of `raw`.

    The window starts at cell (`first_row`, `first_column`), whose pixel position is (`top`, `left`).
    """
    max_count, count = height_px * width_px // CELL**2, 0
    rows, columns = np.empty(max_count, np.int32), np.empty(max_count, np.int32)
    codes = np.empty((max_count, CHANNELS), np.int8)
    for row in range(height_px // CELL):
        for column in range(width_px // CELL):
            cell = raw[first_row + row, first_column + column]
            if max(cell[0], cell[1], cell[2], cell[3]) > 0:
                rows[count], columns[count] = top + CELL * row, left + CELL * column
                for channel in range(CHANNELS):
                    code = np.rint(cell[channel] * np.float32(CODES_PER_UNIT))
                    codes[count, channel] = min(max(code, np.float32(-128)), np.float32(127))
                count += 1
    return rows[:count], columns[:count], codes[:count]
