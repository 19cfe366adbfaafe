"""The accuracy of the transformation between two coordinate reference systems."""

import logging

from pyproj import Transformer

logger = logging.getLogger(__name__)

_MAX_ERROR_M = 0.2


def warn_if_inaccurate(transformer: Transformer, x: float, y: float, file_name: str) -> None:
    """Warn if the datum shift between `file_name` and the mosaic is inaccurate at (`x`, `y`)."""
    transformer.transform(x, y)
    # A transformer with several candidate operations selects one per point.
    is_deferred = transformer.description.startswith("unavailable")
    operation = transformer.get_last_used_operation() if is_deferred else transformer
    is_ballpark = "ballpark" in operation.description.lower()
    if is_ballpark or operation.accuracy > _MAX_ERROR_M:
        logger.warning(
            "%s and the mosaic have different datums, and the shift between them is %s. "
            "Check that they align, or export both in one CRS.",
            file_name,
            "unknown" if is_ballpark else f"accurate only to {operation.accuracy:g} m",
        )
