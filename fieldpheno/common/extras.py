"""The optional dependency groups of pyproject.toml."""

import sys
from importlib.util import find_spec

from fieldpheno.errors import MissingExtraError

_MODULES = {
    "gpu": ("torch", "safetensors"),
    "train": ("torch", "safetensors", "onnx", "onnxscript"),
    "ears": ("torch", "safetensors", "h5py", "laspy", "pypcd4"),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def format_install_command(extra: str) -> str:
    """Return the command that adds `extra` to this interpreter's installation of fieldpheno."""
    interpreter = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f'{interpreter} -m pip install "fieldpheno[{extra}]"'


def require_extra(extra: str, feature: str) -> None:
    """Raise `MissingExtraError`, naming `feature`, unless `extra` is installed."""
    if not has_extra(extra):
        raise MissingExtraError(
            f"{feature} requires the extra `{extra}`. Install it with: {format_install_command(extra)}"
        )
