"""The rest of FlashAttention 2, and FlashAttention 3, against attention on each sequence alone."""

import importlib
import inspect
import sys

import pytest
import torch
from reference import unfused

import jitattn
from jitattn import flash_attn as two
from jitattn import flash_attn_interface as three
from jitattn._flash import calls
from jitattn.flash_attn import bert_padding

FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def expected(q, k, v, **options):
    """For one sequence, as [length, heads, dim]."""
    out, lse = unfused(*(x.transpose(0, 1)[None] for x in (q, k, v)), options)
    return out[0].transpose(0, 1).float(), lse[0].float()


def assert_same_with_gradients(found, right, inputs):
    torch.testing.assert_close(found, right)
    d_out = torch.randn(right.shape)
    torch.testing.assert_close(*(torch.autograd.grad(x, inputs, d_out) for x in (found, right)))


def test_the_arguments_of_flash_attention_3_come_in_its_order():
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return " ".join(x.name for x in parameters if x.kind == x.POSITIONAL_OR_KEYWORD)

    descales, band = "q_descale k_descale v_descale", "window_size attention_chunk softcap"
    rest = f"softmax_scale causal qv {descales} {band} num_splits pack_gqa deterministic sm_margin"
    assert positional(three.flash_attn_func) == f"q k v {rest} return_attn_probs"
    assert positional(three.flash_attn_varlen_func) == (
        "q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k seqused_q seqused_k "
        f"{rest} return_attn_probs"
    )
    assert positional(three.flash_attn_with_kvcache) == (
        "q k_cache v_cache k v qv rotary_cos rotary_sin cache_seqlens cache_batch_idx "
        "cache_leftpad page_table cu_seqlens_q cu_seqlens_k_new max_seqlen_q rotary_seqlens "
        f"{descales} softmax_scale causal {band} rotary_interleaved scheduler_metadata num_splits "
        "pack_gqa sm_margin return_softmax_lse"
    )


def test_every_packed_form():
    qkv = torch.randn(1, 9, 3, 2, 8, requires_grad=True)
    q, kv, whole = qkv[:, :, 0], qkv[:, :, 1:], ints(0, 9)
    scores = 0.0, 0.3, True, (3, -1)
    for out in [
        two.flash_attn_qkvpacked_func(qkv, *scores)[0],
        two.flash_attn_kvpacked_func(q, kv, *scores)[0],
        two.flash_attn_varlen_qkvpacked_func(qkv[0], whole, 9, *scores),
        two.flash_attn_varlen_kvpacked_func(q[0], kv[0], whole, whole, 9, 9, *scores),
        three.flash_attn_qkvpacked_func(qkv, 0.3, True, window_size=(3, -1))[0],
        three.flash_attn_qkvpacked_func(
            qkv.flatten(2, 3), 0.3, True, window_size=(3, -1), num_heads_q=2
        )[0],
    ]:
        right, _ = expected(*qkv[0].unbind(1), scale=0.3, causal=True, window=(3, None))
        assert_same_with_gradients(out, right, qkv)


def test_chunks_follow_the_bottom_right_diagonal_and_qv_meets_v():
    shapes = [(11, 4, 8), (9, 2, 8), (9, 2, 16), (11, 4, 16)]
    q, k, v, qv = inputs = [torch.randn(1, *shape, requires_grad=True) for shape in shapes]
    out, lse = three.flash_attn_func(q, k, v, qv=qv, attention_chunk=4, return_attn_probs=True)
    mask = (torch.arange(11)[:, None] - 2) // 4 == torch.arange(9) // 4
    right = expected(torch.cat([q, qv], -1)[0], torch.cat([k, v], -1)[0], v[0], mask=mask)
    torch.testing.assert_close(lse[0], right[1])
    assert_same_with_gradients(out[0], right[0], inputs)


def test_a_cache_of_latent_heads_is_not_copied():
    cache, q, qv = torch.randn(3, 4, 1, 24), torch.randn(1, 1, 4, 8), torch.randn(1, 1, 4, 16)
    v, k = cache.split([16, 8], -1)
    assert calls._side_by_side(v, k).data_ptr() == cache.data_ptr()
    place = {"cache_seqlens": 7, "page_table": ints(2, 0)[None]}
    keys = cache[[2, 0]].flatten(0, 1)[:7]
    right, _ = expected(torch.cat([qv, q], -1)[0], keys, keys[..., :16])
    for parts in ((k, v), (k.clone(), v.clone())):
        torch.testing.assert_close(
            three.flash_attn_with_kvcache(q, *parts, qv=qv, **place)[0], right
        )
    new = cache[0, 2].clone()[None, None]
    cache[0, 2] = torch.nan
    place["cache_seqlens"] = 6
    out = three.flash_attn_with_kvcache(q, k, v, new[..., 16:], new[..., :16], qv=qv, **place)
    torch.testing.assert_close(out[0], right)


