"""JIT compilation of the outline stage in a second process, since Numba compiles on one thread only."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from numba.core import event

from fieldpheno.clustering.cluster import Clusters
from fieldpheno.geometry.box import Box
from fieldpheno.geometry.enclosing_circle import compute_enclosing_radii
from fieldpheno.segmentation.model import find_model
from fieldpheno.segmentation.votes import VOTE
from fieldpheno.stand.links import label_chains
from fieldpheno.traits.midrib import measure_midribs
from fieldpheno.vectorization.instances import extract_block_instances


class _CacheMissListener(event.Listener):
    """Starts the second process when this one first compiles, which shows that the cache is incomplete."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._has_started = stack, False

    def on_start(self, _event: event.Event) -> None:
        if not self._has_started:
            self._has_started, command = True, [sys.executable, "-P", "-m", __name__]
            process = self._stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            self._stack.callback(process.kill)

    def on_end(self, _event: event.Event) -> None:
        pass


@contextmanager
def precompile_outlines() -> Iterator[None]:
    """Complete the JIT cache for the outline stage if the body compiles. The body need not wait for it."""
    with ExitStack() as stack, event.install_listener("numba:compile", _CacheMissListener(stack)):
        yield


def measure_one_cell() -> None:
    """Call the compiled functions of the outline stage, on a plant of a single vote."""
    votes, indices, centers = np.zeros(1, VOTE), np.zeros(1, np.int32), np.zeros((1, 2))
    votes["crop"] = 0b1111
    clusters = Clusters(indices, indices, np.ones(1), np.ones(1), centers, centers.astype(np.int32))
    instances = extract_block_instances(votes, clusters, Box(0, 0, 2, 2), find_model("beet").model_spec)
    measure_midribs(instances.polygons, centers)
    compute_enclosing_radii(np.empty(0, object))


if __name__ == "__main__":
    # One kernel of the stand stage gives both processes about the same amount to compile.
    label_chains(np.zeros((0, 2), np.int64))
    measure_one_cell()
