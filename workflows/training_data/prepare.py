"""Conversion of the public datasets to the directories that configs/beet.yaml and configs/rows.yaml name."""

import csv
import shutil
from pathlib import Path

import cv2
import numpy as np

from fieldpheno.datasets.partial_labels import compute_greenness
from fieldpheno.datasets.samples import list_image_paths, read_label, read_rgb

UNCHANGED_DIRECTORIES = ("growing_soy", "potato", "seedlings", "sesame_and_weeds", "soil")
ROBOT_EXPOSURE_GAIN = 2.6
"""The frames of Sugar Beets 2016 are so dark that photometric augmentation would erase their plants."""


def prepare_datasets(source: Path, output: Path) -> None:
    """Write the datasets in `source` to `output`, replacing its contents."""
    shutil.rmtree(output, ignore_errors=True)
    for name in UNCHANGED_DIRECTORIES:
        shutil.copytree(source / name, output / name, copy_function=shutil.copyfile)
    for image_path in list_image_paths(source / "phenobench_labelled/images"):
        if _get_label_path(image_path).exists():
            _copy_item(image_path, output / "phenobench_labelled")
    for image_path in list_image_paths(source / "sugarbeets2016/images"):
        rgb = cv2.convertScaleAbs(read_rgb(image_path), alpha=ROBOT_EXPOSURE_GAIN)
        cv2.imwrite(_copy_item(image_path, output / "sugarbeets2016"), rgb[..., ::-1])
    rows = csv.DictReader((source / "vegann/species.csv").read_text("utf-8").splitlines())
    species = {row["stem"]: row["species"] for row in rows}
    for image_path in list_image_paths(source / "vegann/images"):
        rgb = read_rgb(image_path)
        greenness = compute_greenness(rgb)[read_label(_get_label_path(image_path), rgb) > 0]
        # Senescent plants are labeled as vegetation, but look like the straw of the other datasets.
        if not len(greenness) or np.median(greenness) > 2:
            _copy_item(
                image_path,
                output / ("vegann_beet" if species[image_path.stem] == "sugarbeet" else "vegann_other"),
            )


def _get_label_path(image_path: Path) -> Path:
    return image_path.parents[1] / "semantics" / f"{image_path.stem}.png"


def _copy_item(image_path: Path, dataset_directory: Path) -> Path:
    """Copy an image and its class map to `dataset_directory`, and return the path of the new image."""
    for path in (_get_label_path(image_path), image_path):
        (dataset_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        copied_path = shutil.copyfile(path, dataset_directory / path.parent.name / path.name)
    return copied_path
