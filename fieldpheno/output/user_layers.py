"""Copying the layers that the user has added to a result into the file that replaces it."""

import sqlite3
import warnings
from pathlib import Path

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from fieldpheno.common.files import to_gdal_path
from fieldpheno.output.checksums import list_original_tables
from fieldpheno.output.database import connect_database, count_rows, list_columns, list_tables

_STYLES = "layer_styles"


def copy_user_layers(source: Path, destination: Path) -> list[str]:
    """Copy the vector layers and tables that the user added to `source`, and return the names copied."""
    try:
        with connect_database(destination) as database:
            reserved_names = {name.lower() for name in list_tables(database)}
        with connect_database(source) as database:
            reserved_names |= set(list_original_tables(database))
            query = "SELECT table_name FROM gpkg_contents WHERE data_type IN ('features', 'attributes')"
            names = [name for (name,) in database.execute(query) if name.lower() not in reserved_names]
            row_counts = {name: count_rows(database, name) for name in names if name in list_tables(database)}
            style_columns = ", ".join(name for name in list_columns(database, _STYLES) if name != "fid")
            query = f"SELECT {style_columns} FROM {_STYLES} WHERE f_table_name = ?"
            styles = [row for name in row_counts for row in database.execute(query, [name])]
    except sqlite3.DatabaseError:
        return []
    copied_names = [
        name for name, count in row_counts.items() if _copy_layer(source, destination, name, count)
    ]
    with connect_database(destination) as database:
        for row in styles:
            database.execute(
                f"INSERT INTO {_STYLES} ({style_columns}) VALUES ({', '.join('?' * len(row))})", row
            )
    return copied_names


def _copy_layer(source: Path, destination: Path, name: str, row_count: int) -> bool:
    """Copy the layer `name`, and return whether all its `row_count` rows could be read."""
    try:
        metadata, table = pyogrio.read_arrow(to_gdal_path(source), layer=name, return_fids=True)
    except DataSourceError, DataLayerError, OSError:
        return False
    geometry_name = metadata["geometry_name"] if metadata["geometry_type"] else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.write_arrow(
            table,
            to_gdal_path(destination),
            layer=name,
            driver="GPKG",
            geometry_name=geometry_name,
            geometry_type=metadata["geometry_type"],
            crs=metadata["crs"],
            layer_options={"FID": metadata["fid_column"], "GEOMETRY_NAME": geometry_name or "geom"},
        )
    with connect_database(destination) as database:
        return count_rows(database, name) == row_count
