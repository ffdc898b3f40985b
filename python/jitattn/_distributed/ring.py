"""Both passes of ring attention. Queries stay where they are, and keys and values go round."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

import jitattn
from jitattn._distributed.block_options import WholeOptions
from jitattn._distributed.ranks import Ranks
from jitattn._distributed.schedule import Block, steps_of
from jitattn._pytorch import merging

# The first of two tags. Keys and their gradients are under way at the same time.
_KEYS, _GRADIENTS = 0, 2


def _steps(
    ranks: Ranks, whole: WholeOptions, k: Tensor, v: Tensor
) -> Iterator[tuple[list[Block], Tensor, Tensor]]:
    """Each step's blocks, keys and values. The next step's travel while the caller computes."""
    steps = steps_of(whole.schedule) if k.numel() else 1
    for step in range(steps):
        coming = ranks.pass_on([k, v], _KEYS) if step + 1 < steps else None
        yield whole.schedule.blocks(ranks.rank, step), k, v
        if coming:
            k, v = coming()


def _sink_logits(sinks: Tensor, shift: Tensor | None) -> Tensor:
    return sinks.unsqueeze(-1) if shift is None else sinks.unsqueeze(-1) - shift


def _forward(
    ranks: Ranks, whole: WholeOptions, inputs: list[Any], shift: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The result in f32, and its LSE less the shift."""
    q, own_k, own_v, bias, sinks = inputs
    out = q.new_zeros((*q.shape[:3], own_v.shape[3]), dtype=torch.float32)
    lse = q.new_full(q.shape[:3], -torch.inf, dtype=torch.float32)
    if sinks is not None:
        lse.copy_(_sink_logits(sinks, shift))
    for blocks, k, v in _steps(ranks, whole, own_k, own_v):
        with ranks.deferring_errors():
            for block in blocks:
                rows, keys = block.queries.held, block.keys.held
                options = whole.of_block(block, bias, shift)
                options |= {"out_dtype": "f32", "return_lse": True}
                part = jitattn.attention(q[:, :, rows], k[:, :, keys], v[:, :, keys], **options)
                out[:, :, rows], lse[:, :, rows] = merging.merge(
                    [out[:, :, rows], part[0]], [lse[:, :, rows], part[1]]
                )
    return out, lse


def _coarse_part(lse: Tensor, dtype: torch.dtype) -> Tensor:
    """The LSEs whose rounding could show in a weight, by the backward kernel's own limits."""
    return lse.where(lse.isfinite() & (lse.abs() > (64 if dtype.itemsize == 4 else 1024)), 0.0)


def _add(totals: Iterable[Tensor], parts: Iterable[Tensor]) -> None:
    for total, part in zip(totals, parts, strict=True):
        total += part


class RingAttention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, ranks: Ranks, whole: WholeOptions, facts: dict[str, Any], *given: Any
    ) -> tuple[Tensor, Tensor]:
        inputs: list[Any] = [x if x is None else x.detach() for x in given]
        out, lse = _forward(ranks, whole, inputs, None)
        # An LSE near -1e9 has lost how many keys it counts. With it taken off each score, a second
        # round finds the small remainder, which has not.
        shift, coarse = None, _coarse_part(lse, inputs[0].dtype)
        if any(each["is coarse"] for each in ranks.share({"is coarse": bool(coarse.any())})):
            shift = coarse
            out, lse = _forward(ranks, whole, inputs, shift)
            ranks.share({})
        out = out.to(inputs[0].dtype)
        ctx.ranks, ctx.whole, ctx.facts = ranks, whole, facts
        ctx.set_materialize_grads(False)
        # The constants are saved only so that autograd refuses one that is edited meanwhile.
        ctx.save_for_backward(out, lse, shift, *given, *whole.constants())
        return out, lse if shift is None else lse + shift

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        ranks, whole = ctx.ranks, ctx.whole
        with ranks.deferring_errors():
            saved: list[Any] = [x if x is None else x.detach() for x in ctx.saved_tensors]
        ranks.require_agreement(ctx.facts | {"the pass": "backward"})
        out, lse, shift, q, own_k, own_v, bias, sinks, *_ = saved
        d_out = torch.zeros_like(out) if d_out is None else d_out
        wants_bias, wants_sinks = ctx.needs_input_grad[-2:]

        def sums_for(x: Tensor) -> Tensor:
            return x.new_zeros(x.shape, dtype=torch.float32)

        d_q, d_bias = sums_for(q), sums_for(bias) if wants_bias else None

        def add_block(block: Block, k: Tensor, v: Tensor, d_k: Tensor, d_v: Tensor) -> None:
            rows, keys = ((slice(None), slice(None), x.held) for x in (block.queries, block.keys))
            found = jitattn.attention_backward(
                *(d_out[rows], q[rows], k[keys], v[keys], out[rows], lse[rows]),
                d_lse=None if d_lse is None else d_lse[rows],
                grads=["bias"] * wants_bias,
                **whole.of_block(block, bias, shift),
            )
            of_bias = [] if d_bias is None else [whole.part_of(d_bias, block)]
            _add([d_q[rows], d_k[keys], d_v[keys], *of_bias], found)

        # The gradients of the keys follow them one step behind, and then go home.
        d_kv: list[Tensor] = []
        for hops, (blocks, k, v) in enumerate(_steps(ranks, whole, own_k, own_v)):
            earlier = ranks.pass_on(d_kv, _GRADIENTS) if hops else None
            d_kv = [sums_for(k), sums_for(v)]
            with ranks.deferring_errors():
                for block in blocks:
                    add_block(block, k, v, *d_kv)
            if earlier:
                _add(d_kv, earlier())
        d_k, d_v = ranks.pass_on([x.to(own_k.dtype) for x in d_kv], _GRADIENTS, -hops)()
        ranks.share({})

        d_sinks = None
        if wants_sinks:
            weights = (_sink_logits(sinks, shift) - lse).exp().where(lse != -torch.inf, 0.0)
            of_lse = -(d_out.float() * out).sum(-1) + (0.0 if d_lse is None else d_lse)
            d_sinks = (weights * of_lse).sum(-1).sum_to_size(sinks.shape)
        d_bias = None if d_bias is None else d_bias.to(bias.dtype)
        return None, None, None, d_q.to(q.dtype), d_k, d_v, d_bias, d_sinks
