"""Throughput baselines for a run, each measured on all cores in megapixels per second."""

import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import rasterio
import torch
from dask.system import cpu_count
from rasterio.windows import Window

from fieldpheno.segmentation.erfnet import Erfnet

_TILE_SHAPE = (1, 3, 512, 1024)
_TILE_MPX = _TILE_SHAPE[2] * _TILE_SHAPE[3] / 1e6


def measure_pytorch_throughput(repeats: int) -> float:
    """Measure the paper's ERFNet in eager PyTorch, without reading, overlap, clustering or writing."""
    torch.set_num_threads(cpu_count())
    network, tile = Erfnet().eval(), torch.rand(_TILE_SHAPE)
    with torch.inference_mode():
        return _TILE_MPX / _measure_median_seconds(lambda: network(tile), repeats)


def measure_openvino_throughput(directory: Path, repeats: int) -> float:
    """Measure the paper's ERFNet in OpenVINO, with the faster of the latency and throughput hints."""
    # OpenVINO's model converter sends telemetry on import.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    path, tile = directory / "erfnet.onnx", np.random.default_rng(0).random(_TILE_SHAPE, np.float32)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Erfnet().eval(), (torch.from_numpy(tile),), path, verbose=False)

    def measure_throughput(hint: str) -> float:
        queue = openvino.AsyncInferQueue(
            openvino.Core().compile_model(path, "CPU", {"PERFORMANCE_HINT": hint})
        )

        def fill_queue() -> None:
            for _ in range(len(queue)):
                queue.start_async(tile)
            queue.wait_all()

        return len(queue) * _TILE_MPX / _measure_median_seconds(fill_queue, repeats)

    return max(measure_throughput("LATENCY"), measure_throughput("THROUGHPUT"))


def measure_decode_throughput(path: Path) -> float:
    """Measure decoding of `path` with GDAL, each stored block once: an upper bound for a run."""

    def decode_strip(top: int) -> None:
        with rasterio.open(path) as file:
            file.read(window=Window(0, top, width, min(256, height - top)))

    with rasterio.open(path) as file:
        height, width = file.shape
    start = time.perf_counter()
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(decode_strip, range(0, height, 256)))
    return height * width / 1e6 / (time.perf_counter() - start)


def _measure_median_seconds(function: Callable[[], object], repeats: int) -> float:
    timestamps = []
    for _ in range(repeats + 1):  # The first call is a warm-up.
        function()
        timestamps.append(time.perf_counter())
    return median(np.diff(timestamps))
