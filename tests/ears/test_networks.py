import numpy as np
import pytest
import torch

from fieldpheno.ears.model import EarModelSpec
from fieldpheno.ears.networks.pointnet import (
    compute_gradient_and_distance,
    query_ball,
    sample_farthest_points,
)
from fieldpheno.ears.networks.surfaces import compute_surface_descriptors
from fieldpheno.ears.voxels import voxelize


@pytest.mark.parametrize("name", ["pyramid", "pointnet", "gtnet"])
def test_batch_items_are_independent_and_only_dropout_is_random(wheat, name):
    torch.manual_seed(0)
    network, rng = EarModelSpec(name, 128).build().eval(), np.random.default_rng(0)
    inputs = [network.prepare_input(voxelize(wheat[0][start::5]), rng) for start in range(2)]
    features = network(inputs)
    torch.testing.assert_close(features[len(inputs[0].sites) :], network(inputs[1:]), atol=1e-3, rtol=1e-3)
    assert network.sample_probabilities(features, 3).var(dim=0).mean() > 0
    assert torch.equal(network.head(features), network.head(features))


def test_gradient_and_distance_match_the_formula():
    offsets = torch.tensor([[3.0, 4, 12], [0, 0, 2], [0, 0, 0]])
    expected = torch.tensor([[12 / 13 * 7 / 5, 13], [0, 2], [0, 0]])
    torch.testing.assert_close(compute_gradient_and_distance(offsets), expected)


def test_farthest_point_sampling_and_ball_query_return_expected_indices():
    xyz = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [10, 0, 0], [4, 0, 0]]])
    assert sample_farthest_points(xyz, 3).tolist() == [[0, 2, 3]]
    assert query_ball(torch.cdist(xyz[:, 1:3], xyz), 2, 3).tolist() == [[[0, 1, 0], [2, 2, 2]]]


def test_surface_descriptor_starts_with_the_principal_standard_deviations():
    sigmas = (0.05, 0.01, 0.1)
    points = np.random.default_rng(0).normal(0, sigmas, (4000, 3)).astype(np.float32)
    weights, cells = np.ones(4000, np.float32), np.zeros(4000, int)
    descriptors = compute_surface_descriptors(
        points, weights, cells, np.zeros((1, 3), np.float32), np.array([[0, -1]])
    )
    np.testing.assert_allclose(1.3 * descriptors[0, :3], sorted(sigmas, reverse=True), rtol=0.05)
