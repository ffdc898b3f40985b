"""Top-k sparse attention, in which a model's indexer lists the keys of each query.

Such a model turns its lists into a square mask before it calls the attention function, and
Transformers has no hook for that. So the function that does it is wrapped.
"""

import functools
import sys
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from jitattn._transformers import model_masks

_BUILDER = "build_attention_mask_from_topk"
# In prefill on a CPU, a listed score costs as much as this many masked ones, since queries share no
# keys. That falls about as the root of the number of heads that do share them.
_COST_OF_A_LISTED_SCORE = 8
_FEW_QUERIES = 16


def _visible(lists: Tensor, keys: int) -> Tensor:
    """An entry of -1 marks a spare column, which is cut off."""
    hidden = lists.new_zeros((*lists.shape[:3], keys + 1), dtype=torch.bool)
    return hidden.scatter(3, lists.where(lists >= 0, keys).long(), True)[..., :keys]


def mask_of(indices: Tensor, query: Tensor, keys: int) -> Tensor:
    """Eager attention's mask, for `indices` of [B, Sq, n] or [B, heads, Sq, n]."""
    lists = indices.where((indices >= 0) & (indices < keys), -1)
    lists = lists.unsqueeze(1) if lists.dim() == 3 else lists
    blank = torch.zeros((), dtype=query.dtype, device=query.device)

    def build() -> Tensor:
        return torch.where(_visible(lists, keys), blank, torch.finfo(blank.dtype).min)

    if model_masks.must_be_built(blank):
        return build()
    meaning = model_masks.Meaning(keys, {"key_indices": lists})
    return model_masks.standing_for(meaning, blank.expand(*lists.shape[:3], keys), build)


def options_of(lists: Tensor, q: Tensor, k: Tensor, *others: Tensor | None) -> dict[str, Any]:
    """The lists, or their mask where they would have no gradient or would be slower."""
    (batch, heads, queries, _), (_, kv_heads, keys, _) = q.shape, k.shape
    trains = torch._C._are_functorch_transforms_active() or (
        torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (q, k, *others))
    )
    cost = lists.shape[3] * _COST_OF_A_LISTED_SCORE * (kv_heads / heads) ** 0.5
    is_slower = queries > _FEW_QUERIES and cost > keys
    if trains or is_slower or lists.shape[1] not in (1, kv_heads):
        return {"mask": _visible(lists, keys)}
    # A mask counts a key once, however often it is listed.
    lists = lists.sort(descending=True).values
    earlier = torch.nn.functional.pad(lists, (1, 0), value=-1)[..., :-1]
    return {"key_indices": lists.where(lists != earlier, -1).expand(batch, -1, -1, -1)}


def admit(names: Container[str]) -> None:
    """Any other attention is left alone, and so is a release without the function."""
    original = getattr(masking_utils, _BUILDER, None)
    if original is None:
        return

    @functools.wraps(original)
    def build(config: Any, topk_indices: Tensor, query_states: Tensor, kv_length: int) -> Any:
        if config._attn_implementation in names:
            return mask_of(topk_indices, query_states, kv_length)
        return original(config, topk_indices, query_states, kv_length)

    # Models that are already imported hold it under their own names.
    for name, module in list(sys.modules.items()):
        if name.startswith("transformers") and module and vars(module).get(_BUILDER) is original:
            setattr(module, _BUILDER, build)
