import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date
from functools import partial
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import geopandas
import pyarrow as pa
import pyogrio
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from pyproj import CRS

from fieldpheno.errors import ConfigError, OutputError, ResultError
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output import geopackage
from fieldpheno.output.geopackage import check_geopackage_path, has_user_edits, is_in_use, write_geopackage
from fieldpheno.output.reader import open_result
from fieldpheno.output.run_info import RunInfo
from fieldpheno.output.schema import LAYERS
from tests.helpers.mosaics import make_soil_image, save_raster

UTM = CRS(32632)
CRASH_SCRIPT = (
    "import os, sqlite3, sys; editor = sqlite3.connect(sys.argv[1]);"
    "editor.executescript('PRAGMA journal_mode = WAL; DELETE FROM plants'); os._exit(0)"
)


def make_plants(*ids):
    squares = [shapely.MultiPolygon([shapely.box(i, 0, i + 0.5, 0.5)]).wkb for i in ids]
    return pa.table({"plant_id": ids, "height_cm": [i / 2 for i in ids], "geometry": squares})


def read_plant_ids(path):
    return open_result(path).read("plants")["plant_id"].to_pylist()


@pytest.fixture
def existing_path(tmp_path):
    return write_geopackage(tmp_path / "bébé field.gpkg", {"plants": make_plants(1)}, UTM, RunInfo())


@pytest.mark.parametrize("batch_bytes", [0, geopackage.BATCH_BYTES])
def test_rows_are_sorted_by_id_and_have_all_columns(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr(geopackage, "BATCH_BYTES", batch_bytes)
    blocks = [make_plants(9).slice(0, 0), make_plants(4, 2), make_plants(3), make_plants(1)]
    result = open_result(write_geopackage(tmp_path / "a.gpkg", {"plants": iter(blocks)}, UTM, RunInfo()))

    table = result.read("plants")
    assert table.select(["plant_id", "height_cm", "geometry"]).equals(make_plants(1, 2, 3, 4))
    assert table["leaf_count"].null_count == 4
    assert result.read_crs("plants") == UTM


@pytest.mark.parametrize("crs", [UTM, None])
def test_empty_layers_keep_their_columns(tmp_path, crs):
    layers = {"plants": [], "leaves": [], "weeds": []}
    result = open_result(write_geopackage(tmp_path / "a.gpkg", layers, crs, RunInfo()))
    for name in [*layers, "checked"]:
        table = result.read(name)
        assert len(table) == 0
        assert dict(zip(table.column_names, table.schema.types, strict=True)) == (
            LAYERS[name].columns | {"geometry": pa.binary()}
        )


def test_source_resolves_after_result_and_mosaic_are_moved(tmp_path):
    (tmp_path / "old").mkdir()
    mosaic = open_mosaic(save_raster(tmp_path / "old/ortho.tif", make_soil_image()))
    info = RunInfo(mosaic, date(2024, 5, 20), settings={"overlap": 64})
    write_geopackage(tmp_path / "old/a.gpkg", {"plants": []}, UTM, info)

    result = open_result((tmp_path / "old").rename(tmp_path / "new") / "a.gpkg")
    assert result.mosaic_path == tmp_path / "new/ortho.tif"
    assert result.info["flight_date"] == "2024-05-20"
    assert result.info["settings"] == {"overlap": 64}


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ConfigError])
def test_stream_error_leaves_existing_result_unchanged(existing_path, monkeypatch, error_type):
    monkeypatch.setattr(geopackage, "BATCH_BYTES", 0)

    def generate_blocks():
        yield from (make_plants(5), make_plants(6), make_plants(7))
        raise error_type

    with pytest.raises(error_type):
        write_geopackage(existing_path, {"plants": generate_blocks()}, UTM, RunInfo())
    assert read_plant_ids(existing_path) == [1]
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_missing_directory_raises_output_error(tmp_path):
    with pytest.raises(OutputError, match=r"a\.gpkg could not be written"):
        write_geopackage(tmp_path / "missing/a.gpkg", {"plants": []}, UTM, RunInfo())


