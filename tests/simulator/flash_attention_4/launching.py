"""What FlashAttention-4's host code does to launch a kernel.

The arguments are those of the versions in tools/dev/flash-attention-4-requirements.txt.
"""

import dataclasses
import functools
import math
import re
import struct

import numpy as np
from benchmarks.flash_attention_4_kernels import Call
from gpu_kit.cuda_driver import Buffer

from simulator.simulated_gpu import Simulator

BATCH, KV_HEADS = 2, 3
FIELD = r"(\w+):(\d+):(\d+)"  # Of shared memory, in the IR: its name, size and offset.
# A scheduler may deal out heads in sections. Six heads make a whole one and a remainder.
HEADS_IN_A_SECTION = 4


@dataclasses.dataclass(frozen=True)
class Kernel:
    ptx: str
    ir: str

    @functools.cached_property
    def _fields(self) -> dict[str, tuple[int, int]]:
        fields = "".join(re.findall(r"smem\.struct_fields = \[(.*?)\]", self.ir))
        return {name: (int(size), int(at)) for name, size, at in re.findall(FIELD, fields)}

    def bytes_of(self, field: str) -> int:
        return self._fields[field][0]

    @functools.cached_property
    def boxes(self) -> list[tuple[int, int]]:
        """The columns and rows of each tensor map's box, unless it packs heads."""
        signature = re.search(r"lir\.func public .*", self.ir)[0]
        found = re.findall(r'tma_gbasis = <"\((\d+),(\d+),', signature)
        return [(int(columns), int(rows)) for columns, rows in found]

    @property
    def product_settings(self) -> list[np.ndarray]:
        """Arguments that are never read."""
        sizes = re.findall(r"\.param \.align (?:1|16) \.b8 \w+\[(\d+)\]", self.ptx)
        return [np.zeros(int(size), np.uint8) for size in sizes]

    def launch(self, gpu: Simulator, grid, arguments, edit=str) -> None:
        assert len(arguments) == len(re.findall(r"^\s*\.param ", self.ptx, re.MULTILINE))
        declared = map(int, re.findall(r"config_smem_size = (\d+)", self.ir))
        shared_bytes = max([*declared, *map(sum, self._fields.values())], default=0)
        threads = int(re.search(r"\.reqntid (\d+)", self.ptx)[1])
        with gpu.kernel(edit(self.ptx), re.search(r"\.entry (\w+)", self.ptx)[1]) as function:
            gpu.allow_shared_bytes(function, shared_bytes)
            gpu.launch(function, grid, [threads], arguments, shared_bytes)


@functools.cache
def kernel_of(call: Call, stage: str = "Sm") -> Kernel:
    ptx, ir = (call.file(suffix, stage).read_text() for suffix in ("ptx", "mlir"))
    return Kernel(ptx.replace("\0", ""), ir)


def packed(layout: str, *values) -> np.ndarray:
    return np.frombuffer(struct.pack(layout, *values), np.uint8)


def tensor_argument(tensor: Buffer, axes: list[int]) -> np.ndarray:
    """Its address, its sizes with the axes in that order, and every stride but the last axis's."""
    rank = len(tensor.shape)
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in axes if axis != rank - 1]
    sizes = [tensor.shape[axis] for axis in axes]
    return packed(f"Q{rank}i{rank - 1}q", tensor.address, *sizes, *strides)


def coordinates(tensor: Buffer) -> np.ndarray:
    """The sizes that go with a tensor map."""
    return packed("4i", tensor.shape[1], tensor.shape[3], KV_HEADS, BATCH)


def tensor_map(gpu: Simulator, tensor: Buffer, columns: int, rows: int, group=1) -> np.ndarray:
    """Over [batch, length, heads, dim]. A box of packed heads has them innermost."""
    size = tensor.dtype.itemsize
    swizzle = size * columns
    if group > 1:
        return gpu.tensor_map(tensor, [1, rows // group, group, columns], swizzle)
    batch, length, heads, dim = tensor.shape
    by_head = Buffer(tensor.address, (batch, heads, length, dim), tensor.dtype)
    strides = [size * length * heads * dim, size * dim, size * heads * dim]
    return gpu.tensor_map(by_head, [1, 1, rows, columns], swizzle, strides)


def _divisor(divisor: int) -> list:
    """The shifts and the multiplier of Granlund and Montgomery's division, then the divisor."""
    bits = (divisor - 1).bit_length()
    multiplier = (2**32 * (2**bits - divisor)) // divisor + 1
    return [*map(np.uint8, (min(bits, 1), max(bits - 1, 0))), *np.uint32([multiplier, divisor])]


def persistent_schedule(blocks: int) -> list:
    """For a grid of any size, whose blocks share out this many tiles for each head."""
    return [
        *[np.zeros(12, np.uint8)] * 2,
        np.int32(blocks * BATCH * KV_HEADS),
        *_divisor(blocks),
        *_divisor(KV_HEADS),
    ]


def sectioned_schedule(blocks: int, *later) -> list:
    """For a grid of one axis, with this many blocks for each head.

    The divisors end the kernel's arguments, so any `later` ones go before them.
    """
    sections, remainder = divmod(BATCH * KV_HEADS, HEADS_IN_A_SECTION)
    divisors = HEADS_IN_A_SECTION * blocks, HEADS_IN_A_SECTION, remainder, KV_HEADS
    return [
        *np.int32([blocks * BATCH * KV_HEADS, blocks, HEADS_IN_A_SECTION]),
        *[np.zeros(12, np.uint8)] * len(divisors),  # Copies of the divisors that are never read.
        np.int32(sections),
        *later,
        *(part for divisor in divisors for part in _divisor(divisor)),
    ]
