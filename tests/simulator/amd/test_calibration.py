"""Other compilers' AMD kernels run correctly, and bugs planted in them are caught."""

import pytest
import torch
from gpu_kit.cuda_driver import DriverError

from simulator.amd.code_objects import (
    NO_OP,
    outcome,
    outcome_without,
    overwriting,
    places_of,
    rewriting,
)
from simulator.amd.expressions import Expressions
from simulator.amd.lane_kernels import RowSums
from simulator.amd_calibration import (
    AMD_CASES,
    CDNA,
    CONVERTERS,
    NATIVE_FP8,
    OTHER_CASES,
    MatmulThroughLds,
    converted,
)
from simulator.calibration import Attention, Matmul
from simulator.kernel_runs import FP8_FORMATS
from simulator.scalar_calibration import OrderedSum


def matmul(target, dtype="fp16", **options):
    return Matmul(dtype, capability=target, tile=32 if target in CDNA else 16, **options)


def attention(target):
    return next(x for x in AMD_CASES if isinstance(x, Attention) and x.capability == target)


@pytest.mark.parametrize("case", AMD_CASES, ids=str)
def test_matches_float64(hip, case):
    gpu = hip(case.capability)
    for seed in (0, 1):
        gpu.set_seed(seed)
        assert case.error(gpu) <= 1
    assert gpu.counters()["classes"]["matrix"] > 0


@pytest.mark.parametrize("case", OTHER_CASES, ids=str)
def test_gives_the_exact_bits(hip, case):
    gpu = hip(case.capability)
    if isinstance(case, Expressions):
        assert case.disagreements(gpu) == []
    else:
        assert case.error(gpu) == 0


@pytest.mark.parametrize(
    ("target", "name"), [(target, name) for target, names in NATIVE_FP8.items() for name in names]
)
@pytest.mark.parametrize("compiler", CONVERTERS)
def test_fp8_conversions_match_pytorch(hip, target, name, compiler):
    gpu, dtype = hip(target), FP8_FORMATS[name]
    codes = torch.arange(256).to(torch.uint8).view(dtype)
    wide = converted(gpu, target, compiler, codes, torch.float32)
    torch.testing.assert_close(wide, codes.float(), atol=0, rtol=0, equal_nan=True)
    exact = wide[wide.isfinite()].unique()
    ties = exact[1:] / 2 + exact[:-1] / 2
    values = torch.cat([exact, ties, ties * 1.001, ties * 0.999])
    values = torch.nn.functional.pad(values, (0, -len(values) % 256))
    assert torch.equal(
        converted(gpu, target, compiler, values, dtype).float(), values.to(dtype).float()
    )


SWAPPED_FACTORS = r"(v_(?:wmma|mfma)\w+ \S+) (\S+) (\S+)", r"\1 \3 \2"
# A kernel, an edit of its instructions, and what comes of it.
MISREADINGS = [
    *((matmul(target), *SWAPPED_FACTORS, "wrong") for target in ("gfx1100", "gfx1201")),
    (matmul("gfx942", "fp32"), *SWAPPED_FACTORS, "wrong"),
    (matmul("gfx1100"), "16x16x16_f16", "16x16x16_bf16", "wrong"),
    (matmul("gfx1201", "fp8e4nv", right_dtype="fp8e5"), "bf8_fp8", "fp8_bf8", "wrong"),
    (matmul("gfx1100"), "0x31027000", "0x27000", "illegal-operand"),  # CDNA's descriptor.
    (matmul("gfx1201"), "0x31027000", "0x21027000", "out-of-bounds"),  # With no range check.
    (matmul("gfx1201"), "ttmp7", "ttmp9", "wrong"),
    # The halves of the wave then hold different weights.
    (attention("gfx1100"), "v_permlanex16", "v_permlane16", "illegal-operand"),
    (attention("gfx1201"), "v_permlanex16", "v_permlane16", "wrong"),
    (attention("gfx1151"), r"(v_\w+_b16\w* v\d+)\.h([^:]*?)(?: op_sel.*)?$", r"\1.l\2", "wrong"),
    (attention("gfx1151"), r"v_dual_(mul_f32 .*) :: v_dual_mul.*", r"v_\1", "wrong"),
    (attention("gfx950"), "ds_read_b64_tr_b16", "ds_read_b64", "wrong"),
    (attention("gfx950"), "v_permlane32_swap", "v_permlane16_swap", "wrong"),
    *((RowSums(target), "row_shr", "row_shl", "wrong") for target in ("gfx942", "gfx1100")),
    (Expressions("gfx1151", "by_wave"), "s_cmp_lt_f32", "s_cmp_le_f32", "wrong"),
    (Expressions("gfx1201", "by_lane"), "v_maxmin_num_f32", "v_minmax_num_f32", "wrong"),
    (RowSums("gfx942"), "row_bcast:31", "row_bcast:15", "wrong"),
    *((OrderedSum(128, x), "atomic_swap", "atomic_and", "deadlock") for x in ("gfx942", "gfx1201")),
]


