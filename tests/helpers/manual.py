"""Parsing and running the code blocks of the manual."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from fieldpheno.cli.main import main

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parse_commands(block):
    """Return the arguments of each `fieldpheno` command that needs neither a cluster nor real data."""
    if "FIELDPHENO_DATA" in block:
        return []
    lines = [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]
    return [words[1:] for words in lines if words[:1] == ["fieldpheno"] and "--scheduler" not in words]


def run_command(arguments):
    """Run `fieldpheno` with `arguments` in this process, assert that it succeeds, and return the result."""
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result
