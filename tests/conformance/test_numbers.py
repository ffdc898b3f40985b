"""Values on which attention libraries have failed their users."""

import math

import pytest
import torch
from reference import DTYPES, FP8, check, random_qkv

import jitattn


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_row_with_no_visible_key_is_zero(dtype):
    q, k, v = random_qkv(1, 2, 40, 70, 64, dtype)
    mask = torch.ones(40, 70, dtype=torch.bool)
    mask[5] = False
    out, lse = check(q, k, v, mask=mask, return_lse=True)
    assert (out[:, :, 5] == 0).all()
    assert (lse[:, :, 5] == -math.inf).all()


def test_row_with_no_visible_key_has_its_sink_as_lse():
    q, k, v = random_qkv(1, 3, 9, 4, 16)
    sinks = torch.tensor([1.5, -200.0, -math.inf])
    out, lse = check(q, k, v, causal=True, sinks=sinks, return_lse=True)
    assert (out[:, :, :5] == 0).all()
    assert torch.equal(lse[0, :, 0], sinks)


def test_most_negative_bias_is_a_number():
    q, k, v = random_qkv(1, 1, 441, 441, 64)
    bias = torch.zeros(441, 441)
    bias[7] = torch.finfo(torch.float32).min
    out = check(q, k, v, bias=bias)
    torch.testing.assert_close(out[0, 0, 7], v[0, 0].mean(0), atol=1e-6, rtol=0)


def test_huge_scores_leave_no_residue():
    x = torch.full((1, 1, 1, 64), 133120, dtype=torch.bfloat16)
    for scale in (None, 0.3):
        assert torch.equal(jitattn.attention(x, x, x, scale=scale), x)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("scale", [0.0, -0.125])
def test_causal_with_zero_or_negative_scale(dtype, scale):
    check(*random_qkv(1, 2, 70, 70, 64, dtype), causal=True, scale=scale)


@pytest.mark.parametrize("dtype", ["f32", "f16", "e4m3"])
@pytest.mark.parametrize("causal", [False, True])
def test_slots_past_kv_lengths_have_no_effect(dtype, causal):
    q, k, v = random_qkv(4, 2, 5, 128, 64, dtype)
    options = {"kv_lengths": torch.tensor([32, 64, 96, 48]), "causal": causal}
    results = []
    for filler in (0.0, math.nan):
        for entry, used in enumerate(options["kv_lengths"]):
            k[entry, :, used:] = v[entry, :, used:] = filler
        results.append(check(q, k, v, **options).float())
    assert torch.equal(*results)


def test_long_f16_sum_does_not_overflow():
    k = torch.zeros(1, 1, 40000, 64, dtype=torch.float16)
    assert (jitattn.attention(k[:, :, :2], k, k + 4) == 4).all()


def test_long_fp8_sum_stays_accurate():
    v = (torch.rand(1, 1, 131072, 16, generator=torch.Generator().manual_seed(0)) + 0.5).to(
        DTYPES["e4m3"]
    )
    k = torch.zeros_like(v)
    out = jitattn.attention(k[:, :, :1], k, v, out_dtype="f32")
    torch.testing.assert_close(out[0, 0, 0].double(), v[0, 0].double().mean(0), atol=0, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_one_causal_query_in_both_alignments(dtype):
    q, k, v = random_qkv(1, 2, 1, 50, 64, dtype)
    assert torch.equal(check(q, k, v, causal="top_left"), v[:, :, :1])
    assert torch.equal(check(q, k, v, causal="bottom_right"), jitattn.attention(q, k, v))


def test_nan_reaches_only_the_rows_that_see_it():
    q, k, v = random_qkv(1, 1, 40, 40, 16)
    k[0, 0, 30, 3] = math.nan
    out, lse = jitattn.attention(q, k, v, causal=True, return_lse=True)
    assert out[0, 0, :30].isfinite().all()
    assert out[0, 0, 30:].isnan().all()
    assert lse[0, 0, 30:].isnan().all()


def through_attention(values, out_dtype):
    """With one key, the output is V converted."""
    v = values.view(-1, 1, 1, 256)
    zeros = torch.zeros(len(v), 1, 1, 1)
    q = zeros if v.itemsize == 1 else zeros.to(v.dtype)
    # A CPU's bf16 dot instructions flush subnormals; test_pairs.py holds them to that.
    usual = jitattn.blueprints(q, q, v, out_dtype=out_dtype)
    first = next(text for text in usual if "pairs" not in text)
    options = {} if first == usual[0] else {"blueprint": first}
    return jitattn.attention(q, q, v, out_dtype=out_dtype, **options).flatten()


def assert_same(got, expected):
    torch.testing.assert_close(got.float(), expected.float(), atol=0, rtol=0, equal_nan=True)


def every_code(dtype):
    if dtype.itemsize == 1:
        return torch.arange(256).to(torch.uint8).view(dtype)
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


@pytest.mark.parametrize("name", ["f16", "bf16", *FP8])
def test_every_code_widens_exactly(name):
    codes = every_code(DTYPES[name])
    assert_same(through_attention(codes, "f32"), codes)


@pytest.mark.parametrize("name", ["f16", "bf16", *FP8])
def test_output_rounds_to_nearest_even_and_fp8_saturates(name):
    dtype = DTYPES[name]
    exact = every_code(dtype).float()
    exact = exact[exact.isfinite()].unique()
    ties = (exact[1:].double() / 2 + exact[:-1].double() / 2).float()
    far = torch.tensor([math.inf, -math.inf, math.nan, 3e38, -3e38, 65519.0, 65520.0, 1e-30])
    values = torch.cat([exact, ties, ties.nextafter(far[0]), ties.nextafter(far[1]), far])
    values = torch.nn.functional.pad(values, (0, -len(values) % 256))
    limit = torch.finfo(dtype).max if name in FP8 else math.inf
    assert_same(through_attention(values, name), values.clamp(-limit, limit).to(dtype))
