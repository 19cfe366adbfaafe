import sqlite3
import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
from affine import Affine
from click.testing import CliRunner

from fieldpheno.cli.main import main
from fieldpheno.output.reader import open_result
from tests.helpers.mosaics import MILLIMETER_TRANSFORM, make_soil_image, save_raster
from tests.helpers.runs import read_rows, render_beets, start_run


def invoke_run(*arguments):
    result = CliRunner().invoke(main, ["run", *map(str, arguments)], catch_exceptions=False)
    assert result.stdout == ""
    return result


def get_error_message(*arguments):
    result = invoke_run(*arguments)
    assert result.exit_code == 1
    return result.stderr.splitlines()[-1]


def make_scaled_transform(gsd_mm):
    return MILLIMETER_TRANSFORM @ Affine.scale(gsd_mm)


@pytest.fixture
def ortho(tmp_path):
    return save_raster(tmp_path / "Rüben 12.5..tif", render_beets())


def test_default_output_is_a_geopackage_beside_the_mosaic(ortho):
    first_line, *_, last_line = invoke_run(ortho).stderr.splitlines()
    output = ortho.with_suffix(".gpkg")
    rows = read_rows(output)
    assert "1 mm/px; crop: sugar beet (--crop auto); detecting plants and leaves" in first_line
    assert last_line.startswith(f"{len(rows['plants'])} plants, {len(rows['leaves'])} leaves")
    assert last_line.endswith(str(output))
    assert len(rows["leaves"]) > len(rows["plants"]) > 0
    assert set(ortho.parent.iterdir()) == {ortho, output}
    assert open_result(output).mosaic_path == ortho


def test_quiet_run_writes_only_warnings_to_stderr(ortho):
    with start_run(ortho, "-q", "--device", "cpu") as process:
        assert {line.split()[0] for line in process.stderr} == {"Warning:"}
    assert process.returncode == 0


def test_help_does_not_import_numpy():
    script = "import sys; sys.modules['numpy'] = None; from fieldpheno.cli.main import main; main()"
    assert "run" in subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)


def test_areas_are_independent_of_format_resolution_and_crs(ortho, tmp_path):
    def measure_areas(path, *options):
        assert invoke_run(path, "-o", tmp_path / "out.gpkg", "--overwrite", *options).exit_code == 0
        return [plant["area_cm2"] for plant in read_rows(tmp_path / "out.gpkg")["plants"]]

    expected = pytest.approx(measure_areas(ortho), rel=2e-3)
    cv2.imwrite(tmp_path / "photo.png", render_beets()[..., ::-1])
    assert measure_areas(tmp_path / "photo.png", "--gsd", 1) == expected
    assert (
        measure_areas(
            save_raster(
                tmp_path / "fine.tif",
                render_beets().repeat(2, 0).repeat(2, 1),
                transform=make_scaled_transform(0.5),
            )
        )
        == expected
    )
    south_up = Affine(1e-3 / 55_800, 0, 9, 0, 1e-3 / 111_412, 60)
    uint16_image = render_beets()[::-1].astype(np.uint16) * 16
    assert (
        measure_areas(
            save_raster(tmp_path / "degrees.tif", uint16_image, crs="EPSG:4326", transform=south_up)
        )
        == expected
    )


def test_field_without_plants_yields_empty_layers_with_all_columns(tmp_path):
    ortho = save_raster(tmp_path / "empty.tif", np.zeros((99, 99, 3), np.uint8), nodata=0)
    assert "0 plants, 0 leaves" in invoke_run(ortho, "--crop", "beet").stderr
    columns = open_result(ortho.with_suffix(".gpkg")).columns
    assert {"plant_id", "leaf_count", "is_cut"} <= set(columns["plants"])
    assert {"leaf_id", "azimuth_deg"} <= set(columns["leaves"])


