from dataclasses import replace

import numpy as np
import pytest
import torch

from fieldpheno.evaluation.inference import label_image
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality
from fieldpheno.geometry.box import Box, Size
from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.segmenter import CONTEXT_PX, Segmenter, load_segmenter
from fieldpheno.segmentation.torch_backend import TorchBackend, load_network
from fieldpheno.simulation.field import make_demo_field, render_field
from fieldpheno.tiling.tiles import Tiling

BOX = Box(0, 0, 901, 1203)
SMALL_TILES = Tiling(Size(256, 192), 64)


@pytest.fixture(scope="module")
def rgb():
    return render_field(make_demo_field(1), BOX, 1.0).rgb


@pytest.fixture(scope="module")
def segmenter():
    return load_segmenter(find_model("beet"), "cpu", Tiling())


def sort_votes(votes):
    return votes[np.lexsort((votes["column"], votes["row"]))]


def make_torch_segmenter(network):
    return Segmenter(TorchBackend(network, "cpu"), find_model("beet").model_spec, SMALL_TILES)


def test_votes_are_independent_of_tile_and_block_size(rgb, segmenter):
    expected = replace(segmenter, tiling=Tiling(Size(2048, 2048))).segment(rgb, None, BOX, BOX)
    block_votes = []
    for block in BOX.split(Size(416, 320)):
        window = block.expand(CONTEXT_PX) & BOX
        pixels = rgb[window.to_slices(BOX)].copy()
        block_votes.append(replace(segmenter, tiling=SMALL_TILES).segment(pixels, None, window, block))
    assert len(expected) > 5000
    assert np.array_equal(sort_votes(np.concatenate(block_votes)), sort_votes(expected))


def test_pytorch_backend_agrees_with_onnx_backend(rgb, segmenter):
    onnx_labels, _ = label_image(segmenter, rgb)
    torch_labels, _ = label_image(make_torch_segmenter(load_network(find_model("beet"))), rgb)
    assert onnx_labels.plants.max() >= 8
    assert compute_panoptic_quality([Overlaps.from_labels(onnx_labels.plants, torch_labels.plants)]) > 0.93
    assert compute_panoptic_quality([Overlaps.from_labels(onnx_labels.leaves, torch_labels.leaves)]) > 0.88


def test_batch_size_is_reduced_after_out_of_memory_error(rgb):
    network, batch_sizes = load_network(find_model("beet")), []
    expected = make_torch_segmenter(network).segment(rgb, None, BOX, BOX)

    def raise_on_large_batch(_, inputs):
        batch_sizes.append(len(inputs[0]))
        if batch_sizes[-1] > 3:
            raise torch.OutOfMemoryError

    network.detail.register_forward_pre_hook(raise_on_large_batch)
    votes = make_torch_segmenter(network).segment(rgb, None, BOX, BOX)
    assert max(batch_sizes) > 3
    assert np.array_equal(sort_votes(votes)[["row", "column"]], sort_votes(expected)[["row", "column"]])


def test_nodata_has_no_votes_and_adjacent_cells_are_cut(rgb, segmenter):
    edge_column = int(np.median(segmenter.segment(rgb, None, BOX, BOX)["column"])) // 2 * 2
    valid_mask = np.zeros(BOX.shape, bool)
    valid_mask[:, :edge_column] = True
    votes = segmenter.segment(rgb, valid_mask, BOX, BOX)
    assert votes["column"].max() == edge_column - 2
    assert votes["is_cut"][votes["column"] == edge_column - 2].any()
    is_interior = Box(2, 2, BOX.bottom - 4, edge_column - 2).contains(votes["row"], votes["column"])
    assert not votes["is_cut"][is_interior].any()


def test_skipping_nodata_does_not_change_votes(rgb, segmenter):
    valid_mask = np.zeros(BOX.shape, bool)
    valid_mask[333:871, 421:777] = True
    black_rgb = rgb * valid_mask[..., None]
    actual = sort_votes(segmenter.segment(rgb, valid_mask, BOX, BOX))
    # With valid corners, no part of the block is skipped.
    valid_mask[0, 0] = valid_mask[-1, -1] = True
    assert len(actual) > 500
    assert np.array_equal(actual, sort_votes(segmenter.segment(black_rgb, valid_mask, BOX, BOX)))
    assert not len(segmenter.segment(rgb, np.zeros_like(valid_mask), BOX, BOX))


def test_tile_margin_does_not_change_votes(rgb, segmenter):
    wide_segmenter = replace(segmenter, model_spec=replace(segmenter.model_spec, sight_px=32))
    actual, expected = (sort_votes(item.segment(rgb, None, BOX, BOX)) for item in (segmenter, wide_segmenter))
    assert np.array_equal(actual, expected)


def test_vegetation_mask_drops_no_seedling(segmenter):
    class FullMaskBackend(type(segmenter.backend)):
        def run_coarse_pass(self, overview):
            context, vegetation_mask = super().run_coarse_pass(overview)
            return context, np.ones_like(vegetation_mask)

    rgb = render_field(make_demo_field(2, size_mm=18), Box(-100, 0, 1500, 1600), 1.0).rgb
    unmasked_segmenter = replace(segmenter, backend=FullMaskBackend(find_model("beet")))
    expected, _ = label_image(unmasked_segmenter, rgb)
    overlaps = Overlaps.from_labels(expected.plants, label_image(segmenter, rgb)[0].plants)
    assert len(overlaps.matches[0]) == len(overlaps.true_ids) > 15
