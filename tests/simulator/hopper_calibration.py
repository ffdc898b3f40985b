"""The calibration kernels for sm_90a, and how each is judged."""

import dataclasses

import numpy as np
from gpu_kit.cuda_driver import SWIZZLES, Buffer

from simulator import hopper_kernels, overlapped_attention
from simulator.hopper_kernels import TILE
from simulator.kernel_runs import FP8_FORMATS, UNIT_ROUNDOFF, decode, encode, halves, launch
from simulator.simulated_gpu import Simulator
from simulator.triton_kernels import Kernel


def swizzles_of(kernel: Kernel) -> list[int]:
    """The span in bytes that Triton chose for each descriptor argument."""
    return [list(SWIZZLES)[wanted["swizzle"]] for wanted in kernel.tensor_maps]


def _descriptors(gpu: Simulator, kernel: Kernel, *tensors: Buffer) -> list:
    """Triton passes a descriptor as a tensor map, the sizes and the strides."""
    arguments = []
    for tensor, wanted, span in zip(tensors, kernel.tensor_maps, swizzles_of(kernel), strict=True):
        arguments.append(gpu.tensor_map(tensor, wanted["block_size"], span))
        arguments += map(np.int32, tensor.shape)
        arguments += (np.int64(np.prod(tensor.shape[i + 1 :])) for i in range(len(tensor.shape)))
    return arguments


def operand(random: np.random.Generator, shape: tuple[int, int], dtype: str) -> np.ndarray:
    values = random.standard_normal(shape)
    if dtype == "fp32":
        values = values.astype(np.float16)  # So that tf32 holds them.
    return encode(halves(values) if dtype in FP8_FORMATS else values, dtype)


