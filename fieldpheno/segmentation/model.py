"""The model directory: PyTorch weights, ONNX graphs, and the model spec (model.json)."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from fieldpheno.common.strings import suggest_name
from fieldpheno.errors import ModelError

FORMAT_VERSION = 2
"""Version 2 added `checksums`."""
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "models"
MODEL_SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
COARSE_FILE = "survey.onnx"
FINE_FILE = "detail.onnx"
_BINARY_FILES = (WEIGHTS_FILE, COARSE_FILE, FINE_FILE)
MODEL_FILES = (*_BINARY_FILES, MODEL_SPEC_FILE)

_JSON_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "an integer without quotes"),
    float: ((int, float), "a number with a decimal point and without quotes"),
    str: ((str,), "text in quotes"),
}
"""For each field type, the Python types of its valid JSON values, and their description."""


def _check_range(owner: object, names: str, minimum: float, maximum: float = math.inf) -> None:
    """Raise `ValueError` if an attribute in the space-separated `names` is set and out of range."""
    for name in names.split():
        value = getattr(owner, name)
        if value is not None and not minimum <= value <= maximum:
            limits = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
            raise ValueError(f"{name} is {value}, but must be {limits}")


@dataclass(frozen=True)
class Thresholds:
    """Clustering thresholds. The field names are keys of model.json."""

    leaf_seed: float = 0.7
    plant_seed: float = 0.7
    min_leaf_px: int = 12
    min_plant_px: int = 32
    max_weediness: float = 0.4
    stand_weight: float = 1.0
    """Weight of the stand evidence (size and position among neighbors) in crop/weed classification."""
    min_area_fraction: float = 0.0
    """Of the typical crop plant's area. A smaller plant is a weed, unless its whole row is that small."""
    max_jump_px: float = 3.0
    """Two components are merged into one leaf if the votes along their border differ by less."""
    min_pull: float = 0.15
    """They are also merged if the smaller one's votes cover this fraction of the offset to the larger."""
    adoption: float = 1.4
    """Fallback distance: a leaf that votes within this multiple of a plant's region seeds no new plant."""
    adopt_leftovers: bool = True
    """Assign unclaimed pixels to the adjacent leaf, and unclaimed leaves to the plant they vote for."""

    def __post_init__(self) -> None:
        _check_range(self, "leaf_seed plant_seed max_weediness min_area_fraction", 0, 1)
        _check_range(self, "min_leaf_px min_plant_px stand_weight max_jump_px min_pull adoption", 0)

    @property
    def classification(self) -> tuple[float, float, float]:
        """The arguments of `stand.classification.classify_candidates` that follow the candidates."""
        return self.max_weediness, self.stand_weight, self.min_area_fraction


@dataclass(frozen=True)
class ModelSpec:
    """The contents of model.json. The field names are its keys."""

    crop: str = "sugar beet"
    architecture: str = "twoscale"
    finest_gsd_mm: float = 1.0
    """Finer imagery is downsampled to this ground sample distance."""
    coarsest_gsd_mm: float = 4.0
    enlarge_to_mm: float | None = None
    """Coarser imagery is upsampled to this, because a plant must span several cells to be separable."""
    min_plant_width_px: float | None = None
    max_plant_width_px: float | None = None
    """If both are set, a mosaic is resampled so that its typical plant's width lies between them."""
    has_leaves: bool = True
    """Without leaves, each plant is clustered as a single leaf."""
    reach_px: int = 320
    """Maximum distance of a pixel from the center of its plant."""
    sight_px: int = 19
    """Radius of the receptive field of the fine pass."""
    full_covariance: bool = True
    offsets: bool = True
    thresholds: Thresholds = field(default_factory=Thresholds)

    def __post_init__(self) -> None:
        _check_range(self, "finest_gsd_mm coarsest_gsd_mm enlarge_to_mm", 0.01, 10_000)
        _check_range(self, "reach_px min_plant_width_px max_plant_width_px", 2, 10_000)
        _check_range(self, "sight_px", 0)

    def save(self, directory: Path) -> None:
        write_model_json(asdict(self), directory)


