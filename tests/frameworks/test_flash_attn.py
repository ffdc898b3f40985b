"""FlashAttention 2's functions, against attention on each sequence's own keys."""

import itertools

import pytest
import torch
from reference import unfused
from reference.inductor import INDUCTOR

import jitattn
from jitattn._pytorch import operators
from jitattn.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

SLOPES = torch.tensor([0.5, 0.25, 0.1, 0.0])


def expected(q, k, v, **options):
    """For one sequence, as [length, heads, dim]."""
    out, lse = unfused(*(x.transpose(0, 1)[None] for x in (q, k, v)), options)
    return out[0].transpose(0, 1).float(), lse[0].float()


def test_arguments_in_order_with_bottom_right_alignment_and_gradients():
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, n, h, 8, requires_grad=True) for n, h in [(5, 4), (9, 2), (9, 2)])
    out, lse, _ = flash_attn_func(q, k, v, 0.0, 0.3, True, (3, -1), 2.0, SLOPES, True, True)
    options = {"scale": 0.3, "causal": True, "window": (3, None), "softcap": 2.0}
    right = expected(q[0], k[0], v[0], alibi_slopes=SLOPES, **options)
    torch.testing.assert_close((out[0], lse[0]), right)
    assert out.is_contiguous()
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), (q, k, v)) for x in (out, right[0])))


def test_varlen_packed_and_paged():
    torch.manual_seed(0)
    q, k, v = (torch.randn(n, h, 8, requires_grad=True) for n, h in [(7, 4), (12, 2), (12, 2)])
    offsets = [torch.tensor(x, dtype=torch.int32) for x in ([0, 3, 7], [0, 4, 12])]
    right = torch.cat(
        [
            expected(q[i], k[j], v[j], causal=True)[0]
            for i, j in [(slice(3), slice(4)), (slice(3, 7), slice(4, 12))]
        ]
    )
    out = flash_attn_varlen_func(q, k, v, *offsets, 4, 8, causal=True)
    torch.testing.assert_close(out, right)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), (q, k, v)) for x in (out, right)))
    pages = [x.detach().view(3, 4, 2, 8).flip(0) for x in (k, v)]
    table = torch.tensor([[2, -1], [1, 0]], dtype=torch.int32)
    paged = flash_attn_varlen_func(
        q.detach(), *pages, *offsets, 4, 8, causal=True, block_table=table
    )
    torch.testing.assert_close(paged, right)


def rotated(x, angles, interleaved):
    """The first 4 of the 8 dims, as two complex numbers."""
    order = [0, 1, 2, 3] if interleaved else [0, 2, 1, 3]
    pairs = torch.view_as_complex(x[..., order].unflatten(-1, (2, 2)).contiguous())
    turned = torch.view_as_real(pairs * torch.polar(torch.ones(()), angles)[:, None]).flatten(-2)
    return torch.cat([turned[..., order], x[..., 4:]], -1)


@pytest.mark.parametrize(
    ("place", "causal", "interleaved"),
    list(itertools.product(["plain", "rows", "leftpad", "pages"], [False, True], [False, True])),
)
def test_kvcache_appends_rotates_and_attends(place, causal, interleaved):
    torch.manual_seed(0)
    q, k, v = torch.randn(2, 3, 4, 8), torch.randn(2, 3, 2, 8), torch.randn(2, 3, 2, 8)
    angles, lengths = torch.randn(16, 2), torch.tensor([3, 9], dtype=torch.int32)
    rows = [2, 0] if place in ("rows", "leftpad") else [0, 1]
    starts = [1, 4] if place == "leftpad" else [0, 0]
    cache = torch.full((2, 3, 16, 2, 8), torch.nan)
    for row, start, end in zip(rows, starts, lengths, strict=True):
        cache[:, row, start:end] = torch.randn(2, end - start, 2, 8)
    after, right = cache.clone(), []
    for i, (row, start, end) in enumerate(zip(rows, starts, lengths, strict=True)):
        after[0, row, end : end + 3] = rotated(k[i], angles[end : end + 3], interleaved)
        after[1, row, end : end + 3] = v[i]
        query = rotated(q[i], angles[end : end + (3 if causal else 1)], interleaved)
        right.append(expected(query, *after[:, row, start : end + 3], causal=causal)[0])

    options = {"causal": causal, "rotary_interleaved": interleaved}
    if place == "pages":
        cache, after = (x.view(2, 12, 4, 2, 8).flip(1) for x in (cache, after))
        options["block_table"] = 11 - torch.arange(8, dtype=torch.int32).view(2, 4)
    elif place != "plain":
        options["cache_batch_idx"] = torch.tensor(rows, dtype=torch.int32)
    if place == "leftpad":
        options["cache_leftpad"] = torch.tensor(starts, dtype=torch.int32)
    out = flash_attn_with_kvcache(q, *cache, k, v, angles.cos(), angles.sin(), lengths, **options)
    torch.testing.assert_close(out, torch.stack(right))
    torch.testing.assert_close(cache, after, equal_nan=True)
    assert lengths.tolist() == [3, 9]


