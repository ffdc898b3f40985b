"""Decode, ragged and paged batches, merging and batch invariance."""

import math
import os
import random

import pytest
import torch
from reference import DTYPES, FP8, assert_accurate, batches, check, random_qkv, with_a_producer

import jitattn

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "150")) * 2 // 5


def random_options(b, h, hkv, sq, sk, rng):
    def table():
        return [rng.choice([1, n, n]) for n in (b, h)] + [
            rng.choice([1, sq, sq + 3]),
            sk + rng.choice([0, 5]),
        ]

    makers = {
        "causal": lambda: rng.choice([True, True, "top_left"]),
        "window": lambda: (rng.choice([None, 0, 30, 600]), rng.choice([None, 2])),
        "mask": lambda: torch.rand(table()) < 0.7,
        "bias": lambda: torch.randn(table()),
        "softcap": lambda: 5.0,
        "alibi_slopes": lambda: torch.rand(b, h) / 64,
        "sinks": lambda: torch.randn(h),
        "q_scale": lambda: torch.rand(b, h) + 0.5,
        "k_scale": lambda: torch.rand(b, hkv) + 0.5,
        "v_scale": lambda: torch.rand(b, hkv) + 0.5,
        "out_scale": lambda: torch.rand(b, h) + 0.5,
        "out_dtype": lambda: torch.float32,
    }
    chance = rng.choice([0.1, 0.4])
    return {name: make() for name, make in makers.items() if rng.random() < chance}


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_batch(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    form = ["varlen", "paged", "ragged and paged"][seed % 3]
    hkv, group = rng.choice([1, 2, 3]), rng.choice([1, 2, 3, 4, 7])
    d = rng.choice([16, 32, 40, 64, 64, 128, 21])
    dtype = rng.choice(["f32", "f16", "bf16", "bf16", "f16", "e4m3"])
    types = {"hkv": hkv, "dv": rng.choice([d, d, 32]), "kv_dtype": rng.choice([dtype] * 8 + FP8)}
    drafted = rng.choice([1, 1, 2, 5])
    sequences = []
    for i in range(rng.randint(1, 4)):
        sq = drafted if form == "paged" else rng.choice([0, 1, 1, drafted, 20, 150])
        sk = rng.choice([0, 1, 37, 130, 300] + [600, 1300] * 2 * (sq < 10))
        sequences.append(random_qkv(1, hkv * group, sq, sk, d, dtype, seed=seed + i, **types))
    # A prefix in common, whose pages are then shared.
    for first, last in zip(sequences[0][1:], sequences[-1][1:], strict=True):
        shared = min(first.shape[2], last.shape[2], 100)
        last[:, :, :shared] = first[:, :, :shared]

    longest = [max(each[i].shape[2] for each in sequences) for i in (0, 1)]
    options = random_options(len(sequences), hkv * group, hkv, *longest, rng)
    for name in {"mask", "bias"} & set(options) if form == "paged" else ():
        options[name] = options[name][:, :, :drafted]
    q, k, v, where = batches.as_options(
        form, sequences, rng, rng.choice([1, 3, 16, 16, 48, 256]), rng.choice([0, 3])
    )
    left, _ = options.get("window", (None, None))
    if "page_table" in where and left is not None and options.get("causal") != "top_left":
        counts = [each[0].shape[2] for each in sequences]
        batches.free_pages_behind(left, k, v, where["page_table"], where["kv_lengths"], counts, rng)
    if rng.random() < 0.5:
        # Hints may be wrong.
        where |= {
            "max_seqlen_q": rng.choice([1, longest[0]]),
            "max_seqlen_k": rng.choice([1, longest[1]]),
        }
    if rng.random() < 0.7:
        listed = jitattn.blueprints(q, k, v, **where, **options)
        kind = rng.choice(["split", "split", "piped", "dot", "routine"])
        of_kind = with_a_producer(listed) if kind == "piped" else [x for x in listed if kind in x]
        where["blueprint"] = rng.choice(of_kind or listed)
    batches.assert_each_accurate(batches.run(q, k, v, **where, **options), sequences, options)


@pytest.mark.parametrize("entry", ["none", "a page of NaN"])
def test_what_a_window_has_left_behind_is_never_read(entry):
    q, k, v = random_qkv(1, 4, 8, 300, 32, "f16", hkv=2)
    k_pages, v_pages, table, lengths = batches.paged([k], [v], 16, random.Random(0))
    pages, slots = divmod(300 - 8 - 40, 16)
    for pool in (k_pages, v_pages):
        pool[table[0, :pages]] = pool[table[0, pages], :slots] = math.nan
    if entry == "none":
        table[0, :pages] = -1
    where = {"page_table": table, "kv_lengths": lengths, "window": (40, None)}
    listed = jitattn.blueprints(q, k_pages, v_pages, **where)
    for blueprint in {(text.split(",")[0], "split" in text): text for text in listed}.values():
        out = jitattn.attention_paged(q, k_pages, v_pages, blueprint=blueprint, **where)
        assert_accurate(out, q, k, v, window=(40, None))


def test_every_decode_blueprint():
    q, k, v = random_qkv(2, 9, 2, 1700, 32, "bf16", hkv=3)
    k, v = (x.transpose(1, 2).contiguous().transpose(1, 2) for x in (k, v))
    options = {"causal": True, "kv_lengths": torch.tensor([1651, 70]), "return_lse": True}
    packed = [text for text in jitattn.blueprints(q, k, v, **options) if "pack" in text]
    assert sum("split" in text for text in packed) >= 4
    for blueprint in packed:
        check(q, k, v, blueprint=blueprint, **options)


def test_a_split_row_of_huge_logits_is_the_mean_of_v():
    q, k, v = random_qkv(1, 2, 1, 1100, 16)
    bias = torch.full((1100,), torch.finfo(torch.float32).min)
    blueprint = next(text for text in jitattn.blueprints(q, k, v, bias=bias) if "split" in text)
    out = jitattn.attention(q, k, v, bias=bias, blueprint=blueprint)
    torch.testing.assert_close(out, v.mean(2, keepdim=True))


@pytest.mark.parametrize("sq", [1, 3])
def test_latent_attention_with_v_a_view_of_k(sq):
    q, k, _ = random_qkv(1, 16, sq, 200, 576, "bf16", hkv=1)
    assert "v_in_k=1" in jitattn.explain(q, k, k[..., :512])["problem"]
    check(q, k, k[..., :512], causal=True)
    pages, _, table, lengths = batches.paged([k], [k], 64, random.Random(0))
    out = jitattn.attention_paged(q, pages, pages[..., :512], table, lengths)
    assert_accurate(out, q, k, k[..., :512])


@pytest.mark.parametrize(
    ("dtype", "parts", "dv"), [("f32", 2, 5), ("bf16", 3, 72), ("f16", 11, 16)]
)
def test_merge_gives_the_result_over_all_keys(dtype, parts, dv):
    q, k, v = random_qkv(2, 3, 7, 10 * parts, 16, dv=dv)
    mask = torch.rand(7, 10 * parts, generator=torch.Generator().manual_seed(0)) < 0.5
    mask[0], mask[1, :10] = False, False
    spans = [slice(10 * i, 10 * i + 10) for i in range(parts)]
    results = [
        jitattn.attention(q, k[:, :, s], v[:, :, s], mask=mask[:, s], return_lse=True)
        for s in spans
    ]
    outs, lses = (torch.stack(each) for each in zip(*results, strict=True))
    outs = outs.to(DTYPES[dtype])
    weights = lses.double().softmax(0).nan_to_num()[..., None]
    expected = (weights * outs).sum(0).to(outs.dtype), lses.logsumexp(0)
    # What an empty part holds has no effect.
    outs[lses == -math.inf] = math.nan
    out, lse = jitattn.merge(outs, lses)
    torch.testing.assert_close((out, lse), expected)
    if dtype == "f32":
        assert_accurate((out, lse), q, k, v, mask=mask, return_lse=True)
    tokens = jitattn.merge(outs[:, 0].transpose(1, 2), lses[:, 0])
    assert torch.equal(tokens[0].transpose(0, 1), out[0])
    assert torch.equal(tokens[1], lse[0])


@pytest.mark.parametrize(
    ("dtype", "kv_dtype", "options"),
    [
        ("f32", "f32", {"alibi_slopes": torch.tensor([0.1, 0.02, 0.03, 0.04]), "window": (150, 0)}),
        ("bf16", "bf16", {"sinks": torch.tensor([1.0, 2, 3, 4]), "softcap": 9.0}),
        ("f16", "e4m3", {"k_scale": 0.7, "q_scale": torch.tensor([1.1, 0.9, 1.3, 0.8])}),
    ],
)
def test_batch_invariant_rows_have_the_same_bits_however_they_are_reached(dtype, kv_dtype, options):
    types = {"hkv": 2, "kv_dtype": kv_dtype}
    q, k, v = random_qkv(1, 4, 290, 290, 32, dtype, **types)
    options = options | {"causal": True, "batch_invariant": True, "out_dtype": torch.float32}
    whole = check(q, k, v, return_lse=True, **options)

    def chunk(a, b):
        return q[:, :, a:b], k[:, :, :b], v[:, :, :b]

    def assert_same(result, a, b):
        for got, expected in zip(result, whole, strict=True):
            assert torch.equal(got, expected[:, :, a:b])

    spans = [(0, 1), (0, 77), (77, 250), (250, 253), (289, 290)]
    for span in spans:
        assert_same(jitattn.attention(*chunk(*span), return_lse=True, **options), *span)
    # Whatever the tuner may choose.
    listed = jitattn.blueprints(*chunk(250, 253), **options)
    for blueprint in listed[:: max(len(listed) // 3, 1)]:
        assert_same(
            jitattn.attention(*chunk(250, 253), return_lse=True, blueprint=blueprint, **options),
            250,
            253,
        )
    sequences = [
        random_qkv(1, 4, 3, 700, 32, dtype, seed=1, **types),
        *(chunk(*span) for span in spans),
    ]
    for form in ("varlen", "ragged and paged"):
        *inputs, where = batches.as_options(form, sequences, random.Random(0), page_size=5)
        for result, span in zip(batches.run(*inputs, **where, **options)[1:], spans, strict=True):
            assert_same(result, *span)
    with pytest.raises(jitattn.InvalidArgument, match="batch_invariant takes"):
        jitattn.attention(q, k, v, blueprint="bq=64,bk=7", **options)
