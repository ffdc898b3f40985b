"""Each kind of bug is reported, and its corrected twin is not."""

import mmap

import numpy as np
import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.simulated_gpu import POISON, module_with

OWN_WORD = "mad.lo.u32 r0, tid, 4, base;"
STORE = "st.global.u32 [own], r2;"


def other_word(distance: int) -> str:
    return f"xor.b32 r1, tid, {distance}; mad.lo.u32 r1, r1, 4, base;"


def test_a_report_names_the_kind_instruction_block_and_thread(gpu):
    body = """mov.u32 r0, %ctaid.x; mul.lo.u32 r0, r0, 256; cvt.u64.u32 w0, r0;
    add.u64 w0, w0, own;
    ld.global.u32   r1, [w0];"""
    line = module_with(body).splitlines().index("    ld.global.u32   r1, [w0];") + 1
    with pytest.raises(DriverError) as caught:
        gpu.run(body, threads=64, blocks=3, words=128 + 37)
    assert caught.value.name == "CUDA_ERROR_ILLEGAL_ADDRESS"
    summary, *place = caught.value.detail.splitlines()
    assert summary.startswith("out-of-bounds: read of 4 bytes at global address 0x")
    assert summary.endswith("offset 660 in the nearest buffer, of 660 bytes")
    assert place == [
        f"  at line {line}: ld.global.u32 r1, [w0]",
        "  in block (2, 0, 0), thread (37, 0, 0)",
    ]
    assert gpu.run(body, threads=64, blocks=3, words=192) == [0] * 64


LOCAL = ".local .align 8 .b8 stack[16];"
COPY = "cp.async.ca.shared.global"


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("ld.global.u8 r0, [data+-1];", "out-of-bounds: read of 1 bytes at global"),
        ("st.global.u8 [data+4096], r0;", "out-of-bounds: write of 1 bytes at global"),
        ("ld.shared.u8 r0, [smem+4096];", "out-of-bounds: read of 1 bytes at shared"),
        ("st.shared.u32 [0], r0;", "out-of-bounds: write of 4 bytes at shared"),
        (f"{LOCAL} ld.local.u32 r0, [stack+16];", "out-of-bounds: read of 4 bytes at local"),
        (f"{LOCAL} st.local.u32 [stack+-4], r0;", "out-of-bounds: write of 4 bytes at local"),
        ("ld.param.u32 r0, [data_param+8];", "out-of-bounds: read of 4 bytes at param"),
        ("cvta.shared.u64 w0, smem; ld.global.u32 r0, [w0];", "out-of-bounds: .* global"),
        ("atom.global.add.u32 r0, [data+4096], 1;", "out-of-bounds: write"),
        (f"{COPY} [smem], [data+4096], 4, 1;", "out-of-bounds: read of 1 bytes at global"),
        ("ld.global.v4.u32 {r0, r1, r2, r3}, [data+8];", "misaligned: read of 16 bytes"),
        ("st.shared.u32 [smem+2], r0;", "misaligned: write of 4 bytes at shared"),
        (f"{LOCAL} ld.local.u64 w0, [stack+4];", "misaligned: read of 8 bytes at local"),
        (f"{COPY} [smem], [data+4], 8, 4;", "misaligned: .* global"),
        (f"{COPY} [smem+4], [data], 8;", "misaligned: .* shared"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [smem+8];", "misaligned: .* shared"),
        ("cvta.param.u64 w0, data_param; st.u32 [w0], r0;", "read-only: write .* param"),
        (f"{COPY} [smem], [data], 4, 5;", "illegal-operand: the source size 5"),
        ("shfl.sync.idx.b32 r0, tid, 0, 31, 1;", "illegal-operand: .* member mask"),
        ("bar.sync 16;", "illegal-operand: barrier 16"),
        ("t: .branchtargets end; brx.idx tid, t; end:", "illegal-operand: no branch target 1"),
        ("trap;", "trap: "),
    ],
)
def test_bad_operands(gpu, body, report):
    with pytest.raises(DriverError, match="\n" + report):
        gpu.run(body)


