"""The wgmma routine."""

import math

import pytest
import torch
from inspection import HEAD_DIMS, command, explain, large, last_counters, resources
from reference import DTYPES, check, random_qkv
from simulator.calibration import calibrated_forms, normalized_form
from simulator.simulated_gpu import forms_of

import jitattn

CHOSEN = [
    (d, causal, dtype)
    for d in [*HEAD_DIMS, "192,dv=128"]
    for causal in (0, 1)
    for dtype in ("bf16", "e4m3")
]
SWITCHES = ["overlap", "turns", "defer", "persistent", "outbox"]
# The forms whose misreading would give wrong numbers, or a wrong idea of when data is ready.
RISKY = ("wgmma", "ldmatrix", "stmatrix", "cp.async", "mbarrier", "setmaxnreg", "cvt.rn.satfinite")


def wgmma(switches=(), warps=8, bk=64, stages=2):
    sizes = f"routine=wgmma,bq={16 * warps},bk={bk},warps={warps},stages={stages}"
    return ",".join([sizes, *(f"{name}=1" for name in switches)])


@pytest.mark.parametrize(("d", "causal", "dtype"), CHOSEN)
def test_chosen_kernel_has_no_spills_and_no_serialised_wgmma(d, causal, dtype):
    problem = large(d, causal, dtype)
    ptx = command("dump", problem, "--target=sm_90a")
    for instruction in ("wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg"):
        assert instruction in ptx
    used = resources("sm_90a", problem)
    assert (used["spill_bytes"], used["local_bytes"], used["ptxas_c75xx_messages"]) == (0, 0, 0)
    assert used["shared_bytes"] <= used["shared_bytes_limit"]


@pytest.mark.parametrize(("d", "causal", "dtype"), CHOSEN)
def test_chosen_kernel_is_right_and_uses_calibrated_forms(d, causal, dtype):
    blueprint = explain("sm_90a", large(d, causal, dtype))["blueprint"]
    d, dv = (192, 128) if isinstance(d, str) else (d, d)
    inputs = random_qkv(1, 2, 270, 650, d, dtype, hkv=1, dv=dv)
    check(*inputs, causal=bool(causal), blueprint=blueprint)
    forms = {normalized_form(each["form"]) for each in last_counters()["instructions"]}
    risky = {form for form in forms if form.startswith(RISKY)}
    assert len(risky) >= 12
    assert risky <= calibrated_forms()


@pytest.mark.parametrize(
    ("options", "own_form"),
    [
        ("op=backward,d=128,cu_seqlens_q=1,cu_seqlens_k=1", "red."),
        ("op=backward,d=192,dv=128", "red."),
        ("d=128,page_size=16", "cp.async.mbarrier"),
        ("d=128,page_size=16,k_dtype=e4m3,v_dtype=e4m3", "cvt.rn.f16x2.e4m3x2"),
    ],
)
def test_backward_and_paged_kernels_have_only_calibrated_forms(options, own_form):
    """They take several launches, so this reads their text."""
    problem = f"--problem=b=4,h=16,sq=4096,dtype=bf16,causal=1,{options}"
    forms = map(normalized_form, forms_of(command("dump", problem, "--target=sm_90a")))
    risky = {form for form in forms if form.startswith((*RISKY, own_form))}
    assert all(any(form.startswith(each) for form in risky) for each in ("wgmma", own_form))
    assert risky <= calibrated_forms()


@pytest.mark.parametrize("warps", [8, 12])
@pytest.mark.parametrize("switches", [[], *([name] for name in SWITCHES), SWITCHES], ids=str)
def test_each_switch_with_scores_that_keep_growing(switches, warps):
    q, k, v = random_qkv(1, 2, 200, 500, 48, "f16")
    # Some rows' maxima leap between blocks, and others creep.
    bias = torch.linspace(0, 0.3, 200)[:, None] * torch.arange(-500, 0)
    check(q, k, v, bias=bias, return_lse=True, blueprint=wgmma(switches, warps, bk=48, stages=3))


@pytest.mark.parametrize(
    ("dtype", "switches"),
    [("bf16", SWITCHES), ("e5m2", ["overlap", "turns", "persistent"]), ("e4m3", ["persistent"])],
)
def test_persistent_blocks_take_many_uneven_items(dtype, switches):
    q, k, v = random_qkv(50, 4, 300, 270, 32, dtype, hkv=1)
    lengths = torch.randint(271, (50,), generator=torch.Generator().manual_seed(0))
    lengths[:3] = torch.tensor([0, 64, 270])
    for entry, used in enumerate(lengths):
        k[entry, :, used:] = v[entry, :, used:] = math.nan
    check(q, k, v, causal=True, kv_lengths=lengths, blueprint=wgmma(switches))


def test_fp8_sums_stay_accurate_at_128k_keys():
    v = torch.rand(1, 1, 131072, 64, generator=torch.Generator().manual_seed(0)) + 0.5
    v = v.to(DTYPES["e4m3"])
    k = torch.zeros_like(v)
    out = jitattn.attention(
        k[:, :, :1], k, v, out_dtype="f32", blueprint=wgmma(["overlap"], bk=128)
    )
    torch.testing.assert_close(out[0, 0, 0].double(), v[0, 0].double().mean(0), atol=0, rtol=2**-12)


def test_broadcast_heads_and_interleaved_tokens_use_tma():
    q, k, v = random_qkv(2, 4, 130, 150, 64, "bf16")
    q = q.transpose(1, 2).contiguous().transpose(1, 2)
    check(q, k[:1, :1].expand_as(k), v[:, :1].expand_as(v), blueprint=wgmma(SWITCHES))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("dtype=f16,aligned=0", "TMA needs 16-byte rows"),
        ("dtype=f16,v_layout=strided", "TMA needs v's rows to be contiguous"),
        ("dtype=bf16,k_dtype=e4m3fnuz", "k is e4m3fnuz, which no instruction widens"),
        ("dtype=e4m3fnuz", "q is e4m3fnuz"),
    ],
)
def test_what_tma_cannot_take_uses_the_older_routine_and_says_so(options, why):
    report = explain("sm_90a", f"--problem=h=64,sq=2048,d=128,{options}")
    assert report["routine"] == "mma"
    assert why in report["routine_reason"]


def test_tuner_can_turn_each_switch_off():
    report = explain("sm_90a", large(128, 1))
    texts = [each["blueprint"] for each in report["candidates"] if "wgmma" in each["blueprint"]]
    assert len(set(texts)) == len(texts)
    for name in SWITCHES:
        assert {name in text for text in texts} == {True, False}
