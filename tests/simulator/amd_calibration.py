"""Triton's and clang's kernels for AMD's chips, as the calibration of the AMDGCN simulator."""

import contextlib
import dataclasses
import functools
import itertools
import os

import numpy as np
import torch
import triton

from simulator import triton_kernels
from simulator.amd.code_objects import compiled, is_rdna
from simulator.amd.expressions import Expressions
from simulator.amd.lane_kernels import RowSums
from simulator.calibration import Attention, Matmul
from simulator.kernel_runs import FP8_FORMATS, launch, unchanged
from simulator.scalar_calibration import OrderedSum
from simulator.simulated_gpu import HipSimulator

# One chip of each instruction set.
NATIVE_FP8 = {
    "gfx90a": (),
    "gfx942": ("fp8e4b8", "fp8e5b16"),
    "gfx950": ("fp8e4nv", "fp8e5"),
    "gfx1100": (),
    "gfx1151": (),
    "gfx1201": ("fp8e4nv", "fp8e5"),
}
CDNA = [target for target in NATIVE_FP8 if not is_rdna(target)]
RDNA = [target for target in NATIVE_FP8 if is_rdna(target)]


@dataclasses.dataclass(frozen=True)
class MatmulThroughLds(Matmul):
    """Triton loads straight into LDS by default only on gfx950."""

    def kernel(self) -> triton_kernels.Kernel:
        with triton.knobs.amd.scope():
            triton.knobs.amd.use_async_copy = True
            return super().kernel()


def _products(target):
    fp8 = NATIVE_FP8[target]
    for tile in (16,) if is_rdna(target) else (16, 32):
        # On gfx950, the depth of a step chooses between two instructions.
        steps = (32, 128) if target == "gfx950" else (32,)
        for dtype in ("fp16", "bf16", *(() if is_rdna(target) else ("fp32",))):
            yield Matmul(dtype, capability=target, tile=tile)
        for left, right, step in itertools.product(fp8, fp8, steps):
            yield Matmul(left, step=step, capability=target, tile=tile, right_dtype=right)
    yield Matmul("fp16", rows=32, columns=32, aligned=False, capability=target, tile=16)
    if target == "gfx942":
        yield MatmulThroughLds("fp32", step=16, capability=target, tile=32)
    if is_rdna(target):
        yield Attention("bf16" if target == "gfx1151" else "fp16", True, target, 16)
        return
    yield Attention("fp16", False, target, 32)
    yield Attention("bf16", True, target, 16)
    yield from (Attention(dtype, True, target, 32) for dtype in fp8[:1])


def _others(target):
    yield from (Expressions(target, name) for name in ("by_lane", "by_wave"))
    yield RowSums(target)
    yield OrderedSum(128, target)


AMD_CASES = tuple(case for target in NATIVE_FP8 for case in _products(target))
OTHER_CASES = tuple(case for target in NATIVE_FP8 for case in _others(target))


# Each lane converts four elements, with both of the ways to choose a part of a word.
FP8_BY_CLANG = """
#define GLOBAL __attribute__((address_space(1)))
typedef float Four __attribute__((ext_vector_type(4)));
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define AT (64 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x())
KERNEL narrow(GLOBAL Four* source, GLOBAL int* result) {
  const Four x = source[AT];
  const int low = __builtin_amdgcn_cvt_pk_FORMAT_f32(x.x, x.y, 0, 0);
  result[AT] = __builtin_amdgcn_cvt_pk_FORMAT_f32(x.z, x.w, low, 1);
}
KERNEL widen(GLOBAL int* source, GLOBAL Four* result) {
  const int x = source[AT];
  result[AT] = AT % 2 ? __builtin_shufflevector(__builtin_amdgcn_cvt_pk_f32_FORMAT(x, 0),
                                                __builtin_amdgcn_cvt_pk_f32_FORMAT(x, 1),
                                                0, 1, 2, 3)
                      : (Four){__builtin_amdgcn_cvt_f32_FORMAT(x, 0),
                               __builtin_amdgcn_cvt_f32_FORMAT(x, 1),
                               __builtin_amdgcn_cvt_f32_FORMAT(x, 2),
                               __builtin_amdgcn_cvt_f32_FORMAT(x, 3)};
}
"""


@functools.cache
def _convert_by_clang(source: str, result: str, target: str) -> triton_kernels.Kernel:
    """Triton converts in software on RDNA 4."""
    code = compiled(
        target, FP8_BY_CLANG.replace("FORMAT", "bf8" if "e5" in source + result else "fp8")
    )
    return triton_kernels.Kernel(code, "narrow" if source == "fp32" else "widen", 64, 0, ())


CONVERTERS = {"Triton": triton_kernels.convert, "clang": _convert_by_clang}


def converted(gpu, target, compiler, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    names = {torch.float32: "fp32"} | {value: name for name, value in FP8_FORMATS.items()}
    kernel = CONVERTERS[compiler](names[values.dtype], names[dtype], target)
    result = gpu.empty((len(values) * dtype.itemsize,), np.uint8)
    source = gpu.upload(values.view(torch.uint8).numpy())
    launch(gpu, kernel, unchanged, [len(values) // 256], [source, result])
    return torch.from_numpy(gpu.download(result)).view(dtype)


@functools.cache
def calibrated_opcodes(target: str) -> set[str]:
    """Those that run in the kernels that the calibration tests check."""
    opcodes = set()
    with contextlib.closing(HipSimulator(target)) as gpu:
        cases = [case for case in AMD_CASES + OTHER_CASES if case.capability == target]
        runs = [functools.partial(case.error, gpu) for case in cases]
        for name, compiler in itertools.product(NATIVE_FP8[target], CONVERTERS):
            for source, result in itertools.permutations([torch.float32, FP8_FORMATS[name]]):
                zeros = torch.zeros(256, dtype=source)
                runs.append(functools.partial(converted, gpu, target, compiler, zeros, result))
        for run in runs:
            run()
            opcodes |= {each["form"] for each in gpu.counters()["instructions"]}
        gpu.configure(os.environ.get("JITATTN_SIMULATE") or target, devices=2)
    return opcodes
