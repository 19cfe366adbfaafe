"""The tasks that process a block. They are idempotent, and exchange data through workspace files."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fieldpheno.clustering.cluster import cluster_votes
from fieldpheno.errors import ClusterError
from fieldpheno.geometry.box import Box
from fieldpheno.mosaic.reader import Mosaic
from fieldpheno.pipeline.block_statistics import BlockStatistics
from fieldpheno.pipeline.workspace import Workspace
from fieldpheno.segmentation.model import Model
from fieldpheno.segmentation.segmenter import CONTEXT_PX, Tiling, load_segmenter
from fieldpheno.tiling.blocks import Blocks
from fieldpheno.traits.morphology import measure_block

type StageTimings = dict[str, float]
"""CPU seconds by stage name."""


@dataclass(frozen=True)
class BlockTasks:
    """The tasks of a run and their inputs. It is serialized with every task, so it must stay small."""

    mosaic: Mosaic
    blocks: Blocks
    workspace: Workspace
    model: Model | None
    """None if the mosaic is too coarse for single plants."""
    tiling: Tiling
    device: str
    """As requested, so that `auto` can fall back to the CPU in the middle of a run."""
    statistics: BlockStatistics

    @property
    def halo_px(self) -> int:
        return 2 * self.model.model_spec.reach_px if self.model else 0

    def find_neighbors(self, block: Box) -> list[Box]:
        """Return the blocks that exchange votes with `block`, including `block` itself."""
        return self.blocks.find_neighbor_blocks(block, self.halo_px)

    def compute_window(self, block: Box) -> Box:
        """Return the region to read for `block`: the block and the network's context."""
        return block.expand(CONTEXT_PX if self.model else 0) & self.mosaic.bounds

    def cache_strip(self, strip: Box) -> StageTimings:
        """Decode the rows of `strip` into the mosaic's strip cache."""
        assert self.mosaic.strip_cache is not None
        self._check_shared_paths()
        with time_stage({}, "reading") as timings:
            self.mosaic.strip_cache.cache_strip(strip)
        return timings

    def segment_block(self, block: Box) -> StageTimings:
        """Compute the votes of `block`, and send them to each block that may own their plants."""
        self._check_shared_paths()
        workspace = self.workspace
        receivers = [other for other in self.find_neighbors(block) if workspace.needs_votes(block, other)]
        if not receivers:
            return {}
        window = self.compute_window(block)
        with time_stage({}, "reading") as timings:
            patch = self.mosaic.read(window)
        votes = None
        if self.model:
            with time_stage(timings, "network"):
                segmenter = load_segmenter(self.model, self.device, self.tiling)
                votes = segmenter.segment(patch.rgb, patch.valid, window, block)
        with time_stage(timings, "plots and heights"):
            workspace.save_tables(
                block, self.statistics.compute_pixel_statistics(patch, votes, window, block)
            )
        if votes is None:
            workspace.mark_finished(block)
            return timings
        del patch
        with time_stage(timings, "saving"):
            rows, columns = votes["row"].copy(), votes["column"].copy()
            for receiver in receivers:
                is_in_halo = receiver.expand(self.halo_px).contains(rows, columns)
                receiver_votes = votes if receiver == block else votes.take(np.flatnonzero(is_in_halo))
                workspace.send_votes(block, receiver, receiver_votes)
        return timings

    def measure_block(self, block: Box) -> StageTimings:
        """Cluster the votes of `block` and its halo, and save the candidates and weeds that it owns."""
        self._check_shared_paths()
        if self.model is None or self.workspace.is_finished(block):
            return {}
        with time_stage({}, "saving") as timings:
            votes = self.workspace.receive_votes(self.find_neighbors(block), block)
        with time_stage(timings, "clustering"):
            clusters = cluster_votes(votes, self.model.model_spec)
        with time_stage(timings, "outlines and traits"):
            tables = measure_block(votes, clusters, block, self.mosaic.georeference, self.model.model_spec)
        with time_stage(timings, "plots and heights"):
            tables = self.statistics.add_plant_statistics(tables, votes, clusters, block)
        with time_stage(timings, "saving"):
            self.workspace.save_tables(block, tables)
            self.workspace.mark_finished(block)
        return timings

    def _check_shared_paths(self) -> None:
        model_paths = [self.model.directory] if self.model else []
        for path in (self.workspace.directory, self.mosaic.path, *model_paths):
            if not path.exists():
                raise ClusterError(
                    f"A worker cannot access {path}. Use a file system that all workers mount at that path."
                )


@contextmanager
def time_stage(timings: StageTimings, stage: str) -> Iterator[StageTimings]:
    """Add the thread's CPU time inside the context to `timings[stage]`."""
    start_time = time.thread_time()
    yield timings
    timings[stage] = timings.get(stage, 0) + time.thread_time() - start_time