@pytest.mark.parametrize(
    "read",
    [
        "",
        "ld.shared.u32 r2, [r0];",
        "ld.local.u32 r2, [stack];",
        "setp.eq.u32 p0, tid, 99; @p0 mov.u32 r2, 0;",
        "setp.lt.u32 p0, tid, 99; @p0 bra skip; mov.u32 r2, 0; skip:",
    ],
)
def test_every_block_starts_poisoned(gpu, read):
    dirty = "mov.u32 r2, 1; st.shared.u32 [r0], r2; st.local.u32 [stack], r2;"
    assert gpu.run(f"{LOCAL} {OWN_WORD} {read} {STORE} {dirty}", blocks=2) == [POISON] * 32


def test_fresh_device_memory_is_nan(gpu):
    for dtype in np.float16, np.float32, np.float64:
        assert np.isnan(gpu.download(gpu.empty((5,), dtype))).all()


HAZARDS = {
    "read after write": ("st.shared.u32 [r0], tid;", "ld.shared.u32 r2, [r1];"),
    "write after read": ("ld.shared.u32 r2, [r1];", "st.shared.u32 [r0], tid;"),
    "write after write": ("st.shared.u32 [r0], tid;", "st.shared.u32 [r1], tid;"),
    "copy after read": ("ld.shared.u32 r2, [r1];", f"{COPY} [r0], [own], 4; cp.async.wait_all;"),
    "read after copy": (f"{COPY} [r0], [own], 4; cp.async.wait_all;", "ld.shared.u32 r2, [r1];"),
    "read after atomic": ("red.shared.add.u32 [r0], 1;", "ld.shared.u32 r2, [r1];"),
    "one byte": ("st.shared.u8 [r0+3], tid;", "ld.shared.u32 r2, [r1];"),
}


@pytest.mark.parametrize("hazard", HAZARDS)
@pytest.mark.parametrize(
    ("distance", "too_weak", "enough"),
    [
        (32, "bar.warp.sync -1; membar.cta;", "bar.sync 0;"),
        (64, "shr.u32 r3, tid, 6; bar.sync r3, 64;", "bar.sync 1, 128;"),
        (1, "shfl.sync.idx.b32 r3, tid, 0, 31, -1;", "bar.warp.sync -1;"),
        (16, "and.b32 r3, tid, 16; shl.b32 r3, 0xffff, r3; bar.warp.sync r3;", "barrier.sync 0;"),
        (8, "", "and.b32 r3, tid, 16; shl.b32 r3, 0xffff, r3; bar.warp.sync r3;"),
    ],
    ids=["warps", "warp pairs", "lanes", "half warps", "within half warps"],
)
def test_races(gpu, hazard, distance, too_weak, enough):
    first, second = HAZARDS[hazard]
    start = f"{OWN_WORD} {other_word(distance)} {first}"
    for seed in range(3):
        gpu.set_seed(seed)
        gpu.run(f"{start} {enough} {second}", threads=128, blocks=2)
        with pytest.raises(DriverError, match=r"\nrace: "):
            gpu.run(f"{start} {too_weak} {second}", threads=128)


def test_a_race_names_both_instructions(gpu):
    body = f"{OWN_WORD} {other_word(1)} st.shared.u32 [r0], tid; ld.shared.u32 r2, [r1];"
    report = r"read after write of shared byte 4, with no warp barrier since warp 0, lane 1 .*: st"
    with pytest.raises(DriverError, match=report + r".*\n.*ld\.shared.*\n.*thread \(0, 0, 0\)"):
        gpu.run(body)


@pytest.mark.parametrize(
    ("writes", "value"),
    [
        ("st.shared.u32 [smem], 7;", 7),
        ("st.shared.u32 [smem], 0; bar.sync 0; red.shared.add.u32 [smem], 1;", 64),
        ("add.u32 r0, base, tid; st.shared.u8 [r0], tid;", 0x03020100),
    ],
    ids=["one value", "atomics", "bytes of one word"],
)
def test_harmless_concurrent_writes(gpu, writes, value):
    assert gpu.run(f"{writes} bar.sync 0; ld.shared.u32 r2, [smem]; {STORE}", 64) == [value] * 64