def product_error(got: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The worst error against float64, as a share of what f32 sums allow."""
    return np.max(np.abs(got - a @ b) / (len(b) * 2.0**-24 * (np.abs(a) @ np.abs(b))))


@dataclasses.dataclass(frozen=True)
class TensorMatmul:
    left: str
    right: str
    columns: int = 64
    step: int = 64
    a_by_k: bool = True
    b_by_k: bool = True
    rows: int = TILE
    capability: int = 90

    def kernel(self) -> Kernel:
        return hopper_kernels.matmul(**dataclasses.asdict(self))

    def error(self, gpu: Simulator, edit=str) -> float:
        # Every axis ends inside a box, and a contiguous one has a multiple of 16 bytes.
        m, n, k = (144, 176, 304) if self.left in FP8_FORMATS else (136, 152, 304)
        random = np.random.default_rng(0)
        a, b = operand(random, (m, k), self.left), operand(random, (k, n), self.right)
        out = gpu.empty((m, n), np.float32)
        tensors = gpu.upload(a if self.a_by_k else a.T), gpu.upload(b.T if self.b_by_k else b), out
        kernel = self.kernel()
        rows = kernel.tensor_maps[2]["block_size"][0]
        grid = [-(-m // rows), -(-n // self.columns)]
        launch(gpu, kernel, edit, grid, [*_descriptors(gpu, kernel, *tensors), np.int32(k)])
        return product_error(gpu.download(out), decode(a, self.left), decode(b, self.right))


@dataclasses.dataclass(frozen=True)
class SpecializedMatmul(TensorMatmul):
    left: str = "fp16"
    right: str = "fp16"
    step: int = 32
    b_by_k: bool = False
    releases_early: bool = False

    def kernel(self) -> Kernel:
        return hopper_kernels.specialized_matmul(self.releases_early)


@dataclasses.dataclass(frozen=True)
class CopiedProduct:
    by_k: bool
    swizzle: int = 0

    def kernel(self) -> Kernel:
        return hopper_kernels.copied_product(self.by_k, self.swizzle)

    def error(self, gpu: Simulator, edit=str) -> float:
        random = np.random.default_rng(0)
        a, b = (operand(random, (TILE, TILE), "fp16") for _ in "ab")
        out = gpu.empty((TILE, TILE), np.float32)
        stored = (a, b.T) if self.by_k else (a.T, b)
        launch(gpu, self.kernel(), edit, [1], [*map(gpu.upload, stored), out])
        return product_error(gpu.download(out), decode(a, "fp16"), decode(b, "fp16"))


@dataclasses.dataclass(frozen=True)
class TensorAttention:
    dtype: str
    dim: int = 64
    capability: int = 90

    def kernel(self) -> Kernel:
        return hopper_kernels.attention(self.dtype, self.dim, self.capability)

    def error(self, gpu: Simulator, edit=str, heads: int = 2, length: int = 208) -> float:
        """The worst error against float64, as a share of rounding the weights and the output."""
        shape = (heads, length, self.dim)
        scale = self.dim**-0.5
        is_fp8 = self.dtype in FP8_FORMATS
        out_dtype = "fp16" if is_fp8 else self.dtype
        random = np.random.default_rng(0)
        q, k, v = (encode(random.standard_normal(shape), self.dtype) for _ in "qkv")
        out = gpu.empty(shape, np.uint16)
        tensors = *map(gpu.upload, (q, k, v.mT if is_fp8 else v)), out
        kernel = self.kernel()
        arguments = [*_descriptors(gpu, kernel, *tensors), np.int32(length), np.float32(scale)]
        launch(gpu, kernel, edit, [-(-length // (2 * TILE)), heads], arguments)
        q, k, v = (decode(tensor, self.dtype) for tensor in (q, k, v))
        weights = np.exp(q @ k.mT * scale)
        weights /= weights.sum(-1, keepdims=True)
        bound = (UNIT_ROUNDOFF[self.dtype] + UNIT_ROUNDOFF[out_dtype]) * (weights @ np.abs(v))
        return np.max(np.abs(decode(gpu.download(out), out_dtype) - weights @ v) / bound)


@dataclasses.dataclass(frozen=True)
class OverlappedAttention(TensorAttention):
    def kernel(self) -> Kernel:
        return overlapped_attention.attention(self.dtype, self.dim)


@dataclasses.dataclass(frozen=True)
class Transpose:
    columns: int

    def kernel(self) -> Kernel:
        return hopper_kernels.transpose(self.columns)

    def error(self, gpu: Simulator, edit=str) -> float:
        """0 if every element is right, and otherwise infinite."""
        source = np.arange(TILE * self.columns, dtype=np.uint16).reshape(TILE, self.columns)
        target = gpu.empty(source.T.shape, np.uint16)
        kernel = self.kernel()
        launch(gpu, kernel, edit, [1], [gpu.upload(source), *_descriptors(gpu, kernel, target)])
        return 0 if np.array_equal(gpu.download(target), source.T) else np.inf


@dataclasses.dataclass(frozen=True)
class BoxCopy:
    """The box hangs over both ends of the source's axes, and over the far end of the target's."""

    rank: int

    def _geometry(self) -> list[tuple[int, ...]]:
        """The box, its corner in the source, and its corner in the target."""
        outer = self.rank - 1
        return [(4,) * outer + (32,), (-1,) * outer + (-4,), (1,) * outer + (8,)]

    def kernel(self) -> Kernel:
        return hopper_kernels.copy_box(*self._geometry())

    def error(self, gpu: Simulator, edit=str) -> float:
        """0 if every element is right, and otherwise infinite."""
        outer = self.rank - 1
        source = np.random.default_rng(0).standard_normal((2,) * outer + (20,), np.float32)
        wanted = np.full((4,) * outer + (36,), 7, np.float32)
        target = gpu.upload(wanted)
        kernel = self.kernel()
        launch(gpu, kernel, edit, [1], _descriptors(gpu, kernel, gpu.upload(source), target))
        inside = wanted[tuple(slice(start, None) for start in self._geometry()[2])]
        inside[:] = np.pad(source, [(1, 0)] * outer + [(4, 4)])
        return 0 if np.array_equal(gpu.download(target), wanted) else np.inf


@dataclasses.dataclass(frozen=True)
class WordCopy:
    count: int = 512
    present: int = 301

    def kernel(self) -> Kernel:
        return hopper_kernels.copy_words(self.count)

    def error(self, gpu: Simulator, edit=str) -> float:
        """0 if every element is right, and otherwise infinite."""
        source = np.arange(1, 3 * self.present, dtype=np.int32)
        target = gpu.empty((self.count,), np.int32)
        launch(gpu, self.kernel(), edit, [1], [gpu.upload(source), target, np.int32(self.present)])
        wanted = np.pad(source[::3], (0, self.count - self.present))
        return 0 if np.array_equal(gpu.download(target), wanted) else np.inf


# The contiguous axis of a box sets its swizzle.
HOPPER_CASES = (
    TensorMatmul("fp16", "fp16", columns=256),
    TensorMatmul("bf16", "bf16", step=32),
    TensorMatmul("fp16", "fp16", columns=16, step=16),
    TensorMatmul("bf16", "bf16", columns=128, a_by_k=False, b_by_k=False),
    TensorMatmul("fp16", "fp16", columns=32, b_by_k=False),
    TensorMatmul("bf16", "bf16", columns=16, b_by_k=False),
    TensorMatmul("fp8e4nv", "fp8e4nv", step=128),
    TensorMatmul("fp8e4nv", "fp8e5"),
    TensorMatmul("fp8e5", "fp8e4nv", step=32),
    TensorMatmul("fp8e5", "fp8e5"),
    SpecializedMatmul(),
    CopiedProduct(by_k=True),
    *(CopiedProduct(by_k=False, swizzle=span) for span in (0, 32, 64)),
    TensorAttention("fp16", dim=128),
    TensorAttention("bf16"),
    TensorAttention("fp8e4nv"),
    TensorAttention("fp8e5"),
    OverlappedAttention("fp16"),
    Transpose(8),
    Transpose(32),
    WordCopy(),
    *(BoxCopy(rank) for rank in range(1, 6)),
)
