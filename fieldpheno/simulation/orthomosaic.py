"""The `simulate` command: write a simulated field as a GeoTIFF, and its ground truth as a GeoPackage."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import rasterio
import shapely
from affine import Affine
from pyarrow import feather
from pyproj import CRS
from rasterio.windows import Window

from fieldpheno.common.files import check_output_path, write_atomically
from fieldpheno.common.progress import track_progress
from fieldpheno.errors import ConfigError, OutputError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.geometry.georeference import Georeference
from fieldpheno.geometry.local_frame import to_map_polygon
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.numbering import assign_ids
from fieldpheno.output.run_info import RunInfo
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.simulation.field import Field, make_demo_field, render_field
from fieldpheno.simulation.ground_truth import build_ideal_votes
from fieldpheno.traits.morphology import measure_block

logger = logging.getLogger(__name__)

BLOCK_SIZE = Size(2048, 2048)
CRS_CODE = 32632
MAP_ORIGIN = (500_000, 5_600_000)
OPTION_RANGES = {
    "width": (0.1, 1000),
    "height": (0.1, 1000),
    "gsd": (0.5, 30),
    "leaf_length": (1.5, 27),
    "weeds": (0, 200),
}


def simulate(
    output: str | Path,
    *,
    width: float = 3.0,
    height: float = 2.0,
    gsd: float = 1.0,
    leaf_length: float = 9.0,
    weeds: float = 4.0,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write a sugar-beet field to `output`, and return the path of its ground truth, `NAME.truth.gpkg`.

    `width` and `height` are in meters, `gsd` in millimeters, `leaf_length` (of a typical plant's longest
    leaf) in centimeters, and `weeds` in plants per square meter.
    """
    for (name, (low, high)), value in zip(
        OPTION_RANGES.items(), (width, height, gsd, leaf_length, weeds), strict=True
    ):
        if not low <= value <= high:
            raise ConfigError(
                f"--{name.replace('_', '-')} cannot be {value:g}. Specify a value between {low} and {high}."
            )
    output = Path(output)
    check_output_path(output, overwrite=overwrite, suffixes=(".tif", ".tiff"))
    truth_path = output.with_suffix(".truth.gpkg")
    check_output_path(truth_path, overwrite=overwrite)
    output.parent.mkdir(parents=True, exist_ok=True)

    bounds = Box(0, 0, round(1000 * height / gsd), round(1000 * width / gsd))
    georeference = Georeference(
        Affine(gsd / 1000, 0, MAP_ORIGIN[0], 0, -gsd / 1000, MAP_ORIGIN[1]), CRS(CRS_CODE)
    )
    render_block = partial(
        _render_block, make_demo_field(seed % 2**32, 10 * leaf_length, weeds), bounds, gsd, georeference
    )
    with TemporaryDirectory(dir=output.parent) as table_directory:
        try:
            _write_mosaic(output, bounds, georeference, render_block, Path(table_directory))
        except OSError as error:
            raise OutputError(
                f"{output} could not be written. Free some disk space, or specify another output path."
            ) from error
        layers = assign_ids(
            lambda name: map(feather.read_table, sorted(Path(table_directory).glob(f"*.{name}")))
        )
        extent = shapely.orient_polygons(to_map_polygon(bounds, georeference))
        checked = pa.table({"geometry": [shapely.MultiPolygon([extent]).wkb]})
        truth_path = write_geopackage(
            truth_path, {**layers, "checked": checked}, georeference.crs, RunInfo(open_mosaic(output))
        )
    logger.info("Simulated %s, with its ground truth in %s", output, truth_path)
    return truth_path


type RenderedBlock = tuple[np.ndarray, dict[str, pa.Table]]


def _render_block(
    field: Field, bounds: Box, gsd_mm: float, georeference: Georeference, block: Box
) -> RenderedBlock:
    """Return the pixels of `block`, and the layer tables of the instances that belong to it."""
    window = block.expand(round((2.6 * field.crop.size_mm + 100) / gsd_mm)).align_to(2) & bounds
    scene = render_field(field, window, gsd_mm, oversampling=1 if gsd_mm < 1.6 else 2)
    tables = measure_block(*build_ideal_votes(scene, window), block, georeference, ModelSpec())
    return scene.rgb[block.to_slices(window)], tables


def _write_mosaic(
    path: Path,
    bounds: Box,
    georeference: Georeference,
    render_block: Callable[[Box], RenderedBlock],
    table_directory: Path,
) -> None:
    """Write the GeoTIFF `path`, and each block's tables to `table_directory` for later id assignment."""
    layout = {"width": bounds.width, "height": bounds.height, "count": 3, "dtype": "uint8", "tiled": True}
    storage = {"compress": "zstd", "zstd_level": 1, "predictor": 2, "bigtiff": "if_safer"}
    blocks, worker_count = list(bounds.split(BLOCK_SIZE)), os.cpu_count() or 1
    with write_atomically(path) as temporary_path:
        with (
            rasterio.open(
                temporary_path,
                "w",
                "GTiff",
                crs=CRS_CODE,
                transform=georeference.transform,
                **layout,
                **storage,
            ) as raster,
            ThreadPoolExecutor(worker_count) as pool,
            track_progress("Simulating", len(blocks)) as advance,
        ):
            for batch in batched(blocks, 2 * worker_count):
                for block, (rgb, tables) in zip(batch, pool.map(render_block, batch), strict=True):
                    raster.write(
                        rgb.transpose(2, 0, 1),
                        window=Window(block.left, block.top, block.width, block.height),
                    )
                    for name, table in tables.items():
                        feather.write_feather(table, table_directory / f"{block.top}_{block.left}.{name}")
                    advance()
        # GDAL does not report a failure to write the blocks that it flushes on closing.
        with rasterio.open(temporary_path) as raster:
            for block in blocks[-2 * worker_count :]:
                raster.read(1, window=Window(block.left, block.top, block.width, block.height))
