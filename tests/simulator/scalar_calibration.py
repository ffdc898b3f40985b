"""The calibration kernels that have no product: conversions, atomics and flags."""

import dataclasses
import functools
import subprocess

import numpy as np

from simulator import triton_kernels
from simulator.kernel_runs import decode, launch, unchanged
from simulator.simulated_gpu import Simulator
from simulator.triton_kernels import Kernel


@dataclasses.dataclass(frozen=True)
class Widen:
    dtype: str
    capability = 89

    def kernel(self) -> Kernel:
        return triton_kernels.widen(self.dtype)

    def error(self, gpu: Simulator, edit=str) -> float:
        """0 if every code gives the right bits, and otherwise infinite."""
        codes = np.arange(256, dtype=np.uint8)
        scales = np.random.default_rng(0).uniform(0.1, 1, 256).astype(np.float16)
        result = gpu.empty((256,), np.float16)
        launch(gpu, self.kernel(), edit, [1], [gpu.upload(codes), gpu.upload(scales), result])
        wanted = (decode(codes, self.dtype) * scales).astype(np.float16)
        return 0 if np.array_equal(gpu.download(result), wanted, equal_nan=True) else np.inf


@dataclasses.dataclass(frozen=True)
class OrderedSum:
    count: int
    capability: int | str = 90

    def kernel(self) -> Kernel:
        return triton_kernels.ordered_sum(self.count, self.capability)

    def error(self, gpu: Simulator, edit=unchanged) -> float:
        """0 if the total has the bits of a sum in order, and otherwise infinite."""
        parts = np.random.default_rng(0).standard_normal((9, self.count), np.float32)
        total = gpu.upload(np.zeros(self.count, np.float32))
        arguments = [gpu.upload(parts), total, gpu.upload(np.zeros(2, np.int32))]
        launch(gpu, self.kernel(), edit, [len(parts)], arguments)
        return 0 if np.array_equal(gpu.download(total), parts.cumsum(0)[-1]) else np.inf


# The last two parameters stand for those that Triton appends.
ORDERED_SUM_IR = """
define ptx_kernel void @k(ptr addrspace(1) %parts, ptr addrspace(1) %total,
                          ptr addrspace(1) %counters, i64 %unused0, i64 %unused1) {
  %ticket = atomicrmw add ptr addrspace(1) %counters, i32 1 syncscope("device") monotonic
  %flag = getelementptr i32, ptr addrspace(1) %counters, i32 1
  br label %wait
wait:
  call void @llvm.nvvm.nanosleep(i32 20)
  %turn = load atomic i32, ptr addrspace(1) %flag syncscope("device") acquire, align 4
  %is_mine = icmp eq i32 %turn, %ticket
  br i1 %is_mine, label %add, label %wait
add:
  %at = getelementptr float, ptr addrspace(1) %parts, i32 %ticket
  %part = load float, ptr addrspace(1) %at
  %old = atomicrmw fadd ptr addrspace(1) %total, float %part syncscope("device") monotonic
  fence syncscope("device") acq_rel
  %next = add i32 %ticket, 1
  store atomic i32 %next, ptr addrspace(1) %flag syncscope("device") release, align 4
  ret void
}
"""


@functools.cache
def _ordered_sum_by_clang() -> Kernel:
    flags = ["--target=nvptx64", "-march=sm_80", "--cuda-feature=+ptx88", "-O2", "-w"]
    command = ["clang", *flags, "-S", "-x", "ir", "-", "-o", "-"]
    return Kernel(subprocess.check_output(command, input=ORDERED_SUM_IR, text=True), "k", 1, 0, ())


@dataclasses.dataclass(frozen=True)
class ScalarOrderedSum(OrderedSum):
    """Triton has no release store, fence or sleep, so clang compiles this one."""

    count: int = 1
    capability: int | str = 80

    def kernel(self) -> Kernel:
        return _ordered_sum_by_clang()


SCALAR_CASES = (
    Widen("fp8e4nv"),
    Widen("fp8e5"),
    OrderedSum(128),
    OrderedSum(256),
    ScalarOrderedSum(),
)
