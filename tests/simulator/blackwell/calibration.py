"""The calibration kernels for sm_100a and sm_120a, and how each is judged."""

import dataclasses
import functools
import re

import numpy as np

from simulator.blackwell import kernels
from simulator.blackwell.forms import is_blackwells
from simulator.calibration import normalized_form
from simulator.hopper_calibration import TensorAttention, TensorMatmul, operand, product_error
from simulator.hopper_kernels import TILE
from simulator.kernel_runs import decode, launch, replacing
from simulator.simulated_gpu import Simulator
from simulator.triton_kernels import Kernel

Matmul = functools.partial(TensorMatmul, rows=128, capability=100)
Attention = functools.partial(TensorAttention, capability=100)


@dataclasses.dataclass(frozen=True)
class Product:
    dtype: str
    by_k: bool
    swizzle: int
    shape: str | None = None
    block: int = TILE

    def kernel(self) -> Kernel:
        return kernels.product(**dataclasses.asdict(self))

    def error(self, gpu: Simulator, edit=str) -> float:
        random = np.random.default_rng(0)
        a, b = (operand(random, (TILE, TILE), self.dtype) for _ in "ab")
        out = gpu.empty((TILE, TILE), np.float32)
        stored = a if self.by_k or self.shape else a.T, b.T if self.by_k else b
        launch(gpu, self.kernel(), edit, [1], [*map(gpu.upload, stored), out])
        return product_error(gpu.download(out), decode(a, self.dtype), decode(b, self.dtype))


def with_fences(ptx: str) -> str:
    """Adds what the ISA asks for and outside kernels leave out."""
    waits, arrivals = r"bar(rier)?\.sync|mbarrier\.try_wait", r"(m?barrier|bar)\.(sync|arrive)"
    for opcodes, replacement in (
        (r"tcgen05\.ld\.", r"\g<0> tcgen05.wait::ld.sync.aligned;"),
        (waits, r"\g<0> tcgen05.fence::after_thread_sync;"),
        (arrivals, r"tcgen05.fence::before_thread_sync; \g<0>"),
    ):
        ptx = re.sub(rf"(@!?%\w+ +)?\b({opcodes})[^;]*;", replacement, ptx)
    return ptx


# The contiguous axis of a box sets its swizzle.
TENSOR_MEMORY_CASES = (
    Matmul("fp16", "fp16", columns=256),
    Matmul("bf16", "bf16", columns=128, a_by_k=False, b_by_k=False),
    Matmul("bf16", "bf16", columns=32, step=32, b_by_k=False, rows=64),
    Matmul("fp16", "fp16", columns=16, step=16, b_by_k=False),
    Matmul("fp8e4nv", "fp8e5", columns=128, step=32, a_by_k=False, b_by_k=False),
    Matmul("fp8e5", "fp8e4nv", step=32),
    Matmul("fp8e5", "fp8e5", b_by_k=False),
    Matmul("fp32", "fp32", step=32),
    Attention("fp16", dim=128),
    Attention("bf16"),
    Attention("fp8e4nv"),
    Product("fp16", by_k=True, swizzle=0),
    Product("fp16", by_k=False, swizzle=0),
    Product("bf16", by_k=False, swizzle=64, block=32),
    Product("fp16", by_k=False, swizzle=32),
    Product("fp8e4nv", by_k=False, swizzle=32),
    Product("fp32", by_k=True, swizzle=128, shape="16x64b"),
    Product("bf16", by_k=True, swizzle=32, shape="16x128b"),
    Product("fp16", by_k=True, swizzle=64, shape="16x256b"),
)

# These have tensor copies and mma.sync.
SM_120_CASES = (
    Matmul("fp8e4nv", "fp8e5", capability=120),
    Attention("bf16", capability=120),
)


def forms_run(gpu: Simulator) -> set[str]:
    """Blackwell's own, in the last launch."""
    forms = (each["form"] for each in gpu.counters()["instructions"])
    return set(map(normalized_form, filter(is_blackwells, forms)))


def flipping(operand: str, bits: int):
    """An edit of a descriptor of every product."""
    skipped, width = {"a": (1, 64), "b": (2, 64), "instruction": (3, 32)}[operand]
    return replacing(
        rf"((?:@\S+ +)?tcgen05\.mma(?:[^,]*,){{{skipped}}}) *([%\w]+)(,[^;]*;)",
        rf"{{ .reg .b{width} misread; xor.b{width} misread, \2, {bits:#x}; \1 misread\3 }}",
    )


def swapping_registers(direction: str, first: int = 0):
    """An edit of two neighbours among the registers of every load or store."""
    skipped = rf"tcgen05\.{direction}\.[^{{]*\{{(?:\s*%r\d+,){{{first}}}"
    return replacing(rf"({skipped})\s*(%r\d+),\s*(%r\d+)", r"\1\3, \2")
