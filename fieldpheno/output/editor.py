"""Modification of a result in place, in one transaction, which retains whatever the user has added to it."""

import sqlite3
import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from fieldpheno.errors import OutputError
from fieldpheno.output.database import (
    connect_database,
    extract_envelope,
    extract_wkb,
    find_geometry_column,
    list_columns,
    quote_name,
)
from fieldpheno.output.geopackage import write_layer
from fieldpheno.output.reader import translate_read_errors
from fieldpheno.output.schema import GEOMETRY

_SQL_TYPES = {"b": "BOOLEAN", "i": "INTEGER", "u": "INTEGER", "f": "REAL"}
"""By NumPy kind. Any other kind is text."""
_WRITE_ERROR_CODES = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
)


class ResultEditor:
    """Reads and writes the rows of layers by fid. It writes only values that differ from the stored ones."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.created_layers: list[str] = []

    def has_layer(self, layer: str) -> bool:
        return bool(list_columns(self.database, layer))

    def read_frame(self, layer: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return `columns` of `layer`, by default all but the geometry, indexed by fid in ascending order.

        A column that `layer` lacks is NULL.
        """
        query = "SELECT name FROM pragma_table_info(?) WHERE NOT pk AND name IS NOT ?"
        rows = self.database.execute(query, [layer, find_geometry_column(self.database, layer)])
        stored_columns = [name for (name,) in rows]
        columns = stored_columns if columns is None else columns
        values = ", ".join(["rowid", *(quote_name(c) if c in stored_columns else "NULL" for c in columns)])
        records = self.database.execute(f"SELECT {values} FROM {quote_name(layer)} ORDER BY rowid").fetchall()
        fids = pd.Index([record[0] for record in records], dtype=np.int64)
        return pd.DataFrame([record[1:] for record in records], index=fids, columns=list(columns))

    def read_shapes(self, layer: str, fids: Iterable[int]) -> np.ndarray:
        """Return the 2D geometries of the features `fids` of `layer`, or None for one that has none."""
        geometry = quote_name(find_geometry_column(self.database, layer) or "")
        query = f"SELECT {geometry} FROM {quote_name(layer)} WHERE rowid = ?"
        wkb = [extract_wkb(self.database.execute(query, [int(fid)]).fetchone()[0]) for fid in fids]
        return shapely.force_2d(shapely.from_wkb(np.array(wkb, object), on_invalid="fix"))

    def update_rows(self, layer: str, frame: pd.DataFrame) -> None:
        """Store `frame`, which is indexed by fid, adding the columns that `layer` lacks."""
        names, rows = self._encode_rows(layer, frame)
        parameters = [(name, f"?{number}") for number, name in enumerate(names, 2)]
        assignments = ", ".join(f"{name} = {value}" for name, value in parameters)
        condition = " OR ".join(f"{name} IS NOT {value}" for name, value in parameters)
        query = f"UPDATE {quote_name(layer)} SET {assignments} WHERE rowid = ?1 AND ({condition})"
        self._modify_layer(layer, query, ((fid, *row) for fid, row in zip(frame.index, rows, strict=True)))

    def insert_rows(self, layer: str, frame: pd.DataFrame) -> None:
        names, rows = self._encode_rows(layer, frame)
        query = f"INSERT INTO {quote_name(layer)} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        self._modify_layer(layer, query, rows)

    def delete_rows(self, layer: str, fids: Iterable[int]) -> None:
        query = f"DELETE FROM {quote_name(layer)} WHERE rowid = ?"
        self._modify_layer(layer, query, ((int(fid),) for fid in fids))

    def replace_rows(self, layer: str, frame: pd.DataFrame, fids: np.ndarray) -> None:
        """Make `frame` the content of `layer`. Each row updates its feature in `fids`, or is new if -1."""
        self.delete_rows(layer, self.read_frame(layer, []).index.difference(fids))
        self.update_rows(layer, frame[fids >= 0].set_axis(fids[fids >= 0]))
        self.insert_rows(layer, frame[fids < 0])

    def restore_boolean_columns(self, layer: str, names: Container[str]) -> None:
        """Convert those of the columns `names` to BOOLEAN that GeoPandas has rewritten as text or numbers."""
        query = "SELECT name FROM pragma_table_info(?) WHERE type != 'BOOLEAN'"
        for (name,) in self.database.execute(query, [layer]).fetchall():
            if name in names:
                table, old_name = quote_name(layer), quote_name(f"{name} before conversion")
                for statement in (
                    f"ALTER TABLE {table} RENAME {name} TO {old_name}",
                    f"ALTER TABLE {table} ADD {name} BOOLEAN",
                    f"UPDATE {table} SET {name} = lower({old_name}) IN ('true', '1', '1.0')",
                    f"ALTER TABLE {table} DROP {old_name}",
                ):
                    self.database.execute(statement)

    def create_layer(self, layer: str, schema: pa.Schema) -> None:
        """Add the empty `layer` in the CRS of the layer `flown`, unless it exists."""
        if self.has_layer(layer):
            return
        # GDAL cannot join the transaction, so it writes a template whose definitions are copied.
        with TemporaryDirectory() as directory:
            write_layer(
                template_path := Path(directory) / "template.gpkg", layer, [schema.empty_table()], None
            )
            with connect_database(template_path) as template:
                self._copy_definitions(template, layer)
        for table in ("gpkg_contents", "gpkg_geometry_columns"):
            srs_id = "(SELECT srs_id FROM gpkg_contents WHERE table_name = 'flown')"
            if find_geometry_column(self.database, layer):
                self.database.execute(f"UPDATE {table} SET srs_id = {srs_id} WHERE table_name = ?", [layer])
        self.created_layers.append(layer)

    def _copy_definitions(self, template: sqlite3.Connection, layer: str) -> None:
        query = "SELECT sql FROM sqlite_master WHERE tbl_name IN (?, ?) AND sql NOT NULL ORDER BY rowid"
        for (statement,) in template.execute(query, [layer, f"rtree_{layer}_geom"]):
            self.database.execute(statement)
        for table in ("gpkg_contents", "gpkg_ogr_contents", "gpkg_geometry_columns", "gpkg_extensions"):
            if list_columns(template, table):
                for row in template.execute(f"SELECT * FROM {table} WHERE table_name = ?", [layer]):
                    self.database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def _encode_rows(self, layer: str, frame: pd.DataFrame) -> tuple[list[str], Iterable[tuple]]:
        """Return the quoted column names and the SQL values of `frame`, whose geometry is WKB."""
        stored_columns = {name.lower() for name in list_columns(self.database, layer)}
        names, columns = [], []
        for name, values in frame.items():
            column = values.astype(object).where(values.notna(), None).tolist()
            if name == GEOMETRY:
                query = "SELECT column_name, srs_id FROM gpkg_geometry_columns WHERE table_name = ?"
                name, srs_id = self.database.execute(query, [layer]).fetchone()
                column = _encode_geometries(column, srs_id)
            elif name.lower() not in stored_columns and len(frame):
                definition = f"{quote_name(name)} {_SQL_TYPES.get(values.dtype.kind, 'TEXT')}"
                self.database.execute(f"ALTER TABLE {quote_name(layer)} ADD COLUMN {definition}")
            names.append(quote_name(name))
            columns.append(column)
        return names, zip(*columns, strict=True)

    def _modify_layer(self, layer: str, query: str, rows: Iterable[tuple]) -> None:
        if (rows := list(rows)) and self.database.executemany(query, rows).rowcount:
            # Without an extent, GDAL derives it from the spatial index.
            self.database.execute(
                "UPDATE gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now'), "
                "min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL WHERE table_name = ?",
                [layer],
            )