def refusal(appends, **changes):
    """The error of a call on 2 sequences and 3 pages or rows of 4, which must stay as they were."""
    torch.manual_seed(0)
    new, cache = torch.randn(2, 1, 2, 8), torch.randn(2, 3, 4, 2, 8)
    before = cache.clone()
    arguments = {"q": new, "k_cache": cache[0], "v_cache": cache[1], "cache_seqlens": 2}
    arguments |= {"k": new, "v": new} if appends else {}
    arguments |= {n: torch.tensor(x) if isinstance(x, list) else x for n, x in changes.items()}
    with pytest.raises(jitattn.InvalidArgument) as refused:
        flash_attn_with_kvcache(**arguments)
    assert torch.equal(cache, before)
    return str(refused.value)


@pytest.mark.parametrize("appends", [False, True])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cache_seqlens": [0, 5], "block_table": [[1, 2], [77, 0]]}, "block_table[1, 0] is 77"),
        ({"cache_seqlens": [0, 5], "block_table": [[1, 2], [0, -1]]}, "block_table[1, 1] is -1"),
        ({"cache_seqlens": [0, 9], "block_table": [[1, 2], [0, 0]]}, "cache_seqlens[1] is 9"),
        ({"cache_seqlens": [0, 5]}, "cache_seqlens[1] is 5"),
        ({"cache_seqlens": [0, -1]}, "cache_seqlens[1] is -1"),
        ({"cache_seqlens": [0.0, 1.0]}, "cache_seqlens is torch.float32"),
        ({"cache_batch_idx": [0, 3]}, "cache_batch_idx[1] is 3"),
        ({"cache_batch_idx": [0, -1], "cache_leftpad": [0, 1]}, "cache_batch_idx[1] is -1"),
        ({"cache_batch_idx": [0.0, 1.0]}, "cache_batch_idx is torch.float32"),
        ({"cache_leftpad": [0, 4]}, "cache_leftpad[1] is 4"),
        ({"cache_leftpad": [0, -1]}, "cache_leftpad[1] is -1"),
        ({"softcap": -1.0}, "softcap is -1"),
        ({"softmax_scale": torch.inf}, "softmax_scale is inf"),
        ({"window_size": (1, 2, 3)}, "window_size is (1, 2, 3)"),
        ({"window_size": 4}, "window_size is 4; use (left, right)"),
        ({"alibi_slopes": torch.ones(3)}, "alibi_slopes "),
        ({"q": torch.ones(2, 1, 2, 16)}, "k_cache has head dim 8; use q's 16"),
        ({"q": torch.ones(2, 1, 3, 8)}, "k_cache has 2 heads"),
        (dict.fromkeys(["k_cache", "v_cache"], torch.ones(1, 4, 2, 8)), "k_cache "),
    ],
)
def test_a_refusal_names_the_argument_and_leaves_the_cache_alone(changes, words, appends):
    assert refusal(appends, **changes).startswith(words)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cache_seqlens": [3, 4]}, "cache_seqlens[1] is 4, with 1 to append"),
        ({"cache_seqlens": [0, 4], "block_table": [[1, 2], [0, -1]]}, "block_table[1, 1] is -1"),
        ({"k": torch.ones(2, 1, 2, 4)}, "k is [2, 1, 2, 4]"),
        (dict.fromkeys(["k_cache", "v_cache"], torch.ones(3, 4, 2, 8)), "v_cache overlaps k_cache"),
        (
            {"k": torch.ones(2, 2, 2, 8), "v": torch.ones(2, 2, 2, 8), "cache_seqlens": [0, 1]}
            | {"rotary_cos": [[1.0]] * 2, "rotary_sin": [[0.0]] * 2},
            "cache_seqlens[1] is 1, which puts a token at 2, but rotary_cos has 2 positions",
        ),
        ({"cache_seqlens": [1, 2], "cache_leftpad": [0, 3]}, "cache_leftpad[1] is 3; use 0 to 2"),
        ({"cache_seqlens": None}, "to append, give k, v and cache_seqlens"),
        (
            {"cache_seqlens": [1, 2], "rotary_cos": [[1.0]] * 2, "rotary_sin": [[0.0]] * 2},
            "cache_seqlens[1] is 2, which puts a token at 2, but rotary_cos has 2 positions",
        ),
    ],
)
def test_a_bad_append_leaves_the_cache_alone(changes, words):
    assert refusal(True, **changes).startswith(words)


