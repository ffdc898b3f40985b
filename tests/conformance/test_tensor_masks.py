"""Masks and biases whose blocks are skipped, or spared the tensor."""

import math
import os
import random

import pytest
import torch
from reference import DTYPES, assert_accurate, batches, random_qkv
from reference.gradients import assert_gradients_accurate, check_gradients
from test_modifiers import any_blueprint

import jitattn

SIMULATED = bool(os.environ.get("JITATTN_SIMULATE"))
DTYPE = "f16" if SIMULATED else "f32"
LOWEST = torch.finfo(torch.float32).min
QUERIES, KEYS = 70, 600
QUERY, KEY = torch.arange(QUERIES)[:, None], torch.arange(KEYS)


def as_bias(seen, hidden, dtype="f32"):
    return torch.zeros(seen.shape, dtype=DTYPES[dtype]).masked_fill(~seen, hidden)


def patchwork(rng, *shape):
    """Runs of keys that are shown, hidden or mixed, which move along every so many queries."""
    edges = torch.tensor(sorted(rng.sample(range(shape[-1]), 5)))
    kinds = torch.tensor([1.0, 0.0, 0.7, 0.0, 1.0, 0.0])
    place = torch.arange(shape[-1]) + torch.arange(shape[-2])[:, None] // rng.choice([1, 40]) * 3
    moved = place + torch.randint(shape[-1], (*shape[:2], 1, 1))
    return torch.rand(shape) < kinds[torch.bucketize(moved % shape[-1], edges)]


def random_tensors(rng, b, h, sq, sk):
    options = {}
    for name in rng.choice([["mask"], ["bias"], ["bias"], ["mask", "bias"]]):
        seen = patchwork(rng, *(rng.choice([1, n]) for n in (b, h, sq)), sk)
        if name == "bias":
            sunk = rng.choice([-math.inf, -6e4])
            # A row of nothing but -6e4 would overflow the plain version.
            values = as_bias(seen, sunk).where(seen.any(-1, keepdim=True), 0)
            seen = values + torch.randn(seen.shape) * (torch.arange(sk) % 200 < 20)
            seen = seen.to(DTYPES[rng.choice(["f32", "f16", "bf16"])])
        options[name] = seen.mT.contiguous().mT if rng.random() < 0.25 else seen
    return options


@pytest.mark.parametrize("seed", range(4 if SIMULATED else 16))
def test_any_tensors_in_any_batch(seed):
    rng = random.Random(f"{seed} {os.environ.get('JITATTN_SIMULATE')}")
    torch.manual_seed(seed)
    form = ["dense", "varlen", "paged", "mixed"][seed % 4]
    heads, sq = rng.choice([(2, 70), (2, 45), (4, 1), (4, 3)])
    lengths = [(sq, 700), (sq if form in ("dense", "paged") else rng.randint(1, sq), 531)]
    sequences = [random_qkv(1, heads, *each, 64, DTYPE, hkv=2, seed=each[1]) for each in lengths]
    options = random_tensors(rng, 2, heads, sq, 700)
    options |= rng.choice([{}, {"causal": True}, {"window": (400, 9)}, {"softcap": 5}])
    if form == "dense":
        inputs = random_qkv(2, heads, sq, 700, 64, DTYPE, hkv=2)
        options |= rng.choice([{}, {"kv_lengths": torch.tensor([333, 700])}])
        blueprint = any_blueprint(rng, *inputs, options)
        result = jitattn.attention(*inputs, blueprint=blueprint, return_lse=True, **options)
        assert_accurate(result, *inputs, return_lse=True, **options)
        return
    *inputs, where = batches.as_options(form, sequences, rng, spare=3)
    where["blueprint"] = any_blueprint(rng, *inputs, options | where)
    batches.assert_each_accurate(batches.run(*inputs, **options, **where), sequences, options)


@pytest.mark.parametrize("seed", range(2 if SIMULATED else 6))
def test_gradients_under_any_tensors(seed):
    rng = random.Random(f"{seed} {os.environ.get('JITATTN_SIMULATE')}")
    torch.manual_seed(seed)
    q, k, v = random_qkv(1, 2, 150, 420, 32, DTYPE, hkv=1)
    options = (
        random_tensors(rng, 1, 2, 150, 420) if seed else {"mask": patchwork(rng, 1, 2, 150, 420)}
    )
    options |= rng.choice([{}, {"causal": True}, {"dropout_p": 0.2, "seed": 1}])
    check_gradients(torch.randn_like(q), q, k, v, grads={"bias"} & set(options), **options)


@pytest.mark.parametrize("name", ["mask", "bias"])
def test_hidden_blocks_are_never_read(name):
    q, k, v = random_qkv(1, 2, QUERIES, 800, 32, DTYPE, hkv=1)
    seen = (torch.arange(800) < 200) | (torch.arange(800) > 770 + QUERY % 9)
    options = {name: seen if name == "mask" else as_bias(seen, -math.inf)}
    spoiled = [x.index_fill(2, torch.arange(384, 512), math.nan) for x in (k, v)]
    assert_accurate(jitattn.attention(q, *spoiled, **options), q, k, v, **options)
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    gradients = jitattn.attention_backward(q, q, k, spoiled[1], out, lse, **options)
    assert_gradients_accurate(gradients, q, q, k, v, **options)


