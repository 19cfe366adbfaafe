"""Selection of the scheduler that executes the graph: a thread pool or a Dask cluster."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import dask.threaded
from dask.system import cpu_count

from fieldpheno.common.device import count_gpus
from fieldpheno.common.memory import limit_free_memory, read_memory_limit
from fieldpheno.pipeline.settings import Settings

type TaskKey = tuple[str, int, int]
type Graph = dict[TaskKey, Any]

_BYTES_PER_WORKER = 2**30
_RELEASE_THRESHOLD_BYTES_PER_WORKER = 450 * 2**20


class Scheduler(Protocol):
    @property
    def worker_count(self) -> int:
        """The number of tasks that can run concurrently."""

    def compute_graph(self, graph: Graph, on_result: Callable[[TaskKey, Any], None]) -> None:
        """Execute `graph`, and call `on_result` with the key and the result of each completed task."""


@dataclass(frozen=True)
class ThreadScheduler:
    """An in-process `Scheduler`, which opens no port. Decoding, inference and clustering release the GIL."""

    pool: ThreadPoolExecutor
    worker_count: int

    def compute_graph(self, graph: Graph, on_result: Callable[[TaskKey, Any], None]) -> None:
        def finish_task(key: TaskKey, result: Any, *_: Any) -> None:
            on_result(key, result)

        # Dask's order: start, start_state, pretask, posttask, finish.
        callbacks = (None, None, None, finish_task, None)
        with limit_free_memory(self.worker_count * _RELEASE_THRESHOLD_BYTES_PER_WORKER):
            dask.threaded.get(graph, list(graph), pool=self.pool, callbacks=[callbacks])


@contextmanager
def open_scheduler(settings: Settings, device: str) -> Iterator[Scheduler]:
    """Yield the cluster at `settings.scheduler`, else a local cluster for several GPUs, else threads."""
    max_worker_count = read_memory_limit() // _BYTES_PER_WORKER
    worker_count = settings.workers or max(min(cpu_count(), max_worker_count), 1)
    gpu_count = count_gpus() if device == "cuda" and not settings.scheduler else 0
    if not settings.scheduler and gpu_count < 2:
        with ThreadPoolExecutor(worker_count) as pool:
            yield ThreadScheduler(pool, worker_count)
        return
    # Deferred, because importing `distributed` takes as long as a small run.
    from fieldpheno.pipeline.dask_cluster import connect_to_cluster, start_gpu_cluster

    if settings.scheduler:
        with connect_to_cluster(settings.scheduler) as scheduler:
            yield scheduler
        return
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = visible_ids.split(",")[:gpu_count] if visible_ids else list(map(str, range(gpu_count)))
    with start_gpu_cluster(gpu_ids, worker_count) as address, connect_to_cluster(address) as scheduler:
        yield scheduler
