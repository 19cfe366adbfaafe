"""The memory limit of this process, and the reuse and release of its free memory."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller name: cgroup v2, which has none, and v1."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MAX_CPU_COUNT_PER_ARENA = 4
_POLL_INTERVAL_SECONDS = 0.05


def read_memory_limit() -> int:
    """Return the machine's memory in bytes, or the limit of this container or SLURM job if it is lower.

    `distributed.system.memory_limit` is slow to import, and ignores the nested cgroups of SLURM.
    """
    limits = [psutil.virtual_memory().total]
    lines = _CGROUP_MEMBERSHIP_FILE.read_text().splitlines() if _CGROUP_MEMBERSHIP_FILE.exists() else []
    for _, controller, group_path in (line.split(":", 2) for line in lines):
        if controller in _LIMIT_FILES:
            group = Path(group_path.lstrip("/"))
            for ancestor in (group, *group.parents):
                # A container hides the ancestors of its group, and no limit is written as "max".
                with suppress(OSError, ValueError):
                    path = _CGROUP_ROOT / controller / ancestor / _LIMIT_FILES[controller]
                    limits.append(int(path.read_text()))
    return min(limits)


def retain_free_memory() -> None:
    """Make glibc reuse large freed arrays until `release_free_memory`, for the rest of the process.

    By default it unmaps them at once, and paging them in again takes a tenth of a run's time.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such function.
            set_option = ctypes.CDLL(None).mallopt
            set_option(_M_TRIM_THRESHOLD, 2**30)
            set_option(_M_MMAP_THRESHOLD, 2**30)
            # Only the first arena can hold arrays of any size, but its lock does not scale to many threads.
            if len(os.sched_getaffinity(0)) <= _MAX_CPU_COUNT_PER_ARENA:
                set_option(_M_ARENA_MAX, 1)


@contextmanager
def limit_free_memory(min_resident_bytes: int) -> Iterator[None]:
    """Call `release_free_memory` periodically while the body runs. One task can free hundreds of MB."""
    has_ended = threading.Event()

    def poll_memory() -> None:
        while not has_ended.wait(_POLL_INTERVAL_SECONDS):
            release_free_memory(min_resident_bytes)

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def release_free_memory(min_resident_bytes: int) -> None:
    """Return freed memory to the system if this process occupies more than `min_resident_bytes`.

    Releasing it has a cost, since it must be paged in again.
    """
    if sys.platform == "linux" and psutil.Process().memory_info().rss > min_resident_bytes:
        with suppress(AttributeError):  # musl has no such function.
            ctypes.CDLL(None).malloc_trim(0)
