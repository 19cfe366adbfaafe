import csv
import shutil
import sqlite3
from contextlib import closing

import geopandas as gpd
import pandas as pd
import pytest
from affine import Affine
from click.testing import CliRunner
from distributed import LocalCluster

import fieldpheno
from fieldpheno.campaign import flight_results
from fieldpheno.campaign.flight_results import compute_flight_fingerprint
from fieldpheno.campaign.flights import Flight
from fieldpheno.campaign.manifest import Manifest
from fieldpheno.campaign.settings import CampaignOptions, CampaignSettings
from fieldpheno.cli.main import main
from fieldpheno.errors import CampaignError, OutputError, ResultError
from fieldpheno.geometry.box import Box
from fieldpheno.output.reader import open_result
from fieldpheno.pipeline.settings import Settings
from fieldpheno.simulation.field import make_demo_field, render_field
from tests.helpers.campaigns import execute_sql
from tests.helpers.mosaics import save_raster
from tests.helpers.plots import make_box, make_transform, save_coarse_mosaic, save_plots

PLOT_NAMES = ["=1+1", "Müller, 2"]


@pytest.fixture
def arguments(tmp_path):
    """Return the arguments of `run_campaign` for two coarse flights."""
    (tmp_path / "in").mkdir()
    save_coarse_mosaic(tmp_path / "in/2025-05-06.tif", 20)
    save_coarse_mosaic(tmp_path / "in/2025-05-13.tif", 40)
    plots = save_plots(tmp_path / "p.gpkg", [make_box(1, 1, 3, 5), make_box(1, 8.5, 2, 9)], name=PLOT_NAMES)
    return {"source": tmp_path / "in", "output": tmp_path / "out", "plots": plots, "plot_id": "name"}


def read_result_mtimes(arguments):
    return {path.stem: path.stat().st_mtime_ns for path in arguments["output"].glob("2025*.gpkg")}


def test_typed_options_match_settings_fields():
    assert CampaignOptions.__optional_keys__ == CampaignSettings.model_fields.keys()
    assert not CampaignOptions.__required_keys__


def test_csv_has_row_per_plot_and_flight_and_escapes_formulas(arguments):
    fieldpheno.run_campaign(**arguments)
    with (arguments["output"] / "plots.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [
            [row[name] for name in ("plot_id", "date", "day", "canopy_cover_pct", "plant_count")]
            for row in csv.DictReader(file)
        ]
    assert rows == [
        ["'=1+1", "2025-05-06", "0", "25.0", ""],
        ["Müller, 2", "2025-05-06", "0", "", ""],
        ["'=1+1", "2025-05-13", "7", "50.0", ""],
        ["Müller, 2", "2025-05-13", "7", "", ""],
    ]
    assert (arguments["output"] / "report.html").exists()


def test_only_new_and_changed_flights_are_run(arguments, tmp_path):
    fieldpheno.run_campaign(**arguments)
    initial_mtimes = read_result_mtimes(arguments)
    save_coarse_mosaic(tmp_path / "in/2025-05-13.tif", 30)
    save_coarse_mosaic(tmp_path / "in/2025-05-20.tif", 60)
    (tmp_path / "book.csv").write_text(f'name;t\n"{PLOT_NAMES[0]}";1,5\n')
    fieldpheno.run_campaign(**arguments, field_book=tmp_path / "book.csv")
    assert [
        name for name, mtime in read_result_mtimes(arguments).items() if initial_mtimes.get(name) == mtime
    ] == ["2025-05-06"]
    first_plot = pd.read_csv(arguments["output"] / "plots.csv")[::2]
    assert first_plot.canopy_cover_pct.tolist() == [25, 37.5, 75]
    assert first_plot.t.tolist() == [1.5] * 3

    fieldpheno.run_campaign(**arguments, plot_buffer=0.1)
    assert read_result_mtimes(arguments)["2025-05-06"] != initial_mtimes["2025-05-06"]


def test_corrupt_flight_is_reported_and_other_flights_finish(arguments):
    (arguments["source"] / "2025-05-09.tif").write_bytes(b"II*\0 truncated")
    command = ["campaign", arguments["source"], "-o", arguments["output"], "--plots", arguments["plots"]]
    result = CliRunner().invoke(main, list(map(str, command)))
    assert result.exit_code == 1
    assert "1 of 3 flights failed" in result.output
    assert "2025-05-09" in result.output.splitlines()[-1]
    flights = gpd.read_file(arguments["output"] / "campaign.gpkg", layer="flights")
    assert flights.status.tolist() == ["no_single_plants", "failed", "no_single_plants"]
    assert len(pd.read_csv(arguments["output"] / "plots.csv")) == 4


