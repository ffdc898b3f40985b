"""PyTorch's own attention while jitattn is activated. tests/outside has OpInfo and more models."""

import itertools
import multiprocessing
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import AuxRequest, varlen_attn, varlen_attn_out
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import jitattn
from jitattn.torch import activate, deactivate, routing

X = torch.randn(2, 4, 9, 8, generator=torch.Generator().manual_seed(0))
CLOSE = {"atol": 2e-5, "rtol": 1e-5}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    routing(reset=True)
    yield
    deactivate()


def kernel_calls():
    return sum(key["calls"] for key in jitattn.stats()["keys"])


def is_taken():
    before = routing()["taken"]
    sdpa(X, X, X)
    return routing()["taken"] > before


def assert_same_when_taken(function, calls=1):
    expected = function()
    routing(reset=True)
    before = kernel_calls()
    with activate():
        found = function()
    assert routing() == {"taken": calls, "left": {}}
    assert kernel_calls() - before >= calls
    assert_close(found, expected, **CLOSE)
    return found, expected


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    return out, *torch.autograd.grad(out.square().sum(), inputs)


SDPA_CALLS = {
    "plain": ([X, X, X], {}),
    "heads inside tokens": ([X.transpose(1, 2).contiguous().transpose(1, 2), X, X], {"scale": 0.3}),
    "tokens outermost": ([X.movedim(2, 0).contiguous().movedim(0, 2), X, X], {}),
    "transposed keys": ([X.movedim(1, 2).contiguous().movedim(2, 1), X.mT.contiguous().mT, X], {}),
    "heads outermost": ([X.movedim(1, 0).contiguous().movedim(0, 1), X, X], {}),
    "one query for the batch": ([X[:1].expand_as(X), X, X], {}),
    "one head of queries": ([X[:, :1], X, X], {}),
    "one head of keys": ([X.movedim(1, 2).contiguous().movedim(2, 1), X[:, :1], X[:, :1]], {}),
    "three dims": ([X[0].movedim(1, 0).contiguous().movedim(0, 1), X[0], X[1]], {}),
    "values of fewer dims": ([X, X, X[0]], {}),
    "causal and grouped": (
        [X[:, :, :5], X[:, :2], X[:, 2:]],
        {"is_causal": True, "enable_gqa": True},
    ),
    "unequal head dims": ([X, X, X[..., :4]], {}),
    "a mask": ([X, X, X], {"attn_mask": X[:, :1, :1, :1] < X[:, :1, None, :, 1]}),
    "a mask of three dims": (
        [X.movedim(1, 2).contiguous().movedim(2, 1), X, X, X[0] @ X[0].mT],
        {},
    ),
    "a bias": ([X, X, X, X @ X.mT], {}),
    "three dims that broadcast": ([X[0], X[0, :1], X[1]], {}),
}


@pytest.mark.parametrize("name", SDPA_CALLS)
def test_sdpa_matches_in_values_gradients_and_strides(name):
    inputs, options = SDPA_CALLS[name]
    for mode in (torch.no_grad, torch.inference_mode):
        ours, theirs = assert_same_when_taken(mode()(lambda: sdpa(*inputs, **options)))
        assert ours.stride() == theirs.stride()
    ours, theirs = assert_same_when_taken(
        lambda: with_gradients(lambda *x: sdpa(*x, **options), *inputs)
    )
    assert ours[0].stride() == theirs[0].stride()


def test_a_result_may_be_edited_in_place_where_pytorchs_may():
    assert_same_when_taken(lambda: with_gradients(lambda x: sdpa(x, x, x[..., :4]).mul_(2), X))


@pytest.mark.parametrize("how", ["edited", "made in inference mode"])
@pytest.mark.parametrize(
    ("name", "dtype", "width"),
    [("attn_mask", torch.bool, 8), ("attn_mask", torch.float32, 4), ("key", torch.float32, 4)],
)
def test_what_pytorch_does_not_save_need_not_be_fit_to_save(name, dtype, width, how):
    def attend(x):
        with torch.inference_mode(how != "edited"):
            given = X.clone() if name == "key" else torch.ones(9, 9).tril().to(dtype)
        out = sdpa(x, **{"key": x, "value": x[..., :width], name: given.expand(2, 4, -1, -1)})
        if how == "edited":
            given.fill_(1)
        return out

    assert_same_when_taken(lambda: with_gradients(attend, X))


