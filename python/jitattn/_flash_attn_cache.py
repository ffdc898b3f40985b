"""FlashAttention's KV cache, seen as pages: a row of a plain cache is one large page."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn._pytorch.tensor_checks import is_readable

Result = tuple[Tensor, Tensor]
Attention = Callable[[Tensor, Tensor, dict[str, Any]], Result]

_MOST_PAGES = 2**30 - 1


def _require_below(name: str, values: Tensor, limit: int) -> None:
    if is_readable(values) and (at := _first_outside(values, limit)):
        raise InvalidArgument(f"{name}{at} is {values[at].item()}; use 0 to {limit - 1}")


def _first_outside(values: Tensor, limit: int) -> list[int]:
    found = ((values < 0) | (values >= limit)).nonzero()
    return list(found[0].tolist()) if len(found) else []


def _confined(
    name: str, indices: Tensor, limit: int, complaint: Callable[[int, int], str]
) -> tuple[Tensor, Tensor | None]:
    """Indices into `name` that are in range, and which were so already. None says that all were.

    `complaint` is given the sequence and the token of one that is seen to be out of range.
    """
    if is_readable(indices):
        if at := _first_outside(indices, limit):
            raise InvalidArgument(complaint(*at))
        return indices, None
    if limit == 0 and indices.numel():
        raise InvalidArgument(f"{name} is empty")
    inside = indices.clamp(0, limit - 1)
    return inside, inside == indices


def _write_only(kept: Tensor, pool: Tensor, pages: Tensor, slots: Tensor, new: Tensor) -> None:
    """Writes the `kept` tokens, without waiting to learn which they are.

    Each other token repeats the write of one that is kept. If none is, a slot gets its own value.
    """
    kept = kept.flatten()
    tokens = torch.arange(kept.numel(), device=kept.device).where(kept, kept.int().argmax())
    where = pages.flatten()[tokens], slots.flatten()[tokens]
    # Inductor cannot select among fp8 values.
    bits = torch.uint8 if pool.itemsize == 1 else pool.dtype
    fresh, old = new.flatten(0, 1)[tokens].view(bits), pool[where].view(bits)
    pool[where] = fresh.where(kept.any(), old).view(pool.dtype)


def _tokens_as_pages(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, tuple[int, int]] | None:
    """Views in which each token is a page, and how many pages apart rows and slots are in both."""
    rows, capacity = keys.shape[:2]
    if min(rows, capacity) <= 1 or all(
        x.stride(0) == capacity * x.stride(1) for x in (keys, values)
    ):
        return keys.flatten(0, 1).unsqueeze(1), values.flatten(0, 1).unsqueeze(1), (capacity, 1)
    # A compiler may move a tensor that is appended to, and keeps only its own elements.
    if torch.compiler.is_compiling():
        return None
    # A page begins at each multiple of the unit. Those between the tokens are never named.
    units = [math.gcd(*x.stride()[:2]) or 1 for x in (keys, values)]
    steps, value_steps = (
        (x.stride(0) // unit, x.stride(1) // unit)
        for x, unit in zip((keys, values), units, strict=True)
    )
    count = (rows - 1) * steps[0] + (capacity - 1) * steps[1] + 1
    if steps != value_steps or count > _MOST_PAGES:
        return None
    keys, values = (
        x.as_strided((count, 1, *x.shape[2:]), (unit, unit, *x.stride()[2:]))
        for x, unit in zip((keys, values), units, strict=True)
    )
    return keys, values, steps


def rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    if cos.dim() != 2 or cos.shape != sin.shape or 2 * cos.shape[1] > x.shape[-1]:
        raise InvalidArgument(
            f"rotary_cos is {list(cos.shape)} and rotary_sin is {list(sin.shape)}; "
            f"use [positions, at most {x.shape[-1] // 2}] for both"
        )
    rows, half = cos.shape

    def complaint(sequence: int, token: int) -> str:
        return (
            f"cache_seqlens[{sequence}] is {positions[sequence, 0].item()}, which puts a token at "
            f"{positions[sequence, token].item()}, but rotary_cos has {rows} positions"
        )

    positions, known = _confined("rotary_cos", positions, rows, complaint)
    cos, sin = (table[positions].unsqueeze(2).float() for table in (cos, sin))
    if known is not None:
        cos = cos.where(known[..., None, None], torch.nan)
    if interleaved:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    else:
        first, second = slice(0, half), slice(half, 2 * half)
    turned = x.clone()
    turned[..., first] = x[..., first] * cos - x[..., second] * sin
    turned[..., second] = x[..., first] * sin + x[..., second] * cos
    return turned


class Cache:
    def __init__(
        self,
        keys: Tensor,
        values: Tensor,
        batch: int,
        block_table: Tensor | None,
        rows: Tensor | None,
        lengths: Any,
        leftpad: Tensor | None,
    ) -> None:
        self.keys, self.values, self.batch = keys, values, batch
        self.is_plain = block_table is None and rows is None
        self.is_paged = block_table is not None
        self.table_name = "block_table" if self.is_paged else "cache_batch_idx"
        self._replaced: list[tuple[Tensor, tuple[Tensor, Tensor], Tensor]] = []
        self._appended = 0
        if self.is_plain and keys.shape[0] < batch:
            raise InvalidArgument(f"k_cache has {keys.shape[0]} rows for q's {batch} sequences")
        if rows is None:
            rows = torch.arange(batch, device=keys.device)
        self.table = rows.unsqueeze(1) if block_table is None else block_table
        if self.table.dim() != 2 or self.table.shape[0] != batch:
            raise InvalidArgument(f"{self.table_name} must have q's {batch} sequences")
        self.capacity = self.table.shape[1] * keys.shape[1]
        if not isinstance(lengths, Tensor):
            length = self.capacity if lengths is None else lengths
            lengths = torch.full((batch,), length, device=keys.device)
        if lengths.shape != (batch,):
            raise InvalidArgument(f"cache_seqlens is {list(lengths.shape)}; use [{batch}]")
        self.lengths, self.leftpad = lengths, leftpad
        indices = {self.table_name: self.table, "cache_seqlens": lengths, "cache_leftpad": leftpad}
        for name, index in indices.items():
            if index is not None and index.dtype not in (torch.int32, torch.int64):
                raise InvalidArgument(f"{name} is {index.dtype}; use torch.int32 or torch.int64")
        if values.shape[:3] != keys.shape[:3]:
            raise InvalidArgument(
                f"v_cache is {list(values.shape)}; its first 3 dims must be {list(keys.shape[:3])}"
            )
        if leftpad is not None:
            if leftpad.shape != (batch,):
                raise InvalidArgument(f"cache_leftpad is {list(leftpad.shape)}; use [{batch}]")
            _require_below("cache_leftpad", leftpad, self.capacity + 1)
            _require_below("cache_seqlens", lengths, self.capacity + 1)

    def positions(self, count: int) -> Tensor:
        """Those of the next tokens of each sequence."""
        return self.lengths.unsqueeze(1) + torch.arange(count, device=self.lengths.device)

    def check_shapes_of(self, k: Tensor, v: Tensor) -> None:
        for name, new, held in (("k", k, self.keys), ("v", v, self.values)):
            shape = (self.batch, k.shape[1], *held.shape[2:])
            if new.shape != shape or new.dtype != held.dtype:
                raise InvalidArgument(
                    f"{name} is {list(new.shape)} {new.dtype}; use {list(shape)} {held.dtype}"
                )

    def append(self, k: Tensor, v: Tensor) -> None:
        """A token that has no place is an error, or else is dropped and makes its rows NaN."""
        page_size, count = self.keys.shape[1], k.shape[1]
        if count == 0 or self.batch == 0:
            return
        positions, fits = _confined(
            "block_table" if self.is_paged else "k_cache",
            self.positions(count),
            self.capacity,
            lambda sequence, _: (
                f"cache_seqlens[{sequence}] is {self.lengths[sequence].item()}, with {count} to "
                f"append; a sequence holds 0 to {self.capacity} tokens"
            ),
        )
        entries = positions // page_size
        pages, exists = _confined(
            "k_cache",
            self.table.gather(1, entries),
            self.keys.shape[0],
            lambda sequence, token: self._no_such_page(sequence, int(entries[sequence, token])),
        )
        slots, grown = positions % page_size, self.lengths + count
        where = pages, slots
        self._replaced = [(pool, where, pool[where]) for pool in (self.keys, self.values)]
        if fits is None or exists is None:
            self.keys[where], self.values[where] = k, v
        else:
            # The kernel will meet the bad page or length, so a negative length must stay so.
            begun = self.lengths >= 0
            kept, grown = fits & exists & begun.unsqueeze(1), grown.where(begun, self.lengths)
            _write_only(kept, self.keys, pages, slots, k)
            _write_only(kept, self.values, pages, slots, v)
        self.lengths, self._appended = grown, count

    def take_back(self) -> None:
        """Undoes the append. That is cheaper than making each of the library's checks before it."""
        for pool, where, old in self._replaced:
            pool[where] = old

    def _no_such_page(self, sequence: int, entry: int) -> str:
        at, units = ([sequence, entry], "pages") if self.is_paged else ([sequence], "rows")
        page, count = self.table[sequence, entry].item(), self.keys.shape[0]
        return f"{self.table_name}{at} is {page}, but k_cache has {count} {units}"

    def explained(self, refusal: str) -> str:
        """The library's words about a value that `attend` made, traced to what was given."""
        if found := re.match(r"page_table\[(\d+), (\d+)\]", refusal):
            return self._no_such_page(int(found[1]), int(found[2]) if self.is_paged else 0)
        if not (found := re.match(r"kv_lengths\[(\d+)\]", refusal)):
            return refusal
        sequence = int(found[1])
        end = int(self.lengths[sequence])
        given = f"cache_seqlens[{sequence}] is {end - self._appended}"
        if self.leftpad is None or not 0 <= end <= self.capacity:
            return f"{given}; use 0 to {self.capacity - self._appended}"
        start = self.leftpad[sequence].item()
        return f"cache_leftpad[{sequence}] is {start}, and {given}; use 0 to {end}"

    def attend(self, attention: Attention) -> Result:
        """Calls `attention` with views of K and V, and the options that find each sequence."""
        if self.leftpad is not None:
            return self._attend_past_padding(attention, self.leftpad)
        if self.is_plain:
            keys, values = (x[: self.batch].transpose(1, 2) for x in (self.keys, self.values))
            return attention(keys, values, {"kv_lengths": self.lengths})
        where = {"page_table": self.table, "kv_lengths": self.lengths}
        return attention(self.keys, self.values, where)

    def _attend_past_padding(self, attention: Attention, leftpad: Tensor) -> Result:
        # Pages of one token can start anywhere, so the kernel cannot tell where a row ends.
        in_its_row = (leftpad >= 0) & (self.lengths >= 0) & (self.lengths <= self.capacity)
        lengths = (self.lengths - leftpad).where(in_its_row, -1)
        slots = leftpad.unsqueeze(1) + torch.arange(self.capacity, device=leftpad.device)
        rows = self.table.long()
        exists = (rows >= 0) & (rows < self.keys.shape[0])
        if pages := _tokens_as_pages(self.keys, self.values):
            keys, values, (row_step, slot_step) = pages
            table = (rows * row_step + slots * slot_step).where(exists, -1)
            return attention(keys, values, {"page_table": table, "kv_lengths": lengths})

        # No one table reaches every token, so each row is the pool of a call of its own.
        def in_row(row: int) -> Result:
            own = ((rows == row) | ~exists).squeeze(1)
            where = {"page_table": slots.where(exists, -1), "kv_lengths": lengths.where(own, 0)}
            return attention(self.keys[row].unsqueeze(1), self.values[row].unsqueeze(1), where)

        out, lse = in_row(0)
        for row in self._rows_past_the_first():
            row_out, row_lse = in_row(row)
            out, lse = out + row_out, lse.maximum(row_lse)  # Other rows give zeros and -inf.
        return out, lse

    def _rows_past_the_first(self) -> Iterable[int]:
        """Those that a sequence may use."""
        if is_readable(self.table):
            return sorted(set(self.table.flatten().tolist()) & set(range(1, self.keys.shape[0])))
        return range(1, self.batch if self.is_plain else self.keys.shape[0])
