"""Atomic writing of result GeoPackages."""

import glob
import shutil
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from fieldpheno.common.files import check_output_path, to_gdal_path
from fieldpheno.errors import OutputError
from fieldpheno.output.checksums import has_user_edits, save_feature_checksums
from fieldpheno.output.database import connect_database, count_rows, is_in_use
from fieldpheno.output.publishing import publish_result
from fieldpheno.output.qgis.project import Project
from fieldpheno.output.qgis.relations import create_relations
from fieldpheno.output.qgis.styles import build_styles_table, choose_styles
from fieldpheno.output.run_info import RunInfo
from fieldpheno.output.schema import GEOMETRY, LAYERS, Layer
from fieldpheno.output.user_layers import copy_user_layers

__all__ = ["check_geopackage_path", "has_user_edits", "is_in_use", "write_geopackage", "write_layer"]

BATCH_BYTES = 8 << 20
"""GDAL commits after each batch, so small tables are concatenated up to this size."""
_TEMPORARY_NAME = "temporary.gpkg"
_NON_DURABLE_OPTIONS = {"OGR_SQLITE_SYNCHRONOUS": "OFF", "OGR_SQLITE_JOURNAL": "MEMORY"}


def write_geopackage(
    path: Path,
    layers: Mapping[str, pa.Table | Iterable[pa.Table]],
    crs: CRS | None,
    info: RunInfo,
    *,
    keep_user_layers: bool = False,
) -> Path:
    """Write each of `layers` from a table or a stream of tables, and return the path of the file.

    That is `path`, unless another program has that file open. An edited file at `path` is renamed first,
    unless its only edits are added layers and `keep_user_layers` copies those to the new file.
    Undeclared columns are retained, and a layer name that is not in `LAYERS` gives a table without geometry.
    """
    layers = dict(layers)
    if "plants" in layers:
        layers.setdefault("checked", [])
    layers["run_info"] = info.to_table(path.parent)
    try:
        _remove_temporary_directories(path)
        # A directory, so that SQLite's journal files are deleted with the temporary file.
        with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as directory:
            temporary_path = Path(directory) / _TEMPORARY_NAME
            for name, tables in layers.items():
                write_layer(temporary_path, name, [tables] if isinstance(tables, pa.Table) else tables, crs)
            with connect_database(temporary_path) as database:
                save_feature_checksums(database)
                project = Project(
                    choose_styles(database, layers), create_relations(database), crs, info.mosaic
                )
            write_layer(temporary_path, "layer_styles", [build_styles_table(project.styles)], None)
            copied_layers = (
                copy_user_layers(path, temporary_path) if keep_user_layers and path.exists() else []
            )
            return publish_result(temporary_path, path, project, copied_layers)
    except (OSError, sqlite3.DatabaseError, DataSourceError, DataLayerError) as error:
        raise OutputError(
            f"{path} could not be written ({error}). Check that its directory is writable and has free space."
        ) from error


def check_geopackage_path(output: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise a `FieldphenoError` unless `output` is a writable .gpkg path that no other program has open."""
    to_gdal_path(output.resolve())
    check_output_path(output, overwrite=overwrite, inputs=inputs, suffixes=[".gpkg"])
    if is_in_use(output):
        raise OutputError(f"{output} is open in another program. Close it, or specify another output path.")


def _remove_temporary_directories(path: Path) -> None:
    """Delete what a process that was killed while writing `path` left beside it."""
    for directory in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}/"):
        if all(file.name.startswith(_TEMPORARY_NAME) for file in directory.iterdir()):
            shutil.rmtree(directory, ignore_errors=True)


def write_layer(path: Path, name: str, tables: Iterable[pa.Table], crs: CRS | None) -> None:
    """Add the layer `name` to the temporary GeoPackage `path`, without flushing it to disk."""
    layer = LAYERS.get(name, Layer())
    batches = _group_into_batches(tables, layer)
    first_batch = next(batches)
    stream_error: BaseException | None = None
    row_count = 0

    def iterate_record_batches() -> Iterator[pa.RecordBatch]:
        # GDAL would reduce any exception, including KeyboardInterrupt, to a message.
        nonlocal stream_error, row_count
        try:
            for batch in chain([first_batch], batches):
                row_count += len(batch)
                yield from batch.cast(first_batch.schema).to_batches()
        except (Exception, KeyboardInterrupt) as error:
            stream_error = error

    with warnings.catch_warnings(), _disable_flushing():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(first_batch.schema, iterate_record_batches()),
            to_gdal_path(path),
            layer=name,
            driver="GPKG",
            geometry_name=GEOMETRY if layer.geometry_type else None,
            geometry_type=layer.geometry_type,
            crs=crs.to_wkt() if crs and layer.geometry_type else None,
            dataset_options={"VERSION": "1.2"},  # Older QGIS warns about later versions.
            layer_options={"GEOMETRY_NAME": "geom"},
        )
    if stream_error:
        raise stream_error
    # GDAL ignores errors while it closes the file, which is when it builds the spatial index.
    with connect_database(path) as database:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        has_index = database.execute(query, [f"rtree_{name}_geom_delete"]).fetchone()
        if count_rows(database, name) != row_count or (layer.geometry_type and not has_index):
            raise OSError(f"the layer {name} is incomplete")


@contextmanager
def _disable_flushing() -> Iterator[None]:
    """GDAL would wait for the disk about 25 times per layer. `publish_result` flushes the file once."""
    previous_options = {name: pyogrio.get_gdal_config_option(name) for name in _NON_DURABLE_OPTIONS}
    pyogrio.set_gdal_config_options(_NON_DURABLE_OPTIONS)
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(previous_options)


def _group_into_batches(tables: Iterable[pa.Table], layer: Layer) -> Iterator[pa.Table]:
    """Concatenate `tables` to about `BATCH_BYTES` each. An empty layer gives one table with its columns."""

    def concatenate_tables(parts: list[pa.Table]) -> pa.Table:
        table = pa.concat_tables(parts or [layer.cast_table(pa.table({}))], promote_options="permissive")
        if layer.key:
            table = table.sort_by(layer.key)
            table = table.append_column("fid", table[layer.key])
        return table

    pending: list[pa.Table] = []
    pending_bytes = 0
    for table in tables:
        if pending_bytes > BATCH_BYTES:
            yield concatenate_tables(pending)
            pending, pending_bytes = [], 0
        if len(table) or not pending:
            pending.append(layer.cast_table(table))
            pending_bytes += table.nbytes
    yield concatenate_tables(pending)
