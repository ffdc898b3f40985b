"""The CPU's decode routine, at every vector width. A host without bf16 products emulates them."""

import random

import pytest
import torch
from reference import batches, check, formats, random_qkv

import jitattn

UNIT = "routine=unit,bq=8,bk=96,lanes=8,unroll=12,stages=1"


@pytest.mark.parametrize(
    ("dtype", "form", "rows", "d", "lanes", "switches"),
    [
        ("f32", None, 1, 64, 8, ""),
        ("bf16", None, 8, 128, 8, ""),
        ("bf16", None, 2, 20, 4, ""),
        ("bf16", None, 3, 96, 16, ",pairs=1"),
        ("f16", None, 5, 48, 16, ""),
        ("f16", "q4_1", 4, 64, 8, ""),
        ("f16", "q8_0", 2, 32, 8, ""),
    ],
)
def test_ordered_sums_have_the_bits_of_the_unit_routine(dtype, form, rows, d, lanes, switches):
    q, k, v = random_qkv(1, 2 * rows, 3, 333, d, dtype, hkv=2)
    options = {"window": (201, 0), "return_lse": True, "out_dtype": torch.float32}
    if form:
        (k, of_k), (v, of_v) = formats.stored(k, form, "k")[:2], formats.stored(v, form, "v")[:2]
        options |= of_k | of_v
    ordered = f"routine=dot,bq={rows},bk=96,lanes={lanes},unroll=2,pack=1,ordered=1"
    expected = jitattn.attention(q, k, v, blueprint=UNIT + switches, **options)
    got = jitattn.attention(q, k, v, blueprint=ordered + switches, **options)
    assert all(map(torch.equal, got, expected))


def test_batch_invariant_decode_is_predicted_on_it():
    q, k, v = random_qkv(2, 8, 1, 2000, 64, "bf16", hkv=2)
    assert "ordered=1" in jitattn.explain(q, k, v, batch_invariant=True)["blueprint"]


@pytest.mark.parametrize(
    ("lanes", "rows", "bk", "unroll"),
    [(4, 3, 16, 2), (8, 7, 32, 3), (8, 1, 24, 8), (16, 12, 64, 4)],
)
def test_strips_of_any_height_over_shuffled_pages(lanes, rows, bk, unroll):
    sequences = [random_qkv(1, 14, 1, keys, 96, "bf16", hkv=2, seed=keys) for keys in (211, 5)]
    *inputs, where = batches.as_options("paged", sequences, random.Random(0))
    blueprint = f"routine=dot,bq={2 * rows},warps=2,bk={bk},lanes={lanes},unroll={unroll},pack=1"
    results = batches.run(*inputs, **where, window=(150, 0), blueprint=blueprint)
    batches.assert_each_accurate(results, sequences, {"window": (150, 0)})


def test_pairs_need_the_fixed_order():
    blueprint = "routine=dot,bq=1,bk=32,lanes=8,unroll=2,pack=1,pairs=1"
    with pytest.raises(jitattn.InvalidArgument, match="pairs=1 takes ordered=1"):
        check(*random_qkv(1, 1, 1, 8, 16, "bf16"), blueprint=blueprint)


def test_a_hidden_nan_does_the_same_to_an_invariant_row_in_prefill_and_decode():
    q, k, v = random_qkv(1, 2, 256, 256, 64, "f32")
    v[:, :, :128, 0] = torch.nan
    options = {"mask": (torch.arange(256) >= 128).view(1, 1, 1, -1), "batch_invariant": True}
    whole, last = (jitattn.attention(x, k, v, **options)[:, :, -1] for x in (q, q[:, :, -1:]))
    torch.testing.assert_close(whole, last, rtol=0, atol=0, equal_nan=True)
