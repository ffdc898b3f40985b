"""The gradient of a bias that broadcasts."""

import itertools
import math
import os
import random

import pytest
import torch
from reference import batches, random_qkv
from reference.gradients import assert_gradients_accurate

import jitattn

DTYPE = "f16" if os.environ.get("JITATTN_SIMULATE") else "f32"
PATTERNS = ["".join(each) for each in itertools.product("b1", "h1", "q1", "k1")]


def bias_of(pattern, *whole):
    return torch.randn([1 if dim == "1" else n for dim, n in zip(pattern, whole, strict=True)])


def options_for(pattern, *whole):
    torch.manual_seed(0)
    # Without sinks, each row's gradients would sum to nothing.
    return {"bias": bias_of(pattern, *whole), "sinks": torch.full(whole[1:2], 4.0)}


def check_sum(backward, bias, *whole):
    """Returns the gradients and the bias for the accuracy rule to judge.

    For a sum the plain version's error is mere luck. So the bias is judged score by score, and its
    own gradient must be the sum of those.
    """
    results = backward(bias)
    expanded = bias.expand(whole)
    each = backward(expanded)[3].double()
    error = (results[3] - each.sum_to_size(bias.shape)).abs()
    rounding = torch.finfo(torch.float32).eps * each.square().sum_to_size(bias.shape).sqrt()
    assert (error <= 16 * rounding).all()
    return (*results[:3], each.float()), expanded


def check_dense(q, k, v, bias, **options):
    out, lse = jitattn.attention(q, k, v, bias=bias, return_lse=True, **options)
    d_out = torch.randn_like(q)

    def backward(bias):
        own = {"grads": "bias", "bias": bias, **options}
        first, second = (jitattn.attention_backward(d_out, q, k, v, out, lse, **own) for _ in "12")
        assert all(map(torch.equal, first, second))
        return first

    results, bias = check_sum(backward, bias, *q.shape[:3], k.shape[2])
    assert_gradients_accurate(results, d_out, q, k, v, grads=["bias"], bias=bias, **options)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern(pattern):
    b, h, sq, sk = 3, 4, 150, 140
    q, k, v = random_qkv(b, h, sq, sk, 16, DTYPE, hkv=2)
    options = options_for(pattern, b, h, sq, sk)
    options |= {"window": (70, 9), "kv_lengths": torch.tensor([sk, 0, 77])}
    check_dense(q, k, v, **options)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_in_a_ragged_batch(pattern):
    lengths = [(3, 2), (270, 131), (0, 20), (9, 9), (70, 270), (5, 0), (1, 40)]
    sequences = [
        random_qkv(1, 2, *each, 32, DTYPE, hkv=1, seed=i) for i, each in enumerate(lengths)
    ]
    q, k, v, where = batches.as_options("varlen", sequences, random.Random(0), spare=3)
    options = options_for(pattern, len(lengths), 2, 270, 270)
    out, lse = jitattn.attention_varlen(q, k, v, return_lse=True, **options, **where)
    d_out = torch.randn_like(q)

    def backward(bias):
        own = options | where | {"bias": bias, "grads": "bias"}
        return jitattn.attention_backward(d_out, q, k, v, out, lse, **own)

    results, options["bias"] = check_sum(backward, options["bias"], len(lengths), 2, 270, 270)
    assert not any(each[-3:].any() for each in results[:3])

    def padded(x, side):
        rows = x[:-3].split([each[side] for each in lengths])
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).transpose(1, 2)

    sides = (0, 1, 1)
    assert_gradients_accurate(
        [*map(padded, results, sides), results[3]],
        padded(d_out, 0),
        *map(padded, (q, k, v), sides),
        grads=["bias"],
        q_lengths=[sq for sq, _ in lengths],
        kv_lengths=[sk for _, sk in lengths],
        **options,
    )


@pytest.mark.parametrize("pattern", ["11qk", "111k", "1111"])
def test_more_sequences_than_copies(pattern):
    b = 5000 if DTYPE == "f32" else 40 if pattern != "11qk" else 300
    q, k, v = random_qkv(b, 1, 8, 40, 8 if DTYPE == "f32" else 32, DTYPE)
    check_dense(q, k, v, **options_for(pattern, b, 1, 8, 40))


@pytest.mark.parametrize("pattern", ["11qk", "b11k", "1hq1", "bh11"])
def test_what_d_bias_held_does_not_matter(pattern):
    q, k, v = random_qkv(2, 2, 70, 40, 32, DTYPE)
    options = options_for(pattern, 2, 2, 70, 40)
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    own = options | {"grads": "bias", "blueprint": None}
    fresh = jitattn.attention_backward(out, q, k, v, out, lse, **own)[3]
    stale = torch.full_like(fresh, math.nan)
    jitattn._core.attention(
        q, k, v, options | {"d_out": out, "out": out, "lse": lse, "d_bias": stale}
    )
    assert torch.equal(stale, fresh)


@pytest.mark.parametrize("shape", [(0, 2, 5, 7), (2, 2, 0, 7), (2, 2, 5, 0), (2, 2, 0, 0)], ids=str)
def test_a_sum_over_nothing_is_zero(shape):
    q, k, v = random_qkv(*shape, 32, DTYPE)
    bias = torch.ones(1, 1, 1, 1)
    out, lse = jitattn.attention(q, k, v, bias=bias, return_lse=True)
    gradient = jitattn.attention_backward(out, q, k, v, out, lse, bias=bias, grads="bias")[3]
    assert torch.equal(gradient, bias * 0)
