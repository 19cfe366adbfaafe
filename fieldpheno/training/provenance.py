"""The initial model and the crop of a training, taken from the result that the user corrected."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fieldpheno.datasets.loaders import get_result_path
from fieldpheno.errors import ConfigError, ModelError
from fieldpheno.segmentation.model import SHIPPED_DIRECTORY, ModelSpec, find_model
from fieldpheno.training.config import TrainingConfig

logger = logging.getLogger(__name__)

UNSPECIFIED_CROP = "unspecified crop"


def fill_in_provenance(config: TrainingConfig) -> TrainingConfig:
    """Return `config` with the `start_from` and `crop` that it omits, and that follow from its `data`."""
    if config.data is None:
        return config
    result_path = get_result_path(config.data)
    if not config.data.is_dir() and result_path.is_file():
        # Deferred, so that dataset directories train without GIS libraries.
        from fieldpheno.output.reader import open_result

        info = open_result(result_path).info
        config = replace(config, crop=config.crop or (None if config.card else info.get("crop")))
        if info["model"] and not (config.start_from or config.card):
            config = replace(
                config, start_from=_find_run_model(result_path, info["model"], info["model_sha256"])
            )
            logger.info("Fine-tuning the model %s, which produced %s.", info["model"], result_path.name)
    model_spec = config.card or (
        find_model(config.start_from).model_spec if config.start_from else ModelSpec()
    )
    # Nothing says that the labeled plants are beets, so a growth stage could be wrong.
    if not config.crop and model_spec.crop == ModelSpec.crop:
        logger.info(
            "The model will not estimate beet growth stages. For sugar beet, add --crop 'sugar beet'."
        )
        return replace(config, crop=UNSPECIFIED_CROP)
    return config


def _find_run_model(result_path: Path, name: str, digest: str) -> str:
    """Return the model `name`: a nearby directory with `digest`, or else a shipped model."""
    for directory in (result_path.parent / name, Path.cwd() / name):
        with suppress(ModelError):
            if find_model(directory).digest == digest:
                return str(directory)
    if (SHIPPED_DIRECTORY / name).is_dir():
        return name
    raise ConfigError(f"{result_path} was made with the model {name}. Specify its directory with --from.")
