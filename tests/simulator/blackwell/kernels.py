"""A Gluon kernel for sm_100a that is told its layouts, for those that Triton does not choose."""

import functools

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier

from simulator.hopper_kernels import TILE, shared_layout
from simulator.triton_kernels import Kernel, compile_kernel


@gluon.jit
def _offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))[:, None]
    return rows * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.jit
def _shared(source, SIZE: gl.constexpr, LAYOUT: gl.constexpr):
    spread: gl.constexpr = gl.BlockedLayout([1, 16], [8, 4], [4, 1], [1, 0])
    values = gl.load(source + _offsets(SIZE, SIZE, spread))
    return gl.allocate_shared_memory(values.dtype, [SIZE, SIZE], LAYOUT, values)


@gluon.jit
def _product(
    a,
    b,
    c,
    SIZE: gl.constexpr,
    SHARED: gl.constexpr,
    BY_K: gl.constexpr,
    SHAPE: gl.constexpr,
    BLOCK: gl.constexpr,
):
    cells: gl.constexpr = blackwell.TensorMemoryLayout([SIZE, BLOCK], 1)
    sums = blackwell.allocate_tensor_memory(gl.float32, [SIZE, SIZE], cells)
    if SHAPE is None:
        left = _shared(a, SIZE, SHARED)
        left = left if BY_K else left.permute([1, 0])
        layout: gl.constexpr = sums.get_reg_layout()
    else:
        left = blackwell.allocate_tensor_memory(a.dtype.element_ty, [SIZE, SIZE], cells)
        left.store(gl.load(a + _offsets(SIZE, SIZE, left.get_reg_layout(instr_variant=SHAPE))))
        layout: gl.constexpr = sums.get_reg_layout(instr_variant=SHAPE)
    right = _shared(b, SIZE, SHARED)
    right = right.permute([1, 0]) if BY_K else right
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_mma(left, right, sums, use_acc=False)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    gl.store(c + _offsets(SIZE, SIZE, layout), sums.load(layout))


@functools.cache
def product(dtype: str, by_k: bool, swizzle: int, shape: str | None, block: int) -> Kernel:
    """c = a @ b, of TILE rows. With a `shape` of loads and stores, a goes through tensor memory.

    An operand in shared memory has k as its contiguous axis if `by_k`. Blocks of `block` columns
    take turns between the two halves of a warp's lanes.
    """
    signature = {"a": f"*{dtype}", "b": f"*{dtype}", "c": "*fp32"}
    shared = shared_layout(dtype, TILE, TILE, swizzle)
    constants = {"SIZE": TILE, "SHARED": shared, "BY_K": by_k, "SHAPE": shape, "BLOCK": block}
    return compile_kernel(_product, signature, constants, "abc", 100, num_warps=4)
