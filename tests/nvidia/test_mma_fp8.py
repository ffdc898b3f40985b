"""fp8 on mma.sync. It runs on sm_80, which widens by bits, and on sm_89, which has instructions."""

import os

import pytest
import torch
from inspection import explain, large, last_counters, resources
from reference import DTYPES, check, random_qkv

import jitattn

TARGET = os.environ["JITATTN_SIMULATE"]
SMALL = "routine=mma,bq=32,bk=32,warps=2,stages=2"
on_ada = pytest.mark.skipif(TARGET != "sm_89", reason="it needs fp8 instructions, or no simulator")


@pytest.mark.parametrize(
    ("dtypes", "d", "dv", "blueprint"),
    [
        ("bf16 e4m3 e4m3", 64, 64, "routine=mma,bq=64,bk=48,warps=2,stages=2,defer=1"),
        ("f16 e5m2 e5m2", 48, 80, SMALL),
        ("bf16 bf16 e4m3", 64, 16, SMALL),
        ("bf16 e5m2 e4m3fnuz", 37, 21, SMALL),
        ("e4m3 e4m3 e5m2", 144, 96, "routine=mma,bq=32,bk=16,warps=4,stages=2,slices=2"),
    ],
)
def test_any_mix_of_dtypes(dtypes, d, dv, blueprint):
    inputs = random_qkv(1, 2, 70, 110, d, hkv=1, dv=dv)
    q, k, v = (x.to(DTYPES[name]) for x, name in zip(inputs, dtypes.split(), strict=True))
    check(q, k, v, causal=True, return_lse=True, blueprint=blueprint)


