import os
import platform
import queue
import subprocess
import sys

import psutil
import pytest

from fieldpheno.common import memory


def test_import_disables_telemetry():
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    script = (
        "import fieldpheno, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [
        b"1",
        b"False",
    ]


def test_cached_function_works_without_a_writable_cache_directory(tmp_path):
    # Regular files prevent the cache directories from being created, for root too.
    for name in ("home", "__pycache__"):
        (tmp_path / name).touch()
    (tmp_path / "main.py").write_text(
        "import numba\n"
        "from fieldpheno.common import environment\n"
        "environment._PACKAGE_CACHE_DIRECTORY = '__pycache__'\n"
        "environment.configure_environment()\n"
        "print(numba.njit(cache=True)(lambda: 42)())\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home")) | {
        "TMPDIR": str(tmp_path)
    }
    assert int(subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, env=environment)) == 42
    assert {path.name for path in tmp_path.iterdir()} == {"home", "__pycache__", "main.py"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc")
def test_free_memory_is_released_only_above_the_threshold():
    # Every hundredth buffer stays alive, so that `free` cannot shrink the heap.
    buffers = [b"x" * 50_000 for _ in range(1000)][::100]
    initial_bytes = psutil.Process().memory_info().rss
    memory.release_free_memory(2 * initial_bytes)
    assert psutil.Process().memory_info().rss > initial_bytes - 20e6
    memory.release_free_memory(0)
    assert psutil.Process().memory_info().rss < initial_bytes - 20e6
    del buffers


def test_free_memory_is_released_while_the_body_runs(monkeypatch):
    thresholds = queue.SimpleQueue()
    monkeypatch.setattr(memory, "release_free_memory", thresholds.put)
    with memory.limit_free_memory(123):
        assert [thresholds.get(timeout=60) for _ in range(2)] == [123, 123]


@pytest.mark.parametrize(
    ("membership", "limit_files"),
    [
        ("0::/", {"memory.max": "5000"}),
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("5:cpu:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_memory_limit_follows_the_cgroup(tmp_path, monkeypatch, membership, limit_files):
    for name, content in (limit_files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    assert memory.read_memory_limit() == 5000
