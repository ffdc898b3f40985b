"""Documents that are packed into the rows of a batch, as a ragged batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn.torch import attention


class Ragged(NamedTuple):
    """Of the rows laid end to end. The fields are named as the options are."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int | None
    max_seqlen_k: int | None


def of_documents(documents: Tensor) -> Ragged | None:
    """None unless each document's tokens are neighbours. It reads the values."""
    steps = documents.diff()
    if (steps < 0).any():
        return None
    begins = torch.nn.functional.pad(steps != 0, (1, 0), value=True).flatten()
    offsets = torch.nn.functional.pad(begins, (0, 1), value=True).nonzero().squeeze(1).int()
    longest = int(offsets.diff().max())
    return Ragged(offsets, offsets, longest, longest)


def of_arguments(arguments: dict[str, Any], device: torch.device) -> Ragged | None:
    """Those that Transformers has for FlashAttention."""
    of_q, of_k = arguments.get("cu_seq_lens_q"), arguments.get("cu_seq_lens_k")
    if of_q is None or of_k is None:
        return None
    # They are only hints, so one that is a tensor is not worth a wait.
    hints = [arguments.get(name) for name in ("max_length_q", "max_length_k")]
    longest_q, longest_k = (hint if isinstance(hint, int) else None for hint in hints)
    return Ragged(of_q.to(device), of_k.to(device), longest_q, longest_k)


def attend(q: Tensor, k: Tensor, v: Tensor, ragged: Ragged, options: dict[str, Any]) -> Tensor:
    """Takes [B, H, S, D], and gives [B, S, H, Dv]."""
    tokens, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v))
    options = options | dict(zip(Ragged._fields, ragged, strict=True))
    return attention(tokens, k, v, **options).unflatten(0, (q.shape[0], q.shape[2]))


def as_modifier(
    ragged: Ragged,
    batch: int,
    queries: int,
    keys: int,
    options: dict[str, Any],
    from_row_start: bool,
    packed_mask_mod: str | None,
) -> dict[str, Any]:
    """`options`, with other documents hidden too, for a mask or a bias that is not ragged.

    Offsets that do not count all the tokens are of the batch without its padding or its cache,
    and hide nothing. A mask that counts from the start of a row gives way to `packed_mask_mod`.
    """
    sides = {"of_q": (ragged.cu_seqlens_q, queries), "of_kv": (ragged.cu_seqlens_k, keys)}
    of_q, of_k = ragged[:2]
    count_all = (of_q[-1] == batch * queries) & (of_k[-1] == batch * keys)
    count_all = count_all | (batch == 1 and queries == keys)
    tables = dict(options.get("tables") or {})
    for name, (offsets, length) in sides.items():
        tokens = torch.arange(batch * length, device=offsets.device).view(batch, length)
        tables[name] = torch.bucketize(tokens, offsets.long(), right=True) * count_all
    own = options.get("mask_mod") or "true"
    if from_row_start and of_q.shape[0] - 1 > batch:
        if packed_mask_mod is None or queries != keys:
            raise InvalidArgument(
                "cu_seq_lens_q packs documents into a row, but this mask was made for the whole "
                "row; pass position_ids and use_cache=False, and no attention_mask"
            )
        firsts = torch.nn.functional.pad(of_q.long(), (1, 0))[tables["of_q"]]
        tables["starts"], own = (firsts - tokens[:, :1]).clamp(min=0), packed_mask_mod
    return options | {"mask_mod": f"{own} && of_q[b, q] == of_kv[b, kv]", "tables": tables}
