"""FlashAttention's KV cache, seen as pages: a row of a plain cache is one large page."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn._flash import calls
from jitattn._pytorch.tensor_checks import is_readable

Attention = Callable[[Tensor, Tensor, dict[str, Any]], calls.Result]

_MOST_PAGES = 2**30 - 1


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
        self.starts, self.lengths, self.leftpad = lengths, lengths, leftpad
        self.write_at = lengths  # The starts, but negative where nothing may be appended.
        self._added: Tensor | int = 0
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
            calls.require_within("cache_leftpad", leftpad, torch.full_like(leftpad, self.capacity))

    def grow(self, counts: Tensor | int, is_sound: Tensor | bool = True) -> None:
        """Counts tokens that are about to be appended, which go at `starts`."""
        if self.leftpad is not None:
            ends = self.starts.where(self.starts >= 0, self.capacity)
            calls.require_within("cache_leftpad", self.leftpad, ends)
            is_past_padding = (self.leftpad >= 0) & (self.leftpad <= self.starts)
            self.write_at = self.starts.where(is_past_padding, -1)
        # A GPU makes a sequence's rows NaN at a negative length, so it must stay negative.
        self.lengths = (self.starts + counts).where((self.write_at >= 0) & is_sound, -1)
        self._added = counts

    def _no_such_page(self, sequence: int, entry: int) -> str:
        at, units = ([sequence, entry], "pages") if self.is_paged else ([sequence], "rows")
        page, count = self.table[sequence, entry].item(), self.keys.shape[0]
        return f"{self.table_name}{at} is {page}, but k_cache has {count} {units}"

    def explained(self, refusal: str) -> str:
        """The library's words about a length or a page, traced to what was given."""
        if found := re.match(r"page_table\[(\d+), (\d+)\]", refusal):
            return self._no_such_page(int(found[1]), int(found[2]) if self.is_paged else 0)
        found = re.match(r"kv_lengths\[(\d+)\]", refusal)
        if not found or "rotary" in refusal:
            return refusal
        sequence = int(found[1])
        end = int(self.lengths[sequence])
        given = f"cache_seqlens[{sequence}] is {int(self.starts[sequence])}"
        if self.leftpad is not None and 0 <= end <= self.capacity:
            start = int(self.leftpad[sequence])
            return f"cache_leftpad[{sequence}] is {start}, and {given}; use 0 to {end}"
        if added := int(torch.as_tensor(self._added).expand(self.batch)[sequence]):
            given += f", with {added} to append"
        return f"{given}; a sequence holds 0 to {self.capacity} tokens"

    def attend(self, attention: Attention) -> calls.Result:
        """Calls `attention` with views of K and V, and the options that find each sequence."""
        if self.leftpad is not None:
            return self._attend_past_padding(attention, self.leftpad)
        if self.is_plain:
            keys, values = (x[: self.batch].transpose(1, 2) for x in (self.keys, self.values))
            return attention(keys, values, {"kv_lengths": self.lengths})
        where = {"page_table": self.table, "kv_lengths": self.lengths}
        return attention(self.keys, self.values, where)

    def _attend_past_padding(self, attention: Attention, leftpad: Tensor) -> calls.Result:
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
        def in_row(row: int) -> calls.Result:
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
