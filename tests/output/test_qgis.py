"""Tests against QGIS and GDAL's GeoPackage validator, both run under the system Python."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.geopackage import has_user_edits, write_geopackage
from fieldpheno.output.numbering import assign_ids
from fieldpheno.output.reader import open_result
from fieldpheno.output.run_info import RunInfo
from fieldpheno.pipeline.update import update_flight
from tests.helpers.mosaics import save_raster
from tests.helpers.votes import measure_labels

QGIS_PYTHON = os.environ.get("QGIS_PYTHON", "/usr/bin/python3")
FLIGHT_NAME = "2024-05-20"
SOIL_COLOR = (150, 110, 70)

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def run_system_python(module, *arguments):
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    if not shutil.which(QGIS_PYTHON) or subprocess.run([QGIS_PYTHON, "-c", probe]).returncode:
        pytest.skip(f"{QGIS_PYTHON} has no {module}: install python3-qgis, or set QGIS_PYTHON")
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    process = subprocess.run([QGIS_PYTHON, *arguments], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def write_single_plant_result(mosaic):
    """Write a result without leaves that has one plant in the top left quarter of `mosaic`."""
    labels = np.zeros(mosaic.bounds.shape, int)
    labels[10:40, 10:50] = 1
    tables = measure_labels(labels, [0], [(25, 30)], mosaic.georeference, has_leaves=False)
    layers = assign_ids(lambda name: [tables[name]])
    return write_geopackage(
        mosaic.path.with_suffix(".gpkg"), layers, mosaic.georeference.crs, RunInfo(mosaic)
    )


@pytest.fixture(scope="module")
def result_paths(trial, tmp_path_factory):
    directory = shutil.copytree(trial, tmp_path_factory.mktemp("qgis") / trial.name)
    soil = np.full((100, 120, 3), SOIL_COLOR, np.uint8)
    cv2.imwrite(directory / "photo.png", soil[..., ::-1])
    uint16_path = save_raster(directory / "deep.tif", soil[..., ::-1] * np.uint16(257))
    photo_path = write_single_plant_result(open_mosaic(directory / "photo.png", gsd_mm=5))
    return [
        directory / f"results/{FLIGHT_NAME}.gpkg",
        directory / "results/campaign.gpkg",
        photo_path,
        write_single_plant_result(open_mosaic(uint16_path, ["blue", "green", "red"])),
        write_geopackage(
            directory / "empty.gpkg", {"plants": [], "leaves": [], "weeds": []}, None, RunInfo()
        ),
        shutil.copy(photo_path, directory / "copy.gpkg"),
        update_flight(shutil.copy(photo_path, directory / "relinked & updated.gpkg")),
    ]


@pytest.fixture(scope="module")
def qgis_output(result_paths):
    return json.loads(
        run_system_python("qgis", Path(__file__).with_name("inspect_in_qgis.py"), *result_paths).splitlines()[
            -1
        ]
    )


def test_results_pass_the_validator(result_paths):
    script = (
        "import sys; from osgeo_utils.samples.validate_gpkg import check\n"
        "for path in sys.argv[1:]: check(path, extra_checks=True, warning_as_error=True)"
    )
    run_system_python("osgeo_utils", "-c", script, *result_paths)


def test_projects_open_without_warnings_after_a_move(qgis_output):
    assert qgis_output["warnings"] == []
    for properties in qgis_output["results"].values():
        assert properties["errors"] == []
        assert all(layer["is_valid"] for layer in properties["project"].values())
    assert qgis_output["results"][FLIGHT_NAME]["project"][FLIGHT_NAME]["crs"] == "EPSG:32632"


@pytest.mark.parametrize("load_mode", ["project", "standalone"])
def test_layers_are_styled(qgis_output, load_mode):
    flight, campaign, photo = (
        qgis_output["results"][name][load_mode] for name in (FLIGHT_NAME, "campaign", "photo")
    )
    assert flight["plants"]["attributes"] == ["leaf_count"]
    assert photo["plants"]["attributes"] == ["area_cm2"]
    assert flight["plots"]["attributes"] == campaign["plots"]["attributes"] == ["canopy_cover_pct"]
    assert flight["plots"]["legend"][-1] == "not flown"
    assert campaign["tracks"]["legend"] == ["standing", "lost", "unknown"]
    assert flight["plants"]["is_visible_zoomed_out"]
    assert not flight["leaves"]["is_visible_zoomed_out"]
    assert flight["gaps"]["aliases"]["length_m"] == "Length (m)"
    assert flight["leaves"]["aliases"]["area_cm2"] == "Area (cm²)"
    assert campaign["observations"]["aliases"]["diameter_cm"] == "Diameter (cm)"
    assert 'Yield "<t/ha>" & more' in flight["plots"]["aliases"].values()


def test_relations_link_child_rows_to_their_parent(qgis_output, trial):
    with closing(sqlite3.connect(trial / f"results/{FLIGHT_NAME}.gpkg")) as database:
        (leaf_count,) = database.execute("SELECT leaf_count FROM plants WHERE plant_id = 1").fetchone()
    assert qgis_output["results"][FLIGHT_NAME]["relations"] == {"Leaves": leaf_count}
    assert qgis_output["results"]["campaign"]["relations"]["Plot flights"] == 2
    assert qgis_output["results"]["campaign"]["relations"]["Observations"] > 0


def test_plants_can_be_split_and_deleted_without_losing_leaves(qgis_output, result_paths, trial):
    assert qgis_output["results"][FLIGHT_NAME]["is_editable"]
    original, edited = (
        open_result(path) for path in (trial / f"results/{FLIGHT_NAME}.gpkg", result_paths[0])
    )
    assert len(edited.read("leaves")) == len(original.read("leaves"))
    plants = open_result(update_flight(edited.path)).read("plants", where="is_edited")
    first_plant = original.read("plants", where="plant_id = 1")
    for column, tolerance in (("area_cm2", 0.03), ("leaf_count", 0)):
        assert sum(plants[column].drop_null().to_pylist()) == pytest.approx(
            first_plant[column][0].as_py(), tolerance
        )


def test_opening_a_result_is_not_an_edit(qgis_output, result_paths):
    assert [path.stem for path in result_paths if has_user_edits(path)] == [FLIGHT_NAME]


def test_project_of_a_copy_is_covered_by_a_notice(qgis_output, result_paths):
    image = cv2.imread(result_paths[5].with_suffix(".qgis.png"))[..., ::-1].astype(int)
    assert (image == 255).all(axis=2).mean() > 0.95
    assert (np.abs(image - (200, 0, 0)).max(axis=2) < 40).sum() > 500


@pytest.mark.parametrize("result_index", [2, 3, 6], ids=["a plain photo", "16-bit BGR", "an updated copy"])
def test_plants_are_rendered_at_their_position_over_true_colors(qgis_output, result_paths, result_index):
    image = cv2.imread(result_paths[result_index].with_suffix(".qgis.png"))[..., ::-1].astype(int)
    is_soil = np.abs(image - SOIL_COLOR).max(axis=2) < 12
    rows, columns = np.nonzero(~is_soil[5:-5, 5:-5])
    plant_bounds = np.add([rows.min(), rows.max(), columns.min(), columns.max()], 5) / 10
    assert plant_bounds == pytest.approx([10, 40, 10, 50], abs=1)
