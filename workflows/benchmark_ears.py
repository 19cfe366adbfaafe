"""Time `ears segment` on a simulated plant of 20,000 points and on one of 2 million.

python workflows/benchmark_ears.py
"""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import numpy as np
from benchmarking.command import time_command

from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.labeler import EarLabeler
from fieldpheno.ears.model import SHIPPED_MODEL_NAME, load_model
from fieldpheno.ears.segment import segment_cloud
from fieldpheno.ears.simulation.wheat import simulate_wheat

SEED = 3


def write_plant(path: Path, point_count: int) -> Path:
    """Write the same simulated plant with `point_count` points and colors, as photogrammetry produces."""
    rng, density = np.random.default_rng(0), point_count / 20_000
    while len(points := simulate_wheat(SEED, density)[0]) < point_count:
        density *= 1.1 * point_count / len(points)
    colors = {name: rng.integers(256, size=point_count, dtype=np.uint8) for name in ("red", "green", "blue")}
    write_ply(path, points[rng.permutation(len(points))[:point_count]].astype(np.float32), colors)
    return path


def time_segmentation(labeler: EarLabeler, cloud_path: Path) -> tuple[float, float, int]:
    """Return wall seconds, CPU seconds and the ear count, from reading the file to writing the result."""
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    ears = segment_cloud(labeler, cloud_path, cloud_path.with_name("result.ply"), "auto")[1]
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time, len(ears)


@click.command(help=__doc__)
def main() -> None:
    labeler = EarLabeler(load_model(SHIPPED_MODEL_NAME)[0], "cpu")
    click.echo("| Points | Ears | Model loaded, s | Model loaded, CPU s | Whole command, s | Peak MB |")
    click.echo("|---|---|---|---|---|---|")
    with TemporaryDirectory() as directory:
        for point_count, repeat_count in ((20_000, 5), (2_000_000, 1)):
            cloud_path = write_plant(Path(directory) / f"{point_count}.ply", point_count)
            runs = [time_segmentation(labeler, cloud_path) for _ in range(repeat_count)]
            seconds, cpu_seconds, ear_count = map(median, zip(*runs, strict=True))
            timing = time_command(
                "ears", "segment", cloud_path, "-o", cloud_path.with_suffix(""), "--device", "cpu"
            )
            cells = f"{seconds:.2f} | {cpu_seconds:.2f} | {timing.seconds:.1f} | {timing.peak_mb:.0f}"
            click.echo(f"| {point_count:,} | {ear_count} | {cells} |")


if __name__ == "__main__":
    main()
