"""Loaders for the PhenoBench, CVPPP, Weyler et al., YOLO and point dataset layouts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from fieldpheno.datasets.annotations import has_yolo_polygons, read_point_annotations, read_yolo_annotations
from fieldpheno.datasets.samples import (
    DatasetItem,
    GroundTruth,
    LabeledImage,
    SemanticClass,
    check_leaves_have_plants,
    list_image_paths,
    read_label,
    read_rgb,
)
from fieldpheno.errors import DatasetError
from fieldpheno.segmentation.model import ModelSpec

PHENOBENCH_CLASSES = (
    SemanticClass.SOIL,
    SemanticClass.CROP,
    SemanticClass.WEED,
    SemanticClass.CROP,
    SemanticClass.WEED,
)
IGNORED_VALUE = 255

Classes = tuple[SemanticClass, ...] | None
"""The class of each label value from 0, or None for the default of the layout."""


def open_dataset(
    path: Path, splits: tuple[str, ...], model_spec: ModelSpec, classes: Classes = None
) -> list[DatasetItem]:
    """Return the items of `path`: a dataset directory, a corrected GeoPackage, or that file's mosaic."""
    if path.is_dir():
        return list_directory_items(path, splits, classes)
    if not path.exists():
        raise DatasetError(
            f"{path} does not exist. Specify a directory of labeled images or a corrected GeoPackage."
        )
    # Deferred, so that dataset directories load without GIS libraries.
    from fieldpheno.datasets.corrections import list_corrected_items

    return list_corrected_items(get_result_path(path), model_spec)


def get_result_path(path: Path) -> Path:
    """Return `path` if it is a GeoPackage, and otherwise the default result of the mosaic `path`."""
    return path if path.suffix.lower() == ".gpkg" else path.with_suffix(".gpkg")


def list_directory_items(root: Path, splits: tuple[str, ...], classes: Classes = None) -> list[DatasetItem]:
    """Return the items of the first of `splits` that exists, or of `root` itself if it has no splits."""
    for split in splits:
        if (root / "annos").is_dir() and (paths := list_image_paths(root / "images" / split)):
            return [DatasetItem(p.stem, partial(_read_weyler, p, root / "annos" / split), 1.0) for p in paths]
        if (root / "labels" / split).is_dir() and (paths := list_image_paths(root / "images" / split)):
            return _list_yolo_items(paths, root / "labels" / split, classes)
    for directory in (*(root / split for split in splits), root):
        if paths := [path for path in list_image_paths(directory) if path.stem.lower().endswith("_rgb")]:
            return [
                DatasetItem(p.stem[:-4], partial(_read_cvppp, p), None, is_single_plant=True) for p in paths
            ]
        if paths := list_image_paths(directory / "images"):
            if not (directory / "semantics").is_dir():
                if (directory / "points").is_dir():
                    return _list_annotated_items(paths, directory / "points", ".csv", read_point_annotations)
                if (directory / "labels").is_dir():
                    return _list_yolo_items(paths, directory / "labels", classes)
            return [
                DatasetItem(
                    p.stem, partial(_read_phenobench, p, directory, classes or PHENOBENCH_CLASSES), 1.0
                )
                for p in paths
            ]
    raise DatasetError(
        f"{root} contains no labeled images for {' or '.join(splits)}. "
        f"Specify a GeoPackage, or a directory with {splits[0]}/images (PhenoBench, YOLO, points), "
        "NAME_rgb.png (CVPPP) "
        f"or images/{splits[0]} and annos (Weyler et al.)."
    )


def _list_yolo_items(image_paths: list[Path], directory: Path, classes: Classes) -> list[DatasetItem]:
    read_annotations = partial(
        read_yolo_annotations, classes=classes, has_polygons=has_yolo_polygons(directory)
    )
    return _list_annotated_items(image_paths, directory, ".txt", read_annotations)


def _list_annotated_items(
    image_paths: list[Path],
    directory: Path,
    suffix: str,
    read_annotations: Callable[[Path, np.ndarray], GroundTruth],
) -> list[DatasetItem]:
    def read_item(path: Path) -> GroundTruth:
        return read_annotations(directory / f"{path.stem}{suffix}", read_rgb(path))

    return [DatasetItem(path.stem, partial(read_item, path), None) for path in image_paths]


