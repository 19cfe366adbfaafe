"""Compare the weighted loss with cross-entropy for the paper's two networks, on simulated wheat.

    python workflows/compare_ears_losses.py runs/losses.json

Both losses get the same plants, batches, starting weights and label smoothing. After an interruption,
the same command resumes after the last completed run.
"""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import click
import torch

from fieldpheno.common.config import read_config
from fieldpheno.common.device import choose_device
from fieldpheno.ears.metrics import LabeledPlant, Scores, average_scores, score_plant
from fieldpheno.ears.training.config import EarConfig
from fieldpheno.ears.training.fit import EarTrainer
from fieldpheno.ears.training.samples import TEST_STREAM, TRAINING_STREAM, make_sample_source, simulate_plant
from fieldpheno.training.trainer import OptimizerConfig

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
PAPER_CONFIGS = {"PointNet++ with GAM": "ears_paper.yaml", "GTNet": "ears_paper_gtnet.yaml"}
LOSSES = ("cross-entropy", "weighted")
METRICS = {"accuracy": "Accuracy", "miou": "mIoU", "non_ear_iou": "Non-ear IoU", "ear_iou": "Ear IoU"}


def train_and_score(
    config: EarConfig, train_plants: list[LabeledPlant], test_plants: list[LabeledPlant]
) -> Scores:
    torch.manual_seed(config.schedule.seed)
    network = config.card.build()
    source = make_sample_source(train_plants, 0, network, config.schedule.seed)
    trainer = EarTrainer(network, config, source, choose_device("auto"))
    for _ in range(config.schedule.steps):
        trainer.step()
    return average_scores([score_plant(trainer.averaged_network, plant) for plant in test_plants])


def print_row(network: str, loss: str, runs: list[Scores], sign: str = "") -> None:
    columns = ([run[metric] for run in runs] for metric in METRICS)
    cells = (f"{fmean(values):{sign}.3f} ± {stdev(values):.3f}" for values in columns)
    click.echo(f"| {network} | {loss} | {' | '.join(cells)} |")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("record", type=click.Path(path_type=Path))
@click.option("--points", default=256)
@click.option("--steps", default=200)
@click.option("--batch", default=6)
@click.option("--plants", default=300, help="Training plants. The test set is a fifth as large.")
@click.option("--seeds", default=3, type=click.IntRange(2))
def main(record: Path, points: int, steps: int, batch: int, plants: int, seeds: int) -> None:
    train_plants = [simulate_plant(TRAINING_STREAM, index) for index in range(plants)]
    test_plants = [simulate_plant(TEST_STREAM, index) for index in range(plants // 5)]
    scores_by_run = json.loads(record.read_text()) if record.exists() else {}
    record.parent.mkdir(parents=True, exist_ok=True)
    click.echo(f"| Network | Loss | {' | '.join(METRICS.values())} |\n{'|---' * (len(METRICS) + 2)}|")
    for network, file_name in PAPER_CONFIGS.items():
        paper_config = read_config(CONFIG_DIRECTORY / file_name, EarConfig)
        runs: dict[str, list[Scores]] = {loss: [] for loss in LOSSES}
        for seed, loss in product(range(seeds), LOSSES):
            config = replace(
                paper_config,
                card=replace(paper_config.card, points=points),
                # Adam converges in few steps and, unlike SGD, is invariant to the scale of the loss.
                schedule=OptimizerConfig(steps, batch, "adam", learning_rate=0.002, seed=seed),
                weighting=paper_config.weighting if loss == "weighted" else None,
            )
            key = f"{network}, {loss}, seed {seed}, {steps} x {batch} of {plants} plants, {points} points"
            if key not in scores_by_run:
                scores_by_run[key] = train_and_score(config, train_plants, test_plants)
                record.write_text(json.dumps(scores_by_run, indent=2))
            runs[loss].append(scores_by_run[key])
        for loss in LOSSES:
            print_row(network, loss, runs[loss])
        pairs = zip(*runs.values(), strict=True)
        differences = [{metric: new[metric] - old[metric] for metric in METRICS} for old, new in pairs]
        print_row(network, "difference, seed by seed", differences, "+")


if __name__ == "__main__":
    main()
