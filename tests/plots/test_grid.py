import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from click.testing import CliRunner
from pyproj import CRS

from fieldpheno import make_grid
from fieldpheno.cli.main import main
from fieldpheno.errors import FieldphenoError, OutputError
from fieldpheno.pipeline.update import update_flight
from tests.helpers.mosaics import NORTH, UTM, WEST
from tests.helpers.plots import read_plots, save_plots

CORNERS = [(0, 4), (3, 4), (3, 0), (0, 0)]


@pytest.mark.parametrize("corners", [CORNERS, [(0, 4), (3, 4), (0, 0), (3, 0)]])
def test_plots_are_numbered_from_the_first_corner(tmp_path, corners):
    plots = read_plots(make_grid(corners, 2, 3, tmp_path / "g.gpkg", crs=UTM, serpentine=True))
    assert plots.crs == UTM
    assert plots["column"].tolist() == [1, 2, 3, 3, 2, 1]
    assert plots.geometry[4].equals(shapely.box(2, 0, 3, 2))
    assert plots.area.tolist() == pytest.approx([2] * 6)


def test_command_accepts_negative_longitudes_or_a_corner_file(tmp_path):
    points = save_plots(tmp_path / "c.geojson", shapely.points(CORNERS))
    corner_arguments = [
        "--corners",
        "-90.001,38",
        "-90,38",
        "-90,38.001",
        "-90.001,38.001",
        "--crs",
        "EPSG:4326",
    ]
    for name, arguments in {"a.gpkg": corner_arguments, "b.gpkg": [str(points)]}.items():
        result = CliRunner().invoke(
            main, ["grid", *arguments, "--rows", "2", "--columns", "5", "-o", tmp_path / name]
        )
        assert result.exit_code == 0, result.output
        assert len(read_plots(tmp_path / name)) == 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"corners": [(0, 0), (3, 4), (3, 0), (0, 4)]}, "convex quadrilateral"),
        ({"rows": 0}, "--rows 0 and --columns 2 are out of range"),
        ({"crs": None}, "require --crs"),
        ({"crs": "utm"}, "neither a file nor"),
        ({"corners": None}, "requires --detect"),
        ({"corners": "ortho.TIF"}, "as --detect ortho.TIF"),
        ({"plot_buffer": 0.75}, "at least half the size"),
        ({"plot_buffer": "0,2"}, "one distance or two"),
        ({"plot_buffer": (1, 2, 3)}, "is invalid"),
        ({"ids": "map.csv", "serpentine": True}, "--serpentine has no effect"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, overrides, message):
    with pytest.raises(FieldphenoError, match=message):
        make_grid(
            **{"corners": CORNERS, "rows": 2, "columns": 2, "output": tmp_path / "g.gpkg", "crs": UTM}
            | overrides
        )


@pytest.fixture
def existing_grid(tmp_path):
    return make_grid(CORNERS, 1, 2, tmp_path / "grid.gpkg", crs=UTM)


def test_update_of_a_plot_file_warns_that_nothing_is_recomputed(existing_grid, caplog):
    update_flight(existing_grid)
    assert "grid.gpkg has no measurements to recompute" in caplog.text


def test_existing_output_is_replaced_only_with_overwrite(existing_grid):
    original_bytes = existing_grid.read_bytes()
    with pytest.raises(OutputError, match="--overwrite"):
        make_grid(CORNERS, 2, 3, existing_grid, crs=UTM)
    assert existing_grid.read_bytes() == original_bytes
    assert make_grid(CORNERS, 2, 3, existing_grid, crs=UTM, overwrite=True) == existing_grid
    assert len(read_plots(existing_grid)) == 6


def test_write_protected_output_is_not_overwritten(existing_grid):
    existing_grid.chmod(0o444)
    with pytest.raises(OutputError, match="write-protected"):
        make_grid(CORNERS, 2, 3, existing_grid, crs=UTM, overwrite=True)
    assert len(read_plots(existing_grid)) == 2


def test_output_open_in_another_program_is_not_overwritten(existing_grid):
    with closing(sqlite3.connect(existing_grid)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        with pytest.raises(OutputError, match="open in another program"):
            make_grid(CORNERS, 2, 3, existing_grid, crs=UTM, overwrite=True)
    assert len(read_plots(existing_grid)) == 2


def test_corner_file_is_not_overwritten(tmp_path):
    corner_path = save_plots(tmp_path / "corners.gpkg", shapely.points(CORNERS))
    original_bytes = corner_path.read_bytes()
    with pytest.raises(OutputError, match="also an input"):
        make_grid(corner_path, 2, 3, corner_path, overwrite=True)
    assert corner_path.read_bytes() == original_bytes


def test_output_with_another_extension_is_rejected(tmp_path):
    with pytest.raises(OutputError, match=r"ends in \.gpkg"):
        make_grid(CORNERS, 2, 3, tmp_path / "grid.shp", crs=UTM)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("crs", [32632, CRS(UTM), CRS(UTM).to_wkt()], ids=["integer", "object", "WKT"])
def test_crs_may_have_any_type_that_pyproj_accepts(tmp_path, crs):
    assert read_plots(make_grid(CORNERS, 1, 1, tmp_path / "g.gpkg", crs=crs)).crs == UTM


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_buffer_of_a_grid_is_in_meters(tmp_path, crs):
    corners = gpd.GeoDataFrame(geometry=shapely.points(np.add(CORNERS, [WEST, NORTH])), crs=UTM).to_crs(crs)
    plots = read_plots(make_grid(corners, 1, 3, tmp_path / "g.gpkg", plot_buffer="0.5,0.1")).to_crs(UTM)
    assert plots.geometry[2].bounds == pytest.approx(
        np.add([1.1, 0.5, 1.9, 3.5], [WEST, NORTH] * 2), abs=0.001
    )


def test_ids_are_assigned_by_position(tmp_path):
    ids = pd.DataFrame([[6, 5, None], [1, 2, 3]])
    plots = read_plots(make_grid(CORNERS, 2, 3, tmp_path / "g.gpkg", crs=UTM, ids=ids))
    assert plots.index.tolist() == [6, 5, 1, 2, 3]
    assert plots.geometry[3].equals(shapely.box(2, 0, 3, 2))
    assert plots.loc[3, ["row", "column"]].tolist() == [2, 3]


@pytest.mark.parametrize("convert", [list, np.array])
def test_ids_may_be_a_nested_list_or_an_array(tmp_path, convert):
    path = make_grid(CORNERS, 2, 2, tmp_path / "grid.gpkg", crs=UTM, ids=convert([[21, 22], [12, 11]]))
    assert read_plots(path).index.tolist() == [21, 22, 12, 11]