def _read_cvppp(path: Path) -> GroundTruth:
    rgb = read_rgb(path)
    leaves = read_label(path.with_name(f"{path.stem[:-4]}_label.png"), rgb)
    return GroundTruth(_make_crop_sample(rgb, leaves, (leaves > 0).astype(np.int32)), has_weeds=False)


def _read_weyler(path: Path, annotation_directory: Path) -> GroundTruth:
    rgb = read_rgb(path)

    def read_instance_ids(source: Path) -> np.ndarray:
        """Return the ids in `source`, whose uint32 pixels are instance << 16 | class."""
        if not source.is_file() or source.stat().st_size != 4 * rgb[..., 0].size:
            raise DatasetError(f"{source} is missing or is not 4 bytes for each pixel of {path}. Replace it.")
        packed = np.fromfile(source, "<u4").reshape(rgb.shape[:2])
        return np.where(packed & 0xFFFF, (packed >> 16) + 1, 0).astype(np.int32)

    leaves_path, plants_path = (
        annotation_directory / part / f"{path.stem}.semantic" for part in ("parts", "global")
    )
    leaves, plants = read_instance_ids(leaves_path), read_instance_ids(plants_path)
    check_leaves_have_plants(leaves, plants, leaves_path)
    return GroundTruth(_make_crop_sample(rgb, leaves, plants), has_weeds=False)


def _make_crop_sample(rgb: np.ndarray, leaves: np.ndarray, plants: np.ndarray) -> LabeledImage:
    return LabeledImage(
        rgb,
        np.where((leaves > 0) | (plants > 0), SemanticClass.CROP, SemanticClass.SOIL).astype(np.uint8),
        leaves,
        plants,
    )


def _read_phenobench(path: Path, split_directory: Path, classes: tuple[SemanticClass, ...]) -> GroundTruth:
    rgb = read_rgb(path)

    def get_label_path(directory: str) -> Path:
        return split_directory / directory / f"{path.stem}.png"

    def find_partial_ids(ids: np.ndarray, directory: str) -> np.ndarray:
        """Return the `ids` that are at most half visible according to the masks in `directory`."""
        if not (split_directory / directory).is_dir():
            return np.zeros(0, int)
        return np.unique(ids[(ids > 0) & (read_label(get_label_path(directory), rgb) <= 127)])

    def read_ids(directory: str) -> np.ndarray:
        is_labeled = (split_directory / directory).is_dir()
        return read_label(get_label_path(directory), rgb) if is_labeled else np.zeros_like(values)

    values = read_label(get_label_path("semantics"), rgb)
    if ((values >= len(classes)) & (values != IGNORED_VALUE)).any():
        raise DatasetError(
            f"{get_label_path('semantics')} contains class {values[values != IGNORED_VALUE].max()}. "
            f"Use 0 to {len(classes) - 1}, and {IGNORED_VALUE} for unlabeled pixels, or set `classes`."
        )
    class_map = np.array([*classes, SemanticClass.UNKNOWN], np.uint8)[np.minimum(values, len(classes))]
    has_leaves, has_plants = (
        (split_directory / f"{level}_instances").is_dir() for level in ("leaf", "plant")
    )
    leaves, plants = read_ids("leaf_instances"), read_ids("plant_instances")
    check_leaves_have_plants(leaves, plants, get_label_path("leaf_instances"))
    partial_plants = find_partial_ids(plants, "plant_visibility")
    # A weed keeps its id only if it is partial, since predictions inside it are then not scored.
    plants *= (class_map == SemanticClass.CROP) | np.isin(plants, partial_plants)
    return GroundTruth(
        LabeledImage(rgb, class_map, leaves, plants),
        has_instances=has_leaves,
        has_plants_only=has_plants and not has_leaves,
        partial_leaves=find_partial_ids(leaves, "leaf_visibility"),
        partial_plants=partial_plants,
    )
