"""Access to raster files through GDAL, such that every decoding failure raises an error."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rasterio
from rasterio.env import set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from fieldpheno.errors import MosaicError

_CACHE_BYTES = 32 * 2**20
"""Each block is read once, so GDAL's default cache, 5% of physical memory, would only slow reading."""

_CORRUPTION_PATTERN = re.compile(r"corrupt JPEG|premature end|PackBitsDecode", re.IGNORECASE)
_thread_state = threading.local()


def _record_corruption_warning(record: logging.LogRecord) -> bool:
    """Record a corruption warning for this thread. Some decoders only log one, and return gray pixels."""
    if record.levelno >= logging.WARNING and _CORRUPTION_PATTERN.search(record.getMessage()):
        _thread_state.corruption_message = record.getMessage().rpartition(":")[2]
    return True


for _logger_name in ("rasterio._env", "rasterio._err"):
    logging.getLogger(_logger_name).addFilter(_record_corruption_warning)
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@contextmanager
def open_raster(path: Path) -> Iterator[rasterio.DatasetReader]:
    """Open the raster file `path`, or raise `MosaicError`."""
    if not path.exists():
        raise MosaicError(f"{path} does not exist. Check the path.")
    set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)
    # GDAL's fast path for reading an entire PNG does not detect a truncated file.
    with rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM=False):
        try:
            dataset = rasterio.open(path.absolute())
        except UnicodeEncodeError as error:
            raise MosaicError(
                f"The path {str(path.absolute())!a} is not valid UTF-8, which GDAL requires. "
                "Rename the file or its directory."
            ) from error
        except RasterioError as error:
            raise MosaicError(
                f"{path} cannot be read as an image ({_format_root_cause(error)}). "
                "Specify a complete GeoTIFF, VRT, JPEG or PNG file."
            ) from error
        with dataset:
            yield dataset


@contextmanager
def translate_decoding_errors() -> Iterator[None]:
    """Raise `ValueError` with GDAL's message if a read in this context fails or reports corrupt data."""
    _thread_state.corruption_message = None
    try:
        yield
    except (RasterioError, OSError) as error:
        raise ValueError(_format_root_cause(error)) from error
    if _thread_state.corruption_message:
        raise ValueError(_thread_state.corruption_message.strip())


def _format_root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split()).rstrip(".")
