"""Pseudo-labels: predictions on real images, with test-time augmentation by rotation and mirroring."""

from dataclasses import replace
from itertools import product

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.evaluation.inference import label_image
from fieldpheno.geometry.box import Size
from fieldpheno.segmentation import heads
from fieldpheno.segmentation.erfnet import EmptyCoarseNetwork
from fieldpheno.segmentation.model import Model, ModelSpec
from fieldpheno.segmentation.network import Network
from fieldpheno.segmentation.segmenter import Segmenter
from fieldpheno.segmentation.torch_backend import TorchBackend, load_network
from fieldpheno.segmentation.votes import CELL
from fieldpheno.tiling.tiles import MAX_TILE_PX, Tiling

CERTAIN_CROP_LOGIT = -5
MIN_CONFIDENT_SCORE = 0.6
MIN_CONFIDENT_PLANT_PX = 600
"""Smaller plants are too often weeds to be labeled as crop."""


class PseudoLabeler:
    def __init__(self, model: Model, device: str) -> None:
        def make_segmenter(model_spec: ModelSpec, ignores_class: bool) -> Segmenter:
            ensemble = Network()
            ensemble.survey = EmptyCoarseNetwork()
            ensemble.detail = _TestTimeAugmentation(load_network(model), ignores_class)
            return Segmenter(
                TorchBackend(ensemble.eval(), device), model_spec, Tiling(Size(MAX_TILE_PX, MAX_TILE_PX))
            )

        model_spec = model.model_spec
        self._segmenter = make_segmenter(model_spec, ignores_class=False)
        thresholds = replace(model_spec.thresholds, stand_weight=0)
        self._plant_segmenter = make_segmenter(replace(model_spec, thresholds=thresholds), ignores_class=True)

    def predict_plants(self, rgb: np.ndarray) -> LabeledImage:
        """Return the predicted labels of `rgb`, with all vegetation as crop."""
        return label_image(self._plant_segmenter, rgb)[0]

    def label_image(self, rgb: np.ndarray, zoom: float, weeds_below_px: int) -> LabeledImage:
        """Return `rgb`, scaled by `zoom`, with pseudo-labels.

        Only confident crop plants get a class and instances. The remainder is unclassified vegetation, or
        weed if it is isolated and smaller than `weeds_below_px`.
        """
        predicted, clusters = label_image(
            self._segmenter, cv2.resize(rgb, None, None, zoom, zoom, cv2.INTER_LANCZOS4)
        )
        is_confident = np.append(False, clusters.plant_scores > MIN_CONFIDENT_SCORE)
        is_confident &= (
            np.bincount(predicted.plants.ravel(), minlength=len(is_confident)) > MIN_CONFIDENT_PLANT_PX
        )
        is_selected = is_confident[predicted.plants]
        class_map = np.where(
            is_selected | (predicted.class_map == SemanticClass.SOIL),
            predicted.class_map,
            np.uint8(SemanticClass.VEGETATION),
        )
        class_map[
            (class_map == SemanticClass.VEGETATION)
            & _find_small_components(class_map != SemanticClass.SOIL, weeds_below_px)
        ] = SemanticClass.WEED
        return LabeledImage(
            predicted.rgb,
            class_map,
            predicted.leaves * is_selected,
            predicted.plants * is_selected,
            predicted.centers,
        )


def _find_small_components(is_plant: np.ndarray, area_limit_px: int) -> np.ndarray:
    components: np.ndarray = cv2.connectedComponents(
        cv2.dilate(is_plant.view(np.uint8), np.ones((13, 13), np.uint8))
    )[1]
    is_small = np.bincount(components[is_plant], minlength=components.max() + 1) < area_limit_px
    # A component at the image border may be the tip of a large plant.
    is_small[np.concatenate([components[0], components[-1], components[:, 0], components[:, -1]])] = False
    return is_small[components]


class _TestTimeAugmentation(nn.Module):
    def __init__(self, network: Network, ignores_class: bool) -> None:
        super().__init__()
        self.network, self.ignores_class = network, ignores_class

    def forward(self, rgb: Tensor, context: Tensor) -> Tensor:
        views = [self._predict_view(rgb, *view) for view in product([[], [2], [3], [2, 3]], [False, True])]
        mean = torch.stack(views).mean(0)
        for level in (heads.LEAF, heads.PLANT):
            # Covariance angles and axes cannot be averaged.
            mean[:, level][:, heads.SHAPE] = views[0][:, level][:, heads.SHAPE]
        if self.ignores_class:
            mean[:, heads.WEED] = CERTAIN_CROP_LOGIT
        return mean

    def _predict_view(self, rgb: Tensor, flipped_axes: list[int], is_transposed: bool) -> Tensor:
        """Return the outputs for `rgb` flipped and optionally transposed, in the original orientation."""

        def invert_transform(image: Tensor) -> Tensor:
            return (image.mT if is_transposed else image).flip(flipped_axes)

        view = rgb.flip(flipped_axes).mT if is_transposed else rgb.flip(flipped_axes)
        outputs, _ = self.network(view.contiguous(memory_format=torch.channels_last))
        vegetation = pixel_unshuffle(
            invert_transform(pixel_shuffle(outputs[:, heads.VEGETATION], CELL)), CELL
        )
        outputs = invert_transform(outputs)
        outputs[:, heads.VEGETATION] = vegetation
        signs = outputs.new_tensor([-1 if axis in flipped_axes else 1 for axis in (2, 3)])[:, None, None]
        for level in (heads.LEAF, heads.PLANT):
            offsets = outputs[:, level][:, heads.OFFSET]
            offsets[:] = signs * (offsets.flip(1) if is_transposed else offsets)
        return outputs
