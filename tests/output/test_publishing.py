"""No sequence of runs, edits and kills loses an edit."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fieldpheno.output import publishing
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.run_info import RunInfo

EDITS = (
    "UPDATE ratings SET note = note || '{0}'",
    "INSERT INTO ratings (note) VALUES ('{0}')",
    'ALTER TABLE ratings ADD COLUMN "{0}"',
    'CREATE TABLE "{0}" (text)',
    "UPDATE layer_styles SET description = description || '{0}'",
)
STEPS = st.one_of(
    st.tuples(st.just("run"), st.none()),
    st.tuples(st.just("kill"), st.integers(0, 40)),
    st.tuples(st.sampled_from(["edit", "edit and crash"]), st.sampled_from(EDITS)),
)


def write_result(path):
    write_geopackage(path, {"ratings": pa.table({"note": [""]})}, None, RunInfo())


def copy_state_during_write(path, line_count, destination):
    """Write `path`, and copy its directory as a kill after `line_count` publishing lines leaves it."""

    def trace_line(frame, event, _):
        nonlocal line_count
        if frame.f_code.co_filename != publishing.__file__:
            return None
        if event == "line" and (line_count := line_count - 1) == -1:
            shutil.copytree(path.parent, destination)
        return trace_line

    previous_trace = sys.gettrace()
    sys.settrace(trace_line)
    try:
        write_result(path)
    finally:
        sys.settrace(previous_trace)
    return destination / path.name if destination.exists() else path


def dump_results(directory):
    dumps = []
    for path in directory.glob("*.gpkg"):
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            dumps += database.iterdump()
    return "\n".join(dumps)


@settings(max_examples=8)
@given(st.lists(STEPS, min_size=3, max_size=8))
@example([step for line in range(8, 40, 4) for step in (("edit", EDITS[1]), ("kill", line), ("run", None))])
def test_no_sequence_of_runs_edits_and_kills_loses_an_edit(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp("sequence")
    (root / "start").mkdir()
    path = root / "start/field.gpkg"
    write_result(path)
    markers = []
    for index, (action, argument) in enumerate(steps):
        next_directory = root / str(index)
        if action == "run":
            write_result(path)
        elif action == "kill":
            path = copy_state_during_write(path, argument, next_directory)
        elif path.exists():
            markers.append(f"<edit {index}>")
            with closing(sqlite3.connect(path)) as database:
                database.executescript(f"PRAGMA journal_mode = WAL; {argument.format(markers[-1])}")
                if action == "edit and crash":  # The edit is then only in the journal.
                    path = Path(shutil.copytree(path.parent, next_directory)) / path.name
    write_result(path)
    dump = dump_results(path.parent)
    assert [marker for marker in markers if marker not in dump] == []
    assert [file for file in path.parent.iterdir() if file.suffix != ".gpkg"] == []
