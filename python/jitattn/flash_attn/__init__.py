"""FlashAttention 2's functions. Tensors are [batch, length, heads, head dim], never autocast."""

from typing import Any

import torch
from torch import Tensor

from jitattn._arguments.docstrings import documented
from jitattn._errors import InvalidArgument
from jitattn._flash import calls, kvcache
from jitattn._flash.installation import install
from jitattn.flash_attn import bert_padding

__all__ = [
    "bert_padding",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "install",
]
# The release whose arguments these have. Programs compare it to choose which ones to pass.
__version__ = "2.8.4"

_HELP = {
    "return_attn_probs": "Returns (out, lse, None) in place of the result. It cannot be used with "
    "dropout.",
}


def _training_options(dropout_p: float, deterministic: bool, probs: bool) -> dict[str, Any]:
    if probs and dropout_p:
        raise InvalidArgument("return_attn_probs gives only the LSE, so it takes no dropout")
    return {"dropout_p": dropout_p, "deterministic": deterministic}


@documented(**calls.DENSE_HELP, **_HELP)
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
    options = calls.options_of(
        softmax_scale, causal, window_size, softcap, alibi_slopes=alibi_slopes
    )
    options |= _training_options(dropout_p, deterministic, return_attn_probs)
    out, lse = calls.dense(q, k, v, bool(return_attn_probs), options)
    return (out, lse, None) if return_attn_probs else out


@documented(qkv="The queries, keys and values, as [B, S, 3, H, D].", **calls.HELP, **_HELP)
def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Computes `flash_attn_func` on the slices of one tensor, which are not copied."""
    q, k, v = calls.unpacked("qkv", qkv, 5, 3)
    scores = softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_func(q, k, v, dropout_p, *scores, deterministic, return_attn_probs)


@documented(kv="The keys and values, as [B, Sk, 2, Hkv, D].", **calls.DENSE_HELP, **_HELP)
def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Computes `flash_attn_func` with the keys and values in one tensor, which is not copied."""
    k, v = calls.unpacked("kv", kv, 5, 2)
    scores = softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_func(q, k, v, dropout_p, *scores, deterministic, return_attn_probs)


@documented(block_table=calls.PAGES_HELP, **calls.RAGGED_HELP, **_HELP)
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None,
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
    *,
    seqused_k: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> Any:
    """Computes attention on sequences that lie end to end, as [tokens, Hq, Dv]."""
    options = calls.options_of(
        softmax_scale, causal, window_size, softcap, alibi_slopes=alibi_slopes
    )
    options |= _training_options(dropout_p, deterministic, return_attn_probs)
    out, lse = calls.ragged(
        q,
        k,
        v,
        bool(return_attn_probs),
        options,
        offsets=(cu_seqlens_q, cu_seqlens_k),
        longest=(max_seqlen_q, max_seqlen_k),
        used=(None, seqused_k),
        descales=(q_descale, k_descale, v_descale),
        table=block_table,
        table_name="block_table",
    )
    return (out, lse, None) if return_attn_probs else out


@documented(
    qkv="The queries, keys and values of all the sequences, as [tokens, 3, H, D].",
    cu_seqlens="Where each sequence begins, and where the last ends, as [B + 1] integers.",
    max_seqlen="The length of the longest sequence. It only helps to choose the kernel.",
    **calls.HELP,
    **_HELP,
)
def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Computes `flash_attn_varlen_func` on the slices of one tensor, which are not copied."""
    q, k, v = calls.unpacked("qkv", qkv, 4, 3)
    batch = q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    scores = softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_varlen_func(*batch, dropout_p, *scores, deterministic, return_attn_probs)


@documented(
    kv="The keys and values of all the sequences, as [tokens, 2, Hkv, D].",
    **calls.RAGGED_HELP,
    **_HELP,
)
def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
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
) -> Any:
    """Computes `flash_attn_varlen_func` with the keys and values in one tensor."""
    k, v = calls.unpacked("kv", kv, 4, 2)
    batch = q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    scores = softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_varlen_func(*batch, dropout_p, *scores, deterministic, return_attn_probs)


@torch.no_grad()  # type: ignore[untyped-decorator]
@documented(
    block_table="The pages of each sequence, in order, as [B, n] integers.",
    return_softmax_lse="Returns the pair (out, lse) in place of the result.",
    **kvcache.HELP,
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
    if block_table is not None and (cache_batch_idx is not None or cache_leftpad is not None):
        raise InvalidArgument("block_table takes neither cache_batch_idx nor cache_leftpad")
    place = kvcache.Place(cache_seqlens, cache_batch_idx, cache_leftpad, block_table, "block_table")
    angles = kvcache.Angles(rotary_cos, rotary_sin, rotary_interleaved)
    options = calls.options_of(
        softmax_scale, causal, window_size, softcap, alibi_slopes=alibi_slopes
    )
    out, lse = kvcache.attend(q, k_cache, v_cache, k, v, place, angles, options)
    return (out, lse) if return_softmax_lse else out
