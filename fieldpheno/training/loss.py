"""The leaf and plant instance losses of Weyler et al., and the semantic losses for soil, crop and weed."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d, pixel_unshuffle, relu

from fieldpheno.datasets.samples import SemanticClass
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.model import ModelSpec
from fieldpheno.segmentation.votes import CELL
from fieldpheno.training.targets import InstanceTargets, Targets

MISSED_VEGETATION_COST = 8.0
"""Weight of a false negative in the coarse pass, since the fine pass skips what that misses."""


class _InstanceLevel(NamedTuple):
    typical_sigma_px: float
    sigma_fraction: float
    """Target sigma as a fraction of the instance radius. Large plants are less than two radii apart."""
    sigma_weight: float


_LEAF, _PLANT = _InstanceLevel(heads.LEAF_SIGMA_PX, 0.5, 1), _InstanceLevel(heads.PLANT_SIGMA_PX, 0.33, 3)


@dataclass(frozen=True)
class LossWeights:
    vegetation: float = 2.0
    presence: float = 1.0
    """Weight of the vegetation mask loss of the coarse pass."""
    weed: float = 1.5
    lovasz: float = 1.0
    seed: float = 2.0
    soil_seed: float = 0.3
    variance: float = 0.3
    offset: float = 1.5
    """Regression of each vote to its instance center.

    It is not in the paper, and speeds up early training.
    """
    sigma: float = 0.05
    """Regression of sigma to the instance size, which is otherwise unconstrained for an isolated plant."""


def compute_losses(
    dense_outputs: Tensor,
    vegetation_logits: Tensor,
    class_map: Tensor,
    targets: Targets,
    model_spec: ModelSpec,
) -> dict[str, Tensor]:
    """Return the unweighted loss terms of a batch, keyed by the field names of `LossWeights`."""
    rows, columns = targets.cells.unbind(-1)
    flat_indices = (rows * dense_outputs.shape[3] + columns)[..., None].expand(-1, -1, dense_outputs.shape[1])
    outputs = dense_outputs.permute(0, 2, 3, 1).flatten(1, 2).gather(1, flat_indices).float()
    is_sampled = (targets.class_map != SemanticClass.UNKNOWN).float()
    weed = binary_cross_entropy_with_logits(
        outputs[..., heads.WEED],
        (targets.class_map == SemanticClass.WEED).float(),
        is_sampled / is_sampled.mean(1, keepdim=True).clamp(min=1e-6),
    )
    leaf, plant, positions = outputs[..., heads.LEAF], outputs[..., heads.PLANT], (targets.cells + 0.5) * CELL
    leaf_votes = positions + heads.decode_offsets(torch, leaf[..., heads.OFFSET].detach(), model_spec)
    leaves = _compute_instance_losses(leaf, positions, targets.leaves, _LEAF, model_spec)
    plants = _compute_instance_losses(plant, leaf_votes, targets.plants, _PLANT, model_spec)
    terms = {name: leaves[name] + plants[name] for name in leaves}
    return terms | _compute_semantic_losses(dense_outputs, vegetation_logits, class_map) | {"weed": weed}


def compute_lovasz_hinge(scores: Tensor, is_member: Tensor) -> Tensor:
    """Return a convex surrogate of 1 - IoU for each row (Berman et al. 2018). `scores` are in -1..1."""
    errors, order = (1 - scores * (2 * is_member - 1)).sort(descending=True)
    members = is_member.gather(1, order)
    member_count = members.sum(1, keepdim=True)
    jaccard = 1 - (member_count - members.cumsum(1)) / (member_count + (1 - members).cumsum(1))
    return (relu(errors) * jaccard.diff(prepend=torch.zeros_like(member_count))).sum(1)


def _compute_semantic_losses(
    dense_outputs: Tensor, vegetation_logits: Tensor, class_map: Tensor
) -> dict[str, Tensor]:
    cell_classes = pixel_unshuffle(class_map[:, None], CELL)
    known_mask = (cell_classes != SemanticClass.UNKNOWN).float()
    target = (cell_classes != SemanticClass.SOIL) * known_mask
    logits = dense_outputs[:, heads.VEGETATION].float()
    seeds = dense_outputs[:, heads.LEAF.start + heads.SEED :: heads.PLANT.start - heads.LEAF.start].float()
    predicted = logits.sigmoid() * known_mask
    dice = (2 * (predicted * target).sum((1, 2, 3)) + 30) / ((predicted + target).sum((1, 2, 3)) + 30)
    is_present = max_pool2d(target.amax(1, keepdim=True), 4)
    is_known = torch.maximum(is_present, -max_pool2d(-known_mask.amin(1, keepdim=True), 4))
    costs = is_known * (1 + (MISSED_VEGETATION_COST - 1) * is_present)
    is_soil = (cell_classes == SemanticClass.SOIL).all(1, keepdim=True)
    return {
        "vegetation": 2 * binary_cross_entropy_with_logits(logits, target, known_mask) + 1 - dice.mean(),
        "presence": binary_cross_entropy_with_logits(vegetation_logits.float(), is_present, costs),
        "soil_seed": (seeds.sigmoid() ** 2 * is_soil).mean(),
    }


def _compute_instance_losses(
    outputs: Tensor, origins: Tensor, instances: InstanceTargets, level: _InstanceLevel, model_spec: ModelSpec
) -> dict[str, Tensor]:
    instance_indices, image_indices = instances.instance_indices.flatten(), instances.image_indices
    instance_numbers = torch.arange(len(image_indices), device=image_indices.device)[:, None]
    is_member = (instances.instance_indices[image_indices] == instance_numbers).float()
    sizes = is_member.sum(1).clamp(min=1)
    cell_weights = (instances.weights / sizes)[instance_indices]
    votes = origins + heads.decode_offsets(torch, outputs[..., heads.OFFSET], model_spec)
    is_known = (cell_weights > 0).view_as(instances.instance_indices)[image_indices]
    outputs, origins = outputs.flatten(0, 1), origins.flatten(0, 1)

    shapes = (
        outputs.new_zeros(len(sizes), 3).index_add(0, instance_indices, outputs[:, heads.SHAPE])
        / sizes[:, None]
    )
    precision = heads.decode_precision(torch, shapes[:, None], level.typical_sigma_px, model_spec)
    dy, dx = (votes.index_select(0, image_indices) - instances.centers[:, None]).unbind(-1)
    distances = precision.yy * dy**2 + 2 * precision.xy * dy * dx + precision.xx * dx**2
    affinity = torch.exp(-0.5 * distances.clamp(max=60)) * is_known
    member_affinity = affinity.detach().gather(0, instances.instance_indices).flatten()

    centers, radii = instances.centers[instance_indices], instances.radii[instance_indices] + 4
    target_offsets = torch.asinh((centers - origins) / heads.OFFSET_UNIT_PX)
    residuals = ((votes.flatten(0, 1) - centers) ** 2).sum(1).add(0.1).sqrt()
    # The L1 term corrects distant votes; the log term scales the residual by the instance radius.
    offset = 0.3 * (outputs[:, heads.OFFSET] - target_offsets).abs().mean(1) + 0.7 * torch.log1p(
        residuals / radii
    )
    target_log_sigmas = torch.log(
        (2 + level.sigma_fraction * instances.radii[:, None]) / level.typical_sigma_px
    )
    return {
        "lovasz": instances.weights @ compute_lovasz_hinge(2 * affinity - 1, is_member),
        "seed": cell_weights @ (outputs[:, heads.SEED].sigmoid() - member_affinity) ** 2,
        "variance": cell_weights
        @ ((outputs[:, heads.SHAPE] - shapes.detach()[instance_indices]) ** 2).mean(1),
        "offset": cell_weights @ offset,
        "sigma": instances.weights @ ((shapes[:, :2] - target_log_sigmas) ** 2).mean(1) * level.sigma_weight,
    }
