import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers.campaigns import trial  # noqa: F401

# PyTorch reads this on import. Its threads would spin while they wait for the other test process's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _restore_logging():
    """Scripts configure logging for their whole process, which would hide warnings from later tests."""
    logger = logging.getLogger("fieldpheno")
    level = logger.level
    yield
    logger.setLevel(level)
    logging.disable(logging.NOTSET)


@pytest.fixture(scope="session")
def real_data():
    if "FIELDPHENO_DATA" not in os.environ:
        pytest.skip("set FIELDPHENO_DATA to the directory of real data")
    return Path(os.environ["FIELDPHENO_DATA"])
