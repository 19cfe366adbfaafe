"""Environment variables that must be set before ONNX Runtime and Numba are imported."""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_PACKAGE_CACHE_DIRECTORY = Path(__file__).parent / "__pycache__"


def configure_environment() -> None:
    """Disable ONNX Runtime's telemetry, and give Numba a writable cache directory."""
    # ONNX Runtime reads this on import. By `disable_telemetry_events()`, it has already stored a device id.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if not _is_writable(os.environ.get("NUMBA_CACHE_DIR") or _PACKAGE_CACHE_DIRECTORY):
        # Without a writable directory, defining a cached function raises an exception.
        os.environ["NUMBA_CACHE_DIR"] = _choose_cache_directory()
        if numba_config := sys.modules.get("numba.core.config"):
            numba_config.reload_config()


def _choose_cache_directory() -> str:
    """Return the user's Numba cache directory if it is writable, and else a temporary directory."""
    with suppress(RuntimeError):  # The user has no home directory.
        user_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "numba"
        if _is_writable(user_directory):
            return str(user_directory)
    # Private to this process, because loading a cache executes its content.
    temporary_directory = tempfile.mkdtemp(prefix="fieldpheno-numba-")
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    return temporary_directory


def _is_writable(directory: str | Path) -> bool:
    """Return whether a file can be created in `directory`, which is created if necessary."""
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True