def test_pages_behind_the_window_may_be_freed():
    new, cache = torch.ones(1, 1, 1, 8), torch.zeros(2, 1, 4, 1, 8)
    places = {"cache_seqlens": 5, "block_table": torch.tensor([[-1, 0]])}
    with pytest.raises(jitattn.InvalidArgument, match=r"block_table\[0, 0\] is -1"):
        flash_attn_with_kvcache(new, *cache, new, new, window_size=(2, 0), **places)
    assert not cache.any()
    out = flash_attn_with_kvcache(0 * new, *cache, new, new, window_size=(1, None), **places)
    assert out.eq(0.5).all()


@pytest.mark.parametrize(
    ("end", "page", "scale", "words"),
    [
        (4, 7, None, r"block_table\[0, 0\] is 7"),
        (5, 0, None, r"cu_seqlens_k.diff\(\)\[0\] is 5"),
        (4, 0, torch.inf, "softmax_scale is inf"),
    ],
)
def test_a_varlen_refusal_names_the_argument(end, page, scale, words):
    q, pages = torch.ones(1, 1, 8), torch.ones(2, 1, 4, 1, 8)
    offsets, table = torch.tensor([[0, 1], [0, end]]), torch.tensor([[page]])
    with pytest.raises(jitattn.InvalidArgument, match=words):
        flash_attn_varlen_func(q, *pages, *offsets, 1, 4, softmax_scale=scale, block_table=table)


def test_kvcache_compiles_as_one_graph():
    new, cache = torch.ones(1, 1, 1, 8), [torch.zeros(1, 8, 1, 8) for _ in range(2)]
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    out = compiled(new, *cache, new, new, cache_seqlens=torch.tensor([3]), softmax_scale=0.0)
    assert out.eq(0.25).all()
    assert cache[1][0, 3].eq(1).all()


PAGES = [[0, 1], [2, 3]]
BAD_PLACES = {
    "a page of -1": {"block_table": [[0, -1], [2, 3]], "cache_seqlens": [4, 1]},
    "a page past the pool": {"block_table": [[0, 5], [2, 3]], "cache_seqlens": [4, 1]},
    "a full table": {"block_table": PAGES, "cache_seqlens": [8, 1]},
    "a negative length": {"block_table": PAGES, "cache_seqlens": [-1, 1]},
    "a row of -1": {"cache_batch_idx": [-1, 2], "cache_seqlens": [0, 1]},
    "a row past the cache": {"cache_batch_idx": [5, 2], "cache_seqlens": [0, 1]},
    "a full row": {"cache_batch_idx": [1, 2], "cache_seqlens": [4, 1]},
    "a full padded row": {
        "cache_batch_idx": [1, 2],
        "cache_seqlens": [4, 1],
        "cache_leftpad": [2, 0],
    },
}


