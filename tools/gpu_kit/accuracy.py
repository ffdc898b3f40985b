"""Compares whole outputs, row by row.

A row's error is relative to that row. Late rows of causal attention are a hundred times smaller
than early ones, so a limit that follows the largest element would let them be quite wrong.
"""

import math
from dataclasses import dataclass

import torch
from gpu_kit.problems import FP8
from torch import Tensor

# By Q's dtype. Rounding alone gives the worst rows a quarter of these, or two thirds in fp8.
ROW_LIMITS = {"f32": 1e-4, "f16": 2e-3, "bf16": 1.6e-2} | dict.fromkeys(FP8, 7.5e-2)
GRADIENTS = ("dq", "dk", "dv")
# dO·O comes from the rounded output, which puts a rare early row of dQ 3.5% off in bf16.
GRADIENT_ALLOWANCE = 3
NEIGHBOURS = 33


@dataclass(frozen=True)
class Comparison:
    row_error: float
    why_wrong: str | None


def row_errors(got: Tensor, expected: Tensor, is_gradient: bool) -> Tensor:
    """Of tensors shaped [batch, heads, rows, columns]. NaN counts as an infinite error."""
    sizes = torch.linalg.vector_norm(expected, dim=-1)
    if is_gradient:
        # Such a row can cancel to nothing, as dQ's first one does under a causal mask.
        around = torch.nn.functional.avg_pool1d(
            sizes, NEIGHBOURS, 1, NEIGHBOURS // 2, count_include_pad=False
        )
        sizes = torch.maximum(sizes, around)
    errors = torch.linalg.vector_norm(got.float() - expected, dim=-1)
    return (errors / sizes).where(errors != 0, 0).nan_to_num(math.inf, math.inf)


def compare(outputs: list[Tensor], expected: dict[str, Tensor], dtype: str) -> Comparison:
    worst, complaints = 0.0, []
    for got, (name, right) in zip(outputs, expected.items(), strict=True):
        if got.shape != right.shape:
            return Comparison(math.inf, f"{name} is {list(got.shape)}, not {list(right.shape)}")
        limit = ROW_LIMITS[dtype] * (GRADIENT_ALLOWANCE if name in GRADIENTS else 1)
        errors = row_errors(got, right, name in GRADIENTS)
        largest = errors.max().item()
        worst = max(worst, largest)
        if largest > limit:
            wrong = (errors > limit).nonzero()
            first, last = wrong.amin(0).tolist(), wrong.amax(0).tolist()
            spans = zip(("batch", "heads", "rows"), first, last, strict=True)
            size = f"up to {largest:.1%} off" if largest < math.inf else "some NaN or unwritten"
            complaints.append(
                f"{len(wrong)} of {errors.numel()} rows of {name} are wrong, {size} where "
                f"{limit:.2%} is allowed, in {', '.join(f'{n} {a} to {b}' for n, a, b in spans)}"
            )
    return Comparison(worst, "; ".join(complaints) or None)


def same_bits(first: list[Tensor], second: list[Tensor]) -> bool:
    as_integers = {2: torch.int16, 4: torch.int32}
    return all(
        torch.equal(x.view(as_integers[x.itemsize]), y.view(as_integers[y.itemsize]))
        for x, y in zip(first, second, strict=True)
    )