def test_bytes_come_by_asynchronous_copies_and_meet_no_bank_conflict():
    q, k, v = random_qkv(1, 1, 32, 256, 128, "bf16", kv_dtype="e4m3")
    check(q, k, v, blueprint=SMALL)
    ran = last_counters()["instructions"]
    copied = sum(each["global_bytes_read"] for each in ran if each["class"] == "async_copy")
    assert copied == q.nbytes + k.nbytes + v.nbytes
    loads = [each for each in ran if each["class"] == "matrix_load"]
    assert sum(each["shared_wavefronts"] for each in loads) == 2 * (k.nbytes + v.nbytes) // 128


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_every_code_widens_exactly_in_k_and_in_v(name):
    codes = torch.arange(256).to(torch.uint8).view(DTYPES[name])
    # A row for each code, which moves through the columns, and one key for each row.
    rows = torch.zeros(256, 32, dtype=torch.uint8)
    rows[torch.arange(256), torch.arange(256) % 32] = codes.view(torch.uint8)
    rows = rows.view(codes.dtype)[:, None, None]
    q = torch.ones(rows.shape, dtype=torch.bfloat16)
    options = {"scale": 1, "return_lse": True, "out_dtype": "f32", "blueprint": SMALL}
    out, _ = jitattn.attention(q, torch.zeros_like(rows), rows, **options)
    torch.testing.assert_close(out, rows.float(), atol=0, rtol=0, equal_nan=True)
    _, lse = jitattn.attention(q, rows, rows, **options)
    score = codes.float().where(codes.float() != torch.inf, torch.nan)
    torch.testing.assert_close(lse.flatten(), score, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("exponent", [-126, -40, 0, 40, 110])
def test_a_bf16_query_may_have_any_magnitude(exponent):
    q, k, v = random_qkv(1, 1, 32, 64, 64, "bf16", kv_dtype="e4m3")
    # Each row has its own.
    q = q * 2.0 ** (exponent + torch.arange(32)[:, None] % 8).to(q.dtype)
    scale = 2.0 ** -(exponent + 7)
    exact = (q.double() @ k.double().mT * scale).softmax(-1) @ v.double()
    out = jitattn.attention(q, k, v, scale=scale, out_dtype="f32", blueprint=SMALL)
    torch.testing.assert_close(out.double(), exact, atol=2.0**-10, rtol=0)


def test_a_bf16_query_keeps_weights_that_f16_would_lose():
    q, k, v = (torch.zeros(1, 1, length, 16) for length in (1, 4096, 4096))
    q[..., 0], k[:, :, 0, 0], v[:, :, 1:] = 1, 18, 1
    k, v = k.to(DTYPES["e4m3"]), v.to(DTYPES["e4m3"])
    check(q.bfloat16(), k, v, scale=1, blueprint=SMALL)


@on_ada
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_decode_from_fp8_takes_few_more_instructions_than_from_16_bits(dtype):
    problem = f"--problem=b=32,h=32,hkv=8,sq=1,sk=8192,d=128,dtype={dtype}"
    narrow = problem + ",k_dtype=e4m3,v_dtype=e4m3"
    blueprint = explain("sm_90a", narrow)["blueprint"]
    of_fp8, of_wide = (resources("sm_90a", each, blueprint) for each in (narrow, problem))
    assert of_fp8["spill_bytes"] == 0
    assert of_fp8["loop_instructions"] <= 1.5 * of_wide["loop_instructions"]


@on_ada
@pytest.mark.parametrize(
    ("dtypes", "d", "dv", "blueprint"),
    [
        ("e4m3 e4m3 e4m3", 128, 64, "routine=mma,bq=64,bk=64,warps=2,stages=2"),
        ("e5m2 e4m3 e5m2", 165, 21, SMALL),
        ("e4m3 e5m2 e4m3", 120, 48, "routine=mma,bq=16,bk=160,warps=2,stages=2,slices=2"),
    ],
)
def test_fp8_products(dtypes, d, dv, blueprint):
    inputs = random_qkv(1, 2, 70, 200, d, hkv=1, dv=dv)
    q, k, v = (x.to(DTYPES[name]) for x, name in zip(inputs, dtypes.split(), strict=True))
    check(q, k, v, causal=True, return_lse=True, out_dtype="bf16", blueprint=blueprint + ",fp8=1")
    forms = {each["form"] for each in last_counters()["instructions"] if each["class"] == "matrix"}
    assert {form.split(".")[3] for form in forms} == {"m16n8k32"}


@on_ada
def test_a_long_sum_of_fp8_products_stays_accurate():
    v = (random_qkv(1, 1, 1, 32768, 16)[2].abs() / 4 + 0.5).to(DTYPES["e4m3"])
    k = torch.zeros_like(v)
    out = jitattn.attention(k[:, :, :1], k, v, out_dtype="f32", blueprint=SMALL + ",fp8=1")
    torch.testing.assert_close(out[0, 0, 0].double(), v[0, 0].double().mean(0), atol=0, rtol=1e-5)


@on_ada
@pytest.mark.parametrize("target", ["sm_89", "sm_120"])
def test_the_tuner_can_try_fp8_products_and_do_without(target):
    problem = large(128, 1, "e4m3")
    candidates = [each["blueprint"] for each in explain(target, problem)["candidates"]]
    assert {"fp8=1" in each for each in candidates if "mma" in each} == {False, True}
    used = resources(target, problem, next(each for each in candidates if "fp8=1" in each))
    assert (used["spill_bytes"], used["loop_QMMA"] > 0) == (0, True)


def test_fp8_products_are_refused_with_a_reason():
    q, k, v = random_qkv(1, 1, 32, 32, 32, "e4m3")
    for inputs, blueprint, options, why in [
        ((q.half(), k, v), SMALL, {}, "needs q in e4m3 or e5m2"),
        ((q, k, v), SMALL + ",defer=1", {}, "no room for defer"),
        ((q, k, v), SMALL.replace("bk=32", "bk=48"), {}, "multiple of 32"),
        ((q, k, v), SMALL, {"batch_invariant": True}, "takes no fp8"),
    ]:
        expected = why if TARGET == "sm_89" or options else "sm_80 has no fp8 mma.sync"
        with pytest.raises(jitattn.InvalidArgument, match=expected):
            jitattn.attention(*inputs, blueprint=blueprint + ",fp8=1", **options)
