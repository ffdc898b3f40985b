"""Triton's sums along rows, which bring out its moves between lanes."""

import dataclasses
import functools

import numpy as np
import triton
import triton.language as tl

from simulator.kernel_runs import launch, unchanged
from simulator.triton_kernels import Kernel, compile_kernel

WIDTH = 256


@triton.jit
def _row_sums(source, totals, running, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(source + at)
    tl.store(totals + tl.program_id(0), tl.sum(row))
    tl.store(running + at, tl.cumsum(row))


@functools.cache
def _kernel(target: str) -> Kernel:
    signature = dict.fromkeys(("source", "totals", "running"), "*i32")
    return compile_kernel(_row_sums, signature, {"WIDTH": WIDTH}, signature, target, num_warps=2)


@dataclasses.dataclass(frozen=True)
class RowSums:
    capability: str

    def error(self, gpu, edit=unchanged) -> float:
        rows = np.random.default_rng(0).integers(0, 1 << 20, (3, WIDTH), np.int32)
        totals, running = gpu.empty((3,), np.int32), gpu.empty(rows.shape, np.int32)
        launch(gpu, _kernel(self.capability), edit, [3], [gpu.upload(rows), totals, running])
        pairs = (totals, rows.sum(1)), (running, rows.cumsum(1))
        return 0 if all(np.array_equal(gpu.download(x), y) for x, y in pairs) else np.inf