def test_inputs_may_be_edited_after_a_call_with_dropout():
    def attend(x, factor):
        torch.manual_seed(0)
        q, k = x * 1, x * 1
        out = sdpa(q, k, x, dropout_p=0.5)
        q.mul_(factor), k.mul_(factor)
        return out

    with activate():
        assert_close(*(with_gradients(lambda x, n=n: attend(x, n), X) for n in (1, 2)))


def test_plain_inference_skips_the_general_checks(monkeypatch):
    with activate():
        monkeypatch.delattr("jitattn._activation.sdpa._why_not")
        for mode in (torch.no_grad, torch.inference_mode):
            assert mode()(is_taken)()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_and_autocast():
    assert_same_when_taken(lambda: torch.vmap(sdpa)(X[:, None], X[:, None], X[:, None]))
    with activate(), torch.autocast("cpu"):
        out = sdpa(X, X, X)
    assert routing()["taken"] == 2
    assert_close(out, sdpa(X, X, X).bfloat16(), atol=3e-2, rtol=0)


def in_math_mode():
    with sdpa_kernel(SDPBackend.MATH):
        return sdpa(X, X, X)


def on_nested_tensors(layout):
    x = torch.nested.nested_tensor([X[0].movedim(0, 1), X[1, :, :4].movedim(0, 1)], layout=layout)
    x = x.transpose(1, 2)
    x = x.contiguous() if layout == torch.strided else x
    return sdpa(x, x, x).unbind()


@pytest.mark.filterwarnings("ignore:.*(nested|torch.jit.script)")
@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("dtype torch.float64", lambda: sdpa(*[X.double()] * 3)),
        ("a head dim above 576", lambda: sdpa(*[X.repeat(1, 1, 1, 80)] * 3)),
        ("empty tensors", lambda: sdpa(X, X[:, :, :0], X[:, :, :0])),
        ("sdpa_kernel allows no fused kernel", in_math_mode),
        ("nested tensors", lambda: on_nested_tensors(torch.strided)),
        ("nested tensors", lambda: on_nested_tensors(torch.jagged)),
        ("tensors of type TwoTensor", lambda: sdpa(*[TwoTensor(X, -X)] * 3).b),
        ("device meta", lambda: sdpa(*[X.to("meta")] * 3).shape),
        (
            "forward-mode derivatives",
            lambda: torch.func.jvp(sdpa, (X, X, X[..., :4]), (X, X, X[..., 4:])),
        ),
        (
            "torch.func transforms other than vmap",
            lambda: torch.func.grad(lambda x: sdpa(x, x, x).sum())(X),
        ),
    ],
)
def test_what_is_left_runs_on_pytorch_and_is_counted(reason, call):
    with torch.no_grad():
        expected = call()
        with activate():
            assert_close(call(), expected, atol=0, rtol=0)
    assert routing() == {"taken": 0, "left": {reason: 1}}


@pytest.mark.parametrize(
    "inputs",
    [
        (X, X.half(), X.half()),
        (X, X[:, :2], X[:, :2]),
        (X, X[..., :4], X),
        (X, X, X, torch.zeros(9, 10)),
        (X, X, X, torch.zeros(9, 9, dtype=torch.float16)),
        (X, X, X, X @ X.mT, 0.0, True),
        (X[0, 0, 0], X, X),
    ],
)
@torch.no_grad()
def test_bad_input_gets_pytorchs_own_error(inputs):
    with pytest.raises(RuntimeError) as expected:
        sdpa(*inputs)
    with activate(), pytest.raises(RuntimeError) as found:
        sdpa(*inputs)
    assert str(found.value).splitlines()[0] == str(expected.value).splitlines()[0]


