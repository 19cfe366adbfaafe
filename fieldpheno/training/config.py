"""Schema of the training configuration file. The field names are its YAML keys."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fieldpheno.errors import ConfigError
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.torch_backend import ARCHITECTURES
from fieldpheno.tiling.tiles import STRIDE
from fieldpheno.training.loss import LossWeights
from fieldpheno.training.trainer import OptimizerConfig, require_positive

ClassName = Literal["soil", "crop", "weed", "vegetation", "unknown"]


def _require_fraction(value: float) -> None:
    if not 0 <= value <= 1:
        raise ConfigError(f"share must be from 0 to 1, not {value}.")


@dataclass(frozen=True)
class Schedule(OptimizerConfig):
    steps: int = 3000
    crop_px: int = 320
    zoom: float = 1.25
    """Images are scaled up or down by at most this factor."""
    any_angle: bool = True
    """Rotate images by any angle, rather than by multiples of 90 degrees."""
    camera: float = 1.0
    """Strength of the color, sharpness and noise augmentation."""
    remix: float = 0.0
    """Probability of each of these for a labeled image: recolored plants, replaced soil, and pasted weeds."""
    sampled_cells: int = 1000
    """Number of cells per image on which the instance losses are computed."""
    loss: LossWeights = field(default_factory=LossWeights)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(sampled_cells=self.sampled_cells, zoom=self.zoom)
        if self.crop_px % STRIDE or not 2 * STRIDE <= self.crop_px <= 4096:
            raise ConfigError(
                f"crop_px cannot be {self.crop_px}. Use a multiple of {STRIDE} from 64 to 4096."
            )


@dataclass(frozen=True)
class SimulationConfig:
    scenes: Literal["beet", "rows"] = "beet"
    share: float = 1.0
    """Fraction of simulated images in a batch, if there is also labeled data."""
    photos: Path | None = None
    """Unlabeled photographs that supply real soil and weed textures to the scenes."""
    reuse: int = 8

    def __post_init__(self) -> None:
        require_positive(reuse=self.reuse)
        _require_fraction(self.share)


@dataclass(frozen=True)
class DatasetConfig:
    path: Path
    share: float = 1.0
    """Sampling weight, relative to the other datasets."""
    classes: tuple[ClassName, ...] = ()
    """The class of each label value from 0. By default, those of the dataset layout."""
    hold_out: str | tuple[str, ...] | None = None
    """Glob patterns for the names of the validation images. By default, the last seventh is held out."""
    zooms: tuple[float, ...] = (1.0,)
    """Each image is used at each of these scale factors."""
    loose: bool = False
    """Ignore pixels whose color contradicts their label, for outlines that include soil or omit weeds."""

    def __post_init__(self) -> None:
        require_positive(share=self.share, zooms=min(self.zooms, default=0))


@dataclass(frozen=True)
class UnlabeledConfig:
    """Real images that the `start_from` model pseudo-labels."""

    folder: Path
    zoom: float = 1.0
    """Scale factor applied to the images before pseudo-labeling."""
    share: float = 0.25
    weeds_below_px: int = 0
    """Isolated vegetation with a smaller area is labeled as weed. Use it only for a well-grown crop."""

    def __post_init__(self) -> None:
        require_positive(zoom=self.zoom)
        _require_fraction(self.share)


@dataclass(frozen=True)
class TrainingConfig:
    data: Path | None = None
    hold_out: str | tuple[str, ...] | None = None
    classes: tuple[ClassName, ...] = ()
    """`hold_out` and `classes` apply to `data`, as in `DatasetConfig`."""
    datasets: tuple[DatasetConfig, ...] = ()
    simulation: SimulationConfig | None = None
    unlabelled: UnlabeledConfig | None = None
    start_from: str | None = None
    crop: str | None = None
    """Overrides the crop name of the model spec."""
    card: ModelSpec | None = None
    """The model spec. By default, that of the `start_from` model."""
    schedule: Schedule = field(default_factory=Schedule)
    checks: int = 10
    """Number of times that the weights are validated and saved."""

    def __post_init__(self) -> None:
        require_positive(checks=self.checks)
        if self.card and self.card.architecture not in ARCHITECTURES:
            raise ConfigError(
                f"There is no architecture {self.card.architecture}. Use {' or '.join(ARCHITECTURES)}."
            )

    def list_datasets(self) -> list[DatasetConfig]:
        """Return `datasets`, preceded by `data` if that is set."""
        main_datasets = (
            [DatasetConfig(self.data, classes=self.classes, hold_out=self.hold_out)] if self.data else []
        )
        return [*main_datasets, *self.datasets]