@pytest.mark.parametrize("paged", [False, True])
def test_used_lengths_move_the_diagonal_and_hide_the_rest(paged):
    q, k, v = torch.randn(9, 4, 8), torch.randn(12, 2, 8), torch.randn(12, 2, 8)
    k[3] = v[3] = k[10:] = v[10:] = torch.nan
    inputs = [x.requires_grad_(not paged) for x in (q, k, v)]
    first, second = (
        expected(q[i], k[j], v[j], causal=True)[0]
        for i, j in [(slice(2), slice(3)), (slice(4, 8), slice(4, 10))]
    )
    right = torch.cat([first, torch.zeros(2, 4, 8), second, torch.zeros(1, 4, 8)])
    used = {"seqused_k": ints(3, 6), "causal": True}
    if not paged:
        batch = *inputs, ints(0, 4, 9), ints(0, 4, 12), 5, 8
        out = three.flash_attn_varlen_func(*batch, ints(2, 4), **used)
        return assert_same_with_gradients(out, right, inputs)
    pages, table = [x.view(3, 4, 2, 8).flip(0) for x in (k, v)], ints([2, -1], [1, 0])
    batch = q, *pages, ints(0, 4, 9), None, 5, 8
    out = three.flash_attn_varlen_func(*batch, ints(2, 4), page_table=table, **used)
    torch.testing.assert_close(out, right)
    rows = [0, 1, 4, 5, 6, 7]
    batch = q[rows], *pages, ints(0, 2, 6), None, 4, 8
    out = two.flash_attn_varlen_func(*batch, block_table=table, **used)
    torch.testing.assert_close(out, right[rows])


def test_used_lengths_of_a_padded_batch():
    q, k, v = torch.randn(2, 4, 4, 8), torch.randn(2, 6, 2, 8), torch.randn(2, 6, 2, 8)
    batch = q, k, v, None, None, 4, 6, ints(4, 2), ints(6, 3)
    out, lse = three.flash_attn_varlen_func(*batch, causal=True, return_attn_probs=True)
    right = expected(q[1, :2], k[1, :3], v[1, :3], causal=True)
    torch.testing.assert_close((out[1, :2], lse[1, :, :2]), right)


