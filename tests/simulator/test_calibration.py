"""Triton's kernels run correctly, and bugs planted in them are caught."""

import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.calibration import CASES, Attention, Matmul, calibrated_forms
from simulator.kernel_runs import replacing
from simulator.scalar_calibration import OrderedSum, ScalarOrderedSum

FP8 = ("e4m3", "e5m2")
MATMUL = Matmul("fp16")
ATTENTION = Attention("fp16", False)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_float64(gpu, case, seed):
    capability = getattr(case, "capability", 80)
    gpu.configure("sm_90a" if capability == 90 else f"sm_{capability}")
    gpu.set_seed(seed)
    assert case.error(gpu) <= 1


def test_matches_float64_without_avx2(gpu):
    gpu.library.jitattn_sim_use_baseline_host_code(1)
    assert ATTENTION.error(gpu) <= 1


def test_counts_the_work_of_a_full_size_problem(gpu):
    heads, length, dim = 2, 512, 128
    assert ATTENTION.error(gpu, heads=heads, length=length) <= 1
    counters = gpu.counters()
    assert counters["classes"]["matrix"] == 2 * heads * length * length * dim // (16 * 8 * 16)
    totals = counters["totals"]
    tensor_bytes = 2 * heads * length * dim
    assert totals["global_bytes_written"] == tensor_bytes
    assert totals["global_bytes_read"] == tensor_bytes * (1 + 2 * length // 128)
    assert totals["global_sectors"] == totals["ideal_global_sectors"]
    assert totals["shared_wavefronts"] == totals["ideal_shared_wavefronts"]


def test_the_tensor_core_forms_are_calibrated():
    assert calibrated_forms() >= {
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32",
        "ldmatrix.sync.aligned.m8n8.x2.shared.b16",
        "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16",
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16",
        "cp.async.ca.shared.global",
        "cp.async.cg.shared.global",
        "cp.async.commit_group",
        "cp.async.wait_group",
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32",
        "cvt.rna.tf32.f32",
        *(f"mma.sync.aligned.m16n8k32.row.col.f32.{a}.{b}.f32" for a in FP8 for b in FP8),
    }


def test_the_conversions_atomics_and_flags_are_calibrated():
    assert calibrated_forms() >= {
        *(f"cvt.rn.f16x2.{element}x2" for element in FP8),
        "mul.f16x2",
        "red.global.gpu.relaxed.add.v2.f32",
        "red.global.gpu.relaxed.add.v4.f32",
        "atom.global.gpu.relaxed.add.u32",
        "ld.acquire.gpu.global.b32",
        "st.release.gpu.global.b32",
        "fence.acq_rel.gpu",
        "nanosleep.u32",
    }


REGISTER = r"\s*(%r\d+)\s*"
WRONG_LAYOUTS = {
    "a1 and a2 swapped": replacing(
        rf"(mma\.sync\S+ {{[^}}]*}}), {{{REGISTER},{REGISTER},{REGISTER},", r"\1, {\2, \4, \3,"
    ),
    "b0 and b1 swapped": replacing(
        rf"(mma\.sync\S+ {{[^}}]*}}, {{[^}}]*}}), {{{REGISTER},{REGISTER}}}", r"\1, {\3, \2}"
    ),
    "not transposed": replacing(r"\.trans\.", "."),
    "wrong element type": replacing(r"f32\.f16\.f16", "f32.bf16.bf16"),
}


@pytest.mark.parametrize("case", [MATMUL, ATTENTION], ids=str)
@pytest.mark.parametrize("mistake", WRONG_LAYOUTS)
def test_a_wrong_fragment_layout_gives_wrong_results(gpu, case, mistake):
    assert not case.error(gpu, WRONG_LAYOUTS[mistake]) <= 10


@pytest.mark.parametrize("mistake", ["a1 and a2 swapped", "b0 and b1 swapped"])
@pytest.mark.parametrize("dtype", ["fp32", "fp8e4nv"])
def test_a_wrong_layout_of_tf32_or_fp8_gives_wrong_results(gpu, dtype, mistake):
    gpu.configure("sm_89")
    case = next(case for case in CASES if isinstance(case, Matmul) and case.dtype == dtype)
    assert not case.error(gpu, WRONG_LAYOUTS[mistake]) <= 10


@pytest.mark.parametrize("case", [OrderedSum(256), ScalarOrderedSum()], ids=str)
def test_a_flag_that_is_never_released_is_a_deadlock(hopper, case):
    with pytest.raises(DriverError, match=r"\ndeadlock: address .* stays 0x0.*\n.*acquire"):
        case.error(hopper, replacing(r"(@%p\d+ )?(atom|st)\S*\.release[^;]*;", ""))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("barrier", [0, 1], ids=["after the wait", "before the next copies"])
def test_a_removed_barrier_is_caught_in_any_warp_order(gpu, barrier, seed):
    gpu.set_seed(seed)
    with pytest.raises(DriverError, match=r"\n(race|unfinished-copy): "):
        ATTENTION.error(gpu, replacing(r"bar\.sync\s+0;", "", barrier))


@pytest.mark.parametrize("case", [MATMUL, ATTENTION], ids=str)
@pytest.mark.parametrize("wait", ["", "cp.async.wait_group 4;"], ids=["removed", "too lax"])
def test_a_missing_wait_is_caught(gpu, case, wait):
    with pytest.raises(DriverError, match=r"unfinished-copy: read .*cp\.async.*\n.*ldmatrix"):
        case.error(gpu, replacing(r"cp\.async\.wait_group\s+\d+;", wait))


def test_a_read_of_one_element_too_many_is_caught(gpu):
    with pytest.raises(DriverError, match=r"out-of-bounds: read .*\n.*cp\.async.*\n.*block \(1, "):
        MATMUL.error(gpu, missing_elements=1)
