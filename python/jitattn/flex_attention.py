"""FlexAttention on jitattn: import from here in place of `torch.nn.attention.flex_attention`.

It needs no torch.compile, and works within one. `BlockMask` and the helpers are PyTorch's own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as _theirs
from torch.nn.attention.flex_attention import (
    AuxOutput,
    AuxRequest,
    BlockMask,
    FlexKernelOptions,
    and_masks,
    create_mask,
    noop_mask,
    or_masks,
)

from jitattn._arguments.docstrings import documented
from jitattn._errors import InvalidArgument
from jitattn._flex import block_masks, capture
from jitattn._pytorch import tensor_checks

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "FlexKernelOptions",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]


def __getattr__(name: str) -> Any:
    """Programs also import private names, such as `_score_mod_signature`."""
    if name.startswith("__") or not hasattr(_theirs, name):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(_theirs, name)


def _check_tensors(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        tensor_checks.require_strided(name, tensor)
        if tensor.dim() != 4:
            raise InvalidArgument(f"{name} has {tensor.dim()} dims; use [B, H, length, head dim]")
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise InvalidArgument(
            f"query has {query.shape[1]} heads and key has {key.shape[1]}; "
            "set enable_gqa if they are grouped"
        )


def _check_mask(mask: Any, query: Tensor, key: Tensor) -> None:
    if not isinstance(mask, BlockMask):
        raise InvalidArgument(f"block_mask is a {type(mask).__name__}; use create_block_mask")
    if mask.kv_indices.dim() > 4:
        raise InvalidArgument(f"block_mask has {mask.kv_indices.dim()} dims; use at most 4")
    if mask.kv_indices.device != query.device:
        raise InvalidArgument(
            f"block_mask is on {mask.kv_indices.device}, but query is on {query.device}; "
            "give create_block_mask that device"
        )
    queries, keys = mask.seq_lengths
    fits_any = mask.BLOCK_SIZE[0] == mask.BLOCK_SIZE[1] == block_masks.UNLIMITED
    if not fits_any and (queries != query.shape[2] or keys != key.shape[2]):
        raise InvalidArgument(
            f"block_mask is for {queries} queries and {keys} keys, but there are "
            f"{query.shape[2]} and {key.shape[2]}; create one for these lengths"
        )


@documented(
    query="The queries, as [B, Hq, Sq, D].",
    key="The keys, as [B or 1, Hkv, Sk, D].",
    value="The values, as [B or 1, Hkv, Sk, Dv].",
    score_mod="A function of (score, b, h, q_idx, kv_idx) that returns a new score. The tensors "
    "that it reads get gradients if they require them.",
    block_mask="A BlockMask, from this module's create_block_mask or from PyTorch's.",
    enable_gqa="Lets a group of query heads share each head of key and value.",
    kernel_options="Ignored. They tune PyTorch's kernels, and jitattn tunes its own.",
    return_aux="An AuxRequest. The call then returns the pair (out, AuxOutput).",
)
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
) -> Any:
    """Takes the place of PyTorch's function, and compiles both modifiers into jitattn's kernel."""
    _check_tensors(query, key, value, enable_gqa)
    if return_lse and return_aux is not None:
        raise InvalidArgument("give return_lse or return_aux, and not both")
    if score_mod is not None and not callable(score_mod):
        raise InvalidArgument(f"score_mod is a {type(score_mod).__name__}; use a function")
    mask = None
    if block_mask is not None:
        _check_mask(block_mask, query, key)
        mask = block_masks.contents(block_mask)
    if key.shape[0] == value.shape[0] == 1 and query.shape[0] != 1:
        key, value = (x.expand(query.shape[0], -1, -1, -1) for x in (key, value))
    wants_max = return_aux is not None and bool(return_aux.max_scores)
    out, lse, *more = capture.run(query, key, value, score_mod, mask, scale, max_scores=wants_max)
    if return_aux is not None:
        return out, AuxOutput(lse if return_aux.lse else None, more[0] if wants_max else None)
    return (out, lse) if return_lse else out


@documented(
    mask_mod="A function of (b, h, q_idx, kv_idx) that says whether a query sees a key.",
    B="The number of sequences, or None if they all have the same mask.",
    H="The number of query heads, or None if they all have the same mask.",
    Q_LEN="The number of queries.",
    KV_LEN="The number of keys.",
    device="Where the mask is built and kept. The default is the accelerator, if there is one.",
    BLOCK_SIZE="The size of a block, or its numbers of queries and of keys.",
    _compile="Ignored. The mask is built in little memory without it.",
    separate_full_blocks="Lists the blocks that hide nothing apart from the others.",
    compute_dq_write_order="Adds an order that only PyTorch's backward pass needs.",
    dq_kv_order="The direction of that order.",
)
def create_block_mask(
    mask_mod: Callable[..., Any],
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
    separate_full_blocks: bool = True,
    compute_dq_write_order: bool = False,
    dq_kv_order: bool = True,
) -> Any:
    """Returns the BlockMask that PyTorch's function would, without a matrix of queries by keys."""
    # Older releases of PyTorch lack these options.
    options = {} if separate_full_blocks else {"separate_full_blocks": False}
    if compute_dq_write_order:
        options |= {"compute_dq_write_order": True, "dq_kv_order": dq_kv_order}
    if compute_dq_write_order or torch.compiler.is_compiling():
        return _theirs.create_block_mask(
            mask_mod, B, H, Q_LEN, KV_LEN, device, BLOCK_SIZE, **options
        )
    block = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    if min(block) < 1:
        raise InvalidArgument(f"BLOCK_SIZE is {BLOCK_SIZE}; use a positive size")
    return block_masks.build(mask_mod, B, H, (Q_LEN, KV_LEN), device, block, **options)