@pytest.mark.parametrize("place", BAD_PLACES.values(), ids=BAD_PLACES)
def test_a_compiled_append_with_no_place_changes_nothing(place):
    torch.compiler.reset()
    options = {name: torch.tensor(x, dtype=torch.int32) for name, x in place.items()}
    cache, new = [torch.randn(5, 4, 1, 8) for _ in range(2)], torch.randn(2, 2, 1, 8)
    before = torch.stack(cache)
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend="eager")
    with (
        torch.no_grad(),
        pytest.raises(jitattn.InvalidArgument, match=r"(page_table|kv_lengths)\[0"),
    ):
        compiled(new, *cache, new, new, **options)
    assert torch.equal(torch.stack(cache), before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
def test_inductor_appends_in_place_as_an_eager_call_does(dtype, monkeypatch):
    def noted(**arguments):
        written.append(arguments["k_pages"].data_ptr())
        append(**arguments)

    written, append = [], jitattn.append
    monkeypatch.setattr(jitattn, "append", noted)

    def results(function):
        cache = [torch.zeros(5, 4, 1, 8, dtype=dtype) for _ in range(2)]
        places = {"cache_seqlens": torch.tensor([3, 0]), "block_table": torch.tensor(PAGES)}
        out = function(q, *cache, new, new, **places)
        assert written.pop() == cache[0].data_ptr()
        return [x.float() for x in (out, *cache)]

    torch.compiler.reset()
    q, new = torch.randn(2, 2, 1, 8), torch.randn(2, 2, 1, 8).to(dtype)
    with torch._inductor.config.patch(INDUCTOR):
        found = results(torch.compile(flash_attn_with_kvcache, fullgraph=True))
    torch.testing.assert_close(found, results(flash_attn_with_kvcache), atol=0, rtol=0)


def test_inductor_appends_to_the_right_layer_of_a_cache_with_dynamic_shapes():
    def step(caches, layer, new):
        return flash_attn_with_kvcache(new, *caches[layer], new, -new, cache_seqlens=lengths)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    lengths, new = torch.tensor([3, 0]), torch.randn(2, 1, 1, 8)
    for layer, capacity in [(2, 5), (3, 7)]:
        right = torch.randn(4, 2, 2, capacity, 1, 8)
        ours = right.clone()
        with torch._inductor.config.patch(INDUCTOR):
            found = compiled(ours, layer, new)
        torch.testing.assert_close((found, ours), (step(right, layer, new), right))


def test_an_append_never_waits_for_a_device():
    with torch.device("meta"):
        new, cache, angles = torch.ones(2, 1, 1, 8), torch.ones(2, 4, 4, 1, 8), torch.ones(8, 2)
        lengths, table = torch.zeros(2, dtype=torch.int32), torch.zeros(2, 2, dtype=torch.int32)
    out = flash_attn_with_kvcache(new, *cache, new, new, angles, angles, lengths, block_table=table)
    assert out.shape == new.shape


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("start", "end"), [(-1, 2), (2, 5)])
def test_left_padding_never_reaches_another_row(start, end, compiled):
    torch.compiler.reset()
    call = flash_attn_with_kvcache
    call = torch.compile(call, fullgraph=True, backend="eager") if compiled else call
    places = {"cache_batch_idx": 1, "cache_leftpad": start, "cache_seqlens": end}
    places = {name: torch.tensor([x]) for name, x in places.items()}
    with torch.no_grad(), pytest.raises(jitattn.InvalidArgument):
        call(torch.ones(1, 1, 1, 8), *torch.ones(2, 3, 4, 1, 8), **places)


def laid_out(layout, width):
    """A cache of NaN, as [3 rows, 12 slots, 2 heads, width]."""
    if layout == "sliced":
        return torch.full((5, 17, 3, 10), torch.nan)[1:4, 2:14, 1:, :width]
    return torch.empty_permuted((3, 12, 2, width), layout).fill_(torch.nan)


HEADS_FIRST, SLOTS_FIRST, SLOTS_LAST = (0, 2, 1, 3), (1, 0, 2, 3), (0, 2, 3, 1)


