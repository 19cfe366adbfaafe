import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import fieldpheno
from fieldpheno.common.config import read_config
from fieldpheno.errors import ConfigError, DatasetError, OutputError
from fieldpheno.geometry.box import Box
from fieldpheno.segmentation.backend import make_overview
from fieldpheno.segmentation.model import WEIGHTS_FILE, ModelSpec, find_model
from fieldpheno.segmentation.onnx_backend import OnnxBackend
from fieldpheno.segmentation.torch_backend import ARCHITECTURES, TorchBackend, load_network
from fieldpheno.tiling.tiles import Tile
from fieldpheno.training import fit
from fieldpheno.training.config import Schedule, TrainingConfig
from fieldpheno.training.data_loader import BatchDataset
from fieldpheno.training.export import export_model
from fieldpheno.training.fit import Trainer, compute_held_out_score
from fieldpheno.training.sources import make_image_source
from tests.helpers.datasets import make_sample, write_phenobench

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


def make_trainer(architecture, **schedule):
    torch.manual_seed(0)
    schedule = Schedule(batch=2, crop_px=96, zoom=1, camera=0, **schedule)
    return Trainer(
        ARCHITECTURES[architecture](),
        ModelSpec(),
        BatchDataset(make_image_source(lambda rng: make_sample(1), schedule), schedule),
        "cpu",
    )


@pytest.fixture
def config_path(tmp_path):
    write_phenobench(tmp_path / "data", "train", [1, 2, 3])
    path = tmp_path / "config.yaml"
    path.write_text("data: data\nhold_out: 3\ncrop: chard\nchecks: 2\nschedule: {steps: 6, crop_px: 96}")
    return path


def test_training_reduces_the_loss():
    trainer = make_trainer("twoscale", steps=80)
    totals = [trainer.step()["total"] for _ in range(80)]
    assert sum(totals[-10:]) < 0.85 * sum(totals[:10])


@pytest.mark.parametrize(("architecture", "optimizer"), [("twoscale", "muon"), ("erfnet", "adam")])
def test_resumed_training_ends_with_identical_weights(tmp_path, architecture, optimizer):
    reference, resumed = (make_trainer(architecture, steps=4, optimiser=optimizer) for _ in range(2))
    for step in range(4):
        if step == 2:
            reference.save(tmp_path / "state")
        reference.step()
    resumed.restore(tmp_path / "state")
    while resumed.completed_step_count < 4:
        resumed.step()
    torch.testing.assert_close(
        resumed.averaged_network.state_dict(), reference.averaged_network.state_dict(), rtol=0, atol=0
    )


def test_fine_tuning_resumes_after_interruption_and_writes_a_usable_model(config_path, tmp_path, monkeypatch):
    executed_steps, original_step = [], Trainer.step

    def interrupt_fifth_step(self):
        executed_steps.append(self.completed_step_count)
        if len(executed_steps) == 5:
            raise KeyboardInterrupt
        return original_step(self)

    monkeypatch.setattr(Trainer, "step", interrupt_fifth_step)
    monkeypatch.setattr(fit, "CALIBRATION_IMAGES", 8)
    with pytest.raises(KeyboardInterrupt):
        fieldpheno.train(config_path, tmp_path / "model", start_from="beet")
    model = fieldpheno.train(config_path, tmp_path / "model", start_from="beet")
    assert executed_steps == [0, 1, 2, 3, 4, 3, 4, 5]
    assert not (tmp_path / "model.work").exists()
    assert find_model(model).model_spec.crop == "chard"
    assert fieldpheno.evaluate(tmp_path / "data" / "train", model)["plants"]["pq"] > 0.6
    with pytest.raises(OutputError, match="--overwrite"):
        fieldpheno.train(config_path, model)