def test_dropout_and_a_second_derivative_use_one_pattern():
    q, eye = X[0].clone().requires_grad_(), torch.eye(9).expand(4, 9, 9)
    with activate():
        weights = sdpa(q, q, eye, dropout_p=0.5)
    assert routing() == {"taken": 1, "left": {}}
    assert weights.eq(0).float().mean().item() == pytest.approx(0.5, abs=0.1)

    def derivatives(out):
        (plain,) = torch.autograd.grad(out.square().sum(), q, retain_graph=True)
        (first,) = torch.autograd.grad(out.square().sum(), q, create_graph=True)
        return out, plain, first, torch.autograd.grad(first.square().sum(), q)[0]

    expected = (q @ q.mT / 8**0.5).softmax(-1) * (weights != 0) * 2
    assert_close(derivatives(weights), derivatives(expected), atol=1e-4, rtol=1e-4)


def test_a_vectorized_jacobian():
    def jacobian():
        return torch.autograd.functional.jacobian(
            lambda x: sdpa(x, x, x, X[0, 0, :, :1] > X[0, 1, :, 0]), X[0, :1], vectorize=True
        )

    expected = jacobian()
    with activate():
        assert_close(jacobian(), expected, **CLOSE)
    assert routing()["taken"] == 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_recomputed_as_it_ran_after_deactivation(reentrant):
    v = torch.eye(9)[None, None].requires_grad_()
    with activate():
        weights = checkpoint(lambda v: sdpa(v * 0, v, v, dropout_p=0.5), v, use_reentrant=reentrant)
    weights.backward(torch.eye(9)[None, None])
    assert_close(v.grad, weights.mT)
    assert not is_taken()


PADDING = torch.arange(9) >= torch.tensor([[9], [4]])
FUTURE = torch.ones(9, 9, dtype=torch.bool).triu(1)
TOKENS = X.transpose(1, 2).flatten(2)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"src_key_padding_mask": PADDING},
        {"src_key_padding_mask": PADDING.flip(1)},
        {"mask": FUTURE, "src_key_padding_mask": PADDING},
        {"mask": nn.Transformer.generate_square_subsequent_mask(9)},
    ],
    ids=["none", "nested", "padded on the left", "both", "floats"],
)
def test_the_encoder_is_taken_on_its_fast_path_and_in_training(masks):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 16, 0.0, batch_first=True), 2)
    assert_same_when_taken(lambda: with_gradients(lambda x: encoder(x, **masks), TOKENS), 2)
    encoder.eval()
    with torch.no_grad(), torch.profiler.profile() as profile:
        assert_same_when_taken(lambda: encoder(TOKENS, **masks), 2)
    assert sum(e.name == "aten::_transformer_encoder_layer_fwd" for e in profile.events()) == 4


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_multihead_attention_is_taken_unless_it_returns_weights(training):
    module = nn.MultiheadAttention(32, 4, batch_first=True).train(training)
    masks = {"key_padding_mask": PADDING, "attn_mask": FUTURE.repeat(8, 1, 1)}
    assert_same_when_taken(lambda: module(TOKENS, TOKENS, TOKENS, need_weights=False, **masks))
    expected = module(TOKENS, TOKENS, TOKENS)
    with activate():
        assert_close(module(TOKENS, TOKENS, TOKENS), expected, atol=0, rtol=0)
    assert routing()["left"] == {"MultiheadAttention with need_weights=True": 1}
    routing(reset=True)
    with activate(), sdpa_kernel(SDPBackend.MATH):
        module(TOKENS, TOKENS, TOKENS, need_weights=False)
    assert routing() == {"taken": 0, "left": {"sdpa_kernel allows no fused kernel": 1}}


OFFSETS = torch.tensor([0, 4, 4, 18], dtype=torch.int32)
RAGGED = X.transpose(1, 2).flatten(0, 1)


