"""jitattn.flex_attention against float64. tests/outside has every documented variant."""

import inspect
import math

import pytest
import torch
from reference import flex as reference
from reference.flex import VARIANTS, B, H, S, assert_matches, causal, inputs
from torch.nn import functional
from torch.nn.attention import flex_attention as theirs

import jitattn
from jitattn import flex_attention as flex
from jitattn._flex import block_masks, table_gradients
from jitattn.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(table_gradients, "_SCORES_AT_ONCE", 50_000)
    monkeypatch.setattr(block_masks, "_SCORES_AT_ONCE", 10_000)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("name", ["flex_attention", "create_block_mask"])
def test_the_signatures_are_pytorchs(name):
    ours, expected = (
        [
            (x.name, x.kind, x.default)
            for x in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (flex, theirs)
    )
    assert ours == expected
    assert set(theirs.__all__) <= set(flex.__all__)
    assert flex._score_mod_signature is theirs._score_mod_signature


def test_a_tensor_that_multiplies_the_score_gets_a_gradient():
    assert_matches(flex_attention, inputs(), *VARIANTS["learned_temperature_and_gate"](flex))


def test_a_learned_bias_trains_compiled_and_with_grouped_heads():
    options, learned = VARIANTS["learned_relative_bias"](flex)
    options |= {"enable_gqa": True, "kernel_options": {"BLOCK_M": 64}}
    assert_matches(compiled(flex_attention), inputs(kv_heads=2), options, learned)


def test_changing_numbers_and_lengths_compile_no_more_graphs():
    def attend(q, k, offset, gain):
        def shifted(score, b, h, q_idx, kv_idx):
            return torch.where(
                kv_idx <= q_idx + offset + k.shape[2], score * (2 * gain) / 2, -math.inf
            )

        return flex_attention(q, k, k, shifted)

    function = compiled(attend, dynamic=True)
    for step in range(3):
        q, k = torch.randn(1, 2, 3 + step, 16), torch.randn(1, 2, 40 + step, 16)
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            out = function(q, k, -20 + step, 0.5 + step)
        kept = torch.ones(3 + step, 40 + step, dtype=torch.bool).tril(20 + 2 * step)
        expected = torch.nn.functional.scaled_dot_product_attention(
            q, k, k, kept, scale=(0.5 + step) / 4
        )
        torch.testing.assert_close(out, expected)


def test_a_tables_gradient_takes_the_same_memory_for_each_row_at_any_length(monkeypatch):
    sizes, backward = [], jitattn.attention_backward

    def watched(*arguments, bias=None, **options):
        sizes.extend([] if bias is None else [bias.numel()])
        return backward(*arguments, bias=bias, **options)

    monkeypatch.setattr(jitattn, "attention_backward", watched)
    table = torch.randn(H, 2000, requires_grad=True)
    q = torch.randn(B, H, 1000, 16)
    flex_attention(q, q, q, lambda s, b, h, i, j: s + table[h, j - i]).sum().backward()
    # The batch is summed in the kernel.
    assert (max(sizes), sum(sizes)) == (H * 32 * 1000, H * 1000 * 1000)


@pytest.mark.parametrize(("batch", "options"), [(B, {}), (None, {"separate_full_blocks": False})])
def test_a_mask_that_is_built_in_stripes_is_pytorchs(batch, options):
    def mask_mod(b, h, q_idx, kv_idx):
        return (kv_idx <= q_idx + 50 * b) & (q_idx - kv_idx < 100)

    ours, expected = (
        m.create_block_mask(mask_mod, batch, None, S, 300, "cpu", (32, 16), **options)
        for m in (flex, theirs)
    )
    for found, right in zip(ours.as_tuple(), expected.as_tuple(), strict=True):
        assert torch.equal(found, right) if isinstance(right, torch.Tensor) else found == right


def test_the_blocks_decide_and_only_partial_ones_ask_mask_mod():
    def lists(*rows):
        return [torch.tensor([[x]], dtype=torch.int32) for x in ([1, 1], rows)]

    mask = BlockMask.from_kv_blocks(
        *lists([0, 1, 2], [2, 0, 1]), *lists([2, 0, 1], [1, 0, 2]), 32, causal
    )
    kept = torch.zeros(64, 96, dtype=torch.bool)
    kept[:32, :32], kept[:32, 64:], kept[32:, 32:64] = kept[:32, :32].logical_not().tril(), 1, 1
    q, k = torch.randn(2, 2, 64, 16), torch.randn(1, 2, 96, 16)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, k, kept)
    torch.testing.assert_close(flex_attention(q, k, k, block_mask=mask), expected)


