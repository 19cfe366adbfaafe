"""CSV files of a result's layers."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fieldpheno.common.csv_writer import encode_csv, write_csv
from fieldpheno.common.files import check_output_path, find_unused_path
from fieldpheno.output.checksums import load_checksum, save_checksum
from fieldpheno.output.database import connect_database
from fieldpheno.output.editor import edit_result
from fieldpheno.output.reader import open_result
from fieldpheno.output.schema import GEOMETRY

logger = logging.getLogger(__name__)

_IDENTIFYING_COLUMNS = {"plots": b",quality_flag,plot_note", "genotypes": b",adjusted_mean,standard_error"}


def check_export_path(
    result_path: Path, layer: str, csv_path: Path, *, overwrite: bool, inputs: Iterable[Path]
) -> bool:
    """Raise `OutputError` unless a run may write `csv_path`, and return whether it is an unedited export.

    The export of a result that has been deleted does not require `overwrite`.
    """
    content = csv_path.read_bytes() if csv_path.is_file() else b""
    is_orphaned = not result_path.exists() and _IDENTIFYING_COLUMNS[layer] in content.partition(b"\n")[0]
    check_output_path(csv_path, overwrite=overwrite, inputs=inputs, is_own=is_orphaned)
    if content and result_path.is_file():
        with suppress(sqlite3.DatabaseError), connect_database(result_path) as database:
            return load_checksum(database, f"{layer}.csv") == hashlib.sha256(content).digest()
    return False


def export_layer(result_path: Path, layer: str, csv_path: Path, *, overwrite: bool = False) -> None:
    """Write the attributes of `layer` to `csv_path`, and record the file's digest in the result.

    Without `overwrite`, a file that the user has edited is renamed, or left if `layer` has not changed.
    """
    result = open_result(result_path)
    table = result.read(layer, [name for name in result.columns[layer] if name != GEOMETRY])
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    digest, key = hashlib.sha256(encode_csv(frame)).digest(), f"{layer}.csv"
    with edit_result(result_path) as editor:
        saved_digest = load_checksum(editor.database, key)
        existing_digest = hashlib.sha256(csv_path.read_bytes()).digest() if csv_path.is_file() else None
        if existing_digest and digest == saved_digest:
            return
        if existing_digest not in (None, digest, saved_digest) and not overwrite:
            backup_path = csv_path.rename(find_unused_path(csv_path.with_stem(f"{csv_path.stem}-corrected")))
            logger.warning("%s may contain your edits, so it was renamed to %s.", csv_path, backup_path)
        check_output_path(csv_path, overwrite=True)
        write_csv(frame, csv_path)
        save_checksum(editor.database, key, digest)
