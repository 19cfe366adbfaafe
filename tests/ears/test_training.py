from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fieldpheno
from fieldpheno.common.config import read_config
from fieldpheno.ears.clouds.reader import read_cloud
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.metrics import LabeledPlant
from fieldpheno.ears.model import EarModelSpec, load_model, save_model
from fieldpheno.ears.training.config import EarConfig
from fieldpheno.ears.training.fit import EarTrainer
from fieldpheno.ears.training.loss import Weighting
from fieldpheno.ears.training.samples import make_sample
from fieldpheno.ears.voxels import compute_group_means, voxelize
from fieldpheno.errors import ConfigError, DatasetError
from fieldpheno.training.trainer import OptimizerConfig

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


def make_pass_probabilities(*spreads):
    return [torch.tensor([[0.5 - spread], [0.5 + spread]]) for spread in spreads]


def make_wheat_sample(wheat, network):
    plant = LabeledPlant("wheat", voxelize(wheat[0][::6]), wheat[1][::6])
    return make_sample(plant, network, np.random.default_rng(0))


@pytest.fixture
def config_path(tmp_path, wheat):
    (tmp_path / "data").mkdir()
    for start, name in enumerate(["a", "b", "val"]):
        write_ply(tmp_path / "data" / f"{name}.ply", wheat[0][start::3], {"ear_id": wheat[1][start::3]})
    path = tmp_path / "config.yaml"
    path.write_text("data: data\nhold_out: val\nchecks: 2\nweighting: {}\nschedule: {steps: 4, batch: 2}\n")
    return path


@pytest.mark.parametrize(
    ("scaling", "counts", "expected"),
    [
        ("min_max", [2, 4, 10], [0.75, 1.25 / 4 + 0.75 * 3 / 8, 1.25]),
        ("max", [0, 4, 10], [1.25 * 0.05 + 0.75, 1.25 * 0.4 + 0.75 * 4 / 9, 1.25 + 0.75 / 9]),
        ("min_max", [3, 3, 3], [2, 1.25 + 0.75 * 3 / 8, 1.25]),
    ],
)
def test_plant_weights_match_the_formula(scaling, counts, expected):
    weights = Weighting(scaling=scaling).compute_plant_weights(
        torch.tensor(counts).float(), make_pass_probabilities(0.3, 0.2, 0.1)
    )
    assert weights.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["pyramid", "pointnet", "gtnet"])
def test_training_reduces_the_weighted_loss(wheat, name):
    torch.manual_seed(0)
    network = EarModelSpec(name, 64).build()
    schedule = OptimizerConfig(steps=20, batch=2, optimiser="adam")
    config = EarConfig(schedule=schedule, weighting=Weighting(uncertainty_weight=0.1, feature="ear_height"))
    sample = make_wheat_sample(wheat, network)
    trainer = EarTrainer(network, config, lambda rng, index: sample, "cpu")
    totals = [trainer.step()["total"] for _ in range(20)]
    assert totals[-1] < 0.6 * totals[0]


def test_votes_point_to_ear_centroids_after_rotation(wheat, shipped_network):
    rotated = make_wheat_sample(wheat, shipped_network).rotate_randomly(np.random.default_rng(1))
    targets = (rotated.network_input.sites + 0.03 * rotated.votes)[rotated.is_ear]
    ears = np.unique(targets.round(3), axis=0, return_inverse=True)[1]
    assert ears.max() + 1 == rotated.features["ear_count"] == wheat[1].max()
    centroids = compute_group_means(ears, rotated.network_input.sites[rotated.is_ear])
    np.testing.assert_allclose(centroids[ears], targets, atol=0.02)


