"""GPU failures, injected into a PyTorch backend that runs on the CPU."""

import numpy as np
import pytest
import torch

from fieldpheno.common import device
from fieldpheno.errors import ConfigError, DeviceError
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation import heads, segmenter, torch_backend
from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.segmenter import load_segmenter
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.tiling.tiles import Tiling

BOX = Box(0, 0, 320, 448)


def raise_cuda_error(*_arguments, **_options):
    raise RuntimeError("CUDA error: unspecified launch failure\nCompile with TORCH_USE_CUDA_DSA")


def raise_out_of_memory(_outputs):
    raise torch.OutOfMemoryError


def negate_leaf_channels(outputs):
    outputs[:, heads.LEAF] *= -1
    return outputs


FAULTS = {
    "exception": ("detail", raise_cuda_error, "unspecified launch failure"),
    "out of memory": ("detail", raise_out_of_memory, "out of memory"),
    "NaN votes": ("detail", lambda outputs: outputs * torch.nan, "not finite"),
    "NaN mask": ("survey", lambda outputs: (outputs[0], outputs[1] * torch.nan), "not finite"),
    "no vegetation": ("detail", torch.zeros_like, "differs"),
    "wrong channels": ("detail", negate_leaf_channels, "differs"),
}


@pytest.fixture(scope="module")
def segment_image():
    rgb = render_field(make_demo_field(1, size_mm=160), BOX, 1.0).rgb
    return lambda name: load_segmenter(find_model("beet"), name, Tiling()).segment(rgb, None, BOX, BOX)


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    monkeypatch.setattr(device, "count_gpus", lambda: 1)
    yield
    segmenter._load_gpu_backend.cache_clear()
    device._warn_once.cache_clear()


@pytest.fixture
def gpu_network(monkeypatch):
    """Return the network that `load_segmenter` uses as its GPU."""
    network = torch_backend.load_network(find_model("beet"))
    backend = torch_backend.TorchBackend(network, "cpu")
    monkeypatch.setattr(device, "_find_cuda_error", lambda: None)
    monkeypatch.setattr(torch_backend, "TorchBackend", lambda *_: backend)
    segmenter._load_gpu_backend.cache_clear()
    return network


@pytest.mark.parametrize("is_mid_run", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_failure_yields_the_cpu_result_and_one_warning(segment_image, gpu_network, caplog, fault, is_mid_run):
    expected, (stage, corrupt_outputs, cause) = segment_image("cpu"), FAULTS[fault]
    if is_mid_run:
        gpu_votes = segment_image("auto")
        assert len(gpu_votes) == pytest.approx(len(expected), rel=0.05)
        assert not np.array_equal(gpu_votes, expected)
        assert load_segmenter(find_model("beet"), "auto", Tiling()).guard.is_verified
        assert not caplog.messages
    getattr(gpu_network, stage).register_forward_hook(lambda _, __, outputs: corrupt_outputs(outputs))
    for _ in range(2):
        assert np.array_equal(segment_image("auto"), expected)
    (message,) = caplog.messages
    assert cause in message
    assert message.endswith("). Continuing on the CPU.")


def test_failure_of_a_required_gpu_is_an_error(segment_image, gpu_network):
    gpu_network.detail.register_forward_hook(raise_cuda_error)
    with pytest.raises(DeviceError, match=r"\(CUDA error: unspecified launch failure\)\. Use --device cpu"):
        segment_image("cuda")


def test_failure_on_load_yields_the_cpu_result(segment_image, gpu_network, monkeypatch, caplog):
    monkeypatch.setattr(torch_backend, "TorchBackend", raise_cuda_error)
    assert np.array_equal(segment_image("auto"), segment_image("cpu"))
    assert "launch failure" in caplog.text


@pytest.mark.parametrize(("is_available", "cause"), [(False, "CUDA build"), (True, "launch failure")])
def test_gpu_that_pytorch_cannot_use_is_not_selected(monkeypatch, caplog, is_available, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    assert device.choose_device("auto") == device.choose_device("auto") == "cpu"
    (message,) = caplog.messages
    assert cause in message
    with pytest.raises(DeviceError, match=cause):
        device.choose_device("cuda")


def test_unknown_device_is_rejected():
    with pytest.raises(ConfigError, match="Use auto, cpu or cuda"):
        device.choose_device("gpu")
