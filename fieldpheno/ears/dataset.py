"""Reading of labeled plants: clouds with a label field, and HDF5 files in the layout of Reena et al."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np

from fieldpheno.ears.clouds.cloud import Cloud, compute_upright_rotation
from fieldpheno.ears.clouds.labels import LabelFields
from fieldpheno.ears.clouds.reader import READERS, list_cloud_files, read_cloud, translate_read_errors
from fieldpheno.ears.clustering import split_by_gaps
from fieldpheno.ears.metrics import LabeledPlant

_HDF5_SUFFIXES = (".h5", ".hdf5")


def read_plants(paths: Iterable[str | Path], label_fields: LabelFields, up: str) -> Iterator[LabeledPlant]:
    rotation, files = compute_upright_rotation(up), list_cloud_files(paths, (*READERS, *_HDF5_SUFFIXES))
    for path in files:
        if path.suffix.lower() in _HDF5_SUFFIXES:
            yield from (_build_plant(cloud, label_fields, rotation) for cloud in _read_hdf5(path))
        else:
            yield _build_plant(read_cloud(path), label_fields, rotation)


def _read_hdf5(path: Path) -> list[Cloud]:
    """Read a cloud per plant. The dataset `data` contains the points, and `pid` their classes."""
    with translate_read_errors(path), h5py.File(path) as file:
        points, classes = file["data"][:, :, :3].astype(float), file["pid"][:]
        plants = zip(points, classes.reshape(points.shape[:2]), strict=True)
    return [Cloud(f"{path}:{number}", xyz, {"pid": pid}) for number, (xyz, pid) in enumerate(plants, 1)]


def _build_plant(cloud: Cloud, label_fields: LabelFields, rotation: np.ndarray) -> LabeledPlant:
    (is_ear, instances), voxels = label_fields.read(cloud), cloud.voxelize(rotation)
    ear_ids = np.zeros(len(is_ear), np.int32)
    if is_ear.any():
        ears = (
            _split_points_by_gaps(voxels.centers, voxels.voxel_indices[is_ear])
            if instances is None
            else instances[is_ear]
        )
        ear_ids[is_ear] = np.unique(ears, return_inverse=True)[1] + 1
    return LabeledPlant(cloud.name, voxels, ear_ids)


def _split_points_by_gaps(centers: np.ndarray, point_voxels: np.ndarray) -> np.ndarray:
    occupied_voxels, inverse = np.unique(point_voxels, return_inverse=True)
    return split_by_gaps(centers[occupied_voxels], fallback_distance=np.inf)[inverse]
