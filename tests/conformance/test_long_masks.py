"""The block map of long sequences, and of many."""

import math
import os
import random

import numpy as np
import pytest
import torch
from reference import assert_accurate, batches, random_qkv
from reference.gradients import check_gradients
from test_modifiers import any_blueprint

import jitattn

DTYPE = "f16" if os.environ.get("JITATTN_SIMULATE") else "f32"
HEADER = 3


def runs(length, longest, seed=0):
    """Numbers each token by its run."""
    torch.manual_seed(seed)
    return torch.randint(longest, (length,)).eq(0).cumsum(0)


def marks_of(row, keys):
    """For each key, whether its square may show any score, and whether it may hide any."""
    begin, end, bits = row[:HEADER].tolist()
    key = torch.arange(keys)
    inside = (key >= begin) & (key < end)
    square = ((key - begin) >> bits).where(inside, 0)
    marks = (row[HEADER + square // 16] >> square % 16 * 2).where(inside, 0b10)
    return marks & 1 != 0, marks & 2 != 0


def by_square(scores):
    rows, keys = scores.shape
    padded = torch.nn.functional.pad(scores, (0, -keys % 32, 0, -rows % 32))
    squares = padded.unflatten(1, (-1, 32)).unflatten(0, (-1, 32)).any(3).any(1)
    return squares.repeat_interleave(32, 1)[:, :keys]


def table_masks():
    doc, keys = runs(9000, 700), torch.arange(9000)
    shuffled = torch.randperm(len(doc))[doc].int()
    place = (keys * 0.01 - 40).where(keys % 1999 != 700, math.nan).where(keys != 4100, -math.inf)
    wide, kept = (doc - 5) << 60, doc % 3 == 0
    at = torch.arange(70) * 3 + 4000
    return {
        "documents": lambda b, h, q, kv: doc[at[q]] == doc[kv],
        "shuffled documents": lambda b, h, q, kv: shuffled[at[q]] == shuffled[kv],
        "floats": lambda b, h, q, kv: ~((place[at[q]] - place[kv]).abs() > 7),
        "distances": lambda b, h, q, kv: (doc[at[q]] - doc[kv]).abs() < 2,
        "overflow": lambda b, h, q, kv: wide[kv] * (q + 1) > wide[at[q]],
        "booleans": lambda b, h, q, kv: ~kept[kv] ^ kept[at[q]] | (kv == q),
        "many parts": lambda b, h, q, kv: sum((doc[kv] * n > q + 9) * 1 for n in range(2, 9)) == 3,
    }


@pytest.mark.parametrize("name", table_masks())
def test_the_map_is_exact_however_it_was_judged(name):
    mask = table_masks()[name]
    q, k, v = random_qkv(1, 1, 70, 9000, 32, DTYPE)
    rows = jitattn.block_map(q, k, v, mask_mod=mask)[0, 0]
    shows, hides = map(torch.stack, zip(*(marks_of(row, 9000) for row in rows), strict=True))
    visible = mask(0, 0, torch.arange(70)[:, None], torch.arange(9000))
    assert visible.any()
    assert torch.equal(shows, by_square(visible))
    assert torch.equal(hides, by_square(~visible))


@pytest.mark.parametrize("sinks", [0, 4])
def test_documents_among_more_keys_than_the_longest_run(sinks):
    q, k, v = random_qkv(1, 1, 40, 140_000, 32, DTYPE)
    doc = runs(140_000, 300)
    at = torch.arange(40).div(8).floor().long() * 100 + 130_900

    def mask(b, h, q, kv):
        return (doc[at[q]] == doc[kv]) | (kv < sinks)

    visible = mask(0, 0, torch.arange(40)[:, None], torch.arange(140_000))
    seen = visible.any(0)
    spoiled = v.clone()
    spoiled[:, :, 1000:128_000] = math.nan
    out = jitattn.attention(q, k, spoiled, mask_mod=mask)
    assert_accurate(out, q, k[:, :, seen], v[:, :, seen], mask=visible[:, seen])


@pytest.mark.parametrize("form", ["varlen", "mixed"])
def test_one_long_sequence_among_short_ones(form):
    """In a ragged batch it has to make do with wider squares."""
    rng = random.Random(0)
    lengths = [(0, 1)] * 250 + [(3, 40), (70, 5000), (33, 600), (5, 0)]
    sequences = [random_qkv(1, 2, *each, 32, DTYPE, hkv=1, seed=each[0]) for each in lengths]
    q, k, v, where = batches.as_options(form, sequences, rng, spare=3)
    doc = runs(5000, 100)
    options = {"mask_mod": lambda b, h, q, kv: (doc[kv] + h) % 7 == doc[q * 3] % 7}
    blocks = jitattn.block_map(q, k, v, **options, **where)
    if form == "varlen":
        assert (blocks.shape[3] - HEADER) * 512 < 5000 / 2
    where["blueprint"] = any_blueprint(rng, q, k, v, options | where)
    results = batches.run(q, k, v, **options, **where)
    batches.assert_each_accurate(results[-4:], sequences[-4:], options)
    again = batches.run(q, k, v, block_map=blocks, **options, **where)
    assert torch.equal(again[-3][0], results[-3][0])


def test_limits_that_differ_between_sequences_which_share_a_map():
    q, k, v = random_qkv(2, 1, 40, 700, 32, DTYPE)
    kept = runs(700, 50) % 2 == 0
    options = {"mask_mod": lambda b, h, q, kv: kept[kv] & (kv <= q + 600 * b)}
    assert_accurate(jitattn.attention(q, k, v, **options), q, k, v, **options)


@pytest.mark.parametrize("given", [False, True])
def test_each_key_finds_its_queries_among_many(given):
    q, k, v = random_qkv(1, 2, 8300, 150, 32, DTYPE, hkv=1)
    doc = torch.arange(8300) // 170
    home = torch.tensor([47, 0, 23]).repeat_interleave(50)
    options = {"mask_mod": lambda b, h, q, kv: doc[q] == home[kv] + h}
    if given:
        options["block_map"] = jitattn.block_map(q, k, v, **options)
    check_gradients(torch.randn_like(q), q, k, v, **options)


def test_any_map_stays_in_bounds():
    q, k, v = random_qkv(1, 1, 600, 600, 32, DTYPE)
    options = {"mask_mod": "doc[q] == doc[kv]", "tables": {"doc": runs(600, 100)}}
    shape = jitattn.block_map(q, k, v, **options).shape
    odd = torch.tensor([0, 1, -1, 5, 31, 300, 600, 2**30, -(2**31), 2**31 - 1], dtype=torch.int32)
    options["block_map"] = odd[torch.randint(len(odd), shape)]
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    assert out.isfinite().all()
    assert jitattn.attention_backward(out, q, k, v, out, lse, **options)[0].shape == q.shape


@pytest.mark.skipif(DTYPE != "f32", reason="too long to simulate")
def test_200000_sequences():
    count = 200_000
    q, k, v = torch.randn(3, count, 1, 8, 4)
    kept = torch.rand(count, 8) < 0.7
    offsets = np.arange(count + 1) * 8
    options = {"mask_mod": "kept[b, kv]", "tables": {"kept": kept}}
    options |= {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
    packed = [x.view(-1, 1, 4) for x in (q, k, v)]
    assert jitattn.block_map(*packed, **options).nbytes < 20 * 8 * count
    out = jitattn.attention_varlen(*packed, **options)
    assert_accurate(out.view_as(q), q, k, v, mask=kept[:, None, None])
