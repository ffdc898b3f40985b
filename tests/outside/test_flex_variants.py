"""The variants that PyTorch documents for FlexAttention, with only the import changed."""

import os
import subprocess
import sys

import pytest
import torch
from reference.flex import VARIANTS, H, S, assert_matches, causal, inputs, plain
from reference.inductor import INDUCTOR
from torch.nn.attention import flex_attention as theirs
from torch.nn.attention.experimental._paged_attention import PagedAttention
from torch.nn.functional import gelu, silu, softplus
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from jitattn import flex_attention as ours


@pytest.fixture(autouse=True)
def inductor():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch._inductor.config.patch(INDUCTOR):
        yield


@pytest.mark.parametrize("name", VARIANTS)
def test_values_and_gradients_eager_and_compiled(name):
    options, learned = VARIANTS[name](ours)
    compiled = torch.compile(ours.flex_attention, fullgraph=True, backend="aot_eager")
    for attend in (ours.flex_attention, compiled):
        assert_matches(attend, inputs(), options, learned)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", VARIANTS)
@torch.no_grad()
def test_pytorchs_own_function_agrees(name):
    options, _ = VARIANTS[name](theirs)
    qkv = [x.detach() for x in inputs()]
    expected = theirs.flex_attention(*qkv, **options)
    assert_close(ours.flex_attention(*qkv, **options), expected, atol=2e-5, rtol=0)


def test_the_operations_that_are_built_from_others():
    weight = torch.randn(S, requires_grad=True)

    def changed(score, b, h, q_idx, kv_idx):
        w, gap = weight[kv_idx], q_idx - kv_idx
        x = softplus(w) + torch.log1p(w.abs() / 20) + torch.expm1(w / 20) + w.sign() * w.trunc()
        x = torch.add(x, torch.fmod(gap, 7) * w, alpha=0.1) + torch.log10(w.square() + 1)
        x = x + torch.erf(w) + silu(w) - gelu(w, approximate="tanh")
        x = x.where(torch.logical_xor(gap > 3, h == 1), (w**2 + 1).reciprocal())
        x = x.masked_fill(torch.logical_not(gap >> 2), 0.5) * torch.ones_like(w).to("cpu")
        return score + x.type_as(score) + torch.tensor(0.25, device=score.device) * (gap % 3)

    assert_matches(ours.flex_attention, inputs(1, 2, 2), {"score_mod": changed}, [weight])


def test_a_hidden_score_with_no_derivative_leaves_a_tables_gradient_finite():
    decay = torch.rand(H, requires_grad=True)
    options = {
        "score_mod": lambda s, b, h, i, j: s - decay[h] * torch.log(1.0 + i - j),
        "block_mask": ours.create_block_mask(causal, None, None, S, S, "cpu"),
    }
    safe = {"score_mod": lambda s, b, h, i, j: s - decay[h] * torch.log(1.0 + (i - j).abs())}
    assert_matches(ours.flex_attention, inputs(), options, [decay], options | safe)


def test_a_layer_that_builds_its_mask_trains_under_inductor_and_a_checkpoint():
    bias = torch.nn.Parameter(torch.randn(H, 2 * S))

    def relative(score, b, h, q_idx, kv_idx):
        return score + bias[h, kv_idx - q_idx]

    def layer(q, k, v, **_):
        mask = ours.create_block_mask(causal, None, None, S, S, "cpu")
        return checkpoint(
            ours.flex_attention, q, k, v, relative, mask, return_lse=True, use_reentrant=False
        )

    mask = theirs.create_block_mask(causal, None, None, S, S, "cpu")
    options = {"score_mod": relative, "block_mask": mask}
    assert_matches(torch.compile(layer, fullgraph=True), inputs(), options, [bias])


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_decoding_with_a_sliced_mask_and_an_offset(compiled):
    attend = torch.compile(ours.flex_attention, fullgraph=True) if compiled else ours.flex_attention
    q, k, v = inputs()
    whole = ours.create_block_mask(causal, None, None, S, S, "cpu")
    expected, offset = plain(q, k, v, block_mask=whole)[0].float(), torch.tensor(0)
    for place in (5, 127, 128, 199):
        offset.fill_(place)
        mask = whole[:, :, place // 128]
        with pytest.raises(RuntimeError, match="sliced BlockMask"):
            ours.flex_attention(q[:, :, : mask.seq_lengths[0]], k, v, block_mask=mask)
        mask.mask_mod = lambda b, h, q_idx, kv_idx: causal(b, h, q_idx + offset, kv_idx)
        mask.seq_lengths = 1, S
        row = slice(None), slice(None), slice(place, place + 1)
        assert_close(attend(q[row], k, v, block_mask=mask), expected[row])


@torch.no_grad()
def test_pytorchs_paged_attention():
    q, k, v = (x.detach() for x in inputs(queries=64, keys=64))
    paged, sequences = PagedAttention(8, 32, 2, device="cpu"), torch.arange(2)
    for length in (32, 64):
        for sequence in sequences:
            paged.reserve(sequence, torch.tensor(length))
    k_cache, v_cache = torch.zeros(2, 1, H, 8 * 32, 16)
    paged.assign(sequences, torch.arange(64).expand(2, -1), k, v, k_cache, v_cache)
    options = {
        "score_mod": lambda score, b, h, q_idx, kv_idx: score + (kv_idx - q_idx) / 8,
        "block_mask": ours.create_block_mask(causal, 2, None, 64, 64, "cpu", 32),
    }
    mask = paged.convert_logical_block_mask(options["block_mask"])
    found = ours.flex_attention(
        q, k_cache, v_cache, paged.get_score_mod(options["score_mod"]), mask
    )
    assert_close(found, plain(q, k, v, **options)[0].float())


def test_autocast_and_torch_func():
    table, (q, k, v) = torch.randn(H, 2 * S), (x.detach() for x in inputs())

    def loss(attend, table, q):
        out = attend(q, k, v, score_mod=lambda s, b, h, i, j: s + table[h, j - i])
        return (out[0] if isinstance(out, tuple) else out).float().square().sum()

    table.requires_grad_()
    (expected,) = torch.autograd.grad(loss(plain, table, q), table)
    size = expected.abs().max().item()
    found = torch.func.grad(lambda table: loss(ours.flex_attention, table, q))(table.detach())
    assert_close(found, expected, atol=2e-5 * size, rtol=0)
    with torch.autocast("cpu"):
        (found,) = torch.autograd.grad(loss(ours.flex_attention, table, q), table)
    assert_close(found, expected, atol=3e-2 * size, rtol=0)


TRAINING_STEP = """
import resource, sys, torch
from jitattn.flex_attention import create_block_mask, flex_attention

def step(n):
    table = torch.randn(2, 2 * n, requires_grad=True)
    q = torch.randn(1, 2, n, 16, requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: j <= i, None, None, n, n, "cpu")
    flex_attention(q, q, q, lambda s, b, h, i, j: s + table[h, j - i], mask).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

print(step(4096), step(8192))
"""


def test_the_peak_memory_of_training_a_bias_does_not_follow_the_square():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": "1000000"}
    printed = subprocess.check_output([sys.executable, "-c", TRAINING_STEP], env=environment)
    short, long = map(float, printed.split())
    print(f"peak MiB: {short:.0f} and {long:.0f}")
    # One f32 array of the longer call's scores would take 512 MiB.
    assert long - short < 64
