"""Triton's kernels as the simulator's calibration: which there are, and how each is judged."""

import dataclasses
import itertools
import re

import numpy as np

from simulator import triton_kernels
from simulator.blackwell.forms import BLACKWELL_FORMS
from simulator.hopper_calibration import HOPPER_CASES
from simulator.kernel_runs import UNIT_ROUNDOFF, decode, encode, halves, launch, unchanged
from simulator.scalar_calibration import SCALAR_CASES
from simulator.simulated_gpu import Simulator, forms_of
from simulator.triton_kernels import DTYPES, HEAD_DIM, QUERY_TILE, Kernel


@dataclasses.dataclass(frozen=True)
class Matmul:
    dtype: str
    rows: int = 64
    columns: int = 64
    step: int = 32
    warps: int = 4
    aligned: bool = True
    transposed: bool = False  # The right operand is stored as [n, k].
    capability: int | str = 80
    tile: int | None = None  # Of an MFMA.
    right_dtype: str | None = None

    def kernel(self) -> Kernel:
        return triton_kernels.matmul(**dataclasses.asdict(self))

    def error(self, gpu: Simulator, edit=unchanged, missing_elements: int = 0) -> float:
        """The worst error against float64, as a share of what f32 sums allow."""
        m, n, k = (70, 80, 176) if self.aligned else (70, 75, 83)
        random = np.random.default_rng(0)
        a, b = random.standard_normal((m, k)), random.standard_normal((k, n))
        if self.capability == 89:
            a, b = halves(a), halves(b)
        a, b = encode(a, self.dtype), encode(b, self.right_dtype or self.dtype)
        out = gpu.empty((m, n), np.float32)
        arguments = [
            gpu.upload(a.ravel()[: a.size - missing_elements]),
            gpu.upload(b.T if self.transposed else b),
            out,
            *map(np.int32, (m, n, k)),
        ]
        launch(gpu, self.kernel(), edit, [-(-m // self.rows), -(-n // self.columns)], arguments)
        a, b = decode(a, self.dtype), decode(b, self.right_dtype or self.dtype)
        bound = k * 2.0**-24 * (np.abs(a) @ np.abs(b))
        return np.max(np.abs(gpu.download(out) - a @ b) / bound)


@dataclasses.dataclass(frozen=True)
class Attention:
    dtype: str
    causal: bool
    capability: int | str = 80
    tile: int | None = None

    def kernel(self) -> Kernel:
        return triton_kernels.attention(**dataclasses.asdict(self))

    def error(self, gpu: Simulator, edit=unchanged, heads: int = 2, length: int = 200) -> float:
        """The worst error against float64, as a share of rounding the weights and the output."""
        shape = (heads, length, HEAD_DIM)
        scale = HEAD_DIM**-0.5
        random = np.random.default_rng(0)
        tensors = [encode(random.standard_normal(shape), self.dtype) for _ in "qkv"]
        out = gpu.empty(shape, tensors[0].dtype)
        arguments = [*map(gpu.upload, tensors), out, np.int32(length), np.float32(scale)]
        launch(gpu, self.kernel(), edit, [-(-length // QUERY_TILE), heads], arguments)
        q, k, v = (decode(tensor, self.dtype) for tensor in tensors)
        weights = np.exp(q @ k.mT * scale)
        weights = np.tril(weights) if self.causal else weights
        weights /= weights.sum(-1, keepdims=True)
        bound = 2 * UNIT_ROUNDOFF[self.dtype] * (weights @ np.abs(v)) + np.finfo(float).tiny
        return np.max(np.abs(decode(gpu.download(out), self.dtype) - weights @ v) / bound)


# The small tiles bring out the narrower forms of ldmatrix and cp.async.
CASES = (
    *(Matmul(dtype) for dtype in DTYPES),
    Matmul("bf16", rows=16, columns=16, step=16),
    Matmul("fp16", rows=16, columns=16, step=16, transposed=True),
    Matmul("fp16", rows=32, columns=32, step=16, aligned=False),
    *(Attention(dtype, causal) for dtype in DTYPES for causal in (False, True)),
    Attention("fp16", False, capability=120),
    Matmul("fp32", rows=32, columns=32, step=16),  # As three tf32 products.
    *(
        Matmul(left, rows=32, columns=32, transposed=True, capability=89, right_dtype=right)
        for left, right in itertools.product(("fp8e4nv", "fp8e5"), repeat=2)
    ),
    *SCALAR_CASES,
)


def normalized_form(form: str) -> str:
    """The form with N for a wgmma's width or a tcgen05 transfer's, as all share one layout."""
    form = re.sub(r"^(tcgen05.*)\.x\d+\.", r"\1.xN.", form)
    return re.sub(r"\.m64n\d+k", ".m64nNk", form)


def calibrated_forms() -> set[str]:
    """The normalized forms in the kernels that the calibration tests check against float64."""
    kernels = (case.kernel() for case in (*CASES, *HOPPER_CASES))
    forms = {normalized_form(form) for kernel in kernels for form in forms_of(kernel.code)}
    return forms | BLACKWELL_FORMS
