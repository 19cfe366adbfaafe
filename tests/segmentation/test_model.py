import json
import shutil
import subprocess
import sys

import pytest

from fieldpheno.errors import ModelError
from fieldpheno.segmentation.erfnet import Erfnet
from fieldpheno.segmentation.model import COARSE_FILE, FINE_FILE, MODEL_SPEC_FILE, WEIGHTS_FILE, find_model
from fieldpheno.segmentation.segmenter import load_segmenter
from fieldpheno.tiling.tiles import Tiling


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(find_model("beet").directory, tmp_path / "copy")


@pytest.mark.parametrize("name", ["beet", "rows"])
def test_shipped_model_is_small_and_contains_no_local_path(name):
    content = b"".join(path.read_bytes() for path in find_model(name).directory.iterdir())
    assert len(content) < 10e6
    assert b"site-packages" not in content


def test_unknown_model_error_lists_shipped_models():
    with pytest.raises(ModelError, match="one of: beet, rows"):
        find_model("maize")


def test_newer_format_version_is_rejected(model_directory):
    (model_directory / MODEL_SPEC_FILE).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ModelError, match="Upgrade"):
        find_model(model_directory)


def update_model_json(directory, **changes):
    path = directory / MODEL_SPEC_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", [WEIGHTS_FILE, COARSE_FILE, FINE_FILE])
def test_file_with_a_zeroed_range_is_rejected(model_directory, name):
    with (model_directory / name).open("r+b") as file:
        file.seek((model_directory / name).stat().st_size // 2)
        file.write(bytes(4096))
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        find_model(model_directory)


def test_model_json_may_be_edited(model_directory):
    update_model_json(model_directory, finest_gsd_mm=2, enlarge_to_mm=None, thresholds={"leaf_seed": 0.6})
    model_spec = find_model(model_directory).model_spec
    assert (model_spec.finest_gsd_mm, model_spec.thresholds.leaf_seed) == (2, 0.6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reach_px": "320"}, 'reach_px is "320", but must be an integer'),
        ({"reach_px": 0}, "reach_px is 0, but must be from 2"),
        ({"finest_gsd_mm": None}, "finest_gsd_mm is null"),
        ({"finest_gsd_mm": float("nan")}, "finest_gsd_mm is nan"),
        ({"has_leaves": "false"}, "must be true or false"),
        ({"thresholds": {"leaf_seed": "0,7"}}, 'leaf_seed is "0,7"'),
        ({"thresholds": {"leaf_seed": 70}}, "from 0 to 1"),
        ({"thresholds": []}, "thresholds is []"),
        ({"format_version": "1"}, "format_version is"),
        ({"reach": 1}, "Did you mean reach_px?"),
    ],
)
def test_invalid_value_is_named_in_error(model_directory, changes, message):
    update_model_json(model_directory, **changes)
    with pytest.raises(ModelError, match=r"model\.json is invalid") as error_info:
        find_model(model_directory)
    assert message in str(error_info.value)


@pytest.mark.parametrize("text", ["null", "[]", "", '{"format_version": 1,'])
def test_model_json_without_an_object_is_rejected(model_directory, text):
    (model_directory / MODEL_SPEC_FILE).write_text(text)
    with pytest.raises(ModelError, match=r"model\.json is invalid"):
        find_model(model_directory)


def test_shipped_model_name_ignores_letter_case():
    assert find_model("Beet") == find_model("beet")


def test_corrupt_onnx_file_without_a_checksum_is_named_in_error(model_directory):
    update_model_json(model_directory, checksums={})
    (model_directory / FINE_FILE).write_bytes(b"truncated")
    with pytest.raises(ModelError, match=FINE_FILE):
        load_segmenter(find_model(model_directory), "cpu", Tiling())


def test_erfnet_parameter_count_matches_paper():
    encoder_head_parameter_count = 128 * 12 + 12
    assert (
        sum(weights.numel() for weights in Erfnet().parameters()) == 2_254_196 - encoder_head_parameter_count
    )


def test_segmentation_and_training_import_without_gis_libraries_dask_or_pydantic():
    script = (
        "import sys;"
        "sys.modules.update(dict.fromkeys('rasterio shapely pyproj pyogrio dask pydantic'.split()));"
        "import fieldpheno.training.fit"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
