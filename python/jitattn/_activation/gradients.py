"""The gradients of a routed call. Those that jitattn cannot give come from PyTorch's plain version.

The forward pass cannot know that its gradient will be differentiated, so it cannot decline then.
"""

import math
from typing import Any

import torch
from torch import Tensor

from jitattn._activation import calls, counts
from jitattn._pytorch import dispatch, dropout_seeds, operators

_KEYS_AT_ONCE = 256


def _dropout_factors(weights: Tensor, dropout_p: float, seed: Tensor) -> Tensor:
    """Equal scores and values from an identity matrix make the kernel show what it dropped."""
    batch, heads, queries, keys = weights.shape
    q, k = (weights.new_zeros(1).float().expand(batch, heads, n, 1) for n in (queries, keys))
    places = torch.arange(keys, device=weights.device)
    parts = []
    for some in places.split(_KEYS_AT_ONCE):
        v = (places[:, None] == some).float().expand(batch, heads, -1, -1)
        parts.append(dispatch.attention(q, k, v, False, {"dropout_p": dropout_p, "seed": seed}))
    return (torch.cat(parts, -1) * keys).to(weights.dtype)


def _plain_attention(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    bias = options.get("bias")
    if "mask" in options:
        bias = torch.where(options["mask"], q.new_zeros(()), -math.inf)
    out, weights = torch.ops.aten._scaled_dot_product_attention_math(
        q, k, v, bias, 0.0, bool(options["causal"]), scale=options["scale"], enable_gqa=True
    )
    if "seed" not in options:
        return out
    weights = weights * _dropout_factors(weights, options["dropout_p"], options["seed"])
    return weights @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)


def _plain_gradients(d_out: Tensor, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        # One tensor may be given twice, and each use has a gradient of its own.
        q, k, v, bias = inputs = [None if x is None else x.view_as(x) for x in inputs]
        out = _plain_attention(q, k, v, options | {"bias": bias})
    wanted = [x is not None and x.requires_grad for x in inputs]
    sources = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    found = iter(torch.autograd.grad(out, sources, d_out, create_graph=records))
    return [next(found) if is_wanted else None for is_wanted in wanted]


class JitattnRoutedAttention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, options: dict[str, Any]
    ) -> Tensor:
        if options.get("dropout_p"):
            options["seed"] = dropout_seeds.drawn_seed(q.device)
        out, lse = calls.attention(q, k, v, options)
        ctx.save_for_backward(q, k, v, bias, options.get("mask"), options.get("seed"), out, lse)
        ctx.options = {name: x for name, x in options.items() if not isinstance(x, Tensor)}
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Any, ...]:
        q, k, v, bias, mask, seed, out, lse = ctx.saved_tensors
        tensors = {"bias": bias, "mask": mask, "seed": seed}
        options = ctx.options | {name: x for name, x in tensors.items() if x is not None}
        if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(d_out):
            counts.left["a backward pass with create_graph or is_grads_batched"] += 1
            return *_plain_gradients(d_out, [q, k, v, bias], options), None
        side = "bias" if ctx.needs_input_grad[3] else ""
        arguments = operators.arguments_of(options, q.device)
        found = operators.attention_backward(d_out, None, out, lse, side, q, k, v, *arguments)
        return *found[:3], found[3] if side else None, None


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    """Takes the options that scaled_dot_product_attention can give."""
    bias = options.get("bias")
    records = torch.is_grad_enabled() and torch._C._any_requires_grad(q, k, v, bias)
    if not records or calls.is_symbolic(q) or torch._C._are_functorch_transforms_active():
        return calls.attention(q, k, v, options)[0]
    return JitattnRoutedAttention.apply(q, k, v, bias, options)
