"""Triton's and Gluon's kernels for sm_90a and later, which use tensor maps."""

import functools

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma

from simulator.triton_kernels import Kernel, compile_kernel

BITS = {"fp32": 32, "fp16": 16, "bf16": 16, "fp8e4nv": 8, "fp8e5": 8}
TILE = 64


@triton.jit
def _matmul(a, b, c, k, STEP: tl.constexpr, A_BY_K: tl.constexpr, B_BY_K: tl.constexpr):
    row = tl.program_id(0) * c.block_shape[0]
    column = tl.program_id(1) * c.block_shape[1]
    total = tl.zeros(c.block_shape, tl.float32)
    for start in range(0, k, STEP):
        left = a.load([row, start]) if A_BY_K else a.load([start, row]).T
        right = b.load([column, start]).T if B_BY_K else b.load([start, column])
        total = tl.dot(left, right, total)
    c.store([row, column], total)


@triton.jit
def _attention(q, k, v, out, length, scale, KEYS: tl.constexpr, V_BY_KEY: tl.constexpr):
    ROWS: tl.constexpr = q.block_shape[1]
    DIM: tl.constexpr = q.block_shape[2]
    head = tl.program_id(1)
    first_row = tl.program_id(0) * ROWS
    queries = q.load([head, first_row, 0]).reshape(ROWS, DIM)
    row_max = tl.full((ROWS,), float("-inf"), tl.float32)
    row_sum = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(0, length, KEYS):
        keys = k.load([head, start, 0]).reshape(KEYS, DIM)
        scores = tl.dot(queries, keys.T) * (scale * 1.4426950408889634)
        scores = tl.where(start + tl.arange(0, KEYS)[None, :] < length, scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        correction = tl.exp2(row_max - new_max)
        weights = tl.exp2(scores - new_max[:, None])
        row_sum = row_sum * correction + tl.sum(weights, 1)
        if V_BY_KEY:
            values = v.load([head, 0, start]).reshape(DIM, KEYS).T
        else:
            values = v.load([head, start, 0]).reshape(KEYS, DIM)
        total = tl.dot(weights.to(values.dtype), values, total * correction[:, None])
        row_max = new_max
    result = (total / row_sum[:, None]).to(out.dtype)
    out.store([head, first_row, 0], result.reshape(1, ROWS, DIM))


@gluon.jit
def _produce(a, b, lefts, rights, full, empty, k):
    STAGES: gl.constexpr = lefts.shape[0]
    STEP: gl.constexpr = lefts.shape[2]
    for i in range(gl.cdiv(k, STEP)):
        stage = i % STAGES
        mbarrier.wait(empty.index(stage), (i // STAGES & 1) ^ 1)
        arrived = full.index(stage)
        mbarrier.expect(arrived, a.block_type.nbytes + b.block_type.nbytes)
        row, column = gl.program_id(0) * lefts.shape[1], gl.program_id(1) * rights.shape[2]
        tma.async_load(a, [row, i * STEP], arrived, lefts.index(stage))
        tma.async_load(b, [i * STEP, column], arrived, rights.index(stage))


@gluon.jit
def _consume(c, lefts, rights, full, empty, k, RELEASES_EARLY: gl.constexpr):
    STAGES: gl.constexpr = lefts.shape[0]
    ROWS: gl.constexpr = lefts.shape[1]
    COLUMNS: gl.constexpr = rights.shape[2]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, COLUMNS, 16])
    total = hopper.warpgroup_mma_init(gl.zeros([ROWS, COLUMNS], gl.float32, layout))
    for i in range(gl.cdiv(k, lefts.shape[2])):
        stage = i % STAGES
        mbarrier.wait(full.index(stage), i // STAGES & 1)
        total = hopper.warpgroup_mma(lefts.index(stage), rights.index(stage), total, is_async=True)
        # This product stays in flight, so only the stage before it is free.
        total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, [total]))
        if RELEASES_EARLY:
            mbarrier.arrive(empty.index(stage))
        else:
            mbarrier.arrive(empty.index((i + STAGES - 1) % STAGES), pred=i > 0)
    result = gl.allocate_shared_memory(c.dtype, c.block_type.shape, c.layout)
    result.store(hopper.warpgroup_mma_wait(0, [total]))
    hopper.fence_async_shared()
    tma.async_store(c, [gl.program_id(0) * ROWS, gl.program_id(1) * COLUMNS], result)
    tma.store_wait(0)


