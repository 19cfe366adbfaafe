"""Tests on real Dask clusters, bound to the loopback interface."""

import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import psutil
import pytest

import fieldpheno
from fieldpheno.errors import ClusterError, MosaicError
from fieldpheno.geometry.box import Size
from fieldpheno.pipeline import dask_cluster
from fieldpheno.segmentation import segmenter
from fieldpheno.tiling import blocks
from tests.helpers.mosaics import TILED, corrupt_block, save_raster
from tests.helpers.runs import make_field, read_rows, wait_for_block


@pytest.fixture(scope="module")
def address():
    """Yield the address of a cluster configured for two GPUs. Its workers run on the CPU."""
    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "3s"})
    with short_timeout, dask_cluster.start_gpu_cluster(["3", "5"], thread_count=2) as address:
        yield address


def run_on_workers(address, function, *arguments):
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2)
        return list(client.run(function, *arguments).values())


def test_each_worker_is_assigned_one_gpu(address):
    assert sorted(run_on_workers(address, os.getenv, "CUDA_VISIBLE_DEVICES")) == ["3", "5"]


def test_workers_do_not_import_the_main_script(address):
    main_files = run_on_workers(address, lambda: __import__("__main__").__dict__.get("__file__", ""))
    assert not any("pytest" in file for file in main_files)


def test_worker_warning_is_logged_by_the_client(address, caplog):
    with dask_cluster.connect_to_cluster(address) as scheduler:
        task = (lambda: logging.getLogger("fieldpheno.common.device").warning("The GPU failed."),)
        scheduler.compute_graph({("warn", 0, 0): task}, lambda *_: None)
    assert "The GPU failed." in caplog.messages


def test_cluster_result_equals_local_result_after_a_worker_is_killed(tmp_path, monkeypatch, address):
    ortho, output = save_raster(tmp_path / "field.tif", make_field(16, 1), **TILED), tmp_path / "cluster.gpkg"
    local_result = fieldpheno.run(ortho)
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", Size(960, 448))
    killed_worker = psutil.Process(run_on_workers(address, os.getpid)[0])
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(fieldpheno.run, ortho, output, scheduler=address)
        wait_for_block(output, lambda: not future.done())
        killed_worker.kill()
        assert not output.exists()
        assert read_rows(future.result()) == read_rows(local_result)
    assert max(run_on_workers(address, lambda: segmenter._load_backend.cache_info().misses)) == 1


def test_worker_error_propagates_to_the_caller(tmp_path, address):
    ortho = save_raster(tmp_path / "field.tif", make_field(4, 1), compress="deflate", zlevel=1, **TILED)
    corrupt_block(ortho, column=3, row=0)
    with pytest.raises(MosaicError, match="corrupt or truncated"):
        fieldpheno.run(ortho, scheduler=address)


def test_connection_error_reports_the_scheduler_address(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    ortho = save_raster(tmp_path / "field.tif", make_field(1, 1))
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="Cannot connect to a Dask scheduler at tcp://127"):
            fieldpheno.run(ortho, scheduler=f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}")
    assert list(tmp_path.iterdir()) == [ortho]
