"""Batch loading. A batch depends only on the seed, its step and the number of loader processes."""

import itertools
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from fieldpheno.datasets.samples import LabeledImage
from fieldpheno.training.augment import apply_random_camera
from fieldpheno.training.config import Schedule
from fieldpheno.training.sources import SampleIndex, SampleSource
from fieldpheno.training.targets import Array, Targets, sample_targets

MAX_LOADER_COUNT = 16


class Batch(NamedTuple):
    rgb: Array
    class_map: Array
    targets: Targets


@dataclass(frozen=True)
class BatchDataset(Dataset[Batch]):
    source: SampleSource
    schedule: Schedule
    worker_count: int = 0
    """Number of loader processes. With 0, batches are built in the calling process."""

    def __getitem__(self, step: int) -> Batch:
        rng, batch_size = np.random.default_rng([self.schedule.seed, step]), self.schedule.batch
        worker_step, worker_id = divmod(step, self.worker_count or 1)
        samples = [
            self.make_sample(rng, SampleIndex(worker_id, worker_step * batch_size + index))
            for index in range(batch_size)
        ]
        return Batch(
            np.stack([sample.rgb for sample in samples]),
            np.stack([sample.class_map for sample in samples]),
            sample_targets(rng, samples, self.schedule.sampled_cells),
        )

    def make_sample(self, rng: np.random.Generator, sample_index: SampleIndex) -> LabeledImage:
        return apply_random_camera(rng, self.source(rng, sample_index), self.schedule.camera)

    def iterate_from(self, step: int, device: torch.device) -> Iterator[Batch]:
        """Return an endless iterator of the batches from `step` on, moved to `device`."""
        if self.worker_count:
            # OpenCV's thread pool does not survive a fork.
            cv2.setNumThreads(0)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=itertools.count(step),
            num_workers=self.worker_count,
            multiprocessing_context="fork" if self.worker_count else None,
            pin_memory=device.type == "cuda",
            # The default is the global generator, whose state must not differ after resuming.
            generator=torch.Generator(),
        )
        return (_move_to_device(batch, device) for batch in loader)


def choose_worker_count(device: str) -> int:
    """Return the number of loader processes for `device`.

    It is 0 on the CPU, where the network needs every core, and outside Linux, because the processes inherit
    the images by forking.
    """
    if device == "cpu" or sys.platform != "linux":
        return 0
    return min(len(os.sched_getaffinity(0)) - 1, MAX_LOADER_COUNT)


def _move_to_device(batch_part: Array, device: torch.device) -> Array:
    if isinstance(batch_part, tuple):
        return type(batch_part)(*(_move_to_device(field, device) for field in batch_part))
    return batch_part.to(device, non_blocking=True)
