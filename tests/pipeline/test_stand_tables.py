"""End-to-end tests of rows, gaps, closed canopy, the crop option and the plot tables."""

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import fieldpheno
from fieldpheno.errors import ConfigError, MosaicError, OutputError, PlotsError
from fieldpheno.geometry.box import Size
from fieldpheno.output.reader import open_result
from tests.helpers.mosaics import NORTH, UTM, WEST, save_raster
from tests.helpers.plots import make_box, make_transform, read_plots, save_coarse_mosaic, save_plots
from tests.helpers.runs import make_field, read_rows

SEED_COUNT, SPACING_M, ROW_SPACING_M = 10, 0.3, 0.6
MISSING_SEEDS = {(1, 0, 0), (2, 1, 4), (2, 1, 5), (2, 0, 9)}
"""As (plot, row, seed), in four plots of two rows."""
PLOTS = [
    make_box(0.3 + 3.6 * (plot % 2), 0.3 + 1.5 * (plot // 2), 3.6 + 3.6 * (plot % 2), 1.5 + 1.5 * (plot // 2))
    for plot in range(4)
]
COLUMNS = {"Plot": ["A", "B", "C", "D"], "seeds": [20, 20, 25, 20], "line": ["x", "y", "y", "x"]}


def list_centers():
    return np.array(
        [
            (
                PLOTS[plot].bounds[0] + 0.3 + SPACING_M * seed,
                -PLOTS[plot].bounds[3] + 0.3 + ROW_SPACING_M * row,
            )
            for plot, row, seed in np.ndindex(4, 2, SEED_COUNT)
            if (plot, row, seed) not in MISSING_SEEDS
        ]
    )


def save_trial(path, gsd_m=0.008, closed_plot=None):
    """Draw rosettes of 18 cm on noisy soil. The rows of `closed_plot` are continuous."""
    rng, scale = np.random.default_rng(0), 250
    rgb = (rng.normal(0, 9, (int(3.3 * scale), int(7.5 * scale), 1)) + np.array([140, 112, 88])).astype(
        np.uint8
    )
    centers = list_centers()
    if closed_plot is not None:
        inside = centers[shapely.contains_xy(PLOTS[closed_plot], centers[:, 0], -centers[:, 1])]
        centers = np.vstack(
            [centers, inside.repeat(40, 0) + rng.uniform(-1, 1, (40 * len(inside), 2)) * (0.15, 0.07)]
        )
    for center in centers:
        for angle in rng.uniform(0, 40) + 40 * np.arange(9):
            tip = (center + 0.045 * np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])) * scale
            color = (np.array([70, 135, 50]) * rng.uniform(0.75, 1.25)).tolist()
            size = (0.095 * scale, 0.045 * scale)
            # Without shadows between its leaves, a canopy looks like a tarpaulin.
            cv2.ellipse(rgb, (tuple(tip + 1.5), size, angle), (25, 45, 20), cv2.FILLED)
            cv2.ellipse(rgb, (tuple(tip), size, angle), color, cv2.FILLED)
    rgb = cv2.resize(rgb, None, None, 1 / scale / gsd_m, 1 / scale / gsd_m, cv2.INTER_AREA)
    return save_raster(path, rgb, transform=make_transform(gsd_m))


@pytest.fixture(scope="module")
def result_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stand")
    options = {"plot_id": "Plot", "seeds_per_plot": "Seeds", "genotype": "line", "index": "ratio=G/R"}
    plots = save_plots(directory / "plots.gpkg", PLOTS, **COLUMNS)
    return fieldpheno.run(save_trial(directory / "trial.tif"), plots=plots, **options)


def test_plots_report_rows_gaps_and_establishment(result_path):
    plots = read_plots(result_path)
    assert plots.plant_count.tolist() == [20, 19, 17, 20]
    assert plots.row_count.tolist() == [2] * 4
    assert plots.missing_plant_count.tolist() == [0, 1, 3, 0]
    assert plots.gap_count.tolist() == [0, 1, 2, 0]
    assert plots.gap_length_m.tolist() == pytest.approx([0, 0.3, 0.9, 0], abs=0.03)
    assert plots.establishment_pct.tolist() == [100, 95, 68, 100]
    assert plots.quality_flag.tolist() == ["ok"] * 4
    assert open_result(result_path).info["warnings"] == []


def test_row_and_gap_layers_agree_with_the_plants(result_path):
    plants, rows, gaps = (gpd.read_file(result_path, layer=name) for name in ("plants", "rows", "gaps"))
    assert plants.groupby("row_id").size().to_dict() == rows.set_index("row_id").plant_count.to_dict()
    assert plants.groupby("row_id").plot_id.first().tolist() == rows.plot_id.tolist()
    assert rows.length_m.tolist() == pytest.approx([SEED_COUNT * SPACING_M] * 8, abs=0.05)
    assert rows.length.tolist() == pytest.approx(rows.length_m.tolist(), rel=0.002)
    (long_gap,) = gaps.query("missing_plant_count == 2").itertuples()
    assert long_gap.plot_id == "C"
    assert long_gap.geometry.centroid.coords[0] == pytest.approx((WEST + 1.95, NORTH - 2.7), abs=0.03)


def test_canopy_indices_exclude_the_soil(result_path):
    plots = read_plots(result_path)
    assert plots.ratio_canopy_mean.tolist() == pytest.approx([135 / 70] * 4, rel=0.12)
    cover = plots.canopy_cover_pct / 100
    expected = cover * plots.ratio_canopy_mean + (1 - cover) * 112 / 140
    assert plots.ratio_mean.tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert (plots.gli_canopy_mean > plots.gli_mean + 0.2).all()


