"""Run the manual's commands and scripts on a small simulated trial, and check its links."""

import json
import re
import shutil
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import yaml
from affine import Affine
from safetensors.numpy import load_file

import fieldpheno
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.simulation.wheat import simulate_wheat
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.model import find_model
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.training import fit
from tests.helpers.datasets import write_phenobench
from tests.helpers.manual import ROOT, TUTORIAL, find_code_blocks, parse_commands, run_command
from tests.helpers.mosaics import NORTH, UTM, WEST, save_raster
from tests.helpers.trials import Trial, save_trial

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLANT_COUNT = 4
"""In the mosaics of `example_directory`."""
TRIAL = Trial(pixel_size=0.12, margin=1)


def list_examples(language):
    """Return the name and text of each code block, except the tutorial's, which test_tutorial.py runs."""
    return [
        (f"{page.stem}-{number}", block)
        for page in PAGES
        if page != TUTORIAL
        for number, block in enumerate(find_code_blocks(page, language), start=1)
    ]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Create every input file that the manual's examples name."""
    directory = tmp_path_factory.mktemp("examples")
    rgb = render_field(make_demo_field(seed=1), Box(-128, -96, 384, 416), gsd_mm=1).rgb
    for name in ("flights", "scans", "labeled", "configs"):
        (directory / name).mkdir()
    for name in ("ortho", "flights/2025-05-06_ortho"):
        save_raster(directory / f"{name}.tif", rgb)
    save_raster(directory / "multispectral.tif", np.dstack([rgb[..., ::-1], rgb[..., 1], rgb[..., 1]]))
    cv2.imwrite(str(directory / "photo.jpg"), rgb[..., ::-1])
    heights = 80 + 0.1 * (rgb[::8, ::8, 1] > rgb[::8, ::8, 0])
    save_raster(directory / "dsm.tif", heights, transform=Affine(0.008, 0, WEST, 0, -0.008, NORTH))
    plots = geopandas.GeoDataFrame(
        {"Plot": ["A1"]}, geometry=[shapely.box(WEST - 0.2, NORTH - 0.7, WEST + 0.7, NORTH + 0.2)], crs=UTM
    )
    plots.to_file(directory / "plots.shp")
    save_trial(directory / "trial.tif", TRIAL)
    np.savetxt(directory / "field_map.csv", np.arange(101, 129).reshape(4, 7), "%d", ",")
    (directory / "book.csv").write_text("Plot,variety\nA1,early\n")
    (directory / "campaign.yaml").write_text("folder: flights\nplots: plots.shp\n")
    plots[["geometry"]].to_file(fieldpheno.run(directory / "ortho.tif"), layer="checked")
    for split in ("train", "val"):
        write_phenobench(directory / "PhenoBench", split, [1])
    shutil.copytree(find_model("beet").directory, directory / "my-model")
    points, ear_ids = simulate_wheat([0, 1])
    write_ply(directory / "scans/pot.ply", points, {})
    for name in ("first", "second"):
        write_ply(directory / f"labeled/{name}.ply", points, {"ear_id": ear_ids})
    for name in ("finetune.yaml", "phenobench.yaml", "ears_finetune.yaml"):
        config = yaml.safe_load((ROOT / "configs" / name).read_bytes())
        config["schedule"] |= {"steps": 2, "batch": 2}
        (directory / "configs" / name).write_text(yaml.safe_dump(config))
    return directory


@pytest.fixture
def _in_example_directory(example_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "examples"))
    monkeypatch.setattr(fit, "CALIBRATION_IMAGES", 4)


def assert_model_directory(directory, expected_spec):
    assert json.loads((directory / "model.json").read_bytes()).items() >= expected_spec.items()
    weights = load_file(directory / "weights.safetensors")
    assert weights
    assert all(np.isfinite(tensor).all() for tensor in weights.values())