@pytest.mark.parametrize("compiled", [False, True])
def test_fp8_has_a_descale_for_each_kv_head_and_gives_bf16(compiled):
    q, k, v = (torch.randn(2, 6, heads, 16).to(FP8) for heads in (4, 2, 2))
    descales = dict(
        zip(("q_descale", "k_descale", "v_descale"), torch.rand(3, 2, 2) + 0.5, strict=True)
    )
    wide = [
        x.float() * scale.repeat_interleave(x.shape[2] // 2, 1)[:, None, :, None]
        for x, scale in zip((q, k, v), descales.values(), strict=True)
    ]
    right = torch.stack([expected(*(x[i] for x in wide))[0] for i in range(2)]).bfloat16()

    def each_function(q, k, v):
        flat, offsets = [x.flatten(0, 1) for x in (q, k, v)], ints(0, 6, 12)
        return [
            three.flash_attn_func(q, k, v, **descales),
            three.flash_attn_with_kvcache(q, k, v, **descales),
            three.flash_attn_varlen_func(*flat, offsets, offsets, 6, 6, ints(6, 6), **descales),
        ]

    call = (
        torch.compile(each_function, fullgraph=True, backend="eager") if compiled else each_function
    )
    for out in call(q, k, v):
        torch.testing.assert_close(out.view(right.shape), right)
    assert torch.equal(three.flash_attn_func(*wide, **descales), three.flash_attn_func(*wide))


def turned(x, angles):
    pairs = torch.view_as_complex(x.unflatten(-1, (4, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones(()), angles)[:, None]).flatten(-2)


@pytest.mark.parametrize(
    "place", ["plain", "leftpad", "unlike", "pages", "rows of pages", "compiled"]
)
def test_ragged_queries_and_new_keys(place):
    """The last token of q, k and v belongs to no sequence."""
    q, k, v = torch.randn(6, 4, 8), torch.randn(7, 2, 8), torch.randn(7, 2, 8)
    angles, lengths, rotary_starts = torch.randn(20, 4), ints(3, 9), ints(7, 1)
    # The append itself rotates keys whose positions are their places in the cache.
    rotary_starts = lengths if place in ("plain", "compiled") else rotary_starts
    starts = [1, 4] if place in ("leftpad", "unlike") else [0, 0]
    cache = torch.randn(2, 2, 16, 2, 8)
    after, right = cache.clone(), []
    for i, (queries, new) in enumerate([(slice(0, 3), slice(0, 4)), (slice(3, 5), slice(4, 6))]):
        end, at = lengths[i] + len(k[new]), angles[rotary_starts[i] :]
        after[0, i, lengths[i] : end] = turned(k[new], at[: len(k[new])])
        after[1, i, lengths[i] : end] = v[new]
        query = turned(q[queries], at[: len(q[queries])])
        right.append(expected(query, *after[:, i, starts[i] : end], causal=True)[0])

    options = {"cache_leftpad": ints(*starts)} if any(starts) else {}
    if place in ("pages", "rows of pages", "compiled"):
        cache, after = (x.view(2, 8, 4, 2, 8).flip(1) for x in (cache, after))
        options["page_table"] = 7 - torch.arange(8, dtype=torch.int32).view(2, 4)
    if place == "rows of pages":
        options |= {"page_table": options["page_table"].flip(0), "cache_batch_idx": ints(1, 0)}
    keys, values = cache.clone()
    if place == "unlike":
        values = values.transpose(0, 1).contiguous().transpose(0, 1)
    call = three.flash_attn_with_kvcache
    call = torch.compile(call, fullgraph=True, backend="eager") if place == "compiled" else call
    out, lse, *_ = call(
        *(q, keys, values, k, v, None, angles.cos(), angles.sin(), lengths),
        cu_seqlens_q=ints(0, 3, 5),
        cu_seqlens_k_new=ints(0, 4, 6),
        max_seqlen_q=3,
        rotary_seqlens=None if rotary_starts is lengths else rotary_starts,
        causal=True,
        scheduler_metadata=three.get_scheduler_metadata(2, 3, 16, 4, 2, 8, lengths),
        return_softmax_lse=True,
        **options,
    )
    torch.testing.assert_close(out, torch.cat([*right, torch.zeros(1, 4, 8)]))
    torch.testing.assert_close(torch.stack([keys, values]), after)
    assert lse.shape == (4, 6)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cache_seqlens": ints(1, 7)}, r"cache_seqlens\[1\] is 7, with 2 to append"),
        ({"page_table": ints([0, 1], [2, -1])}, r"page_table\[1, 1\] is -1"),
        ({"page_table": ints([0, 1], [9, 2])}, r"page_table\[1, 0\] is 9"),
        ({"cu_seqlens_k_new": ints(0, 4, 3)}, "cu_seqlens_k_new must start at 0"),
        ({"cu_seqlens_q": ints(0, 3, 9)}, r"cu_seqlens_q\[2\]"),
        ({"cache_batch_idx": ints(0, 2)}, r"cache_batch_idx\[1\] is 2; use 0 to 1"),
        (
            dict.fromkeys(["rotary_cos", "rotary_sin"], torch.ones(8, 2))
            | {"rotary_seqlens": ints(0, 7)},
            r"rotary_seqlens\[1\] is 7, which puts a token at 8",
        ),
        ({"cache_leftpad": ints(0, 0)}, "page_table takes no cache_leftpad"),
        ({"qv": torch.zeros(5, 2, 4)}, r"qv is \[5, 2, 4\]"),
    ],
)
def test_a_refused_ragged_append_leaves_the_cache_alone(changes, words):
    new, cache = torch.randn(5, 2, 8), torch.randn(2, 4, 4, 2, 8)
    before, offsets = cache.clone(), ints(0, 3, 5)
    arguments = {"cache_seqlens": ints(1, 4), "page_table": ints([0, 1], [2, 3])}
    arguments |= {"cu_seqlens_q": offsets, "cu_seqlens_k_new": offsets}
    with pytest.raises(jitattn.InvalidArgument, match=words):
        three.flash_attn_with_kvcache(new, *cache, new, new, **arguments | changes)
    assert torch.equal(cache, before)


