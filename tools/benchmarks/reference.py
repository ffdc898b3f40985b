"""Checks of a contender's result, made before it is timed."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peers.forms import causal_bias
from benchmarks.problems import Shape

Check = Callable[[Any], None]
# The most that any element may differ from ours.
TOLERANCES = {"f32": 1e-4, "bf16": 4e-2}
DECODE_TOLERANCES = {"f32": 1e-5, "bf16": 1e-2}
GRADIENT_TOLERANCES = {"f32": 1e-4, "bf16": 0.13}
# The relative RMS error from float64. Long rows have small outputs, so only this shows that a peer
# has computed f32 in 16 bits, or has cached bf16 in 8. Rounding a result to bf16 makes 1.7e-3.
PRECISIONS = {"f32": 2e-5, "bf16": 5e-3}
SAMPLED_ROWS = 32


def last_group(shape: Shape, tensors: list[Any]) -> list[Any]:
    """The part of each that belongs to the last KV head of the last sequence, in float64."""
    return [x[-1, -(x.shape[1] // shape.hkv) :].double() for x in tensors]


def exact(shape: Shape, q: Any, k: Any, v: Any, rows: slice) -> Any:
    scores = q[:, rows] @ k.mT * shape.d**-0.5
    if shape.causal:
        scores = scores + causal_bias(shape, torch.float16)[rows]
    return scores.softmax(-1) @ v


def check_precision(result: Any, expected: Any, limit: float) -> None:
    error = float((result - expected).norm() / expected.norm())
    if not error <= limit:
        raise AssertionError(f"the relative error from float64 is {error:.1e}, over {limit:.0e}")


def forward_check(shape: Shape, dtype: str, inputs: list[Any], ours: Any) -> Check:
    rows = slice(None, None, -(-shape.sq // SAMPLED_ROWS))
    q, k, v = last_group(shape, inputs)
    expected = exact(shape, q, k, v, rows)
    tolerance = (DECODE_TOLERANCES if shape.sq == 1 else TOLERANCES)[dtype]

    def check(result: Any) -> None:
        check_precision(last_group(shape, [result])[0][:, rows], expected, PRECISIONS[dtype])
        torch.testing.assert_close(result, ours, atol=tolerance, rtol=0)

    return check


def gradient_check(shape: Shape, dtype: str, inputs: list[Any], d_out: Any, ours: Any) -> Check:
    q, k, v = (x.requires_grad_() for x in last_group(shape, inputs))
    out = exact(shape, q, k, v, slice(None))
    expected = torch.autograd.grad(out, (q, k, v), last_group(shape, [d_out]))

    def check(gradients: Any) -> None:
        torch.testing.assert_close(gradients, ours, atol=GRADIENT_TOLERANCES[dtype], rtol=0)
        for result, each in zip(last_group(shape, gradients), expected, strict=True):
            # Two passes round.
            check_precision(result, each, 2 * PRECISIONS[dtype])

    return check
