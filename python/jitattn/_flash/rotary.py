"""The rotary embedding of what the append does not turn: q, and keys at positions of their own."""

from typing import NamedTuple

import torch
from torch import Tensor

from jitattn._errors import InvalidArgument
from jitattn._pytorch.tensor_checks import is_readable


class Rotary(NamedTuple):
    cos: Tensor
    sin: Tensor
    interleaved: bool
    starts: Tensor  # The position of each sequence's first new token.
    starts_name: str

    def rotated(self, x: Tensor, offsets: Tensor | None, moving: bool) -> Tensor:
        """x is [B, S, H, D], or ragged. Unless `moving`, all tokens have the first's position."""
        if self.cos.dim() != 2 or self.cos.shape != self.sin.shape or not self._fits(x):
            raise InvalidArgument(
                f"rotary_cos is {list(self.cos.shape)} and rotary_sin is {list(self.sin.shape)}; "
                f"use [1 or more positions, at most {x.shape[-1] // 2}] for both"
            )
        rows, half = self.cos.shape
        sequences, positions = self._positions(x, offsets, moving)
        inside = positions.clamp(0, rows - 1)
        cos, sin = (table[inside].unsqueeze(-2).float() for table in (self.cos, self.sin))
        if not is_readable(positions):
            cos = cos.where((inside == positions)[..., None, None], torch.nan)
        elif not torch.equal(inside, positions):
            at = tuple((inside != positions).nonzero()[0])
            raise InvalidArgument(
                f"{self.starts_name}[{int(sequences[at])}] is {int(self.starts[sequences[at]])}, "
                f"which puts a token at {int(positions[at])}, but rotary_cos has {rows} positions"
            )
        if self.interleaved:
            first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
        else:
            first, second = slice(0, half), slice(half, 2 * half)
        turned = x.clone()
        turned[..., first] = x[..., first] * cos - x[..., second] * sin
        turned[..., second] = x[..., first] * sin + x[..., second] * cos
        return turned

    def _fits(self, x: Tensor) -> bool:
        return bool(self.cos.shape[0] > 0 and 2 * self.cos.shape[1] <= x.shape[-1])

    def _positions(self, x: Tensor, offsets: Tensor | None, moving: bool) -> tuple[Tensor, Tensor]:
        """Each token's sequence and position. One past the last offset is at position 0."""
        index = torch.arange(x.shape[0], device=x.device)
        if offsets is None:
            steps = torch.arange(x.shape[1] if moving else 1, device=x.device)
            positions = self.starts.unsqueeze(1) + steps
            return index.unsqueeze(1).expand(positions.shape), positions
        sequences = torch.searchsorted(offsets[1:].long().contiguous(), index, right=True)
        owned = sequences < offsets.shape[0] - 1
        sequences = sequences.where(owned, 0)
        positions = self.starts[sequences] + (index - offsets[sequences]) * moving
        return sequences, positions.where(owned, 0)
