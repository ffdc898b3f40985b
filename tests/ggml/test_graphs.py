"""Graphs as llama.cpp makes and runs them, against float64."""

from ctypes import c_int

import gguf
import numpy as np
import pytest
from ggml_program import FAILED, SUCCESS, Program, Type, ggml, load_back_end

HEADS, KV_HEADS, DIM, SCALE = 6, 2, 32, 0.2


@pytest.fixture(autouse=True, scope="module")
def back_end():
    assert load_back_end()


@pytest.fixture
def program():
    with Program() as program:
        yield program


def as_mask(shown):
    """From [slices, queries, keys] to ggml's form."""
    return np.where(shown, 0, -np.inf).astype(np.float16)[:, None]


def band(queries, keys, length, window=None, first=0):
    """The last `queries` tokens of a sequence that holds the keys from `first` to `length`."""
    behind = np.arange(length - queries, length)[:, None] - np.arange(keys)
    return ((behind >= 0) & (behind < (window or keys)) & (np.arange(keys) >= first))[None]


def random_inputs(mask, cells=None):
    slices, _, queries, keys = mask.shape
    random = np.random.default_rng(0)
    q = random.standard_normal((slices, queries, HEADS, DIM), np.float32)
    cache = (slices, keys) if cells is None else (1, cells.max() + 3)
    k, v = random.standard_normal((2, *cache, KV_HEADS, DIM)).astype(np.float16)
    return q, k, v


