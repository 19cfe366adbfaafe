import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine
from rasterio.enums import Resampling

import fieldpheno
from fieldpheno.errors import CampaignError, ResultError
from fieldpheno.output.geopackage import has_user_edits
from fieldpheno.output.reader import open_result
from tests.helpers.campaigns import PIXEL_SIZE_M, execute_sql, list_plot_corners, render_trial
from tests.helpers.mosaics import save_raster
from tests.helpers.plots import make_box, make_transform, read_plots, save_plots

GROWTH_BY_DAY = {10: 0, 20: 0.3, 30: 0.8}
GENOTYPES = [f"G{index % 10}" for index in range(40)]


def compute_true_cover(day):
    image = render_trial(GROWTH_BY_DAY[day]).astype(int)
    is_green, corners = image[..., 1] > image[..., 0], np.rint(np.array(list_plot_corners()) / PIXEL_SIZE_M)
    return np.array(
        [100 * is_green[top : top + 20, left : left + 10].mean() for left, top in corners.astype(int)]
    )


def run_campaign(directory, **options):
    options = {"plots": directory / "p.gpkg", "plot_id": "plot", "genotype": "line"} | options
    return fieldpheno.run_campaign(directory / "in", directory / "out", **options)


def read_cover(directory):
    return pd.read_csv(directory / "out/plots.csv").pivot(
        index="plot_id", columns="day", values="canopy_cover_pct"
    )


@pytest.fixture(scope="module")
def drifted_directory(tmp_path_factory):
    """Return a directory with a campaign of coarse flights, of which that on day 20 is 50 cm off."""
    directory = tmp_path_factory.mktemp("drifted")
    (directory / "in").mkdir()
    for day, growth in GROWTH_BY_DAY.items():
        transform = make_transform(PIXEL_SIZE_M) @ Affine.translation(*((4, -3) if day == 20 else (0, 0)))
        save_raster(directory / f"in/dap{day}.tif", render_trial(growth), transform=transform)
    shapes = [make_box(left, top, left + 1, top + 2) for left, top in list_plot_corners()]
    save_plots(directory / "p.gpkg", shapes, plot=range(101, 141), line=GENOTYPES)
    run_campaign(directory)
    return directory


@pytest.fixture
def directory(drifted_directory, tmp_path):
    return shutil.copytree(drifted_directory, tmp_path / "copy")


def test_plots_are_measured_where_they_lie_on_each_flight(drifted_directory):
    for day, cover in read_cover(drifted_directory).items():
        assert cover.to_numpy() == pytest.approx(compute_true_cover(day))
    path = drifted_directory / "out/campaign.gpkg"
    flights = gpd.read_file(path, layer="flights").fillna({"registration": "", "reference_flight": ""})
    assert flights.registration.tolist() == ["", "pixels", "pixels"]
    assert flights.reference_flight.tolist() == ["", "dap30", "dap30"]
    assert flights.shift_cm.tolist() == pytest.approx([np.nan, 50, 0], abs=2, nan_ok=True)
    assert not has_user_edits(path.with_name("dap20.gpkg"))


def test_genotype_and_season_tables_are_written(drifted_directory):
    output = drifted_directory / "out"
    seasons, genotypes = pd.read_csv(output / "plot_seasons.csv"), pd.read_csv(output / "genotypes.csv")
    expected_auc = np.trapezoid([compute_true_cover(day) for day in GROWTH_BY_DAY], dx=10, axis=0)
    assert seasons.canopy_cover_auc.to_numpy() == pytest.approx(expected_auc)
    assert seasons.line.tolist() == GENOTYPES
    for rows, values in (
        (genotypes.query("flight == 'dap30' and trait == 'canopy_cover_pct'"), compute_true_cover(30)),
        (genotypes.query("flight.isna() and trait == 'canopy_cover_auc'"), expected_auc),
    ):
        assert rows.adjusted_mean.to_numpy() == pytest.approx(values.reshape(4, 10).mean(axis=0), rel=0.03)
    repeatability = gpd.read_file(output / "campaign.gpkg", layer="repeatability")
    assert {"dap20", "dap30"} <= set(repeatability.flight)
    assert {path.name for path in output.glob("*.csv")} == {"plots.csv", "plot_seasons.csv", "genotypes.csv"}


