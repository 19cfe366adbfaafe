"""The entry point shared by `train` and `train_ears`. It imports no ONNX tool, as ear models need none."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fieldpheno.common.config import read_config
from fieldpheno.common.device import choose_device
from fieldpheno.common.files import check_output_path
from fieldpheno.segmentation.model import MODEL_FILES

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

logger = logging.getLogger(__name__)


def run_training[Config: DataclassInstance](
    train_function: Callable[[Config, Path, str], Path],
    schema: type[Config],
    config_path: str | Path,
    output_directory: str | Path,
    *,
    data: str | Path | None,
    start_from: str | Path | None,
    overwrite: bool,
    device: str,
    usage_command: str,
) -> Path:
    """Read `config_path` as `schema`, check `output_directory`, and call `train_function`.

    `data` and `start_from` override the values in the file. The final log message names `usage_command` as
    the command that uses the model.
    """
    config = read_config(config_path, schema)
    if data:
        config = replace(config, data=Path(data).absolute())
    if start_from:
        config = replace(config, start_from=str(start_from))
    for file_name in MODEL_FILES:
        check_output_path(Path(output_directory, file_name), overwrite=overwrite)
    model_directory = train_function(config, Path(output_directory).resolve(), choose_device(device))
    logger.info(
        "The model is in %s. Use it with `%s --model %s`", model_directory, usage_command, output_directory
    )
    return model_directory
