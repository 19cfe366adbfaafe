import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from fieldpheno.common import device, extras
from fieldpheno.errors import DeviceError
from tests.helpers.mosaics import save_raster
from tests.helpers.runs import render_beets

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OPTIONAL_MODULES = ["torch", "safetensors", "onnx", "onnxscript", "h5py", "laspy", "pypcd4"]
GPU_HOST_IMPORTS = "import fieldpheno.training.fit, fieldpheno.segmentation.onnx_backend, workflows.check_gpu"


def run_script(script, *arguments, cwd=ROOT, without=()):
    """Run `script` in a new interpreter in which the modules `without` cannot be imported."""
    prelude = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
    command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, check=False, capture_output=True, text=True)


def normalize_distribution(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_wheel_contains_every_package_file(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    packed = set(zipfile.ZipFile(wheel).namelist())
    files = (path for path in (ROOT / "fieldpheno").rglob("*") if path.is_file())
    assert {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts} <= packed


def test_every_imported_library_is_declared():
    imported = set()
    for path in (ROOT / "fieldpheno").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    optional = PROJECT["optional-dependencies"]
    requirements = [*PROJECT["dependencies"], *optional["gpu"], *optional["train"], *optional["ears"]]
    declared = {*map(normalize_distribution, requirements), "distributed"}  # An extra of dask.
    distributions = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"fieldpheno", "_typeshed"}
    assert {normalize_distribution(distributions[name][0]) for name in libraries} <= declared


def test_cpu_run_and_report_need_no_extra_and_import_no_training_code(tmp_path):
    script = "import fieldpheno; fieldpheno.report(fieldpheno.run(sys.argv[1]))\n"
    script += "print(*(name for name, module in sys.modules.items() if module))"
    ortho = save_raster(tmp_path / "field.tif", render_beets())
    process = run_script(script, ortho, cwd=tmp_path, without=OPTIONAL_MODULES)
    modules = set(process.stdout.split())
    assert "onnxruntime" in modules, process.stderr
    assert not modules & {"distributed", "fieldpheno.training", "fieldpheno.simulation"}


def test_run_with_a_full_jit_cache_imports_no_linear_algebra_from_scipy(tmp_path):
    script = "import fieldpheno; fieldpheno.run(sys.argv[1], overwrite=True); print(*sys.modules)"
    ortho = save_raster(tmp_path / "field.tif", render_beets())
    run_script(script, ortho)
    modules = run_script(script, ortho).stdout.split()
    assert "numba" in modules
    assert "scipy.linalg" not in modules


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [(["train", "config.yaml", "-o", "model"], "train"), (["ears", "segment", "a.ply", "-o", "out"], "ears")],
)
def test_command_without_its_extra_prints_the_install_command(tmp_path, arguments, extra):
    script = "from fieldpheno.cli.main import main; main()"
    process = run_script(script, *arguments, cwd=tmp_path, without=OPTIONAL_MODULES)
    assert process.returncode == 1
    assert f'-m pip install "fieldpheno[{extra}]"' in process.stderr
    assert "Traceback" not in process.stderr


def test_gpu_without_torch_prints_the_install_command(monkeypatch, caplog):
    monkeypatch.setattr(device, "count_gpus", lambda: 1)
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert device.choose_device("auto") == "cpu"
    assert 'pip install "fieldpheno[gpu]"' in caplog.text
    with pytest.raises(DeviceError, match=r"fieldpheno\[gpu\]"):
        device.choose_device("cuda")


def test_gpu_host_modules_need_no_gis_library_and_parse_on_python_3_12():
    script = GPU_HOST_IMPORTS + "\nprefixes = 'fieldpheno', 'workflows.'\n"
    script += (
        "print(*(m.__file__ for name, m in sys.modules.items() if name.startswith(prefixes)), sep='\\n')"
    )
    absent = ["rasterio", "shapely", "pyproj", "pyogrio", "geopandas", "affine", "dask", "pydantic"]
    process = run_script(script, without=absent)
    assert process.returncode == 0, process.stderr
    # For that target, ruff reports newer syntax, and annotations that need deferred evaluation.
    ruff = shutil.which("ruff", path=Path(sys.executable).parent)
    options = ["--isolated", "--target-version", "py312", "--select", "F821"]
    lint = subprocess.run(
        [ruff, "check", *options, *process.stdout.splitlines()], capture_output=True, text=True
    )
    assert lint.returncode == 0, lint.stdout
