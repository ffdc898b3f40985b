"""The share of the FMA peak, and how speed scales with threads and with size."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch

import jitattn
from benchmarks import growth
from benchmarks.problems import DTYPES, Shape
from benchmarks.race import peak_flops
from benchmarks.timing import interleave, ratio

# Some have lengths and head dims that no suite lists.
SHAPES = [
    Shape(1, heads, heads, length, length, d, d, 0)
    for heads, length, d in [
        (8, 1024, 64),
        (8, 1024, 128),
        (4, 1531, 88),
        (2, 4096, 128),
        (1, 5003, 56),
    ]
]
SHORT_SHAPES = [Shape(1, 12, 12, 256, 256, 64, 64, 1), Shape(1, 12, 12, 197, 197, 64, 64, 0)]


def on_threads(count: int, shape: Shape, dtype: str) -> Callable[[], object]:
    call = partial(
        jitattn.attention, *shape.inputs(dtype), causal=bool(shape.causal), follow_torch=True
    )
    return lambda: (torch.set_num_threads(count), call())


def main(_: argparse.Namespace) -> None:
    threads = torch.get_num_threads()
    peaks = peak_flops()
    print("the share of it in the median and the best turn; 2 threads over 1")
    rows: dict[str, list[list[float]]] = {dtype: [] for dtype in DTYPES}
    for shape in SHORT_SHAPES + SHAPES:
        for dtype in DTYPES:
            samples = interleave({str(n): on_threads(n, shape, dtype) for n in {1, 2, threads}}, 15)
            shares = [
                shape.flops / pick(samples[str(threads)]) / peaks[dtype]
                for pick in (statistics.median, min)
            ]
            row = [*shares, ratio(samples["1"], samples["2"])]
            if shape in SHAPES:
                rows[dtype].append(row)
            print(f"{shape!s:44} {dtype:5}", *(f"{each:.2f}" for each in row), flush=True)
    for dtype, some in rows.items():
        means = map(statistics.geometric_mean, zip(*some, strict=True))
        print(
            f"{'geometric mean, from 1,024 tokens':44} {dtype:5}",
            *(f"{each:.2f}" for each in means),
        )
    short, long = Shape(100, 1, 1, 2000, 2000, 64, 64, 0), Shape(1, 1, 1, 20000, 20000, 64, 64, 0)
    samples = interleave(
        {str(each.sq): on_threads(threads, each, "f32") for each in (short, long)}, 7
    )
    print(f"FLOP/s at 20,000 tokens over that at 2,000: {ratio(*samples.values()):.2f}")
    growth.report()