def test_rerun_changes_no_flight_and_repeats_the_warnings(directory):
    contents = {path: path.read_bytes() for path in (directory / "out").glob("dap*.gpkg")}
    (warning,) = open_result(run_campaign(directory)).info["warnings"]
    assert warning.startswith("dap10 could not be registered to dap30")
    assert all(path.read_bytes() == content for path, content in contents.items())
    assert not list(directory.glob("out/*corrected*"))


def test_named_reference_flight_overrides_the_detected_one(directory):
    with pytest.raises(CampaignError, match="There is no flight dap21"):
        run_campaign(directory, reference_flight="dap21")
    run_campaign(directory, reference_flight="dap20")
    drawn = gpd.read_file(directory / "p.gpkg").centroid
    for name, expected_distance_m in (("dap20", 0), ("dap30", 0.5)):
        distances = read_plots(directory / f"out/{name}.gpkg").centroid.distance(drawn, align=False)
        assert distances.to_numpy() == pytest.approx(expected_distance_m, abs=0.02)


def test_corrections_in_campaign_file_apply_to_all_flights_and_survive_a_rerun(directory):
    path = directory / "out/campaign.gpkg"
    plots = gpd.read_file(path, layer="plots").assign(lodging=range(40))
    plots.loc[0, ["geometry", "line"]] = plots.geometry[1], "G1"
    plots.drop(index=39).to_file(path, layer="plots")
    plots[["lodging", "geometry"]].head(2).to_file(path, layer="notes")
    execute_sql(
        path, "ALTER TABLE plot_flights ADD COLUMN score", "UPDATE plot_flights SET score = plot_id + day"
    )
    with path.with_name("plots.csv").open("a") as file:
        file.write("my note\n")

    def assert_corrected(expected_line):
        table, cover = pd.read_csv(path.with_name("plots.csv")), read_cover(directory)
        assert cover.index.tolist() == list(range(101, 140))
        assert (
            cover.loc[101].tolist()
            == cover.loc[102].tolist()
            == [compute_true_cover(day)[1] for day in cover]
        )
        assert table.line[table.plot_id == 101].tolist() == [expected_line] * 3
        assert (table.lodging == table.plot_id - 101).all()
        assert (table.score == table.plot_id + table.day).all()
        assert read_plots(path).is_edited.tolist() == [True] + [False] * 38
        assert gpd.read_file(path, layer="notes").lodging.tolist() == [0, 1]

    fieldpheno.update(directory / "out")
    assert_corrected("G1")
    assert path.with_name("plots-corrected.csv").read_text().endswith("my note\n")
    path.with_name("dap20.gpkg").unlink()
    run_campaign(directory)
    assert_corrected("G1")
    source = gpd.read_file(directory / "p.gpkg")
    run_campaign(directory, plots=source.assign(line=source.line.str.lower()))
    assert_corrected("g0")


def test_coarse_flight_is_registered_to_flights_that_plants_link(trial, tmp_path):
    directory = shutil.copytree(trial, tmp_path / "trial")
    with rasterio.open(directory / "mosaics/2024-05-20.tif") as source:
        pixels = source.read([1, 2, 3], out_shape=(3, 50, 75), resampling=Resampling.average)
        transform = Affine.translation(0.2, -0.12) @ source.transform @ Affine.scale(20)
    save_raster(directory / "mosaics/2024-05-05.tif", pixels.transpose(1, 2, 0), transform=transform)
    path = fieldpheno.run_campaign(
        directory / "mosaics", directory / "results", plots=directory / "plots.gpkg", plot_id="name"
    )
    flights = gpd.read_file(path, layer="flights")
    assert flights.registration.tolist() == ["pixels", "plants", "plants"]
    assert set(flights.reference_flight) == {"2024-05-10"}
    coarse, fine = (read_plots(path.with_name(f"2024-05-{day}.gpkg")).centroid for day in ("05", "10"))
    assert coarse.distance(fine.translate(0.2, -0.12)).max() < 0.03


