import geopandas
import numpy as np
import pytest
import rasterio

import fieldpheno
from fieldpheno.errors import OutputError
from fieldpheno.geometry.box import Size
from fieldpheno.simulation import orthomosaic


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    path = tmp_path_factory.mktemp("field") / "field.tif"
    return path, fieldpheno.simulate(path, width=2.4, height=1.6, seed=5)


def test_run_counts_and_areas_match_ground_truth(field):
    path, truth_path = field
    result = fieldpheno.run(path)
    for layer, tolerance in (("plants", 0.05), ("leaves", 0.1)):
        expected, predicted = (
            geopandas.read_file(source, layer=layer, where="area_cm2 > 1") for source in (truth_path, result)
        )
        assert len(expected) > 30
        assert len(predicted) == pytest.approx(len(expected), rel=tolerance)
        assert predicted["area_cm2"].sum() == pytest.approx(expected["area_cm2"].sum(), rel=0.03)


def test_field_is_independent_of_block_size(field, tmp_path, monkeypatch):
    monkeypatch.setattr(orthomosaic, "BLOCK_SIZE", Size(1280, 768))
    truth_path = fieldpheno.simulate(tmp_path / "small_blocks.tif", width=2.4, height=1.6, seed=5)
    with rasterio.open(field[0]) as first, rasterio.open(tmp_path / "small_blocks.tif") as second:
        assert np.abs(first.read().astype(int) - second.read()).mean() < 0.5
    first, second = (geopandas.read_file(source, layer="plants") for source in (field[1], truth_path))
    assert list(first["area_cm2"]) == pytest.approx(list(second["area_cm2"]), rel=0.01)


def test_existing_mosaic_is_not_overwritten(field):
    original_bytes = field[0].read_bytes()
    with pytest.raises(fieldpheno.FieldphenoError, match="--overwrite"):
        fieldpheno.simulate(field[0])
    assert field[0].read_bytes() == original_bytes


def test_existing_ground_truth_is_not_overwritten(tmp_path):
    (tmp_path / "field.truth.gpkg").write_text("edited")
    with pytest.raises(fieldpheno.FieldphenoError, match=r"truth\.gpkg exists"):
        fieldpheno.simulate(tmp_path / "field.tif")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["edited"]


def test_output_without_tiff_extension_is_rejected(tmp_path):
    with pytest.raises(fieldpheno.FieldphenoError, match=r"ends in \.tif"):
        fieldpheno.simulate(tmp_path / "field.png")


def test_out_of_range_width_is_rejected(tmp_path):
    with pytest.raises(fieldpheno.FieldphenoError, match="--width"):
        fieldpheno.simulate(tmp_path / "huge.tif", width=1e9)


@pytest.mark.parametrize("max_file_bytes", [1000, 200_000])
def test_write_failure_names_the_file_and_leaves_nothing(tmp_path, max_file_bytes):
    resource = pytest.importorskip("resource")
    fieldpheno.simulate(tmp_path / "compiled/field.tif", width=0.1, height=0.1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        with pytest.raises(OutputError, match=r"field\.tif could not be written. Free some disk space"):
            fieldpheno.simulate(tmp_path / "full/field.tif", width=0.4, height=0.4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "full").iterdir())
