import re
import shutil
import sqlite3
from base64 import b64decode
from contextlib import closing
from html import unescape

import cv2
import numpy as np
import pyarrow as pa
import pytest
import shapely
from affine import Affine
from click.testing import CliRunner
from pyproj import CRS

import fieldpheno
from fieldpheno.cli.main import main
from fieldpheno.errors import OutputError, ResultError
from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.numbering import assign_ids
from fieldpheno.output.reader import open_result
from fieldpheno.output.run_info import RunInfo
from fieldpheno.reporting.maps import MapFrame
from fieldpheno.segmentation.model import find_model
from tests.helpers.mosaics import NORTH, WEST, save_raster
from tests.helpers.votes import PLOT_NAMES, measure_labels
from tests.reporting.pages import extract_text, render_report


def write_synthetic_result(directory, plant_count=20, layers=None, warnings=(), **columns):
    """Write a result whose plants are identical and pass every quality check, apart from `columns`."""
    transform = Affine(0.001, 0, WEST, 0, -0.001, NORTH)
    mosaic = open_mosaic(
        save_raster(directory / "a.tif", np.full((64, 64, 3), (90, 70, 50), np.uint8), transform=transform)
    )
    defaults = {
        "score": 0.9,
        "area_cm2": 50.0,
        "leaf_count": 6,
        "is_cut": False,
        "center_x": WEST,
        "center_y": NORTH,
    }
    plants = {name: np.resize(value, plant_count) for name, value in (defaults | columns).items()}
    layers = {
        "plants": pa.table(plants | {"plant_id": np.arange(plant_count) + 1}),
        "leaves": [],
        "weeds": pa.table({"weed_id": [1], "area_cm2": [1.0]}),
    } | (layers or {})
    info = RunInfo(mosaic, model=find_model("beet"), warnings=warnings)
    return write_geopackage(directory / "a.gpkg", layers, mosaic.georeference.crs, info)


def test_flight_report_shows_counts_traits_and_inline_thumbnails(trial):
    path = trial / "results/2024-05-20.gpkg"
    assert CliRunner().invoke(main, ["report", str(path)]).exit_code == 0
    page, result = path.with_suffix(".html").read_text(encoding="utf-8"), open_result(path)

    plants = result.read("plants").to_pandas()
    assert f"Plants {len(plants)} Leaves {len(result.read('leaves'))} " in extract_text(page)
    assert f"Diameter (cm) median {plants.diameter_cm[~plants.is_cut].median():.3g} " in extract_text(page)
    assert f"Plants with the lowest scores Plant {plants.plant_id[plants.score.idxmin()]} " in extract_text(
        page
    )
    assert "1 of the 4 plots" in extract_text(page)
    assert page.count('aria-label="Plant ') == 24
    assert not re.search(r"(href|src)=\"(?!data:)|url\(|<script", page)


def test_campaign_report_shows_growth_curve_of_each_imaged_plot(trial):
    page = (trial / "results/report.html").read_text(encoding="utf-8")
    cover_chart = page[page.index('id="growth"') :].split("</figure>")[0]
    lines = re.findall(r'class="sample" points="0.0 (\S+) 100.0 (\S+)"><title>(.*?)<', cover_chart)

    assert sorted(unescape(name) for *_, name in lines) == sorted(PLOT_NAMES[:3])
    assert all(float(first) < float(second) for first, second, _ in lines)
    assert "Traits in 2024-05-20" in extract_text(page)


def test_report_of_campaign_directory_is_written_to_report_html(trial, tmp_path):
    shutil.copy(trial / "results/campaign.gpkg", tmp_path)
    assert "Canopy cover (%) by day" in extract_text(render_report(tmp_path))
    assert [path.name for path in tmp_path.glob("*.html")] == ["report.html"]


def test_campaign_report_shows_curves_without_flight_results(trial, tmp_path):
    text = extract_text(render_report(shutil.copy(trial / "results/campaign.gpkg", tmp_path)))
    assert "Canopy cover (%) by day" in text
    assert "2024-05-20.gpkg is not beside" in text


@pytest.mark.parametrize(
    "transform",
    [
        Affine(0.001, 0, WEST, 0, 0.001, NORTH),
        Affine.translation(WEST, NORTH) @ Affine.rotation(30) @ Affine.scale(0.001, -0.002),
    ],
    ids=["south-up", "rotated with tall pixels"],
)
@pytest.mark.parametrize("max_sample_size_px", [1000, 40])
def test_thumbnail_outlines_align_with_pixels(tmp_path, monkeypatch, transform, max_sample_size_px):
    monkeypatch.setattr("fieldpheno.reporting.thumbnails._MAX_SAMPLE_SIZE_PX", max_sample_size_px)
    rgb = np.full((200, 200, 3), (120, 90, 60), np.uint8)
    rgb[40:100, 120:150] = rgb[80:100, 90:150] = 40, 200, 40
    mosaic = open_mosaic(save_raster(tmp_path / "a.tif", rgb, transform=transform))
    labels = (mosaic.read(mosaic.bounds).rgb[..., 1] > 150).astype(int)
    tables = measure_labels(labels, [0], [np.argwhere(labels).mean(axis=0)], mosaic.georeference)
    layers = assign_ids(lambda name: [tables[name]])
    page = render_report(
        write_geopackage(tmp_path / "a.gpkg", layers, mosaic.georeference.crs, RunInfo(mosaic))
    )

    gallery_html = page[page.index('class="gallery"') :]
    jpeg = b64decode(re.search(r'base64,([^"]*)', gallery_html)[1])
    is_green = (
        np.subtract(*cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1).astype(int).transpose(2, 0, 1)[1:]) > 60
    )
    corners = np.array(re.search(r'class="plant" d="M([^Z]*)', gallery_html)[1].split(), float).reshape(-1, 2)
    is_inside = shapely.contains_xy(shapely.Polygon(corners), *np.indices(is_green.shape)[::-1] + 0.5)
    assert (is_green & is_inside).sum() / (is_green | is_inside).sum() > (
        0.93 if max_sample_size_px == 1000 else 0.85
    )


