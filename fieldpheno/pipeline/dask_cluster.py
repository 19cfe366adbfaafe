"""Graph execution on `dask.distributed`: an external cluster, or a local one for several GPUs."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import distributed

from fieldpheno.errors import ClusterError

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_START_TIMEOUT_SECONDS = 120
_LOOPBACK_HOST = "127.0.0.1"
_MIN_WORKER_COUNT = 4
"""Lower bound for sizing task batches, so that workers that join later have tasks to run."""


@dataclass(frozen=True)
class ClusterScheduler:
    """A `Scheduler` that submits graphs to the Dask cluster at `address`."""

    client: distributed.Client
    address: str

    @property
    def worker_count(self) -> int:
        return max(sum(self.client.nthreads().values()), _MIN_WORKER_COUNT)

    def compute_graph(self, graph: dict, on_result: Callable[[Any, Any], None]) -> None:
        futures = self.client.get(graph, list(graph), sync=False)
        try:
            for future, result in distributed.as_completed(futures, loop=self.client.loop, with_results=True):
                if isinstance(result, CancelledError):
                    raise result
                on_result(future.key, result)
        except distributed.KilledWorker as error:
            raise ClusterError(
                f"Dask workers at {self.address} were killed repeatedly on one block, probably out of "
                "memory. Allocate at least 1 GB per worker thread."
            ) from error
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise ClusterError(
                f"The connection to the Dask cluster at {self.address} was lost. Restart the cluster."
            ) from error


@contextmanager
def connect_to_cluster(address: str) -> Iterator[ClusterScheduler]:
    """Yield a scheduler for the Dask cluster at `address`, and close the connection on exit."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot connect to a Dask scheduler at {address}. Check the address, or omit --scheduler."
        ) from error
    try:
        if not client.nthreads():
            logger.info("Waiting for the first worker of %s.", address)
        # Warnings of workers, such as a fallback to the CPU, belong in the user's log.
        client.forward_logging("fieldpheno", logging.WARNING)
        yield ClusterScheduler(client, address)
    finally:
        client.close()


@contextmanager
def start_gpu_cluster(gpu_ids: list[str], thread_count: int) -> Iterator[str]:
    """Start a worker process per GPU, divide `thread_count` among them, and yield the scheduler's address."""
    scheduler_options = {
        "host": _LOOPBACK_HOST,
        "dashboard_address": f"{_LOOPBACK_HOST}:0",
        "dashboard": False,
    }
    with ExitStack() as stack:
        cluster = stack.enter_context(
            distributed.SpecCluster(
                scheduler={"cls": distributed.Scheduler, "options": scheduler_options},
                silence_logs=logging.ERROR,
            )
        )
        for gpu_id in gpu_ids:
            worker = _start_worker(cluster.scheduler_address, gpu_id, max(thread_count // len(gpu_ids), 2))
            stack.callback(worker.wait)
            stack.callback(worker.terminate)
        try:
            cluster.wait_for_workers(len(gpu_ids), _WORKER_START_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise ClusterError(
                f"The workers of the {len(gpu_ids)} GPUs did not start. "
                "Select one GPU with CUDA_VISIBLE_DEVICES, or use --device cpu."
            ) from error
        yield cluster.scheduler_address


def _start_worker(address: str, gpu_id: str, thread_count: int) -> subprocess.Popen:
    """Start `dask worker`. Unlike a `multiprocessing` child, it does not import the caller's main script."""
    command = [sys.executable, "-P", "-m", "dask", "worker", address, f"--nthreads={thread_count}"]
    command += [f"--host={_LOOPBACK_HOST}", f"--dashboard-address={_LOOPBACK_HOST}:0", "--no-dashboard"]
    command += ["--memory-limit=0", f"--death-timeout={_WORKER_START_TIMEOUT_SECONDS}"]
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": gpu_id,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "DASK_LOGGING__DISTRIBUTED": "error",
    }
    return subprocess.Popen(command, env=environment)
