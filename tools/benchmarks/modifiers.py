"""What modifiers cost and save. FlexAttention and jitattn are given the same functions."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.attention import flex_attention

import jitattn
from benchmarks.problems import DTYPES, Shape
from benchmarks.reference import TOLERANCES
from benchmarks.timing import interleave

SIDE = 64
TOKENS = SIDE * SIDE
SHAPE = Shape(1, 8, 8, TOKENS, TOKENS, 64, 64, 0)
Function = Callable[..., Any]


def examples() -> dict[str, dict[str, Function]]:
    """Those of docs/modifiers.md, at a larger size."""
    torch.manual_seed(0)
    doc = torch.repeat_interleave(torch.tensor([700, 90, 1500, 306, 1100, 400]))[None]
    prefix = torch.tensor([1000])
    bias = torch.randn(SHAPE.h, 32)
    distance = torch.arange(-128, 129)
    far = 8 + (distance.abs().clamp(min=8) / 8).log2().mul(2).long().clamp(max=7)
    bucket = torch.where(distance.abs() < 8, distance.abs(), far) + 16 * (distance > 0)
    masks: dict[str, Function] = {
        "documents": lambda b, h, q, kv: (doc[b, q] == doc[b, kv]) & (kv <= q),
        "prefix LM": lambda b, h, q, kv: (kv <= q) | (kv < prefix[b]),
        "window, sinks": lambda b, h, q, kv: (kv <= q) & ((q - kv < 512) | (kv < 4)),
        "chunked": lambda b, h, q, kv: (q // 1024 == kv // 1024) & (kv <= q),
        "2-D, 13 x 13": lambda b, h, q, kv: (
            ((q // SIDE - kv // SIDE).abs() <= 6) & ((q % SIDE - kv % SIDE).abs() <= 6)
        ),
    }

    def relative(score: Any, b: Any, h: Any, q: Any, kv: Any) -> Any:
        return score + bias[h, bucket[torch.clamp(kv - q, -128, 128) + 128]]

    return {name: {"mask_mod": each} for name, each in masks.items()} | {
        "T5 bias": {"score_mod": relative}
    }


def ratio(ours: Function, other: Function, rounds: int = 9) -> float:
    """The other's time over ours, as the median of rounds."""
    samples = interleave({"ours": ours, "other": other}, rounds)
    return statistics.median(b / a for a, b in zip(samples["ours"], samples["other"], strict=True))


def against_built_ins(dtype: str) -> None:
    for shape in (Shape(1, 16, 8, 1024, 1024, 128, 128, 0), SHAPE):
        attend = partial(jitattn.attention, *shape.inputs(dtype))
        written, built_in = partial(attend, mask_mod="kv <= q"), partial(attend, causal=True)
        torch.testing.assert_close(written(), built_in(), atol=TOLERANCES[dtype], rtol=0)
        cost = ratio(built_in, written, 31)
        print(f"{dtype:5} {shape}: causal as a modifier takes {cost:.3f}x the built-in's time")
    attend()
    for block in (64, 128):
        count = TOKENS // block
        order = torch.randperm(count**2, generator=torch.Generator().manual_seed(0))
        layout = (order < round(count**2 / 10)).view(count, count)
        sparse = partial(
            attend, mask_mod=f"layout[q / {block}, kv / {block}]", tables={"layout": layout}
        )
        sparse()
        gain = ratio(sparse, attend)
        print(f"{dtype:5} {shape}: a random tenth of the blocks of {block} is {gain:.2f}x as fast")


def first_call(call: Function) -> tuple[Any, float]:
    """Its result, and what it takes beyond a later call."""
    marks = [time.perf_counter()]
    for _ in range(2):
        result = call()
        marks.append(time.perf_counter())
    return result, 2 * marks[1] - marks[0] - marks[2]


def against_flex(name: str, modifiers: dict[str, Function], dtype: str) -> float:
    """FlexAttention's block mask is built before the timing, and our map within each call."""
    inputs = SHAPE.inputs(dtype)
    torch.compiler.reset()
    mask = modifiers.get("mask_mod")
    blocks = (
        flex_attention.create_block_mask(mask, 1, None, TOKENS, TOKENS, "cpu") if mask else None
    )
    compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
    flex = partial(compiled, *inputs, modifiers.get("score_mod"), blocks)
    ours: Function = partial(jitattn.attention, *inputs, **modifiers)  # type: ignore[arg-type]
    (result, our_first), (expected, flex_first) = first_call(ours), first_call(flex)
    torch.testing.assert_close(result, expected, atol=TOLERANCES[dtype], rtol=0)
    speed = ratio(ours, flex, 5)
    print(
        f"{dtype:5} {name:14} {speed:5.2f}x FlexAttention's speed; first call {our_first:.2f} s "
        f"against {flex_first:.1f} s ({our_first / flex_first:.3f})",
        flush=True,
    )
    return speed


def main(_: argparse.Namespace) -> None:
    for dtype in DTYPES:
        against_built_ins(dtype)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        speeds = [against_flex(*each, dtype) for dtype in DTYPES for each in examples().items()]
    print(f"geometric mean {statistics.geometric_mean(speeds):.2f}x, least {min(speeds):.2f}x")
