"""Identification of the spectral bands and the alpha band of a mosaic."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fieldpheno.errors import MosaicError
from fieldpheno.mosaic.metadata import Metadata
from fieldpheno.mosaic.sampling import is_colored

logger = logging.getLogger(__name__)

RGB = ("red", "green", "blue")
OTHER = "other"

# The order matters, because "red edge" and "near infrared" contain "red".
_BAND_PATTERNS = {
    OTHER: r"^(other|skip|-|)$|thermal|lwir|swir|panchro|coastal",
    "rededge": r"red.?edge|^re$|^reg$",
    "nir": r"\bnir\b|near.?i|^infrared$|^n$",
    "red": r"\bred\b|^r$",
    "green": r"\bgreen\b|^g$|^gre$",
    "blue": r"\bblue\b|^b$",
    "alpha": r"\b(alpha|mask|transparency)\b|^a$",
}
_CENTER_WAVELENGTHS_NM = {"blue": 475, "green": 560, "red": 668, "rededge": 717, "nir": 842}
"""Those of the common five-band cameras."""
_WAVELENGTH_PATTERN = re.compile(r"(?<![\d.])[4-9]\d\d(?!\d)")


def identify_bands(
    path: Path, metadata: Metadata, samples: np.ndarray | None, explicit_names: Sequence[str] | None
) -> tuple[str, ...]:
    """Return the band names from `explicit_names`, else the descriptions, else the color interpretation.

    `samples` is a bands × pixels array, used to detect an alpha band and swapped red and blue bands.
    """
    band_count = len(metadata.descriptions)
    if band_count < 3:
        raise MosaicError(
            f"{path} has {band_count} band{'s' * (band_count > 1)}, so no color. "
            "Specify the color or multispectral orthomosaic, not an elevation model or an index map."
        )
    description_names = tuple(parse_band_name(text or "") or OTHER for text in metadata.descriptions)
    is_tagged = "alpha" in (metadata.interpretations[-1], description_names[-1])
    may_be_alpha = band_count > 3 and description_names[-1] in ("alpha", OTHER)
    has_alpha = may_be_alpha and (is_tagged if samples is None else _is_last_band_alpha(samples, is_tagged))
    if explicit_names:
        return _validate_explicit_names(path, explicit_names, band_count, has_alpha)
    alpha_names = ("alpha",) * has_alpha
    data_names = description_names[: band_count - has_alpha]
    if has_color_bands(data_names):
        return _resolve_duplicate_names(path, data_names, metadata.descriptions) + alpha_names
    tag_names = tuple(
        name if name in _BAND_PATTERNS and name != "alpha" else OTHER for name in metadata.interpretations
    )
    tag_names = tag_names[: len(data_names)]
    if has_color_bands(tag_names):
        is_mostly_blue = _is_mostly_blue(samples, tag_names)
        # TIFF writers tag the first three of any bands as red, green and blue.
        has_unnamed_bands = len(tag_names) > 3 and "nir" not in tag_names
        if not (has_unnamed_bands and (metadata.dtype != np.uint8 or is_mostly_blue)):
            if has_unnamed_bands:
                logger.warning(
                    "%s has %d bands, but identifies only red, green and blue. Name the others with --bands.",
                    *(path, len(tag_names)),
                )
            if is_mostly_blue:
                logger.warning(
                    "%s is mostly blue. If red and blue are swapped, add --bands blue,green,red.", path
                )
            return _resolve_duplicate_names(path, tag_names, tag_names) + alpha_names
    if len(data_names) > 3:
        raise MosaicError(
            f"{path} has {len(data_names)} bands, and its metadata does not identify them. "
            f"Specify their names in order, as in {_format_example_option(len(data_names))}."
        )
    if _is_mostly_blue(samples, RGB):
        logger.warning("%s declares no band names; its pixel values indicate blue,green,red.", path)
        return RGB[::-1] + alpha_names
    return RGB + alpha_names


def parse_band_name(text: str) -> str | None:
    words = re.sub(r"\d+ ?nm\b|[\d_]+", " ", text.lower()).strip()
    return next((name for name, pattern in _BAND_PATTERNS.items() if re.search(pattern, words)), None)


def _format_example_option(band_count: int) -> str:
    names = list(_CENTER_WAVELENGTHS_NM)[-band_count:]
    return "--bands " + ",".join(names + [OTHER] * (band_count - len(names)))


def _resolve_duplicate_names(
    path: Path, names: tuple[str, ...], descriptions: Sequence[str | None]
) -> tuple[str, ...]:
    """Keep each name for the band whose description is closest to its center wavelength, or has none."""
    resolved_names = list(names)
    for name, center_nm in _CENTER_WAVELENGTHS_NM.items():
        texts = {index: descriptions[index] or "" for index, other in enumerate(names) if other == name}
        if len(texts) < 2:
            continue
        distances_nm = {
            index: abs(int(match[0]) - center_nm) if (match := _WAVELENGTH_PATTERN.search(text)) else 0
            for index, text in texts.items()
        }
        best_index, *other_indices = sorted(texts, key=distances_nm.__getitem__)
        if distances_nm[best_index] == distances_nm[other_indices[0]]:
            raise MosaicError(
                f"{path} has {len(texts)} bands that could be {name}: {', '.join(texts.values())}. "
                "List all bands in order with --bands, using `other` for an unused band."
            )
        logger.info('%s: using band %d, "%s", as %s.', path.name, best_index + 1, texts[best_index], name)
        for index in other_indices:
            resolved_names[index] = OTHER
    return tuple(resolved_names)


def has_color_bands(names: Sequence[str]) -> bool:
    """Return whether `names` suffices for an RGB image. Several multispectral cameras have no blue band."""
    return "red" in names and "green" in names and ("blue" in names or "nir" in names)


def _validate_explicit_names(
    path: Path, explicit_names: Sequence[str], band_count: int, has_alpha: bool
) -> tuple[str, ...]:
    names = tuple(parse_band_name(text) or text for text in explicit_names)
    for name in names:
        if name not in _BAND_PATTERNS or (name != OTHER and names.count(name) > 1):
            cause = "duplicate" if name in _BAND_PATTERNS else "unknown"
            raise MosaicError(
                f"--bands for {path} contains the {cause} band name {name}. "
                f"Choose from {', '.join(reversed(_BAND_PATTERNS))}."
            )
    if len(names) == band_count - 1 and has_alpha:
        names += ("alpha",)
    if len(names) != band_count or not has_color_bands(names):
        raise MosaicError(
            f"{path} has {band_count} bands, but --bands is {','.join(explicit_names)}. "
            "List all bands in order, including red, green, and blue or nir. Use `other` for an unused band."
        )
    return names


def _is_last_band_alpha(samples: np.ndarray, is_tagged: bool) -> bool:
    """Return whether the last band is alpha, that is, mostly transparent or opaque.

    The tag alone is unreliable: alpha bands are left untagged, and near-infrared bands are tagged as alpha.
    """
    last_band = np.nan_to_num(samples[-1][is_colored(samples)])
    if not last_band.any():
        return is_tagged or not last_band.size
    opacity = last_band / last_band.max()
    return bool(np.mean((opacity < 0.03) | (opacity > 0.97)) > (0.3 if is_tagged else 0.7))


def _is_mostly_blue(samples: np.ndarray | None, names: Sequence[str]) -> bool:
    """Return whether blue exceeds red in most `samples`. Both soil and leaves reflect more red than blue."""
    if samples is None or "blue" not in names:
        return False
    red, blue = samples[[names.index("red"), names.index("blue")]][:, is_colored(samples)]
    return red.size > 0 and bool(np.mean(blue > 1.1 * red) > 0.7)
