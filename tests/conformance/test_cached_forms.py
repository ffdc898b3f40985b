"""Quantised keys and values, lists of keys, q_offset, mixed batches and shared prefixes."""

import os
import random

import pytest
import torch
from reference import Text, assert_accurate, batches, check, formats, random_qkv, with_a_producer
from test_serving import random_options

import jitattn

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "150")) // 3
SHIFT = sum(
    map(ord, os.environ.get("JITATTN_SIMULATE", "") + os.environ.get("JITATTN_CPU_ISA", ""))
)
FORMS = [*formats.BLOCKS, *formats.SCALED, "f32", "f16", "bf16"]


def random_lists(sequences, heads, count):
    """For each sequence, [1, heads, Sq, count] distinct keys in no order, with gaps."""
    lists = []
    for q, k, _ in sequences:
        keys = torch.rand(1, heads, q.shape[2], max(k.shape[2], count)).argsort()[..., :count]
        lists.append(keys.where((keys < k.shape[2]) & (torch.rand(keys.shape) < 0.9), -1))
    return [each.int() for each in lists]


def any_blueprint(q, k, v, options, rng):
    listed = jitattn.blueprints(q, k, v, **options)
    kind = rng.choice(["split", "piped", "piped", "dot", "mma", "mfma", "routine"])
    of_kind = with_a_producer(listed) if kind == "piped" else [x for x in listed if kind in x]
    return rng.choice(of_kind or listed[:3])


