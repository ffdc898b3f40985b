"""PyTorch's BlockMask: building one in little memory, and reading one as a mask modifier."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as theirs

from jitattn import expr

_SCORES_AT_ONCE = 1 << 22
_LISTS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")
# The size of the blocks of a mask that stands for no mask, and that fits any lengths.
UNLIMITED = 1 << 30


def build(
    mask_mod: Callable[..., Any],
    batch: int | None,
    heads: int | None,
    lengths: tuple[int, int],
    device: Any,
    block: tuple[int, int],
    **options: Any,
) -> Any:
    """PyTorch evaluates a mask at every score at once, so it is given a few rows at a time."""
    queries, keys = lengths
    in_a_row_of_blocks = (batch or 1) * (heads or 1) * block[0] * keys
    step = max(1, _SCORES_AT_ONCE // max(1, in_a_row_of_blocks)) * block[0]
    if queries <= step:
        return theirs.create_block_mask(mask_mod, batch, heads, *lengths, device, block, **options)

    def stripe(first: int) -> Any:
        def shifted(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Any:
            return mask_mod(b, h, q + first, kv)

        rows = min(step, queries - first)
        return theirs.create_block_mask(shifted, batch, heads, rows, keys, device, block, **options)

    stripes = [stripe(first) for first in range(0, queries, step)]
    parts = [[getattr(each, name) for each in stripes] for name in _LISTS]
    lists = [None if each[0] is None else torch.cat(each, 2) for each in parts]
    return theirs.BlockMask.from_kv_blocks(*lists, block, mask_mod, lengths)


def contents(mask: Any) -> tuple[Any, ...]:
    """What `modifier` takes after q and k."""
    return *(getattr(mask, name) for name in _LISTS), *mask.BLOCK_SIZE, mask.mask_mod


def _listed(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    """For each row of blocks, whether each column is among the first `counts` of its indices."""
    used = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
    places = indices.long().where(used & (indices >= 0) & (indices < columns), columns)
    room = torch.zeros(*places.shape[:-1], columns + 1, dtype=torch.int32, device=places.device)
    listed = room.scatter(-1, places, 1)[..., :columns]
    return listed[(None,) * (4 - listed.dim())]


def modifier(q: Tensor, k: Tensor, *contents: Any) -> Callable[..., Any]:
    """A full block shows all its keys, a partial one asks mask_mod, and any other shows none."""
    *blocks, mask_mod = contents
    if not blocks:
        return mask_mod  # type: ignore[no-any-return]
    counts, indices, full_counts, full_indices, height, width = blocks
    height, width = int(height), int(width)
    columns = (k.shape[2] + width - 1) // width
    kinds = _listed(counts, indices, columns)
    if full_counts is not None:
        kinds = kinds + 2 * _listed(full_counts, full_indices, columns)

    def wrapped(index: Any, dim: int) -> Any:
        """PyTorch repeats a mask that has too few sequences or heads."""
        if kinds.shape[dim] == 1:
            return 0
        return index if kinds.shape[dim] >= q.shape[dim] else index % int(kinds.shape[dim])

    def mask(b: Any, h: Any, row: Any, column: Any) -> Any:
        kind = expr.Table(kinds)[wrapped(b, 0), wrapped(h, 1), row // height, column // width]
        asked = expr.Expr("bool({})", mask_mod(b, h, row, column))
        return (kind > 0) & (asked if full_counts is None else (kind > 1) | asked)

    return mask
