"""Checksums stored in a result, which tell whether the user has edited it, and which features."""

import hashlib
import json
import marshal
import sqlite3
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from fieldpheno.output.database import (
    connect_database,
    extract_envelope,
    extract_wkb,
    find_geometry_column,
    list_columns,
    list_tables,
    quote_name,
)

ID_COLUMNS = {
    "plants": "plant_id",
    "leaves": "leaf_id",
    "weeds": "weed_id",
    "canopy": None,
    "plots": "plot_id",
}
"""The layers whose features have checksums, and the id column of each."""
FEATURE_CHECKSUM = np.dtype([("checksum", "<u8"), ("envelope", "<f8", 4)])
"""A checksum of the id and the geometry, and (min x, max x, min y, max y) to locate a deleted feature."""

_TABLE = "fieldpheno_checksums"
_CONTENT_KEY = "content"
_DERIVED_TABLES = (_TABLE, "gpkg_contents", "gpkg_ogr_contents", "gpkg_extensions", "gpkg_spatial_ref_sys")
"""With the spatial indexes and SQLite's own tables, these only follow from the content of other tables."""
_LAYER_NAME_COLUMNS = {"gpkg_geometry_columns": "table_name", "layer_styles": "f_table_name"}
_BATCH_ROW_COUNT = 1000


def has_user_edits(path: Path, ignored_layers: Collection[str] = ()) -> bool:
    """Return whether the tables, styles or projects in `path` differ from those that a run wrote.

    True also if that is unknown: for a damaged file, and for one from another program or from a release
    that stored no digests. False if `path` does not exist or is not a database.
    """
    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        with connect_database(path) as database:
            return not is_content_unchanged(database, ignored_layers)
    except sqlite3.DatabaseError as error:
        return getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_NOTADB


def is_content_unchanged(database: sqlite3.Connection, ignored_layers: Collection[str] = ()) -> bool:
    """Return whether `database`, apart from the added `ignored_layers`, matches its saved digests."""
    digests = load_checksum(database, _CONTENT_KEY)
    return digests is not None and digests == _compute_content_digests(database, ignored_layers)


def save_content_digests(database: sqlite3.Connection, ignored_layers: Collection[str] = ()) -> None:
    """Record the present content of `database`, apart from `ignored_layers`, as unedited."""
    save_checksum(database, _CONTENT_KEY, _compute_content_digests(database, ignored_layers))


def list_original_tables(database: sqlite3.Connection) -> list[str]:
    """Return the tables that a run wrote to `database`, or all if an earlier release wrote it."""
    digests = load_checksum(database, _CONTENT_KEY)
    return list_tables(database) if digests is None else list(json.loads(digests))


def save_feature_checksums(database: sqlite3.Connection) -> None:
    """Record the present features of `database` as those from which its traits were computed."""
    for layer in ID_COLUMNS:
        if find_geometry_column(database, layer):
            save_checksum(database, layer, compute_feature_checksums(database, layer).tobytes())


def load_feature_checksums(database: sqlite3.Connection, layer: str) -> np.ndarray | None:
    """Return the saved checksums of `layer`, or None if an earlier release wrote it."""
    value = load_checksum(database, layer)
    return None if value is None else np.frombuffer(value, FEATURE_CHECKSUM)


def compute_feature_checksums(database: sqlite3.Connection, layer: str) -> np.ndarray:
    """Return a `FEATURE_CHECKSUM` for each feature of `layer`, in the order of their fids."""
    id_column = ID_COLUMNS[layer] if ID_COLUMNS[layer] in list_columns(database, layer) else "NULL"
    # A program that rewrites a layer may store its integer ids as floats.
    id_value = id_column if layer == "plots" else f"CAST({id_column} AS INTEGER)"
    geometry = quote_name(find_geometry_column(database, layer) or "")
    records = bytearray()
    for feature_id, blob in database.execute(f"SELECT {id_value}, {geometry} FROM {layer} ORDER BY rowid"):
        wkb = extract_wkb(blob) or b""
        records += struct.pack("<II", zlib.crc32(wkb, zlib.crc32(str(feature_id).encode())), len(wkb))
        records += extract_envelope(blob)
    return np.frombuffer(records, FEATURE_CHECKSUM)


def _compute_content_digests(database: sqlite3.Connection, ignored_layers: Collection[str]) -> bytes:
    """Return a JSON object with the SHA-256 of each table and view."""
    digests = {}
    query = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
    for name, kind, definition in database.execute(query).fetchall():
        if name in (*_DERIVED_TABLES, *ignored_layers) or name.startswith(("rtree_", "sqlite_")):
            continue
        digest = hashlib.sha256(definition.encode())
        if kind == "table":
            for rows in _read_row_batches(database, name, ignored_layers):
                digest.update(marshal.dumps(rows, 2))  # Later versions encode equal values in several ways.
        digests[name] = digest.hexdigest()
    return json.dumps(digests).encode()


def _read_row_batches(
    database: sqlite3.Connection, table: str, ignored_layers: Collection[str]
) -> Iterator[list]:
    """Yield the rows of `table`, except those that describe `ignored_layers`."""
    query, parameters = f"SELECT * FROM {quote_name(table)} NOT INDEXED", []
    if column := _LAYER_NAME_COLUMNS.get(table):
        parameters = list(ignored_layers)
        query += f" WHERE {column} NOT IN ({', '.join('?' * len(parameters))})"
    cursor = database.execute(query, parameters)
    while rows := cursor.fetchmany(_BATCH_ROW_COUNT):
        yield rows


def load_checksum(database: sqlite3.Connection, key: str) -> bytes | None:
    if _TABLE not in list_tables(database):
        return None
    rows = database.execute(f"SELECT value FROM {_TABLE} WHERE key = ?", [key]).fetchall()
    return rows[0][0] if rows else None


def save_checksum(database: sqlite3.Connection, key: str, value: bytes) -> None:
    if value != load_checksum(database, key):
        # Not listed in gpkg_contents, so that it does not appear as a layer.
        database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (key TEXT PRIMARY KEY, value BLOB)")
        database.execute(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?)", [key, value])
