import pytest

from simulator.simulated_gpu import Simulator


@pytest.fixture
def gpu():
    """A simulated sm_80. Releasing its context frees whatever the test leaves."""
    simulator = Simulator()
    yield simulator
    simulator.close()


@pytest.fixture
def hopper(gpu):
    gpu.configure("sm_90a")
    return gpu


@pytest.fixture
def blackwell(gpu):
    gpu.configure("sm_100")
    return gpu


@pytest.fixture
def lenient_blackwell(blackwell):
    """For outside kernels, which leave out fences that the ISA asks for."""
    blackwell.imply_tcgen05_fences(True)
    return blackwell