def test_bad_arguments_are_named_as_flash_attention_names_them():
    x, offsets = torch.randn(5, 2, 8), ints(0, 3, 5)
    for used, words in [
        ((ints(3, 3), None), r"seqused_q\[1\] is 3; use 0 to 2"),
        ((None, ints(3, 3)), r"seqused_k\[1\] is 3"),
        ((ints(3, 2), ints(3, 3)), r"seqused_k\[1\] is 3"),
    ]:
        with pytest.raises(jitattn.InvalidArgument, match=words):
            three.flash_attn_varlen_func(x, x, x, offsets, offsets, 3, 3, *used)
    with pytest.raises(jitattn.InvalidArgument, match="num_heads_q is None"):
        three.flash_attn_qkvpacked_func(x[None])
    with pytest.raises(jitattn.InvalidArgument, match=r"qkv is \[1, 5, 2, 1, 8\]"):
        two.flash_attn_qkvpacked_func(x[None, :, :, None])


def test_combine():
    q, k, v = torch.randn(3, 1, 6, 2, 8)
    parts = [
        three.flash_attn_func(q, k[:, keys], v[:, keys], return_attn_probs=True)
        for keys in (slice(2), slice(2, 6))
    ]
    outs, lses = (torch.stack(each) for each in zip(*parts, strict=True))
    right, out = expected(q[0], k[0], v[0]), torch.empty(1, 6, 2, 8, dtype=torch.float16)
    found, lse = three.flash_attn_combine(outs, lses.mT, out, torch.float16)
    assert found is out
    torch.testing.assert_close((out[0], lse[0]), (right[0].half(), right[1].T))


def test_padding_there_and_back():
    x = torch.randn(2, 4, 3, requires_grad=True)
    mask, unused = ints([0, 1, 1, 0], [1, 1, 1, 1]), ints([0, 0, 0, 1], [0, 0, 0, 0])
    tokens, indices, offsets, longest, used = bert_padding.unpad_input(x, mask, unused)
    assert (indices.tolist(), longest) == ([1, 2, 3, 4, 5, 6, 7], 4)
    torch.testing.assert_close((offsets, used), (ints(0, 3, 7), ints(2, 4)))
    padded = bert_padding.pad_input(tokens, indices, 2, 4)
    assert_same_with_gradients(padded, x * (mask + unused)[..., None], x)

    lengths = ints([1, 2, 0, 0], [4, 0, 0, 0])
    tokens, _, offsets, longest = bert_padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (offsets.tolist(), longest) == ([0, 1, 3, 7], 4)
    assert torch.equal(tokens, torch.cat([x[0, :3], x[1]]))
    rows, whole = bert_padding.index_first_axis_residual(x, torch.tensor([1]))
    assert_same_with_gradients(rows + whole, x[1] + x, x)


@pytest.fixture
def without_flash_attn():
    yield
    for name in [name for name in sys.modules if name.startswith("flash_attn")]:
        del sys.modules[name]


def test_install(without_flash_attn):
    two.install()
    two.install()
    from flash_attn import flash_attn_func
    from flash_attn.bert_padding import unpad_input
    from flash_attn.flash_attn_interface import flash_attn_varlen_qkvpacked_func

    assert flash_attn_func is two.flash_attn_func
    assert unpad_input is bert_padding.unpad_input
    assert flash_attn_varlen_qkvpacked_func is two.flash_attn_varlen_qkvpacked_func
    assert importlib.import_module("flash_attn_interface") is three
    assert importlib.util.find_spec("flash_attn") is not None


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("name", ["flash_attn", "flash_attn_interface"])
def test_install_hides_another_only_if_told_to(
    name, imported, tmp_path, monkeypatch, without_flash_attn
):
    (tmp_path / f"{name}.py").write_text("is_real = True")
    monkeypatch.syspath_prepend(tmp_path)
    if imported:
        importlib.import_module(name)
    with pytest.raises(jitattn.Error, match=f"another {name} is installed"):
        two.install()
    assert sum(each.startswith("flash_attn") for each in sys.modules) == imported
    two.install(force=True)
    assert importlib.import_module(name) is getattr(jitattn, name)


def test_wide_tokens_are_divided_by_the_descales_into_an_fp8_cache():
    (q, k, v), descales = (
        torch.randn(3, 2, 1, 2, 8).bfloat16(),
        2.0 ** torch.randint(-2, 3, (2, 2, 2)),
    )
    options = {"cache_seqlens": 2, "k_descale": descales[0], "v_descale": descales[1]}
    stored = [(x / by[:, None, :, None]).to(FP8) for x, by in zip((k, v), descales, strict=True)]
    results = []
    for new in ((k, v), stored):
        cache = torch.ones(2, 2, 4, 2, 8).to(FP8)
        results.append((three.flash_attn_with_kvcache(q, *cache, *new, **options), cache.float()))
    torch.testing.assert_close(*results, atol=0, rtol=0)
    assert torch.equal(cache[0, :, 2:3].float(), stored[0].float())
