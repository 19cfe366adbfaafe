"""Readers of vector annotations: plant points in CSV, and boxes and polygons in the YOLO text format."""

import csv
from pathlib import Path

import cv2
import numpy as np

from fieldpheno.datasets.samples import GroundTruth, LabeledImage, SemanticClass
from fieldpheno.errors import DatasetError

BOX_VALUE_COUNT = 5
YOLO_CLASSES = (SemanticClass.CROP, SemanticClass.WEED)


def read_point_annotations(path: Path, rgb: np.ndarray) -> GroundTruth:
    """Read the CSV file `path`, whose columns `x` and `y` give one crop plant per row, in pixels."""
    try:
        reader = csv.DictReader(_read_lines(path))
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
        points = np.array([(row["y"], row["x"]) for row in reader], float).reshape(-1, 2)
    except (KeyError, ValueError, csv.Error) as error:
        raise DatasetError(
            f"{path} is not a table of points. Write the header x,y and then one plant per line, in pixels."
        ) from error
    return _make_point_truth(path, rgb, points)


def has_yolo_polygons(directory: Path) -> bool:
    """Return whether the YOLO files in `directory` have no boxes. An empty file alone cannot tell."""
    rows = (
        line.split()
        for path in directory.glob("[!.]*.txt")
        if path.stem != "classes"
        for line in _read_lines(path)
    )
    return all(len(row) > BOX_VALUE_COUNT for row in rows if row)


def read_yolo_annotations(
    path: Path, rgb: np.ndarray, classes: tuple[SemanticClass, ...] | None, has_polygons: bool
) -> GroundTruth:
    """Read the YOLO file `path` as instance polygons, or without `has_polygons` as crop points."""
    classes, size = classes or YOLO_CLASSES, np.array(rgb.shape[1::-1])
    class_map, plants = np.zeros(rgb.shape[:2], np.uint8), np.zeros(rgb.shape[:2], np.int32)
    points = []
    for number, line in enumerate(_read_lines(path), start=1):
        if not (values := line.split()):
            continue
        try:
            semantic_class = dict(enumerate(classes))[int(values[0])]
            vertices = np.array(values[1:], float).reshape(-1, 2)
            if len(vertices) < 2 or not (np.abs(vertices - 0.5) < 0.6).all():
                raise ValueError
        except (KeyError, ValueError) as error:
            raise DatasetError(
                f"{path}, line {number}, is not a YOLO box or polygon. Write a class from 0 to "
                f"{len(classes) - 1}, then coordinates from 0 to 1. For more classes, set `classes`."
            ) from error
        is_box = len(vertices) == 2
        if semantic_class == SemanticClass.CROP:
            points.append(((vertices[0] if is_box else vertices.mean(0)) * size)[::-1])
        if has_polygons:
            polygon = [np.round(16 * (vertices * size - 0.5)).astype(np.int32)]
            cv2.fillPoly(class_map, polygon, int(semantic_class), shift=4)
            cv2.fillPoly(plants, polygon, number * (semantic_class == SemanticClass.CROP), shift=4)
    if not has_polygons:
        return _make_point_truth(path, rgb, np.reshape(points, (-1, 2)))
    sample = LabeledImage(rgb, class_map, np.zeros_like(plants), plants)
    return GroundTruth(sample, has_instances=False, has_plants_only=True)


def _make_point_truth(path: Path, rgb: np.ndarray, points: np.ndarray) -> GroundTruth:
    if not ((points >= -1) & (points <= np.array(rgb.shape[:2]) + 1)).all():
        raise DatasetError(
            f"{path} has a point outside its image of {rgb.shape[1]}x{rgb.shape[0]} px. "
            "Write x from the left and y from the top, in pixels."
        )
    class_map, no_ids = (
        np.full(rgb.shape[:2], SemanticClass.UNKNOWN, np.uint8),
        np.zeros(rgb.shape[:2], np.int32),
    )
    return GroundTruth(LabeledImage(rgb, class_map, no_ids, no_ids), has_instances=False, points=points)


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise DatasetError(f"{path} is missing. Add it (empty if there are no plants), or remove its image.")
    return path.read_text("utf-8-sig", errors="replace").splitlines()
