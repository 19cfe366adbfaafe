import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import fieldpheno
from fieldpheno.cli.main import main
from fieldpheno.common import device
from fieldpheno.ears.clouds.cloud import compute_upright_rotation
from fieldpheno.ears.clouds.reader import read_cloud
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.metrics import compute_scores
from fieldpheno.ears.simulation.wheat import simulate_wheat
from fieldpheno.errors import ModelError, OutputError
from fieldpheno.segmentation.model import SHIPPED_DIRECTORY, WEIGHTS_FILE


@pytest.fixture
def scan_path(tmp_path, wheat):
    write_ply(tmp_path / "scan.ply", wheat[0], {"label": (wheat[1] > 0).astype(np.uint8)})
    return tmp_path / "scan.ply"


def invoke_ears(*arguments):
    return CliRunner().invoke(main, ["ears", *map(str, arguments)])


def test_invalid_clouds_are_reported_and_valid_clouds_are_written(tmp_path, scan_path, wheat):
    (tmp_path / "empty.ply").touch()
    (tmp_path / "dot.txt").write_text("1 1 1\n" * 200)
    result = invoke_ears("segment", tmp_path, tmp_path / "gone.las", "-o", tmp_path / "out")
    assert result.exit_code == 1
    for cause in ("empty.ply is empty", "dot.txt has too few", "There is no file"):
        assert cause in result.stderr
    cloud, table = read_cloud(tmp_path / "out" / "scan.ply"), pd.read_csv(tmp_path / "out" / "ears.csv")
    np.testing.assert_array_equal(cloud.points, wheat[0])
    assert list(cloud.fields) == ["label", "ear_id", "uncertainty"]
    scores = compute_scores(wheat[1], cloud.fields["ear_id"])
    assert scores["ear_iou"] > 0.9
    assert scores["count_error"] <= 1
    assert list(table.ear_id) == list(range(1, len(table) + 1))
    assert table.center_z.iloc[0] == table.center_z.max()
    assert list(table.point_count) == list(np.bincount(cloud.fields["ear_id"])[1:])
    clouds = pd.read_csv(tmp_path / "out" / "clouds.csv", index_col="cloud")
    assert clouds.ear_count.dropna().to_dict() == {"scan": len(table)}
    assert list(clouds.error.dropna().index) == ["dot", "empty", "gone"]


def test_traits_scale_with_the_unit_and_are_invariant_to_the_up_axis(tmp_path, scan_path, wheat):
    x, y, z = wheat[0].T
    np.savetxt(tmp_path / "millimetres.txt", 10 * np.column_stack([x, -z, y]))
    reference = pd.read_csv(fieldpheno.segment_ears(scan_path, tmp_path / "a"))
    rotated = pd.read_csv(fieldpheno.segment_ears(tmp_path / "millimetres.txt", tmp_path / "b", up="-y"))
    for trait, factor in {"length": 10, "width": 10, "height": 10, "volume": 1000, "tilt_deg": 1}.items():
        np.testing.assert_allclose(rotated[trait], factor * reference[trait], rtol=0.02)
    np.testing.assert_allclose(rotated.center_y, -10 * reference.center_z, rtol=0.01)


@pytest.mark.parametrize("up", ["-z", "y", "-x", "1,-1,1"])
def test_up_direction_is_estimated(tmp_path, wheat, up):
    rotation = compute_upright_rotation(up)
    write_ply(tmp_path / "scan.ply", wheat[0] @ rotation.T, {})
    fieldpheno.segment_ears(tmp_path / "scan.ply", tmp_path / "out")
    estimate = pd.read_csv(tmp_path / "out" / "clouds.csv").loc[0, ["up_x", "up_y", "up_z"]]
    assert estimate @ rotation[:, 2] > 0.97
    assert (
        compute_scores(wheat[1], read_cloud(tmp_path / "out" / "scan.ply").fields["ear_id"])["ear_iou"] > 0.85
    )


@pytest.mark.parametrize(
    "corrupt_outputs",
    [lambda outputs: outputs @ outputs, lambda outputs: outputs * torch.nan, torch.zeros_like],
    ids=["exception", "NaN", "wrong"],
)
def test_gpu_failure_yields_the_cpu_result(tmp_path, scan_path, monkeypatch, caplog, corrupt_outputs):
    def move_to_faulty_gpu(network):
        network.head.register_forward_hook(lambda _, __, outputs: corrupt_outputs(outputs))
        return network

    expected = fieldpheno.segment_ears(scan_path, tmp_path / "cpu", device="cpu").read_bytes()
    monkeypatch.setattr(device, "choose_device", lambda _: "cuda")
    monkeypatch.setattr(torch.nn.Module, "cuda", move_to_faulty_gpu)
    assert fieldpheno.segment_ears(scan_path, tmp_path / "auto").read_bytes() == expected
    assert "Continuing on the CPU" in caplog.text


def test_damaged_weights_are_rejected(tmp_path, scan_path):
    model = shutil.copytree(SHIPPED_DIRECTORY / "ears" / "wheat", tmp_path / "model")
    (model / WEIGHTS_FILE).write_bytes((model / WEIGHTS_FILE).read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(ModelError, match=f"{WEIGHTS_FILE} is damaged"):
        fieldpheno.segment_ears(scan_path, tmp_path / "out", model=model)


def test_a_plant_without_ears_has_no_rows(tmp_path):
    points, ear_ids = simulate_wheat(14)
    assert not ear_ids.any()
    write_ply(tmp_path / "young.ply", points, {})
    assert pd.read_csv(fieldpheno.segment_ears(tmp_path / "young.ply", tmp_path / "out")).empty
    assert list(pd.read_csv(tmp_path / "out" / "clouds.csv").ear_count) == [0]


def test_duplicate_file_names_get_distinct_results(tmp_path, wheat):
    clouds = [tmp_path / pot / "dense" / "fused.ply" for pot in ("=1", "b")]
    for cloud in clouds:
        cloud.parent.mkdir(parents=True)
        write_ply(cloud, wheat[0][::3], {})
    table = pd.read_csv(fieldpheno.segment_ears(clouds, tmp_path / "out"))
    assert {path.stem for path in (tmp_path / "out").glob("*.ply")} == {"=1_fused", "b_fused"}
    assert set(table.cloud) == {"'=1_fused", "b_fused"}


def test_results_require_overwrite_and_inputs_are_never_replaced(tmp_path, scan_path):
    before = fieldpheno.segment_ears(scan_path, tmp_path / "out").read_bytes()
    with pytest.raises(OutputError, match="--overwrite"):
        fieldpheno.segment_ears(scan_path, tmp_path / "out")
    assert fieldpheno.segment_ears(scan_path, tmp_path / "out", overwrite=True).read_bytes() == before
    with pytest.raises(OutputError, match="is also an input"):
        fieldpheno.segment_ears(scan_path, tmp_path, overwrite=True)


def test_image_model_is_rejected(tmp_path, scan_path):
    with pytest.raises(ModelError, match="beet is not an ear model"):
        fieldpheno.segment_ears(scan_path, tmp_path / "out", model="beet")


def test_segmented_cloud_is_accepted_as_ground_truth(tmp_path, scan_path):
    fieldpheno.segment_ears(scan_path, tmp_path / "out")
    result = invoke_ears("evaluate", tmp_path / "out", "--label", "ear_id")
    assert result.stdout.splitlines()[-1].split()[:4] == ["1.000"] * 4