def test_a_mask_beside_a_block_map():
    q, k, v = random_qkv(2, 1, QUERIES, KEYS, 32, DTYPE)
    kept = KEY // 90 % 3 != 1
    options = {"mask_mod": lambda b, h, q, kv: kept[kv] & (kv <= q + 250 + 250 * b)}
    options["mask"] = (KEY < 40 + QUERY) | (KEY > 300)
    assert_accurate(jitattn.attention(q, k, v, **options), q, k, v, **options)


def both_passes(q, k, v, d_out=None, **options):
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    d_out = q if d_out is None else d_out
    return (
        out,
        lse,
        *jitattn.attention_backward(d_out, q, k, v, out, lse, grads=["bias"], **options),
    )


def test_skipping_a_sunk_bias_changes_no_bit():
    """A NaN in the second entry's V defeats the proof, so that call skips nothing."""
    q, k, v = random_qkv(2, 1, QUERIES, KEYS, 32, DTYPE)
    seen = (KEY > 260) & (KEY < 300 + QUERY) & (QUERY != 40)
    options = {"bias": as_bias(seen, LOWEST).repeat(2, 1, 1, 1)}
    skipped = both_passes(q, k, v, **options)
    v[1, 0, 0, 0] = math.nan
    whole = both_passes(q, k, v, **options)
    assert all(torch.equal(a[0], b[0]) for a, b in zip(skipped, whole, strict=True))
    assert whole[0][1, 0, :, 0].isnan().all()
    torch.testing.assert_close(skipped[0][0, 0, 40], v[0, 0].mean(0), atol=1e-3, rtol=0)


SUNK_TAIL = as_bias((KEY < 100).expand(QUERIES, KEYS), -1e4)


def sunk_keys_with_weight():
    """In each, some query weighs keys that have the bias -1e4."""
    q, k, v = random_qkv(1, 1, QUERIES, KEYS, 32, DTYPE)
    plain, large = torch.ones_like(q), k.index_fill(2, torch.tensor([500]), 3000)
    modest = k.index_fill(2, torch.tensor([500]), 9)
    return {
        "a huge score": (plain, large, v, {}),
        "a huge scale": (plain, modest, v, {"scale": 50.0}),
        "a head's scale": (plain, modest, v, {"q_scale": torch.tensor([300.0])}),
        "a wide softcap": (plain, large, v, {"softcap": 4e4}),
        "alibi": (q, k, v, {"alibi_slopes": torch.tensor([40.0])}),
        "a modifier": (q, k, v, {"score_mod": lambda s, b, h, q, kv: s + (kv == 500) * 2e4}),
        "a window": (q, k, v, {"window": (450, 0)}),
        "a mask": (q, k, v, {"mask": (QUERY != 33) | (KEY > 200)}),
    }


@pytest.mark.parametrize("name", sunk_keys_with_weight())
def test_sunk_keys_that_have_weight_keep_it(name):
    q, k, v, options = sunk_keys_with_weight()[name]
    v = (KEY >= 100).to(v.dtype)[:, None].expand_as(v).contiguous()
    out = jitattn.attention(q, k, v, bias=SUNK_TAIL, **options)
    rows = {"a window": slice(20, None), "a mask": 33}.get(name, slice(None))
    assert (out[0, 0, rows] > 0.99).all()


@pytest.mark.parametrize("spoiled", ["k", "v", "bias", "d_out"])
def test_a_sunk_key_still_passes_on_nan(spoiled):
    q, k, v = random_qkv(1, 1, QUERIES, KEYS, 32, DTYPE)
    given = {"k": k, "v": v, "d_out": q.clone(), "bias": SUNK_TAIL.clone()[None, None]}
    at = {"bias": (5, 500), "d_out": (5, 0)}.get(spoiled, (500, 0))
    given[spoiled][0, 0][at] = math.inf if spoiled == "v" else math.nan
    out, _, _, d_k, _, _ = both_passes(q, **given)
    assert out[0, 0, 5, 0].isnan() == (spoiled != "d_out")
    assert d_k[0, 0, 500].isnan().all()


@pytest.mark.skipif(not SIMULATED, reason="only a simulator counts")
@pytest.mark.parametrize("hidden", [False, -math.inf, LOWEST])
def test_the_counters_show_what_is_skipped(hidden):
    from inspection import last_counters

    q, k, v = random_qkv(1, 1, 128, 768, 32, DTYPE)

    def work():
        """That of the last launch: the output's, and then that of a pass that holds the keys."""
        counters = last_counters()
        return counters["classes"]["matrix"], counters["totals"]["global_bytes_read"]

    def counts(seen):
        options = {"mask": seen} if hidden is False else {"bias": as_bias(seen, hidden)}
        out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
        forward = work()
        # A relay's last launch only rounds dQ.
        offered = jitattn.blueprints(q, k, v, d_out=q, out=out, lse=lse, **options)
        blueprint = next(each for each in offered if "relay" not in each and "unit" not in each)
        jitattn.attention_backward(q, q, k, v, out, lse, blueprint=blueprint, **options)
        return forward, work()

    key = torch.arange(768).expand(128, -1).contiguous()
    size = key.numel() * (1 if hidden is False else 4)
    for mixed, shown, half in zip(
        counts(key % 2 == 0), counts(key >= 0), counts(key < 384), strict=True
    ):
        assert mixed[0] == shown[0] == 2 * half[0] > 0
        # A plain block reads more of the map, in place of the tensor.
        assert mixed[1] - shown[1] > size * 3 / 4
