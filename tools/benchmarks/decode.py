"""Decode on a KV cache far larger than the last-level cache, and what batch_invariant costs."""

import argparse
import json
import re
import statistics
import subprocess
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import jitattn
from benchmarks.contest import Outcome, Standings, contest
from benchmarks.peers import peer_forms
from benchmarks.peers.forms import Call
from benchmarks.problems import DTYPES, Shape
from benchmarks.reference import forward_check
from benchmarks.timing import interleave

KV_BYTES = 512 << 20
PAGE_SIZE = 16
# Each gets the batch that makes its K and V that large.
SHAPES = [
    Shape(1, 32, 32, 1, 4096, 128, 128, 0),
    Shape(1, 32, 8, 1, 2048, 128, 128, 0),
    Shape(1, 32, 8, 1, 65536, 128, 128, 0),
    Shape(1, 64, 8, 1, 8192, 128, 128, 0),
    Shape(1, 28, 4, 1, 5000, 128, 128, 0),
    Shape(1, 16, 4, 1, 3000, 64, 64, 0),
    Shape(1, 8, 1, 1, 8192, 256, 256, 0),
]
PREFILL = Shape(1, 16, 8, 1024, 1024, 128, 128, 1)
COLUMNS = ["GB/s", "bandwidth", "roofline", "over peer", "paged", "invariant"]


def paged(inputs: list[Any]) -> Call:
    q, k, _ = inputs
    batch, length = k.shape[0], k.shape[2]
    padding = (0, 0, 0, 0, 0, -length % PAGE_SIZE)
    pools = [
        torch.nn.functional.pad(x.transpose(1, 2), padding)
        .unflatten(1, (-1, PAGE_SIZE))
        .flatten(0, 1)
        for x in inputs[1:]
    ]
    table = torch.randperm(len(pools[0]))
    k_pages, v_pages = (x[table.argsort()].contiguous() for x in pools)
    lengths = torch.full((batch,), length)
    return partial(jitattn.attention_paged, q, k_pages, v_pages, table.view(batch, -1), lengths)


def race(shape: Shape, dtype: str, inputs: list[Any], peers: list[str] | None) -> Outcome:
    ours: dict[str, Call] = {
        "jitattn": partial(jitattn.attention, *inputs),
        "paged": paged(inputs),
        "invariant": partial(jitattn.attention, *inputs, batch_invariant=True),
    }
    check = forward_check(shape, dtype, inputs, ours["jitattn"]())
    return contest(ours, peer_forms(peers, "decode", shape, inputs), check, rounds=11)


def figures(inputs: list[Any], outcome: Outcome, bandwidth: float) -> list[float]:
    report, dense = jitattn.explain(*inputs), outcome.ours["jitattn"]
    return [
        report["bytes"] / dense / 1e9,
        report["bytes"] / dense / bandwidth,
        report["roofline_seconds"] / dense,
        outcome.lead(),
        outcome.ours["paged"] / dense,
        outcome.ours["invariant"] / dense,
    ]


def problems() -> list[tuple[Shape, str]]:
    def batch(shape: Shape, stored: Any) -> int:
        return int(-(-KV_BYTES // (shape.hkv * shape.sk * (shape.d + shape.dv) * stored.itemsize)))

    return [
        (replace(shape, b=batch(shape, stored)), dtype)
        for shape in SHAPES
        for dtype, stored in DTYPES.items()
    ]


def main(options: argparse.Namespace) -> None:
    # This measures the peaks, and stores them for `explain`.
    answer = subprocess.check_output(["jitattn", "bench", "--problem=sq=1,d=1", "--json"])
    peaks = json.loads(answer)["problems"][0]["peaks"]
    bandwidth = peaks["memory"][-1]["bytes_per_second"]
    print(f"{peaks['flops'] / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s")
    print("bandwidth and roofline are shares; paged and invariant are times over the dense call's")
    print(f"{'':42}", *(f"{name:>9}" for name in COLUMNS))
    rows, standings = [], Standings()
    for shape, dtype in problems():
        if not re.search(options.match, f"{shape} {dtype}"):
            continue
        inputs = shape.inputs(dtype)
        outcome = race(shape, dtype, inputs, options.peer)
        standings.add(f"{shape} {dtype}", outcome)
        rows.append(figures(inputs, outcome, bandwidth))
        cells = (f"{x:9.2f}" for x in rows[-1])
        print(f"{shape!s:36} {dtype:5}", *cells, outcome.best[1], flush=True)
    for name, pick in ("geometric mean", statistics.geometric_mean), ("least", min), ("most", max):
        print(f"{name:42}", *(f"{pick(column):9.2f}" for column in zip(*rows, strict=True)))
    standings.report()

    prefill = partial(jitattn.attention, *PREFILL.inputs("bf16"), causal=True)
    calls: dict[str, Call] = {"plain": prefill, "invariant": partial(prefill, batch_invariant=True)}
    seconds = {name: statistics.median(each) for name, each in interleave(calls, 21).items()}
    ratio = seconds["invariant"] / seconds["plain"]
    print(f"{PREFILL}, bf16: invariant takes {ratio:.2f} times as long")
