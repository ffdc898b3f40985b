"""Bank conflicts and sectors, on cases worked out by hand."""

import pytest

from simulator.simulated_gpu import module_with

LOADS = {4: "u32 r1", 2: "u16 r1", 8: "u64 w1", 16: "v4.u32 {r1, r2, r3, r4}"}


def counted(gpu, opcode: str) -> dict:
    (instruction,) = (i for i in gpu.counters()["instructions"] if i["form"].startswith(opcode))
    return instruction


@pytest.mark.parametrize(
    ("size", "stride", "wavefronts", "ideal"),
    [
        (4, 4, 1, 1),
        (4, 0, 1, 1),  # A broadcast.
        (2, 2, 1, 1),  # Two lanes share each word.
        (4, 8, 2, 1),
        (4, 128, 32, 1),  # A column of a 32 x 32 tile.
        (4, 132, 1, 1),  # The same, padded.
        (8, 8, 2, 2),
        (8, 16, 4, 2),
        (16, 16, 4, 4),
        (16, 64, 16, 4),  # Each quarter warp uses two groups of banks, four deep.
    ],
)
def test_shared_loads(gpu, size, stride, wavefronts, ideal):
    gpu.run(
        f"mad.lo.u32 r0, tid, {stride}, base; ld.shared.{LOADS[size]}, [r0];", shared_bytes=8192
    )
    load = counted(gpu, "ld.shared")
    assert (load["shared_wavefronts"], load["ideal_shared_wavefronts"]) == (wavefronts, ideal)
    assert load["shared_bytes_read"] == 32 * size


@pytest.mark.parametrize(
    ("matrices", "swizzle", "wavefronts"), [(4, 0, 32), (4, 7, 4), (4, 3, 8), (2, 0, 16), (1, 7, 1)]
)
def test_ldmatrix_on_rows_of_128_bytes(gpu, matrices, swizzle, wavefronts):
    registers = ", ".join(f"r{i}" for i in range(matrices))
    gpu.run(f"""mad.lo.u32 r5, tid, 128, base; and.b32 r6, tid, {swizzle};
    mad.lo.u32 r5, r6, 16, r5;
    ldmatrix.sync.aligned.m8n8.x{matrices}.shared.b16 {{{registers}}}, [r5];""")
    load = counted(gpu, "ldmatrix")
    assert (load["shared_wavefronts"], load["ideal_shared_wavefronts"]) == (wavefronts, matrices)


@pytest.mark.parametrize(
    ("size", "stride", "offset", "sectors", "ideal"),
    [
        (4, 4, 0, 4, 4),
        (4, -4, 124, 4, 4),  # Order does not matter.
        (4, 4, 4, 5, 4),
        (4, 8, 0, 8, 4),
        (4, 128, 0, 32, 4),
        (4, 0, 0, 1, 1),
        (2, 2, 0, 2, 2),
        (16, 16, 0, 16, 16),
        (16, 32, 0, 32, 16),
    ],
)
def test_global_loads(gpu, size, stride, offset, sectors, ideal):
    gpu.run(f"mad.wide.s32 w0, tid, {stride}, data; ld.global.{LOADS[size]}, [w0+{offset}];")
    load = counted(gpu, "ld.global")
    assert (load["global_sectors"], load["ideal_global_sectors"]) == (sectors, ideal)
    assert load["global_bytes_read"] == 32 * size


def test_a_copy_counts_on_both_sides(gpu):
    body = """mad.lo.u32 r0, tid, 32, base; mad.wide.u32 w0, tid, 16, data;
    setp.lt.u32 p0, tid, 8; selp.u32 r1, 16, 0, p0;
    cp.async.cg.shared.global [r0], [w0], 16, r1;"""
    gpu.run(body, blocks=3)
    assert counted(gpu, "cp.async") == {
        "line": module_with(body).count("\n") - 2,
        "text": "cp.async.cg.shared.global [r0], [w0], 16, r1",
        "form": "cp.async.cg.shared.global",
        "class": "async_copy",
        "executed": 3,
        "shared_wavefronts": 3 * 8,
        "ideal_shared_wavefronts": 3 * 4,
        "global_sectors": 3 * 4,
        "ideal_global_sectors": 3 * 4,
        "global_bytes_read": 3 * 128,
        "global_bytes_written": 0,
        "shared_bytes_read": 0,
        "shared_bytes_written": 3 * 512,
        "tensor_bytes_read": 0,
        "tensor_bytes_written": 0,
        "tensor_multiply_adds": 0,
    }


def test_totals_and_classes_leave_out_inactive_lanes_and_warps(gpu):
    gpu.run("setp.lt.u32 p0, tid, 9; @p0 st.global.u32 [own], tid; bar.sync 0;", threads=64)
    counters = gpu.counters()
    classes = {"load": 2, "move": 4, "integer": 2, "compare": 2, "store": 1, "barrier": 2}
    assert counters["classes"] == classes | {"control": 2}
    totals = counters["totals"]
    assert (totals["executed"], totals["global_bytes_written"], totals["global_sectors"]) == (
        15,
        36,
        2,
    )
