import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import default_convert

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.training.augment import sample_random_view
from fieldpheno.training.loss import compute_losses, compute_lovasz_hinge
from fieldpheno.training.targets import sample_targets
from tests.helpers.datasets import make_sample


@given(seed=st.integers(0, 1000))
def test_lovasz_hinge_of_confident_predictions_is_proportional_to_the_iou_error(seed):
    target, predicted = np.random.default_rng(seed).random((2, 1, 60)) < 0.4
    loss = compute_lovasz_hinge(torch.tensor(2.0 * predicted - 1), torch.tensor(1.0 * target))
    assert loss.item() == pytest.approx(2 * (1 - (target & predicted).sum() / (target | predicted).sum()))


def test_unknown_pixels_have_zero_gradient():
    scene = make_sample(1)
    is_known = np.arange(352) < 176
    class_map = np.where(is_known, scene.class_map, SemanticClass.UNKNOWN).astype(np.uint8)
    half_labeled = LabeledImage(scene.rgb, class_map, scene.leaves * is_known, scene.plants * is_known)
    outputs, vegetation_logits = (
        torch.zeros(1, heads.CHANNELS, 96, 176, requires_grad=True),
        torch.zeros(1, 1, 24, 44, requires_grad=True),
    )
    targets = default_convert(sample_targets(np.random.default_rng(0), [half_labeled], 1000))
    sum(
        compute_losses(
            outputs, vegetation_logits, torch.from_numpy(class_map)[None], targets, ModelSpec()
        ).values()
    ).backward()
    for gradient in (outputs.grad, vegetation_logits.grad):
        known, unknown = gradient.chunk(2, dim=-1)
        assert known.any()
        assert not unknown.any()


@given(seed=st.integers(0, 1000))
def test_random_view_transforms_centers_with_their_pixels(seed):
    ids = np.zeros((120, 160), np.int32)
    ids[50:70, 70:100] = 1
    square = LabeledImage(np.zeros((120, 160, 3), np.uint8), ids.astype(np.uint8), ids, ids, {1: (60, 85)})
    view = sample_random_view(np.random.default_rng(seed), square, 192, scale=1.3, any_angle=True)
    assert np.argwhere(view.plants).mean(0) + 0.5 == pytest.approx(view.centers[1], abs=0.4)


def test_ablation_settings_disable_offsets_and_full_covariance():
    outputs = np.array([[0.3, -0.4, 0.5]])
    assert heads.decode_offsets(np, outputs, ModelSpec()).all()
    assert not heads.decode_offsets(np, outputs, ModelSpec(offsets=False)).any()
    assert heads.decode_precision(np, outputs, 5, ModelSpec()).xy != 0
    assert heads.decode_precision(np, outputs, 5, ModelSpec(full_covariance=False)).xy == 0
