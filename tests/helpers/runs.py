"""Test images, and helpers that compare and interrupt runs."""

import subprocess
import sys
import time
from functools import cache

import numpy as np

from fieldpheno.geometry.box import Box
from fieldpheno.output.reader import open_result
from fieldpheno.simulation.field import make_demo_field, render_field


@cache
def render_beets():
    """Return an RGB image of a few young beets at 1 mm/px."""
    return render_field(make_demo_field(seed=1), Box(0, 0, 512, 512), gsd_mm=1).rgb


def make_field(row_count, column_count):
    """Return `row_count` × `column_count` copies of `render_beets()` as one image."""
    return np.tile(render_beets(), (row_count, column_count, 1))


def read_rows(path):
    result = open_result(path)
    return {layer: result.read(layer).to_pylist() for layer in ("plants", "leaves", "weeds")}


def start_run(*arguments, prelude=""):
    """Start `fieldpheno run` in a subprocess that executes `prelude` first, with a small block size."""
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from fieldpheno.tiling import blocks; blocks.MAX_BLOCK_SIZE = blocks.Size(960, 448)\n"
        f"{prelude}\nfrom fieldpheno.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "run", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def list_finished_blocks(output):
    return list(output.parent.glob(f"{output.name}.work/*/*/finished"))


def wait_for_block(output, is_running):
    while not list_finished_blocks(output):
        assert is_running()
        time.sleep(0.005)
