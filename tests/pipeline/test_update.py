"""Updates of edited results. The edits are made with GDAL, which rewrites a layer, and with SQL."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from shapely.affinity import translate

import fieldpheno
from fieldpheno.cli.main import main
from fieldpheno.errors import PlotsError
from fieldpheno.output.geopackage import has_user_edits
from fieldpheno.pipeline.update import update_flight
from tests.helpers.mosaics import NORTH, UTM, WEST, save_raster
from tests.helpers.plots import make_box, read_plots, save_coarse_mosaic, save_plots

FORMAT_1_FLIGHT = Path(__file__).parents[1] / "fixtures/format_1/flight"
PLOT_AREA_CM2 = 120 * 100
BLOCK_HEIGHT_CM = 20


def make_map_box(left, top, right, bottom):
    return translate(make_box(left, top, right, bottom), WEST, NORTH)


def read_layer(path, layer):
    return gpd.read_file(path, layer=layer)


def write_layer(path, layer, *frames):
    pd.concat(frames, ignore_index=True).to_file(path, layer=layer, promote_to_multi=True)


def make_features(*shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=UTM)


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def update_and_verify(path):
    """Update `path`, and check that it is intact and that a second update changes no byte."""
    content = update_flight(path).read_bytes()
    assert update_flight(path).read_bytes() == content
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def find_central_plant(path):
    """Return an uncut plant of plot A that has a neighbor on either side in its row."""
    plants = read_layer(path, "plants").query("plot_id == 'A' and not is_cut")
    return plants.loc[plants.distance(make_map_box(0, 0, 1.2, 1).centroid).idxmin()]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A result with 4 plots of beets, on a level DSM with a raised block around (0.25, 0.25)."""
    directory = tmp_path_factory.mktemp("update")
    fieldpheno.simulate(directory / "ortho.tif", width=2.4, height=2, gsd=2, leaf_length=6).unlink()
    elevations = np.full((200, 240), 100, np.float32)
    elevations[20:30, 20:30] += BLOCK_HEIGHT_CM / 100
    dsm = save_raster(directory / "dsm.tif", elevations, transform=Affine(0.01, 0, WEST, 0, -0.01, NORTH))
    shapes = [make_map_box(x, y, x + 1.2, y + 1) for y in (0, 1) for x in (0, 1.2)]
    plots = make_features(*shapes, plot_id=list("ABCD"), line=list("xyyx"))
    return fieldpheno.run(directory / "ortho.tif", plots=plots, genotype="line", dsm=dsm, seeds_per_plot=20)


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "moved") / original.name


def test_unedited_result_is_not_written(path, original):
    assert update_flight(path).read_bytes() == original.read_bytes()
    assert not has_user_edits(path)


def test_user_additions_are_retained_and_change_no_trait(path, original):
    notes = make_features(shapely.Point(WEST, NORTH), text=["hail"])
    notes.to_file(path, layer="notes")
    for layer in ("plants", "rows", "plots", "genotypes"):
        execute_sql(path, f"""ALTER TABLE "{layer}" ADD COLUMN "my ""note""\" TEXT DEFAULT 'kept'""")
    execute_sql(path, "UPDATE layer_styles SET styleQML = 'mine' WHERE f_table_name = 'plants'")
    update_and_verify(path)
    for layer in ("plants", "leaves", "weeds", "rows", "gaps", "plots", "genotypes", "repeatability"):
        expected = read_layer(original, layer)
        assert_frame_equal(read_layer(path, layer)[expected.columns], expected)
    assert_frame_equal(read_layer(path, "notes"), notes)
    assert read_layer(path, "layer_styles").query("f_table_name == 'plants'").styleQML.tolist() == ["mine"]
    assert pd.read_csv(path.with_name("ortho_plots.csv"))['my "note"'].tolist() == ["kept"] * 4