@torch.no_grad()
def test_a_power_of_integers_is_exact():
    mask = create_block_mask(lambda b, h, i, j: (i - j) % 3**h == 0, None, H, S, S, "cpu")
    q, k, v = inputs()
    expected = reference.plain(q, k, v, block_mask=mask)[0].float()
    torch.testing.assert_close(flex_attention(q, k, v, block_mask=mask), expected)


def for_each_head(functions):
    """One kernel then serves them all."""

    def chosen(h, *inputs):
        result = functions[0](*inputs)
        for head, function in enumerate(functions[1:], 1):
            result = torch.where(h == head, function(*inputs), result)
        return result

    return chosen


KINKS = [
    torch.relu,
    torch.abs,
    lambda x: x.clamp(0, 1),
    lambda x: x.clamp_max(1),
    lambda x: x.clamp(min=torch.zeros_like(x)),
    lambda x: x.clamp(-x, 2 * x),
    lambda x: torch.maximum(x, 1 - x * x),
    lambda x: functional.softplus(x, 1, 1),
    lambda x: x.relu().sqrt(),
    lambda x: x.clamp(min=0) ** 0.5,
    lambda x: x.abs() ** torch.zeros_like(x),
    lambda x: torch.sigmoid(100 * x),
    lambda x: x * (x / 3).detach(),
]


@pytest.mark.parametrize("of", ["score", "table"])
def test_slopes_at_kinks_are_autograds(of):
    """With one key the LSE is the modified score, so its gradient is the slope."""
    points = torch.tensor([-1.0, 0.0, 0.5, 1.0, 2.0])
    x, chosen = points.repeat(len(KINKS), 1).requires_grad_(), for_each_head(KINKS)

    def modifier(score, b, h, q_idx, kv_idx):
        return chosen(h, score if of == "score" else x[h, q_idx])

    q = x[None, :, :, None] if of == "score" else torch.ones(1, *x.shape, 1)
    k = torch.ones(1, len(KINKS), 1, 1)
    found = flex_attention(q, k, k, modifier, return_lse=True)[1][0]
    right = torch.stack([function(row) for function, row in zip(KINKS, x, strict=True)])
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sum(), x)) for y in (found, right)))


def edited(i):
    x = i * 1.0
    alias, same, copy, earlier = x, x.float(), x.clone(), x + 1
    alias -= 3
    functional.relu(same, inplace=True)
    return x + 10 * copy + 100 * earlier


def narrowed(i):
    x = i.to(torch.int8)
    x *= i * 20
    return x


def test_operations_mean_what_they_do_on_tensors():
    small, wide = torch.arange(8, dtype=torch.uint8) * 30, torch.rand(8, dtype=torch.float64)
    special = torch.tensor([0, math.inf, -math.inf, math.nan] * 2)
    functions = [
        lambda i: (i > 2) + (i > 4),
        lambda i: ~((i > 2) * (i < 6)),
        edited,
        narrowed,
        lambda i: small[i] - small[7 - i],
        lambda i: small[i] - i,
        lambda i: small[i] < 300,
        lambda i: (i.int() * 1103515245) % 1000,
        lambda i: ((i + 30) ** 7 + 3 ** (i * 4)) % 1000,
        lambda i: torch.div(i * 1e10, 3, rounding_mode="trunc"),
        lambda i: (i * -1.3e10).long() % 1000,
        lambda i: torch.maximum(i, special[i].relu()).clamp(-1, 5),
        lambda i: wide[i].float(),
        lambda i: special[i].isnan() + 2 * torch.isinf(special[i]) + 4 * special[i].isfinite(),
    ]
    chosen, q = for_each_head(functions), torch.ones(1, len(functions), 8, 1)

    def modifier(score, b, h, q_idx, kv_idx):
        return chosen(h, q_idx).float()

    found = flex_attention(q, q[:, :, :1], q[:, :, :1], modifier, return_lse=True)[1][0]
    right = torch.stack([function(torch.arange(8)).float() for function in functions])
    torch.testing.assert_close(found, right, equal_nan=True)


