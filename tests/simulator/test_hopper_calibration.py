"""Triton's sm_90a kernels run correctly, and bugs planted in them are caught."""

import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.calibration import calibrated_forms, normalized_form
from simulator.hopper_calibration import (
    HOPPER_CASES,
    CopiedProduct,
    OverlappedAttention,
    SpecializedMatmul,
    TensorAttention,
    TensorMatmul,
    WordCopy,
    swizzles_of,
)
from simulator.kernel_runs import replacing

MATMUL = TensorMatmul("bf16", "bf16", step=32)
SPECIALIZED = SpecializedMatmul()
ATTENTION = TensorAttention("bf16")
FP8_ATTENTION = TensorAttention("fp8e4nv")
COPIED = CopiedProduct(by_k=True)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("case", HOPPER_CASES, ids=str)
def test_matches_float64(hopper, case, seed):
    hopper.set_seed(seed)
    assert case.error(hopper) <= 1


@pytest.mark.parametrize("case", [ATTENTION, FP8_ATTENTION], ids=str)
def test_matches_float64_without_avx2(hopper, case):
    hopper.library.jitattn_sim_use_baseline_host_code(1)
    assert case.error(hopper) <= 1


def test_a_load_may_name_the_clusters_window(hopper):
    assert MATMUL.error(hopper, replacing(r"shared::cta\.global", "shared::cluster.global")) <= 1


def test_every_swizzle_of_b_is_calibrated_in_both_orders():
    matmuls = [case for case in HOPPER_CASES if isinstance(case, TensorMatmul)]
    modes = {(case.b_by_k, swizzles_of(case.kernel())[1]) for case in matmuls}
    assert modes == {(by_k, span) for by_k in (False, True) for span in (32, 64, 128)}