@gluon.jit
def _specialized_matmul(a, b, c, k, RELEASES_EARLY: gl.constexpr):
    STAGES: gl.constexpr = 2
    lefts = gl.allocate_shared_memory(a.dtype, [STAGES] + a.block_type.shape, a.layout)  # noqa: RUF005
    rights = gl.allocate_shared_memory(b.dtype, [STAGES] + b.block_type.shape, b.layout)  # noqa: RUF005
    full = mbarrier.allocate_mbarrier(STAGES)
    empty = mbarrier.allocate_mbarrier(STAGES)
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 1)
    gl.warp_specialize(
        [
            (_consume, (c, lefts, rights, full, empty, k, RELEASES_EARLY)),
            (_produce, (a, b, lefts, rights, full, empty, k)),
        ],
        [1],
        [24],
    )


@gluon.jit
def _copied_product(a, b, c, SHARED: gl.constexpr, BY_K: gl.constexpr, SIZE: gl.constexpr):
    spread: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, SIZE, 16])
    rows = gl.arange(0, SIZE, gl.SliceLayout(1, spread))[:, None]
    offsets = rows * SIZE + gl.arange(0, SIZE, gl.SliceLayout(0, spread))[None, :]
    left = gl.allocate_shared_memory(gl.float16, [SIZE, SIZE], SHARED)
    right = gl.allocate_shared_memory(gl.float16, [SIZE, SIZE], SHARED)
    arrived = mbarrier.allocate_mbarrier()
    mbarrier.init(arrived, 128)
    async_copy.async_load(left, a + offsets)
    async_copy.async_load(right, b + offsets)
    async_copy.mbarrier_arrive(arrived, increment_count=False)
    mbarrier.wait(arrived, 0)
    hopper.fence_async_shared()
    total = gl.zeros([SIZE, SIZE], gl.float32, layout)
    if BY_K:
        total = hopper.warpgroup_mma(left, right.permute([1, 0]), total, use_acc=False)
    else:
        total = hopper.warpgroup_mma(left.permute([1, 0]), right, total, use_acc=False)
    gl.store(c + offsets, gl.convert_layout(total, spread))


@gluon.jit
def _transpose(source, target, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, COLUMNS, 16])
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]
    tile = gl.allocate_shared_memory(target.dtype, [COLUMNS, ROWS], target.layout)
    tile.permute([1, 0]).store(gl.load(source + rows * COLUMNS + columns))
    hopper.fence_async_shared()
    tma.async_store(target, [0, 0], tile)
    tma.store_wait(0)


@gluon.jit
def _copy_words(source, target, present, COUNT: gl.constexpr):
    """Each thread reads words that other warps have copied."""
    striped: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    blocked: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    words = gl.allocate_shared_memory(gl.int32, [COUNT], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=128)
    at = gl.arange(0, COUNT, striped)
    async_copy.async_load(words, source + 3 * at, at < present)
    async_copy.mbarrier_arrive(landed, increment_count=False)
    mbarrier.wait(landed, 0)
    gl.store(target + gl.arange(0, COUNT, blocked), words.load(blocked))


@triton.jit
def _copy_box(source, target, FROM: tl.constexpr, TO: tl.constexpr):
    target.store(TO, source.load(FROM))


def descriptor_type(dtype: str, *box: int, swizzle: int | None = None) -> str:
    layout = f",{gl.NVMMASharedLayout(swizzle, BITS[dtype], len(box))!r}" if swizzle else ""
    return f"tensordesc<{dtype}{list(box)}{layout}>"


