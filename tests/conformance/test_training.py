"""The backward pass and dropout."""

import math
import os
import random

import pytest
import torch
from reference import DTYPES, batches, check, random_qkv
from reference.dropout import kept
from reference.gradients import assert_gradients_accurate, check_gradients
from test_modifiers import random_mask
from test_properties import scattered

import jitattn

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "150")) // 10
DTYPE = "f16" if os.environ.get("JITATTN_SIMULATE") else "f32"
FLOOR = torch.finfo(torch.float32).min


def random_like_out(q, v):
    return torch.randn(*q.shape[:-1], v.shape[-1]).to(q.dtype)


def mostly_fast(rng):
    def choose(blueprints):
        fast = [text for text in blueprints if "unit" not in text]
        return rng.choice(fast if fast and rng.random() < 0.85 else blueprints)

    return choose


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_combination(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    b, hkv = 2, rng.randint(1, 2)
    h, sq, sk = hkv * rng.randint(1, 3), rng.choice([1, 30, 97, 150]), rng.choice([9, 70, 133, 290])
    d, aligned = rng.choice([(32, True), (64, True), (64, True), (128, True), (21, False)])
    dtype = rng.choice([DTYPE, "f16", "bf16", "bf16", "f32"])
    q, k, v = random_qkv(b, h, sq, sk, d, dtype, hkv=hkv, dv=rng.choice([d, d, 48]), seed=seed)
    gain = torch.rand(300) + 0.5
    makers = {
        "scale": lambda: rng.choice([-0.1, 0.05]),
        "causal": lambda: rng.choice([True, "top_left"]),
        "window": lambda: (rng.choice([None, 40]), rng.choice([None, 7])),
        "mask": lambda: torch.rand(rng.choice([(sq, sk), (b, 1, 1, sk), (h, sq, 1)])) < 0.7,
        "bias": lambda: torch.randn(rng.choice([(b, h, sq, sk), (h, 1, sk), (sq, sk)])),
        "softcap": lambda: 3.0,
        "alibi_slopes": lambda: torch.rand(h) / 16,
        "sinks": lambda: torch.randn(h),
        "kv_lengths": lambda: torch.tensor([rng.randint(0, sk), sk - 1]),
        "q_scale": lambda: torch.rand(b, h) + 0.5,
        "v_scale": lambda: torch.rand(b, hkv) + 0.5,
        "out_scale": lambda: rng.choice([2.0, torch.rand(b, h) + 0.5]),
        "mask_mod": lambda: random_mask(rng, b, h),
        "score_mod": lambda: lambda s, b, h, q, kv: s * gain[kv] + torch.sin(s * gain[q]),
        "dropout_p": lambda: 0.3,
        "d_lse": lambda: torch.randn(b, h, sq),
    }
    options = {name: make() for name, make in makers.items() if rng.random() < 0.25}
    if options.get("causal") != "top_left" and rng.random() < 0.25:
        options["q_offset"] = rng.choice([-3, 11, torch.randint(-9, 90, (b,))])
    for entry, used in enumerate(options.get("kv_lengths", [])):
        k[entry, :, used:] = v[entry, :, used:] = math.nan
    grads = [name for name in ("sinks", "bias") if name in options]
    tensors = [scattered(x, rng, aligned) for x in (random_like_out(q, v), q, k, v)]
    check_gradients(*tensors, grads=grads, choose=mostly_fast(rng), seed=seed << 30, **options)


def assert_weights_sum_to_one(q, k, v, choose, **options):
    """Then the sum of dV over the keys is that of d_out over the rows that see any.

    This stays sharp where the accuracy rule is slack, since plain attention loses the scores.
    """
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    d_out = torch.ones_like(out)
    options["blueprint"] = choose(
        jitattn.blueprints(q, k, v, d_out=d_out, out=out, lse=lse, **options)
    )
    dv = jitattn.attention_backward(d_out, q, k, v, out, lse, **options)[2]
    rows = lse.isfinite().sum(2).unflatten(1, (k.shape[1], -1)).sum(2).double()
    tolerance = max(torch.finfo(q.dtype).eps, 1e-5)
    torch.testing.assert_close(dv[..., 0].double().sum(2), rows, rtol=tolerance, atol=0)


def through_freed_pages(rng):
    def forward(q, k, v, **options):
        *pools, table, lengths = batches.paged(k[:, None], v[:, None], rng.choice([4, 16]), rng)
        counts = [q.shape[2]] * len(q)
        batches.free_pages_behind(options["window"][0], *pools, table, lengths, counts, rng)
        return jitattn.attention_paged(q, *pools, table, lengths, **options)

    return forward


@pytest.mark.parametrize("seed", range(max(EXAMPLES // 2, 4)))
def test_scores_of_any_size(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    b, h, sq, sk = 2, 2, rng.choice([40, 150]), rng.choice([150, 290])
    q, k, v = random_qkv(b, h, sq, sk, 32, [DTYPE, "bf16"][seed % 2], hkv=1, seed=seed)
    sizes = [-math.inf, FLOOR, -1e30, -1e9, -1e6, -3e4, -200, 0, 0, 0, 70, 2e3, 1e6, 1e30]
    rows = torch.tensor(rng.choices(sizes, k=b * h * sq)).view(b, h, sq, 1)
    # The same all along a row, or not; and left padding, as Transformers writes it.
    bias = rows + torch.randn(b, h, sq, sk) * (torch.rand(b, h, sq, 1) < 0.5)
    bias[0, :, :, : rng.randrange(sk)] = FLOOR
    options = {"bias": bias, "causal": rng.random() < 0.5}
    if seed % 4 >= 2:
        options["window"] = (rng.randrange(100), rng.choice([None, 5]))
    choose = mostly_fast(random.Random(seed))
    assert_weights_sum_to_one(q, k, v, choose, **options)

    # At these sizes float64 loses the scores just as the kernel does, so the rule is sharp.
    bias[(bias.abs() > 100) & (bias.abs() < 1e20)] = -1e30
    if q.dtype == torch.float16:
        q, k, v = (x.bfloat16() for x in (q, k, v))
    if seed % 4 == 1:
        options |= {"sinks": torch.tensor([0.5, -1e30]), "d_lse": torch.randn(b, h, sq)}
    check_gradients(
        random_like_out(q, v),
        q,
        k,
        v,
        grads=[name for name in ("bias", "sinks") if name in options],
        choose=choose,
        forward=through_freed_pages(rng) if "window" in options else None,
        **options,
    )


@pytest.mark.parametrize("size", [FLOOR, -1e9, -1e6])
def test_one_row_with_a_huge_bias(size):
    q, k, v = random_qkv(1, 1, 3, 200, 32, DTYPE)
    bias = torch.zeros(3, 200)
    bias[1] = size
    assert_weights_sum_to_one(q, k, v, lambda listed: listed[0], bias=bias)


@pytest.mark.parametrize("scale", [1e3, 1e9, 1e30])
def test_huge_products(scale):
    q, k, v = random_qkv(1, 2, 70, 134, 32, DTYPE, hkv=1)
    k[:, :, 67:] = k[:, :, :67]  # So the largest score has a twin.
    assert_weights_sum_to_one(q, k, v, lambda listed: listed[0], scale=scale)


@pytest.mark.parametrize(("keys", "scale"), [(1, None), (1, 4.0), (75, 4.0)])
def test_f32_with_one_key_or_sharp_scores(keys, scale):
    for seed in range(8):
        q, k, v = random_qkv(1, 1, 70, keys, 16, seed=seed)
        d_out = random_qkv(1, 1, 70, keys, 16, seed=seed + 100)[0]
        check_gradients(d_out, q, k, v, scale=scale)


def test_a_large_lse_over_more_keys_than_the_call_has_still_stands():
    torch.manual_seed(0)
    q, k, v = random_qkv(1, 1, 3, 200, 32, "f32")
    options = {"bias": torch.full((3, 1), 2000.0)}
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    d_out = random_like_out(q, v)
    whole = jitattn.attention_backward(d_out, q, k, v, out, lse, **options)
    part = jitattn.attention_backward(d_out, q, k[:, :, :90], v[:, :, :90], out, lse, **options)
    torch.testing.assert_close(part[2], whole[2][:, :, :90], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("bias", [-1e5, -5e5, -1e6])
def test_two_halves_of_the_keys_share_the_weight_as_nearly_as_an_f32_lse_allows(bias):
    torch.manual_seed(0)
    q, k, v = random_qkv(1, 1, 1, 200, 16, "f32")
    options = {"bias": torch.full((1, 1), bias)}
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    d_out = torch.ones_like(out)
    weight = sum(
        jitattn.attention_backward(d_out, q, *half, out, lse, **options)[2][..., 0].sum()
        for half in zip(k.chunk(2, dim=2), v.chunk(2, dim=2), strict=True)
    )
    assert weight == pytest.approx(1, rel=abs(bias) * 2**-23)


@pytest.mark.parametrize("lengths", [None, [(70, 131), (0, 20), (5, 0)], [(0, 0)]], ids=str)
def test_every_element_of_d_bias_is_written(lengths):
    torch.manual_seed(0)
    q, k, v = random_qkv(2, 2, 140, 300, 32, DTYPE)
    options = {"window": (10, 0), "bias": torch.randn(140, 300)}
    if lengths:
        sequences = [random_qkv(1, 2, *each, 32, DTYPE) for each in lengths]
        q, k, v, where = batches.as_options("varlen", sequences, random.Random(0))
        options |= where
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    options |= {"d_out": random_like_out(q, v), "out": out, "lse": lse}
    # A ragged batch's may reach past the bias.
    shape = (len(lengths), 2, 143, 301) if lengths else (2, 2, 140, 300)
    stale, zeroed = torch.full(shape, math.nan), torch.zeros(shape)
    for d_bias in (stale, zeroed):
        jitattn._core.attention(q, k, v, options | {"d_bias": d_bias})
    assert torch.equal(stale, zeroed)
    assert stale.any() == bool(len(q))


@pytest.mark.parametrize("causal", [False, True])
def test_a_ragged_batch(causal):
    torch.manual_seed(0)
    lengths = [(70, 131), (0, 20), (140, 33), (5, 0)]
    sequences = [
        random_qkv(1, 2, *each, 32, DTYPE, hkv=1, seed=i) for i, each in enumerate(lengths)
    ]
    q, k, v, where = batches.as_options("varlen", sequences, random.Random(0), spare=3)
    options = {"causal": causal}
    if causal:
        options |= {
            "dropout_p": 0.2,
            "seed": 5,
            "bias": torch.randn(2, 1, 131),
            "sinks": torch.randn(2),
        }
    grads = [name for name in ("bias", "sinks") if name in options]
    out, lse = jitattn.attention_varlen(q, k, v, return_lse=True, **options, **where)
    d_out = random_like_out(q, v)
    results = jitattn.attention_backward(d_out, q, k, v, out, lse, grads=grads, **options, **where)
    assert not any(each[-3:].any() for each in results[:3])

    def padded(x, side):
        counts = [each[side] for each in lengths]
        return torch.nn.utils.rnn.pad_sequence(x[:-3].split(counts), batch_first=True).transpose(
            1, 2
        )

    sides = (0, 1, 1)
    assert_gradients_accurate(
        [*map(padded, results, sides), *results[3:]],
        padded(d_out, 0),
        *map(padded, (q, k, v), sides),
        grads=grads,
        q_lengths=[sq for sq, _ in lengths],
        kv_lengths=[sk for _, sk in lengths],
        **options,
    )


def test_rows_that_see_no_key_and_keys_that_no_row_sees_get_zeros():
    torch.manual_seed(0)
    q, k, v = random_qkv(1, 2, 200, 70, 32, DTYPE, hkv=1)
    dq, _, _ = check_gradients(random_like_out(q, v), q, k, v, causal=True)
    assert not dq[:, :, :130].any()
    for sq, sk in [(0, 70), (200, 0)]:
        part = q[:, :, :sq], k[:, :, :sk], v[:, :, :sk]
        assert not any(each.any() for each in check_gradients(part[0], *part, causal=True))


@pytest.mark.parametrize(("dtype", "queries"), [(DTYPE, 3), (DTYPE, 140), ("e4m3", 140)])
def test_every_routine_drops_the_same_weights(dtype, queries):
    """With equal scores and V the identity, the output is the pattern."""
    q, k = (torch.zeros(2, h, n, 32).to(DTYPES[dtype]) for h, n in [(4, queries), (2, 128)])
    v = torch.eye(128).expand(2, 2, 128, 128).to(q.dtype)
    options = {"dropout_p": 0.4, "seed": 2**63 + 9, "out_dtype": "f32"}
    routines = {
        text.split(",")[0]: text for text in reversed(jitattn.blueprints(q, k, v, **options))
    }
    for blueprint in routines.values():
        out = jitattn.attention(q, k, v, blueprint=blueprint, **options)
        torch.testing.assert_close(out, kept(out.shape, 0.4, options["seed"]) / 0.6 / 128)


def test_the_seed_may_be_a_tensor():
    q, k, v = random_qkv(1, 2, 30, 70, 32, DTYPE)

    def both_passes(seed):
        out, lse = jitattn.attention(q, k, v, return_lse=True, dropout_p=0.5, seed=seed)
        return out, *jitattn.attention_backward(q, q, k, v, out, lse, dropout_p=0.5, seed=seed)

    for seed in (-(2**40) - 3, 7):
        assert all(map(torch.equal, both_passes(torch.tensor([seed])), both_passes(seed)))
    for bad in (torch.tensor([1, 2]), torch.tensor(1.0, dtype=torch.float64)):
        with pytest.raises(jitattn.InvalidArgument, match="one 64-bit integer"):
            both_passes(bad)


def test_dropout_leaves_the_lse_alone_and_may_take_everything():
    inputs = random_qkv(1, 2, 2, 900, 32, DTYPE, hkv=1)
    check(*inputs, dropout_p=0.5, seed=1, return_lse=True)
    assert not check(*inputs, dropout_p=1.0, seed=1, return_lse=True)[0].any()


def test_a_gain_leaves_no_gradient_in_a_row_that_one_key_fills():
    q, k, v = random_qkv(1, 1, 40, 40, 32, "f32")
    k[:, :, 5] *= 3e4
    check_gradients(random_like_out(q, v), q, k, v, dropout_p=0.25, seed=1)


def test_a_flat_modifier_has_no_slope_where_its_root_has_a_pole():
    q, k = torch.ones(1, 1, 3, 8), -torch.ones(1, 1, 5, 8)
    v = torch.arange(40.0).view(k.shape)
    options = {"score_mod": "sqrt(max(score, 0.0))"}
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    d_q, d_k, _ = jitattn.attention_backward(out, q, k, v, out, lse, **options)
    assert not d_q.any()
    assert not d_k.any()