@dataclass(frozen=True)
class Model:
    directory: Path
    model_spec: ModelSpec

    @property
    def name(self) -> str:
        return self.directory.name

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of all files that determine the model's results."""
        digest = hashlib.sha256()
        for name in MODEL_FILES:
            digest.update((self.directory / name).read_bytes())
        return digest.hexdigest()


def find_model(name_or_path: str | Path) -> Model:
    """Return the shipped model named `name_or_path`, or else the model in that directory."""
    shipped_names = sorted(path.parent.name for path in SHIPPED_DIRECTORY.glob(f"*/{MODEL_SPEC_FILE}"))
    directory = Path(name_or_path).resolve()
    if name_or_path in shipped_names or (
        str(name_or_path).lower() in shipped_names and not directory.exists()
    ):
        directory = SHIPPED_DIRECTORY / str(name_or_path).lower()
    for name in MODEL_FILES:
        if not (directory / name).is_file():
            raise ModelError(
                f"{name_or_path} is not a model: there is no {directory / name}. "
                f"Specify a directory that `fieldpheno train` wrote, or one of: {', '.join(shipped_names)}."
            )
    return Model(directory, read_model_json(directory, ModelSpec))


def write_model_json(content: dict[str, Any], directory: Path) -> None:
    """Write the model.json in `directory`: `content`, and the checksums of the files that are there now."""
    content = {"format_version": FORMAT_VERSION} | content | {"checksums": _compute_checksums(directory)}
    (directory / MODEL_SPEC_FILE).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_model_json[Spec](directory: Path, spec_class: type[Spec]) -> Spec:
    """Return the model.json in `directory` as the dataclass `spec_class`, after verifying its checksums."""
    path = directory / MODEL_SPEC_FILE
    try:
        content = _parse_value(json.loads(path.read_bytes()), dict, "its content")
        if _parse_value(content.pop("format_version", None), int, "format_version") > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a later release. Upgrade fieldpheno to use it.")
        expected_checksums = _parse_value(content.pop("checksums", {}), dict, "checksums")
        spec = _parse_value(content, spec_class, "its content")
    except (ValueError, RecursionError) as error:
        raise ModelError(
            f"{path} is invalid: {error}. Correct it, or copy or train the model again."
        ) from error
    actual_checksums = _compute_checksums(directory)
    for name, expected_checksum in expected_checksums.items():
        if actual_checksums.get(name) != expected_checksum:
            raise ModelError(
                f"{directory / name} is damaged: it does not match its checksum in {MODEL_SPEC_FILE}. "
                "Copy or train the model again."
            )
    return spec


def _compute_checksums(directory: Path) -> dict[str, str]:
    paths = (directory / name for name in _BINARY_FILES)
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}


def _parse_value(value: Any, type_hint: Any, key: str) -> Any:
    """Return the JSON `value` as an instance of `type_hint`, or raise a `ValueError` that names `key`.

    pydantic is not used, because a bare GPU host lacks it.
    """
    arguments = get_args(type_hint)
    if type(None) in arguments:
        return None if value is None else _parse_value(value, arguments[0], key)
    if get_origin(type_hint) is Literal:
        is_valid, description = value in arguments, f"one of {', '.join(arguments)}"
    else:
        valid_types, description = _JSON_TYPES.get(type_hint, ((dict,), "a JSON object"))
        is_valid = type(value) in valid_types
    if not is_valid:
        raise ValueError(f"{key} is {json.dumps(value)[:40]}, but must be {description}")
    if not (isinstance(type_hint, type) and is_dataclass(type_hint)):
        return value
    field_types = get_type_hints(type_hint)
    for name in value:
        if name not in field_types:
            raise ValueError(f"there is no key {name} ({suggest_name(name, field_types).rstrip('.')})")
    return type_hint(**{name: _parse_value(item, field_types[name], name) for name, item in value.items()})
