"""Access to a GeoPackage as an SQLite database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import shapely

_ENVELOPE_BYTES = (0, 32, 48, 48, 64, 0, 0, 0)
"""The size of the envelope in a geometry's header, by the envelope code in its flags."""


@contextmanager
def connect_database(path: Path, timeout_s: float = 5) -> Iterator[sqlite3.Connection]:
    """Yield a connection to `path`, and commit if the block succeeds.

    GDAL must not open `path` meanwhile: it has its own copy of SQLite, which would release our file locks.
    """
    # Not a URI, in which SQLite rejects the server name of a network path.
    with closing(sqlite3.connect(path.absolute(), timeout=timeout_s)) as database, database:
        yield database


def is_in_use(path: Path) -> bool:
    """Return whether a program such as QGIS has `path` open, so that replacing it could corrupt data."""
    if not path.exists():
        return False
    # This also applies and removes the journal of a program that crashed.
    try:
        with connect_database(path, timeout_s=0) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def quote_name(name: str) -> str:
    """Return `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def list_tables(database: sqlite3.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
    return [name for (name,) in database.execute(query)]


def list_columns(database: sqlite3.Connection, table: str) -> list[str]:
    """Return the column names of `table`, or none if it does not exist."""
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]


def find_geometry_column(database: sqlite3.Connection, layer: str) -> str | None:
    query = "SELECT column_name FROM gpkg_geometry_columns WHERE table_name = ?"
    return next((name for (name,) in database.execute(query, [layer])), None)


def count_rows(database: sqlite3.Connection, table: str, where: str | None = None) -> int:
    condition = f"WHERE {where}" if where else ""
    return database.execute(f"SELECT count(*) FROM {quote_name(table)} {condition}").fetchone()[0]


def extract_wkb(blob: bytes | None) -> bytes | None:
    """Return the WKB that follows the header of the GeoPackage geometry `blob`."""
    return blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :] if blob else None


def extract_envelope(blob: bytes | None) -> bytes:
    """Return (min x, max x, min y, max y) of the geometry `blob` as little-endian doubles, or NaNs."""
    if blob and blob[3] & 1 and blob[3] >> 1 & 7:  # The header has a little-endian envelope.
        return blob[8:40]
    shape = shapely.from_wkb(extract_wkb(blob), on_invalid="fix")
    return shapely.bounds(shape)[[0, 2, 1, 3]].astype("<f8").tobytes()
