import h5py
import numpy as np
import pytest

from fieldpheno.ears.clouds.labels import LabelFields
from fieldpheno.ears.clouds.writer import write_ply
from fieldpheno.ears.dataset import read_plants
from fieldpheno.errors import CloudError, DatasetError


def test_hdf5_yields_multiple_plants_with_ears_separated_by_gaps(tmp_path):
    rng = np.random.default_rng(0)
    base_points = np.repeat([[0, 0, 0], [0.2, 0, 0], [0, 0.2, 0], [0.2, 0.2, 0]], 512, axis=0)
    points = base_points + rng.random((2, 2048, 3)) * (0.02, 0.02, 1)
    is_ear = (points[..., 2] > 0.85) & (np.arange(2048) < [[1536], [0]])
    with h5py.File(tmp_path / "train0.h5", "w") as file:
        file.update(data=points, pid=is_ear.astype(np.uint8), label=np.zeros((2, 1)))
    (tmp_path / "train_hdf5_file_list.txt").write_text("train0.h5\n")
    plants = list(read_plants([tmp_path], LabelFields(), "z"))
    assert [plant.ear_ids.max() for plant in plants] == [3, 0]
    np.testing.assert_array_equal(plants[0].ear_ids > 0, is_ear[0])


def test_hdf5_without_labels_is_rejected(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.zeros((1, 9, 3))
    with pytest.raises(CloudError, match="pid"):
        list(read_plants([tmp_path], LabelFields(), "z"))


def test_ambiguous_classes_require_an_explicit_ear_label(tmp_path, wheat):
    points, ear_ids = wheat
    classes = np.where(ear_ids > 0, 0, 1 + np.arange(len(points)) % 2)
    write_ply(tmp_path / "a.ply", points, {"scalar_Class": classes, "organ": 5 * ear_ids})
    with pytest.raises(DatasetError, match=r"contains 0, 1, 2.*--ear-label"):
        list(read_plants([tmp_path], LabelFields(), "z"))
    with pytest.raises(DatasetError, match="no field part; it has scalar_Class, organ"):
        list(read_plants([tmp_path], LabelFields("part"), "z"))
    (plant,) = read_plants([tmp_path], LabelFields(ear=0, instances="Organ"), "z")
    np.testing.assert_array_equal(plant.ear_ids, ear_ids)
