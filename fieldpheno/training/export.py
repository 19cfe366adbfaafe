"""Model export: PyTorch weights, and the coarse and fine stages as 8-bit ONNX graphs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from safetensors.torch import save
from torch import Tensor, nn
from torch.export import Dim

from fieldpheno.segmentation.backend import make_overview
from fieldpheno.segmentation.heads import CODES_PER_UNIT
from fieldpheno.segmentation.model import COARSE_FILE, FINE_FILE, WEIGHTS_FILE, ModelSpec
from fieldpheno.segmentation.network import FineNetwork, Network
from fieldpheno.segmentation.onnx_backend import to_input_batch
from fieldpheno.training.quantization import round_network_weights

Feed = dict[str, np.ndarray]


def export_model(
    network: Network, model_spec: ModelSpec, calibration_images: list[np.ndarray], directory: Path
) -> None:
    """Write the model files to `directory`. `calibration_images` set the ranges of the 8-bit activations."""
    network = network.cpu().eval()
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    (directory / WEIGHTS_FILE).write_bytes(save(weights))
    network = round_network_weights(network, calibration_images)
    coarse_stage, fine_stage = (
        _ChannelsLast(network.survey).eval(),
        _ChannelsLast(_ClampedOutput(network.detail)).eval(),
    )
    coarse_feeds, fine_feeds = [], []
    for rgb in calibration_images:
        overview = to_input_batch(make_overview(rgb))
        with torch.no_grad():
            context = coarse_stage(torch.from_numpy(overview))[0].contiguous()
        coarse_feeds.append({"overview": overview})
        fine_feeds.append({"rgb": to_input_batch(rgb), "context": context.numpy()})
    _export_quantized_stage(coarse_stage, coarse_feeds, directory / COARSE_FILE)
    _export_quantized_stage(fine_stage, fine_feeds, directory / FINE_FILE)
    if isinstance(network.detail, FineNetwork):
        for name in (COARSE_FILE, FINE_FILE):
            _remove_input_conversion(directory / name)
    model_spec.save(directory)


class _ChannelsLast(nn.Module):
    """Wrap `stage` with NHWC inputs and outputs, the layout of images and of the 8-bit convolutions."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, *images: Tensor) -> list[Tensor]:
        outputs = self.stage(*(image.float().permute(0, 3, 1, 2) for image in images))
        return [
            output.permute(0, 2, 3, 1) for output in (outputs if isinstance(outputs, tuple) else [outputs])
        ]


class _ClampedOutput(nn.Module):
    """Clamp the outputs to the range that votes store, so that all 8 bits resolve that range.

    Confident logits are up to ten times larger.
    """

    def __init__(self, detail: nn.Module) -> None:
        super().__init__()
        self.detail = detail

    def forward(self, rgb: Tensor, context: Tensor) -> Tensor:
        return self.detail(rgb, context).clamp(-128 / CODES_PER_UNIT, 127 / CODES_PER_UNIT)


class _CalibrationReader(CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _export_quantized_stage(stage: nn.Module, feeds: list[Feed], path: Path) -> None:
    inputs = tuple(torch.from_numpy(image) for image in feeds[0].values())
    dynamic_axes = tuple({1: Dim.AUTO, 2: Dim.AUTO} for _ in inputs)
    with _suppress_warnings(), TemporaryDirectory() as temporary_directory:
        program = torch.onnx.export(
            stage, inputs, input_names=list(feeds[0]), dynamic_shapes=(dynamic_axes,), verbose=False
        )
        assert program is not None
        graph = program.model_proto
        for node in graph.graph.node:
            # The metadata contains stack traces with local file paths.
            del node.metadata_props[:]
        onnx.save(graph, Path(temporary_directory) / "float.onnx")
        quantize_static(
            Path(temporary_directory) / "float.onnx",
            path,
            _CalibrationReader(feeds),
            per_channel=True,
            # Without VNNI, sums of products of full 8-bit weights overflow.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )


def _remove_input_conversion(path: Path) -> None:
    """Feed the uint8 image directly to the first convolution. Alpha is 255, so the input scale is 1."""
    model = onnx.load(path)
    nodes = model.graph.node
    consumers = {(name, node.op_type): node for node in nodes for name in node.input}
    cast = consumers[model.graph.input[0].name, "Cast"]
    transpose = consumers[cast.output[0], "Transpose"]
    quantize = consumers[transpose.output[0], "QuantizeLinear"]
    transpose.input[0], transpose.output[0] = cast.input[0], quantize.output[0]
    nodes.remove(cast)
    nodes.remove(quantize)
    onnx.save(model, path)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    # The quantizer logs to the root logger, which would install a handler and duplicate our messages.
    logging.root.addHandler(null_handler := logging.NullHandler())
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        logging.root.removeHandler(null_handler)
