"""FlashAttention's helpers between padded and ragged batches. Each passes gradients on."""

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument

__all__ = [
    "index_first_axis",
    "index_first_axis_residual",
    "index_put_first_axis",
    "pad_input",
    "unpad_input",
    "unpad_input_for_concatenated_sequences",
]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """Returns the rows of `input` that `indices` names."""
    return input.index_select(0, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Returns those rows, and the whole of `input`."""
    return input.index_select(0, indices), input.view_as(input)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """Returns `first_axis_dim` rows, with `values` at `indices` and zeros elsewhere."""
    return values.new_zeros((first_axis_dim, *values.shape[1:])).index_put((indices,), values)


def _ragged(states: Tensor, kept: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    if kept.dim() != 2 or kept.shape != states.shape[:2]:
        raise InvalidArgument(f"the mask is {list(kept.shape)}; use {list(states.shape[:2])}")
    indices = kept.flatten().nonzero().squeeze(1)
    counts = torch.cat([lengths.new_zeros(1), lengths])
    tokens = index_first_axis(states.flatten(0, 1), indices)
    return tokens, indices, counts.cumsum(0, dtype=torch.int32), int(counts.max())


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Drops the tokens of `hidden_states`, [B, S, ...], that neither mask, [B, S], keeps.

    Returns the tokens, their indices in the flattened batch, cu_seqlens, the longest length, and
    how many tokens of each sequence `attention_mask` keeps.
    """
    used = attention_mask.bool()
    kept = used if unused_mask is None else used | unused_mask.bool()
    return *_ragged(hidden_states, kept, kept.sum(-1)), used.sum(-1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Unpads rows that each hold several sequences, whose lengths are the mask's nonzero entries.

    Returns the first four results of `unpad_input`.
    """
    lengths = attention_mask_in_length
    places = torch.arange(lengths.shape[-1], device=lengths.device)
    return _ragged(hidden_states, places < lengths.sum(-1, keepdim=True), lengths[lengths != 0])


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Puts the tokens of `unpad_input` back into [batch, seqlen, ...], with zeros for padding."""
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.unflatten(0, (batch, seqlen))
