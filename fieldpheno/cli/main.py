"""The `fieldpheno` command: lazy subcommand loading, logging, and error reporting without a traceback."""

import atexit
import errno
import gc
import logging
from importlib import import_module
from typing import Any

import click

from fieldpheno.errors import FieldphenoError

COMMAND_NAMES = [
    "run",
    "campaign",
    "update",
    "grid",
    "report",
    "simulate",
    "train",
    "evaluate",
    "ears",
]
"""The command NAME is the function `fieldpheno.cli.NAME.NAME`."""

logger = logging.getLogger("fieldpheno")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.title()}: "
        click.echo(prefix + self.format(record), err=True)


def _make_verbosity_options() -> list[click.Option]:
    def make_option(flags: list[str], level: int, help_text: str) -> click.Option:
        def set_log_level(_context: click.Context, _option: click.Parameter, is_set: bool) -> None:
            if is_set:
                logger.setLevel(level)

        return click.Option(flags, is_flag=True, expose_value=False, callback=set_log_level, help=help_text)

    return [
        make_option(["-v", "--verbose"], logging.DEBUG, "Show debug messages and tracebacks."),
        make_option(["-q", "--quiet"], logging.WARNING, "Show only warnings and errors."),
    ]


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMAND_NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMAND_NAMES and cmd_name not in self.commands:
            command = getattr(import_module(f"fieldpheno.cli.{cmd_name}"), cmd_name)
            command.params += _make_verbosity_options()
            self.add_command(command, cmd_name)
        return self.commands.get(cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Imports create many long-lived objects. Scanning them in repeated garbage collections, during
        # import and on exit, would make a small run 50% slower.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
        handler, previous_level = _StderrHandler(), logger.level
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            return super().main(*args, **kwargs)
        finally:
            logger.removeHandler(handler)
            logger.setLevel(previous_level)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (FieldphenoError, OSError) as error:
            logger.debug("Origin of the error:", exc_info=True)
            raise click.ClickException(_describe_error(error)) from error


def _describe_error(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = "Free some disk space" if is_full else "Check that path and its permissions"
    return f"{error.filename or 'A file'} could not be accessed ({error.strerror}). {advice}, and run again."


@click.group(
    "fieldpheno",
    cls=_LazyGroup,
    params=_make_verbosity_options(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="fieldpheno")
def main() -> None:
    """Extract every plant and leaf of a drone orthomosaic as a polygon with its traits."""
