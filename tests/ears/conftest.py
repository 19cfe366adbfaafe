import pytest

from fieldpheno.ears.model import load_model
from fieldpheno.ears.simulation.wheat import simulate_wheat


@pytest.fixture(scope="session")
def shipped_network():
    return load_model("wheat")[0]


@pytest.fixture(scope="session")
def wheat():
    """Return the points and ear ids of a plant with six ears, some of them nodding."""
    return simulate_wheat(18)
