"""Construction of the Dask graph, one batch of blocks at a time, so that its size is bounded."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any
from uuid import uuid4

from fieldpheno.common.progress import track_progress
from fieldpheno.geometry.box import Box
from fieldpheno.pipeline.schedulers import Graph, Scheduler, TaskKey
from fieldpheno.pipeline.tasks import BlockTasks, StageTimings

logger = logging.getLogger(__name__)

BATCH_SIZE_PER_WORKER = 24
"""In blocks. Workers are briefly idle at the end of each batch."""
MAX_BATCH_SIZE = 4096

_PROGRESS_PER_TASK = {
    BlockTasks.cache_strip.__name__: 0,
    BlockTasks.segment_block.__name__: 0.7,
    BlockTasks.measure_block.__name__: 0.3,
}
"""In blocks, by task name."""


def process_blocks(tasks: BlockTasks, scheduler: Scheduler) -> StageTimings:
    """Process the blocks that are not finished in the workspace, and return the CPU time of each stage."""
    pending_blocks = [block for block in tasks.blocks if not tasks.workspace.is_finished(block)]
    if finished_count := len(tasks.blocks) - len(pending_blocks):
        logger.info("Resuming: %d of %d blocks are finished.", finished_count, len(tasks.blocks))
    total_timings: Counter[str] = Counter()
    with track_progress(tasks.mosaic.path.name, len(tasks.blocks), finished_count) as advance_progress:

        def record_result(key: TaskKey, timings: StageTimings) -> None:
            total_timings.update(timings)
            advance_progress(_PROGRESS_PER_TASK[key[0].partition("-")[0]])

        # Not `itertools.batched`: the batch size follows the worker count, which changes on a cluster.
        queue = iter(pending_blocks)
        while task_batch := list(islice(queue, _choose_batch_size(scheduler))):
            graph, strips = build_batch_graph(tasks, task_batch)
            _retain_strips(tasks, strips)
            scheduler.compute_graph(graph, record_result)
    _retain_strips(tasks, set())
    return dict(total_timings)


def build_batch_graph(tasks: BlockTasks, task_batch: Iterable[Box]) -> tuple[Graph, set[Box]]:
    """Return the graph that finishes the blocks in `task_batch`, and the cached strips that it reads."""
    # Keys are unique per batch, because a cluster may execute other runs concurrently.
    token, strip_cache = uuid4().hex, tasks.mosaic.strip_cache
    graph: Graph = {}
    batch_strips: set[Box] = set()

    def add_task(task: Callable[[Box], StageTimings], box: Box, dependencies: list[TaskKey]) -> TaskKey:
        # Dask breaks ties by key. Negated, they keep the largest block of a small mosaic from running last.
        key = (f"{task.__name__}-{token}", -box.top, -box.left)
        graph[key] = (_run_task, task, box, dependencies)
        return key

    def add_segmentation_task(block: Box) -> TaskKey:
        window = tasks.compute_window(block)
        strips = strip_cache.find_strips(tasks.mosaic.to_stored_box(window)) if strip_cache else []
        batch_strips.update(strips)
        strip_keys = [add_task(tasks.cache_strip, strip, []) for strip in strips]
        return add_task(tasks.segment_block, block, strip_keys)

    for block in task_batch:
        senders = [
            other for other in tasks.find_neighbors(block) if tasks.workspace.needs_votes(other, block)
        ]
        add_task(tasks.measure_block, block, [add_segmentation_task(sender) for sender in senders])
    return graph, batch_strips


def _choose_batch_size(scheduler: Scheduler) -> int:
    return min(BATCH_SIZE_PER_WORKER * scheduler.worker_count, MAX_BATCH_SIZE)


def _run_task(task: Callable[[Box], StageTimings], box: Box, _dependencies: Any) -> StageTimings:
    """Call `task` on `box`. `_dependencies` only orders the tasks, which exchange data through files."""
    return task(box)


def _retain_strips(tasks: BlockTasks, strips: set[Box]) -> None:
    if tasks.mosaic.strip_cache:
        tasks.mosaic.strip_cache.retain_strips(strips)