def test_auxiliary_outputs():
    options, _ = VARIANTS["softcap"](flex)
    q, k, v = inputs()
    _, aux = flex_attention(q, k, v, **options, return_aux=AuxRequest(lse=True, max_scores=True))
    scores = reference.scores_of(q, k, **options).float()
    torch.testing.assert_close(tuple(aux), (scores.logsumexp(-1), scores.amax(-1)))
    assert not aux.max_scores.requires_grad
    assert flex_attention(q, k, v, **options, return_aux=AuxRequest())[1] == (None, None)


X = torch.randn(1, 4, 8, 16)
MASK = theirs.create_block_mask(causal, None, None, 8, 8, "cpu")
TIMES = 1.7e9 + torch.arange(8, dtype=torch.float64)
EARLIER = theirs.create_block_mask(lambda b, h, q, kv: TIMES[kv] <= TIMES[q], 1, 1, 8, 8, "cpu")


@pytest.mark.parametrize(
    ("tensors", "options", "words"),
    [
        ([X[0]] * 3, {}, "query has 3 dims"),
        ([X.double()] * 3, {}, "q"),
        ([X, X[:, :2], X[:, :2]], {}, "set enable_gqa"),
        ([X[:, :, :4], X, X], {"block_mask": MASK}, "is for 8 queries and 8 keys"),
        ([X] * 3, {"block_mask": X > 0}, "use create_block_mask"),
        ([X] * 3, {"block_mask": MASK.to("meta")}, "block_mask is on meta"),
        ([X] * 3, {"return_lse": True, "return_aux": AuxRequest()}, "not both"),
        ([X] * 3, {"score_mod": causal}, "score_mod must take"),
        ([X] * 3, {"score_mod": lambda s, *_: torch.lgamma(s)}, "cannot use lgamma"),
        ([X] * 3, {"score_mod": lambda s, *_: s.cumsum(0)}, "no attribute 'cumsum'"),
        ([X] * 3, {"score_mod": lambda s, *_: s if s > 0 else 0}, "cannot branch"),
        ([X] * 3, {"score_mod": lambda s, b, h, q, kv: s + TIMES[q]}, "computes with float64"),
        ([X] * 3, {"score_mod": lambda s, b, h, q, kv: q.double() - kv}, "computes with float64"),
        ([X] * 3, {"block_mask": EARLIER}, "computes with float64"),
        ([X] * 3, {"score_mod": lambda s, *_: s * ((s > 0) - (s < 0))}, "subtracts booleans"),
        ([X] * 3, {"score_mod": lambda s, b, h, q, kv: s + X[b, h, q]}, "takes 4 indices"),
        ([X] * 3, {"score_mod": lambda s, b, h, q, kv: X[b, h].dot(X[b, h])}, "takes two rows"),
        ([X] * 3, {"score_mod": lambda s, b, h, q, kv: X[b, h, q].dot(X[0, 0, :, 0])}, "16 and 8"),
    ],
)
def test_what_it_cannot_express_is_a_clear_error(tensors, options, words):
    with pytest.raises(jitattn.InvalidArgument, match=words):
        flex_attention(*tensors, **options)


def test_compiled_code_gives_that_error_too():
    with pytest.raises(Exception, match="a modifier cannot use lgamma"):
        compiled(flex_attention)(X, X, X, lambda s, b, h, q, kv: torch.lgamma(s))
