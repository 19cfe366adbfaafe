"""The settings of a run, from command-line options, keyword arguments or a YAML file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict

import pandas as pd
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_serializer,
    field_validator,
)

from fieldpheno.common.config import format_validation_error, read_config
from fieldpheno.common.files import compute_fingerprint
from fieldpheno.common.strings import suggest_name
from fieldpheno.errors import ConfigError
from fieldpheno.geometry.box import Size
from fieldpheno.plots.buffer import parse_buffer
from fieldpheno.plots.schema import INDEX_SUFFIXES, RESERVED_COLUMNS
from fieldpheno.segmentation.segmenter import Tiling
from fieldpheno.traits.indices import parse_expression

if TYPE_CHECKING:
    from fieldpheno.plots.layout import PlotLayer

AUTO_CROP = "auto"
_OPTION_DEPENDENCIES = {
    **dict.fromkeys(["plot_id", "plot_buffer", "field_book", "seeds_per_plot", "index", "genotype"], "plots"),
    "replicate": "genotype",
    "dtm": "dsm",
    "dsm_unit": "dsm",
}


def _parse_band_names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [name.strip() for name in re.split("[,;]" if re.search("[,;]", value) else r"\s+", value)]


def _list_index_columns(names: Iterable[str]) -> set[str]:
    return {name.lower() + suffix for name in names for suffix in INDEX_SUFFIXES}


Bands = Annotated[tuple[str, ...], BeforeValidator(_parse_band_names)]
Gsd = Annotated[float, Field(ge=0.01)]


class RunOptions(TypedDict, total=False):
    """The fields of `Settings` as keyword arguments. None selects the config file's value or the default."""

    crop: str | None
    model: str | Path | None
    bands: str | Sequence[str] | None
    gsd: float | None
    plots: str | Path | pd.DataFrame | None
    plot_id: str | None
    plot_buffer: float | tuple[float, float] | str | None
    field_book: str | Path | pd.DataFrame | None
    plant_spacing: float | None
    seeds_per_plot: int | str | None
    index: Mapping[str, str] | Sequence[str] | str | None
    genotype: str | None
    replicate: str | None
    dsm: str | Path | None
    dtm: str | Path | None
    dsm_unit: Literal["m", "cm", "mm", "ft"] | None
    tile_size: str | int | tuple[int, int] | None
    overlap: int | None
    workers: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    scheduler: str | None