def one_by_one(q, k, v, window=(-1, -1), lengths=None):
    outs = []
    for index, (first, end) in enumerate(itertools.pairwise(OFFSETS)):
        keys = slice(first, end if lengths is None else first + lengths[index])
        x = [each.transpose(0, 1) for each in (q[first:end], k[keys], v[keys])]
        shift, kept = x[1].shape[1] - x[0].shape[1], torch.ones(x[0].shape[1], x[1].shape[1]) > 0
        kept = kept.triu(shift - window[0]) if window[0] >= 0 else kept
        kept = kept.tril(shift + window[1]) if window[1] >= 0 else kept
        outs.append(sdpa(*x, kept, enable_gqa=True).transpose(0, 1))
    return torch.cat(outs)


@pytest.mark.parametrize(("window", "splits"), [((-1, 0), None), ((3, 1), None), ((-1, 0), 1)])
def test_varlen_runs_on_a_cpu_and_its_backward_pass_outlives_activation(window, splits):
    def attend(*qkv):
        with activate():
            options = {"window_size": window, "enable_gqa": True, "num_splits": splits}
            return varlen_attn(*qkv, OFFSETS, OFFSETS, 14, 14, **options)

    inputs = RAGGED, RAGGED[:, :2], RAGGED[:, 2:]
    expected = with_gradients(lambda *qkv: one_by_one(*qkv, window), *inputs)
    assert_close(with_gradients(attend, *inputs), expected, **CLOSE)
    assert routing() == {"taken": 1, "left": {}}


@torch.inference_mode()
def test_varlen_with_lengths_pages_and_an_output():
    lengths = torch.tensor([3, 0, 11], dtype=torch.int32)
    expected = one_by_one(RAGGED, RAGGED, RAGGED, lengths=lengths)
    pages, out = RAGGED.view(9, 2, 4, 8), torch.empty_like(RAGGED)
    table = torch.tensor([[0, 1, 0, 0, 0, 0], [0] * 6, [2, 3, 4, 5, 6, 7]], dtype=torch.int32)
    options = {"seqused_k": lengths, "return_aux": AuxRequest(lse=True)}
    with activate():
        found, lse = varlen_attn(*[RAGGED] * 3, OFFSETS, OFFSETS, 14, 14, **options)
        paged = varlen_attn_out(
            out, RAGGED, pages, pages, OFFSETS, None, 14, 12, block_table=table, **options
        )
    assert_close((found, out, paged[1]), (expected, expected, lse), **CLOSE)


def test_a_compiled_function_follows_the_switch_and_keeps_a_graph_for_each_state():
    torch.compiler.reset()
    function = torch.compile(
        lambda x: sdpa(x, x, x, None, 0, True), fullgraph=True, backend="aot_eager"
    )
    for again in (False, True):
        with activate():  # The first activation of a process drops what was compiled.
            pass
        with torch._dynamo.config.patch(error_on_recompile=again):
            assert_same_when_taken(lambda: with_gradients(function, X))


def test_compiled_dropout_is_the_same_when_it_is_recomputed():
    torch.compiler.reset()
    v = torch.eye(16)[None, None].requires_grad_()
    function = torch.compile(
        lambda v: sdpa(0 * v.detach(), v.detach(), v, dropout_p=0.5),
        fullgraph=True,
        backend="aot_eager",
    )
    with activate(), torch._functorch.config.patch(activation_memory_budget=0.1):
        earlier, weights = function(v), function(v)
    assert_close(torch.autograd.grad(weights, v, v)[0], weights.mT)
    assert not torch.equal(earlier, weights)
    assert routing() == {"taken": 3, "left": {}}


def test_a_graph_for_cuda_tensors_holds_our_operator(monkeypatch):
    with activate(), FakeTensorMode(), torch.no_grad(), torch.profiler.profile() as profile:
        monkeypatch.setattr("jitattn._activation.compiled.is_compiling", lambda: True)
        q = torch.empty(2, 4, 9, 8, device="cuda", dtype=torch.float16)
        assert sdpa(q, q, q, is_causal=True).is_cuda
    assert "jitattn::routed_attention" in {event.name for event in profile.events()}


