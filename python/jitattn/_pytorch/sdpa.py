"""From the arguments of PyTorch's scaled_dot_product_attention to those of jitattn's attention."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn._pytorch import tensor_checks


def _in_four_dims(x: Tensor, batch: Sequence[int]) -> Tensor:
    last = (1, 1, 1, *x.shape)[-3:]
    return x.expand(*batch, *last).reshape(math.prod(batch), *last)


def _with_shared_heads(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> list[Tensor]:
    counts = [x.shape[1] for x in (q, k, v)]
    if counts[1] == counts[2] and (grouped or counts[0] == counts[1]):
        return [q, k, v]
    heads = counts[0] if grouped or counts[0] != 1 else max(counts)
    if any(n != heads and (n == 0 or heads % n if grouped else n != 1) for n in counts):
        raise InvalidArgument(
            f"query, key and value have {counts} heads, which do not "
            + ("divide the first" if grouped else "broadcast; set enable_gqa if they are grouped")
        )
    shared = math.lcm(*counts[1:])
    return [
        x.unsqueeze(2).expand(-1, -1, n // x.shape[1], -1, -1).flatten(1, 2)
        for x, n in zip((q, k, v), (heads, shared, shared), strict=True)
    ]


def computed_by(
    attention: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """`attention` takes q, k and v in four dims, and jitattn's options."""
    options: dict[str, Any] = {"scale": scale, "causal": "top_left" if is_causal else None}
    if dropout_p:
        options["dropout_p"] = dropout_p
    if attn_mask is not None and type(attn_mask) is not Tensor:
        biases = sys.modules.get("torch.nn.attention.bias")
        if biases is not None and isinstance(attn_mask, biases.CausalBias):
            lower = attn_mask.variant == biases.CausalVariant.LOWER_RIGHT
            options["causal"], attn_mask = "bottom_right" if lower else "top_left", None

    inputs = [query, key, value]
    ranks = query.dim(), key.dim(), value.dim()
    batch = query.shape[:-3]
    if ranks != (4, 4, 4) or not batch[0] == key.shape[0] == value.shape[0]:
        try:
            batch = torch.broadcast_shapes(*(x.shape[:-3] for x in inputs))
        except RuntimeError as error:
            raise InvalidArgument(f"the batch dims do not broadcast: {error}") from None
        inputs = [_in_four_dims(x, batch) for x in inputs]
    if attn_mask is not None:
        tensor_checks.require_strided("attn_mask", attn_mask)
        if attn_mask.dim() > 4:
            shared = all(size == 1 for size in attn_mask.shape[:-3])
            attn_mask = _in_four_dims(attn_mask, attn_mask.shape[:-3] if shared else batch)
        elif attn_mask.dim() == 4 and len(batch) > 1 and attn_mask.shape[0] != 1:
            attn_mask = _in_four_dims(attn_mask, batch)
        options["mask" if attn_mask.dtype == torch.bool else "bias"] = attn_mask
    q, k, v = _with_shared_heads(inputs[0], inputs[1], inputs[2], enable_gqa)
    out = attention(q, k, v, **options)
    rank = max(ranks)
    return out if rank == 4 else out.reshape((*batch, *out.shape[1:])[-rank:])
