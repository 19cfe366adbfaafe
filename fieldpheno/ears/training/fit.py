"""Training and validation of an ear network."""

from contextlib import nullcontext
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from fieldpheno.ears.dataset import read_plants
from fieldpheno.ears.metrics import LabeledPlant, average_scores, score_plant
from fieldpheno.ears.model import EAR_MODEL_FILES, load_model, save_model
from fieldpheno.ears.networks.base import EarNetwork
from fieldpheno.ears.training.config import EarConfig
from fieldpheno.ears.training.samples import HELD_OUT_STREAM, SampleSource, make_sample_source, simulate_plant
from fieldpheno.errors import ConfigError, DatasetError
from fieldpheno.training.checkpoints import make_work_directory, publish_model, train_best_weights
from fieldpheno.training.runner import run_training
from fieldpheno.training.trainer import BaseTrainer

_VOTE_AXIS_WEIGHTS = (0.4, 0.4, 0.15)
"""Adjacent ears are separated mainly by the horizontal components of their votes."""

SIMULATED_HELD_OUT_COUNT = 40


class EarTrainer(BaseTrainer[EarNetwork]):
    def __init__(self, network: EarNetwork, config: EarConfig, source: SampleSource, device: str) -> None:
        super().__init__(network, config.schedule, device)
        self._config, self._source = config, source

    def compute_batch_losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        network, weighting, batch_size = self._network, self._config.weighting, self._config.schedule.batch
        batch = [
            self._source(rng, self.completed_step_count * batch_size + index) for index in range(batch_size)
        ]
        site_counts = [len(sample.is_ear) for sample in batch]
        weights = torch.ones(batch_size, device=self._device)
        with self._use_half_precision() if network.supports_half_precision else nullcontext():
            features = network([sample.network_input for sample in batch])
            outputs = network.head(features).float()
            if weighting:
                probabilities = network.sample_probabilities(features, weighting.passes).split(
                    site_counts, dim=1
                )
                traits = weights.new_tensor([sample.features[weighting.feature] for sample in batch])
                weights = weighting.compute_plant_weights(traits, list(probabilities))

        is_ear = network.to_tensor(np.concatenate([sample.is_ear for sample in batch]))
        smoothing = self._config.label_smoothing
        site_losses = cross_entropy(
            outputs[:, :2], is_ear.long(), reduction="none", label_smoothing=smoothing
        )
        terms = {
            "classes": (
                weights * torch.stack([part.mean() for part in site_losses.split(site_counts)])
            ).mean()
        }
        if network.has_votes:
            votes = network.to_tensor(np.concatenate([sample.votes for sample in batch]))
            vote_losses = smooth_l1_loss(outputs[is_ear, 2:], votes[is_ear], reduction="none", beta=0.05)
            terms["votes"] = (vote_losses @ vote_losses.new_tensor(_VOTE_AXIS_WEIGHTS)).sum() / max(
                len(vote_losses), 1
            )
        return terms | {"total": torch.stack(list(terms.values())).sum()}


def train_ears(
    config: str | Path,
    output: str | Path,
    *,
    data: str | Path | None = None,
    start_from: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Path:
    """Train an ear model by the YAML file `config`, and return its directory, `output`.

    `data` and `start_from` override the values in the file. An interrupted training resumes.
    """
    return run_training(
        train_ear_model,
        EarConfig,
        config,
        output,
        data=data,
        start_from=start_from,
        overwrite=overwrite,
        device=device,
        usage_command="fieldpheno ears segment",
    )


def train_ear_model(config: EarConfig, output_directory: Path, device: str) -> Path:
    """Train a model by `config` into `output_directory`. Checkpoints are kept in `OUTPUT.work` meanwhile."""
    torch.manual_seed(config.schedule.seed)
    network, model_spec = (
        load_model(config.start_from) if config.start_from else (config.card.build(), config.card)
    )
    plants, held_out = _build_dataset_split(config)
    work_directory = make_work_directory(
        output_directory, config, network, (plant.ear_ids for plant in plants + held_out)
    )
    source = make_sample_source(plants, config.simulated_share, network, config.schedule.seed)

    def compute_score(averaged_network: EarNetwork) -> float:
        return average_scores([score_plant(averaged_network, plant) for plant in held_out])["miou"]

    trainer = EarTrainer(network, config, source, device)
    network.load_state_dict(
        train_best_weights(trainer, compute_score, config.checks, work_directory, bool(config.start_from))
    )
    save_model(network, model_spec, work_directory)
    return publish_model(work_directory, EAR_MODEL_FILES, output_directory)


def _build_dataset_split(config: EarConfig) -> tuple[list[LabeledPlant], list[LabeledPlant]]:
    """Return the labeled training plants, and the held-out plants that select the best checkpoint."""
    if config.simulated_share == 1 and config.data:
        raise ConfigError(f"With a simulated_share of 1, {config.data} is not used. Set it below 1.")
    if config.simulated_share == 1:
        return [], [simulate_plant(HELD_OUT_STREAM, index) for index in range(SIMULATED_HELD_OUT_COUNT)]
    if not config.data:
        raise ConfigError("There is no training data. Specify labeled plants with --data.")
    plants = list(read_plants([config.data], config.labels, config.up))
    last_seventh = plants[-max(1, len(plants) // 7) :]
    matching = [plant for plant in plants if fnmatch(Path(plant.name).name, f"{config.hold_out}*")]
    held_out = matching if config.hold_out else last_seventh
    if not 0 < len(held_out) < len(plants):
        raise DatasetError(
            f"{len(held_out)} of the {len(plants)} plants in {config.data} are held out, and training needs "
            "some of each. Add plants, or change hold_out, the file name prefix of the held-out plants."
        )
    held_out_names = {plant.name for plant in held_out}
    return [plant for plant in plants if plant.name not in held_out_names], held_out