# Each target takes seeds of its own.
@pytest.mark.parametrize("seed", range(SHIFT, SHIFT + EXAMPLES))
def test_any_stored_form_in_any_batch(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    k_form = FORMS[seed % len(FORMS)]
    v_form = rng.choice([k_form, rng.choice([*FORMS, "e4m3"])])
    d, dv = (
        rng.choice([32, 64, 64, 96, 128] if form in formats.BLOCKS else [64, 64, 128, 40, 21])
        for form in (k_form, v_form)
    )
    batch = rng.choice(["varlen", "paged", "ragged and paged"])
    hkv, group = rng.choice([1, 2]), rng.choice([1, 2, 4, 7])
    dtype = rng.choice(["f32", "f16", "bf16", "bf16", "f16", "e4m3"])
    lists_keys, drafted = rng.random() < 0.3, rng.choice([1, 1, 3])
    sequences = []
    for i in range(rng.randint(1, 3)):
        sq = drafted if batch == "paged" else rng.choice([0, 1, 2, 9 if lists_keys else 70])
        sk = rng.choice([0, 1, 37, 130] + [700] * 3 * (sq < 9))
        sizes = {"hkv": hkv, "dv": dv, "kv_dtype": "f32", "seed": seed + i}
        sequences.append(random_qkv(1, hkv * group, sq, sk, d, dtype, **sizes))
    longest = [max(each[i].shape[2] for each in sequences) for i in (0, 1)]
    options = random_options(len(sequences), hkv * group, hkv, *longest, rng)
    for name in {"mask", "bias"} & set(options) if batch == "paged" else ():
        options[name] = options[name][:, :, :drafted]
    if options.get("causal") != "top_left" and rng.random() < 0.3:
        options["q_offset"] = rng.choice([-1, 20, torch.randint(-5, 200, (len(sequences),))])

    q, k, v, where = batches.as_options(batch, sequences, rng, rng.choice([1, 16, 16, 48]))
    scale_dtype = rng.choice([torch.float32, torch.float32, torch.bfloat16])
    k, k_options, _ = formats.stored(k, k_form, "k", scale_dtype)
    v, v_options, _ = formats.stored(v, v_form, "v", scale_dtype)
    where |= k_options | v_options
    for each in sequences:
        each[1] = formats.stored(each[1], k_form, "k", scale_dtype)[2]
        each[2] = formats.stored(each[2], v_form, "v", scale_dtype)[2]
    expected = dict(options)
    if lists_keys:
        lists = random_lists(sequences, rng.choice([1, hkv]), rng.choice([1, 20, 600]))
        where["key_indices"] = torch.cat(lists) if batch == "paged" else batches.ragged(lists)[0]
        padding = [(0, 0, 0, longest[0] - each.shape[2]) for each in lists]
        expected["key_indices"] = torch.cat(
            [torch.nn.functional.pad(*each, value=-1) for each in zip(lists, padding, strict=True)]
        )
    if rng.random() < 0.7:
        where["blueprint"] = any_blueprint(q, k, v, where | options, rng)
    batches.assert_each_accurate(batches.run(q, k, v, **where, **options), sequences, expected)


@pytest.mark.parametrize(("sq", "form", "v_form"), [(1, "q8_0", "q4_0"), (130, "q5_1", "iq4_nl")])
def test_dense_blocks_at_any_even_address(sq, form, v_form):
    q, k, v = random_qkv(1, 4, sq, 300, 64, "bf16", hkv=2, kv_dtype="f32")
    (blocks, of_k, k), (v_blocks, of_v, v) = (
        formats.stored(k, form, "k"),
        formats.stored(v, v_form, "v"),
    )
    out = jitattn.attention(q, blocks, v_blocks, causal=True, **of_k, **of_v)
    assert_accurate(out, q, k, v, causal=True)
    shifted = torch.nn.functional.pad(blocks, (2, 0))[..., 2:]
    out = jitattn.attention(q, shifted, v_blocks, causal=True, **of_k, **of_v)
    assert_accurate(out, q, k, v, causal=True)


def test_keys_beyond_the_range_of_the_queries_dtype():
    q, k, v = random_qkv(1, 2, 40, 90, 32, "f16", kv_dtype="f32")
    check(q, k * 1e7, v * 1e-9, k_scale=1e-7, v_scale=1e9)


@pytest.mark.parametrize("form", ["bf16", "q8_0"])
def test_listed_keys_of_a_paged_latent_cache(form):
    q, k, _ = random_qkv(1, 40, 2, 300, 576, "bf16", hkv=1, kv_dtype="f32")
    [lists] = random_lists([(q, k, k)], 1, 70)
    # No key that is not listed may be read.
    k[:, :, ~torch.isin(torch.arange(300), lists)] = torch.nan
    pages, _, table, lengths = batches.paged([k], [k], 64, random.Random(0))
    pages, options, _ = formats.stored(pages, form, "k")
    values = pages[..., : pages.shape[-1] * 512 // 576]
    options |= {"v_format": options.get("k_format"), "key_indices": lists, "causal": True}
    where = {"page_table": table, "kv_lengths": lengths}
    assert "v_in_k=1" in jitattn.explain(q, pages, values, **where, **options)["problem"]
    out = jitattn.attention(q, pages, values, **where, **options)
    k = formats.stored(k, form, "k")[2].nan_to_num()
    assert_accurate(out, q, k, k[..., :512], key_indices=lists, causal=True)


def test_modifiers_and_dropout_see_the_listed_keys_own_positions():
    q, k, v = random_qkv(2, 4, 5, 200, 32, "f16", hkv=2)
    lists = torch.cat(random_lists([(q, k, v)] * 2, 2, 50)).long()
    doc = torch.arange(200) // 7 % 3
    check(
        *(q, k, v),
        key_indices=lists,
        dropout_p=0.3,
        seed=5,
        score_mod=Text(
            "score + (kv - q_offset) / 64.0",
            lambda s, b, h, q, kv, q_offset: s + (kv - q_offset) / 64,
        ),
        mask_mod=lambda b, h, q, kv: doc[kv] != doc[q],
    )


def test_a_block_map_follows_each_sequences_q_offset():
    q, k, v = random_qkv(2, 1, 70, 200, 16, "f16")
    doc = torch.arange(200) // 70
    mask = Text(
        "doc[q + q_offset] == doc[kv]", lambda b, h, q, kv, q_offset: doc[q + q_offset] == doc[kv]
    )
    check(q, k, v, mask_mod=mask, tables={"doc": doc}, q_offset=torch.tensor([0, 125]))


def parts_of(q, k, v, **options):
    return [each["problem"] for each in jitattn.explain(q, k, v, **options).get("parts", [])]


@pytest.mark.parametrize("form", ["varlen", "ragged and paged"])
def test_a_mixed_batch_has_a_part_for_each_kind(form):
    lengths = [(1, 700), (70, 90), (0, 5), (3, 400), (9, 9), (1, 1), (1, 0)]
    sequences = [
        random_qkv(1, 4, *each, 32, "f16", hkv=2, seed=i) for i, each in enumerate(lengths)
    ]
    q, k, v, where = batches.as_options(form, sequences, random.Random(0), spare=2)
    options = {"causal": True, "sinks": torch.arange(4.0)}
    assert len(parts_of(q, k, v, **where, **options)) == 2
    batches.assert_each_accurate(batches.run(q, k, v, **where, **options), sequences, options)


def with_a_prefix(queries, prefix, **types):
    sequences = [
        random_qkv(1, 4, sq, prefix + sq - 1 + 37 * i, 32, "bf16", hkv=2, seed=i, **types)
        for i, sq in enumerate(queries)
    ]
    for each in sequences:
        for side in (1, 2):
            each[side][:, :, :prefix] = sequences[0][side][:, :, :prefix]
    return sequences


@pytest.mark.parametrize(
    ("form", "queries", "parts", "options"),
    [
        ("paged", [1] * 5, 2, {"sinks": torch.arange(4.0), "v_scale": 0.5, "k_scale": [0.7, 1.2]}),
        ("paged", [3] * 3, 2, {"causal": True, "softcap": 4.0}),
        ("ragged and paged", [1, 2, 40, 1], 3, {"causal": True}),
        ("paged", [1] * 3, 0, {"alibi_slopes": torch.arange(4.0) / 100}),
    ],
)
def test_a_shared_prefix_changes_only_the_speed(form, queries, parts, options):
    sequences = with_a_prefix(queries, 400)
    q, k, v, where = batches.as_options(form, sequences, random.Random(0))
    # The hint may be wrong.
    where["shared_prefix"] = 4000
    assert len(parts_of(q, k, v, **where, **options)) == parts
    batches.assert_each_accurate(batches.run(q, k, v, **where, **options), sequences, options)


@pytest.mark.parametrize(("prefix", "score"), [(64, 1e8), (2048, -1e9)])
def test_a_prefix_keeps_its_weight_beside_huge_scores(prefix, score):
    shared = prefix // 16
    k, v = torch.zeros(2, shared + 2, 16, 1, 16)
    k[..., 0], v[:shared] = 1, 1
    table = torch.tensor([[*range(shared), shared + i] for i in range(2)])
    q = torch.zeros(2, 1, 1, 16).index_fill(3, torch.tensor(0), score)
    where = {"page_table": table, "kv_lengths": [prefix + 16] * 2, "shared_prefix": prefix}
    assert len(parts_of(q, k, v, scale=1, **where)) == 2
    out = jitattn.attention(q, k, v, scale=1, **where)
    torch.testing.assert_close(out, torch.full_like(out, shared / (shared + 1)))