def test_the_hopper_forms_are_calibrated():
    product = "wgmma.mma_async.sync.aligned.m64nNk"
    assert normalized_form("wgmma.mma_async.sync.aligned.m64n176k16.f32") == f"{product}16.f32"
    tensor = [f"cp.async.bulk.tensor.{rank}d" for rank in range(1, 6)]
    assert calibrated_forms() >= {
        *(f"{product}16.f32.{half}.{half}" for half in ("f16", "bf16")),
        *(f"{product}32.f32.{a}.{b}" for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")),
        *(f"{copy}.shared::cta.global.mbarrier::complete_tx::bytes" for copy in tensor),
        *(f"{copy}.global.shared::cta.bulk_group" for copy in tensor),
        *(f"setmaxnreg.{action}.sync.aligned.u32" for action in ("inc", "dec")),
        *(f"cvt.rn.satfinite.{pair}.f32" for pair in ("e4m3x2", "e5m2x2")),
        "stmatrix.sync.aligned.m8n8.x4.shared.b16",
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16",
        "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16",
        "mbarrier.try_wait.parity.shared::cta.b64",
        "fence.proxy.async.shared::cta",
    }


def test_counts_the_bytes_that_tensor_copies_move(hopper):
    heads, length, dim = 2, 208, 64
    assert ATTENTION.error(hopper, heads=heads, length=length) <= 1
    totals = hopper.counters()["totals"]
    tensor_bytes = 2 * heads * length * dim
    assert totals["global_bytes_written"] == tensor_bytes
    assert totals["global_bytes_read"] == tensor_bytes * (1 + 2 * 2)  # Two blocks a head.
    assert totals["global_sectors"] == 6 * tensor_bytes // 32
    warps, steps, products = 2 * heads * 8, 4, 8
    assert hopper.counters()["classes"]["matrix"] == warps * steps * products


SWAP_FRAGMENTS = replacing(r"\}, \{(%r\d+),(%r\d+),(%r\d+),", r"}, {\1,\3,\2,")


@pytest.mark.parametrize(
    ("case", "edit"),
    [
        (ATTENTION, SWAP_FRAGMENTS),
        (FP8_ATTENTION, SWAP_FRAGMENTS),
        (COPIED, replacing(r"1, 1, 0, 0;", "1, 1, 0, 1;")),
        (COPIED, replacing(r"1, 1, 0, 0;", "1, 1, 1, 0;")),
        (TensorMatmul("fp8e4nv", "fp8e5"), replacing(r"e4m3\.e5m2", "e5m2.e4m3")),
    ],
    ids=["fragments", "fp8 fragments", "trans-b", "trans-a", "fp8 types"],
)
def test_a_wrong_operand_gives_wrong_results(hopper, case, edit):
    assert not case.error(hopper, edit) <= 3


MBARRIER_WAIT = r"mbarrier\.try_wait\S+ complete, [^;]*;"
NO_WAIT = "mov.pred complete, 1;"
PRODUCT_FENCE = r"wgmma\.fence\.sync\.aligned;"
PRODUCT_WAIT = r"wgmma\.wait_group\.sync\.aligned\s+"
PROXY_FENCE = r"fence\.proxy\.async\S*;"

# The kernel, the planted bug, and the report.
BUGS = {
    "no wait for a load": (
        MATMUL,
        replacing(MBARRIER_WAIT, NO_WAIT),
        r"unfinished-copy: read during a copy .*cp\.async\.bulk.*\n.*wgmma",
    ),
    "no wait for copied words": (WordCopy(), replacing(MBARRIER_WAIT, NO_WAIT), "unfinished-copy"),
    "no wait for the values": (
        ATTENTION,
        replacing(MBARRIER_WAIT, NO_WAIT, 2),
        r"unfinished-copy: read during a copy",
    ),
    "no wait for a full stage": (
        SPECIALIZED,
        replacing(MBARRIER_WAIT, NO_WAIT, 0),
        r"(unfinished-copy|race): \w+ during",
    ),
    "no wait for an empty stage": (
        SPECIALIZED,
        replacing(MBARRIER_WAIT, NO_WAIT, 1),
        r"illegal-operand: .* only 0 of 1 are still due",
    ),
    "no wait for cp.async": (COPIED, replacing(MBARRIER_WAIT, NO_WAIT), r"unfinished-copy: read"),
    "a wait without its loop": (
        MATMUL,
        replacing(r"@!complete bra\.uni waitLoop;", ""),
        r"race: read after write .* no wait since a copy",
    ),
    "no first wgmma fence": (MATMUL, replacing(PRODUCT_FENCE, ""), r"missing-fence: .*first wgmma"),
    "no wgmma fence after the softmax": (
        ATTENTION,
        replacing(PRODUCT_FENCE, "", 1),
        r"missing-fence: no wgmma\.fence since .*cvt",
    ),
    "no wgmma wait for the scores": (
        ATTENTION,
        replacing(PRODUCT_WAIT + "0;", "", 0),
        r"unfinished-product: use of an accumulator",
    ),
    "a wait that leaves the next scores in flight": (
        OverlappedAttention("fp16"),
        replacing(PRODUCT_WAIT + "1;", "wgmma.wait_group.sync.aligned 2;"),
        r"unfinished-product: use of an accumulator|race: write during an asynchronous read",
    ),
    "no last wgmma wait": (
        SPECIALIZED,
        replacing(PRODUCT_WAIT + "0;", ""),
        r"unfinished-product: use of an accumulator",
    ),
    "a lax wgmma wait": (
        MATMUL,
        replacing(PRODUCT_WAIT + "1;", "wgmma.wait_group.sync.aligned 2;"),
        r"race: write during an asynchronous read .*wgmma.*\n.*cp\.async\.bulk",
    ),
    "no wgmma commit": (
        COPIED,
        replacing(r"wgmma\.commit_group\.sync\.aligned;", ""),
        r"unfinished-product: ",
    ),
    "no proxy fence before a store": (
        ATTENTION,
        replacing(PROXY_FENCE, "", -1),
        r"missing-fence: read after write .* no proxy fence .*stmatrix.*\n.*cp\.async\.bulk",
    ),
    "no proxy fence before a wgmma": (
        COPIED,
        replacing(PROXY_FENCE, ""),
        r"missing-fence: read after write .* no proxy fence .*cp\.async.*\n.*wgmma",
    ),
    "a stage released while its wgmma runs": (
        SpecializedMatmul(releases_early=True),
        str,
        r"race: write (during an asynchronous|after) read .*wgmma.*\n.*cp\.async\.bulk",
    ),
    "a stage released before the other warps are done": (
        SPECIALIZED,
        replacing(r"bar\.sync\s+0, 256;", "", 0),
        r"race: write (during an asynchronous|after) read .*wgmma.*\n.*cp\.async\.bulk",
    ),
    "no wait for a store": (
        SPECIALIZED,
        replacing(r"cp\.async\.bulk\.wait_group\S*\s+0;", ""),
        r"unfinished-copy: the block ends",
    ),
    "too many bytes expected": (
        SPECIALIZED,
        replacing(r"\], 12288;", "], 12304;"),
        r"deadlock: phase 0 of the mbarrier .* 0 of 1 arrivals and 16 bytes are due",
    ),
    "too few bytes expected": (
        SPECIALIZED,
        replacing(r"\], 12288;", "], 8192;"),
        r"unfinished-copy: read during a copy",
    ),
    "more registers than the pool has": (
        SPECIALIZED,
        replacing(r"u32\s+240;", "u32 248;"),
        r"deadlock: .*no other warp frees enough registers",
    ),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_in_any_warp_order(hopper, bug, seed):
    case, edit, report = BUGS[bug]
    hopper.set_seed(seed)
    with pytest.raises(DriverError, match=report):
        case.error(hopper, edit)
