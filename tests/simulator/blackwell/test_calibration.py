"""Triton's sm_100a and sm_120a kernels run correctly, and bugs planted in them are caught."""

import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.blackwell.calibration import (
    SM_120_CASES,
    TENSOR_MEMORY_CASES,
    Attention,
    Matmul,
    Product,
    flipping,
    forms_run,
    swapping_registers,
    with_fences,
)
from simulator.blackwell.forms import TRITON_FORMS, TRITON_VARIANTS
from simulator.kernel_runs import replacing
from simulator.simulated_gpu import take_product_variants

MATMUL = Matmul("bf16", "bf16", columns=128, a_by_k=False, b_by_k=False)
SHORT_MATMUL = Matmul("bf16", "bf16", columns=32, step=32, b_by_k=False, rows=64)
FP8_MATMUL = Matmul("fp8e4nv", "fp8e5", columns=128, step=32, a_by_k=False, b_by_k=False)
ATTENTION = Attention("bf16")
UNSWIZZLED = Product("fp16", by_k=True, swizzle=0)
SHAPES = {case.shape: case for case in TENSOR_MEMORY_CASES if getattr(case, "shape", None)}


def test_they_match_float64_and_the_record_is_what_they_ran(lenient_blackwell):
    forms = set()
    take_product_variants()
    for case in TENSOR_MEMORY_CASES:
        assert case.error(lenient_blackwell) <= 1, case
        forms |= forms_run(lenient_blackwell)
    assert (forms, take_product_variants()) == (TRITON_FORMS, TRITON_VARIANTS)


@pytest.mark.parametrize("case", TENSOR_MEMORY_CASES, ids=str)
def test_with_the_isas_fences_they_keep_its_rules(blackwell, case):
    blackwell.set_seed(1)
    with pytest.raises(DriverError, match=r"with no .*tcgen05\.fence"):
        case.error(blackwell)
    assert case.error(blackwell, with_fences) <= 1


@pytest.mark.parametrize("case", SM_120_CASES, ids=str)
def test_sm_120_has_tensor_copies_and_fp8_products(gpu, case):
    gpu.configure("sm_120a")
    assert case.error(gpu) <= 1
    assert gpu.counters()["classes"].keys() >= {"async_copy", "matrix"}


# Each does to a kernel what misreading the ISA would do to the simulator.
MISREADINGS = {
    "A's transposition": (UNSWIZZLED, flipping("instruction", 1 << 15)),
    "B's transposition": (UNSWIZZLED, flipping("instruction", 1 << 16)),
    "the codes of f16 and bf16": (MATMUL, flipping("instruction", 1 << 7 | 1 << 10)),
    "which type is A's": (FP8_MATMUL, flipping("instruction", 1 << 7 | 1 << 10)),
    "a swizzle of 128 bytes as one of 64": (
        Matmul("fp32", "fp32", step=32),
        flipping("b", 6 << 61),
    ),
    "the unit of a stride": (MATMUL, flipping("a", (1024 ^ 512) // 16 << 32)),
    "the unit of a leading offset": (UNSWIZZLED, flipping("b", 8 << 16)),
    "the predicate that keeps the sums": (
        MATMUL,
        replacing(r"(tcgen05\.mma.*), %p\d+;", r"\1, 0;"),
    ),
    "the order of a load's columns": (MATMUL, swapping_registers("ld")),
    "the order of A's columns": (ATTENTION, swapping_registers("st")),
    "the split of 16x32bx2": (SHORT_MATMUL, replacing(r"(tcgen05\.ld.*), 16;", r"\1, 8;")),
    "16x64b as 16x32bx2": (
        SHAPES["16x64b"],
        replacing(r"(tcgen05\.ld\S*)16x64b(.*);", r"\g<1>16x32bx2\2, 32;"),
    ),
    **{
        f"the registers of {direction}.{shape}": (SHAPES[shape], swapping_registers(direction, 1))
        for shape in ("16x128b", "16x256b")
        for direction in ("ld", "st")
    },
}


@pytest.mark.parametrize("misreading", MISREADINGS)
def test_a_misreading_gives_wrong_results(lenient_blackwell, misreading):
    case, edit = MISREADINGS[misreading]
    assert not case.error(lenient_blackwell, edit) <= 3


def without_wait(occurrence: int):
    return replacing(r"mbarrier\.try_wait\S+ complete, [^;]*;", "mov.pred complete, 1;", occurrence)


# The kernel, the planted bug, and the report.
BUGS = {
    "no wait for a load": (MATMUL, without_wait(0), r"unfinished-copy: read .*\n.*tcgen05\.mma"),
    "no wait before a stage is refilled": (
        MATMUL,
        without_wait(2),
        r"race: write after read .* no wait since a product .*\n.*cp\.async\.bulk",
    ),
    "no wait for the last product": (MATMUL, without_wait(-1), r"unfinished-product: "),
    "no wait for the scores": (ATTENTION, without_wait(2), r"unfinished-product|uninitialised"),
    "no wait for the weights' store": (
        ATTENTION,
        replacing(r"tcgen05\.wait::st\S*;", "", 1),
        r"unfinished-store: read after write .*\n.*tcgen05\.mma",
    ),
    "no proxy fence": (
        UNSWIZZLED,
        replacing(r"fence\.proxy\.async\S*;", ""),
        r"missing-fence: .* no proxy fence .*\n.*tcgen05\.mma",
    ),
    "too few columns": (
        MATMUL,
        replacing(r"(tcgen05\.(de)?alloc.*), 128;", r"\1, 64;"),
        r"out-of-bounds: column 512 ",
    ),
    "no release": (MATMUL, replacing(r"@%p\d+ tcgen05\.dealloc.*;", ""), r"leak: "),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_in_any_warp_order(lenient_blackwell, bug, seed):
    case, edit, report = BUGS[bug]
    lenient_blackwell.set_seed(seed)
    with pytest.raises(DriverError, match=report):
        case.error(lenient_blackwell, edit)
