"""Rules of the ISA guides that no compiler's kernel shows, each on a few lines of assembly."""

import numpy as np
import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.amd.code_objects import compiled, lanes_of

# The lines start with the thread's index in v0, and the address of 256 counting words in s[8:9].
# They leave their result in v1.
KERNEL = """
typedef __attribute__((address_space(1))) unsigned* Words;
__attribute__((amdgpu_kernel, visibility("protected"))) void k(Words in, Words out) {
  unsigned thread = __builtin_amdgcn_workitem_id_x(), result;
  asm volatile("%s" : "=&{v1}"(result) : "{v0}"(thread), "{s[8:9]}"(in) : %s);
  out[thread] = result;
}
"""
CLOBBERS = [*(f"v{i}" for i in range(2, 48)), *(f"s{i}" for i in range(10, 16)), "vcc", "memory"]


def run(gpu, target, lines, waves=1, flags=()):
    body = "\\n".join(line.strip() for line in lines.replace(";", "\n").splitlines())
    source = KERNEL % (body, ", ".join(f'"{name}"' for name in CLOBBERS))
    code = compiled(target, source, "-w", *flags)
    threads = waves * lanes_of(target)
    out = gpu.empty((threads,), np.uint32)
    with gpu.kernel(code, "k") as kernel:
        words = gpu.upload(np.arange(256, dtype=np.uint32))
        gpu.launch(kernel, [1], [threads], [words, out], shared_bytes=1024)
    return gpu.download(out).tolist()


def test_the_halves_of_a_dual_instruction_read_before_they_write(hip):
    swap = "v_mov_b32 v2, v0; v_mov_b32 v1, 7; v_dual_mov_b32 v2, v1 :: v_dual_mov_b32 v1, v2"
    assert run(hip("gfx1100"), "gfx1100", swap) == list(range(32))


@pytest.mark.parametrize(
    ("target", "load", "flags", "in_range"),
    [
        ("gfx942", "buffer_load_dword", 0x27000, 20),
        ("gfx1100", "buffer_load_b32", 0x31027000, 12),
        ("gfx1100", "buffer_load_b32", 0x21027000, 32),
    ],
)
def test_only_rdna_counts_the_scalar_offset_in_a_range_check(hip, target, load, flags, in_range):
    lines = f"""s_mov_b32 s10, 80; s_mov_b32 s11, {flags}; s_mov_b32 s12, 32
    v_lshlrev_b32 v2, 2, v0; {load} v1, v2, s[8:11], s12 offen; s_waitcnt vmcnt(0)"""
    wanted = [8 + lane if lane < in_range else 0 for lane in range(lanes_of(target))]
    assert run(hip(target), target, lines) == wanted


ADDRESS = "v_lshlrev_b32 v2, 2, v0"
LOAD = f"{ADDRESS}; global_load_b32 v1, v2, s[8:9]"
STORE = "global_store_b32 v2, v0, s[8:9]"
PRODUCT = "v_wmma_f32_16x16x16_f16 v[8:15], v[16:19], v[20:23], 0"
PRODUCT_OF_IT = "v_wmma_f32_16x16x16_f16 v[24:31], v[16:19], v[8:11], 0"
EXP = "v_exp_f32 v2, v0"
USE = "v_add_f32 v1, v2, v2"
FIVE = "; ".join(["v_nop"] * 5)
WRITE = f"{ADDRESS}; ds_store_b32 v2, v0"
READ = "v_xor_b32 v2, 128, v2; ds_load_b32 v1, v2; s_wait_dscnt 0"
# A chip, lines with a fault, what repairs them in place of the "@", and the fault.
FAULTS = [
    # RDNA counts stores apart from loads.
    (
        "gfx1100",
        f"{LOAD}; {STORE}; s_waitcnt vmcnt(1); @; v_mov_b32 v3, v1",
        "s_waitcnt vmcnt(0)",
        "unfinished-load",
    ),
    (
        "gfx1201",
        f"{LOAD}; @; global_load_b32 v1, v2, s[8:9]; s_wait_loadcnt 0",
        "s_wait_loadcnt 0",
        "unfinished-load",
    ),
    (
        "gfx1201",
        "s_load_b32 s10, s[8:9], 0; s_wait_dscnt 0; @; v_mov_b32 v1, s10",
        "s_wait_kmcnt 0",
        "unfinished-load",
    ),
    ("gfx1201", f"{PRODUCT}; s_nop 7; @; {PRODUCT_OF_IT}", "v_nop", "wait-states"),
    ("gfx1100", f"{EXP}; {FIVE}; @; {USE}", "v_nop", "wait-states"),
    ("gfx1100", f"{EXP}; v_exp_f32 v3, v0; @; {USE}", "v_exp_f32 v4, v0", "wait-states"),
    (
        "gfx1100",
        "v_cmpx_eq_u32 v0, v0; v_nop; @; v_permlanex16_b32 v1, v0, 0, 0",
        "v_mov_b32 v2, v0",
        "wait-states",
    ),
    (
        "gfx1201",
        "v_mov_b32 v2, s11; s_mov_b32 s10, 1; s_wait_alu 0xf1fd; @; s_mov_b32 s12, s10",
        "s_wait_alu 0xfffe",
        "wait-states",
    ),
    (
        "gfx1201",
        "v_mov_b32 v2, s10; v_readfirstlane_b32 s10, v0; s_wait_alu 0xfffc; @; v_mov_b32 v1, s10",
        "s_wait_alu 0xf1ff",
        "wait-states",
    ),
    # Only what is over before the signal is ordered.
    (
        "gfx1201",
        f"{WRITE}; @; s_barrier_signal -1; s_wait_dscnt 0; s_barrier_wait -1; {READ}",
        "s_wait_dscnt 0",
        "race",
    ),
    ("gfx1201", "@; s_barrier_wait -1", "s_barrier_signal -1", "deadlock"),
    ("gfx1201", "s_barrier_signal -1; @", "s_barrier_wait -1", "illegal-operand"),
    (
        "gfx942",
        "v_mfma_f32_16x16x4_f32 v[8:11], v2, v3, 0; s_nop 8; @; v_mov_b32 v1, v8",
        "s_nop 0",
        "wait-states",
    ),
]


