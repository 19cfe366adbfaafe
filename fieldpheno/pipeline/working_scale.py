"""The resolution at which a model processes a mosaic, chosen from the size of its plants."""

import numpy as np

from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.pipeline.candidate_sample import Sample, sample_candidates
from fieldpheno.segmentation.model import Model
from fieldpheno.stand.candidates import compute_typical_area

_INITIAL_GSD_MM = 6
"""The search for the working resolution starts no finer than this, however low the flight was."""
_MAX_ENLARGEMENT = 3
_MAX_ITERATION_COUNT = 3


def choose_working_scale(mosaic: Mosaic, model: Model) -> Mosaic:
    """Resample `mosaic` so that its typical plant has a width in pixels at which `model` is reliable.

    A plant that is too large is split, but into oversized fragments, so the iteration finds its size.
    """
    model_spec = model.model_spec
    min_width_px, max_width_px = model_spec.min_plant_width_px, model_spec.max_plant_width_px
    if not (min_width_px and max_width_px):
        return mosaic.resample_to(model_spec.finest_gsd_mm, model_spec.enlarge_to_mm)
    limits = (
        max(model_spec.finest_gsd_mm, mosaic.gsd_mm / _MAX_ENLARGEMENT),
        max(model_spec.coarsest_gsd_mm, mosaic.gsd_mm),
    )
    gsd_mm = float(np.clip(np.clip(mosaic.gsd_mm, _INITIAL_GSD_MM, model_spec.enlarge_to_mm), *limits))
    for _ in range(_MAX_ITERATION_COUNT):
        sample = sample_candidates(mosaic.resample_to(gsd_mm, gsd_mm), model)
        if not sample.classification.is_crop.any():
            break
        width_mm = _compute_typical_width(sample)
        # The native resolution is kept where it serves, since resampling costs time or detail.
        is_native_usable = min_width_px <= width_mm / mosaic.gsd_mm <= max_width_px
        target_px = (
            min_width_px if width_mm / mosaic.gsd_mm < min_width_px else np.sqrt(min_width_px * max_width_px)
        )
        previous_mm, gsd_mm = (
            gsd_mm,
            float(np.clip(mosaic.gsd_mm if is_native_usable else width_mm / target_px, *limits)),
        )
        if min_width_px / 1.2 <= width_mm / previous_mm <= max_width_px * 1.2 or gsd_mm == previous_mm:
            break
    return mosaic.resample_to(gsd_mm, gsd_mm)


def _compute_typical_width(sample: Sample) -> float:
    """Return the equivalent diameter of the typical crop plant, in millimeters."""
    area = compute_typical_area(sample.candidates.areas, sample.classification.crop_probabilities)
    return 2 * np.sqrt(area / np.pi)
