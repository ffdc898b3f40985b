"""Makes CUTLASS's compiler write a product of MN-major tf32, which Triton cannot, into a folder.

Usage: transposed_tf32.py FOLDER. In c = a.T @ b, threads copy a, and a tensor map brings b.
"""

import os
import sys

os.environ |= {"CUTE_DSL_ARCH": "sm_100a", "CUTE_DSL_KEEP": "ptx", "CUTE_DSL_DUMP_DIR": sys.argv[1]}

import cutlass
from cutlass import TFloat32, cute
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, tcgen05
from cutlass.utils import blackwell_helpers

TILE = ROWS, COLUMNS, DEPTH = 128, 64, 32


@cute.kernel
def multiply(a, b, c, b_copy, mma, a_layout, b_layout):
    thread = cute.arch.thread_idx()[0]
    is_first_warp = cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 0
    shared = cutlass.utils.SmemAllocator()
    left = shared.allocate_tensor(TFloat32, a_layout.outer, 1024, a_layout.inner)
    right = shared.allocate_tensor(TFloat32, b_layout.outer, 1024, b_layout.inner)
    loaded, multiplied = shared.allocate_array(cutlass.Int64), shared.allocate_array(cutlass.Int64)
    slot = shared.allocate_array(cutlass.Int32)
    if is_first_warp:
        cute.arch.alloc_tmem(COLUMNS, slot)
    if thread == 0:
        cute.arch.mbarrier_init(loaded, 1)
        cute.arch.mbarrier_init(multiplied, 1)
    parts = mma.get_slice(0)
    tile = cute.make_layout((ROWS, DEPTH))
    source = parts.partition_A(cute.make_tensor(a, tile))
    for i in range(thread, ROWS * DEPTH, ROWS):
        left[i] = source[i]
    cute.arch.fence_view_async_shared()
    cute.arch.barrier()

    address = cute.arch.retrieve_tmem_ptr(cutlass.Float32, 16, slot)
    sums = cute.make_tensor(address, mma.make_fragment_C(mma.partition_shape_C(TILE[:2])).layout)
    boxes = parts.partition_B(cute.local_tile(b, TILE[1:], (0, None)))
    to, of = cpasync.tma_partition(
        b_copy, 0, cute.make_layout(1), cute.group_modes(right, 0, 3), cute.group_modes(boxes, 0, 3)
    )
    lefts, rights = mma.make_fragment_A(left), mma.make_fragment_B(right)
    if is_first_warp:
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive_and_expect_tx(loaded, 4 * COLUMNS * DEPTH)
        cute.copy(b_copy, of[None, 0], to[None, 0], tma_bar_ptr=loaded)
        cute.arch.mbarrier_wait(loaded, 0)
        for k in cutlass.range_constexpr(DEPTH // 8):
            mma.set(tcgen05.Field.ACCUMULATE, k > 0)
            cute.gemm(mma, sums, lefts[None, None, k, 0], rights[None, None, k, 0], sums)
        with cute.arch.elect_one():
            tcgen05.commit(multiplied)
    cute.arch.mbarrier_wait(multiplied, 0)

    load = cute.make_copy_atom(tcgen05.Ld32x32bOp(tcgen05.Repetition.x32), cutlass.Float32)
    loads = tcgen05.make_tmem_copy(load, sums)
    own = loads.get_slice(thread)
    result = cute.make_tensor(c, cute.make_layout(TILE[:2], stride=(COLUMNS, 1)))
    target = own.partition_D(parts.partition_C(result))
    values = cute.make_rmem_tensor(target.shape, cutlass.Float32)
    cute.copy(loads, own.partition_S(sums), values)
    cute.autovec_copy(values, target)
    cute.arch.barrier()
    if is_first_warp:
        cute.arch.dealloc_tmem(address, COLUMNS)


@cute.jit
def launch(a, b, c):
    major, one_block = OperandMajorMode.MN, tcgen05.CtaGroup.ONE
    mma = blackwell_helpers.make_trivial_tiled_mma(
        TFloat32, TFloat32, major, major, cutlass.Float32, one_block, TILE[:2]
    )
    a_layout = blackwell_helpers.make_smem_layout_a(mma, TILE, TFloat32, 1)
    b_layout = blackwell_helpers.make_smem_layout_b(mma, TILE, TFloat32, 1)
    b_copy, boxes = cute.nvgpu.make_tiled_tma_atom_B(
        cpasync.CopyBulkTensorTileG2SOp(one_block),
        cute.make_tensor(b, cute.make_layout(TILE[1:])),
        cute.select(b_layout, mode=[0, 1, 2]),
        TILE,
        mma,
    )
    multiply(a, boxes, c, b_copy, mma, a_layout, b_layout).launch(grid=[1], block=[ROWS])


if __name__ == "__main__":
    types = TFloat32, TFloat32, cutlass.Float32
    space = cute.AddressSpace.gmem
    cute.compile(launch, *(cute.runtime.make_ptr(each, 0, space, 16) for each in types))
