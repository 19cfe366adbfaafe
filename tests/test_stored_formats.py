"""Open files of format version 1 with the current code. A failure here breaks users' stored files."""

import json
import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from geopandas.testing import assert_geodataframe_equal
from safetensors.numpy import load_file

import fieldpheno
from fieldpheno.campaign.settings import CampaignSettings
from fieldpheno.cli.main import main
from fieldpheno.common.config import read_config
from fieldpheno.datasets.loaders import open_dataset
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.model import EarModelSpec
from fieldpheno.ears.simulation.wheat import simulate_wheat
from fieldpheno.ears.training.config import EarConfig
from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.torch_backend import ARCHITECTURES
from fieldpheno.training import fit
from fieldpheno.training.config import TrainingConfig

FIXTURES = Path(__file__).parent / "fixtures/format_1"
TRAINING_CONFIGS = sorted(path.name for path in FIXTURES.glob("configs/*") if path.stem != "campaign")
MODEL_SHA256 = "ddb49b98ad0bf13ca414ba0090a106588a8d9f7e78a10d7e9bb7ccc1af117b71"


@pytest.fixture(autouse=True)
def _in_fixture_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "format_1"))
    for name, mtime_ns in read_json("mtimes.json").items():
        os.utime(name, ns=(mtime_ns, mtime_ns))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_page_text(path):
    html = Path(path).read_text("utf-8")
    return " ".join(re.sub(r"<(style|svg)\b.*?</\1>|<[^>]*>", " ", html, flags=re.DOTALL).split())