def test_renamed_plot_keeps_its_plants_until_the_correction_is_discarded(trial, tmp_path):
    directory = shutil.copytree(trial, tmp_path / "trial")
    path, options = (
        directory / "results/campaign.gpkg",
        {"plots": directory / "plots.gpkg", "plot_id": "name"},
    )
    original = read_plots(path)
    execute_sql(path, "UPDATE plots SET plot_id = 'renamed' WHERE fid = 1")
    renamed = read_plots(fieldpheno.update(path))
    assert renamed.plant_count["renamed"] == original.plant_count.iloc[0] > 0
    assert set(read_plots(path.with_name("2024-05-10.gpkg")).index) == set(renamed.index)

    path.unlink()
    fieldpheno.run_campaign(directory / "mosaics", path.parent, **options)
    pd.testing.assert_series_equal(read_plots(path).plant_count, original.plant_count)


def test_corrected_seed_count_changes_the_establishment(trial, tmp_path):
    directory = shutil.copytree(trial, tmp_path / "trial")
    plots = gpd.read_file(directory / "plots.gpkg").assign(seeds=20)
    (directory / "mosaics/2024-05-20.tif").unlink()
    options = {"plots": plots, "plot_id": "name", "seeds_per_plot": "seeds", "crop": "beet"}
    path = fieldpheno.run_campaign(directory / "mosaics", directory / "out", **options)
    execute_sql(path, "UPDATE plots SET seeds = 50 WHERE fid = 1")
    plots = read_plots(fieldpheno.update(path)).head(2)
    assert plots.plant_count.min() > 0
    assert plots.establishment_pct.tolist() == (100 * plots.plant_count / [50, 20]).tolist()

    flight_content = path.with_name("2024-05-10.gpkg").read_bytes()
    options["plots"] = options["plots"].assign(seeds=25)
    plots = read_plots(fieldpheno.run_campaign(directory / "mosaics", path.parent, **options)).head(2)
    assert plots.establishment_pct.tolist() == (4 * plots.plant_count).tolist()
    assert path.with_name("2024-05-10.gpkg").read_bytes() == flight_content


def test_duplicate_plot_id_in_campaign_file_is_rejected(directory):
    execute_sql(directory / "out/campaign.gpkg", "UPDATE plots SET plot_id = 102 WHERE plot_id = 101")
    with pytest.raises(ResultError, match=r"duplicate plot_id \(102\)"):
        fieldpheno.update(directory / "out")


def test_shifted_wheat_flight_gives_the_ndvi_of_the_original(real_data, tmp_path):
    series = real_data / "orthos/wheat_series"
    for path in series.glob("5band/*"):
        shutil.copyfile(path, tmp_path / path.name)
    with rasterio.open(next(tmp_path.glob("*DAP_19*")), "r+") as dataset:
        dataset.transform = Affine.translation(0.7, -1.1) @ dataset.transform
    options = {"plots": series / "Shapefile/Shapefile.shp", "bands": "blue,green,red,rededge,nir"}
    flights = gpd.read_file(fieldpheno.run_campaign(tmp_path, tmp_path / "out", **options), layer="flights")
    assert flights.shift_cm.tolist() == pytest.approx([123, 0, 0], abs=10)
    expected = read_plots(fieldpheno.run(next(series.glob("5band/*DAP_19*")), tmp_path / "a.gpkg", **options))
    actual = read_plots(next(tmp_path.glob("out/*DAP_19*")))
    assert (actual.ndvi_mean - expected.ndvi_mean).abs().mean() < 0.005
