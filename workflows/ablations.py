"""Train and evaluate the paper's network with and without offsets and full covariance, at equal cost.

python workflows/ablations.py "$FIELDPHENO_DATA/check/komatsuna" runs/ablations --hold-out 'plant03_*'
"""

import logging
from dataclasses import replace
from itertools import product
from pathlib import Path

import click

import fieldpheno
from fieldpheno.common.config import read_config
from fieldpheno.common.device import choose_device
from fieldpheno.training.config import TrainingConfig
from fieldpheno.training.fit import train_model

PAPER_CONFIG_PATH = Path(__file__).parents[1] / "configs" / "paper.yaml"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--hold-out", help="A glob pattern for the names of the validation images.")
@click.option("--steps", default=1500)
@click.option("--batch", default=2)
@click.option("--crop-px", default=128)
@click.option("--seed-threshold", default=0.5, help="Seeds reach the paper's 0.9 only after long training.")
def main(
    data: Path, output: Path, hold_out: str | None, seed_threshold: float, **schedule_overrides: int
) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fieldpheno").setLevel(logging.INFO)
    config = read_config(PAPER_CONFIG_PATH, TrainingConfig)
    config = replace(
        config,
        data=data,
        hold_out=hold_out,
        checks=2,
        schedule=replace(config.schedule, **schedule_overrides),
    )
    thresholds = replace(config.card.thresholds, leaf_seed=seed_threshold, plant_seed=seed_threshold)
    config = replace(config, card=replace(config.card, thresholds=thresholds))
    click.echo("| Offsets | Covariance | Leaf AP | SBD | Leaf count error |\n|---|---|---|---|---|")
    for offsets, covariance in product(("yes", "no"), ("full", "diagonal")):
        model_directory = output / f"{offsets}_{covariance}"
        if not model_directory.exists():
            model_spec = replace(config.card, offsets=offsets == "yes", full_covariance=covariance == "full")
            train_model(replace(config, card=model_spec), model_directory, choose_device("auto"))
        scores = fieldpheno.evaluate(data, model_directory)
        per_plant = scores["per_plant"]
        metrics = scores["leaves"]["ap"], per_plant["symmetric_best_dice"], per_plant["leaf_count_error"]
        click.echo(f"| {offsets} | {covariance} | {' | '.join(f'{metric:.2f}' for metric in metrics)} |")


if __name__ == "__main__":
    main()
