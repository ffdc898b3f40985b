"""Forward plus backward against PyTorch's SDPA and oneDNN, in one run."""

import argparse
import itertools
import re
import statistics
from collections import defaultdict
from functools import partial
from typing import Any

import torch

import jitattn
from benchmarks.contest import Standings, contest
from benchmarks.peers import peer_forms
from benchmarks.problems import DTYPES, Shape
from benchmarks.reference import gradient_check

SHAPES = [
    Shape(b, h, hkv, length, length, d, d, causal)
    for b, h, hkv, length, d in [
        (8, 12, 12, 128, 64),
        (2, 12, 12, 512, 64),
        (1, 16, 8, 1024, 128),
        (1, 8, 8, 2048, 64),
        (2, 6, 6, 577, 80),
    ]
    for causal in (0, 1)
]


def ours(shape: Shape, inputs: list[Any], d_out: Any) -> Any:
    out, lse = jitattn.attention(*inputs, causal=bool(shape.causal), return_lse=True)
    return jitattn.attention_backward(
        d_out, inputs[0], inputs[1], inputs[2], out, lse, causal=bool(shape.causal)
    )


def main(options: argparse.Namespace) -> None:
    ratios, standings = defaultdict(list), Standings()
    for shape, dtype in itertools.product(SHAPES, DTYPES):
        if not re.search(options.match, f"{shape} {dtype}"):
            continue
        inputs = shape.inputs(dtype)
        d_out = torch.randn_like(inputs[0])
        call = partial(ours, shape, inputs, d_out)
        peers = peer_forms(options.peer, "training", shape, inputs, d_out)
        check = gradient_check(shape, dtype, inputs, d_out, call())
        outcome = contest({"jitattn": call}, peers, check, rounds=5)
        standings.add(f"{shape} {dtype}", outcome)
        for group in ("all", "causal" if shape.causal else "dense", dtype):
            ratios[group].append(outcome.lead())
        print(
            f"{shape!s:44} {dtype:5} {3.5 * shape.flops / outcome.ours['jitattn'] / 1e9:4.0f} "
            f"GFLOP/s {outcome.lead():.2f}x {outcome.best[1]}",
            flush=True,
        )
    for group, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"{group:7} geometric mean {mean:.2f}x, least {min(values):.2f}x")
    standings.report()
