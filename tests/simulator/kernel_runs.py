"""Encodes data for Triton's kernels, plants bugs in their PTX, and launches them."""

import re
from collections.abc import Callable

import numpy as np
import torch

from simulator.simulated_gpu import Simulator
from simulator.triton_kernels import Kernel

# The largest relative error of one rounding.
UNIT_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8}
UNIT_ROUNDOFF |= {"fp8e4nv": 2.0**-4, "fp8e4b8": 2.0**-4, "fp8e5": 2.0**-3, "fp8e5b16": 2.0**-3}
FP8_FORMATS = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}


def encode(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype in FP8_FORMATS:
        magnitudes = decode(np.arange(0x7C, dtype=np.uint8), dtype)
        bits = np.searchsorted(magnitudes, np.abs(values), "right") - 1
        return (bits + 0x80 * ((values < 0) & (bits > 0))).astype(np.uint8)
    if dtype == "fp32":
        return values.astype(np.float32)
    if dtype == "fp16":
        return values.astype(np.float16).view(np.uint16)
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def decode(bits: np.ndarray, dtype: str) -> np.ndarray:
    if dtype in FP8_FORMATS:
        return torch.tensor(bits, dtype=torch.uint8).view(FP8_FORMATS[dtype]).double().numpy()
    if dtype == "fp32":
        return bits.astype(np.float64)
    if dtype == "fp16":
        return bits.view(np.float16).astype(np.float64)
    return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)


def halves(values: np.ndarray) -> np.ndarray:
    """Sums of their products fit in the 14 bits that NVIDIA's fp8 sums keep."""
    return np.round(2 * values) / 2


def launch(gpu: Simulator, kernel: Kernel, edit: Callable, grid, arguments) -> None:
    scratch_pointers = [np.uint64(0)] * 2  # Triton appends them; these kernels use neither.
    with gpu.kernel(edit(kernel.code), kernel.name) as function:
        gpu.allow_shared_bytes(function, kernel.shared_bytes)
        gpu.launch(
            function, grid, [kernel.threads], arguments + scratch_pointers, kernel.shared_bytes
        )


def unchanged(code):
    return code


def replacing(pattern: str, replacement: str, occurrence: int | None = None):
    """An edit of every match, or of one. It fails if there is nothing to edit."""

    def edit(ptx: str) -> str:
        matches = list(re.finditer(pattern, ptx))
        assert matches
        for match in reversed(matches if occurrence is None else [matches[occurrence]]):
            ptx = ptx[: match.start()] + match.expand(replacement) + ptx[match.end() :]
        return ptx

    return edit
