"""Reading a result GeoPackage."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from fieldpheno.common.files import to_gdal_path
from fieldpheno.errors import MosaicError, ResultError
from fieldpheno.mosaic.reader import Mosaic, open_mosaic
from fieldpheno.output.database import connect_database, count_rows
from fieldpheno.output.schema import FORMAT_VERSION, GEOMETRY

CAMPAIGN_NAME, CAMPAIGN_REPORT_NAME = "campaign.gpkg", "report.html"
"""The files in a campaign's directory."""


@dataclass(frozen=True)
class Result:
    path: Path
    info: dict[str, Any]
    """The row of `run_info`, with its settings as a dict and its warnings as a list."""
    columns: dict[str, list[str]]
    """The column names of each layer."""

    def read(self, layer: str, columns: Sequence[str] | None = None, where: str | None = None) -> pa.Table:
        """Read the rows of `layer` that meet the SQL condition `where`. The column "geometry" is WKB."""
        has_geometry = columns is None or GEOMETRY in columns
        fields = None if columns is None else [name for name in columns if name != GEOMETRY]
        with translate_read_errors(self.path):
            metadata, table = pyogrio.read_arrow(
                to_gdal_path(self.path), layer=layer, columns=fields, read_geometry=has_geometry, where=where
            )
            # GDAL takes a failed read for the end of the table.
            with connect_database(self.path) as database:
                if table.num_columns and len(table) != (row_count := count_rows(database, layer, where)):
                    raise sqlite3.DatabaseError(f"{len(table)} of the {row_count} rows of {layer} were read")
        names = [GEOMETRY if name == metadata["geometry_name"] else name for name in table.column_names]
        return pa.table(table.columns, names=names)

    def read_frame(self, layer: str, columns: Sequence[str]) -> pd.DataFrame:
        """Read those of `columns` that `layer` has. A missing layer gives an empty data frame."""
        if layer not in self.columns:
            return pd.DataFrame()
        return self.read(layer, [name for name in columns if name in self.columns[layer]]).to_pandas()

    def read_crs(self, layer: str) -> CRS | None:
        with translate_read_errors(self.path):
            definition = pyogrio.read_info(to_gdal_path(self.path), layer=layer)["crs"]
        return CRS(definition) if definition else None

    @property
    def mosaic_path(self) -> Path | None:
        """The mosaic's path: the relative one if it exists, else the absolute one, else None."""
        candidates = (
            self.path.parent / name for key in ("source_relative", "source") if (name := self.info[key])
        )
        return next((path for path in candidates if path.exists()), None)

    def open_mosaic(self) -> Mosaic:
        """Reopen the mosaic with the run's `bands` and `gsd_mm`. Raise `MosaicError` if it is missing."""
        if self.mosaic_path is None:
            raise MosaicError(
                f"{self.path} was made from {self.info['source']}, which no longer exists. Restore that file."
            )
        settings = self.info["settings"]
        return open_mosaic(self.mosaic_path, settings.get("bands"), settings.get("gsd_mm"))


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of GDAL and SQLite while reading `path` to `ResultError`."""
    try:
        yield
    except (sqlite3.DatabaseError, DataSourceError, DataLayerError, OSError, pa.ArrowInvalid) as error:
        raise ResultError(
            f"{path} is damaged or unreadable ({error}). Restore a backup, or delete it and run again."
        ) from error


def open_result(path: Path) -> Result:
    """Read the metadata of the result at `path`. Raise `ResultError` if it is missing or invalid."""
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise ResultError(f"{path} {problem}. Specify a GeoPackage that fieldpheno wrote.")
    try:
        with connect_database(path) as database:
            database.row_factory = sqlite3.Row
            info = dict(database.execute("SELECT * FROM run_info").fetchone())
            columns: dict[str, list[str]] = {}
            for layer, column in database.execute(
                "SELECT table_name, name FROM gpkg_contents, pragma_table_info(table_name) WHERE NOT pk"
            ):
                columns.setdefault(layer, []).append(GEOMETRY if column == "geom" else column)
        if info["format_version"] > FORMAT_VERSION:
            raise ResultError(f"{path} was written by a later release. Upgrade fieldpheno to read it.")
        info |= {
            "settings": json.loads(info["settings"]),
            "warnings": json.loads(info.get("warnings") or "[]"),
        }
        return Result(path, info, columns)
    except (sqlite3.DatabaseError, KeyError, TypeError, ValueError) as error:
        raise ResultError(
            f"{path} is not a result, or is damaged ({error}). Specify a GeoPackage that fieldpheno wrote."
        ) from error
