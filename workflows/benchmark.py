"""Benchmark `fieldpheno run` against the paper's network in PyTorch and OpenVINO, and against decoding.

    pip install -e ".[benchmark]"
    python workflows/benchmark.py

Tables go to stdout as Markdown. Real pixels come from FIELDPHENO_DATA; if it is unset, all are simulated.
"""

import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import geopandas
import shapely
from benchmarking import baselines
from benchmarking.command import Timing, compute_cover_pct, count_megapixels, time_command, time_run
from benchmarking.fields import (
    CRS,
    PATCH_SIZE_PX,
    TRANSFORM,
    write_coarse_mosaic,
    write_hectare_vrt,
    write_mosaic,
)
from dask.system import cpu_count

from fieldpheno.geometry.box import Box, Size

DATA_DIRECTORY = Path(os.environ["FIELDPHENO_DATA"]) if "FIELDPHENO_DATA" in os.environ else None
DEFAULT_CONTENT = "real sparse" if DATA_DIRECTORY else "simulated sparse"
FIELDS = [
    (DEFAULT_CONTENT, "Deflate tiles"),
    (DEFAULT_CONTENT, "JPEG tiles"),
    (DEFAULT_CONTENT, "LZW strips"),
    (DEFAULT_CONTENT.replace("sparse", "dense"), "Deflate tiles"),
]


