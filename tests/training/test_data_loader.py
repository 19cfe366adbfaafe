import sys
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.segmentation.model import ModelSpec, find_model
from fieldpheno.segmentation.torch_backend import load_network
from fieldpheno.training.config import Schedule
from fieldpheno.training.data_loader import BatchDataset
from fieldpheno.training.loss import compute_losses
from fieldpheno.training.sources import make_scene_source
from fieldpheno.training.targets import sample_targets
from tests.helpers.datasets import make_sample


@pytest.mark.skipif(sys.platform != "linux", reason="Loader processes are used only on Linux.")
def test_loader_processes_yield_the_same_batches_from_any_start_step():
    schedule = Schedule(batch=2, crop_px=64)
    batches = BatchDataset(make_scene_source("beet", None, schedule, reuse_count=4), schedule, worker_count=2)
    expected = [batches[step].rgb for step in range(3, 6)]
    actual = islice(batches.iterate_from(3, torch.device("cpu")), 3)
    assert np.array_equal([batch.rgb for batch in actual], expected)
    assert not np.array_equal(expected[0], expected[1])


def test_instance_loss_is_additive_over_images_and_zero_for_bare_soil():
    network, no_instances = load_network(find_model("beet")), np.zeros_like(make_sample(1).leaves)
    bare_soil = LabeledImage(
        make_sample(1).rgb,
        np.full_like(make_sample(1).class_map, SemanticClass.SOIL),
        no_instances,
        no_instances,
    )

    def compute_lovasz_sum(*batch):
        rgb, class_map = (
            torch.tensor(np.stack([getattr(sample, name) for sample in batch]))
            for name in ("rgb", "class_map")
        )
        targets = default_convert(sample_targets(np.random.default_rng(0), batch, 30_000))
        terms = compute_losses(*network(rgb.permute(0, 3, 1, 2).float()), class_map, targets, ModelSpec())
        return len(batch) * terms["lovasz"].item()

    assert compute_lovasz_sum(bare_soil) == 0
    assert compute_lovasz_sum(make_sample(1), bare_soil, make_sample(2)) == pytest.approx(
        compute_lovasz_sum(make_sample(1)) + compute_lovasz_sum(make_sample(2)), rel=1e-3
    )
