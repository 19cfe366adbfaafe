"""Atomic writes, path checks, locks and fingerprints."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from fieldpheno.errors import ConfigError, OutputError


@contextmanager
def write_atomically(path: Path, *, is_durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    Without `is_durable` the file is not flushed to disk, so a power failure can leave it incomplete.
    """
    temporary_path = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        if is_durable:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class _LiteralPath(str):
    """A path that must not be parsed as a URI."""

    __slots__ = ()

    def __str__(self) -> str:
        return self


@cache
def _register_literal_paths() -> None:
    """Make pyogrio, which has no escape syntax, skip its URI parser for a `_LiteralPath`, and only for it."""
    from pyogrio import raw, util

    parse_path = util.vsi_path
    raw.vsi_path = util.vsi_path = lambda path: (
        str.__str__(path) if isinstance(path, _LiteralPath) else parse_path(path)
    )


def to_gdal_path(path: Path) -> str:
    """Return `path` for pyogrio's readers and `write_arrow`, which would parse "!" and ";" as URI syntax.

    Raise `ConfigError` if `path` is not valid UTF-8, which GDAL requires.
    """
    text = str(path.absolute())
    if (printable_text := text.encode(errors="replace").decode()) != text:
        raise ConfigError(f"{printable_text} is not a valid UTF-8 path. Rename the part that shows a '?'.")
    if text.lower().endswith(".zip") and not text.lower().endswith((".shp.zip", ".gpkg.zip")):
        return f"/vsizip/{text}"
    _register_literal_paths()
    return _LiteralPath(text)


def check_output_path(
    path: Path,
    *,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    suffixes: Sequence[str] = (),
    is_own: bool = False,
) -> None:
    """Raise `OutputError` unless a command may write the file `path`.

    An existing file is replaceable with `overwrite`, or if `is_own` says that the command wrote it and the
    user has not changed it. One of `inputs`, or a write-protected file, is never replaceable.
    """
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise OutputError(f"{path} is also an input, and would be lost. Specify another output path.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise OutputError(f"{path} has the wrong extension. Specify a file that ends in {suffixes[0]}.")
    if path.is_dir():
        raise OutputError(f"{path} is a directory, but the output is a file. Specify another output path.")
    if parent := next((parent for parent in path.parents if parent.is_file()), None):
        raise OutputError(f"{parent} is a file, not a directory. Specify another output path.")
    if not path.exists():
        return
    if not (overwrite or is_own):
        raise OutputError(f"{path} exists. Add --overwrite to replace it, or specify another output path.")
    if not path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP) or not os.access(path, os.W_OK):
        raise OutputError(f"{path} is write-protected. Make it writable, or specify another output path.")


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, NAME-2.EXT, NAME-3.EXT and so on that does not exist."""
    candidates = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(candidate for candidate in candidates if not candidate.exists())


@contextmanager
def lock_output(output: Path, lock_path: Path) -> Iterator[None]:
    """Hold `lock_path`, creating its directory, so that no other process writes `output` meanwhile."""
    lock = FileLock(lock_path, blocking=False)
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise OutputError(
            f"Another run is writing {output}. Wait for it to finish, or specify another output path."
        ) from error
    except OSError as error:
        raise OutputError(
            f"{output} cannot be written ({error.strerror}). Specify another output path."
        ) from error
    try:
        yield
    finally:
        lock.release()


def compute_fingerprint(values: Any) -> str:
    """Return the SHA-256 of `values` as JSON. Arrays count by their bytes, and other objects by `str`."""

    def encode(value: Any) -> str:
        return hashlib.sha256(value.tobytes()).hexdigest() if hasattr(value, "tobytes") else str(value)

    return hashlib.sha256(json.dumps(values, default=encode).encode()).hexdigest()