def test_arrive_publishes_and_does_not_learn(gpu):
    def hand_over(producer: str, consumer: str):
        return gpu.run(
            f"""{OWN_WORD} {other_word(32)} setp.lt.u32 p0, tid, 32; mov.u32 r2, 0;
            @p0 st.shared.u32 [r0], tid; @p0 bar.{producer} 1, 64;
            @!p0 bar.{consumer} 1, 64; @!p0 ld.shared.u32 r2, [r1]; {STORE}""",
            threads=64,
        )

    assert hand_over("arrive", "sync")[32:] == list(range(32))
    with pytest.raises(DriverError, match=r"\nrace: "):
        hand_over("sync", "arrive")


@pytest.mark.parametrize(
    ("wait", "landed"),
    [("", 0), *((f"cp.async.wait_group {n};", 2 - n) for n in range(3)), ("cp.async.wait_all;", 3)],
)
def test_copies_land_only_when_waited_for(gpu, wait, landed):
    copies = "cp.async.commit_group;".join(f"{COPY} [r0+{128 * i}], [own], 4;" for i in range(3))
    for group in range(3):
        body = f"{OWN_WORD} {copies} {wait} ld.shared.u32 r2, [r0+{128 * group}]; {STORE}"
        if group < landed:
            assert gpu.run(body) == [0] * 32
        else:
            with pytest.raises(DriverError, match=r"\nunfinished-copy: read"):
                gpu.run(body)


def test_a_barrier_does_not_finish_a_copy(gpu):
    with pytest.raises(DriverError, match=r"\nunfinished-copy: write"):
        gpu.run(f"{OWN_WORD} {COPY} [r0], [own], 4; bar.sync 0; st.shared.u32 [r0], 1;")


@pytest.mark.parametrize("size", ["0", "p0"])
def test_a_copy_of_no_source_bytes_reads_nothing(gpu, size):
    body = f"""{OWN_WORD} setp.eq.u32 p0, 0, 0; mov.u64 w0, 3; {COPY} [r0], [w0], 4, {size};
    cp.async.wait_all; ld.shared.u32 r2, [r0]; add.u32 r2, r2, 5; {STORE}"""
    assert gpu.run(body) == [5] * 32


@pytest.mark.parametrize(
    "instruction",
    [
        "bar.sync 0;",
        "shfl.sync.bfly.b32 r0, tid, 1, 31, -1;",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [smem];",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {r0, r1, r2, r3}, {r4, r4, r4, r4},"
        " {r4, r4}, {r4, r4, r4, r4};",
    ],
)
@pytest.mark.parametrize("shape", ["@p0 bra skip; X skip: bar.sync 1;", "@p0 X"])
def test_a_collective_reached_by_part_of_a_warp(gpu, instruction, shape):
    body = shape.replace("X", instruction)
    gpu.run(f"setp.lt.u32 p0, tid, 32; {body}", threads=32)
    with pytest.raises(DriverError, match=r"\ndivergence: "):
        gpu.run(f"setp.lt.u32 p0, tid, 20; {body}")


def test_matrix_instructions_need_all_32_lanes(gpu):
    with pytest.raises(DriverError, match=r"\ndivergence: all 32 lanes"):
        gpu.run("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [smem];", threads=31)


def test_a_divergent_uniform_branch(gpu):
    with pytest.raises(DriverError, match=r"\ndivergence: .*\.uni"):
        gpu.run("setp.lt.u32 p0, tid, 20; @p0 bra.uni end; end:")


@pytest.mark.parametrize(
    "body", ["shr.u32 r0, tid, 5; bar.sync r0;", "bar.sync 1, 96;", "again: bra again;"]
)
def test_deadlock(gpu, body):
    gpu.set_branch_limit(100_000)
    with pytest.raises(DriverError, match=r"\ndeadlock: .*\n.*(bar|bra)"):
        gpu.run(body, threads=64)


