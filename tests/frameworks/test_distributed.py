"""Ring attention, and the operators' merge and counts. tests/outside has more ranks and options."""

import itertools
import subprocess
import sys

import pytest
import torch
from reference import random_qkv
from reference.ranks import torchrun
from torch.utils.flop_counter import FlopCounterMode

import jitattn
import jitattn.distributed
from jitattn._distributed.schedule import Schedule, steps_of
from jitattn.torch import attention, merge, tiled_matmul


def test_two_ranks():
    torchrun(2, "sample", "disagreements", "transfers", "dtensors")


def test_a_ring_needs_a_process_group():
    with pytest.raises(jitattn.Error, match="init_process_group"):
        jitattn.distributed.attention(*random_qkv(1, 1, 2, 2, 8))


def shown(rows, columns, low, high):
    distance = torch.arange(columns) - torch.arange(rows)[:, None]
    return (distance >= (-rows if low is None else low)) & (
        distance <= (columns if high is None else high)
    )


def scores_of(schedule, rank, step):
    """How often that step computes each score of the whole sequence."""
    counts = torch.zeros(schedule.ranks * schedule.queries, schedule.ranks * schedule.keys)
    visible = shown(*counts.shape, schedule.low, schedule.high)
    for queries, keys in schedule.blocks(rank, step):
        assert visible[queries.whole, keys.whole].any()
        counts[queries.whole, keys.whole] += visible[queries.whole, keys.whole]
    return counts


@pytest.mark.parametrize("layout", ["contiguous", "zigzag"])
def test_the_steps_cover_each_visible_score_once(layout):
    limits = [(None, None), (None, 0), (-3, 0), (-5, 9), (7, None), (-20, -9)]
    for ranks, keys, (low, high) in itertools.product([1, 3, 4], [2, 4, 10], limits):
        schedule = Schedule(layout, ranks, 4, keys, low, high)
        places = itertools.product(range(ranks), range(steps_of(schedule)))
        counts = sum(scores_of(schedule, *place) for place in places)
        assert torch.equal(counts, shown(ranks * 4, ranks * keys, low, high).float())


def test_zigzag_gives_every_rank_the_same_causal_work_at_each_step():
    schedule = Schedule("zigzag", 4, 6, 6, None, 0)
    for step in range(4):
        assert len({scores_of(schedule, rank, step).sum().item() for rank in range(4)}) == 1


@pytest.mark.parametrize("how", ["dense", "ragged", "compiled", "vmap"])
def test_training_through_a_merge(how):
    """Early rows see no key of the second part, and the first row none at all."""
    inputs = [x.requires_grad_() for x in random_qkv(1, 4, 7, 7, 8, hkv=2)]
    mask, is_first = torch.ones(7, 7, dtype=torch.bool).tril(-1), torch.arange(7) < 3
    options = {"return_lse": True}
    if how == "ragged":
        inputs = [x[0].transpose(0, 1) for x in inputs]
        options |= dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k"], torch.tensor([0, 7]))
    parts = [attention(*inputs, mask=mask & keys, **options) for keys in (is_first, ~is_first)]
    outs, lses = zip(*parts, strict=True)
    if how == "vmap":
        found = tuple(
            x[0] for x in torch.vmap(merge)(*([x[None] for x in xs] for xs in (outs, lses)))
        )
    else:
        compiled = torch.compile(merge, fullgraph=True, backend="aot_eager")
        found = (compiled if how == "compiled" else merge)(outs, lses)
    right = attention(*inputs, mask=mask, **options)
    torch.testing.assert_close(found, right)
    given = [torch.randn(x.shape, generator=torch.Generator().manual_seed(0)) for x in right]
    torch.testing.assert_close(*(torch.autograd.grad(x, inputs, given) for x in (found, right)))


def test_a_part_with_an_infinite_lse_gets_and_gives_no_gradient():
    outs = [torch.full((1, 1, 2, 8), x, requires_grad=True) for x in (1.0, torch.nan)]
    lses = [torch.tensor([[x]], requires_grad=True) for x in ([0.0, 1.0], [torch.inf, -torch.inf])]
    out, lse = merge(outs, lses)
    gradients = torch.autograd.grad(out.sum() + lse.sum(), outs + lses)
    assert [x.unique().tolist() for x in gradients] == [[1], [0], [1], [0]]
    with pytest.raises(jitattn.InvalidArgument, match="2 outs and 1 lses"):
        merge(outs, lses[:1])


def flops(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def test_flops_are_counted_as_pytorch_counts_them():
    q, k, v = (x.requires_grad_() for x in random_qkv(2, 4, 5, 7, 16, hkv=2, dv=8))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        sdpa = torch.nn.functional.scaled_dot_product_attention
        assert flops(lambda: attention(q, k, v)) == flops(lambda: sdpa(q, k, v, enable_gqa=True))
    assert flops(lambda: attention(q, k, v).sum().backward()) == 2 * 280 * (4 * 16 + 3 * 8)

    tokens, offsets = torch.randn(8, 4, 8), torch.tensor([0, 3, 8])
    ragged = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
    assert flops(lambda: attention(*[tokens] * 3, **ragged)) == 2 * 4 * (9 + 25) * 16
    pages = tokens.view(2, 4, 4, 8)
    paged = {"page_table": torch.tensor([[0], [1]]), "kv_lengths": torch.tensor([4, 1])}
    assert flops(lambda: attention(tokens, pages, pages, cu_seqlens_q=offsets, **paged)) == 128 * 17
    listed = {"key_indices": torch.tensor([[[[2, 0, 1]]]]), "v_format": "q8_0"}
    q, k, _ = random_qkv(1, 4, 1, 7, 16, hkv=1)
    v = torch.zeros(1, 1, 7, 34, dtype=torch.uint8)
    assert flops(lambda: attention(q, k, v, **listed)) == 2 * 4 * 3 * (16 + 32)
    a, b = [[torch.ones(3, 4), torch.ones(3, 5)]], [[torch.ones(4, 2)], [torch.ones(5, 2)]]
    assert flops(lambda: tiled_matmul(a, b)) == 2 * 3 * 9 * 2


def test_the_rules_wait_for_pytorchs_modules():
    code = """
import sys, torch, jitattn.torch
assert not {"torch.utils.flop_counter", "torch.distributed.tensor"} & set(sys.modules)
from torch.distributed.tensor import DTensor
from torch.utils.flop_counter import flop_registry
assert torch.ops.jitattn.attention in flop_registry
rules = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs
assert torch.ops.jitattn.merge.default in rules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
