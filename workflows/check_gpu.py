"""Check that CUDA and CPU predictions agree, and time CUDA from pixels in host memory to instances.

    python workflows/check_gpu.py

It needs no GIS library, Dask or pydantic.
"""

import cProfile
import os
import pstats
import time
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np
import torch

from fieldpheno.clustering.cluster import cluster_votes
from fieldpheno.common.device import choose_device
from fieldpheno.evaluation.inference import label_image
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.segmenter import CONTEXT_PX, Segmenter, load_segmenter
from fieldpheno.segmentation.torch_backend import TorchBackend, load_network
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.tiling.blocks import MAX_BLOCK_SIZE
from fieldpheno.tiling.tiles import Tiling

STAGE_FUNCTIONS = ("make_overview", "run_coarse_pass", "run_fine_pass", "build_votes", "cluster_votes")
MIN_PANOPTIC_QUALITY = 0.9
WINDOW = Box(0, 0, MAX_BLOCK_SIZE.height + 2 * CONTEXT_PX, MAX_BLOCK_SIZE.width + 2 * CONTEXT_PX)
CORE = WINDOW.expand(-CONTEXT_PX)
MEMORY_LIMIT_BYTES = 600 * 2**20
"""Too small for a full batch, which exercises the out-of-memory fallback."""


def time_stages(segmenter: Segmenter, rgb: np.ndarray) -> str:
    """Return the time of each stage for the block `rgb`. Both passes end by copying to the host."""
    with cProfile.Profile() as profile:
        cluster_votes(segmenter.segment(rgb, None, WINDOW, CORE), segmenter.model_spec)
    functions = pstats.Stats(profile).get_stats_profile().func_profiles
    return ", ".join(f"{name} {1000 * functions[name].cumtime:.0f}" for name in STAGE_FUNCTIONS)


@click.command(help=__doc__)
@click.option("--device", default="cuda", help="With cpu, the same batches run without a GPU.")
@click.option("--blocks", default=256, help="The number of 14 Mpx blocks to time.")
def main(device: str, blocks: int) -> None:
    model = find_model("beet")
    segmenter = Segmenter(
        TorchBackend(load_network(model), choose_device(device)), model.model_spec, Tiling()
    )
    rgb = render_field(
        make_demo_field(size_mm=115), Box(0, 0, WINDOW.height // 2, WINDOW.width // 2), 1.0
    ).rgb
    predicted, _ = label_image(segmenter, rgb)
    expected, _ = label_image(load_segmenter(model, "cpu", Tiling()), rgb)
    plant_pq, leaf_pq = (
        compute_panoptic_quality([Overlaps.from_labels(*pair)]) or 0
        for pair in ((expected.plants, predicted.plants), (expected.leaves, predicted.leaves))
    )
    click.echo(f"Against ONNX Runtime: plant PQ {plant_pq:.3f}, leaf PQ {leaf_pq:.3f}")

    rgb, worker_count = np.tile(rgb, (2, 2, 1)), os.cpu_count() or 1

    def count_plants(_: int) -> int:
        return len(cluster_votes(segmenter.segment(rgb, None, WINDOW, CORE), model.model_spec).plant_scores)

    with ThreadPoolExecutor(worker_count) as pool:
        plant_count, *_ = pool.map(count_plants, range(worker_count))
        start_time = time.perf_counter()
        list(pool.map(count_plants, range(blocks)))
        throughput = blocks * CORE.area / 1e6 / (time.perf_counter() - start_time)
    cover = np.mean(predicted.class_map > 0)
    click.echo(f"{throughput:.0f} Mpx/s on {device}, {worker_count} threads, {cover:.1%} cover")

    click.echo(f"One block on one thread, in ms: {time_stages(segmenter, rgb)}")

    if device == "cuda":
        click.echo(f"{torch.cuda.get_device_name()}: {torch.cuda.max_memory_allocated() >> 20} MB peak")
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(MEMORY_LIMIT_BYTES / torch.cuda.mem_get_info()[1])
        click.echo(
            f"{plant_count} plants in a block, and {count_plants(0)} with only {MEMORY_LIMIT_BYTES >> 20} MB"
        )
    if min(plant_pq, leaf_pq) < MIN_PANOPTIC_QUALITY:
        raise click.ClickException(
            f"The backends disagree: panoptic quality is below {MIN_PANOPTIC_QUALITY}."
        )


if __name__ == "__main__":
    main()