def expected(q, k, v, mask, cells=None, max_bias=0.0, softcap=0.0, sinks=None):
    if cells is not None:
        k, v = k[0, cells], v[0, cells]
    k, v = (np.repeat(x.astype(np.float64), HEADS // KV_HEADS, axis=2) for x in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * SCALE
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    slopes = 2 ** (-max_bias / 4 * np.array([1, 2, 3, 4, 0.5, 1.5]))
    weights = np.exp(scores + slopes[:, None, None] * mask)
    total = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    return np.einsum("bhqk,bkhd->bqhd", weights / np.maximum(total, 1e-300), v)


def add_attention(program, *arrays, sinks=None, **numbers):
    tensors = [None if x is None else program.input(x) for x in (*arrays, sinks)]
    return program.attention(*tensors[:-1], scale=SCALE, sinks=tensors[-1], **numbers)


def assert_close(program, node, want):
    np.testing.assert_allclose(program.read(node, want.shape), want, atol=2e-5, rtol=0)


def check(program, mask, cells=None, unread=slice(0), **options):
    """Gives the problems that jitattn was asked. The `unread` rows of the cache hold NaN."""
    q, k, v = random_inputs(mask, cells)
    want = expected(q, k, v, mask, cells, **options)
    k[:, unread] = v[:, unread] = np.nan
    node = add_attention(program, q, k, v, mask, cells, **options)
    assert program.run() == SUCCESS
    assert_close(program, node, want)
    assert program.calls
    return " ".join(program.calls)


BANDS = {
    "prompt": (band(40, 256, 40), 1),
    "later prompt": (band(40, 256, 200), 1),
    "decode": (band(1, 256, 200), 1),
    "window that starts to slide": (band(40, 256, 50, window=30), 1),
    "window": (band(40, 256, 200, window=30), 1),
    "window of one": (band(40, 256, 200, window=1), 1),
    "late start": (band(40, 256, 200, first=70), 1),
    "encoder": (band(1, 256, 40).repeat(40, axis=1), 1),
    "streams": (np.concatenate([band(3, 256, n) for n in (200, 3, 77)]), 1),
    "streams with windows": (np.concatenate([band(1, 256, n, 50) for n in (200, 9, 77)]), 3),
    "two sequences": (np.hstack([band(20, 256, 90), band(30, 256, 200, first=90)]), 2),
}


@pytest.mark.parametrize(("shown", "calls"), BANDS.values(), ids=BANDS)
def test_a_band_needs_no_mask_and_reads_no_other_key(program, shown, calls):
    problems = check(program, as_mask(shown), unread=~shown.any(axis=(0, 1)))
    assert "bias" not in problems
    assert "_mod" not in problems
    assert program.calls.total() == calls


@pytest.mark.parametrize("seed", range(24))
def test_a_mask_one_entry_from_a_band_is_obeyed(program, seed):
    random = np.random.default_rng(seed)
    shown = band(40, 64, 60, window=[None, 30][seed % 2])
    query = random.integers(40)
    first, last = np.flatnonzero(shown[0, query])[[0, -1]]
    mask = as_mask(shown)
    key = [first - 1, first, (first + last) // 2, last, last + 1, last - 1][seed // 2 % 6]
    mask[0, 0, query, key] = 1.5 if seed // 2 % 6 == 5 else -np.inf if shown[0, query, key] else 0
    check(program, mask)


@pytest.mark.parametrize("max_bias", [0.0, 8.0])
def test_hidden_blocks_of_another_mask_are_skipped(program, max_bias):
    ring = np.roll(band(40, 2048, 2048, window=300), 150, axis=2)
    problem = check(program, as_mask(ring), unread=slice(512, 1536), max_bias=max_bias)
    assert ("mask_mod" in problem) == (max_bias > 0)


@pytest.mark.parametrize("values", [0, 1])
def test_a_very_sparse_mask_reads_only_its_keys(program, values):
    random = np.random.default_rng(0)
    shown = random.random((2, 2, 1024)) < 0.05
    mask = as_mask(shown) + values * random.standard_normal(1024).astype(np.float16)
    assert ("bias" in check(program, mask, unread=~shown.any(axis=(0, 1)))) == values


@pytest.mark.parametrize("hidden", [np.s_[0, 3], np.s_[1], np.s_[:]], ids=["row", "slice", "all"])
def test_a_query_that_sees_nothing_gives_zeros(program, hidden):
    shown = band(5, 64, 50).repeat(2, axis=0)
    shown[hidden] = False
    check(program, as_mask(shown))


def test_alibi_softcap_and_sinks_together(program):
    distances = np.abs(np.arange(160, 200)[:, None] - np.arange(256)).astype(np.float16)
    sinks = np.linspace(-2, 3, HEADS, dtype=np.float32)
    mask = as_mask(band(40, 256, 200)) - distances
    check(program, mask, unread=slice(200, None), max_bias=8.0, softcap=2.0, sinks=sinks)


def listed_cells(*lists):
    return np.array([[*cells, *[-1] * (128 - len(cells))] for cells in lists], np.int32)


def test_adjacent_cells_are_read_as_a_plain_cache(program):
    cells = listed_cells(range(30, 130))
    assert "page_size" not in check(program, as_mask(band(40, 128, 100)), cells, unread=slice(30))


@pytest.mark.parametrize("form", ["band", "window", "irregular", "sparse"])
def test_scattered_cells_are_read_as_pages(program, form):
    order = np.random.default_rng(0).permutation(300)
    cells = listed_cells(order[:100], order[100:170])
    shown = np.concatenate([band(3, 128, n, 20 if form == "window" else None) for n in (100, 70)])
    if form == "irregular":
        shown[..., 5] = False
        cells[:, 5] = -1
    if form == "sparse":
        shown &= np.arange(128) % 9 == 0
    assert "page_size=1" in check(program, as_mask(shown), cells, unread=np.sort(order[170:])[:99])


@pytest.mark.parametrize(("cell", "message"), [(-1, "is padding"), (5000, "names row 5000")])
def test_a_bad_cell_is_an_error(program, capfd, cell, message):
    mask, cells = as_mask(band(1, 128, 100)), listed_cells(range(100))
    inputs = random_inputs(mask, cells)
    cells[0, 7] = cell
    add_attention(program, *inputs, mask, cells)
    assert program.run() == FAILED
    assert message in capfd.readouterr().err


def test_a_mask_rewritten_between_runs_is_judged_again(program):
    masks = [as_mask(band(1, 256, length)) for length in (100, 101, 20)]
    inputs = random_inputs(masks[0])
    mask = program.input(masks[0])
    layers = [program.attention(*map(program.input, inputs), mask, scale=SCALE) for _ in range(2)]
    for values in masks:
        program.values[mask] = values
        assert program.run() == SUCCESS
        for layer in layers:
            assert_close(program, layer, expected(*inputs, values))


def test_a_mask_rewritten_within_a_run_is_judged_again(program):
    old, new = (as_mask(band(1, 256, length)) for length in (100, 180))
    inputs = random_inputs(old)
    mask = program.input(old)
    before = program.attention(*map(program.input, inputs), mask, scale=SCALE)
    ggml.build_forward_expand(program.graph, ggml.cpy(program.context, program.input(new), mask))
    after = program.attention(*map(program.input, inputs), mask, scale=SCALE)
    assert program.run() == SUCCESS
    assert_close(program, before, expected(*inputs, old))
    assert_close(program, after, expected(*inputs, new))


def test_a_mask_that_the_graph_computes(program):
    mask = as_mask(band(1, 256, 100))
    inputs = random_inputs(mask)
    cast = ggml.cast(program.context, program.input(mask.astype(np.float32)), int(Type.F16))
    node = program.attention(*map(program.input, inputs), cast, scale=SCALE)
    assert program.run() == SUCCESS
    assert_close(program, node, expected(*inputs, mask))


def test_attention_stays_on_its_layers_device(program):
    """llama.cpp's `-fa auto` turns flash attention off unless it does."""
    mask = as_mask(band(1, 256, 100))
    q, k, v = map(program.input, random_inputs(mask))
    node = program.attention(ggml.neg(program.context, q), k, v, program.input(mask), scale=SCALE)
    assert program.run() == SUCCESS
    assert ggml.backend_sched_get_tensor_backend(program.scheduler, node) == program.cpu
    assert ggml.backend_sched_get_n_splits(program.scheduler, returns=c_int) == 1
    assert program.calls.total() == 1


def test_a_cpu_back_end_with_no_scheduler_stays_ggmls_own(program):
    """It is the reference in ggml's suite, which would otherwise compare jitattn with itself."""
    mask = as_mask(band(1, 256, 100))
    add_attention(program, *random_inputs(mask), mask)
    assert program.run_without_scheduler(program.cpu) == SUCCESS
    assert not program.calls


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_it_follows_ggmls_thread_count(threads):
    with Program(threads) as program:
        check(program, as_mask(band(70, 512, 500)))


@pytest.mark.parametrize(("kind", "calls"), [(Type.Q8_0, 1), (Type.MXFP4, 0)])
def test_a_type_that_jitattn_lacks_is_left_to_ggml(program, capfd, kind, calls):
    mask = as_mask(band(1, 256, 100))
    q, k, v = random_inputs(mask)
    v = v.astype(np.float32)
    tensors = (program.input(q), program.input(k), program.input(v, kind), program.input(mask))
    node = program.attention(*tensors, scale=SCALE)
    assert program.run() == SUCCESS
    want = expected(q, k, gguf.dequantize(gguf.quantize(v, kind), kind), mask)
    np.testing.assert_allclose(program.read(node, want.shape), want, atol=1e-3)  # ggml rounds Q.
    assert program.calls.total() == calls
    assert ("left to ggml" in capfd.readouterr().err) == (calls == 0)


def test_a_failure_becomes_the_graphs_status(monkeypatch, capfd):
    monkeypatch.setenv("JITATTN_COMPILE", "never")
    monkeypatch.setenv("JITATTN_CACHE", "off")
    mask = as_mask(band(1, 256, 100))
    with Program(threads=5) as program:  # No other test makes this size's context.
        for _ in range(2):
            add_attention(program, *random_inputs(mask), mask)
        assert program.run() == FAILED
    assert capfd.readouterr().err.count("jitattn tune") == 1