def run_command(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_values_loaded(actual, expected):
    """Assert that each value of the YAML mapping `expected` is in the attribute of the same name."""
    for key, expected_value in expected.items():
        value = getattr(actual, key)
        if isinstance(expected_value, dict):
            assert_values_loaded(value, expected_value)
        else:
            assert (value.name if isinstance(value, Path) else value) == expected_value, key


def test_report_shows_stored_flight():
    run_command("report flight/ortho.gpkg")
    text = read_page_text("flight/ortho.html")
    assert re.search(r"Plants 7 .*Leaves 33 .*Plots 2 ", text)
    plants = geopandas.read_file("flight/ortho.gpkg", layer="plants").set_index("plant_id")
    captions = re.findall(r"Plant (\d+) score ([\d.]+)", text)
    assert captions
    assert all(score == f"{plants.score[int(plant_id)]:.2f}" for plant_id, score in captions)


def test_report_shows_stored_campaign():
    run_command("report campaign/campaign.gpkg -o page.html")
    text = read_page_text("page.html")
    assert re.search(r"Flights 2 Plants \w+ 49 Plants lost 3 Plots 2 ", text)
    assert "A1 4.1 26 13.6 31.1" in text
    assert "2025-05-06_ortho 2025-05-06 28 linked 42 0 second 2025-05-13 35 linked 46 100 0.161 1.05" in text
    assert "Plant 45 score 0.58 14.8 cm²" in text


def test_stored_model_and_run_config_reproduce_stored_flight():
    run_command("run flight/ortho.tif --config flight/run.yaml -o new.gpkg")
    actual, expected = (
        {name: geopandas.read_file(path, layer=name) for name in ("plants", "leaves", "plots", "run_info")}
        for path in ("new.gpkg", "flight/ortho.gpkg")
    )
    for name in expected:
        assert set(expected[name].columns) <= set(actual[name].columns)
    assert (len(actual["plants"]), len(actual["leaves"])) == (7, 33)
    for name, columns in {
        "plants": ["plant_id", "leaf_count", "plot_id"],
        "leaves": ["leaf_id", "plant_id"],
        "plots": ["plot_id", "genotype", "plant_count"],
    }.items():
        pd.testing.assert_frame_equal(actual[name][columns], expected[name][columns])
    for name in ("plants", "leaves"):
        # 8-bit kernels round differently on other processors.
        assert actual[name].area_cm2.tolist() == pytest.approx(
            expected[name].area_cm2.tolist(), rel=0.02, abs=0.1
        )
    assert actual["run_info"].model_sha256.item() == MODEL_SHA256
    actual_settings, expected_settings = (
        json.loads(layers["run_info"].settings.item()) for layers in (actual, expected)
    )
    for key in expected_settings.keys() - {"model", "plots", "field_book"}:
        assert actual_settings[key] == expected_settings[key]


@pytest.mark.parametrize("spec_file", ["model/model.json", "rows_model.json"])
def test_stored_model_json_loads_every_value(spec_file):
    expected = read_json(spec_file)
    Path("model/model.json").write_bytes(Path(spec_file).read_bytes())
    assert expected.pop("format_version") == 1
    assert_values_loaded(find_model("model").model_spec, expected)


def test_stored_flight_loads_as_labeled_dataset():
    (item,) = open_dataset(Path("flight/ortho.gpkg"), ("train",), find_model("model").model_spec)
    sample = item.read().sample
    assert [np.count_nonzero(np.unique(ids)) for ids in (sample.plants, sample.leaves)] == [7, 33]


def test_stored_training_config_fine_tunes_on_stored_flight(monkeypatch):
    monkeypatch.setattr(fit, "CALIBRATION_IMAGES", 2)
    run_command("train train.yaml --data flight/ortho.gpkg -o trained --device cpu")
    expected_spec = asdict(find_model("model").model_spec) | {"crop": "chard"}
    assert asdict(find_model("trained").model_spec) == expected_spec
    assert read_json("trained/model.json").keys() >= read_json("model/model.json").keys()
    actual, initial = (load_file(f"{name}/weights.safetensors") for name in ("trained", "model"))
    assert actual.keys() == initial.keys()
    # Two steps at a learning rate of 0.0001 stay close to the stored weights, unlike a random initialization.
    for key in actual:
        if key.endswith(".weight"):
            np.testing.assert_allclose(actual[key], initial[key], atol=0.001)


def test_stored_ear_model_reproduces_its_scores():
    points, ear_ids = simulate_wheat([0, 1])
    write_ply(Path("pot.ply"), points, {"ear_id": ear_ids})
    scores = fieldpheno.evaluate_ears("pot.ply", "ear_model", device="cpu").mean
    assert scores["found_ears"] == ear_ids.max()
    assert scores["ear_iou"] == pytest.approx(0.488, abs=0.01)


def test_campaign_rerun_keeps_stored_flights_of_an_older_model_beside_the_new_ones():
    run_command("campaign campaign.yaml -o campaign")
    assert (
        geopandas.read_file("campaign/second.gpkg", layer="run_info").model_sha256[0]
        == find_model("rows").digest
    )
    assert len(geopandas.read_file("campaign/second-corrected.gpkg", layer="plants")) == 46


def test_update_of_a_stored_campaign_keeps_its_values():
    run_command("update campaign")
    assert Path("campaign/plots.csv").stat().st_mtime_ns != read_json("mtimes.json")["campaign/plots.csv"]
    expected = pd.read_csv(FIXTURES / "campaign/plots.csv")
    pd.testing.assert_frame_equal(pd.read_csv("campaign/plots.csv")[expected.columns], expected, rtol=0.005)
    stored = shutil.copy(FIXTURES / "campaign/campaign.gpkg", "stored.gpkg")
    expected = geopandas.read_file(stored, layer="tracks")
    actual = geopandas.read_file("campaign/campaign.gpkg", layer="tracks")
    assert_geodataframe_equal(actual[expected.columns], expected, check_less_precise=True)


@pytest.mark.parametrize("name", TRAINING_CONFIGS)
def test_stored_training_config_loads_every_value(name):
    path = Path("configs", name)
    config = read_config(path, EarConfig if name.startswith("ears") else TrainingConfig)
    assert_values_loaded(config, yaml.safe_load(path.read_bytes()))


def test_stored_campaign_config_loads_every_value():
    settings = read_config("configs/campaign.yaml", CampaignSettings)
    expected = yaml.safe_load(Path("configs/campaign.yaml").read_bytes())
    del expected["flights"]
    assert_values_loaded(settings, expected)
    first, second, third = settings.flights
    assert first == Path("configs/flights/2025-05-06_ortho.tif").absolute()
    assert (second.ortho.name, second.dsm.name) == ("second.tif", "second_surface.tif")
    assert str(second.date) == "2025-05-13"
    assert (third.ortho.name, third.dap, third.name) == ("third.tif", 42, "after_hail")


@pytest.mark.parametrize("architecture", ["twoscale", "erfnet", "pyramid", "pointnet", "gtnet"])
def test_network_has_stored_weight_keys_and_shapes(architecture):
    network = (
        ARCHITECTURES[architecture]() if architecture in ARCHITECTURES else EarModelSpec(architecture).build()
    )
    shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    assert shapes == read_json("weight_shapes.json")[architecture]