POLLS = [
    "ld.acquire.gpu.global.u32 r2, [data+2048];",
    "ld.volatile.global.u32 r2, [data+2048];",
    "atom.global.cas.b32 r2, [data+2048], 7, 8;",
]


@pytest.mark.parametrize("poll", POLLS)
@pytest.mark.parametrize("pause", ["nanosleep.u32 20;", "bar.sync 0;"])
def test_a_spin_on_a_flag_that_nothing_sets_is_a_deadlock(gpu, poll, pause):
    body = f"""mov.u32 r2, 0; setp.eq.u32 p1, tid, 0; @!p1 bra others;
    again: @p1 {poll} {pause} setp.eq.u32 p0, r2, 0; @p0 bra again;
    others: bar.sync 0;"""
    if "bar" in pause:  # Every warp goes round.
        body = body.replace("@!p1 bra others;", "")
    with pytest.raises(DriverError, match=r"\ndeadlock: .*address 0x\w+ stays 0x0"):
        gpu.run(body, threads=64)


def test_warps_may_take_turns_through_a_flag_for_any_time(gpu):
    body = f"""shr.u32 r0, tid, 5;
    again: {POLLS[0]} setp.ne.u32 p0, r2, r0; @p0 bra again;
    add.u32 r1, r0, 1; st.release.gpu.global.u32 [data+2048], r1;
    add.u32 r0, r0, 2; setp.lt.u32 p0, r0, 80000; @p0 bra again; {STORE}"""
    assert gpu.run(body, threads=64)[::32] == [79998, 79999]


def test_the_seed_decides_the_order_of_warps(gpu):
    def order(seed: int):
        gpu.set_seed(seed)
        return tuple(gpu.run(f"atom.global.add.u32 r2, [data+2048], 1; {STORE}", 256)[::32])

    assert order(5) == order(5)
    assert len({order(seed) for seed in range(8)}) == 8
    assert sorted(order(0)) == list(range(0, 256, 32))


class TestHostMappings:
    @staticmethod
    def access(gpu, instruction: str, address: int) -> str:
        """The kind of fault, if any."""
        with gpu.kernel(module_with(instruction), "k") as kernel:
            try:
                gpu.launch(kernel, [1], [1], [np.uint64(address)])
            except DriverError as error:
                return error.detail.partition(":")[0]
        return ""

    def test_bounds_rights_and_overlap(self, gpu):
        array = np.zeros(4, np.uint64)
        start = array.ctypes.data
        load, store = "ld.global.u32 r0, [data];", "st.global.u8 [data], 9;"
        ranges = [(start + 1, 9, False), (start + 10, 5, True), (start + 1, 9, False)]
        for mapping in ranges:
            assert gpu.map_host(*mapping) == 0
        loads = [self.access(gpu, load, start + offset) for offset in (0, 4, 8, 12)]
        assert loads == ["out-of-bounds", "", "", "out-of-bounds"]
        stores = [self.access(gpu, store, start + offset) for offset in (9, 10, 14, 15)]
        assert stores == ["read-only", "", "", "out-of-bounds"]
        assert np.flatnonzero(array.view(np.uint8)).tolist() == [10, 14]
        for (address, size, _), fault in zip(ranges, ["", "", "out-of-bounds"], strict=True):
            assert gpu.unmap_host(address, size) == 0
            assert self.access(gpu, load, start + 4) == fault
        assert gpu.unmap_host(start + 1, 9) != 0

    def test_a_large_sparse_range(self, gpu):
        size = 6 << 30
        no_reserve = 0x4000
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
        start = np.frombuffer(memory, np.uint8).ctypes.data
        assert gpu.map_host(start, size, True) == 0
        assert self.access(gpu, "st.global.u8 [data], 9;", start + size - 1) == ""
        assert gpu.unmap_host(start, size) == 0
        assert memory[size - 1] == 9
