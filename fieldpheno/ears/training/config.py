"""Schema of the ear training configuration file. The field names are its YAML keys."""

from dataclasses import dataclass, field
from pathlib import Path

from fieldpheno.ears.clouds.labels import LabelFields
from fieldpheno.ears.model import EarModelSpec
from fieldpheno.ears.training.loss import Weighting
from fieldpheno.errors import ConfigError
from fieldpheno.training.trainer import OptimizerConfig, require_non_negative, require_positive


@dataclass(frozen=True)
class EarConfig:
    data: Path | None = None
    """A labeled cloud, an HDF5 file, or a directory of either."""
    labels: LabelFields = field(default_factory=LabelFields)
    up: str = "z"
    hold_out: str | None = None
    """File name prefix of the validation plants. By default, the last seventh is held out."""
    simulated_share: float = 0.0
    """Fraction of simulated plants in a batch. At 1, no data is needed."""
    start_from: str | None = None
    card: EarModelSpec = field(default_factory=EarModelSpec)
    """The model spec. It is ignored with `start_from`."""
    schedule: OptimizerConfig = field(default_factory=OptimizerConfig)
    weighting: Weighting | None = None
    """Without it, the loss is plain cross-entropy."""
    label_smoothing: float = 0.0
    checks: int = 10
    """Number of times that the weights are validated and saved."""

    def __post_init__(self) -> None:
        schedule, weighting = self.schedule, self.weighting
        require_positive(checks=self.checks)
        if not (0 <= self.simulated_share <= 1 and 0 <= self.label_smoothing < 1):
            raise ConfigError("simulated_share and label_smoothing must lie between 0 and 1.")
        if weighting and min(weighting.passes, schedule.batch) < 2:
            raise ConfigError("The weighted loss compares passes and plants: set passes and batch above 1.")
        if weighting:
            require_non_negative(
                feature_weight=weighting.feature_weight, uncertainty_weight=weighting.uncertainty_weight
            )