def shared_layout(dtype: str, rows: int, columns: int, swizzle: int):
    if swizzle:
        return gl.NVMMASharedLayout(swizzle, BITS[dtype])
    # Offsets run through a matrix of 8 rows of 16 bytes, then along a row of those, then down.
    across = [[0, 1 << bit] for bit in range(columns.bit_length() - 1)]
    down = [[1 << bit, 0] for bit in range(rows.bit_length() - 1)]
    inner = (128 // BITS[dtype]).bit_length() - 1
    return gl.SharedLinearLayout(across[:inner] + down[:3] + across[inner:] + down[3:])


@functools.cache
def matmul(left, right, columns, step, a_by_k, b_by_k, rows, capability) -> Kernel:
    """c[m, n] = a @ b in f32. An operand that is `by_k` has k as its contiguous axis."""
    signature = {
        "a": descriptor_type(left, *((rows, step) if a_by_k else (step, rows))),
        "b": descriptor_type(right, *((columns, step) if b_by_k else (step, columns))),
        "c": descriptor_type("fp32", rows, columns),
        "k": "i32",
    }
    constants = {"STEP": step, "A_BY_K": a_by_k, "B_BY_K": b_by_k}
    return compile_kernel(_matmul, signature, constants, (), capability, num_warps=4, num_stages=3)


@functools.cache
def attention(dtype: str, dim: int, capability: int) -> Kernel:
    """Attention over [heads, length, dim]. In fp8, v is [heads, dim, length] and out is f16."""
    is_fp8 = BITS[dtype] == 8
    signature = {
        "q": descriptor_type(dtype, 1, 2 * TILE, dim),
        "k": descriptor_type(dtype, 1, TILE, dim),
        "v": descriptor_type(dtype, 1, *((dim, TILE) if is_fp8 else (TILE, dim))),
        "out": descriptor_type("fp16" if is_fp8 else dtype, 1, 2 * TILE, dim),
        "length": "i32",
        "scale": "fp32",
    }
    constants = {"KEYS": TILE, "V_BY_KEY": is_fp8}
    return compile_kernel(
        _attention, signature, constants, (), capability, num_warps=8, num_stages=2
    )


@functools.cache
def specialized_matmul(releases_early: bool) -> Kernel:
    """c[m, n] = a[m, k] @ b[k, n]: a producer warp feeds two warpgroups through a ring."""
    signature = {
        "a": descriptor_type("fp16", 2 * TILE, 32, swizzle=64),
        "b": descriptor_type("fp16", 32, TILE, swizzle=128),
        "c": descriptor_type("fp32", 2 * TILE, TILE, swizzle=128),
        "k": "i32",
    }
    constants = {"RELEASES_EARLY": releases_early}
    return compile_kernel(_specialized_matmul, signature, constants, (), 90, num_warps=8)


@functools.cache
def copied_product(by_k: bool, swizzle: int) -> Kernel:
    """a @ b.T if `by_k`, or else a.T @ b, of f16 tiles that cp.async brings."""
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32"}
    shared = shared_layout("fp16", TILE, TILE, swizzle)
    constants = {"SHARED": shared, "BY_K": by_k, "SIZE": TILE}
    return compile_kernel(_copied_product, signature, constants, "abc", 90, num_warps=4)


@functools.cache
def transpose(columns: int) -> Kernel:
    """Stores an f16 tile of TILE rows, held as accumulators are, transposed."""
    signature = {"source": "*fp16", "target": descriptor_type("fp16", columns, TILE, swizzle=128)}
    constants = {"ROWS": TILE, "COLUMNS": columns}
    return compile_kernel(_transpose, signature, constants, ["source"], 90, num_warps=4)


@functools.cache
def copy_words(count: int) -> Kernel:
    """Takes every third word by cp.async, which arrives on an mbarrier; zeros from `present` on."""
    signature = {"source": "*i32", "target": "*i32", "present": "i32"}
    return compile_kernel(_copy_words, signature, {"COUNT": count}, (), 90, num_warps=4)


@functools.cache
def copy_box(box: tuple[int, ...], source: tuple[int, ...], target: tuple[int, ...]) -> Kernel:
    """Copies one box of f32 from the corner `source` of one tensor to `target` of another."""
    signature = dict.fromkeys(("source", "target"), descriptor_type("fp32", *box))
    return compile_kernel(_copy_box, signature, {"FROM": source, "TO": target}, (), 90)
