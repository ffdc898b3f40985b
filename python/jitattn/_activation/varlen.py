"""torch.nn.attention.varlen, for which PyTorch itself has no kernel on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.attention.varlen
from torch import Tensor

from jitattn._activation import calls, checkpoints
from jitattn._pytorch import dispatch

_FORWARD = torch.ops.torch_attn._varlen_attn.default


def _named(operator: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The dispatcher drops trailing arguments that have their defaults."""
    declared = operator._schema.arguments
    values = *arguments, *(each.default_value for each in declared[len(arguments) :])
    return dict(zip((each.name for each in declared), values, strict=True))


def _why_not(given: dict[str, Any]) -> str | None:
    q, k, v = given["query"], given["key"], given["value"]
    others = [x for x in given.values() if isinstance(x, Tensor)]
    return calls.why_not_tensors(q, k, v, *others) or calls.why_not_head_dims(
        q.shape[-1], v.shape[-1]
    )


def _attention(given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    left, right = (None if side < 0 else side for side in given["window_size"] or (-1, -1))
    table = given.get("block_table")
    options = {
        "cu_seqlens_q": given["cu_seq_q"],
        "cu_seqlens_k": given["cu_seq_k"] if table is None else None,
        "max_seqlen_q": given["max_q"],
        "max_seqlen_k": given["max_k"],
        "causal": given["is_causal"],
        "window": None if left is None and right is None else (left, right),
        "scale": given["scale"],
        "kv_lengths": given.get("seqused_k"),
        "page_table": table,
    }
    q, k, v = tensors = given["query"], given["key"], given["value"]
    if given.get("num_splits") != 1:
        out, lse = calls.attention(q, k, v, options)
        return out, lse
    # PyTorch promises batch invariance for one split. That option has no backward pass.
    invariant = options | {"batch_invariant": True}
    out, lse = calls.attention(q.detach(), k.detach(), v.detach(), invariant)
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        recorded = dispatch.attention(q, k, v, True, options)
        out, lse = (
            x + (y - y.detach()).nan_to_num(0.0) for x, y in zip((out, lse), recorded, strict=True)
        )
    return out, lse


def _result(given: dict[str, Any]) -> Any:
    out, lse = _attention(given)
    if "out" in given:
        given["out"].copy_(out)
        return lse
    q = given["query"]
    if out.shape == q.shape and not q.is_contiguous():
        # A compiled graph expects the strides that PyTorch's fake kernel gives.
        promised = torch.empty_like(q)
        out = out if promised.is_contiguous() else promised.copy_(out)
    return out, lse, torch.zeros(2, dtype=torch.uint64, device=q.device)


def _kernel_for(operator: Any, is_last: bool, original: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any) -> Any:
        given = _named(operator, arguments)
        if (reason := _why_not(given)) is None:
            checkpoints.recompute_activated()
            return _result(given)
        if is_last:
            calls.leave(reason, given["query"])
        return original(keys, *arguments)

    return kernel


# Taking the call above autograd records our own backward pass, which outlives activation.
KERNELS = [(_FORWARD, ("AutogradCPU", "AutogradCUDA"), partial(_kernel_for, _FORWARD, False))]
KERNELS += [
    (packet.default, ("CPU", "CUDA"), partial(_kernel_for, packet.default, True))
    for name in ("_varlen_attn", "_varlen_attn_out")
    if (packet := getattr(torch.ops.torch_attn, name, None)) is not None
]