@pytest.mark.parametrize(("case", "pattern", "replacement", "expected"), MISREADINGS, ids=str)
def test_a_misreading_is_caught(hip, case, pattern, replacement, expected):
    gpu = hip(case.capability)
    assert outcome(gpu, case, rewriting(gpu, case, pattern, replacement)) == expected


@pytest.mark.parametrize("target", NATIVE_FP8)
def test_a_removed_wait_is_caught(hip, target):
    gpu, case = hip(target), attention(target) if target in CDNA else matmul(target)
    split = [rf"s_wait_{counter}cnt \w+" for counter in ("load", "ds", "km")]
    joined = [rf"s_waitcnt {counter}cnt\(\d+\)" for counter in ("vm", "lgkm")]
    faults = []
    for wait in split if target == "gfx1201" else joined:
        places = places_of(gpu, case, wait)[:12]
        faults += [outcome_without(gpu, case, place) for place in places]
        # A later, stricter wait makes a few of them needless.
        assert faults[-len(places) :].count(None) < len(places) / 2
    assert "unfinished-load" in faults


@pytest.mark.parametrize(
    "case", [matmul("gfx950"), *(x for x in AMD_CASES if isinstance(x, MatmulThroughLds))], ids=str
)
def test_a_load_into_lds_needs_its_wait(hip, case):
    gpu = hip(case.capability)
    assert places_of(gpu, case, "buffer_load_dword.* lds")
    edit = rewriting(gpu, case, r"vmcnt\(\d+\)", "vmcnt(62)")
    assert outcome(gpu, case, edit) == "unfinished-copy"


def test_a_write_to_lds_needs_a_wait_before_its_barrier(hip):
    gpu, case = hip("gfx942"), Matmul("fp16", capability="gfx942", tile=32)
    waits = set(places_of(gpu, case, r"s_waitcnt lgkmcnt\(0\)"))
    before = [place - 4 for place in places_of(gpu, case, "s_barrier") if place - 4 in waits]
    assert "race" in {outcome_without(gpu, case, place) for place in before}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", [*CDNA, "gfx1100", "gfx1201"])
def test_a_removed_barrier_is_caught_in_any_wave_order(hip, target, seed):
    gpu, case = hip(target), matmul(target)
    gpu.set_seed(seed)
    halves = ["s_barrier_signal.*", "s_barrier_wait.*"] if target == "gfx1201" else ["s_barrier"]
    barriers = zip(*(places_of(gpu, case, half) for half in halves), strict=True)
    faults = [outcome_without(gpu, case, *places) for places in barriers]
    assert set(faults) <= {"race", "unfinished-copy", None}
    assert faults.count(None) < len(faults) / 2


def test_a_read_of_one_element_too_many_is_caught(hip):
    with pytest.raises(
        DriverError, match=r"out-of-bounds: read .*\n.*buffer_load.*\n.*block \(1, "
    ):
        Matmul("fp16", capability="gfx942", tile=32).error(hip("gfx942"), missing_elements=1)


def test_code_for_another_chip_and_an_unknown_instruction_are_refused(hip):
    case = Matmul("fp16", capability="gfx942", tile=32)
    with pytest.raises(DriverError, match="not for gfx90a"):
        case.error(hip("gfx90a"))
    gpu = hip("gfx942")
    place = places_of(gpu, case, "s_barrier")[0]
    halt = (0xBF8D0001).to_bytes(4, "little")
    with pytest.raises(DriverError, match="s_sethalt 1: the opcode is not simulated"):
        case.error(gpu, overwriting({place: halt}))


@pytest.mark.parametrize("target", CDNA)
def test_a_removed_nop_is_caught_and_named(hip, target):
    gpu, case = hip(target), Attention("fp16", False, target, 32)
    place = places_of(gpu, case, r"s_nop ([3-9]|1\d)")[0]
    named = (
        r"wait-states: it takes an MFMA's result after \d+ of \d+ wait states from line \d+: v_mfma"
    )
    with pytest.raises(DriverError, match=named):
        case.error(gpu, overwriting({place: NO_OP}))


@pytest.mark.parametrize(
    ("target", "wait"), [("gfx1100", "s_waitcnt_depctr .*"), ("gfx1201", "s_wait_alu .*")]
)
def test_a_removed_wait_for_an_alu_is_caught(hip, target, wait):
    """LLVM leaves these only where its own rule asks, so the two rules should nearly agree."""
    gpu, case = hip(target), Expressions(target, "by_lane")
    faults = [outcome_without(gpu, case, place) for place in places_of(gpu, case, wait)[:12]]
    assert set(faults) <= {"wait-states", None}
    assert faults.count(None) < len(faults) / 2
