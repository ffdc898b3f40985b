"""FlashAttention 3's functions. Tensors are [batch, length, heads, head dim], never autocast."""

from typing import Any

import torch
from torch import Tensor

from jitattn._arguments.docstrings import documented
from jitattn._errors import InvalidArgument
from jitattn._flash import calls, kvcache
from jitattn._pytorch.merging import merge

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]
# The release whose arguments these have.
__version__ = "3.0.0"

_HELP = {
    "qv": "More queries, shaped as the result, whose products with v are added to the scores.",
    "attention_chunk": "Lets a query see only the keys of its own chunk of this many tokens.",
    "pack_gqa": "It is ignored, because the tuner chooses whether to pack heads.",
    "sm_margin": "It is ignored.",
    "return_attn_probs": "Returns the pair (out, lse) in place of the result.",
}


@documented(**calls.DENSE_HELP, **_HELP)
def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Computes attention with gradients, and returns it as [B, Sq, Hq, Dv]."""
    options = calls.options_of(softmax_scale, causal, window_size, softcap, attention_chunk)
    options["deterministic"] = deterministic
    descales = q_descale, k_descale, v_descale
    out, lse = calls.dense(q, k, v, bool(return_attn_probs), options, descales, qv)
    return (out, lse) if return_attn_probs else out


@documented(
    qkv="The queries, keys and values, as [B, S, 3, H, D], or as [B, S, Hq + 2 Hkv, D].",
    num_heads_q="Hq, for a qkv of 4 dims.",
    **calls.HELP,
    **_HELP,
)
def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Computes `flash_attn_func` on the slices of one tensor, which are not copied."""
    if isinstance(qkv, Tensor) and qkv.dim() == 4:
        heads = qkv.shape[2]
        if num_heads_q is None or not 0 < num_heads_q < heads or (heads - num_heads_q) % 2:
            raise InvalidArgument(
                f"num_heads_q is {num_heads_q}; it must leave half of the rest of qkv's {heads} "
                "heads to k, and half to v"
            )
        q, k, v = qkv.split([num_heads_q, *[(heads - num_heads_q) // 2] * 2], 2)
    else:
        q, k, v = calls.unpacked("qkv", qkv, 5, 3)
    options = calls.options_of(softmax_scale, causal, window_size, softcap, attention_chunk)
    options["deterministic"] = deterministic
    descales = q_descale, k_descale, v_descale
    out, lse = calls.dense(q, k, v, bool(return_attn_probs), options, descales)
    return (out, lse) if return_attn_probs else out


@documented(
    seqused_q="How many of each sequence's queries are used, as [B] integers. The rest get zeros.",
    page_table=calls.PAGES_HELP,
    **calls.RAGGED_HELP,
    **_HELP,
)
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    page_table: Tensor | None = None,
) -> Any:
    """Computes attention on sequences that lie end to end, as [tokens, Hq, Dv].

    If q's offsets are None, it and the result are [B, Sq, Hq, D]. So are k and v if theirs are.
    """
    options = calls.options_of(softmax_scale, causal, window_size, softcap, attention_chunk)
    out, lse = calls.ragged(
        q,
        k,
        v,
        bool(return_attn_probs),
        options | {"deterministic": deterministic},
        offsets=(cu_seqlens_q, cu_seqlens_k),
        longest=(max_seqlen_q, max_seqlen_k),
        used=(seqused_q, seqused_k),
        descales=(q_descale, k_descale, v_descale),
        table=page_table,
        table_name="page_table",
        qv=qv,
    )
    return (out, lse) if return_attn_probs else out


@torch.no_grad()  # type: ignore[untyped-decorator]
@documented(
    page_table="The pages of each sequence, in order, as [B, n] integers.",
    cu_seqlens_q="Offsets, as [B + 1] integers, that make q and qv [tokens, Hq, D].",
    cu_seqlens_k_new="Offsets, as [B + 1] integers, that make k and v [tokens, Hkv, D].",
    rotary_seqlens="The rotary position of each sequence's first new token, as [B] integers. "
    "The default is cache_seqlens.",
    scheduler_metadata="It is ignored, because each call schedules its own work.",
    return_softmax_lse="Returns (out, lse) and then two empty tensors, in place of the result.",
    **kvcache.HELP,
    **_HELP,
)
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v into the cache, and then attends to it. It records no gradient."""
    options = calls.options_of(softmax_scale, causal, window_size, softcap, attention_chunk)
    if cu_seqlens_q is not None:
        options["cu_seqlens_q"] = cu_seqlens_q
        options["max_seqlen_q"] = None if max_seqlen_q is None else int(max_seqlen_q)
    out, lse = kvcache.attend(
        q,
        k_cache,
        v_cache,
        k,
        v,
        kvcache.Place(cache_seqlens, cache_batch_idx, cache_leftpad, page_table, "page_table"),
        kvcache.Angles(rotary_cos, rotary_sin, rotary_interleaved, rotary_seqlens),
        options,
        descales=(q_descale, k_descale, v_descale),
        qv=qv,
        new_offsets=cu_seqlens_k_new,
    )
    return (out, lse, lse.new_empty(0), lse.new_empty(0)) if return_softmax_lse else out


@documented(
    out_partial="The results over each part of the keys, as [parts, B, S, H, Dv].",
    lse_partial="Their LSEs, as [parts, B, S, H] in f32.",
    out="Where the result is written, as [B, S, H, Dv].",
    out_dtype="The dtype of the result. The default is out_partial's.",
)
def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Joins results over separate keys into the pair (out, lse) over all of them."""
    calls.require_dims(5, out_partial=out_partial)
    calls.require_dims(4, lse_partial=lse_partial)
    shape, dtype = out_partial.shape[1:], out_dtype or out_partial.dtype
    if out is not None and (out.shape != shape or out.dtype != dtype):
        raise InvalidArgument(f"out is {list(out.shape)} {out.dtype}; use {list(shape)} {dtype}")
    merged, lse = merge(out_partial.unbind(), lse_partial.unbind())
    return merged.to(dtype) if out is None else out.copy_(merged), lse


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    qkv_dtype: torch.dtype = torch.bfloat16,
    headdim_v: int | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Tensor:
    """Returns an empty tensor to pass as `scheduler_metadata`: each call schedules its own work."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)
