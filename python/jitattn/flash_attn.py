"""FlashAttention 2's functions. Tensors are [batch, length, heads, head dim], never autocast."""

import re
from typing import Any

import torch
from torch import Tensor

from jitattn import _flash_attn_cache
from jitattn._arguments.docstrings import documented
from jitattn._arguments.option_table import OPTIONS
from jitattn._errors import InvalidArgument
from jitattn._pytorch import dispatch, tensor_checks

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

_SHARED_HELP = {
    "softmax_scale": OPTIONS["scale"].help,
    "causal": "Lets query i see key j only if j <= i + Sk - Sq.",
    "window_size": "The pair (left, right) of how many keys a query sees before and after "
    "the diagonal. -1 means no limit.",
    "return_attn_probs": "Returns (out, lse, None) in place of the result. It cannot be used with "
    "dropout.",
}


def _require_dims(dims: int, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.dim() != dims:
            raise InvalidArgument(
                f"{name} must be a tensor of {dims} dims, with heads inside tokens"
            )
        tensor_checks.require_strided(name, tensor)


def _options(
    scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
) -> dict[str, Any]:
    window = tuple(None if side is None or side < 0 else side for side in window_size)
    return {
        "scale": scale,
        "causal": causal,
        "window": None if window == (None, None) else window,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
    }


def _renamed(refusal: str, **names: str) -> InvalidArgument:
    """The library's error, with FlashAttention's names for the arguments."""
    usual = {"scale": "softmax_scale", "window": "window_size", "page_table": "block_table"}
    usual |= {"window_left": "window_size[0]", "window_right": "window_size[1]"}
    names = usual | names
    return InvalidArgument(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), refusal))


def _attend(q: Tensor, k: Tensor, v: Tensor, probs: bool, options: dict[str, Any]) -> Any:
    if probs and options["dropout_p"]:
        raise InvalidArgument("return_attn_probs gives only the LSE, so it takes no dropout")
    try:
        result = dispatch.attention(q, k, v, bool(probs), options)
    except InvalidArgument as error:
        raise _renamed(str(error), kv_lengths="cu_seqlens_k.diff()") from None
    return result if probs else (result, None)


@documented(
    q="The queries, as [B, Sq, Hq, D].",
    k="The keys, as [B, Sk, Hkv, D].",
    v="The values, as [B, Sk, Hkv, Dv].",
    **_SHARED_HELP,
)
def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Computes attention with gradients, and returns it as [B, Sq, Hq, Dv]."""
    _require_dims(4, q=q, k=k, v=v)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    options |= {"dropout_p": dropout_p, "deterministic": deterministic}
    out, lse = _attend(q, k, v, return_attn_probs, options)
    out = out.transpose(1, 2).contiguous()
    return (out, lse, None) if return_attn_probs else out


@documented(
    q="The queries of all the sequences, as [tokens, Hq, D].",
    k="The keys of all the sequences, as [tokens, Hkv, D].",
    v="The values of all the sequences, as [tokens, Hkv, Dv].",
    block_table="The pages of each sequence, as [B, n] integers. k and v are then [pages, "
    "page size, Hkv, D].",
    **_SHARED_HELP,
)
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Computes attention on sequences that lie end to end, as [tokens, Hq, Dv]."""
    _require_dims(3, q=q)
    _require_dims(3 if block_table is None else 4, k=k, v=v)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes) | {
        "dropout_p": dropout_p,
        "deterministic": deterministic,
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": int(max_seqlen_q),
        "max_seqlen_k": int(max_seqlen_k),
    }
    if block_table is None:
        options["cu_seqlens_k"] = cu_seqlens_k
    else:
        options |= {"page_table": block_table, "kv_lengths": cu_seqlens_k.diff()}
    out, lse = _attend(q, k, v, return_attn_probs, options)
    return (out, lse, None) if return_attn_probs else out


@torch.no_grad()  # type: ignore[untyped-decorator]
@documented(
    q="The queries, as [B, Sq, Hq, D].",
    k_cache="The cached keys, as [rows, capacity, Hkv, D], or as [pages, page size, "
    "Hkv, D] with block_table.",
    v_cache="The cached values, laid out as k_cache is.",
    k="New keys to write into the cache, as [B, new tokens, Hkv, D].",
    v="New values to write into the cache, as [B, new tokens, Hkv, Dv].",
    rotary_cos="The cosines of a rotary embedding for q and the new keys, as [positions, "
    "rotated dims / 2].",
    rotary_sin="The sines that go with rotary_cos.",
    cache_seqlens="How many tokens each sequence has before the new ones, as an int or as "
    "[B] integers. The default is the whole cache.",
    cache_batch_idx="The row of the cache that each sequence uses, as [B] integers.",
    cache_leftpad="Where each sequence begins in its row of the cache, as [B] integers.",
    block_table="The pages of each sequence, in order, as [B, n] integers.",
    rotary_interleaved="Rotates neighbouring dims together. Otherwise a dim in the first half of "
    "those rotated goes with one in the second.",
    num_splits="It is ignored, because the tuner chooses the splits.",
    return_softmax_lse="Returns the pair (out, lse) in place of the result.",
    **_SHARED_HELP,
)
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v into the cache, and then attends to it. It records no gradient."""
    _require_dims(4, q=q, k_cache=k_cache, v_cache=v_cache)
    if block_table is not None and (cache_batch_idx is not None or cache_leftpad is not None):
        raise InvalidArgument("block_table takes neither cache_batch_idx nor cache_leftpad")
    # The library would quote the shape of a view that the caller never saw.
    if k_cache.shape[3] != q.shape[3]:
        raise InvalidArgument(f"k_cache has head dim {k_cache.shape[3]}; use q's {q.shape[3]}")
    if (k is None) != (v is None) or (k is not None and cache_seqlens is None):
        raise InvalidArgument("to append, give k, v and cache_seqlens")
    if (rotary_cos is None) != (rotary_sin is None) or (rotary_cos is not None and k is None):
        raise InvalidArgument("for a rotary embedding, give rotary_cos, rotary_sin, k and v")
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    cache = _flash_attn_cache.Cache(
        k_cache, v_cache, q.shape[0], block_table, cache_batch_idx, cache_seqlens, cache_leftpad
    )
    if k is not None and v is not None:
        _require_dims(4, k=k, v=v)
        cache.check_shapes_of(k, v)
        if rotary_cos is not None and rotary_sin is not None:
            # With no mask, every query stands at the first new position.
            moving = causal or options["window"] is not None
            q, k = (
                _flash_attn_cache.rotated(
                    x, cache.positions(count), rotary_cos, rotary_sin, rotary_interleaved
                )
                for x, count in ((q, q.shape[1] if moving else 1), (k, k.shape[1]))
            )
    try:
        if k is not None and v is not None:
            cache.append(k, v)
        out, lse = cache.attend(
            lambda keys, values, where: dispatch.attention(
                q.transpose(1, 2), keys, values, True, options | where
            )
        )
    except InvalidArgument as error:
        cache.take_back()
        names = {"k": "k_cache", "v": "v_cache", "kv_lengths": "cache_seqlens"}
        raise _renamed(cache.explained(str(error)), page_table=cache.table_name, **names) from None
    except Exception:
        cache.take_back()
        raise
    out = out.transpose(1, 2).contiguous()
    return (out, lse) if return_softmax_lse else out
