import shutil
from dataclasses import replace

import pytest

from fieldpheno.errors import ConfigError
from fieldpheno.output.geopackage import write_geopackage
from fieldpheno.output.run_info import RunInfo
from fieldpheno.pipeline.model_selection import is_beet
from fieldpheno.segmentation.model import find_model
from fieldpheno.training.config import TrainingConfig
from fieldpheno.training.provenance import fill_in_provenance


def write_result(directory, model, crop):
    return write_geopackage(directory / "ortho.gpkg", {}, None, RunInfo(model=find_model(model), crop=crop))


def test_initial_model_and_crop_come_from_the_result_unless_specified(tmp_path):
    config = TrainingConfig(write_result(tmp_path, "rows", "maize"))
    assert fill_in_provenance(config) == replace(config, start_from="rows", crop="maize")
    explicit = replace(config, start_from="beet", crop="sugar beet")
    assert fill_in_provenance(explicit) == explicit


def test_custom_model_is_located_beside_the_result_or_requested(tmp_path):
    model_directory = shutil.copytree(find_model("rows").directory, tmp_path / "custom")
    config = TrainingConfig(write_result(tmp_path, model_directory, "maize"))
    assert fill_in_provenance(config).start_from == str(model_directory)
    shutil.rmtree(model_directory)
    with pytest.raises(ConfigError, match=r"the model custom.*--from"):
        fill_in_provenance(config)


@pytest.mark.parametrize("start_from", ["beet", None])
def test_dataset_of_an_unnamed_crop_gives_no_beet_model(tmp_path, start_from):
    assert not is_beet(fill_in_provenance(TrainingConfig(tmp_path, start_from=start_from)).crop)