def test_deleted_plant_leaves_a_gap_in_every_table(path, original):
    plant, old_rows = find_central_plant(path), read_layer(path, "rows")
    write_layer(path, "rows", old_rows.assign(rating=old_rows.row_id * 10))
    execute_sql(path, f"DELETE FROM plants WHERE plant_id = {plant.plant_id}")
    assert CliRunner().invoke(main, ["update", str(path)]).exit_code == 0
    update_and_verify(path)

    old, new = read_plots(original), read_plots(path)
    assert (new.plant_count - old.plant_count).tolist() == [-1, 0, 0, 0]
    assert (new.missing_plant_count - old.missing_plant_count).tolist() == [1, 0, 0, 0]
    assert new.establishment_pct.A == old.establishment_pct.A - 5
    lost_cm2 = (old.canopy_cover_pct - new.canopy_cover_pct).A / 100 * PLOT_AREA_CM2
    assert lost_cm2 == pytest.approx(plant.area_cm2, rel=0.05)
    assert len(gpd.read_file(path, layer="gaps", bbox=plant.geometry.bounds)) == 1
    assert len(read_layer(original, "leaves")) - len(read_layer(path, "leaves")) == plant.leaf_count
    rows = read_layer(path, "rows")
    assert (old_rows.plant_count - rows.plant_count).tolist() == (rows.row_id == plant.row_id).tolist()
    assert rows.rating.tolist() == (rows.row_id * 10).tolist()
    assert pd.read_csv(path.with_name("ortho_plots.csv")).plant_count.tolist() == new.plant_count.tolist()
    means = pd.read_csv(path.with_name("ortho_genotypes.csv")).query("trait == 'plant_count'").adjusted_mean
    assert means.mean() == pytest.approx(new.plant_count.mean(), abs=0.01)
    assert has_user_edits(path)


def test_drawn_plants_are_measured(path, original):
    plants = read_layer(path, "plants")
    corners = shapely.get_coordinates(make_map_box(2.35, 0.5, 2.45, 0.6))
    bow_tie = shapely.Polygon(corners[[0, 2, 1, 3]])
    write_layer(path, "plants", plants, make_features(make_map_box(0.2, 0.2, 0.3, 0.3), bow_tie, None))
    update_and_verify(path)

    updated = read_layer(path, "plants")
    square, cut, empty = (row for _, row in updated.tail(3).iterrows())
    assert updated.plant_id.tolist() == list(range(1, len(plants) + 4))
    assert updated.is_edited.tolist() == [False] * len(plants) + [True] * 3
    traits = square[["area_cm2", "perimeter_cm", "diameter_cm", "solidity", "height_cm"]].tolist()
    assert traits == pytest.approx([100, 40, 200**0.5, 1, BLOCK_HEIGHT_CM], rel=0.02)
    assert (square.center_x - WEST, NORTH - square.center_y) == pytest.approx((0.25, 0.25))
    assert (square.plot_id, square.is_cut, cut.is_cut) == ("A", False, True)
    assert cut.area_cm2 == pytest.approx(50, rel=0.01)
    assert pd.isna([square.leaf_count, empty.area_cm2, empty.plot_id]).all()
    assert read_plots(path).plant_count.A == read_plots(original).plant_count.A + 1


def test_imperceptible_edit_reproduces_the_traits_of_the_run(path, original):
    for layer in ("plants", "leaves", "plots"):
        features = read_layer(path, layer)
        write_layer(path, layer, features.set_geometry(features.translate(1e-8)))
    update_and_verify(path)
    tolerances = {
        "plants": {
            "area_cm2": 1,
            "diameter_cm": 1e-3,
            "solidity": 1e-3,
            "gli": 0.01,
            "leaf_count": 0,
            "bbch": 0,
        },
        "leaves": {
            "area_cm2": 0.5,
            "perimeter_cm": 1e-3,
            "length_cm": 0.1,
            "width_cm": 0.1,
            "azimuth_deg": 3,
        },
        "plots": {
            "canopy_cover_pct": 0.02,
            "gli_mean": 1e-5,
            "gli_canopy_mean": 0.01,
            "height_mean_cm": 1e-3,
        },
    }
    for layer, columns in tolerances.items():
        old, new = read_layer(original, layer), read_layer(path, layer)
        assert new.is_edited.all()
        for column, tolerance in columns.items():
            assert (new[column] - old[column]).abs().quantile(0.8) <= tolerance, column


def test_split_and_merged_plants_get_their_leaves_by_overlap(path):
    plant, plants = find_central_plant(path), read_layer(path, "plants")
    merged = plants[plants.plant_id != plant.plant_id].head(2)
    west, south, _, north = plant.geometry.bounds
    half = shapely.box(west, south, plant.center_x, north)
    parts = make_features(
        plant.geometry & half, plant.geometry - half, plant_id=[plant.plant_id] * 2, note="split"
    )
    unchanged = plants[~plants.plant_id.isin([plant.plant_id, *merged.plant_id])]
    write_layer(path, "plants", unchanged, parts, merged.dissolve())
    leaf_count = len(read_layer(path, "leaves"))
    update_and_verify(path)

    updated, leaves = read_layer(path, "plants").set_index("plant_id"), read_layer(path, "leaves")
    parts, union = updated[updated.note == "split"], updated.loc[merged.plant_id.iloc[0]]
    assert parts.index.tolist() == [plant.plant_id, len(plants) + 1]
    assert parts.leaf_count.sum() == plant.leaf_count > parts.leaf_count.max()
    assert parts.area_cm2.sum() == pytest.approx(plant.area_cm2, rel=0.03)
    assert union.leaf_count == merged.leaf_count.sum()
    assert updated.is_edited.sum() == 3
    assert len(leaves) == leaf_count
    assert leaves.plant_id.value_counts().to_dict() == updated.leaf_count.to_dict()


