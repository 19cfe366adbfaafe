"""Progress bars and log messages on stderr. Both follow the level of the `fieldpheno` logger."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 30


@contextmanager
def track_progress(label: str, total: float, completed: float = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1)`, which reports progress from `completed` towards `total`.

    Progress is shown as a bar if stderr is a terminal, and is logged periodically otherwise.
    """
    console = Console(stderr=True)
    shows_bar = console.is_terminal and logger.isEnabledFor(logging.INFO)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not shows_bar,
    )
    task = bar.add_task(label, total=total, completed=int(completed))
    last_log_time = time.monotonic()

    def advance(amount: float = 1) -> None:
        nonlocal last_log_time
        bar.advance(task, amount)
        state = bar.tasks[0]
        if (
            not shows_bar
            and state.time_remaining
            and time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS
        ):
            last_log_time = time.monotonic()
            logger.info("%s: %.0f%%, %s left", label, state.percentage, timedelta(0, state.time_remaining))

    with bar:
        yield advance
