"""Selection of the model and the working resolution, from the settings and a sample of the mosaic."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

from fieldpheno.errors import MosaicError
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.pipeline.candidate_sample import sample_candidates
from fieldpheno.pipeline.crop_detection import is_beet_stand
from fieldpheno.pipeline.settings import AUTO_CROP, Settings
from fieldpheno.pipeline.working_scale import choose_working_scale
from fieldpheno.segmentation.model import Model, find_model

logger = logging.getLogger(__name__)

BEET_CROP, ROW_CROP = "sugar beet", "row crop"
_BEET_MODEL, _ROW_CROP_MODEL = "beet", "rows"
_BEET_NAMES = re.compile(
    r"beet|\bbeta\b|zucker.?r(ü|ue?)be|^r(ü|ue)ben?$|biet|betterave|remolacha", re.IGNORECASE
)
_GSD_TOLERANCE = 1.1
"""The factor by which a mosaic may exceed a model's coarsest GSD: a flight planned for 4 mm/px yields 4.2."""
_REQUESTED_MODEL_GSD_TOLERANCE = 2


@dataclass(frozen=True)
class ModelChoice:
    model: Model
    crop: str
    mosaic: Mosaic
    """Resampled to the working resolution."""

    @property
    def has_growth_stages(self) -> bool:
        model_spec = self.model.model_spec
        return model_spec.has_leaves and is_beet(model_spec.crop) and is_beet(self.crop)


def is_beet(crop: str) -> bool:
    return bool(_BEET_NAMES.search(crop.strip()))


def find_candidate_models(settings: Settings) -> list[Model]:
    """Return the models that `settings` allow, in order of preference."""
    if settings.model:
        return [find_model(settings.model)]
    may_be_beet = _is_auto(settings.crop) or is_beet(settings.crop)
    return [find_model(name) for name in (*[_BEET_MODEL] * may_be_beet, _ROW_CROP_MODEL)]


def choose_model(mosaic: Mosaic, settings: Settings) -> ModelChoice | None:
    """Return the model for `mosaic`, or None if it is too coarse for single plants."""
    is_detected = _is_auto(settings.crop) and not settings.model
    if is_detected:
        settings = settings.model_copy(update={"crop": detect_crop([mosaic])})
    tolerance = _REQUESTED_MODEL_GSD_TOLERANCE if settings.model else _GSD_TOLERANCE
    models = (model for model in find_candidate_models(settings) if _supports(model, mosaic, tolerance))
    if (model := next(models, None)) is None:
        return None
    crop = model.model_spec.crop if _is_auto(settings.crop) else settings.crop
    choice = ModelChoice(model, crop, choose_working_scale(mosaic, model))
    _log_choice(mosaic, choice, is_detected)
    return choice


def detect_crop(mosaics: Iterable[Mosaic]) -> str:
    """Return `BEET_CROP` if the crop in a sample of `mosaics` looks like beet, else `ROW_CROP`."""
    model = find_model(_BEET_MODEL)
    supported = (mosaic for mosaic in mosaics if _supports(model, mosaic, _GSD_TOLERANCE))
    samples = (sample_candidates(choose_working_scale(mosaic, model), model) for mosaic in supported)
    return BEET_CROP if is_beet_stand(samples) else ROW_CROP


def build_resolution_error(mosaic: Mosaic, settings: Settings) -> MosaicError:
    prefix = f"{mosaic.path} has {format_gsd(mosaic.gsd_mm)}, which is too coarse for"
    limit = format_gsd(find_candidate_models(settings)[-1].model_spec.coarsest_gsd_mm)
    if settings.model:
        return MosaicError(
            f"{prefix} the model {settings.model}: it requires {limit} or finer. Omit --model."
        )
    leaf_limit = format_gsd(find_model(_BEET_MODEL).model_spec.coarsest_gsd_mm)
    return MosaicError(
        f"{prefix} single plants: they require about {limit} or finer, and leaves {leaf_limit}. "
        "Fly at a lower altitude, or add --plots to compute cover, indices and heights per plot."
    )


def format_gsd(gsd_mm: float) -> str:
    return f"{gsd_mm:.3g} mm/px" if gsd_mm < 999 else f"{gsd_mm / 1000:,.1f} m/px"


def _is_auto(crop: str) -> bool:
    return crop.strip().lower() == AUTO_CROP


def _supports(model: Model, mosaic: Mosaic, tolerance: float) -> bool:
    return mosaic.gsd_mm <= tolerance * model.model_spec.coarsest_gsd_mm


def _log_choice(mosaic: Mosaic, choice: ModelChoice, is_detected: bool) -> None:
    model, working_gsd_mm = choice.model, choice.mosaic.gsd_mm
    operation = "downsampled" if working_gsd_mm > mosaic.gsd_mm else "upsampled"
    is_resampled = abs(working_gsd_mm / mosaic.gsd_mm - 1) > 0.05
    logger.info(
        "%s: %s%s; crop: %s%s; detecting %s with the model %s.",
        mosaic.path.name,
        format_gsd(mosaic.gsd_mm),
        f", {operation} to {format_gsd(working_gsd_mm)}" if is_resampled else "",
        choice.crop,
        " (--crop auto)" if is_detected else "",
        "plants and leaves" if model.model_spec.has_leaves else "plants, but not their leaves,",
        model.name,
    )
    if not _supports(model, mosaic, _GSD_TOLERANCE):
        limit = format_gsd(model.model_spec.coarsest_gsd_mm)
        logger.warning("The model %s is trained for %s or finer. Check the result.", model.name, limit)