@pytest.mark.parametrize(
    "editor_sql", ["PRAGMA journal_mode = WAL; CREATE TABLE notes (text)", "BEGIN IMMEDIATE"]
)
def test_file_in_use_is_not_replaced(existing_path, caplog, editor_sql):
    with closing(sqlite3.connect(existing_path)) as editor:
        editor.executescript(editor_sql)
        written_path = write_geopackage(existing_path, {"plants": make_plants(2)}, UTM, RunInfo())
    assert (read_plant_ids(existing_path), read_plant_ids(written_path)) == ([1], [2])
    assert written_path.name in caplog.text


def test_stale_journal_is_not_applied_to_new_result(existing_path):
    subprocess.run([sys.executable, "-c", CRASH_SCRIPT, existing_path], check=True)
    assert len(list(existing_path.parent.iterdir())) > 1

    assert write_geopackage(existing_path, {"plants": make_plants(2)}, UTM, RunInfo()) == existing_path
    assert read_plant_ids(existing_path) == [2]
    assert not is_in_use(existing_path)
    assert read_plant_ids(existing_path.with_stem("bébé field-corrected")) == []


def test_open_result_rejects_missing_newer_and_invalid_files(existing_path):
    with pytest.raises(ResultError, match="does not exist"):
        open_result(existing_path.with_name("missing.gpkg"))
    with closing(sqlite3.connect(existing_path)) as database:
        database.executescript("UPDATE run_info SET format_version = 99")
    with pytest.raises(ResultError, match="later release"):
        open_result(existing_path)
    existing_path.write_bytes(b"II*\0" * 100)
    with pytest.raises(ResultError, match="is not a result"):
        open_result(existing_path)


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_project_sources(path):
    with closing(sqlite3.connect(path)) as database:
        (content,) = database.execute("SELECT content FROM qgis_projects").fetchone()
    project = ElementTree.fromstring(ZipFile(BytesIO(bytes.fromhex(content))).read("fieldpheno.qgs"))
    return {source.text.partition("|")[0] for source in project.iter("datasource")}


def add_user_layer(path, name="notes"):
    notes = geopandas.GeoDataFrame({"text": ["hail"]}, geometry=[shapely.Point(9, 50)], crs=4326)
    notes.to_file(path, layer=name)
    return notes


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM plants",
        "ALTER TABLE plants ADD COLUMN rating INTEGER",
        "CREATE TABLE notes (text)",
        "CREATE VIEW tall AS SELECT * FROM plants",
        "UPDATE layer_styles SET styleQML = styleQML || ' '",
        "INSERT INTO qgis_projects SELECT 'mine', metadata, content FROM qgis_projects",
        "DROP TABLE checked",
        "DROP TABLE fieldpheno_checksums",
    ],
)
def test_edited_file_is_renamed_and_relinked(existing_path, script):
    execute_sql(existing_path, script)
    assert has_user_edits(existing_path)
    write_geopackage(existing_path, {"plants": make_plants(2)}, UTM, RunInfo())

    backup_path = existing_path.with_name("bébé field-corrected.gpkg")
    assert has_user_edits(backup_path)
    assert not has_user_edits(existing_path)
    assert read_project_sources(backup_path) == {f"./{backup_path.name}"}
    assert read_project_sources(existing_path) == {f"./{existing_path.name}"}


def test_unedited_file_is_replaced_after_its_bytes_change(existing_path):
    original_bytes = existing_path.read_bytes()
    execute_sql(existing_path, "PRAGMA journal_mode = WAL; ANALYZE; VACUUM")
    assert existing_path.read_bytes() != original_bytes
    write_geopackage(existing_path, {"plants": make_plants(2)}, UTM, RunInfo())
    assert list_names(existing_path.parent) == [existing_path.name]


