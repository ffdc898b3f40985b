"""The operator `jitattn::merge`, with its gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import jitattn
from jitattn._arguments import merge_parts
from jitattn._arguments.docstrings import documented
from jitattn._pytorch import registration, tensor_checks, vmap_rules


def _merge(outs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    return jitattn._merge(list(zip(outs, lses, strict=True)), outs[0], None, follow_torch=True)


def _fake_merge(outs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    return outs[0].new_empty(outs[0].shape), lses[0].new_empty(lses[0].shape, dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[list[Tensor], list[Tensor]], _: Any) -> None:
    ctx.set_materialize_grads(False)  # Such zeros would be plain tensors among DTensors.
    ctx.save_for_backward(*inputs[0], *inputs[1])


def _gradients(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    outs, lses = saved[: len(saved) // 2], torch.stack(saved[len(saved) // 2 :])

    def swapped(x: Tensor) -> Tensor:
        """A ragged batch's LSE has tokens inside heads, and its output the reverse."""
        return x.mT if outs[0].dim() == 3 else x

    absent = lses.isinf()
    logits = lses.masked_fill(absent, -torch.inf).masked_fill(absent.all(0), 0.0)
    weights = logits.softmax(0).masked_fill(absent, 0.0)
    wide = (torch.zeros_like(outs[0]) if d_out is None else d_out).float()
    dots = torch.stack([swapped((wide * out).sum(-1)) for out in outs]).masked_fill(absent, 0.0)
    shared = (0.0 if d_lse is None else d_lse) - (weights * dots).sum(0)
    d_lses = (weights * (dots + shared)).masked_fill(absent, 0.0)
    d_outs = [
        (wide * swapped(weight).unsqueeze(-1)).to(out.dtype)
        for out, weight in zip(outs, weights.unbind(), strict=True)
    ]
    return d_outs, list(d_lses.unbind())


operator = registration.define(
    "merge",
    "(Tensor[] outs, Tensor[] lses) -> (Tensor, Tensor)",
    real=_merge,
    fake=_fake_merge,
    batched=vmap_rules.one_by_one,
    save=_save,
    gradients=_gradients,
)


@documented(**merge_parts.HELP)
def merge(outs: Iterable[Tensor], lses: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Computes `jitattn.merge` as a PyTorch operator. Every part and its LSE get gradients."""
    outs, lses = merge_parts.paired(outs, lses)
    for out, lse in zip(outs, lses, strict=True):
        tensor_checks.require_strided("one of outs", out, dims=3)
        tensor_checks.require_strided("one of lses", lse, dims=2)
    out, lse = operator(outs, lses)
    return out, lse
