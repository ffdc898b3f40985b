"""The device that a job runs on: a GPU with PyTorch's tensors, or the simulator with the host's."""

import ctypes
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from gpu_kit.cuda_driver import Driver, Handle
from gpu_kit.graphs import MOST_ROUNDS, Graph, Timing, interleave
from gpu_kit.hip_driver import HipDriver, loaded_runtime
from gpu_kit.simulated_tensor import SimulatedMemory
from gpu_kit.targets import is_amd
from torch import Tensor

Call = Callable[[], list[Tensor]]
STREAM_NON_BLOCKING = 1
CAPTURE_THREAD_LOCAL = 1


def simulator_library() -> str:
    return str(Path(shutil.which("jitattn") or "").parents[1] / "lib/libjitattn_sim.so")


def simulator(target: str) -> Driver:
    if ctypes.CDLL(simulator_library()).jitattn_sim_configure(target.encode(), 1) != 0:
        raise ValueError(f"the simulator has no {target}")
    return (HipDriver if is_amd(target) else Driver)(simulator_library())


class Machine:
    """A GPU. All work, PyTorch's included, goes to one stream that can be captured."""

    device = "cuda"
    measures = True
    # Reading this much empties any L2 or Infinity Cache, and leaves no dirty lines to write back.
    clutter_bytes = 512 << 20

    def __init__(self) -> None:
        self.driver, self.stream = self._open()
        self.target, self.sms = self.driver.target, self.driver.multiprocessors
        self._kept: list[Any] = []

    def _open(self) -> tuple[Driver, Handle]:
        stream = torch.cuda.Stream()
        driver = HipDriver(loaded_runtime() or "libamdhip64.so") if torch.version.hip else Driver()
        torch.cuda.set_stream(stream)
        return driver, Handle(stream.cuda_stream)

    def share(self, tensor: Tensor) -> Any:
        """The tensor as jitattn must be given it. Kernels may then use its address."""
        return tensor

    def unshare(self, shared: Any) -> Tensor:
        return shared

    def wait(self) -> None:
        self.driver.call("cuCtxSynchronize")

    def capture(self, call: Call) -> tuple[Graph, list[Tensor]]:
        """The call's graph, and the tensors that each replay writes."""
        # PyTorch must know of the capture, to set aside what the call allocates.
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        self._kept.append(graph)
        self.wait()
        graph.capture_begin()
        outputs = call()
        graph.capture_end()
        return Graph(self.driver, Handle(graph.raw_cuda_graph()), self.stream), outputs

    def time(self, graphs: dict[str, Graph], announce: Callable[[str], None]) -> dict[str, Timing]:
        """Each replay starts with an empty L2."""
        clutter = torch.ones(self.clutter_bytes // 4, device=self.device)

        def prepare(name: str) -> None:
            announce(name)
            clutter.sum()

        return interleave(graphs, prepare, MOST_ROUNDS if self.measures else 2)


class SimulatedMachine(Machine):
    """Its events count instructions, so what `time` returns is no measurement."""

    device = "cpu"
    measures = False
    clutter_bytes = 1 << 10

    def __init__(self, target: str) -> None:
        self._simulated = target
        super().__init__()
        self._memory = SimulatedMemory(self.driver, self.stream)

    def _open(self) -> tuple[Driver, Handle]:
        driver = simulator(self._simulated)
        return driver, driver.create("cuStreamCreate", STREAM_NON_BLOCKING)

    def share(self, tensor: Tensor) -> Any:
        return self._memory.share(tensor)

    def unshare(self, shared: Any) -> Tensor:
        return shared.host

    def capture(self, call: Call) -> tuple[Graph, list[Tensor]]:
        graph = Handle()
        self.driver.call("cuStreamBeginCapture_v2", self.stream, CAPTURE_THREAD_LOCAL)
        outputs = call()
        self.driver.call("cuStreamEndCapture", self.stream, ctypes.byref(graph))
        return Graph(self.driver, graph, self.stream), outputs


def open_machine(simulate: str | None) -> Machine:
    return SimulatedMachine(simulate) if simulate else Machine()
