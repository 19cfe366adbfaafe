"""The directory `OUT.gpkg.work/`, through which tasks exchange data and from which a run resumes.

Its files are written atomically, but not flushed to disk. Each ends in a checksum, which a resumed run
verifies, since a power failure can leave them incomplete.
"""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import deflate
import numpy as np
import pyarrow as pa

from fieldpheno.common.files import compute_fingerprint, lock_output, write_atomically
from fieldpheno.errors import OutputError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.segmentation.votes import VOTE

logger = logging.getLogger(__name__)

_RUN_DIRECTORY_PREFIX = "run-"
_BLOCK_SIZE_NAME, _FINISHED_NAME = "block_size", "finished"
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Workspace:
    """The intermediate files of one run, with a subdirectory per block."""

    directory: Path

    def resolve_block_size(self, proposed_size: Size) -> Size:
        """Return the saved block size, else save `proposed_size`: a resumed run may have other workers."""
        path = self.directory / _BLOCK_SIZE_NAME
        if not path.exists():
            _write_file(path, json.dumps(proposed_size).encode())
        return Size(*json.loads(bytes(_read_file(path))))

    def send_votes(self, sender: Box, receiver: Box, votes: np.ndarray) -> None:
        _write_file(self._get_votes_path(sender, receiver), votes.view(np.uint8).data)

    def needs_votes(self, sender: Box, receiver: Box) -> bool:
        """Return whether `receiver` is unfinished and has no votes from `sender`."""
        # The order avoids a race: a block is marked as finished before its votes are deleted.
        return not self._get_votes_path(sender, receiver).exists() and not self.is_finished(receiver)

    def receive_votes(self, senders: Iterable[Box], receiver: Box) -> np.ndarray:
        """Read the votes that `senders` sent to `receiver` into one array."""
        paths = [self._get_votes_path(sender, receiver) for sender in senders]
        end_offsets = np.cumsum([path.stat().st_size - _CHECKSUM_BYTES for path in paths])
        buffer = np.empty(end_offsets[-1], np.uint8)
        for path, chunk in zip(paths, np.split(buffer, end_offsets[:-1]), strict=True):
            with path.open("rb") as file:
                file.readinto(chunk.data)
        return buffer.view(VOTE)

    def save_tables(self, block: Box, tables: Mapping[str, pa.Table]) -> None:
        for name, table in tables.items():
            stream = pa.BufferOutputStream()
            with pa.ipc.new_file(stream, table.schema) as writer:
                writer.write_table(table)
            _write_file(self._get_block_directory(block) / f"{name}.arrow", memoryview(stream.getvalue()))

    def read_tables(self, blocks: Iterable[Box], name: str) -> Iterator[pa.Table]:
        """Yield the table `name` of each of `blocks`, reading one at a time."""
        for block in blocks:
            content = _read_file(self._get_block_directory(block) / f"{name}.arrow")
            yield pa.ipc.open_file(pa.py_buffer(content)).read_all()

    def mark_finished(self, block: Box) -> None:
        """Mark `block` as finished with a list of its tables, and delete the votes that it received."""
        block_directory = self._get_block_directory(block)
        table_names = [path.name for path in block_directory.glob("[!.]*.arrow")]
        _write_file(block_directory / _FINISHED_NAME, json.dumps(table_names).encode())
        for path in block_directory.glob("[!.]*.votes"):
            path.unlink(missing_ok=True)

    def is_finished(self, block: Box) -> bool:
        return (self._get_block_directory(block) / _FINISHED_NAME).exists()

    def _get_block_directory(self, block: Box) -> Path:
        return self.directory / f"{block.top}_{block.left}"

    def _get_votes_path(self, sender: Box, receiver: Box) -> Path:
        return self._get_block_directory(receiver) / f"{sender.top}_{sender.left}.votes"


def _write_file(path: Path, content: bytes | memoryview) -> None:
    path.parent.mkdir(exist_ok=True)
    with write_atomically(path, is_durable=False) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.write(_compute_checksum(content))


def _read_file(path: Path) -> memoryview:
    return memoryview(path.read_bytes())[:-_CHECKSUM_BYTES]


def _compute_checksum(content: bytes | memoryview) -> bytes:
    # The initial value is not 0, for which a file of four null bytes would be valid.
    return deflate.crc32(content, 1).to_bytes(_CHECKSUM_BYTES)


def _is_file_intact(path: Path) -> bool:
    content = memoryview(path.read_bytes() if path.is_file() else b"")
    return content[-_CHECKSUM_BYTES:] == _compute_checksum(content[:-_CHECKSUM_BYTES])


def _is_block_intact(directory: Path) -> bool:
    if not all(map(_is_file_intact, directory.iterdir())):
        return False
    marker_path = directory / _FINISHED_NAME
    table_names = json.loads(bytes(_read_file(marker_path))) if marker_path.exists() else []
    return all((directory / name).exists() for name in table_names)


def compute_run_fingerprint(input_paths: Iterable[Path], *hash_inputs: Any) -> str:
    """Return a hash of `hash_inputs` and of the path, size, mtime and ctime of each of `input_paths`."""
    stats = [(path.resolve(), path.stat()) for path in input_paths]
    file_signatures = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    return compute_fingerprint([file_signatures, *hash_inputs])[:16]


@contextmanager
def open_workspace(output: Path, fingerprint: str) -> Iterator[Workspace]:
    """Lock `output`, and yield the workspace of the run with `fingerprint`.

    The workspace is deleted if the run succeeds, or if it fails before saving any block data.
    """
    root = output.with_name(f"{output.name}.work")
    directory, lock_path = root / f"{_RUN_DIRECTORY_PREFIX}{fingerprint}", root / "lock"
    with ExitStack() as after_unlock, lock_output(output, lock_path):
        after_unlock.callback(_remove_unused_root, root, lock_path)
        try:
            directory.mkdir(exist_ok=True)
            _remove_incomplete_files(directory)
            yield Workspace(directory)
        except BaseException as error:
            if any(directory.glob("*_*/*")):
                logger.warning("Finished blocks are saved in %s. Repeat the command to resume.", root)
            else:
                shutil.rmtree(directory, ignore_errors=True)
            if isinstance(error, OSError):
                raise OutputError(
                    f"{root} cannot be written ({error}). Check that its disk has free space."
                ) from error
            raise
        for run_directory in root.glob(f"{_RUN_DIRECTORY_PREFIX}*"):
            # Renamed first, so that no run resumes from a partially deleted directory.
            shutil.rmtree(run_directory.rename(f"{run_directory}-"), ignore_errors=True)


def _remove_unused_root(root: Path, lock_path: Path) -> None:
    with suppress(OSError):
        if not any(root.glob(f"{_RUN_DIRECTORY_PREFIX}*")):
            lock_path.unlink(missing_ok=True)
            root.rmdir()


def _remove_incomplete_files(directory: Path) -> None:
    """Delete all that an interrupted run left in `directory`, except its block size and intact blocks."""
    for temporary_path in directory.glob("*/.*"):
        temporary_path.unlink()
    has_block_size = _is_file_intact(directory / _BLOCK_SIZE_NAME)
    for path in list(directory.iterdir()):
        if path.is_dir():
            if not (has_block_size and _is_block_intact(path)):
                # Renamed first, so that an interruption leaves no block that seems intact.
                shutil.rmtree(path.rename(directory / uuid4().hex))
        elif not (has_block_size and path.name == _BLOCK_SIZE_NAME):
            path.unlink()