def test_user_created_or_edited_files_are_not_replaced(arguments):
    arguments["output"].mkdir()
    table = arguments["output"] / "plots.csv"
    table.write_text("name,x\n=1+1,2\n")
    with pytest.raises(OutputError, match=r"plots\.csv exists"):
        fieldpheno.run_campaign(**arguments)
    with pytest.raises(OutputError, match="also an input"):
        fieldpheno.run_campaign(**arguments, field_book=table, overwrite=True)
    assert table.read_text() == "name,x\n=1+1,2\n"

    fieldpheno.run_campaign(**arguments, overwrite=True)
    result = arguments["output"] / "2025-05-06.gpkg"
    execute_sql(result, "ALTER TABLE plots ADD COLUMN score INTEGER DEFAULT 7")
    with pytest.raises(CampaignError, match="has been edited"):
        fieldpheno.run_campaign(**arguments, plot_buffer=0.1)
    assert gpd.read_file(result, layer="plots").score.tolist() == [7, 7]


def test_damaged_results_are_renamed_and_recomputed(arguments):
    path = fieldpheno.run_campaign(**arguments)
    expected_table = path.with_name("plots.csv").read_bytes()
    first, second = sorted(path.parent.glob("2025*.gpkg"))
    with closing(sqlite3.connect(first)) as database:
        (page_number,) = database.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = 'plots'"
        ).fetchone()
    with first.open("r+b") as file:
        file.seek((page_number - 1) * 4096)
        file.write(bytes(4096))
    with pytest.raises(ResultError, match=r"2025-05-06\.gpkg is missing or damaged"):
        fieldpheno.update(path)
    for truncated in (second, path):
        truncated.write_bytes(truncated.read_bytes()[:20_000])
    leftovers = [
        path.with_name(".campaign.gpkg.abcd1234") / "temporary.gpkg",
        path.with_name(f".{'a' * 32}.csv"),
    ]
    leftovers[0].parent.mkdir()
    for leftover in leftovers:
        leftover.touch()
    fieldpheno.run_campaign(**arguments)
    assert path.with_name("plots.csv").read_bytes() == expected_table
    assert {file.name for file in path.parent.glob("*-damaged.gpkg")} == {
        f"{file.stem}-damaged.gpkg" for file in (first, second, path)
    }
    assert not any(leftover.exists() for leftover in leftovers)


@pytest.mark.parametrize("text", ["null", "", "[1]", '{"plots.csv": null}', '{"a.gpkg": {"stamp": "x"}}'])
def test_invalid_manifest_raises_descriptive_error(tmp_path, text):
    (tmp_path / "campaign.json").write_text(text)
    with pytest.raises(OutputError, match=r"campaign\.json is damaged.*--overwrite"):
        Manifest(tmp_path)
    assert "plots.csv" not in Manifest(tmp_path, overwrite=True)


def test_unwritable_manifest_raises_descriptive_error(tmp_path):
    with pytest.raises(OutputError, match=r"campaign\.json could not be written.*free space"):
        Manifest(tmp_path / "missing").update_entry("plots.csv")


def test_fingerprint_covers_options_that_change_a_result(arguments):
    def compute_fingerprint(**options):
        flight = Flight("a", arguments["source"] / "2025-05-06.tif", Settings(**options))
        return compute_flight_fingerprint(flight, None)

    options = [{}, {"plant_spacing": 20}, {"seeds_per_plot": 9}, {"index": "a=red"}, {"dsm_unit": "ft"}]
    assert len({compute_fingerprint(**option) for option in options}) == len(options)
    assert compute_fingerprint(workers=1, device="cpu") == compute_fingerprint()