def test_run_writes_the_plot_and_genotype_tables_as_csv(result_path):
    plots = pd.read_csv(result_path.with_name("trial_plots.csv"))
    assert plots.set_index("plot_id").plant_count.to_dict() == {"A": 20, "B": 19, "C": 17, "D": 20}
    genotypes = pd.read_csv(result_path.with_name("trial_genotypes.csv")).query("trait == 'plant_count'")
    assert genotypes.set_index("genotype").adjusted_mean.to_dict() == pytest.approx({"x": 20, "y": 18})


def test_result_does_not_depend_on_blocks(result_path, tmp_path, monkeypatch):
    monkeypatch.setattr("fieldpheno.pipeline.run.choose_block_size", lambda *_: Size(192, 192))
    options = {"plots": result_path.with_name("plots.gpkg"), "plot_id": "Plot", "tile_size": 256}
    actual = fieldpheno.run(result_path.with_suffix(".tif"), tmp_path / "blocks.gpkg", **options)
    assert read_rows(actual) == read_rows(result_path)
    assert read_plots(actual).canopy_cover_pct.equals(read_plots(result_path).canopy_cover_pct)


@pytest.mark.parametrize("gsd_m", [0.002, 0.02])
def test_count_does_not_depend_on_the_flying_height(tmp_path, gsd_m):
    result = open_result(fieldpheno.run(save_trial(tmp_path / "trial.tif", gsd_m), crop="lettuce"))
    assert len(result.read("plants")) == len(list_centers())
    assert (result.info["crop"], result.info["model"]) == ("lettuce", "rows")


def test_closed_plot_has_cover_but_no_count(tmp_path):
    plots = gpd.read_file(save_plots(tmp_path / "plots.gpkg", PLOTS))
    path = fieldpheno.run(save_trial(tmp_path / "trial.tif", closed_plot=3), plots=plots)
    plots = read_plots(path)
    assert plots.plant_count.fillna(-1).tolist() == [20, 19, 17, -1]
    assert plots.missing_plant_count.isna().tolist() == [False, False, False, True]
    assert plots.canopy_cover_pct[4] > 3 * plots.canopy_cover_pct[1]
    assert plots.quality_flag[4] == "closed_canopy"
    assert len(gpd.read_file(path, layer="plants")) == 56


@pytest.mark.parametrize(
    ("options", "model", "has_stages"),
    [
        ({}, "beet", True),
        ({"crop": "Sugar-Beet"}, "beet", True),
        ({"crop": "maize"}, "rows", False),
        ({"crop": "maize", "model": "beet"}, "beet", False),
    ],
)
def test_crop_selects_the_model_and_the_growth_stage(tmp_path, options, model, has_stages):
    result = open_result(fieldpheno.run(save_raster(tmp_path / "beets.tif", make_field(2, 2)), **options))
    assert result.info["model"] == model
    assert result.read_frame("plants", ["bbch"])["bbch"].notna().any() == has_stages
    assert bool(len(result.read("leaves"))) == (model == "beet")


def test_evaluate_scores_a_result_against_points(result_path):
    x, y = np.vstack([list_centers()[2:], [(0.1, 0.1)]]).T
    points = gpd.GeoDataFrame(geometry=shapely.points(WEST + x, NORTH - y), crs=UTM).to_crs(4326)
    counts = fieldpheno.evaluate(points, result=result_path)["counts"]
    assert (counts["true"], counts["found"], counts["matched"], counts["count_bias"]) == (75, 76, 74, 1)
    assert (counts["precision"], counts["recall"], counts["f1"]) == pytest.approx(
        (74 / 76, 74 / 75, 148 / 151)
    )
    area = gpd.read_file(result_path.with_name("plots.gpkg"))
    assert fieldpheno.evaluate(points, result=result_path, area=area)["counts"]["count_error"] == 0.5


def test_evaluate_scores_images_against_yolo_boxes(result_path, tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    cv2.imwrite(tmp_path / "images/a.png", cv2.imread(result_path.with_suffix(".tif")))
    lines = (f"0 {x / 7.5} {y / 3.3} 0.02 0.05" for x, y in list_centers()[1:])
    (tmp_path / "labels/a.txt").write_text("\n".join(lines))
    counts = fieldpheno.evaluate(tmp_path, gsd=8, tolerance=4)["counts"]
    assert (counts["true"], counts["found"], counts["matched"]) == (75, 76, 75)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seeds_per_plot": "sown"}, PlotsError, "neither a count nor a column"),
        ({"seeds_per_plot": "line"}, PlotsError, "no seed count"),
        ({"seeds_per_plot": 0}, ConfigError, "above 0"),
        ({"index": "gndvi=(nir-green)/(nir+green)"}, MosaicError, "no nir band"),
        ({"index": "NDVI=green"}, ConfigError, "already"),
        ({"index": "green/red"}, ConfigError, "NAME=EXPRESSION"),
        ({"replicate": "line"}, ConfigError, "requires --genotype"),
        ({"plot_buffer": "0,2"}, ConfigError, "one distance or two"),
        ({}, OutputError, r"coarse_plots\.csv exists"),
    ],
)
def test_invalid_plot_option_is_rejected_before_the_run(tmp_path, options, error, message):
    plots = save_plots(tmp_path / "plots.gpkg", PLOTS, **COLUMNS)
    if not options:
        (tmp_path / "coarse_plots.csv").write_text("notes")
    with pytest.raises(error, match=message):
        fieldpheno.run(save_coarse_mosaic(tmp_path / "coarse.tif"), plots=plots, **options)
    assert not (tmp_path / "coarse.gpkg").exists()