def test_plant_moved_to_weeds_and_back(path, original):
    plant, plants, weeds = find_central_plant(path), read_layer(path, "plants"), read_layer(path, "weeds")
    others = plants[plants.plant_id != plant.plant_id]
    write_layer(path, "plants", others)
    write_layer(path, "weeds", weeds, make_features(plant.geometry))
    update_and_verify(path)
    old, new, weed = (
        read_plots(original).loc["A"],
        read_plots(path).loc["A"],
        read_layer(path, "weeds").iloc[-1],
    )
    assert (weed.weed_id, weed.is_edited) == (len(weeds) + 1, True)
    assert weed.area_cm2 == pytest.approx(plant.area_cm2, rel=0.03)
    assert new.weed_cover_pct - old.weed_cover_pct == pytest.approx(
        100 * plant.area_cm2 / PLOT_AREA_CM2, rel=0.1
    )

    write_layer(path, "plants", read_layer(path, "plants"), make_features(plant.geometry))
    execute_sql(path, f"DELETE FROM weeds WHERE weed_id = {weed.weed_id}")
    update_and_verify(path)
    new = read_plots(path).loc["A"]
    assert new.plant_count == old.plant_count
    assert new.canopy_cover_pct == pytest.approx(old.canopy_cover_pct, rel=0.01)


def test_edited_leaves_are_measured_and_counted(path, caplog):
    plant, leaves = find_central_plant(path), read_layer(path, "leaves")
    x, y = plant.center_x, plant.center_y
    eastward = shapely.box(x + 0.1, y - 0.01, x + 0.18, y + 0.01)
    drawn = make_features(eastward, make_map_box(5, 5, 5.1, 5.1), plant_id=[plant.plant_id, None])
    write_layer(path, "leaves", leaves.drop(leaves.index[leaves.plant_id == plant.plant_id][:2]), drawn)
    update_and_verify(path)

    leaf, orphan = (row for _, row in read_layer(path, "leaves").tail(2).iterrows())
    assert leaf[["area_cm2", "length_cm", "width_cm", "azimuth_deg"]].tolist() == pytest.approx(
        [16, 8, 2, 90], 0.02
    )
    assert pd.isna([orphan.plant_id, orphan.azimuth_deg]).all()
    assert "without a plant" in caplog.text
    edited = read_layer(path, "plants").query("is_edited")
    assert edited[["plant_id", "leaf_count"]].to_numpy().tolist() == [[plant.plant_id, plant.leaf_count - 1]]


def test_moved_added_and_deleted_plots(path, original):
    plots = read_layer(path, "plots")
    shapes = plots.geometry.tolist()
    moved = plots.head(1).set_geometry([shapes[1]], crs=UTM)
    write_layer(path, "plots", moved, plots.iloc[[2]], make_features(shapes[3], make_map_box(9, 9, 10, 10)))
    update_and_verify(path)

    old, new = read_plots(original), read_plots(path)
    assert new.is_edited.to_dict() == {"A": True, "C": False, "3": True, "4": True}
    for column in ("plant_count", "canopy_cover_pct", "gli_mean", "height_mean_cm", "row_count"):
        expected = [*old[column][["B", "C", "D"]], np.nan]
        assert new[column].tolist() == pytest.approx(expected, rel=0.01, abs=1e-3, nan_ok=True)
    assert new.quality_flag["4"] == "not_imaged"
    assert read_layer(path, "plants").plot_id.value_counts().to_dict() == new.plant_count.dropna().to_dict()


def test_plants_are_not_counted_under_drawn_canopy(path):
    execute_sql(path, "DELETE FROM plants WHERE plot_id = 'A'")
    write_layer(path, "canopy", make_features(make_map_box(0, 0, 1.2, 0.5)))
    update_and_verify(path)
    plot = read_plots(path).loc["A"]
    assert plot.canopy_cover_pct == pytest.approx(50, abs=0.2)
    assert pd.isna(plot.plant_count)
    assert "closed_canopy" in plot.quality_flag


