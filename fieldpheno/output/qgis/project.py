"""The QGIS project embedded in a result, which overlays its layers on the mosaic."""

import json
import sqlite3
from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

from pyproj import CRS

from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.output.database import list_tables
from fieldpheno.output.formatting import render_template
from fieldpheno.output.qgis.relations import Relation
from fieldpheno.output.qgis.styles import Style
from fieldpheno.output.run_info import make_relative_path

PROJECT_NAME = "fieldpheno"
_LAYERS_TOP_TO_BOTTOM = (
    "checked",
    "tracks",
    "gaps",
    "rows",
    "leaves",
    "plants",
    "weeds",
    "canopy",
    "plots",
    "flown",
)


@dataclass(frozen=True)
class Project:
    styles: list[Style]
    relations: list[Relation]
    crs: CRS | None
    mosaic: Mosaic | None

    def embed(self, database: sqlite3.Connection, path: Path) -> None:
        """Store the project in `database`, a GeoPackage whose final location is `path`."""
        content = _encode_archive({f"{PROJECT_NAME}.qgs": self._render_xml(database, path).encode()})
        metadata = {
            "last_modified_time": datetime.now().isoformat(timespec="seconds"),
            "last_modified_user": PROJECT_NAME,
        }
        database.execute(
            "CREATE TABLE IF NOT EXISTS qgis_projects(name TEXT PRIMARY KEY, metadata BLOB, content BLOB)"
        )
        row = [PROJECT_NAME, json.dumps(metadata), content]
        database.execute("INSERT OR REPLACE INTO qgis_projects VALUES (?, ?, ?)", row)

    def _render_xml(self, database: sqlite3.Connection, path: Path) -> str:
        crs = raster_crs = self.crs
        rasters = []
        if self.mosaic:
            rasters = [source_file.path for source_file in self.mosaic.metadata.source.files]
            if not self.mosaic.georeference.is_on_earth:
                # QGIS positions a plain photo in pixels. Two CRSs that differ only in unit scale it.
                crs = raster_crs = _make_local_crs(self.mosaic.georeference.meters_per_unit)
                if self.mosaic.metadata.transform is None:
                    raster_crs = _make_local_crs(self.mosaic.stored_pixel_size_mm[0] / 1000)
        return render_template(
            "fieldpheno.output",
            "project.qgs",
            path=path,
            map_styles=[
                style for name in _LAYERS_TOP_TO_BOTTOM for style in self.styles if style.layer == name
            ],
            table_styles=[style for style in self.styles if style.layer not in _LAYERS_TOP_TO_BOTTOM],
            relations=self.relations,
            crs=crs,
            extent=self._compute_extent(database),
            rasters=[(raster.stem, make_relative_path(raster, path.parent)) for raster in rasters],
            raster_crs=raster_crs,
            encoding=self.mosaic and self.mosaic.encoding,
        )

    def _compute_extent(self, database: sqlite3.Connection) -> tuple[float, ...]:
        if not self.mosaic:
            query = "SELECT min(min_x), min(min_y), max(max_x), max(max_y) FROM gpkg_contents"
            extent = database.execute(query).fetchone()
            return (0, 0, 1, 1) if None in extent else extent
        height, width = self.mosaic.bounds.shape
        x, y = self.mosaic.georeference.to_map([0, 0, height, height], [0, width, 0, width])
        return x.min(), y.min(), x.max(), y.max()


def has_generated_project(database: sqlite3.Connection) -> bool:
    """Return whether `database` has the project that fieldpheno embedded, not one that QGIS saved over it."""
    if "qgis_projects" not in list_tables(database):
        return False
    rows = database.execute("SELECT metadata FROM qgis_projects WHERE name = ?", [PROJECT_NAME]).fetchall()
    return any(json.loads(metadata).get("last_modified_user") == PROJECT_NAME for (metadata,) in rows)


def relink_projects(database: sqlite3.Connection, path: Path, old_name: str | None = None) -> None:
    """Make the projects in `database` read their layers from `path`, its name after a copy or a rename.

    `old_name` is the previous file name. By default it is taken from the layers that fieldpheno added.
    """
    if "qgis_projects" not in list_tables(database):
        return
    for name, content in database.execute("SELECT name, content FROM qgis_projects").fetchall():
        with ZipFile(BytesIO(bytes.fromhex(content))) as archive:
            files = {member: archive.read(member) for member in archive.namelist()}
        relinked_files = {
            member: _relink_xml(data, path, old_name) if member.endswith(".qgs") else data
            for member, data in files.items()
        }
        if relinked_files != files:
            query = "UPDATE qgis_projects SET content = ? WHERE name = ?"
            database.execute(query, [_encode_archive(relinked_files), name])


def _relink_xml(xml: bytes, path: Path, old_name: str | None) -> bytes:
    project = ElementTree.fromstring(xml)
    layers = [
        (layer.findtext("id", ""), source, *source.text.rpartition("|layername="))
        for layer in project.iter("maplayer")
        if (source := layer.find("datasource")) is not None and source.text
    ]
    old_files = {file for layer_id, _, file, _, _ in layers if layer_id.startswith(f"{PROJECT_NAME}_")}
    old_files = (old_files | {f"./{old_name or path.name}"}) - {"", f"./{path.name}"}
    stale_layers = [layer for layer in layers if layer[2] in old_files]
    for _, source, _, separator, options in stale_layers:
        source.text = f"./{path.name}{separator}{options}"
    return ElementTree.tostring(project, "utf-8") if stale_layers else xml


def _encode_archive(files: dict[str, bytes]) -> str:
    """Return a .qgz archive of `files` as hex text, which is how QGIS stores a project in a GeoPackage."""
    archive = BytesIO()
    with ZipFile(archive, "w", ZIP_DEFLATED) as zip_file:
        for name, data in files.items():
            zip_file.writestr(name, data)
    return archive.getvalue().hex()


def _make_local_crs(meters_per_unit: float) -> CRS:
    return CRS(f"+proj=tmerc +datum=WGS84 +to_meter={meters_per_unit}")
