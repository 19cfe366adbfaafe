from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, PositiveFloat

from fieldpheno.common.config import read_config
from fieldpheno.errors import ConfigError


@dataclass
class FlightConfig:
    ortho: Path
    day: int = 0


class TrialConfig(BaseModel):
    plot_id: str = "id"
    plot_buffer: PositiveFloat | None = None
    device: Literal["cpu", "cuda"] = "cuda"
    flights: list[FlightConfig] = []


def read_yaml_text(directory, text, encoding="utf-8"):
    (directory / "trial.yaml").write_text(text, encoding)
    return read_config(directory / "trial.yaml", TrialConfig)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_key_variants_and_decimal_commas_are_accepted(tmp_path, encoding):
    text = "Plot ID: no\r\nplot-buffer: 0,25\n\nDEVICE: CPU\nFlights:\n- Ortho: Mai\\ä.tif\r\n  day: 010"
    assert read_yaml_text(tmp_path, text, encoding) == TrialConfig(
        plot_id="no", plot_buffer=0.25, device="cpu", flights=[FlightConfig(tmp_path / "Mai" / "ä.tif", 10)]
    )


def test_no_break_spaces_in_the_syntax_are_accepted(tmp_path):
    config = read_yaml_text(tmp_path, "plot_id:\xa0a\xa0b\nflights:\n\xa0\xa0-\xa0ortho: ~nouser/a.tif")
    assert config == TrialConfig(plot_id="a\xa0b", flights=[FlightConfig(tmp_path / "~nouser" / "a.tif")])


def test_path_is_resolved_in_another_unicode_normalization_form(tmp_path):
    (tmp_path / "\xe4.tif").touch()
    assert read_yaml_text(tmp_path, "flights:\n- ortho: a\u0308.tif").flights[0].ortho.exists()


@pytest.mark.parametrize("text", ["", "# nothing yet", "---", "plot_id:\nplot_buffer: null"])
def test_empty_values_keep_their_defaults(tmp_path, text):
    assert read_yaml_text(tmp_path, text) == TrialConfig()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("device: cpu\nplot_bufer: 1", "line 2: there is no setting plot_bufer. Did you mean plot_buffer?"),
        ("flights:\n- orto: a.tif", "Did you mean ortho?"),
        ("color: red", "Use one of: plot_id, "),
        ("device: cpu\nDevice: cuda", "line 2: Device is a duplicate key"),
        ("plot_buffer: 1,500", "plot_buffer (1,500) is invalid"),
        ("plot_buffer: -1", "greater than 0"),
        ("flights:\n- day: 3", "flights, item 1, ortho is missing"),
        ("flights:\n\t- day: 3", "indent with spaces"),
        ('plot_id: "C:\\Users"', "single quotes"),
        ("- a list", "valid dictionary"),
    ],
)
def test_invalid_config_raises_error_that_names_file_and_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=r"trial\.yaml") as error_info:
        read_yaml_text(tmp_path, text)
    assert message in str(error_info.value)
