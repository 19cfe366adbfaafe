"""End-to-end time and memory of a fieldpheno command in a new process."""

import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from fieldpheno.mosaic.reader import open_mosaic
from fieldpheno.output.reader import open_result


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    """The peak of the summed resident memory of the process and its descendants."""
    log: str

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The CPU seconds of each pipeline stage, parsed from the `-v` log."""
        (line,) = re.findall(r"(?:Processor|CPU) seconds[^:]*: (.*)", self.log)
        return {name: float(seconds) for name, seconds in re.findall(r"([a-z][a-z ]*) ([\d.]+)", line)}


def time_command(*arguments: object) -> Timing:
    """Run fieldpheno with `arguments` and return its timing. Exit with its log if it fails."""
    command = [sys.executable, "-m", "fieldpheno", *map(str, arguments)]
    start, peak_bytes, has_ended = time.perf_counter(), 0, threading.Event()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def watch_memory() -> None:
        nonlocal peak_bytes
        while not has_ended.wait(0.05):
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(child.memory_info().rss for child in processes))

    threading.Thread(target=watch_memory, daemon=True).start()
    log = process.communicate()[1]
    has_ended.set()
    if process.returncode:
        sys.exit(log)
    return Timing(time.perf_counter() - start, peak_bytes / 1e6, log)


def time_run(ortho: Path, *options: object) -> Timing:
    return time_command("run", ortho, "--overwrite", "--device", "cpu", "-v", *options)


def count_megapixels(ortho: Path) -> float:
    return open_mosaic(ortho).bounds.area / 1e6


def compute_cover_pct(ortho: Path) -> float:
    """Return the crop and weed cover in percent, from the result of the last run on `ortho`."""
    result = open_result(ortho.with_suffix(".gpkg"))
    area_cm2 = sum(
        result.read(layer, ["area_cm2"])["area_cm2"].to_numpy().sum() for layer in ("plants", "weeds")
    )
    return 100 * area_cm2 / (count_megapixels(ortho) * 1e4)