@pytest.mark.parametrize("warnings", [[], ["The DTM is <b>offset</b>."], ["First.", "Second."]])
def test_stored_warnings_are_listed(tmp_path, warnings):
    text = extract_text(render_report(write_synthetic_result(tmp_path, warnings=warnings, score=0.1)))
    assert " ".join(warnings) in text
    assert ("raised no warning" in text) == (not warnings)
    assert ("Quality warnings" in text) == (len(warnings) == 2)
    assert "have a score below" not in text


@pytest.mark.parametrize(("score", "has_warning"), [(0.9, False), ([0.9, 0.5], True)])
def test_result_without_stored_warnings_is_checked_again(tmp_path, score, has_warning):
    path = write_synthetic_result(tmp_path, score=score)
    with closing(sqlite3.connect(path)) as database:
        database.execute("ALTER TABLE run_info DROP COLUMN warnings")
    text = extract_text(render_report(path))
    assert ("50% of the plants have a score below" in text) == has_warning
    assert "did not store its warnings" in text
    assert "raised no warning" not in text


@pytest.mark.parametrize(
    ("plant_count", "layers", "expected_text"),
    [
        (1, {}, "Plant 1 Weed patch 1 The run"),
        (
            20,
            {"rows": pa.table({"row_id": [1]}), "gaps": pa.table({"missing_plant_count": [1, 3]})},
            "Plants 20 Weed patch 1 Row 1 Gaps 2 Missing plants 4 ",
        ),
        (0, {"canopy": pa.table({"area_cm2": [9e4]})}, "where the canopy is closed. Weed patch 1 "),
    ],
)
def test_headline_counts(tmp_path, plant_count, layers, expected_text):
    assert expected_text in extract_text(render_report(write_synthetic_result(tmp_path, plant_count, layers)))


def test_weed_samples_are_distinct_and_include_largest(tmp_path):
    shapes = [shapely.multipolygons([shapely.box(WEST, NORTH - 0.02, WEST + 0.02, NORTH)]).wkb] * 100
    weeds = pa.table({"weed_id": np.arange(100) + 1, "area_cm2": [900] + [1] * 99, "geometry": shapes})
    page = render_report(write_synthetic_result(tmp_path, layers={"weeds": weeds}))
    weed_ids = re.findall(r'aria-label="Weed (\d+)"', page)
    assert len(set(weed_ids)) == 12
    assert weed_ids[-1] == "1"


def test_unreadable_or_missing_mosaic_is_reported_in_gallery(tmp_path):
    result = write_synthetic_result(tmp_path)
    (tmp_path / "a.tif").write_bytes(b"truncated")
    assert "The mosaic cannot be read" in render_report(result)
    (tmp_path / "a.tif").unlink()
    assert "no longer at ./a.tif" in render_report(result)


def test_only_existing_report_is_replaced_without_overwrite(tmp_path):
    result = write_synthetic_result(tmp_path)
    assert render_report(result) == render_report(result)
    (tmp_path / "a.html").write_text("my notes")
    for output, expected_message in (
        (None, "exists. Add --overwrite"),
        (result, "wrong extension"),
        (tmp_path / "b/c.html", "be written"),
    ):
        with pytest.raises(OutputError, match=expected_message):
            fieldpheno.report(result, output)
    assert (tmp_path / "a.html").read_text() == "my notes"
    assert "Plants 20" in extract_text(fieldpheno.report(result, overwrite=True).read_text(encoding="utf-8"))


def test_file_with_only_plots_is_rejected(tmp_path):
    with pytest.raises(ResultError, match="has no `plants` or `flights` layer"):
        fieldpheno.report(write_geopackage(tmp_path / "a.gpkg", {"plots": []}, None, RunInfo()))


def test_geographic_crs_is_mapped_to_scale_with_north_up():
    crs = CRS(4326)
    points = np.transpose(crs.get_geod().fwd([10] * 3, [60] * 3, [0, 90, 0], [0, 80, 40])[:2])
    frame = MapFrame.from_points(points, crs)
    start, east, north = frame.project_points(points) / frame.pixels_per_meter
    assert [*(east - start), *(north - start)] == pytest.approx([80, 0, 0, -40], abs=0.01)


def test_tall_field_is_rotated_without_mirroring():
    corners = np.array([(0, 0), (0, 100), (10, 100), (10, 0)]) + np.array([WEST, NORTH])
    frame = MapFrame.from_points(corners, CRS(32632))
    south_west, north_west, _, south_east = frame.project_points(corners) / frame.pixels_per_meter
    assert frame.north_deg == pytest.approx(90)
    assert [*(north_west - south_west), *(south_east - south_west)] == pytest.approx([100, 0, 0, 10], abs=0.1)