@pytest.mark.parametrize(("target", "lines", "repair", "fault"), FAULTS)
def test_a_fault_is_found_and_its_repair_is_enough(hip, target, lines, repair, fault):
    gpu = hip(target)
    with pytest.raises(DriverError, match=f"\n{fault}: "):
        run(gpu, target, lines.replace("@", ""), waves=2)
    run(gpu, target, lines.replace("@", repair), waves=2)


def test_before_rdna_4_a_load_of_half_a_register_holds_all_of_it(hip):
    lines = f"{ADDRESS}; global_load_d16_b16 v1, v2, s[8:9]; v_mov_b16 v1.h, 1"
    flags = ["-Xclang", "-target-feature", "-Xclang", "+real-true16"]
    with pytest.raises(DriverError, match="unfinished-load"):
        run(hip("gfx1100"), "gfx1100", f"{lines}; s_waitcnt vmcnt(0)", flags=flags)
    result = run(hip("gfx1201"), "gfx1201", f"{lines}; s_wait_loadcnt 0", flags=flags)
    assert result == [1 << 16 | lane for lane in range(32)]


def test_a_load_into_lds_is_ordered_though_a_later_read_is_unfinished(hip):
    lines = f"""{ADDRESS}; s_nop 0; v_readfirstlane_b32 s10, v2; s_mov_b32 m0, s10; s_nop 4
    ds_read_b32 v3, v2 offset:512; global_load_lds_dword v2, s[8:9]; s_waitcnt vmcnt(0); s_barrier
    v_xor_b32 v2, 256, v2; ds_read_b32 v1, v2; s_waitcnt lgkmcnt(0)"""
    gpu = hip("gfx942")
    assert run(gpu, "gfx942", lines, waves=2) == [thread ^ 64 for thread in range(128)]
    with pytest.raises(DriverError, match=r"\n(race|unfinished-copy): "):
        run(gpu, "gfx942", lines.replace("s_barrier", ""), waves=2)


@pytest.mark.parametrize("seed", range(3))
def test_a_polling_wave_lets_the_others_run(hip, seed):
    lines = """v_readfirstlane_b32 s10, v0; v_mov_b32 v2, 0; s_cmp_eq_u32 s10, 0; s_cbranch_scc1 1
    v_mov_b32 v3, 5; s_cbranch_scc1 2; global_store_b32 v2, v3, s[8:9]
    global_load_b32 v1, v2, s[8:9] glc; s_waitcnt vmcnt(0); v_cmp_eq_u32 vcc_lo, 0, v1
    s_cbranch_vccnz -5"""
    gpu = hip("gfx1100")
    gpu.set_seed(seed)
    assert run(gpu, "gfx1100", lines, waves=2) == [5] * 64
    with pytest.raises(DriverError, match=r"deadlock: address 0x\w+ stays 0x0"):
        run(gpu, "gfx1100", lines)


@pytest.mark.parametrize(
    "target", ["gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1152", "gfx1153", "gfx1200"]
)
def test_each_chip_of_a_family_takes_its_own_code(hip, target):
    assert run(hip(target), target, "v_mov_b32 v1, v0", waves=2) == list(range(64))


def test_waves_of_64_are_refused_on_rdna(hip):
    with pytest.raises(DriverError, match="only waves of 32 are simulated on gfx1100"):
        run(hip("gfx1100"), "gfx1100", "", flags=["-mwavefrontsize64"])