def test_an_exported_program_needs_no_jitattn():
    class Attention(nn.Module):
        def forward(self, x):
            return sdpa(x, x, x)

    with activate():
        program = torch.export.export(Attention(), (X,))
        assert "jitattn" not in program.graph_module.code
        assert "jitattn" not in program.run_decompositions().graph_module.code
    assert_same_when_taken(lambda: program.module()(X))


def test_deactivating_restores_everything():
    def state():
        names = "aten::scaled_dot_product_attention", "aten::_native_multi_head_attention"
        tables = [torch._C._dispatch_dump(x) for x in (*names, "torch_attn::_varlen_attn")]
        tools = [sys.monitoring.get_tool(each) for each in range(6)]
        return tables, tools, torch.compiler.config.cache_key_tag, sdpa(X, X, X).tolist()

    before = state()
    with pytest.raises(KeyError), activate():
        raise KeyError
    assert state() == before
    activate()
    assert all(now != then for now, then in zip(state()[:3], before, strict=False))
    deactivate()
    assert state() == before


def test_a_block_undoes_only_its_own_activation():
    with activate():
        with activate():
            pass
        assert is_taken()
    assert not is_taken()
    activate()
    with activate():
        activate()
    assert is_taken()
    deactivate()
    assert not is_taken()
    with activate():
        deactivate()
        assert not is_taken()


@torch.no_grad()
def test_other_threads_follow_the_switch_and_may_be_running_when_it_moves():
    expected, stop, results = sdpa(X, X, X), threading.Event(), []

    def work():
        while not stop.is_set():
            results.append(torch.allclose(sdpa(X, X, X), expected, **CLOSE))

    thread = threading.Thread(target=work)
    thread.start()
    for _ in range(30):
        with activate():
            count = len(results)
            while len(results) < count + 2 and thread.is_alive():
                stop.wait(1e-4)
    stop.set()
    thread.join()
    assert all(results)
    assert 30 <= routing()["taken"] <= len(results)


def test_the_launcher_runs_a_script_as_python_would(tmp_path):
    (tmp_path / "beside.py").write_text(
        "from torch.nn.functional import scaled_dot_product_attention"
    )
    (tmp_path / "script.py").write_text(
        "import atexit, os, sys\n"
        "assert 'torch' not in sys.modules and __file__ == os.path.abspath('script.py')\n"
        "import torch, beside\n"
        "atexit.register(lambda: print(vars(sys.modules['__main__']) is globals(), sys.argv[0]))\n"
        "for x in torch.ones(1, 2, 8), torch.ones(1, 2, 8).double():\n"
        "    beside.scaled_dot_product_attention(x, x, x)\n"
        "print(__name__, *sys.argv[1:])\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "jitattn.torch", "--routing", "script.py", "-m", "x"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (3, "__main__ -m x\nTrue script.py\n")
    assert result.stderr.splitlines() == [
        "jitattn: calls taken: 1",
        "jitattn: calls left for dtype torch.float64: 1",
    ]


def test_the_launcher_runs_a_module_and_refuses_bad_arguments(tmp_path, monkeypatch, capsys):
    from jitattn._activation import launcher

    (tmp_path / "some_module.py").write_text("import sys; print(__name__, *sys.argv[1:])")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    process = multiprocessing.current_process()
    monkeypatch.setattr(process, "_config", dict(process._config))
    for arguments in ([], ["-m"], ["-c", "1"], [str(tmp_path / "missing.py")]):
        monkeypatch.setattr(sys, "argv", ["torch.py", *arguments])
        with pytest.raises(SystemExit, match="2"):
            launcher.main()
        assert "error: " in capsys.readouterr().err
    monkeypatch.setattr(sys, "argv", ["torch.py", "-m", "some_module", "--help"])
    launcher.main()
    assert capsys.readouterr().out == "__main__ --help\n"
    assert is_taken()
    assert sys.modules["__main__"].__spec__.name == "some_module"
    (tmp_path / "__main__.py").write_text("import sys; print(__name__, sys.path[0])")
    monkeypatch.setattr(sys, "argv", ["torch.py", str(tmp_path)])
    launcher.main()
    assert capsys.readouterr().out == f"__main__ {tmp_path}\n"
