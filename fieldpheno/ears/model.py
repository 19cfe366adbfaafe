"""The ear model directory: the weights, and the model spec that names their architecture."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fieldpheno.ears.networks.base import EarNetwork
from fieldpheno.ears.networks.gtnet import GTNet
from fieldpheno.ears.networks.pointnet import PointNet
from fieldpheno.ears.networks.pyramid import Pyramid
from fieldpheno.errors import ModelError
from fieldpheno.segmentation.model import (
    MODEL_SPEC_FILE,
    SHIPPED_DIRECTORY,
    WEIGHTS_FILE,
    read_model_json,
    write_model_json,
)

EAR_MODEL_FILES = (WEIGHTS_FILE, MODEL_SPEC_FILE)
SHIPPED_MODEL_NAME = "wheat"


@dataclass(frozen=True)
class EarModelSpec:
    network: Literal["pyramid", "pointnet", "gtnet"] = "pyramid"
    points: int = 2048
    """Number of points that `pointnet` and `gtnet` sample from a cloud. `pyramid` uses all points."""

    def __post_init__(self) -> None:
        if not 64 <= self.points <= 16384:
            raise ValueError(f"points is {self.points}, but must be from 64 to 16384")

    def build(self) -> EarNetwork:
        if self.network == "pyramid":
            return Pyramid()
        return {"pointnet": PointNet, "gtnet": GTNet}[self.network](self.points)


def save_model(network: EarNetwork, model_spec: EarModelSpec, directory: Path) -> None:
    (directory / WEIGHTS_FILE).write_bytes(save(network.state_dict()))
    write_model_json(asdict(model_spec), directory)


def load_model(name_or_path: str | Path) -> tuple[EarNetwork, EarModelSpec]:
    """Load the shipped model if `name_or_path` is its name, or else the model in that directory."""
    directory = (
        SHIPPED_DIRECTORY / "ears" / SHIPPED_MODEL_NAME
        if name_or_path == SHIPPED_MODEL_NAME
        else Path(name_or_path)
    )
    try:
        model_spec = read_model_json(directory, EarModelSpec)
        network = model_spec.build()
        network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise ModelError(
            f"{name_or_path} is not an ear model, or is damaged. "
            f"Specify a directory that `fieldpheno ears train` wrote, or {SHIPPED_MODEL_NAME}."
        ) from error
    return network.eval(), model_spec