def test_fine_tuning_resumes_after_interruption_and_writes_a_usable_model(config_path, tmp_path, monkeypatch):
    executed_steps, original_step = [], EarTrainer.step

    def interrupt_fourth_step(self):
        executed_steps.append(self.completed_step_count)
        if len(executed_steps) == 4:
            raise KeyboardInterrupt
        return original_step(self)

    monkeypatch.setattr(EarTrainer, "step", interrupt_fourth_step)
    with pytest.raises(KeyboardInterrupt):
        fieldpheno.train_ears(config_path, tmp_path / "model", start_from="wheat")
    model = fieldpheno.train_ears(config_path, tmp_path / "model", start_from="wheat")
    assert executed_steps == [0, 1, 2, 3, 2, 3]
    assert not (tmp_path / "model.work").exists()
    assert fieldpheno.evaluate_ears(tmp_path / "data", model).mean["ear_iou"] > 0.7


def test_fine_tuning_improves_a_degraded_model(config_path, tmp_path):
    network, model_spec = load_model("wheat")
    torch.manual_seed(0)
    network.neck[0].reset_parameters()
    save_model(network, model_spec, tmp_path)
    config_path.write_text(
        "data: data\nhold_out: val\nchecks: 1\nschedule: {steps: 30, batch: 1, learning_rate: 0.01}"
    )
    fine_tuned = fieldpheno.train_ears(config_path, tmp_path / "model", start_from=tmp_path)
    held_out_path = tmp_path / "data" / "val.ply"
    initial_iou, final_iou = (
        fieldpheno.evaluate_ears(held_out_path, model).mean["ear_iou"] for model in (tmp_path, fine_tuned)
    )
    assert initial_iou < 0.4
    assert final_iou > 0.8


def test_paper_config_trains_a_model_that_labels_every_point(config_path, tmp_path):
    paper = (CONFIG_DIRECTORY / "ears_paper.yaml").read_text()
    config_path.write_text(paper.replace("2048", "64").replace("steps: 7500", "steps: 2"))
    model = fieldpheno.train_ears(config_path, tmp_path / "model", data=tmp_path / "data")
    assert load_model(model)[1] == EarModelSpec("pointnet", 64)
    table = pd.read_csv(fieldpheno.segment_ears(tmp_path / "data" / "a.ply", tmp_path / "out", model=model))
    original, labeled = (read_cloud(tmp_path / directory / "a.ply") for directory in ("data", "out"))
    np.testing.assert_array_equal(labeled.points, original.points)
    assert list(table.point_count) == list(np.bincount(labeled.fields["ear_id"])[1:])
    uncertainty = labeled.fields["uncertainty"]
    assert ((uncertainty > 0) & (uncertainty <= 1)).all()


def test_training_requires_training_and_held_out_plants(config_path, tmp_path):
    with pytest.raises(DatasetError, match="0 of the 1 plants"):
        fieldpheno.train_ears(config_path, tmp_path / "model", data=tmp_path / "data" / "a.ply")
    with pytest.raises(ConfigError, match="--data"):
        fieldpheno.train_ears(CONFIG_DIRECTORY / "ears_finetune.yaml", tmp_path / "model")
    assert not list(tmp_path.glob("model*"))


PAPER_SETTINGS = {
    "card.points": 2048,
    "schedule.optimiser": "sgd",
    "schedule.steps": 7500,
    "label_smoothing": 0.2,
}
EXPECTED_SETTINGS = {
    "ears_wheat": {
        "card.network": "pyramid",
        "simulated_share": 1,
        "weighting": None,
        "schedule.steps": 5400,
    },
    "ears_finetune": {"start_from": "wheat", "simulated_share": 0.3, "schedule.steps": 600},
    "ears_paper": {**PAPER_SETTINGS, "card.network": "pointnet", "weighting": Weighting(1.25, 0.75)},
    "ears_paper_gtnet": {**PAPER_SETTINGS, "card.network": "gtnet", "weighting": Weighting(1.5, 1)},
}


@pytest.mark.parametrize("path", sorted(CONFIG_DIRECTORY.glob("ears*.yaml")), ids=lambda path: path.stem)
def test_shipped_config_has_its_defining_settings(path):
    config, expected = read_config(path, EarConfig), EXPECTED_SETTINGS[path.stem]
    assert {key: attrgetter(key)(config) for key in expected} == expected
