"""Smoke tests: run each script in workflows/ on the smallest input that it accepts."""

import json
import re
import shutil
import time
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import cv2
import geopandas
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from safetensors.torch import save

import fieldpheno
from fieldpheno.cli.main import main
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.model import COARSE_FILE, FINE_FILE, WEIGHTS_FILE, find_model
from fieldpheno.training import fit, splits
from tests.helpers.datasets import save_image, write_phenobench, write_weyler
from tests.helpers.mosaics import save_raster
from tests.helpers.runs import render_beets

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "workflows")


@pytest.fixture
def _stub_onnx_export(monkeypatch):
    """Copy the shipped ONNX files in place of the export, which is slow and is tested in tests/training."""

    def export_model(network, model_spec, calibration_images, directory):
        weights = {name: tensor.contiguous() for name, tensor in network.cpu().state_dict().items()}
        (directory / WEIGHTS_FILE).write_bytes(save(weights))
        for name in (COARSE_FILE, FINE_FILE):
            shutil.copy(find_model("beet").directory / name, directory)
        model_spec.save(directory)

    monkeypatch.setattr(fit, "export_model", export_model)
    monkeypatch.setattr(fit, "CALIBRATION_IMAGES", 0)


def run_script(script, arguments=""):
    """Run the module `script` with the space-separated `arguments`, and return its stdout."""
    result = CliRunner().invoke(script.main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def parse_table(markdown):
    """Return the cells of each body row of the Markdown table in `markdown`."""
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def time_in_process(*arguments):
    """Replace `time_command`, without the cost of starting an interpreter."""
    start = time.perf_counter()
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return import_module("benchmarking.command").Timing(time.perf_counter() - start, 100.0, result.stderr)


def test_every_script_has_a_smoke_test():
    tested = set(re.findall(r'import_module\("(\w+)"\)', Path(__file__).read_text("utf-8")))
    assert tested == {path.stem for path in ROOT.glob("workflows/*.py")}


@pytest.mark.usefixtures("_stub_onnx_export")
def test_ablations_trains_and_scores_four_variants(monkeypatch):
    monkeypatch.setattr(fit, "compute_held_out_score", lambda *_: 0.5)
    for split in ("train", "val"):
        write_phenobench(Path("data"), split, [1])
    rows = parse_table(run_script(import_module("ablations"), "data runs --steps 1 --batch 2 --crop-px 64"))
    assert [row[:2] for row in rows] == [[a, b] for a in ("yes", "no") for b in ("full", "diagonal")]
    for offsets, covariance, leaf_ap, best_dice, _ in rows:
        spec = find_model(f"runs/{offsets}_{covariance}").model_spec
        assert (spec.architecture, spec.thresholds.leaf_seed) == ("erfnet", 0.5)
        assert (spec.offsets, spec.full_covariance) == (offsets == "yes", covariance == "full")
        assert 0 <= float(leaf_ap) <= 1
        assert 0 <= float(best_dice) <= 1


def test_benchmark_prints_a_table_for_each_part(monkeypatch):
    monkeypatch.setattr("benchmarking.fields.PATCH_SIZE_PX", 256)
    monkeypatch.setattr("benchmarking.command.time_command", time_in_process)
    monkeypatch.setattr("benchmarking.baselines._TILE_SHAPE", (1, 3, 32, 32))
    # OpenVINO is optional, and needs a slow ONNX export.
    monkeypatch.setattr("benchmarking.baselines.measure_openvino_throughput", lambda *_: 2.0)
    script = import_module("benchmark")
    monkeypatch.setattr(script, "PATCH_SIZE_PX", 256)
    monkeypatch.setattr(script, "DEFAULT_CONTENT", "simulated sparse")
    monkeypatch.setattr(script, "FIELDS", [("simulated sparse", "LZW strips")])
    output = run_script(script, "--folder mosaics --side 1 --repeats 1")
    startup, baselines, (speed,), (stages,), coarse, scaling, (plots,) = map(
        parse_table, output.split("##")[1:]
    )
    assert [name for name, _ in startup] == [
        "--help",
        "run on 256 × 256 px",
        "the first run after installation",
    ]
    assert [row[:2] for row in coarse] == [[gsd_mm, "0.0041"] for gsd_mm in ("10", "20", "30")]
    assert [name for name, _ in baselines] == ["eager PyTorch", "OpenVINO"]
    assert speed[:2] == stages[:2] == ["simulated sparse", "LZW strips"]
    assert 1 < float(speed[2]) < 30
    assert float(speed[6]) == pytest.approx(float(speed[4]) / 2, rel=0.02)
    assert sum(map(float, stages[2:])) > 0
    assert [row[2] for row in scaling] == ["0.0655", "0.655", "0.655"] * 2
    assert float(plots[1]) > 0


def test_benchmark_campaign_links_every_flight():
    (row,) = parse_table(run_script(import_module("benchmark_campaign"), "--flights 3 --plants 400"))
    assert row[0] == "3 of 3"
    assert 350 < int(row[1]) < 500
    assert all(float(cell.rstrip("%")) > 99 for cell in row[-2:])


def test_benchmark_ears_times_both_clouds(monkeypatch):
    script = import_module("benchmark_ears")
    write_plant = script.write_plant
    monkeypatch.setattr(script, "write_plant", lambda path, _: write_plant(path, 5000))
    monkeypatch.setattr(script, "time_command", time_in_process)
    small, large = parse_table(run_script(script))
    assert (small[0], large[0]) == ("20,000", "2,000,000")
    assert int(small[1]) == int(large[1]) > 0


def test_check_gpu_compares_backends_on_cpu(monkeypatch):
    script = import_module("check_gpu")
    window = Box(0, 0, 2 * script.CONTEXT_PX + 256, 2 * script.CONTEXT_PX + 256)
    monkeypatch.setattr(script, "WINDOW", window)
    monkeypatch.setattr(script, "CORE", window.expand(-script.CONTEXT_PX))
    output = run_script(script, "--device cpu --blocks 1")
    plant_pq, leaf_pq = map(float, re.findall(r"PQ ([\d.]+)", output))
    assert min(plant_pq, leaf_pq) >= 0.9
    assert "Mpx/s on cpu" in output


def test_compare_ears_losses_records_every_run_and_resumes():
    script = import_module("compare_ears_losses")
    arguments = "losses.json --points 64 --steps 1 --batch 2 --plants 5 --seeds 2"
    output = run_script(script, arguments)
    rows = parse_table(output)
    assert [row[0] for row in rows] == ["PointNet++ with GAM"] * 3 + ["GTNet"] * 3
    record = Path("losses.json")
    accuracies = [scores["accuracy"] for scores in json.loads(record.read_bytes()).values()]
    assert len(accuracies) == 2 * 2 * 2
    assert rows[0][1] == "cross-entropy"
    assert rows[0][2].startswith(f"{np.mean(accuracies[0:4:2]):.3f} ± ")
    mtime_ns = record.stat().st_mtime_ns
    assert run_script(script, arguments) == output
    assert record.stat().st_mtime_ns == mtime_ns


@pytest.mark.usefixtures("_stub_onnx_export")
def test_rebuild_models_trains_both_models_and_resumes(monkeypatch):
    script = import_module("rebuild_models")
    Path("configs").mkdir()
    for name in script.MODEL_NAMES:
        config = yaml.safe_load((ROOT / f"configs/{name}.yaml").read_bytes())
        config["schedule"]["crop_px"] = 64
        for dataset in config["datasets"]:
            dataset |= {"hold_out": None, "zooms": [0.5]}
        Path(f"configs/{name}.yaml").write_text(yaml.safe_dump(config | {"checks": 1}))
    monkeypatch.setattr(script, "CONFIG_DIRECTORY", Path("configs"))
    monkeypatch.setattr(splits, "HELD_OUT_SCENE_COUNT", 1)
    photo = cv2.circle(np.full((128, 128, 3), (120, 95, 70), np.uint8), (64, 64), 20, (60, 140, 50), -1)
    for name in ("sesame_and_weeds", "seedlings/chickweed", "seedlings/sugar_beet", "soil"):
        save_image(Path("source", name, "diffuse.png"), photo)
    items = ("phenobench_labelled/a", "sugarbeets2016/a", "potato/a", "growing_soy/a", "vegann/a", "vegann/b")
    for item in map(Path, items):
        save_image("source" / item.parent / f"images/{item.name}.png", photo)
        save_image("source" / item.parent / f"semantics/{item.name}.png", np.uint8(photo[..., 0] == 60))
    Path("source/vegann/species.csv").write_text("stem,species\na,sugarbeet\nb,maize\n")

    run_script(script, "source models --steps 1 --batch 2")
    for name in script.MODEL_NAMES:
        assert find_model(f"models/{name}").model_spec == find_model(name).model_spec
    assert [path.name for path in Path("models/data/vegann_other/images").iterdir()] == ["b.png"]
    plants = cv2.imread("models/data/phenobench_labelled/plant_instances/a.png", cv2.IMREAD_UNCHANGED)
    assert not plants[photo[..., 0] != 60].any()
    monkeypatch.setattr(script, "train_model", lambda *_: pytest.fail("A finished model was retrained."))
    run_script(script, "source models")


def test_score_models_prints_metrics_and_counts():
    write_weyler(Path("data/check/beet_tile"), "test", [1])
    write_phenobench(Path("data/check"), "phenobench", [1])
    write_phenobench(Path("data/train"), "phenobench_labelled", [1])
    for path in list(Path("data/train").rglob("1.png")):
        path.rename(path.with_stem("05-15_P0030853"))
    save_image(Path("data/check/seedlings_on_straw/images/a.png"), render_beets())
    Path("data/check/seedlings_on_straw/labels").mkdir()
    Path("data/check/seedlings_on_straw/labels/a.txt").write_text("0 0 0 0.01 0.01")
    Path("data/check/large_beets").mkdir()
    save_raster(Path("data/check/large_beets/large_beets.tif"), render_beets())
    results = dict(parse_table(run_script(import_module("score_models"), "data --no-stand")))
    for name in ("phenobench_labelled, 05-15", "phenobench", "beet_tile, plants"):
        assert float(re.search(r" ([\d.]+)", results[name])[1]) > 0.5
    assert results["seedlings_on_straw"] == "recall 0, precision 0"
    assert len(re.findall(r"\d+ cm² \(\d+ leaves\)", results["large_beets"])) == 5
    counts = [int(part.split()[-1]) for part in results["Plants under perturbations"].split(",")]
    assert counts == pytest.approx([7] * 7, abs=2)


def test_score_stand_matches_plants_within_the_labeled_area():
    directory = Path("orthos/beet_seedlings")
    directory.mkdir(parents=True)
    ortho = save_raster(directory / "beet_seedlings.tif", render_beets())
    result = fieldpheno.run(ortho, "reference.gpkg")
    plants = geopandas.read_file(result, layer="plants")
    centers = geopandas.GeoSeries.from_xy(plants.center_x, plants.center_y, crs=plants.crs)
    centers[1:].to_file(directory / "detected_plants.geojson")
    geopandas.read_file(result, layer="flown").buffer(1).to_file(directory / "area.geojson")
    ((name, text),) = parse_table(run_script(import_module("score_stand"), ". beet"))
    assert name == "beet_seedlings"
    assert text.startswith(f"{len(plants) - 1} of {len(plants) - 1} matched, {len(plants)} in all")


def test_slurm_dry_run_prints_job_script(monkeypatch):
    job_class = pytest.importorskip("dask_jobqueue.slurm").SLURMJob

    def make_cluster(scheduler_options, **options):
        """Replace `SLURMCluster`, which starts a scheduler that listens on every interface."""
        return nullcontext(SimpleNamespace(job_script=job_class("tcp://head:8786", **options).job_script))

    script = import_module("slurm")
    monkeypatch.setattr(script, "SLURMCluster", make_cluster)
    output = run_script(script, "--queue gpu --gpu --cores 8 --dry-run -- run ortho.tif")
    for directive in ("-p gpu", "--cpus-per-task=8", "--gres=gpu:1", "-t 02:00:00"):
        assert f"#SBATCH {directive}" in output
    assert "--nthreads 8" in output