def assert_command_output(arguments, stdout):
    """Check the contents of what the command with `arguments` wrote or printed."""
    output = Path(arguments[arguments.index("-o") + 1]) if "-o" in arguments else None
    match arguments:
        case ["run", ortho, *options]:
            result = output or Path(ortho).with_suffix(".gpkg")
            plants = geopandas.read_file(result, layer="plants")
            assert len(plants) == PLANT_COUNT
            assert plants.leaf_count.sum() == len(geopandas.read_file(result, layer="leaves"))
            if "--field-book" in options:
                plots = geopandas.read_file(result, layer="plots")
                assert plots[["plot_id", "variety"]].to_numpy().tolist() == [["A1", "early"]]
            if "--seeds-per-plot" in options:
                plots = pd.read_csv(result.with_name(f"{result.stem}_plots.csv"))
                assert plots.establishment_pct.tolist() == pytest.approx([100 * PLANT_COUNT / 120], abs=1e-5)
            if "--dsm" in options:
                assert plants.height_cm.tolist() == pytest.approx([10] * PLANT_COUNT, abs=1)
        case ["report", result]:
            page = Path(result).with_suffix(".html").read_text("utf-8")
            assert set(re.findall(r"Plant (\d+)", page)) <= {str(index + 1) for index in range(PLANT_COUNT)}
            assert "data:image/" in page
        case ["campaign", *_]:
            table = pd.read_csv(output / "plots.csv")
            assert table[["date", "plant_count"]].to_numpy().tolist() == [["2025-05-06", PLANT_COUNT]]
        case ["grid", "--detect", *_]:
            plots = geopandas.read_file(output)
            assert plots.plot_id.tolist() == list(range(101, 129))
            centers = shapely.get_coordinates(plots.centroid)
            assert centers == pytest.approx(TRIAL.centers.reshape(-1, 2), abs=0.15)
        case ["grid", *_]:
            assert geopandas.read_file(output).area.tolist() == pytest.approx([3 * 5] * 80, rel=0.01)
        case ["simulate", ortho, *_]:
            plants = geopandas.read_file(Path(ortho).with_suffix(".truth.gpkg"), layer="plants")
            assert 15 <= len(plants) <= 45
        case ["evaluate", *_]:
            plant_pq, leaf_pq = map(float, re.findall(r"^ +PQ +([\d.]+)$", stdout, re.MULTILINE))
            assert min(plant_pq, leaf_pq) > 0.5
            if output:
                scores = json.loads((output / "scores.json").read_bytes())
                assert scores["leaves"]["pq"] == pytest.approx(leaf_pq, abs=0.001)
        case ["train", *_]:
            assert_model_directory(output, {"architecture": "twoscale", "crop": "sugar beet"})
        case ["ears", "train", *_]:
            assert_model_directory(output, {"network": "pyramid"})
        case ["ears", "segment", *_]:
            (cloud,) = pd.read_csv(output / "clouds.csv").itertuples()
            assert (cloud.cloud, cloud.ear_count) == ("pot", len(pd.read_csv(output / "ears.csv")))
            assert cloud.ear_count == pytest.approx(simulate_wheat([0, 1])[1].max(), abs=2)
        case ["ears", "evaluate", *_]:
            rows = [line.split() for line in stdout.splitlines()[1:]]
            assert len(rows) == 3
            assert all(float(accuracy) > 0.9 for accuracy, *_ in rows)
        case _:
            pytest.fail(f"assert_command_output has no case for {arguments}.")


@pytest.mark.usefixtures("_in_example_directory")
@pytest.mark.parametrize(
    "block", [pytest.param(text, id=name) for name, text in list_examples("sh") if parse_commands(text)]
)
def test_documented_commands_produce_expected_output(block):
    for words in parse_commands(block):
        # The directory contains outputs that other pages use as inputs; this command may create them.
        if words[:2] == ["run", "ortho.tif"] and "-o" not in words:
            Path("ortho.gpkg").unlink(missing_ok=True)
        if words[-2:] == ["-o", "my-model"]:
            shutil.rmtree("my-model")
        arguments = [str(path) for word in words for path in (Path().glob(word) if "*" in word else [word])]
        assert_command_output(arguments, run_command(arguments).stdout)


@pytest.mark.usefixtures("_in_example_directory")
@pytest.mark.parametrize(
    ("name", "block"),
    [pytest.param(name, text, id=name) for name, text in list_examples("python") if "logging" not in text],
)
def test_documented_scripts_produce_expected_output(name, block, capsys):
    variables = {}
    exec(block, variables)
    lines = capsys.readouterr().out.splitlines()
    match name:
        case "python-1":
            assert lines[0].split() == ["leaf_count", "area_cm2"]
            assert float(lines[1].split()[1]) == len(variables["plants"]) > 10
            assert 0.5 < float(lines[-1]) <= 1
        case "running-1":
            assert len(geopandas.read_file(variables["result"], layer="plants")) == PLANT_COUNT
        case "traits-1":
            assert len(variables["plants"]) == PLANT_COUNT
            assert 10 < float(lines[0]) < 200
        case _:
            pytest.fail(f"There is no assertion for the script {name}.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve_to_existing_files_and_headings(page):
    for name, fragment in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if fragment:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert fragment in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]


def test_architecture_page_names_existing_modules():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    modules = re.findall(r"`(\w+/\w+\.py)`", page)
    assert modules
    assert [module for module in modules if not (ROOT / "fieldpheno" / module).exists()] == []
