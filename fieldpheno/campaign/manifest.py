"""campaign.json: the files that a campaign has written, their inputs, and decisions that are costly."""

import hashlib
import logging
import re
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from fieldpheno.common.config import format_validation_error
from fieldpheno.common.files import check_output_path, find_unused_path, write_atomically
from fieldpheno.errors import OutputError
from fieldpheno.output.geopackage import has_user_edits
from fieldpheno.output.reader import CAMPAIGN_NAME, CAMPAIGN_REPORT_NAME

logger = logging.getLogger(__name__)

MANIFEST_NAME, GEOPACKAGE_NAME, REPORT_NAME = "campaign.json", CAMPAIGN_NAME, CAMPAIGN_REPORT_NAME
LOCK_NAME = ".campaign.lock"
_TEMPORARY_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.(csv|html|json)")


class ManifestEntry(BaseModel):
    inputs: str | None = None
    """For a flight's result, the fingerprint of its inputs."""
    signature: list[int] | None = Field(default=None, alias="stamp")
    """For a flight's result, its file signature while the user has not edited it."""
    sha256: str | None = None
    """For a CSV file, the digest of the written content."""
    crop: str | None = None
    """For campaign.gpkg, the result of `--crop auto`."""
    registrations: dict[str, tuple[complex, complex] | None] = {}
    """For campaign.gpkg, the rotation and shift between two mosaics, by the fingerprint of the pair."""


_ENTRIES = TypeAdapter(dict[str, ManifestEntry])


def read_file_signature(path: Path) -> list[int]:
    """Return the size and the mtime in ms of `path`, which survive a move or a copy with timestamps."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns // 1_000_000]


class Manifest:
    """The files in `directory` that a campaign owns. Without `overwrite`, no other file is replaced.

    The caller holds the directory's lock.
    """

    def __init__(self, directory: Path, overwrite: bool = False) -> None:
        self.directory, self.overwrite = directory, overwrite
        self._path = directory / MANIFEST_NAME
        self._entries: dict[str, ManifestEntry] = {}
        try:
            if self._path.exists():
                self._entries = _ENTRIES.validate_json(self._path.read_bytes())
        except ValidationError as error:
            if not overwrite:
                cause = (
                    format_validation_error(error) if error.errors()[0]["loc"] else "it is no JSON object."
                )
                raise OutputError(
                    f"{self._path} is damaged: {cause} Restore it, or run the campaign with --overwrite."
                ) from error
        for path in directory.glob(".*"):
            if _TEMPORARY_FILE_PATTERN.fullmatch(path.name):  # A killed run left it.
                path.unlink(missing_ok=True)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> ManifestEntry:
        return self._entries.get(name, ManifestEntry())

    def update_entry(self, name: str, **values: object) -> None:
        """Set the fields `values` of the entry for the file `name`, and save any change."""
        entry = self[name].model_copy(update=values)
        if entry == self._entries.get(name):
            return
        self._entries[name] = entry
        try:
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_bytes(
                    _ENTRIES.dump_json(self._entries, indent=1, by_alias=True, exclude_defaults=True)
                )
        except OSError as error:
            raise OutputError(
                f"{self._path} could not be written ({error.strerror}). "
                "Check that its directory is writable and has free space."
            ) from error

    def reserve_output(self, path: Path) -> None:
        """Record `path` before it is written. Raise `OutputError` if it is the user's own file."""
        check_output_path(path, overwrite=self.overwrite, is_own=path.name in self)
        self.update_entry(path.name, inputs=None, signature=None)

    def is_edited(self, path: Path) -> bool:
        """Return whether the user has changed the flight's result `path`."""
        return (
            path.exists() and self[path.name].signature != read_file_signature(path) and has_user_edits(path)
        )

    def mark_unedited(self, path: Path, **values: object) -> None:
        """Record the flight's result `path` as the program wrote it, and the fields `values`."""
        self.update_entry(path.name, signature=read_file_signature(path), **values)

    def preserve_edited_csv(self, path: Path) -> None:
        """Rename the CSV file `path` if its content is not what the campaign wrote."""
        if not path.exists() or (path.name in self and self[path.name].sha256 in (None, hash_file(path))):
            return
        try:
            backup_path = path.replace(find_unused_path(path.with_stem(f"{path.stem}-corrected")))
        except OSError as error:
            raise OutputError(
                f"{path} cannot be replaced ({error.strerror}). Close it in other programs, and run again."
            ) from error
        logger.warning("%s has been edited, so it was renamed to %s.", path, backup_path)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
