"""The steps of flash_attn_with_kvcache: rotate, append, and attend to the cache."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn._flash import calls
from jitattn._flash.cache import Cache
from jitattn._flash.rotary import Rotary
from jitattn._pytorch.append_operator import append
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
_WIDE = (torch.float32, torch.float16, torch.bfloat16)


class Place(NamedTuple):
    """Where each sequence lies in the cache."""

    lengths: int | Tensor | None
    rows: Tensor | None
    leftpad: Tensor | None
    table: Tensor | None
    table_name: str


class Angles(NamedTuple):
    """The arguments of a rotary embedding, if there is one."""

    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    starts: Tensor | None = None  # By default, the cache's lengths.


def _count_new(cache: Cache, k: Tensor, v: Tensor, offsets: Tensor | None) -> None:
    calls.require_dims(4 if offsets is None else 3, k=k, v=v)
    tokens = (cache.batch, k.shape[1]) if offsets is None else k.shape[:1]
    for name, new, held in (("k", k, cache.keys), ("v", v, cache.values)):
        shape = (*tokens, *held.shape[2:])
        is_quantised = held.is_floating_point() and held.itemsize == 1 and new.dtype in _WIDE
        if new.shape != shape or (new.dtype != held.dtype and not is_quantised):
            raise InvalidArgument(
                f"{name} is {list(new.shape)} {new.dtype}; use {list(shape)} {held.dtype}"
            )
        if new.device != held.device:
            raise InvalidArgument(f"{name} is on {new.device}; use the cache's {held.device}")
    if offsets is None:
        cache.grow(k.shape[1])
        return
    calls.require_integers("cu_seqlens_k_new", offsets, cache.batch + 1)
    counts = offsets.diff()
    is_sound = (offsets[0] == 0) & (counts >= 0).all() & (offsets[-1] <= k.shape[0])
    if is_readable(offsets) and not is_sound:
        raise InvalidArgument(
            f"cu_seqlens_k_new must start at 0, never fall, and end by {k.shape[0]}"
        )
    cache.grow(counts, is_sound)


def _rehearse(cache: Cache, q: Tensor, qv: Tensor | None, options: dict[str, Any]) -> None:
    """Has the library refuse now what it would refuse after the append. Neither call has work.

    One with no tokens checks the heads and the options, and one with no heads checks the places.
    """

    def emptied(x: Tensor | None) -> Any:
        return None if x is None else x.new_empty((cache.batch, x.shape[-2], 0, x.shape[-1]))

    ragged = {name: options.get(name) for name in ("cu_seqlens_q", "max_seqlen_q")}
    tensors = emptied(q), emptied(cache.keys), emptied(cache.values), emptied(qv)
    calls.attend(*tensors, False, options | dict.fromkeys(ragged))
    headless, places = _heads_first(q[..., :0, :]), ragged | {"window": options["window"]}
    cache.attend(lambda k, v, where: calls.attend(headless, k, v, None, True, places | where))


def _append(
    cache: Cache,
    k: Tensor,
    v: Tensor,
    offsets: Tensor | None,
    rotary: Rotary | None,
    options: dict[str, Any],
) -> None:
    if not k.numel():
        return
    turns: dict[str, Any] = {}
    if rotary and rotary.cos.numel():
        # The kernel takes a key's place in the cache as its position.
        is_placed = rotary.starts is cache.starts
        if is_placed and rotary.cos.dtype != torch.float64 and k.shape[-1] % 2 == 0:
            turns = {"rotary_cos": rotary.cos, "rotary_sin": rotary.sin}
            turns["rotary_interleaved"] = bool(rotary.interleaved)
        else:
            k = rotary.rotated(k, offsets, moving=True)
    table = None if cache.is_plain else cache.table
    # Tokens that are fp8 already have been divided by their descales.
    scales: dict[str, Any] = {
        name: options.get(name) for name, x in (("k_scale", k), ("v_scale", v)) if x.itemsize > 1
    }
    k, v = _heads_first(k), _heads_first(v)
    append(k, v, cache.keys, cache.values, table, cache.write_at, offsets, **turns, **scales)


def _heads_first(x: Tensor) -> Tensor:
    """The library's layout, which for a ragged batch is FlashAttention's."""
    return x.transpose(1, 2) if x.dim() == 4 else x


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


def _rotary_of(angles: Angles, cache: Cache) -> Rotary | None:
    if angles.cos is None or angles.sin is None:
        return None
    if not all(isinstance(x, Tensor) for x in angles[:2]):
        raise InvalidArgument("rotary_cos and rotary_sin must be tensors")
    if angles.starts is None:
        return Rotary(angles.cos, angles.sin, angles.interleaved, cache.starts, "cache_seqlens")
    calls.require_integers("rotary_seqlens", angles.starts, cache.batch)
    return Rotary(angles.cos, angles.sin, angles.interleaved, angles.starts, "rotary_seqlens")


def _in_their_words(refusal: str, cache: Cache, place: Place) -> InvalidArgument:
    table = place.table_name if cache.is_paged else cache.table_name
    names = {"kv_lengths": "cache_seqlens", "page_table": table, "block_table": table}
    names |= {"k_pages": "k_cache", "v_pages": "v_cache", "cu_seqlens": "cu_seqlens_k_new"}
    # To the append, k and v are the new tokens, and to attention they are the cache.
    if "_pages" not in refusal:
        names |= {"k": "k_cache", "v": "v_cache"}
    return calls.renamed(cache.explained(refusal), **names)


def attend(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    place: Place,
    angles: Angles,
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
    if (angles.cos is None) != (angles.sin is None) or (angles.cos is not None and k is None):
        raise InvalidArgument("for a rotary embedding, give rotary_cos, rotary_sin, k and v")
    if offsets is not None:
        calls.require_integers("cu_seqlens_q", offsets)
    if descales is not None:
        options = options | calls.scales_of(q, k_cache, v_cache, *descales)
    batch = q.shape[0] if offsets is None else offsets.shape[0] - 1
    try:
        cache = _cache_of(q, k_cache, v_cache, place, batch)
    except InvalidArgument as error:
        raise calls.renamed(str(error), block_table=place.table_name) from None
    if k is not None and v is not None:
        _count_new(cache, k, v, new_offsets)

    try:
        if k is not None and v is not None:
            if not torch.compiler.is_compiling():
                _rehearse(cache, q, qv, options)
            rotary = _rotary_of(angles, cache)
            if rotary:
                # With no mask, every query stands at the first new position.
                moving = bool(options["causal"] or options["window"] or "mask_mod" in options)
                q = rotary.rotated(q, offsets, moving)
            _append(cache, k, v, new_offsets, rotary, options)
        q, qv = _heads_first(q), qv if qv is None else _heads_first(qv)
        out, lse = cache.attend(
            lambda keys, values, where: calls.attend(q, keys, values, qv, True, options | where)
        )
    except InvalidArgument as error:
        raise _in_their_words(str(error), cache, place) from None
    return _heads_first(out).contiguous(), lse
