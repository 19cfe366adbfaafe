"""Processing of one flight: input checks, block execution and GeoPackage output."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa
import shapely

from fieldpheno.common.dates import find_flight_date
from fieldpheno.common.device import choose_device
from fieldpheno.common.warning_log import record_warnings
from fieldpheno.errors import MosaicError
from fieldpheno.mosaic.reader import Mosaic, open_mosaic
from fieldpheno.mosaic.source import Layout
from fieldpheno.output.exports import check_export_path, export_layer
from fieldpheno.output.geopackage import check_geopackage_path, write_geopackage
from fieldpheno.output.run_info import RunInfo
from fieldpheno.pipeline.aggregation import FieldAggregator, Layers
from fieldpheno.pipeline.graph import process_blocks
from fieldpheno.pipeline.model_selection import (
    build_resolution_error,
    choose_model,
    format_gsd,
)
from fieldpheno.pipeline.plot_tables import PlotDesign, get_csv_path
from fieldpheno.pipeline.precompile import precompile_outlines
from fieldpheno.pipeline.schedulers import open_scheduler
from fieldpheno.pipeline.settings import RunOptions, Settings
from fieldpheno.pipeline.tasks import BlockTasks, time_stage
from fieldpheno.pipeline.workspace import Workspace, compute_run_fingerprint, open_workspace
from fieldpheno.segmentation.model import Model
from fieldpheno.segmentation.votes import VOTE
from fieldpheno.tiling.blocks import Blocks, choose_block_size
from fieldpheno.traits.heights import HeightSampler
from fieldpheno.traits.indices import list_missing_bands

if TYPE_CHECKING:
    from fieldpheno.plots.layout import PlotLayer

logger = logging.getLogger(__name__)


def run(
    ortho: str | Path,
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
    config: str | Path | None = None,
    **options: Unpack[RunOptions],
) -> Path:
    """Detect and measure the plants and leaves in the mosaic `ortho`, and return the GeoPackage's path.

    `options` correspond to the command-line options, as in `gsd=1.5` or `tile_size="1024x512"`, and override
    the values in the YAML file `config`. Every error that the user can correct is a `FieldphenoError`.
    """
    settings = Settings.merge_options(config, options)
    output = resolve_output_path(Path(ortho), output)
    csv_layers = ["plots"] * (settings.plots is not None) + ["genotypes"] * bool(settings.genotype)
    check_geopackage_path(output, settings.files, overwrite)
    is_unedited = {
        layer: check_export_path(
            output, layer, get_csv_path(output, layer), overwrite=overwrite, inputs=settings.files
        )
        for layer in csv_layers
    }
    result_path = run_flight(Path(ortho), output, settings, overwrite)
    for layer in csv_layers:
        is_replaceable = is_unedited[layer] and result_path == output.resolve()
        export_layer(result_path, layer, get_csv_path(result_path, layer), overwrite=is_replaceable)
    return result_path


def resolve_output_path(ortho: Path, output: str | Path | None) -> Path:
    """Return `output` if it is a file path, else a path named after `ortho`, in `output` or beside it."""
    ortho = Path(os.path.abspath(ortho))  # noqa: PTH100 - Normalizes ".." without resolving symlinks.
    name = f"{ortho.name if ortho.is_dir() else ortho.stem}.gpkg"
    if output is None:
        return ortho.parent / name
    output = Path(output)
    return output / name if output.is_dir() and output.suffix.lower() != ".gpkg" else output


def run_flight(
    ortho: Path,
    output: Path,
    settings: Settings,
    overwrite: bool = False,
    flight_date: date | None = None,
    plot_layer: PlotLayer | None = None,
) -> Path:
    """Process the mosaic `ortho` with `settings`, and return the path of the written GeoPackage.

    A campaign passes `flight_date` and `plot_layer`. Otherwise they are read from the input files.
    """
    settings.check_dependent_options()
    start_time, tiling = time.monotonic(), settings.tiling
    with record_warnings() as warnings, precompile_outlines():
        mosaic = open_mosaic(ortho, settings.bands, settings.gsd)
        input_paths = [*mosaic.metadata.files, *settings.files]
        check_geopackage_path(output, input_paths, overwrite)
        # On an external cluster, each worker selects the device of its own machine.
        device = settings.device if settings.scheduler else choose_device(settings.device)
        aggregator = _build_aggregator(mosaic, settings, plot_layer or settings.read_plots())
        choice, working_mosaic = aggregator.model_choice, aggregator.mosaic
        model = choice.model if choice else None
        run_info = RunInfo(
            mosaic,
            flight_date or find_flight_date(ortho, mosaic.metadata.tags),
            model,
            settings.result_settings | {"gsd_mm": settings.gsd},
            choice.crop if choice else None,
            working_mosaic.gsd_mm,
            warnings,
        )
        plot_shapes = aggregator.design and shapely.get_coordinates(aggregator.design.plots.shapes)
        hash_inputs = (
            run_info.settings,
            model and model.digest,
            working_mosaic.gsd_mm,
            plot_shapes,
            device,
            VOTE,
        )
        fingerprint = compute_run_fingerprint(input_paths, *hash_inputs, version("fieldpheno"))

        with open_workspace(output.resolve(), fingerprint) as workspace:
            check_geopackage_path(output, input_paths, overwrite)  # Another run may have finished meanwhile.
            with open_scheduler(settings, device) as scheduler:
                working_mosaic, blocks = _partition_mosaic(
                    working_mosaic, settings, workspace, scheduler.worker_count
                )
                statistics = aggregator.prepare_block_statistics(workspace.directory)
                tasks = BlockTasks(
                    working_mosaic, blocks, workspace, model, tiling, settings.device, statistics
                )
                timings = process_blocks(tasks, scheduler)
            with time_stage(timings, "stand"):
                layers = aggregator.build_layers(partial(workspace.read_tables, blocks))
            with time_stage(timings, "writing"):
                result_path, row_counts = _write_result(layers, working_mosaic, output.resolve(), run_info)

    stages = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in timings.items())
    logger.debug("CPU seconds: %s", stages)
    summary = _format_row_counts(row_counts, model, has_plots=aggregator.design is not None)
    logger.info("%s in %.1f s: %s", summary, time.monotonic() - start_time, result_path)
    return result_path


def _build_aggregator(mosaic: Mosaic, settings: Settings, plot_layer: PlotLayer | None) -> FieldAggregator:
    """Check the plots, indices and elevation models, so that invalid input fails before the first block."""
    design = None
    if plot_layer:
        from fieldpheno.plots.layout import project_plots

        plots = project_plots(plot_layer, mosaic.georeference, mosaic.bounds, settings.plot_buffer)
        design = PlotDesign.from_settings(plots, settings.result_settings)
    for name, expression in settings.index.items():
        if missing_bands := list_missing_bands(expression, mosaic.band_names):
            raise MosaicError(
                f"{mosaic.path} has no {missing_bands[0]} band for --index {name}. Check --bands."
            )
    choice = choose_model(mosaic, settings)
    if choice is None:
        if design is None:
            raise build_resolution_error(mosaic, settings)
        logger.info(
            "%s: %s, too coarse for %s; computing plot traits only.",
            mosaic.path.name,
            format_gsd(mosaic.gsd_mm),
            f"the model {settings.model}" if settings.model else "single plants",
        )
    working_mosaic, sampler = choice.mosaic if choice else mosaic, None
    if settings.dsm:
        sampler = HeightSampler.from_files(settings.dsm, settings.dtm, working_mosaic, settings.dsm_unit)
    return FieldAggregator(working_mosaic, mosaic.gsd_mm, choice, design, sampler, settings)


def _partition_mosaic(
    mosaic: Mosaic, settings: Settings, workspace: Workspace, worker_count: int
) -> tuple[Mosaic, Blocks]:
    """Split `mosaic` into blocks, and attach a strip cache if several blocks would decode the same rows."""
    bounds, layout = mosaic.bounds, mosaic.metadata.source.layout
    proposed_size = choose_block_size(bounds, settings.tiling.core, worker_count)
    blocks = Blocks(bounds, workspace.resolve_block_size(proposed_size))
    is_direct = layout is Layout.TILES or (layout is Layout.STRIPS and blocks.size.width >= bounds.width)
    return mosaic if is_direct else mosaic.attach_strip_cache(workspace.directory), blocks


def _write_result(
    layers: Layers, mosaic: Mosaic, output: Path, run_info: RunInfo
) -> tuple[Path, Counter[str]]:
    """Stream `layers` to `output`, and return the written path and the row count of each layer."""
    row_counts: Counter[str] = Counter()

    def stream_layer(name: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            row_counts[name] += len(table)
            if name != "plots" and "gli" in table.column_names and "blue" not in mosaic.band_names:
                table = table.drop_columns("gli")
            yield table

    layers = {name: stream_layer(name, tables) for name, tables in layers.items()}
    return write_geopackage(output, layers, mosaic.georeference.crs, run_info), row_counts


def _format_row_counts(row_counts: Counter[str], model: Model | None, has_plots: bool) -> str:
    def format_count(layer: str, singular: str) -> str:
        return f"{row_counts[layer]:,} {singular if row_counts[layer] == 1 else layer}"

    parts = [format_count("plots", "plot")] if has_plots else []
    if row_counts["canopy"] and not row_counts["plants"]:
        parts.append("a closed canopy")
    elif model:
        leaves = f", {format_count('leaves', 'leaf')}" if model.model_spec.has_leaves else ""
        parts.append(f"{format_count('plants', 'plant')}{leaves} and {format_count('weeds', 'weed')}")
    return ", ".join(parts)
