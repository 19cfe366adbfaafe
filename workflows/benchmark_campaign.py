"""Time a simulated campaign: the linking of its plants or, with --plots, a whole campaign of coarse mosaics.

    python workflows/benchmark_campaign.py
    python workflows/benchmark_campaign.py --plots 20000 --flights 3

The overhead of plots in a run is measured by `python workflows/benchmark.py plots`.
"""

import logging
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import geopandas
import numpy as np
import psutil
import rasterio
import shapely
from affine import Affine

import fieldpheno
from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.linked_campaign import LinkedCampaign
from fieldpheno.campaign.tables import build_track_layers
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.run_info import RunInfo
from fieldpheno.pipeline.settings import Settings
from fieldpheno.simulation.campaign import SimulatedCampaign, score_links


def benchmark_linking(result_paths: list[Path]) -> tuple[float, float, dict]:
    """Return the seconds spent on linking and on writing, and the track indices of each linked flight."""
    start_time = time.perf_counter()
    flights = [
        Flight(path.stem, path, Settings(), day=7 * week, result_path=path)
        for week, path in enumerate(result_paths)
    ]
    campaign = LinkedCampaign(flights)
    linked_time = time.perf_counter()
    write_geopackage(
        result_paths[0].with_name("campaign.gpkg"),
        build_track_layers(campaign),
        campaign.frame.crs,
        RunInfo(),
    )
    return linked_time - start_time, time.perf_counter() - linked_time, campaign.links.track_of_plant


def save_trial(directory: Path, plot_count: int, flight_count: int) -> geopandas.GeoDataFrame:
    """Save mosaics at 10 cm/px of growing plots of 1 × 2 m, each up to 1 m off, and return the plots."""
    rng, column_count = np.random.default_rng(0), round((2 * plot_count) ** 0.5)
    rows, columns = np.divmod(np.arange(plot_count), column_count)
    tops, lefts = 30 * rows + 30, 15 * columns + 30
    height, width = int(tops.max()) + 50, int(lefts.max()) + 40
    closure_fractions = np.ones((height, width), np.float32)
    for top, left in zip(tops, lefts, strict=True):
        closure_fractions[top : top + 20, left : left + 10] = np.kron(rng.random((10, 5)), np.ones((2, 2)))
    transform = Affine(0.1, 0, 500_000, 0, -0.1, 5_600_000)
    for index in range(flight_count):
        is_green = closure_fractions < 0.2 + 0.7 * index / flight_count
        pixels = np.where(
            is_green, np.uint8([60, 140, 40])[:, None, None], np.uint8([140, 115, 90])[:, None, None]
        )
        drift = Affine.translation(*rng.uniform(-7, 7, 2) * bool(index))
        path = directory / f"dap{index + 10}.tif"
        with rasterio.open(
            path, "w", "GTiff", width, height, 3, "EPSG:32632", transform @ drift, "uint8", tiled=True
        ) as file:
            file.write(pixels)
    shapes = shapely.box(*(transform @ (lefts, tops + 20)), *(transform @ (lefts + 10, tops)))
    genotypes = rng.permutation(plot_count) % max(plot_count // 4, 1)
    return geopandas.GeoDataFrame({"line": genotypes}, geometry=shapes, crs="EPSG:32632")


def benchmark_plots(plot_count: int, flight_count: int, genotype: str | None) -> None:
    """Print the CPU seconds of a campaign and of its rerun, and how many flights were registered."""
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as name:
        plots, seconds = save_trial(Path(name), plot_count, flight_count), []
        for _ in range(2):
            start_time = time.process_time()
            path = fieldpheno.run_campaign(name, Path(name, "out"), plots=plots, genotype=genotype)
            seconds.append(time.process_time() - start_time)
        registered_count = geopandas.read_file(path, layer="flights")["registration"].count()
    click.echo("| Flights registered | Plots | First run, CPU s | Rerun, CPU s |")
    click.echo("| --- | --- | --- | --- |")
    click.echo(
        f"| {registered_count} of {flight_count} | {plot_count:,} | {seconds[0]:.1f} | {seconds[1]:.1f} |"
    )


@click.command(help=__doc__)
@click.option("--flights", default=10, show_default=True)
@click.option(
    "--plants", default=100_000, show_default=True, help="Minimum plant count of the largest flight."
)
@click.option("--plots", type=int, help="Time a campaign of coarse mosaics with this many plots instead.")
@click.option("--genotypes", is_flag=True, help="With --plots, also fit genotypes of four plots each.")
def main(flights: int, plants: int, plots: int | None, genotypes: bool) -> None:
    if plots:
        benchmark_plots(plots, flights, "line" if genotypes else None)
        return
    row_count = round((plants / 2.5) ** 0.5)
    simulated_flights = SimulatedCampaign(
        row_count, round(1.1 * plants / row_count), flights, distortion=0.03
    ).simulate_flights()
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result_paths = [
            detections.save(Path(directory) / f"week_{week}.gpkg")
            for week, detections in enumerate(simulated_flights)
        ]
        future, peak_rss = pool.submit(benchmark_linking, result_paths), 0
        while not future.done():
            peak_rss = max(peak_rss, *(child.memory_info().rss for child in psutil.Process().children()))
            time.sleep(0.02)
        linking_s, writing_s, track_of_plant = future.result()
    precision, recall = score_links(track_of_plant, simulated_flights)
    click.echo("| Flights linked | Plants | Linking, s | Writing, s | MB | Links right | Links made |")
    click.echo("| --- | --- | --- | --- | --- | --- | --- |")
    max_plant_count = max(len(detections.true_plant_indices) for detections in simulated_flights)
    click.echo(
        f"| {len(track_of_plant)} of {flights} | {max_plant_count:,} | {linking_s:.1f} "
        f"| {writing_s:.1f} | {peak_rss / 1e6:.0f} | {precision:.2%} | {recall:.2%} |"
    )


if __name__ == "__main__":
    main()
