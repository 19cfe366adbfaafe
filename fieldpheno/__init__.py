"""Every plant and leaf of a drone orthomosaic as a polygon with its traits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldpheno.common.environment import configure_environment
from fieldpheno.common.extras import require_extra
from fieldpheno.errors import FieldphenoError as FieldphenoError

configure_environment()

if TYPE_CHECKING:
    from fieldpheno.campaign.run import run_campaign as run_campaign
    from fieldpheno.campaign.update import update as update
    from fieldpheno.ears.evaluation import evaluate_ears as evaluate_ears
    from fieldpheno.ears.segment import segment_ears as segment_ears
    from fieldpheno.ears.training.fit import train_ears as train_ears
    from fieldpheno.evaluation.evaluate import evaluate as evaluate
    from fieldpheno.pipeline.run import run as run
    from fieldpheno.plots.grid import make_grid as make_grid
    from fieldpheno.reporting.page import report as report
    from fieldpheno.simulation.orthomosaic import simulate as simulate
    from fieldpheno.training.api import train as train

# Imported on first use: training must load without GIS libraries, and a run without PyTorch.
_LAZY_IMPORTS = {
    "evaluate": "evaluation.evaluate",
    "simulate": "simulation.orthomosaic",
    "train": "training.api",
    "make_grid": "plots.grid",
    "report": "reporting.page",
    "run": "pipeline.run",
    "run_campaign": "campaign.run",
    "update": "campaign.update",
    "segment_ears": "ears.segment",
    "evaluate_ears": "ears.evaluation",
    "train_ears": "ears.training.fit",
}
_EXTRAS = {"train": "train", "segment_ears": "ears", "evaluate_ears": "ears", "train_ears": "ears"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _EXTRAS:
        require_extra(_EXTRAS[name], f"fieldpheno.{name}")
    return getattr(import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return ["FieldphenoError", *_LAZY_IMPORTS]
