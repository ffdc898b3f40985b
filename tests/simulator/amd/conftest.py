import pytest

from simulator.simulated_gpu import HipSimulator


@pytest.fixture
def hip():
    """Gives a simulated chip of the name that it is called with."""
    opened = []
    yield lambda target: opened.append(HipSimulator(target)) or opened[-1]
    for gpu in opened:
        gpu.close()
