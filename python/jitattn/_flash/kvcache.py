"""The steps of flash_attn_with_kvcache: rotate, append, and attend to the cache."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn._flash import calls
from jitattn._flash_attn_cache import Cache, rotated
from jitattn._pytorch.tensor_checks import is_readable

HELP = calls.HELP | {
    "q": "The queries, as [B, Sq, Hq, D].",
    "k_cache": "The cached keys, as [rows, capacity, Hkv, D], or as [pages, page size, Hkv, D] "
    "with a table of pages.",
    "v_cache": "The cached values, laid out as k_cache is.",
    "k": "New keys to write into the cache, as [B, new tokens, Hkv, D].",
    "v": "New values to write into the cache, as [B, new tokens, Hkv, Dv].",
    "rotary_cos": "The cosines of a rotary embedding for q and the new keys, as [positions, "
    "rotated dims / 2].",
    "rotary_sin": "The sines that go with rotary_cos.",
    "cache_seqlens": "How many tokens each sequence has before the new ones, as an int or as "
    "[B] integers. The default is the whole cache.",
    "cache_batch_idx": "The row of the cache that each sequence uses, as [B] integers.",
    "cache_leftpad": "Where each sequence begins in its row of the cache, as [B] integers.",
    "rotary_interleaved": "Rotates neighbouring dims together. Otherwise a dim in the first half "
    "of those rotated goes with one in the second.",
}


class Place(NamedTuple):
    """Where each sequence lies in the cache."""

    lengths: int | Tensor | None
    rows: Tensor | None
    leftpad: Tensor | None
    table: Tensor | None
    table_name: str


class Rotary(NamedTuple):
    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    starts: Tensor | None = None  # By default, the cache's lengths.


def _tokens_of(offsets: Tensor, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's sequence, its place there, and whether any sequence has it."""
    index = torch.arange(tokens, device=offsets.device, dtype=offsets.dtype)
    sequences = torch.searchsorted(offsets[1:].contiguous(), index, right=True)
    owned = sequences < offsets.shape[0] - 1
    sequences = sequences.where(owned, 0)
    return sequences, (index - offsets[sequences]).where(owned, 0), owned


def _rotated(
    x: Tensor, offsets: Tensor | None, starts: Tensor, moving: bool, rotary: Rotary
) -> Tensor:
    if offsets is None:
        steps = torch.arange(x.shape[1] if moving else 1, device=starts.device)
        return rotated(x, starts.unsqueeze(1) + steps, *rotary[:3])
    sequences, steps, owned = _tokens_of(offsets, x.shape[0])
    positions = (starts[sequences] + steps * moving).where(owned, 0)
    try:
        return rotated(x.unsqueeze(1), positions.unsqueeze(1), *rotary[:3]).squeeze(1)
    except InvalidArgument as error:
        raise _of_sequences(error, sequences, starts) from None


def _of_sequences(error: InvalidArgument, sequences: Tensor, lengths: Tensor) -> InvalidArgument:
    """An error about tokens that each stood as a sequence, said of their real sequences."""

    def length(found: re.Match[str]) -> str:
        sequence = int(sequences[int(found[1])])
        return f"cache_seqlens[{sequence}] is {int(lengths[sequence])}"

    refusal = re.sub(r"cache_seqlens\[(\d+)\] is -?\d+", length, str(error))
    entry = r"^(block_table|cache_batch_idx)\[(\d+)"
    return InvalidArgument(
        re.sub(entry, lambda at: f"{at[1]}[{int(sequences[int(at[2])])}", refusal)
    )


def _require_offsets(name: str, offsets: Tensor, batch: int, tokens: int) -> None:
    calls.require_integers(name, offsets, batch + 1)
    if is_readable(offsets) and (offsets[0] or offsets[-1] > tokens or (offsets.diff() < 0).any()):
        raise InvalidArgument(f"{name} must start at 0, never fall, and end by {tokens}")


def _append_ragged(cache: Cache, k: Tensor, v: Tensor, offsets: Tensor) -> Cache:
    """Each new token is appended as a sequence of its own. Returns the cache that did so."""
    counts = offsets.diff()
    calls.require_within("cache_seqlens", cache.lengths, cache.capacity - counts)
    if is_readable(offsets):
        k, v = k[: offsets[-1]], v[: offsets[-1]]
    sequences, steps, owned = _tokens_of(offsets, k.shape[0])
    # Where the offsets could not be checked, bad ones write nothing and make every row NaN.
    sound = (offsets[0] == 0) & (counts >= 0).all() & (offsets[-1] <= k.shape[0])
    begun = (cache.lengths >= 0) & sound
    positions = (cache.lengths[sequences] + steps).where(owned & begun[sequences], -1)
    table = cache.table[sequences]
    pages, rows = (table, None) if cache.is_paged else (None, table.squeeze(1))
    tokens = Cache(cache.keys, cache.values, k.shape[0], pages, rows, positions, None)
    tokens.check_shapes_of(k.unsqueeze(1), v.unsqueeze(1))
    try:
        tokens.append(k.unsqueeze(1), v.unsqueeze(1))
    except InvalidArgument as error:
        raise _of_sequences(error, sequences, cache.lengths) from None
    cache.lengths = (cache.lengths + counts).where(begun, -1)
    return tokens


