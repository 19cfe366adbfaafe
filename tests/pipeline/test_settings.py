import pytest

from fieldpheno.cli.campaign import campaign
from fieldpheno.cli.run import run
from fieldpheno.errors import ConfigError
from fieldpheno.pipeline.settings import RunOptions, Settings


def test_run_options_equal_the_settings_fields():
    assert RunOptions.__optional_keys__ == set(Settings.model_fields)
    assert not RunOptions.__required_keys__


@pytest.mark.parametrize(
    ("command", "command_parameters"),
    [(run, {"ortho"}), (campaign, {"source", "planting_date", "reference_flight"})],
    ids=["run", "campaign"],
)
def test_run_options_equal_the_command_line_options(command, command_parameters):
    parameter_names = {parameter.name for parameter in command.params if parameter.expose_value}
    explicit_parameters = command_parameters | {"output", "overwrite", "config"}
    assert parameter_names == RunOptions.__optional_keys__ | explicit_parameters


def test_unknown_option_is_rejected_with_a_suggestion():
    with pytest.raises(ConfigError, match=r"no option tilesize\. Did you mean tile_size\?"):
        Settings.merge_options(None, {"tilesize": 512})
