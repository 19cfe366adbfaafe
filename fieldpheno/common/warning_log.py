"""Recording of logged warnings, so that a result can store them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.messages:
            self.messages.append(message)
        # Python prints a warning by itself only while no handler exists, and this one must not hide it.
        handlers = [*logging.getLogger("fieldpheno").handlers, *logging.root.handlers]
        if (
            logging.lastResort
            and handlers[0] is self
            and all(isinstance(other, _Recorder) for other in handlers)
        ):
            logging.lastResort.handle(record)


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the text of each distinct warning of the `fieldpheno` logger."""
    logger, recorder = logging.getLogger("fieldpheno"), _Recorder()
    logger.addHandler(recorder)
    try:
        yield recorder.messages
    finally:
        logger.removeHandler(recorder)