def test_all_plants_and_plots_can_be_deleted(path):
    execute_sql(path, "DELETE FROM plants")
    update_and_verify(path)
    assert read_plots(path)[["plant_count", "canopy_cover_pct"]].to_numpy().tolist() == [[0, 0]] * 4
    execute_sql(path, "DELETE FROM plots")
    update_and_verify(path)
    assert [len(read_layer(path, name)) for name in ("leaves", "rows", "gaps", "genotypes")] == [0] * 4


def test_plot_shapes_move_plots_of_a_coarse_result_without_an_edit(tmp_path):
    plots = save_plots(tmp_path / "plots.gpkg", [make_box(1, 5, 3, 7), make_box(4, 5, 6, 7)], plot_id=[1, 2])
    path = fieldpheno.run(save_coarse_mosaic(tmp_path / "ortho.tif"), plots=plots)
    update_flight(path, pd.Series({1: make_map_box(1, 2, 3, 4), 7: make_map_box(7, 2, 8, 3)}))
    assert read_plots(path).canopy_cover_pct.tolist() == [50, 0, 100]
    assert not has_user_edits(path)

    plots = read_layer(path, "plots")
    write_layer(path, "plots", plots.set_geometry(plots.translate(0, 0.5)))
    update_flight(path, pd.Series({1: make_map_box(1, 6, 3, 8)}))
    assert read_plots(path).canopy_cover_pct.tolist() == [50, 0, 50]
    assert has_user_edits(path)


def test_null_plot_shape_deletes_the_plot_and_releases_its_plants(path):
    plots = read_plots(path)
    old_id = plots.plant_count.idxmax()
    update_flight(path, pd.Series({old_id: None, "Z": plots.geometry[old_id]}))
    updated = read_plots(path)
    assert set(updated.index) == {*plots.index, "Z"} - {old_id}
    assert updated.plant_count["Z"] == plots.plant_count[old_id] > 0


def test_edited_csv_is_renamed(path):
    csv_path = path.with_name("ortho_plots.csv")
    csv_path.write_text("my analysis")
    update_flight(path)
    assert csv_path.read_text() == "my analysis"
    for plant_id in (1, 2):
        execute_sql(path, f"DELETE FROM plants WHERE plant_id = {plant_id}")
        update_flight(path)
    assert [file.read_text() for file in path.parent.glob("*-corrected*")] == ["my analysis"]
    assert pd.read_csv(csv_path).plant_count.sum() == len(read_layer(path, "plants"))


def test_failed_update_changes_nothing(path):
    execute_sql(path, "DELETE FROM plants WHERE plant_id = 1; ALTER TABLE plots DROP COLUMN line")
    content = path.read_bytes()
    with pytest.raises(PlotsError, match="line"):
        update_flight(path)
    assert path.read_bytes() == content


def test_update_works_while_another_program_has_the_file_open(path):
    with closing(sqlite3.connect(path)) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; DELETE FROM plants WHERE plot_id = 'A'")
        subprocess.run([sys.executable, "-m", "fieldpheno", "update", path], check=True)
        assert editor.execute("SELECT plant_count FROM plots WHERE plot_id = 'A'").fetchall() == [(0,)]


def test_format_1_result_is_updated_and_gains_the_new_layers(tmp_path):
    path = shutil.copytree(FORMAT_1_FLIGHT, tmp_path / "flight") / "ortho.gpkg"
    old_plots, plants = read_plots(path), read_layer(path, "plants")
    deleted = plants.dropna(subset="plot_id").iloc[-1]
    execute_sql(path, f"DELETE FROM plants WHERE plant_id IN (1, {deleted.plant_id})")
    reshaped = plants.head(1).set_geometry(plants.head(1).convex_hull)
    reshaped.to_file(path, layer="plants", mode="a", promote_to_multi=True)
    execute_sql(path, "ALTER TABLE plots ADD COLUMN row_count INTEGER DEFAULT 9")
    update_and_verify(path)

    plots, updated = read_plots(path), read_layer(path, "plants")
    assert (old_plots.plant_count - plots.plant_count).tolist() == (plots.index == deleted.plot_id).tolist()
    assert plots.user_row_count.tolist() == [9, 9]
    assert plots.gli_canopy_mean.gt(plots.gli_mean).all()
    assert updated.is_edited.tolist() == [False] * (len(updated) - 1) + [True]
    assert updated.solidity.iloc[-1] == pytest.approx(1)
    assert not any(read_layer(path, name).is_edited.any() for name in ("leaves", "weeds", "plots"))
    assert read_layer(path, "rows").crs == read_layer(path, "gaps").crs == UTM
    assert {"rows", "gaps"} <= set(read_layer(path, "layer_styles").f_table_name)
    write_layer(path, "plants", updated)  # The foreign key of format 1 would prevent this.