def test_plants_are_tracked_from_mosaics_on_dask_cluster(tmp_path):
    drifts = [Affine.identity(), Affine.translation(130, -90) @ Affine.rotation(1)]
    for day, size_mm, drift in zip((30, 37), (60, 75), drifts, strict=True):
        rgb = render_field(make_demo_field(1, size_mm, weeds_per_m2=0), Box(0, 0, 900, 1200), gsd_mm=2).rgb
        save_raster(tmp_path / f"dap{day}.tif", rgb, transform=make_transform(0.002) @ drift)
    plots = save_plots(tmp_path / "p.gpkg", [make_box(0, 0, 1.2, 1.8), make_box(1.2, 0, 2.4, 1.8)])
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0"
    ) as cluster:
        result = fieldpheno.run_campaign(
            tmp_path, tmp_path / "out", plots=plots, scheduler=cluster.scheduler_address
        )
    flights, tracks, observations = (
        gpd.read_file(result, layer=name) for name in ("flights", "tracks", "observations")
    )
    assert flights.rotation_deg[1] == pytest.approx(1, abs=0.3)
    tracked = tracks[tracks.sightings == 2]
    assert len(tracked) > 0.7 * flights.plant_count.max()
    assert tracked.growth_cm2_per_day.median() > 0
    assert len(observations) == flights.plant_count.sum() == tracks.sightings.sum()
    assert (observations.groupby("track_id").plot_id.nunique() <= 1).all()
    first, second = (rows for _, rows in pd.read_csv(tmp_path / "out/plots.csv").groupby("day"))
    assert second.plants_emerged.tolist() == tracks.groupby("plot_id").size().tolist()
    # The drift of 26 cm would move a plant of each row into the next plot without registration.
    assert second.plant_count.to_numpy() == pytest.approx(first.plant_count.to_numpy(), abs=2)
    assert second.canopy_cover_pct.gt(first.canopy_cover_pct.to_numpy()).all()


def test_edited_plants_update_tracks_and_survive_a_rerun(trial, tmp_path, monkeypatch):
    directory = shutil.copytree(trial, tmp_path / "trial")
    path, flight_path = directory / "results/campaign.gpkg", directory / "results/2024-05-20.gpkg"
    arguments = {"plots": directory / "plots.gpkg", "plot_id": "name"}
    observations = gpd.read_file(path, layer="observations").dropna(subset="plot_id")
    deleted = observations[observations.duplicated("track_id")].iloc[0]
    expected_count = pd.read_csv(directory / "results/plots.csv").plant_count.sum() - 1
    execute_sql(flight_path, f"DELETE FROM plants WHERE plant_id = {deleted.plant_id}")
    execute_sql(path, "ALTER TABLE tracks ADD COLUMN tag INTEGER", "UPDATE tracks SET tag = 1000 + track_id")
    expected_tags = gpd.read_file(path, layer="tracks").set_index("tag").geometry
    # Neither command may run the network, to segment a flight or to detect the crop.
    monkeypatch.delattr(flight_results, "run_flight")
    monkeypatch.delattr(flight_results, "detect_crop")
    for command in (
        lambda: fieldpheno.update(path.parent),
        lambda: fieldpheno.run_campaign(directory / "mosaics", path.parent, **arguments),
    ):
        assert command() == path
        tracks = gpd.read_file(path, layer="tracks").set_index("tag")
        assert tracks.distance(expected_tags[tracks.index]).max() < 0.01
        assert tracks.fate[1000 + deleted.track_id] == "lost"
        assert pd.read_csv(directory / "results/plots.csv").plant_count.sum() == expected_count
    assert not list(path.parent.glob("*_plots.csv"))


def test_flight_with_an_outdated_model_is_recomputed_unless_edited(trial, tmp_path):
    directory = shutil.copytree(trial, tmp_path / "trial")
    (directory / "mosaics/2024-05-20.tif").unlink()
    path = directory / "results/2024-05-10.gpkg"
    expected_digest = open_result(path).info["model_sha256"]
    execute_sql(path, "UPDATE run_info SET model_sha256 = 'earlier'")
    arguments = {"source": directory / "mosaics", "output": path.parent, "plots": directory / "plots.gpkg"}
    warnings = open_result(fieldpheno.run_campaign(**arguments, plot_id="name")).info["warnings"]
    assert any("2024-05-10 are from another model" in warning for warning in warnings)
    assert open_result(path).info["model_sha256"] == "earlier"
    Manifest(path.parent).mark_unedited(path)
    fieldpheno.run_campaign(**arguments, plot_id="name")
    assert open_result(path).info["model_sha256"] == expected_digest


def test_potato_heights_rise_then_fall(real_data, tmp_path):
    directory = real_data / "orthos/potato_series"
    flights = "".join(
        f"- {{ortho: '{path}', dap: {path.name.split('_')[1]}}}\n" for path in directory.glob("MOSAIC/*")
    )
    files = f"plots: '{directory}/Data_Total.shp'\nfield_book: '{directory}/fieldData.csv'\n"
    (tmp_path / "c.yaml").write_text(f"{files}flights:\n{flights}")
    fieldpheno.run_campaign(tmp_path / "c.yaml", tmp_path)
    table = pd.read_csv(tmp_path / "plots.csv")
    assert len(table) == 4 * 140
    heights = table.groupby("day").height_cm.median()
    assert heights[30] < 10 < heights[40] < 30 < heights[70] < 90
    assert heights[100] < heights[70]
