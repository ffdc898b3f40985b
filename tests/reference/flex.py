"""FlexAttention in float64, and the variants that PyTorch's documentation and blog describe.

Each variant takes the module to import from, and gives flex_attention's keywords and the tensors
that should get gradients.
"""

import math

import torch
from torch.nn.attention import flex_attention as theirs

B, H, S, D = 2, 4, 200, 16
VARIANTS = {}


class _Indexing(torch.overrides.TorchFunctionMode):
    """Under vmap, Python's indexing would ask a scalar index for its value."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.Tensor.__getitem__:
            return function(*args, **kwargs or {})
        indices = args[1] if isinstance(args[1], tuple) else (args[1],)
        table = args[0].double() if args[0].is_floating_point() else args[0]
        return torch.ops.aten.index(table, [torch.as_tensor(index) for index in indices])


def inputs(batch=B, heads=H, kv_heads=H, queries=S, keys=S):
    shapes = (batch, heads, queries, D), (batch, kv_heads, keys, D), (batch, kv_heads, keys, D)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def scores_of(q, k, score_mod=None, block_mask=None, scale=None, **_):
    k = k.double().repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q.double() @ k.mT * (scale or q.shape[-1] ** -0.5)
    if score_mod is not None:
        with _Indexing():
            places = [torch.arange(n) for n in scores.shape]
            scores = theirs._vmap_for_bhqkv(score_mod, prefix=(0,))(scores, *places).double()
    if block_mask is not None:
        kept = theirs.create_mask(block_mask.mask_mod, *scores.shape, device="cpu")
        scores = scores.masked_fill(~kept, -math.inf)
    return scores


def plain(q, k, v, **options):
    """Gives (out, lse)."""
    scores = scores_of(q, k, **options)
    v = v.double().repeat_interleave(q.shape[1] // v.shape[1], 1)
    return torch.ops.aten._safe_softmax(scores, -1) @ v, scores.logsumexp(-1)


def with_gradients(results, sources):
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in results]
    gradients = torch.autograd.grad(results, sources, seeds)
    return [x.detach().float() for x in (*results, *gradients)]


def assert_matches(attend, qkv, options, learned=(), expected_options=None):
    """Errors are judged against each array's largest element, since a table's are long sums."""
    sources = [*qkv, *learned]
    found = with_gradients(attend(*qkv, **options, return_lse=True), sources)
    expected = with_gradients(plain(*qkv, **(expected_options or options)), sources)
    for ours, right in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, right, rtol=0, atol=2e-5 * right.abs().max().item())


def variant(function):
    VARIANTS[function.__name__] = function
    return function


def causal(b, h, q_idx, kv_idx):
    return q_idx >= kv_idx


def masked(flex, mask_mod, batch=None, heads=None, **options):
    return {
        "block_mask": flex.create_block_mask(mask_mod, batch, heads, S, S, "cpu", **options)
    }, []


@variant
def no_change(flex):
    return {"score_mod": lambda score, b, h, q_idx, kv_idx: score}, []


@variant
def relative_position(flex):
    return {"score_mod": lambda score, b, h, q_idx, kv_idx: score + (q_idx - kv_idx)}, []


@variant
def alibi_from_slopes(flex):
    slopes = -torch.exp2(-torch.arange(3.0, H + 3))

    def alibi(score, b, h, q_idx, kv_idx):
        return score + slopes[h] * (q_idx - kv_idx)

    return masked(flex, causal)[0] | {"score_mod": alibi}, []


@variant
def alibi_from_the_head(flex):
    def alibi(score, b, h, q_idx, kv_idx):
        return score + (kv_idx - q_idx) * torch.exp2(-((h + 1) * 8.0 / H))

    return masked(flex, causal)[0] | {"score_mod": alibi}, []


@variant
def softcap(flex):
    def capped(score, b, h, q_idx, kv_idx):
        score = score / 2
        score = torch.tanh(score)
        score = score * 2
        return score

    return {"score_mod": capped, "scale": 0.5}, []


@variant
def causal_as_a_score(flex):
    def hide(score, b, h, q_idx, kv_idx):
        return torch.where(q_idx >= kv_idx, score, -float("inf"))

    return {"score_mod": hide}, []


@variant
def causal_as_a_mask(flex):
    return masked(flex, causal)


@variant
def no_mask(flex):
    return masked(flex, flex.noop_mask)


@variant
def sliding_window(flex):
    def near(b, h, q_idx, kv_idx):
        return q_idx - kv_idx <= 40

    return masked(flex, flex.and_masks(causal, near), BLOCK_SIZE=32)


@variant
def prefix_lm(flex):
    prefix_length = torch.tensor([150, 20])

    def in_prefix(b, h, q_idx, kv_idx):
        return kv_idx <= prefix_length[b]

    return masked(flex, flex.or_masks(in_prefix, causal), B)


@variant
def documents(flex):
    document_id = torch.repeat_interleave(torch.tensor([30, 140, 30]))

    def same_document(b, h, q_idx, kv_idx):
        return document_id[q_idx] == document_id[kv_idx]

    return masked(flex, same_document, BLOCK_SIZE=(64, 32))


@variant
def a_mask_within_each_document(flex):
    counts = torch.tensor([30, 140, 30])
    document_id, offsets = torch.repeat_interleave(counts), counts.cumsum(0) - counts

    def within(b, h, q_idx, kv_idx):
        q_place, kv_place = (x - offsets[document_id[x]] for x in (q_idx, kv_idx))
        same = document_id[q_idx] == document_id[kv_idx]
        return same & ((kv_place < 10) | causal(b, h, q_place, kv_place))

    return masked(flex, within)


@variant
def neighbourhood(flex):
    def near(b, h, q_idx, kv_idx):
        x, y = (q_idx // 20).clamp(2, 7), (q_idx % 20).clamp(2, 17)
        return ((x - kv_idx // 20).abs() <= 2) & (torch.abs(y - kv_idx % 20) <= 2)

    return masked(flex, near, separate_full_blocks=False)


@variant
def a_window_for_each_head(flex):
    def dilated(b, h, q_idx, kv_idx):
        distance = torch.abs(q_idx - kv_idx)
        return torch.logical_and(distance <= 20 * (h + 1), distance % (h + 1) == 0)

    return masked(flex, dilated, None, H, BLOCK_SIZE=32)


@variant
def learned_square_bias(flex):
    bias = torch.randn(S, S, requires_grad=True)
    return {"score_mod": lambda score, b, h, q_idx, kv_idx: score + bias[q_idx][kv_idx]}, [bias]


@variant
def learned_relative_bias(flex):
    bias = torch.nn.Parameter(torch.randn(H, 2 * S))

    def relative(score, b, h, q_idx, kv_idx):
        return score + bias[h, kv_idx - q_idx]

    return masked(flex, causal)[0] | {"score_mod": relative}, [bias]


@variant
def learned_buckets(flex):
    embedding = torch.nn.Embedding(16, H)

    def bucketed(score, b, h, q_idx, kv_idx):
        distance = (q_idx - kv_idx).abs()
        far = 4 + (torch.log(distance.float().clamp(min=1) / 4.1) * 1.3).to(torch.long)
        bucket = torch.where(distance < 5, distance, torch.minimum(far, torch.full_like(far, 7)))
        return score + embedding.weight[bucket + (kv_idx > q_idx).long() * 8, h].to(score.dtype)

    return {"score_mod": bucketed}, [embedding.weight]


@variant
def learned_temperature_and_gate(flex):
    temperature = torch.tensor(0.7, requires_grad=True)
    gate = torch.randn(B, S, requires_grad=True)

    def gated(score, b, h, q_idx, kv_idx):
        return torch.tanh(score * temperature) * torch.sigmoid(gate[b, q_idx] - gate[b, kv_idx])

    return {"score_mod": gated}, [temperature, gate]


@variant
def a_rotary_part_as_a_dot_product(flex):
    q_part, k_part = (torch.randn(B, n, S, 8, requires_grad=True) for n in (H, 1))

    def with_part(score, b, h, q_idx, kv_idx):
        return score + torch.dot(q_part[b, h, q_idx], k_part[b, h // H, kv_idx]) / 4

    return {"score_mod": with_part}, [q_part, k_part]


@variant
def an_activation_in_place_of_the_exponential(flex):
    return {"score_mod": lambda score, *_: torch.log(torch.nn.functional.gelu(score) + 1)}, []
