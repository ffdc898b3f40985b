"""Kernels compiled by Triton, which calibrate the simulator on another compiler's output."""

import functools
from dataclasses import dataclass

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

DTYPES = ("fp16", "bf16")
QUERY_TILE = 128
HEAD_DIM = 128


@triton.jit
def _matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, STEP):
        across = start + tl.arange(0, STEP)[None, :]
        down = start + tl.arange(0, STEP)[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        offsets = columns * k + down if TRANSPOSED else down * n + columns
        right = tl.load(b + offsets, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def _attention(
    q,
    k,
    v,
    out,
    length,
    scale,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    head = tl.program_id(1).to(tl.int64) * length * DIM
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    features = tl.arange(0, DIM)
    row_offsets = head + rows[:, None] * DIM + features[None, :]
    queries = tl.load(q + row_offsets, rows[:, None] < length, 0.0)
    row_max = tl.full((ROWS,), float("-inf"), tl.float32)
    row_sum = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(0, length, KEYS):
        keys = start + tl.arange(0, KEYS)
        key_offsets = head + keys[:, None] * DIM + features[None, :]
        key_block = tl.load(k + key_offsets, keys[:, None] < length, 0.0)
        scores = tl.dot(queries, tl.trans(key_block)) * (scale * 1.4426950408889634)
        visible = keys[None, :] < length
        if CAUSAL:
            visible = visible & (keys[None, :] <= rows[:, None])
        scores = tl.where(visible, scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        correction = tl.exp2(row_max - new_max)
        weights = tl.exp2(scores - new_max[:, None])
        row_sum = row_sum * correction + tl.sum(weights, 1)
        values = tl.load(v + key_offsets, keys[:, None] < length, 0.0)
        total = tl.dot(weights.to(values.dtype), values, total * correction[:, None])
        row_max = new_max
    result = total / row_sum[:, None]
    tl.store(out + row_offsets, result.to(out.dtype.element_ty), rows[:, None] < length)


@dataclass(frozen=True)
class Kernel:
    code: str | bytes  # PTX, or a code object.
    name: str
    threads: int
    shared_bytes: int
    tensor_maps: tuple[dict, ...]  # How Triton wants each descriptor argument encoded.


def _range_hint(type_name: str, capability) -> list:
    """Lets an AMD kernel use buffer loads."""
    return [["tt.pointer_range", 32]] if isinstance(capability, str) and "*" in type_name else []


def compile_kernel(
    function, signature, constants, multiples_of_16, capability, **options
) -> Kernel:
    """`capability` is NVIDIA's number or AMD's name."""
    hints = [["tt.divisibility", 16]]
    source = (GluonASTSource if function.is_gluon() else ASTSource)(
        function,
        signature | dict.fromkeys(constants, "constexpr"),
        constants,
        {
            (function.arg_names.index(name),): hints + _range_hint(signature[name], capability)
            for name in multiples_of_16
        },
    )
    if isinstance(capability, str):
        lanes = 32 if capability.startswith("gfx1") else 64
        target = GPUTarget("hip", capability, lanes)
        compiled = triton.compile(source, target, options | {"enable_fp_fusion": True})
        metadata = compiled.metadata
        return Kernel(
            compiled.asm["hsaco"], metadata.name, lanes * metadata.num_warps, metadata.shared, ()
        )
    options |= {"ptx_version": 88, "enable_fp_fusion": True}
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    metadata = compiled.metadata
    maps = tuple(metadata.tensordesc_meta or ())
    return Kernel(
        compiled.asm["ptx"], metadata.name, 32 * metadata.num_warps, metadata.shared, maps
    )


def _amd_options(tile: int | None) -> dict:
    return {"num_stages": 2, "matrix_instr_nonkdim": tile} if tile else {}


@functools.cache
def matmul(
    dtype, rows, columns, step, warps, aligned, transposed, capability, tile, right_dtype
) -> Kernel:
    """c[m, n] = a[m, k] @ b[k, n], with c in f32. If `aligned`, 16 divides n and k."""
    pointers = {"a": f"*{dtype}", "b": f"*{right_dtype or dtype}", "c": "*fp32"}
    constants = {"ROWS": rows, "COLUMNS": columns, "STEP": step, "TRANSPOSED": transposed}
    constants["PRECISION"] = "tf32x3" if dtype == "fp32" and not tile else None
    multiples = "abcnk" if aligned else "abc"
    options = {"num_warps": warps, "num_stages": 3} | _amd_options(tile)
    signature = pointers | dict.fromkeys("mnk", "i32")
    return compile_kernel(_matmul, signature, constants, multiples, capability, **options)


@functools.cache
def attention(dtype: str, causal: bool, capability: int | str, tile: int | None) -> Kernel:
    """Attention over contiguous [heads, length, HEAD_DIM] tensors."""
    tensors = ("q", "k", "v", "out")
    signature = dict.fromkeys(tensors, f"*{dtype}") | {"length": "i32", "scale": "fp32"}
    constants = {"ROWS": QUERY_TILE, "KEYS": 64, "DIM": HEAD_DIM, "CAUSAL": causal}
    warps = 4 if str(capability).startswith("gfx9") else 8
    options = {"num_warps": warps, "num_stages": 2} | _amd_options(tile)
    return compile_kernel(_attention, signature, constants, tensors, capability, **options)


@triton.jit
def _convert(source, result, COUNT: tl.constexpr):
    at = tl.program_id(0) * COUNT + tl.arange(0, COUNT)
    tl.store(result + at, tl.load(source + at).to(result.dtype.element_ty))


@functools.cache
def convert(source: str, result: str, capability: str) -> Kernel:
    """256 elements for each block."""
    signature = {"source": f"*{source}", "result": f"*{result}"}
    return compile_kernel(_convert, signature, {"COUNT": 256}, signature, capability, num_warps=1)


@triton.jit
def _widen(source, scales, result, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    tl.store(result + at, tl.load(source + at).to(tl.float16) * tl.load(scales + at))


@functools.cache
def widen(dtype: str) -> Kernel:
    """256 fp8 elements, each times its own f16 scale."""
    signature = {"source": f"*{dtype}", "scales": "*fp16", "result": "*fp16"}
    return compile_kernel(_widen, signature, {"COUNT": 256}, signature, 89, num_warps=1)


@triton.jit
def _ordered_sum(parts, total, counters, COUNT: tl.constexpr):
    ticket = tl.atomic_add(counters, 1, sem="relaxed")
    at = tl.arange(0, COUNT)
    part = tl.load(parts + ticket * COUNT + at)
    while tl.atomic_add(counters + 1, 0, sem="acquire") != ticket:
        pass
    tl.atomic_add(total + at, part, sem="relaxed")
    tl.debug_barrier()
    tl.atomic_xchg(counters + 1, ticket + 1, sem="release")


@functools.cache
def ordered_sum(count: int, capability: int | str) -> Kernel:
    """Each block of two warps takes a ticket, and adds that part to the total in its turn."""
    signature = {"parts": "*fp32", "total": "*fp32", "counters": "*i32"}
    return compile_kernel(
        _ordered_sum, signature, {"COUNT": count}, signature, capability, num_warps=2
    )
