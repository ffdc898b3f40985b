"""Lets `generate_batch` use jitattn, and has the kernel read its KV cache where it lies.

Transformers has no hook for either. It admits a fixed list of names, and it gathers a copy of the
cache for each layer of each step unless it finds FlashAttention on a GPU.
"""

import functools
import inspect
from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.generation import continuous_batching

from jitattn._errors import InvalidArgument
from jitattn._transformers import packed_batches
from jitattn.torch import attention

# The keyword by which the cache's update speaks to the attention function.
STEP = "jitattn_step"


class _Notes:
    """What is kept with one cache."""

    def __init__(self) -> None:
        # A model may change K and V on their way to attention, and then needs the gathered copy.
        self.plain_layers: set[int] = set()
        self.page_tables: dict[str, dict[str, Tensor]] = {}
        self.awaits_attention = False


class Step(NamedTuple):
    notes: _Notes
    layer: int
    keys: Tensor  # As the update returned them.
    values: Tensor
    window: int | None
    pages: tuple[Tensor, Tensor, dict[str, Tensor]] | None


def _page_table(slots: Tensor, offsets: Tensor, longest: int, page_size: int) -> dict[str, Tensor]:
    """`slots` has the row of the cache for each key of each sequence."""
    firsts = torch.arange(0, max(longest, 1), page_size, device=slots.device)
    keys = (offsets[:-1].unsqueeze(1) + firsts).clamp(max=slots.shape[0] - 1)
    return {"page_table": slots[keys] // page_size, "kv_lengths": offsets.diff()}


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _update(
    original: Any, cache: Any, k: Tensor, v: Tensor, layer: int, kwargs: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    if not hasattr(cache, "jitattn_notes"):
        cache.jitattn_notes = _Notes()
    notes, allocator = cache.jitattn_notes, cache.layer_to_allocator[layer]
    if notes.awaits_attention:
        notes.awaits_attention = False
        raise InvalidArgument(
            "this model does not pass the batch's offsets to its attention function; "
            "use attn_implementation='sdpa' for continuous batching"
        )
    slots, kind, pages = kwargs["read_index"][allocator.index], allocator.layer_type, None
    if layer == allocator.layer_indices[0]:
        notes.page_tables.pop(kind, None)
    if layer in notes.plain_layers and allocator.supports_block_table and slots.numel():
        if kind not in notes.page_tables:
            sizes = kwargs["max_length_k"][kind], allocator.tokens_per_page
            notes.page_tables[kind] = _page_table(slots, kwargs["cu_seq_lens_k"][kind], *sizes)
        pages = *allocator.get_cache_for_block_table(layer), notes.page_tables[kind]
        # With nothing to read, the update only writes.
        kwargs["read_index"] = [each[:0] for each in kwargs["read_index"]]
    k, v = original(cache, k, v, layer, kwargs)
    kwargs[STEP] = Step(notes, layer, k, v, getattr(allocator, "sliding_window", None), pages)
    notes.awaits_attention = True
    return k, v


@torch.compiler.disable  # type: ignore[untyped-decorator]
def attend(
    q: Tensor, k: Tensor, v: Tensor, arguments: dict[str, Any], options: dict[str, Any]
) -> Tensor:
    """Takes [1, H, tokens, D], and gives [1, tokens, H, Dv]."""
    step, ragged = arguments[STEP], packed_batches.of_arguments(arguments, q.device)
    step.notes.awaits_attention = False
    is_plain = k is step.keys and v is step.values
    if ragged is None or (step.pages and not is_plain):
        raise InvalidArgument("this model's continuous batching needs attn_implementation='sdpa'")
    if is_plain:
        step.notes.plain_layers.add(step.layer)
    options = options | {"causal": True, "window": step.window and (step.window - 1, None)}
    if step.pages is None:
        return packed_batches.attend(q, k, v, ragged, options)
    k_pages, v_pages, where = step.pages
    options |= ragged._asdict() | where | {"cu_seqlens_k": None}
    return attention(q[0].transpose(0, 1), k_pages, v_pages, **options).unsqueeze(0)


def admit(names: Container[str]) -> None:
    """Any other attention is left alone, and so is a release that is laid out otherwise."""
    manager, cache = (
        continuous_batching.ContinuousBatchingManager,
        continuous_batching.PagedAttentionCache,
    )
    switch, update = getattr(manager, "switch_to_cb_friendly_attn", None), cache.update
    if switch is None or list(inspect.signature(update).parameters)[3:] != ["layer_idx", "kwargs"]:
        return

    @functools.wraps(switch)
    def switch_unless_ours(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if model.config._attn_implementation not in names:
            switch(self, model, *args, **kwargs)

    def update_for_any(
        self: Any, key_states: Tensor, value_states: Tensor, layer_idx: int, kwargs: dict[str, Any]
    ) -> Any:
        if self.config._attn_implementation not in names:
            return update(self, key_states, value_states, layer_idx, kwargs)
        return _update(update, self, key_states, value_states, layer_idx, kwargs)

    manager.switch_to_cb_friendly_attn, cache.update = switch_unless_ours, update_for_any