def test_options_override_the_config_file(ortho, tmp_path):
    (tmp_path / "run.yaml").write_text("Tile size: 512 x 512\noverlap: 32\nmodel: beet\nbands: R, G, B")
    invoke_run(ortho, "--config", tmp_path / "run.yaml", "--overlap", 96)
    settings = open_result(ortho.with_suffix(".gpkg")).info["settings"]
    assert (settings["tile_size"], settings["overlap"], settings["model"]) == ([512, 512], 96, "beet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tile-size", "big"], "as in 1024x512"),
        (["--overlap", 600], "cannot overlap by 600"),
        (["--workers", 0], "workers (0) is invalid"),
        (["--gsd", "nan"], "gsd (nan) is invalid"),
        (["--model", "maize"], "maize is not a model"),
        (["--config", "none.yaml"], "none.yaml cannot be read"),
        (["-o", "plants.shp"], "ends in .gpkg"),
    ],
)
def test_invalid_option_is_rejected_before_processing(ortho, options, message):
    assert message in get_error_message(ortho, *options)
    assert list(ortho.parent.iterdir()) == [ortho]


@pytest.mark.parametrize(
    ("truncated_size", "message"), [(None, "does not exist"), (5, "cannot be read"), (400_000, "truncated")]
)
def test_unreadable_mosaic_leaves_the_previous_result_unchanged(ortho, truncated_size, message):
    ortho.write_bytes(ortho.read_bytes()[:truncated_size]) if truncated_size else ortho.unlink()
    ortho.with_suffix(".gpkg").write_bytes(b"previous")
    assert f"{ortho} " in get_error_message(ortho, "--overwrite")
    assert message in get_error_message(ortho, "--overwrite")
    assert ortho.with_suffix(".gpkg").read_bytes() == b"previous"


def test_existing_or_write_protected_output_is_not_replaced(ortho):
    output = ortho.with_suffix(".gpkg")
    output.write_bytes(b"previous")
    assert "--overwrite" in get_error_message(ortho)
    output.chmod(0o444)
    assert "write-protected" in get_error_message(ortho, "--overwrite")
    assert "is a file, not a directory" in get_error_message(ortho, "-o", output / "child.gpkg")
    assert output.read_bytes() == b"previous"


def test_output_open_in_another_program_is_rejected(ortho):
    with closing(sqlite3.connect(ortho.with_suffix(".gpkg"))) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        assert "open in another program" in get_error_message(ortho, "--overwrite")


def test_output_that_is_also_an_input_is_rejected(ortho, tmp_path):
    (tmp_path / "link.gpkg").hardlink_to(ortho)
    assert "also an input" in get_error_message(ortho, "-o", tmp_path / "link.gpkg", "--overwrite")
    assert "wrong extension" in get_error_message(ortho, "-o", ortho, "--overwrite")


def test_coarser_mosaic_yields_plants_without_leaves(tmp_path):
    pixels = cv2.resize(render_beets(), None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    ortho = save_raster(
        tmp_path / "field.tif", np.tile(pixels, (3, 3, 1)), transform=make_scaled_transform(8)
    )
    assert "detecting plants, but not their leaves" in invoke_run(ortho).stderr
    rows = read_rows(ortho.with_suffix(".gpkg"))
    assert {plant["leaf_count"] for plant in rows["plants"]} == {None}
    assert rows["leaves"] == []


def test_error_for_a_too_coarse_mosaic_suggests_alternatives(tmp_path):
    ortho = save_raster(tmp_path / "field.tif", make_soil_image(), transform=make_scaled_transform(68))
    assert "68 mm/px, which is too coarse for single plants" in get_error_message(ortho)
    assert "--plots" in get_error_message(ortho)
    assert "Omit --model" in get_error_message(ortho, "--model", "beet")


def test_every_real_mosaic_succeeds_or_fails_with_a_known_error(real_data, tmp_path):
    known_errors = ("too coarse", "--bands", "--gsd", "so no color")
    succeeded_names = set()
    for path in (real_data / "orthos").rglob("*.tif"):
        result = invoke_run(path, "-o", tmp_path)
        assert result.exit_code == 0 or any(message in result.stderr for message in known_errors), path
        succeeded_names |= set() if result.exit_code else {path.name}
    assert succeeded_names == {
        "beet_seedlings.tif",
        "lettuce.tif",
        "potato_field.tif",
        "rgb.tif",
        "soy_ortho.tif",
    }
