"""Process-wide settings for the commands that process mosaics. The Python API leaves them to its caller."""

import os

from fieldpheno.common.memory import retain_free_memory


def configure_process() -> None:
    """Configure BLAS and the allocator. Call this before NumPy is imported."""
    # The matrices of a run are small, and waiting BLAS threads would take CPU time from the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    retain_free_memory()