@pytest.mark.parametrize(
    ("layouts", "rows", "backend"),
    [
        *((2 * [each], [2, 0], None) for each in (HEADS_FIRST, SLOTS_FIRST, SLOTS_LAST, "sliced")),
        ([SLOTS_LAST, (0, 1, 2, 3)], None, None),
        ([HEADS_FIRST, "sliced"], [2, 1], None),
        (2 * [HEADS_FIRST], None, "aot_eager"),
        (2 * ["sliced"], [2, 1], "aot_eager"),
    ],
)
def test_left_padding_copies_no_cache_whatever_its_strides(layouts, rows, backend, monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    q, k, v = torch.randn(2, 1, 4, 8), torch.randn(2, 1, 2, 8), torch.randn(2, 1, 2, 4)
    caches = [laid_out(*each) for each in zip(layouts, (8, 4), strict=True)]
    places = list(zip(rows or [0, 1], [1, 4], [3, 9], strict=True))
    for cache, (row, start, end) in itertools.product(caches, places):
        cache[row, start:end].normal_()
    options = {"cache_leftpad": torch.tensor([1, 4]), "cache_seqlens": torch.tensor([3, 9])}
    options |= {"cache_batch_idx": torch.tensor(rows)} if rows else {}
    options |= {"alibi_slopes": SLOPES, "return_softmax_lse": True}
    call = flash_attn_with_kvcache
    call = torch.compile(call, fullgraph=True, backend=backend) if backend else call
    out, lse = call(q, *caches, k, v, **options)
    for i, (row, start, end) in enumerate(places):
        torch.testing.assert_close([cache[row, end] for cache in caches], [k[i, 0], v[i, 0]])
        right = expected(q[i], *(x[row, start : end + 1] for x in caches), alibi_slopes=SLOPES)
        torch.testing.assert_close((out[i], lse[i]), right)

    read, run = set(), operators.run

    def noted(q, keys, values, options):
        read.add((keys.untyped_storage().data_ptr(), values.untyped_storage().data_ptr()))
        return run(q, keys, values, options)

    monkeypatch.setattr(operators, "run", noted)
    call(q, *caches, **options)
    assert read == {tuple(cache.untyped_storage().data_ptr() for cache in caches)}
    for row in (-1, 3):
        with pytest.raises(jitattn.InvalidArgument, match=rf"cache_batch_idx\[1\] is {row}"):
            flash_attn_with_kvcache(
                q, *caches, **options | {"cache_batch_idx": torch.tensor([1, row])}
            )


def test_a_compiled_rotation_past_its_table_is_nan_for_a_query_and_an_error_for_a_key():
    q, angles = torch.ones(2, 2, 1, 8), torch.ones(3, 2)
    new, cache = q[:, :1], [torch.zeros(2, 8, 1, 8) for _ in range(2)]
    compiled = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend="eager")
    with (
        torch.no_grad(),
        pytest.raises(jitattn.InvalidArgument, match="rotary_cos has 3 positions"),
    ):
        compiled(q, *cache, new, new, angles, angles, torch.tensor([3, 1]), causal=True)
    assert not torch.stack(cache).any()
    out = compiled(q, *cache, new, new, angles, angles, torch.tensor([2, 1]), causal=True)
    assert out.isnan().all(-1).flatten().tolist() == [False, True, False, False]


@pytest.mark.parametrize(("width", "dtype"), [(5, torch.float32), (8, torch.float64)])
def test_keys_that_the_kernel_cannot_rotate(width, dtype):
    new, cache = torch.ones(1, 1, 1, width), torch.zeros(2, 1, 2, 1, width)
    cos, sin = torch.zeros(2, 1, dtype=dtype), torch.ones(2, 1, dtype=dtype)
    flash_attn_with_kvcache(new, *cache, new, new, cos, sin, 1)
    assert cache[0, 0, 1, 0].tolist() == [-1] + [1] * (width - 1)


def test_nothing_is_autocast():
    x, offsets = torch.randn(1, 4, 1, 8).half(), torch.tensor([0, 4])
    new, angles = x[:, :1], torch.ones(4, 2).half()

    def results():
        return [
            flash_attn_func(x, x, x),
            flash_attn_varlen_func(x[0], x[0], x[0], offsets, offsets, 4, 4),
            flash_attn_with_kvcache(new, x.clone(), x.clone(), new, new, angles, angles, 2),
        ]

    with torch.autocast("cpu", torch.bfloat16):
        found = results()
    torch.testing.assert_close(found, results(), atol=0, rtol=0)