def print_table_header(title: str, *columns: str) -> None:
    click.echo(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    def format_cell(cell: object) -> str:
        return (f"{cell:.3g}" if cell < 100 else f"{cell:,.0f}") if isinstance(cell, float) else str(cell)

    click.echo(f"| {' | '.join(map(format_cell, cells))} |")


def time_median_run(repeats: int, ortho: Path, *options: object) -> Timing:
    timings = sorted((time_run(ortho, *options) for _ in range(repeats)), key=lambda timing: timing.seconds)
    return timings[repeats // 2]


def time_first_run(ortho: Path) -> float:
    """Time a run with an empty JIT cache, as after installation."""
    with TemporaryDirectory() as directory, patch.dict(os.environ, NUMBA_CACHE_DIR=directory):
        return time_run(ortho).seconds


def benchmark_startup(directory: Path, patch_count: int, repeats: int) -> None:
    tile = write_mosaic(directory, DEFAULT_CONTENT, "Deflate tiles", Size(1, 1), DATA_DIRECTORY)
    print_table_header(f"From a cold process, median of {repeats}", "Command", "s")
    print_row("--help", median(time_command("--help").seconds for _ in range(repeats)))
    print_row(f"run on {PATCH_SIZE_PX} × {PATCH_SIZE_PX} px", time_median_run(repeats, tile).seconds)
    print_row("the first run after installation", median(time_first_run(tile) for _ in range(repeats)))


def benchmark_speed(directory: Path, patch_count: int, repeats: int) -> None:
    orthos = {
        field: write_mosaic(directory, *field, Size(patch_count, patch_count), DATA_DIRECTORY)
        for field in FIELDS
    }
    pytorch_throughput = baselines.measure_pytorch_throughput(3 * repeats)
    openvino_throughput = baselines.measure_openvino_throughput(directory, 3 * repeats)
    print_table_header(f"The paper's network alone, on {cpu_count()} cores", "Runtime", "Mpx/s")
    print_row("eager PyTorch", pytorch_throughput)
    print_row("OpenVINO", openvino_throughput)
    title = f"End to end on {(patch_count * PATCH_SIZE_PX) ** 2 / 1e6:.0f} Mpx, median of {repeats}"
    print_table_header(
        title, "Pixels", "File", "Cover %", "s", "Mpx/s", "× PyTorch", "× OpenVINO", "Decoding Mpx/s", "MB"
    )
    stage_seconds = {}
    for field, ortho in orthos.items():
        timing = time_median_run(repeats, ortho)
        throughput, stage_seconds[field] = count_megapixels(ortho) / timing.seconds, timing.stage_seconds
        ratios = throughput / pytorch_throughput, throughput / openvino_throughput
        print_row(
            *field,
            compute_cover_pct(ortho),
            timing.seconds,
            throughput,
            *ratios,
            baselines.measure_decode_throughput(ortho),
            timing.peak_mb,
        )
    names, tile_count = list(stage_seconds[FIELDS[0]]), 2 * patch_count**2
    print_table_header("CPU milliseconds per 1024 × 512 px", "Pixels", "File", *names)
    for field, seconds in stage_seconds.items():
        print_row(*field, *(1000 * seconds.get(name, 0) / tile_count for name in names))


def benchmark_rows(directory: Path, patch_count: int, repeats: int) -> None:
    print_table_header(f"The model `rows`, median of {repeats}", "mm/px", "Mpx", "s", "Mpx/s", "MB")
    for gsd_mm in (10, 20, 30):
        ortho = write_coarse_mosaic(directory, gsd_mm, patch_count * PATCH_SIZE_PX // 4, DATA_DIRECTORY)
        area, timing = count_megapixels(ortho), time_median_run(repeats, ortho)
        print_row(gsd_mm, area, timing.seconds, area / timing.seconds, timing.peak_mb)


def benchmark_scaling(directory: Path, patch_count: int, repeats: int) -> None:
    patch_count = max(patch_count // 2, 1)
    shapes = {
        "base": Size(patch_count, patch_count),
        "longer": Size(patch_count, 10 * patch_count),
        "wider": Size(10 * patch_count, patch_count),
    }
    print_table_header("Ten times the area", "File", "Shape", "Mpx", "s", "Mpx/s", "MB", "MB over base")
    for encoding in ("JPEG tiles", "ZSTD strips"):
        timings = {}
        for shape, size in shapes.items():
            ortho = write_mosaic(directory, DEFAULT_CONTENT, encoding, size, DATA_DIRECTORY)
            area, timing = count_megapixels(ortho), timings.setdefault(shape, time_median_run(repeats, ortho))
            growth = f"{timing.peak_mb / timings['base'].peak_mb - 1:+.0%}"
            print_row(encoding, shape, area, timing.seconds, area / timing.seconds, timing.peak_mb, growth)


def benchmark_plots(directory: Path, patch_count: int, repeats: int) -> None:
    ortho = write_mosaic(
        directory, DEFAULT_CONTENT, "Deflate tiles", Size(patch_count, patch_count), DATA_DIRECTORY
    )
    path, size_px = directory / "plots.geojson", patch_count * PATCH_SIZE_PX
    cells = Box(0, 0, size_px, size_px).split(Size(-(-size_px // 40), -(-size_px // 50)))
    boxes = [
        shapely.box(*TRANSFORM @ (box.left, box.bottom), *TRANSFORM @ (box.right, box.top)) for box in cells
    ]
    geopandas.GeoSeries(boxes, crs=CRS).to_file(path)
    pairs = [(time_run(ortho).seconds, time_run(ortho, "--plots", path).seconds) for _ in range(repeats)]
    without_plots, with_plots = map(median, zip(*pairs, strict=True))
    print_table_header(f"{len(boxes):,} plots, median of {repeats}", "Without, s", "With, s", "Added")
    print_row(without_plots, with_plots, f"{with_plots / without_plots - 1:+.0%}")


def benchmark_hectare(directory: Path, patch_count: int, repeats: int) -> None:
    ortho = write_hectare_vrt(directory, DEFAULT_CONTENT, DATA_DIRECTORY)
    timing = time_median_run(repeats, ortho)
    print_table_header("One hectare at 1 mm/px", "Cover %", "s", "Mpx/s", "MB", "Result MB")
    size_mb = ortho.with_suffix(".gpkg").stat().st_size / 1e6
    print_row(
        compute_cover_pct(ortho),
        timing.seconds,
        count_megapixels(ortho) / timing.seconds,
        timing.peak_mb,
        size_mb,
    )


BENCHMARKS = {
    "start_up": benchmark_startup,
    "speed": benchmark_speed,
    "rows": benchmark_rows,
    "scaling": benchmark_scaling,
    "plots": benchmark_plots,
    "hectare": benchmark_hectare,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--folder",
    "directory",
    type=click.Path(path_type=Path),
    default="runs/benchmark",
    help="The directory that caches the mosaics.",
)
@click.option(
    "--side",
    "patch_count",
    default=16,
    show_default=True,
    help=f"The mosaics' width and height, in patches of {PATCH_SIZE_PX} px.",
)
@click.option("--repeats", default=3, show_default=True)
def main(parts: tuple[str, ...], directory: Path, patch_count: int, repeats: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    # Fill the Numba cache before timing.
    time_run(write_mosaic(directory, DEFAULT_CONTENT, "Deflate tiles", Size(1, 1), DATA_DIRECTORY))
    for name in parts or [name for name in BENCHMARKS if name != "hectare"]:
        BENCHMARKS[name](directory, patch_count, repeats)


if __name__ == "__main__":
    main()
