import numpy as np
import pytest

from fieldpheno.datasets.loaders import list_directory_items
from fieldpheno.datasets.samples import SemanticClass
from fieldpheno.errors import DatasetError
from fieldpheno.evaluation.overlaps import Overlaps, compute_panoptic_quality
from tests.helpers.datasets import make_sample, save_image, write_cvppp, write_phenobench, write_weyler


def assert_same_instances(actual_ids, expected_ids):
    """Assert that two label images are equal up to a renumbering of the positive ids."""
    assert np.array_equal(actual_ids > 0, expected_ids > 0)
    assert compute_panoptic_quality([Overlaps.from_labels(expected_ids, actual_ids)]) == 1


@pytest.mark.parametrize(
    ("write_dataset", "gsd_mm", "has_weeds", "is_single_plant"),
    [
        (write_phenobench, 1.0, True, False),
        (write_cvppp, None, False, True),
        (write_weyler, 1.0, False, False),
    ],
)
def test_layout_round_trips_pixels_and_labels(tmp_path, write_dataset, gsd_mm, has_weeds, is_single_plant):
    (item,) = list_directory_items(write_dataset(tmp_path, "train", [1]), ("train",))
    truth, expected = item.read(), make_sample(1)
    is_crop = expected.class_map == SemanticClass.CROP
    assert len(np.unique(expected.plants[is_crop])) > 1
    assert (expected.class_map == SemanticClass.WEED).any()
    assert (item.name, item.gsd_mm, item.is_single_plant) == ("1", gsd_mm, is_single_plant)
    assert truth.has_weeds == has_weeds
    assert np.array_equal(truth.sample.rgb, expected.rgb)
    assert np.array_equal(truth.sample.class_map, expected.class_map * (is_crop | has_weeds))
    assert_same_instances(truth.sample.leaves, expected.leaves * is_crop)
    assert_same_instances(truth.sample.plants, is_crop * (1 if is_single_plant else expected.plants))


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), r"plant_instances.1\.png is missing"),
        (lambda path: path.write_bytes(b""), r"plant_instances.1\.png is not a readable"),
        (lambda path: save_image(path, np.zeros((9, 9), np.uint16)), r"plant_instances.1\.png is 9x9"),
        (
            lambda path: save_image(path, np.zeros((192, 352), np.uint16)),
            r"1\.png has a leaf without a plant",
        ),
    ],
)
def test_invalid_label_file_is_named_in_the_error(tmp_path, corrupt_file, message):
    corrupt_file(write_phenobench(tmp_path, "train", [1]) / "train" / "plant_instances" / "1.png")
    with pytest.raises(DatasetError, match=message):
        list_directory_items(tmp_path, ("train",))[0].read()


def test_unknown_layout_error_lists_the_supported_layouts(tmp_path):
    with pytest.raises(DatasetError, match="PhenoBench"):
        list_directory_items(tmp_path, ("train",))