@contextmanager
def edit_result(path: Path) -> Iterator[ResultEditor]:
    """Yield an editor of `path`, and commit if the block succeeds. QGIS may have the file open meanwhile."""
    with translate_read_errors(path):
        try:
            with connect_database(path) as database:
                _register_spatial_functions(database)
                database.execute("BEGIN IMMEDIATE")
                yield ResultEditor(database)
        except sqlite3.OperationalError as error:
            primary_code = error.sqlite_errorcode & 0xFF
            if primary_code == sqlite3.SQLITE_BUSY:
                raise OutputError(
                    f"{path} is locked by another program. Save your edits or close it, and run again."
                ) from error
            if primary_code in _WRITE_ERROR_CODES:
                raise OutputError(
                    f"{path} could not be written ({error}). Check that it is writable and that its disk "
                    "has free space."
                ) from error
            raise


def _encode_geometries(wkb: list[bytes | None], srs_id: int) -> list[bytes | None]:
    """Prefix each of `wkb` with a GeoPackage header: version 0, little-endian, with an XY envelope."""
    envelopes = shapely.bounds(shapely.from_wkb(np.array(wkb, object)))[:, [0, 2, 1, 3]]
    return [
        value and struct.pack("<2sBBi4d", b"GP", 0, 0b11, srs_id, *envelope) + value
        for value, envelope in zip(wkb, envelopes, strict=True)
    ]


def _register_spatial_functions(database: sqlite3.Connection) -> None:
    """Define the functions that the triggers of a spatial index call, which SQLite does not include."""

    def read_bound(index: int, blob: bytes) -> float:
        return struct.unpack("<4d", extract_envelope(blob))[index]

    database.create_function("ST_IsEmpty", 1, lambda blob: blob and blob[3] >> 4 & 1)
    for index, name in enumerate(["ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"]):
        database.create_function(name, 1, partial(read_bound, index))