class Settings(BaseModel):
    """The validated options of a run. The field names are the keys of the YAML file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    crop: str = AUTO_CROP
    """Any name. `auto` decides from a sample of the mosaic whether it is sugar beet."""
    model: str | Path | None = None
    """The name of a bundled model, or a model directory. None selects a model by crop and resolution."""
    bands: Bands | None = None
    gsd: Gsd | None = None
    """Ground sample distance in millimeters per pixel, for a file without a scale."""
    plots: Path | pd.DataFrame | None = None
    plot_id: str | None = None
    plot_buffer: float | tuple[float, float] = 0
    """Inward buffer distance in meters, or one each along and across the plot."""
    field_book: Path | pd.DataFrame | None = None
    plant_spacing: Annotated[float, Field(ge=1, le=2000)] | None = None
    """The sown distance between plants in a row, in centimeters. None estimates it."""
    seeds_per_plot: int | str | None = None
    """A count, or the name of a column with one for each plot."""
    index: dict[str, str] = {}
    """The user's vegetation indices, as validated expressions by name."""
    genotype: str | None = None
    replicate: str | None = None
    dsm: Path | None = None
    dtm: Path | None = None
    dsm_unit: Literal["m", "cm", "mm", "ft"] | None = None
    tile_size: Size = Tiling().size
    overlap: int = Tiling().overlap
    workers: PositiveInt | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    scheduler: str | None = None

    @field_validator("tile_size", mode="before")
    @classmethod
    def _parse_tile_size(cls, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        if not (match := re.fullmatch(r"(\d+)(?:\s*[xX×*,]\s*(\d+))?", str(value).strip())):
            raise ValueError("Specify a width and a height in pixels, as in 1024x512")
        return match[1], match[2] or match[1]

    @field_validator("plot_buffer", mode="before")
    @classmethod
    def _parse_plot_buffer(cls, value: Any) -> Any:
        return parse_buffer(value)

    @field_validator("seeds_per_plot")
    @classmethod
    def _parse_seed_count(cls, value: int | str | None) -> int | str | None:
        if isinstance(value, str) and re.fullmatch(r"[-+]?\d+", value.strip()):
            value = int(value)
        if isinstance(value, int) and value < 1:
            raise ValueError("Specify a count above 0, or the name of a column")
        return value

    @field_validator("index", mode="before")
    @classmethod
    def _parse_indices(cls, value: Any) -> dict[str, str]:
        items = [f"{name}={text}" for name, text in value.items()] if isinstance(value, Mapping) else value
        indices: dict[str, str] = {}
        for item in [items] if isinstance(items, str) else items or ():
            if not (match := re.fullmatch(r"\s*([A-Za-z]\w{0,39})\s*=(.+)", str(item), re.ASCII | re.DOTALL)):
                raise ValueError("Write NAME=EXPRESSION, with a name of letters, digits and underscores")
            name, existing_columns = match[1], {*RESERVED_COLUMNS, *_list_index_columns(indices)}
            if existing_columns & _list_index_columns([name]):
                raise ValueError(f"There already is an index or a trait named {name}. Choose another name")
            indices[name] = parse_expression(name, match[2])
        return indices

    @field_serializer("plots", "field_book", when_used="json")
    def _serialize_table(self, value: Path | pd.DataFrame | None) -> str | None:
        if isinstance(value, pd.DataFrame):
            table = value.to_wkb(hex=True) if hasattr(value, "to_wkb") else value  # WKT is much slower.
            return f"table {compute_fingerprint([table.to_csv(), getattr(value, 'crs', None)])[:16]}"
        return None if value is None else str(value)

    @classmethod
    def merge_options(cls, config: str | Path | None, options: Mapping[str, Any]) -> Self:
        """Return the settings of the YAML file `config`, overridden by the `options` that are not None."""
        for name in options:
            if name not in cls.model_fields:
                raise ConfigError(f"There is no option {name}. {suggest_name(name, cls.model_fields)}")
        declared = read_config(config, cls).model_dump(exclude_unset=True) if config else {}
        explicit = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(**declared | explicit)
        except ValidationError as error:
            raise ConfigError(f"The option {format_validation_error(error)}") from error

    def check_dependent_options(self) -> None:
        """Raise `ConfigError` if an option is set without the option that it depends on."""
        for name, dependency in _OPTION_DEPENDENCIES.items():
            if self._is_set(name) and not self._is_set(dependency):
                flag = f"--{name.replace('_', '-')}"
                raise ConfigError(f"{flag} requires --{dependency}. Add --{dependency}, or omit {flag}.")

    def read_plots(self) -> PlotLayer | None:
        """Read the plots and join the field book, or return None if there are no plots."""
        if self.plots is None:
            return None
        from fieldpheno.plots.layout import (
            read_plot_layer,  # It imports GeoPandas, which a plain run does not.
        )

        return read_plot_layer(self.plots, self.plot_id, self.field_book)

    def _is_set(self, name: str) -> bool:
        return isinstance(value := getattr(self, name), pd.DataFrame) or bool(value)

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.tile_size, self.overlap)

    @property
    def result_settings(self) -> dict[str, Any]:
        """The settings that affect the result, as JSON values."""
        return self.model_dump(mode="json", exclude={"workers", "scheduler"})

    @property
    def files(self) -> list[Path]:
        """The input files in the settings, including the sidecar files of shapefiles."""
        paths = [value for _, value in self if isinstance(value, Path) and value.is_file()]
        shapefiles = [path for path in paths if path.suffix.lower() == ".shp"]
        sidecars = [path.with_suffix(suffix) for path in shapefiles for suffix in (".dbf", ".shx", ".prj")]
        return paths + [sidecar for sidecar in sidecars if sidecar.exists()]