def test_fine_tuning_improves_a_degraded_model(config_path, tmp_path, monkeypatch):
    degraded = shutil.copytree(find_model("beet").directory, tmp_path / "degraded")
    weights, generator = load_file(degraded / WEIGHTS_FILE), torch.Generator().manual_seed(0)
    for tensor in weights.values():
        if tensor.ndim == 4:
            tensor += 0.3 * tensor.std() * torch.randn(tensor.shape, generator=generator)
    save_file(weights, degraded / WEIGHTS_FILE)
    find_model("beet").model_spec.save(degraded)  # Updates the checksums.
    config_path.write_text(
        "data: data\nhold_out: 3\nchecks: 1\nschedule: {steps: 40, crop_px: 96, camera: 0}"
    )
    monkeypatch.setattr(fit, "CALIBRATION_IMAGES", 2)
    fine_tuned = fieldpheno.train(config_path, tmp_path / "model", start_from=degraded)
    initial_score, final_score = (
        compute_held_out_score(load_network(model), model.model_spec, [make_sample(3)], "cpu")
        for model in map(find_model, (degraded, fine_tuned))
    )
    assert final_score > initial_score + 0.1


def test_erfnet_outputs_match_per_cell_in_onnx_and_pytorch(tmp_path):
    torch.manual_seed(0)
    network, rgb = ARCHITECTURES["erfnet"](), make_sample(1).rgb
    for decoder in (network.detail.votes, network.detail.maps):
        torch.nn.init.normal_(decoder[-1].weight)
    export_model(network, ModelSpec(architecture="erfnet"), [rgb[:128, :192].copy()], tmp_path)
    tile, code_maps = Tile(Box.from_image(rgb), Box.from_image(rgb)), []
    for backend in (OnnxBackend(find_model(tmp_path)), TorchBackend(network, "cpu")):
        context, _ = backend.run_coarse_pass(make_overview(rgb))
        (cells,) = backend.run_fine_pass(rgb, context, [tile])
        code_maps.append(np.full((*rgb.shape[:2], cells.codes.shape[1]), np.nan))
        code_maps[-1][cells.rows, cells.columns] = cells.codes
    actual, expected = code_maps
    is_shared = ~np.isnan(actual + expected)[..., 0]
    assert is_shared.sum() > 0.9 * (~np.isnan(expected[..., 0])).sum()
    actual, expected = actual[is_shared], expected[is_shared]
    # A spatial error would make the difference as large as the variation between cells.
    assert np.abs(actual - expected).mean() < 0.2 * np.abs(expected - expected.mean(0)).mean()
    assert actual.mean(0) == pytest.approx(expected.mean(0), abs=0.1 * np.abs(expected.mean(0)).max())


def test_incomplete_dataset_is_rejected_before_training(config_path, tmp_path):
    (tmp_path / "data" / "train" / "leaf_instances" / "2.png").unlink()
    with pytest.raises(DatasetError, match=r"2\.png is missing"):
        fieldpheno.train(config_path, tmp_path / "model")
    assert not list(tmp_path.glob("model*"))


@pytest.mark.parametrize(
    "setting",
    [{"steps": 0}, {"batch": 0}, {"learning_rate": 0}, {"seed": -1}, {"zoom": 0}, {"crop_px": 100}],
    ids=str,
)
def test_invalid_schedule_setting_is_named(setting):
    ((name, value),) = setting.items()
    with pytest.raises(ConfigError, match=f"^{name} .* {value}"):
        Schedule(**setting)


EXPECTED_SETTINGS = {
    "beet": {"simulation.scenes": "beet", "crop": "sugar beet", "schedule.remix": 0.4},
    "rows": {"simulation.scenes": "rows", "start_from": "rows", "schedule.remix": 0.4},
    "finetune": {"simulation": None, "card": None, "schedule.crop_px": 256, "schedule.steps": 4000},
    "phenobench": {"start_from": "beet", "simulation.share": 0.25, "schedule.steps": 30000},
    "paper": {
        "card.architecture": "erfnet",
        "card.thresholds.leaf_seed": 0.9,
        "card.thresholds.adopt_leftovers": False,
        "schedule.optimiser": "adam",
        "schedule.loss.variance": 10,
        "schedule.loss.offset": 0,
        "schedule.steps": 202000,
    },
}


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in sorted(CONFIG_DIRECTORY.glob("*.yaml"))
        if not path.stem.startswith(("campaign", "ears"))
    ],
    ids=lambda path: path.stem,
)
def test_shipped_config_has_its_defining_settings(path):
    config, expected = read_config(path, TrainingConfig), EXPECTED_SETTINGS[path.stem]
    assert {key: attrgetter(key)(config) for key in expected} == expected
