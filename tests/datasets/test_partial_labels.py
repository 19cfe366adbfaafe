import numpy as np
import pytest

from fieldpheno.datasets.loaders import list_directory_items
from fieldpheno.datasets.partial_labels import ignore_color_conflicts, label_from_points
from fieldpheno.datasets.samples import LabeledImage, SemanticClass
from fieldpheno.errors import DatasetError
from tests.helpers.datasets import save_image

SOIL, CROP, WEED, VEGETATION, UNKNOWN = SemanticClass


def read_annotated_image(root, label_name, text, image_name="images/a.png"):
    save_image(root / image_name, np.zeros((50, 100, 3), np.uint8))
    (root / label_name).parent.mkdir(parents=True)
    (root / label_name).write_text(text, "utf-8")
    return list_directory_items(root, ("train",))[0].read()


def make_two_squares():
    """Return soil with green squares at the columns 10 to 40 and 70 to 80."""
    class_map = np.zeros((60, 100), np.uint8)
    class_map[10:20, 10:40] = class_map[10:20, 70:80] = CROP
    no_ids = np.zeros(class_map.shape, np.int32)
    return LabeledImage(
        np.array([(130, 100, 80), (60, 140, 50)], np.uint8)[class_map], class_map, no_ids, no_ids
    )


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(None, [SOIL, CROP, WEED, CROP, WEED, UNKNOWN]), (tuple(SemanticClass), [*SemanticClass, UNKNOWN])],
)
def test_label_values_map_to_classes(tmp_path, classes, expected):
    save_image(tmp_path / "images/a.png", np.zeros((1, 6, 3), np.uint8))
    save_image(tmp_path / "semantics/a.png", np.array([[0, 1, 2, 3, 4, 255]], np.uint8))
    assert list_directory_items(tmp_path, (), classes)[0].read().sample.class_map[0].tolist() == expected


@pytest.mark.parametrize(
    ("label_name", "text", "image_name"),
    [
        ("points/a.csv", "\ufeffY, X\r\n10,30\r\n", "images/a.png"),
        ("labels/a.txt", "0 0.3 0.2 0.1 0.1\n\n1 0.9 0.9 0.1 0.1\n", "images/a.png"),
        ("labels/train/a.txt", "0 0.3 0.2 0.1 0.1", "images/train/a.png"),
    ],
)
def test_points_and_crop_boxes_give_plant_positions(tmp_path, label_name, text, image_name):
    assert read_annotated_image(tmp_path, label_name, text, image_name).points.tolist() == [[10, 30]]


def test_empty_file_of_a_box_dataset_has_no_points(tmp_path):
    read_annotated_image(tmp_path, "labels/a.txt", "0 0.3 0.2 0.1 0.1")
    save_image(tmp_path / "images/b.png", np.zeros((50, 100, 3), np.uint8))
    (tmp_path / "labels/b.txt").touch()
    assert list_directory_items(tmp_path, ())[1].read().points.shape == (0, 2)


def test_yolo_polygons_give_classes_and_plants(tmp_path):
    truth = read_annotated_image(tmp_path, "labels/a.txt", "0 .1 .2 .5 .2 .5 .8 .1 .8\n1 .7 .2 .9 .2 .9 .8")
    assert truth.points is None
    assert truth.merge_leaves().has_instances
    assert np.count_nonzero(truth.sample.plants) == pytest.approx(40 * 30, rel=0.07)
    assert truth.sample.class_map[20, [5, 30, 85]].tolist() == [SOIL, CROP, WEED]


@pytest.mark.parametrize(
    ("label_name", "text", "message"),
    [
        ("points/a.csv", "30,10\n40,10", r"a\.csv is not a table of points"),
        ("points/a.csv", "x,y\n300,10", r"a\.csv has a point outside"),
        ("points/b.csv", "", r"a\.csv is missing"),
        ("labels/a.txt", "0 30 10 5 5", r"a\.txt, line 1"),
        ("labels/a.txt", "\n7 .3 .1 .1 .1", r"a\.txt, line 2"),
    ],
)
def test_invalid_annotation_is_named(tmp_path, label_name, text, message):
    with pytest.raises(DatasetError, match=message):
        read_annotated_image(tmp_path, label_name, text)


def test_points_split_their_component_and_leave_other_vegetation_as_weed():
    labeled = label_from_points(make_two_squares(), np.array([(15.0, 15), (15, 35), (45, 50)]))
    assert labeled.plants[15, [10, 24, 25, 39, 75]].tolist() == [1, 1, 2, 2, 0]
    assert labeled.class_map[[15, 15, 45, 45], [24, 75, 50, 5]].tolist() == [CROP, WEED, UNKNOWN, SOIL]


def test_loose_outline_and_unlabeled_plant_are_ignored():
    sample = make_two_squares()
    sample.class_map[:] = SOIL
    sample.class_map[4:26, 4:46] = CROP
    assert ignore_color_conflicts(sample).class_map[15, [5, 20, 55, 75]].tolist() == [
        UNKNOWN,
        CROP,
        SOIL,
        UNKNOWN,
    ]
