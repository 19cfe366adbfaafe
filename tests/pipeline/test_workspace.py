"""Resumption and locking, tested with real processes that are interrupted or run out of disk space."""

import os
import re
import shutil
import signal
import sys
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

import fieldpheno
from fieldpheno.errors import MosaicError, OutputError
from fieldpheno.geometry.box import Box, Size
from fieldpheno.pipeline.workspace import open_workspace
from fieldpheno.segmentation.votes import VOTE
from fieldpheno.tiling import blocks
from tests.helpers.mosaics import TILED, corrupt_block, save_raster
from tests.helpers.runs import list_finished_blocks, make_field, read_rows, start_run, wait_for_block

unix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals and limits")


@pytest.fixture(scope="module")
def reference_result(tmp_path_factory):
    return fieldpheno.run(
        save_raster(tmp_path_factory.mktemp("reference_result") / "field.tif", make_field(12, 1), **TILED)
    )


@pytest.fixture
def ortho(tmp_path, reference_result):
    return shutil.copy(reference_result.with_suffix(".tif"), tmp_path / "field.tif")


@pytest.fixture
def output(tmp_path):
    (tmp_path / "field.gpkg").write_bytes(b"a previous result")
    return tmp_path / "field.gpkg"


def assert_resumes(ortho, output, reference_result, caplog):
    assert output.read_bytes() == b"a previous result"
    finished_count = len(list_finished_blocks(output))
    with caplog.at_level("INFO"):
        fieldpheno.run(ortho, overwrite=True, workers=2)
    assert f"Resuming: {finished_count} of 14 blocks" in caplog.text
    assert read_rows(output) == read_rows(reference_result)
    assert set(output.parent.iterdir()) == {ortho, output}


@pytest.mark.parametrize("termination", ["killed", pytest.param("interrupted", marks=unix_only)])
def test_run_resumes_after_interruption(ortho, output, reference_result, caplog, termination):
    with start_run(ortho, "--overwrite", "--workers", 1) as process:
        wait_for_block(output, lambda: process.poll() is None)
        process.kill() if termination == "killed" else process.send_signal(signal.SIGINT)
        stderr = process.stderr.read()
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert termination == "killed" or "Repeat the command to resume" in stderr
    assert_resumes(ortho, output, reference_result, caplog)


def test_run_resumes_after_a_crash_during_output(ortho, output, reference_result, caplog):
    prelude = "import os, pyogrio; write = pyogrio.write_arrow\n"
    prelude += "pyogrio.write_arrow = lambda *args, **kwargs: (write(*args, **kwargs), os._exit(9))"
    with start_run(ortho, "--overwrite", prelude=prelude) as process:
        process.communicate()
    assert process.returncode == 9
    assert_resumes(ortho, output, reference_result, caplog)


FULL_DISK_PRELUDE = """
import functools, resource
from fieldpheno.pipeline import run, tasks
step = {step}

@functools.wraps(step)
def run_step_and_limit_file_size(*arguments):
    timings = step(*arguments)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    return timings

{step} = run_step_and_limit_file_size
"""


@unix_only
@pytest.mark.parametrize("step", ["tasks.BlockTasks.measure_block", "run.process_blocks"])
def test_run_resumes_after_a_full_disk(ortho, output, reference_result, caplog, step):
    prelude = FULL_DISK_PRELUDE.format(step=step)
    with start_run(ortho, "--overwrite", "--workers", 1, prelude=prelude) as process:
        stderr = process.stderr.read()
    assert process.returncode == 1
    assert re.search("has free space", stderr)
    assert "Traceback" not in stderr
    assert_resumes(ortho, output, reference_result, caplog)


@unix_only
def test_concurrent_run_on_the_same_output_is_rejected(ortho, output, reference_result):
    with start_run(ortho, "--overwrite", "--workers", 1) as process:
        wait_for_block(output, lambda: process.poll() is None)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(OutputError, match="Another run is writing"):
                fieldpheno.run(ortho, overwrite=True)
        finally:
            process.send_signal(signal.SIGCONT)
        process.communicate()
    assert process.returncode == 0
    assert read_rows(output) == read_rows(reference_result)


@pytest.mark.parametrize("damage", ["emptied", "zeroed", "deleted"])
@pytest.mark.parametrize(
    ("pattern", "intact_blocks"), [("0_0/plants.arrow", [1]), ("0_8/0_0.votes", [0]), ("block_size", [])]
)
def test_damaged_work_file_is_recomputed(tmp_path, pattern, intact_blocks, damage):
    boxes, output = [Box(0, 0, 8, 8), Box(0, 8, 8, 16)], tmp_path / "field.gpkg"
    votes, table = np.ones(3, VOTE), pa.table({"plant_id": [1, 2]})
    with suppress(KeyboardInterrupt), open_workspace(output, "a") as workspace:
        workspace.resolve_block_size(Size(8, 8))
        workspace.save_tables(boxes[0], {"plants": table})
        workspace.mark_finished(boxes[0])
        workspace.send_votes(*boxes, votes)
        raise KeyboardInterrupt
    path = workspace.directory / pattern
    path.write_bytes(bytes(path.stat().st_size if damage == "zeroed" else 0))
    if damage == "deleted":
        path.unlink()

    with open_workspace(output, "a") as workspace:
        assert workspace.resolve_block_size(Size(4, 4)) == ((8, 8) if intact_blocks else (4, 4))
        assert workspace.is_finished(boxes[0]) == (0 in intact_blocks)
        assert workspace.needs_votes(*boxes) == (1 not in intact_blocks)
        if 0 in intact_blocks:
            assert list(workspace.read_tables(boxes[:1], "plants")) == [table]
        if 1 in intact_blocks:
            assert np.array_equal(workspace.receive_votes(boxes[:1], boxes[1]), votes)


def test_run_resumes_only_with_unchanged_inputs_and_settings(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", Size(960, 448))
    monkeypatch.setattr("fieldpheno.pipeline.graph.BATCH_SIZE_PER_WORKER", 1)
    ortho = save_raster(tmp_path / "field.tif", make_field(5, 1), compress="deflate", zlevel=1, **TILED)
    intact_bytes, original_stat = ortho.read_bytes(), ortho.stat()
    corrupt_block(ortho, column=3, row=38)
    os.utime(ortho, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    caplog.set_level("INFO")
    for options, is_resumed in [({}, False), ({"overlap": 48}, False), ({}, True)]:
        caplog.clear()
        with pytest.raises(MosaicError, match=r"corrupt or truncated within rows \d+-2\d\d\d"):
            fieldpheno.run(ortho, workers=1, model="beet", **options)
        assert ("Resuming" in caplog.text) == is_resumed
    ortho.write_bytes(intact_bytes)
    os.utime(ortho, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns + 1))
    caplog.clear()
    output = fieldpheno.run(ortho, model="beet")
    assert "Resuming" not in caplog.text
    assert set(tmp_path.iterdir()) == {ortho, output}
