"""The training sample source, and the held-out samples that select the best checkpoint."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fieldpheno.common.progress import track_progress
from fieldpheno.datasets.samples import LabeledImage, list_image_paths, read_rgb
from fieldpheno.errors import ConfigError, DatasetError
from fieldpheno.segmentation.model import ModelSpec, find_model
from fieldpheno.simulation.scenes import SCENES
from fieldpheno.simulation.textures import Photos, load_photos
from fieldpheno.training.augment import apply_random_camera, sample_random_view
from fieldpheno.training.config import TrainingConfig, UnlabeledConfig
from fieldpheno.training.labeled_data import SampleStore, load_labeled_dataset
from fieldpheno.training.pseudo_labels import PseudoLabeler
from fieldpheno.training.sources import (
    SCENE_MARGIN_PX,
    SampleIndex,
    SampleSource,
    make_image_source,
    make_scene_source,
    mix_sources,
)

HELD_OUT_SCENE_COUNT = 60


class DatasetSplit(NamedTuple):
    source: SampleSource
    held_out: list[LabeledImage]


def build_dataset_split(config: TrainingConfig, model_spec: ModelSpec, device: str) -> DatasetSplit:
    """Combine the labeled, simulated and pseudo-labeled data that `config` specifies."""
    simulation, schedule, dataset_configs = config.simulation, config.schedule, config.list_datasets()
    if not (dataset_configs or simulation):
        raise ConfigError("There is no training data. Specify labeled images with --data.")

    @cache
    def get_labeler() -> PseudoLabeler | None:
        return PseudoLabeler(find_model(config.start_from), device) if config.start_from else None

    photos = load_photos(simulation.photos) if simulation and simulation.photos else Photos()
    datasets = [
        load_labeled_dataset(dataset_config, model_spec, get_labeler, photos if schedule.remix else None)
        for dataset_config in dataset_configs
    ]
    if datasets and not any(dataset.has_crop for dataset in datasets):
        raise DatasetError(
            f"{dataset_configs[0].path} has no labeled crop plant. Label some, or enlarge the `checked` area."
        )
    sources = [make_image_source(dataset.store.draw_sample, schedule, photos) for dataset in datasets]
    weights = np.array([dataset_config.share for dataset_config in dataset_configs])
    held_out = [sample for dataset in datasets for sample in dataset.held_out]
    if simulation:
        sources.append(make_scene_source(simulation.scenes, photos, schedule, simulation.reuse))
        weights = np.append(
            weights / weights.sum() * (1 - simulation.share), simulation.share if datasets else 1
        )
        # With `data`, the model is for that dataset, so scenes do not select its checkpoint.
        if not config.data:
            held_out += render_held_out_scenes(simulation.scenes, schedule.crop_px + SCENE_MARGIN_PX, photos)
    source = mix_sources(sources, weights.tolist())
    if unlabeled := config.unlabelled:
        if not (labeler := get_labeler()):
            raise ConfigError("`unlabelled` requires a model for pseudo-labeling. Specify one with --from.")
        pseudo_labeled = _make_pseudo_labeled_source(unlabeled, labeler, schedule.crop_px)
        source = mix_sources([source, pseudo_labeled], [1 - unlabeled.share, unlabeled.share])
    return DatasetSplit(source, held_out)


def render_held_out_scenes(scene_type: str, size_px: int, photos: Photos | None) -> list[LabeledImage]:
    # Spawned generators are independent of every training seed, so no training scene equals these.
    generators = np.random.default_rng(0).spawn(HELD_OUT_SCENE_COUNT)
    return [apply_random_camera(rng, SCENES[scene_type](rng, size_px, photos), 1) for rng in generators]


def _make_pseudo_labeled_source(
    unlabeled: UnlabeledConfig, labeler: PseudoLabeler, size_px: int
) -> SampleSource:
    paths = list_image_paths(unlabeled.folder)
    if not paths:
        raise DatasetError(
            f"{unlabeled.folder} contains no images. Specify a directory of JPEG, PNG or TIFF files."
        )
    # Label all images now, because the forked loader processes cannot use the GPU.
    store = SampleStore()
    with track_progress("Pseudo-labeling", len(paths)) as advance:
        for path in paths:
            store.append(labeler.label_image(read_rgb(path), unlabeled.zoom, unlabeled.weeds_below_px))
            advance()

    def draw_sample(rng: np.random.Generator, _: SampleIndex) -> LabeledImage:
        # Large plants are labeled better at low magnification, so most training views are scaled up.
        scale = rng.uniform(1 / unlabeled.zoom, 1.9)
        return sample_random_view(rng, store.draw_sample(rng), size_px, scale, True)

    return draw_sample
