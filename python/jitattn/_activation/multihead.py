"""MultiheadAttention's fast path, which TransformerEncoderLayer's also calls.

Their other path calls scaled_dot_product_attention, unless it is asked for the weights.
This kernel lies below autograd, tracers and subclasses, so it meets only plain tensors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from jitattn._activation import calls, counts
from jitattn._core import attention_for_torch
from jitattn._pytorch import operators

NEEDS_WEIGHTS = "MultiheadAttention with need_weights=True"
_PADDING_MASK = 1


def _kept_keys(mask: Tensor, mask_type: int | None) -> Tensor:
    """As in PyTorch's fast path, anything but zero hides a key."""
    compact = calls.without_repeats(mask)
    return (compact[:, None, None] if mask_type == _PADDING_MASK else compact) == 0


def _why_not(x: Tensor, width: int, heads: int, mask: Any, mask_type: int | None) -> str | None:
    if x.dim() != 3 or x.size(-1) != width or heads <= 0 or width % heads:
        return "invalid arguments"
    if mask is not None:
        if x.is_nested or mask.device != x.device:
            return "invalid arguments"
        batch, length, _ = x.shape
        shapes = {0: (length, length), 1: (batch, length), 2: (batch, heads, length, length)}
        if mask.shape != shapes.get(-1 if mask_type is None else mask_type):
            return "invalid arguments"
    if x.numel() == 0:
        return "empty tensors"
    return (
        calls.why_not_elements(x)
        or calls.why_not_backends()
        or calls.why_not_head_dims(width // heads)
    )


def _padded(x: Tensor, heads: int, weights: Any, mask: Any, mask_type: int | None) -> Tensor:
    batch, length, width = x.shape
    head_dim = width // heads

    # In a short call, each further kind of PyTorch operation costs as much as the attention.
    def as_heads(tokens: Tensor, first: int = 0) -> Tensor:
        sequence, token, column = tokens.stride()
        strides = sequence, head_dim * column, token, column
        return tokens.as_strided((batch, heads, length, head_dim), strides, first * column)

    qkv, out = linear(x, *weights[:2]), x.new_empty(batch, length, width)
    options = {} if mask is None else {"mask": _kept_keys(mask, mask_type)}
    q, k, v = as_heads(qkv), as_heads(qkv, width), as_heads(qkv, 2 * width)
    attention_for_torch(q, k, v, options, as_heads(out))
    return linear(out, *weights[2:])


def _nested(x: Tensor, heads: int, weights: Any) -> Tensor:
    x = x.contiguous()
    sizes = x._nested_tensor_size()
    tokens = x.values()[: x.numel()].view(-1, x.size(-1))
    q, k, v = linear(tokens, *weights[:2]).view(len(tokens), 3, heads, -1).unbind(1)
    lengths = sizes[:, 0]
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).to(x.device)
    options = dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), offsets)
    options |= dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), int(lengths.max()))
    out = linear(operators.run(q, k, v, options).flatten(1), *weights[2:])
    return torch._nested_view_from_buffer(
        out.view(-1), sizes, x._nested_tensor_strides(), x._nested_tensor_storage_offsets()
    )


def _kernel_for(original: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any) -> Any:
        # The dispatcher drops trailing arguments that have their defaults.
        given: tuple[Any, ...] = *arguments, *(None, True, True, None)[len(arguments) - 9 :]
        x, key, value, width, heads, *weights, mask, need_weights, _, mask_type = given
        if need_weights:
            reason: str | None = NEEDS_WEIGHTS
        elif x is not key or x is not value:
            reason = "MultiheadAttention's fast path with separate keys"
        else:
            reason = _why_not(x, width, heads, mask, mask_type)
        if reason is not None:
            calls.leave(reason, x)
            return original(keys, *arguments)
        if x.is_nested:
            out = _nested(x, heads, weights)
        else:
            out = _padded(x, heads, weights, mask, mask_type)
        counts.taken += 1
        return out, None

    return kernel


KERNELS = [
    (
        torch.ops.aten._native_multi_head_attention.default,
        ("CPU", "CUDA", "NestedTensorCPU", "NestedTensorCUDA"),
        _kernel_for,
    )
]
