"""Moving a finished GeoPackage to its destination without losing the edits in the file that it replaces."""

import logging
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from fieldpheno.common.files import find_unused_path
from fieldpheno.output.checksums import has_user_edits, save_content_digests
from fieldpheno.output.database import connect_database, is_in_use
from fieldpheno.output.qgis.project import Project, relink_projects

logger = logging.getLogger(__name__)

_JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")


def publish_result(
    temporary_path: Path, path: Path, project: Project, copied_layers: Collection[str]
) -> Path:
    """Embed `project` and rename `temporary_path` to `path`, or to an unused path if `path` is in use.

    A file at `path` is renamed first if it has edits other than `copied_layers`, which both files contain.
    """

    def finalize_result(destination: Path) -> None:
        with connect_database(temporary_path) as database:  # Its commit flushes the entire file to disk.
            project.embed(database, destination)
            save_content_digests(database, copied_layers)

    finalize_result(path)
    if not is_in_use(path):
        with suppress(PermissionError):  # Windows raises this for any open file.
            if has_user_edits(path, copied_layers):
                backup_path = rename_result(path, "corrected")
                logger.warning("%s may contain your edits, so it was renamed to %s.", path, backup_path)
            return _move_database(temporary_path, path)
    fallback_path = find_unused_path(path)
    finalize_result(fallback_path)
    logger.warning("%s is open in another program, so the result is written to %s.", path, fallback_path)
    return _move_database(temporary_path, fallback_path)


def rename_result(path: Path, suffix: str) -> Path:
    """Rename the GeoPackage `path` to an unused NAME-`suffix`.gpkg, relink its project, and return it."""
    backup_path = _move_database(path, find_unused_path(path.with_stem(f"{path.stem}-{suffix}")))
    # A damaged file is preserved as it is.
    with (
        suppress(sqlite3.DatabaseError, BadZipFile, ParseError, ValueError),
        connect_database(backup_path) as database,
    ):
        relink_projects(database, backup_path, path.name)
    return backup_path


def _move_database(source: Path, destination: Path) -> Path:
    """Rename `source` and its journals. SQLite would apply a journal left at `destination` to any file."""
    journals = [(Path(f"{source}{suffix}"), Path(f"{destination}{suffix}")) for suffix in _JOURNAL_SUFFIXES]
    for _, stale_journal in journals:
        stale_journal.unlink(missing_ok=True)
    source.replace(destination)
    for journal, moved_journal in journals:
        if journal.exists():
            journal.replace(moved_journal)
    return destination
