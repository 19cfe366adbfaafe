import shutil
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pytest

import fieldpheno
from fieldpheno.datasets.corrections import list_corrected_items
from fieldpheno.datasets.samples import SemanticClass
from fieldpheno.errors import DatasetError
from fieldpheno.segmentation.model import ModelSpec


@pytest.fixture(scope="module")
def truth_path(tmp_path_factory):
    return fieldpheno.simulate(tmp_path_factory.mktemp("field") / "field.tif", width=1.2, height=0.8)


@pytest.fixture
def result_path(truth_path, tmp_path):
    return shutil.copytree(truth_path.parent, tmp_path / "field") / truth_path.name


def edit_layer(path, layer, transform):
    transform(geopandas.read_file(path, layer=layer)).to_file(path, layer=layer)


def read_samples(path):
    return [item.read().sample for item in list_corrected_items(path, ModelSpec())]


def test_rasterized_crop_area_matches_polygon_area(truth_path):
    crop_px = sum((sample.class_map == SemanticClass.CROP).sum() for sample in read_samples(truth_path))
    assert crop_px / 100 == pytest.approx(
        geopandas.read_file(truth_path, layer="plants")["area_cm2"].sum(), rel=0.01
    )


def test_only_checked_area_is_labeled(result_path):
    edit_layer(result_path, "checked", lambda layer: layer.set_geometry(layer.scale(0.5, 0.5)))
    (sample,) = read_samples(result_path)
    assert (sample.class_map != SemanticClass.UNKNOWN).sum() == 600 * 400
    assert not sample.leaves[sample.class_map == SemanticClass.UNKNOWN].any()


def test_leaves_without_plant_id_are_assigned_by_overlap(truth_path, result_path):
    edit_layer(result_path, "leaves", lambda layer: layer.assign(plant_id=float("nan")))
    for edited, original in zip(read_samples(result_path), read_samples(truth_path), strict=True):
        assert (edited.plants == original.plants).all()


@pytest.mark.parametrize(
    ("deletion", "message"),
    [
        ("checked", "no checked area"),
        ("plants WHERE plant_id = 1", "a leaf without a plant at 500"),
        ("leaves WHERE plant_id = 1", "a plant without leaves at 500"),
    ],
)
def test_inconsistent_corrections_are_rejected_with_their_location(result_path, deletion, message):
    with closing(sqlite3.connect(result_path)) as database:
        database.executescript(f"DELETE FROM {deletion}")
    with pytest.raises(DatasetError, match=message):
        read_samples(result_path)


def test_rerun_preserves_corrections(result_path):
    path = fieldpheno.run(result_path.with_name("field.tif"))
    fieldpheno.run(result_path.with_name("field.tif"), overwrite=True)
    assert not list(result_path.parent.glob("*corrected*"))
    geopandas.read_file(result_path, layer="checked").to_file(path, layer="checked")
    fieldpheno.run(result_path.with_name("field.tif"), overwrite=True)
    preserved = geopandas.read_file(result_path.with_name("field-corrected.gpkg"), layer="checked")
    assert preserved.geometry.equals(geopandas.read_file(result_path, layer="checked").geometry)
    assert geopandas.read_file(path, layer="checked").empty


def test_canopy_is_crop_without_instances(result_path):
    checked = geopandas.read_file(result_path, layer="checked")
    checked.set_geometry(checked.scale(0.5, 1)).to_file(result_path, layer="canopy")
    samples = read_samples(result_path)
    class_map, plants = (
        np.hstack([getattr(sample, name) for sample in samples]) for name in ("class_map", "plants")
    )
    assert (class_map[:, 300:900] == SemanticClass.CROP).all()
    assert (plants[:, 300:900] > 0).mean() < 0.1