def _cache_of(q: Tensor, k_cache: Tensor, v_cache: Tensor, place: Place, batch: int) -> Cache:
    table, rows = place.table, place.rows
    if table is not None and place.leftpad is not None:
        raise InvalidArgument(f"{place.table_name} takes no cache_leftpad")
    # The library would quote the shape of a view that the caller never saw.
    if k_cache.shape[3] != q.shape[-1]:
        raise InvalidArgument(f"k_cache has head dim {k_cache.shape[3]}; use q's {q.shape[-1]}")
    if table is not None and rows is not None:
        calls.require_integers("cache_batch_idx", rows, batch)
        calls.require_within("cache_batch_idx", rows, torch.full_like(rows, table.shape[0] - 1))
        inside = rows.clamp(0, table.shape[0] - 1)
        table, rows = table[inside].where((inside == rows).unsqueeze(1), -1), None
    elif table is None and rows is None and q.dim() == 3:
        rows = torch.arange(batch, device=q.device)  # Ragged queries read rows as pages.
    return Cache(k_cache, v_cache, batch, table, rows, place.lengths, place.leftpad)


def attend(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    place: Place,
    rotary: Rotary,
    options: dict[str, Any],
    *,
    descales: tuple[Any, Any, Any] | None = None,
    qv: Tensor | None = None,
    new_offsets: Tensor | None = None,
) -> calls.Result:
    """q is ragged if the options have cu_seqlens_q, and k and v are if there are `new_offsets`."""
    offsets = options.get("cu_seqlens_q")
    calls.require_dims(4 if offsets is None else 3, q=q)
    calls.require_dims(4, k_cache=k_cache, v_cache=v_cache)
    calls.require_qv(qv, q, v_cache)
    if (k is None) != (v is None) or (k is not None and place.lengths is None):
        raise InvalidArgument("to append, give k, v and cache_seqlens")
    if (rotary.cos is None) != (rotary.sin is None) or (rotary.cos is not None and k is None):
        raise InvalidArgument("for a rotary embedding, give rotary_cos, rotary_sin, k and v")
    if offsets is not None:
        calls.require_integers("cu_seqlens_q", offsets)
    if descales is not None:
        options = options | calls.scales_of(q, k_cache, v_cache, *descales)
    batch = q.shape[0] if offsets is None else offsets.shape[0] - 1
    try:
        cache = writer = _cache_of(q, k_cache, v_cache, place, batch)
        if k is not None and v is not None:
            calls.require_dims(4 if new_offsets is None else 3, k=k, v=v)
            if new_offsets is None:
                cache.check_shapes_of(k, v)
            else:
                _require_offsets("cu_seqlens_k_new", new_offsets, batch, k.shape[0])
            if rotary.cos is not None:
                starts = cache.lengths if rotary.starts is None else rotary.starts
                calls.require_integers("rotary_seqlens", starts, batch)
                # With no mask, every query stands at the first new position.
                moving = bool(options["causal"] or options["window"] or "mask_mod" in options)
                q = _rotated(q, offsets, starts, moving, rotary)
                k = _rotated(k, new_offsets, starts, True, rotary)
            if new_offsets is None:
                cache.append(k, v)
            else:
                writer = _append_ragged(cache, k, v, new_offsets)
    except InvalidArgument as error:
        raise calls.renamed(str(error), block_table=place.table_name) from None

    if offsets is None:
        q, qv = q.transpose(1, 2), qv if qv is None else qv.transpose(1, 2)
    try:
        out, lse = cache.attend(
            lambda keys, values, where: calls.attend(q, keys, values, qv, True, options | where)
        )
    except InvalidArgument as error:
        writer.take_back()
        table = place.table_name if cache.is_paged else cache.table_name
        names = {"k": "k_cache", "v": "v_cache", "kv_lengths": "cache_seqlens"}
        names |= {"page_table": table, "block_table": table}
        raise calls.renamed(cache.explained(str(error)), **names) from None
    except Exception:
        writer.take_back()
        raise
    return out.transpose(1, 2).contiguous() if offsets is None else out, lse