def test_user_layers_are_copied_instead_of_renaming_the_file(existing_path):
    notes = add_user_layer(existing_path)
    execute_sql(existing_path, "INSERT INTO layer_styles (f_table_name, styleQML) VALUES ('notes', 'red')")
    for plant_id in (2, 3):
        write_geopackage(
            existing_path, {"plants": make_plants(plant_id)}, UTM, RunInfo(), keep_user_layers=True
        )
    assert list_names(existing_path.parent) == [existing_path.name]
    assert read_plant_ids(existing_path) == [3]
    assert_geodataframe_equal(geopandas.read_file(existing_path, layer="notes"), notes)
    styles = open_result(existing_path).read("layer_styles", ["styleQML"], "f_table_name = 'notes'")
    assert styles["styleQML"].to_pylist() == ["red"]
    assert has_user_edits(existing_path)

    execute_sql(existing_path, "DELETE FROM plants")
    write_geopackage(existing_path, {"plants": make_plants(4)}, UTM, RunInfo(), keep_user_layers=True)
    assert read_plant_ids(existing_path.with_stem("bébé field-corrected")) == []


def test_journal_of_a_deleted_file_is_not_applied_to_new_result(existing_path):
    subprocess.run([sys.executable, "-c", CRASH_SCRIPT, existing_path], check=True)
    existing_path.unlink()
    write_geopackage(existing_path, {"plants": make_plants(2, 3)}, UTM, RunInfo())
    assert list_names(existing_path.parent) == [existing_path.name]
    assert read_plant_ids(existing_path) == [2, 3]


def test_temporary_directory_of_a_killed_writer_is_removed(existing_path):
    for suffix, name in (("abcd1234", "temporary.gpkg-journal"), ("personal", "notes.txt")):
        directory = existing_path.with_name(f".{existing_path.name}.{suffix}")
        directory.mkdir()
        (directory / name).touch()
    write_geopackage(existing_path, {"plants": []}, UTM, RunInfo())
    assert list_names(existing_path.parent) == [f".{existing_path.name}.personal", existing_path.name]


@pytest.mark.parametrize("name", ["!Drone/a.gpkg", "new!plots.gpkg", "a;b.gpkg", "x.zip!/100% #1.gpkg"])
def test_path_is_not_parsed_as_a_uri(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    write_geopackage(path, {"plants": make_plants(7)}, UTM, RunInfo())
    assert [file for file in Path().rglob("*") if file.is_file()] == [path]
    assert read_plant_ids(path) == [7]
    assert open_result(path).read_crs("plants") == UTM


def test_path_that_is_not_utf8_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=r"Fl\?che\.gpkg is not a valid UTF-8 path"):
        check_geopackage_path(tmp_path / "Fl\udce4che.gpkg", [], overwrite=False)


@pytest.mark.parametrize("plant_count", [3, 500])
def test_damaged_table_is_not_read_as_a_shorter_one(tmp_path, plant_count):
    path = write_geopackage(
        tmp_path / "a.gpkg", {"plants": make_plants(*range(1, plant_count + 1))}, UTM, RunInfo()
    )
    content = bytearray(path.read_bytes())
    page_start = content.index(make_plants(plant_count // 2)["geometry"][0].as_py()) // 4096 * 4096
    content[page_start : page_start + 4096] = bytes(4096)
    path.write_bytes(content)
    for columns in (None, ["area_cm2"]):
        with pytest.raises(ResultError, match=r"a\.gpkg is damaged"):
            open_result(path).read("plants", columns)
    assert has_user_edits(path)


def test_missing_spatial_index_raises_output_error(existing_path, monkeypatch):
    """GDAL reports no error if the disk becomes full while it builds the index."""
    monkeypatch.setattr(pyogrio, "write_arrow", partial(pyogrio.write_arrow, SPATIAL_INDEX="NO"))
    with pytest.raises(OutputError, match="the layer plants is incomplete"):
        write_geopackage(existing_path, {"plants": make_plants(2)}, UTM, RunInfo())
    assert read_plant_ids(existing_path) == [1]
