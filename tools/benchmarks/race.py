"""jitattn against the fastest peer on each problem, in one run."""

import argparse
import re
import statistics
from collections import defaultdict
from functools import partial

import torch

import jitattn
from benchmarks.contest import Outcome, Standings, contest
from benchmarks.peers import peer_forms, pytorch
from benchmarks.problems import DTYPES, Shape, read_suite
from benchmarks.reference import forward_check
from benchmarks.timing import interleave

SUITES = ["gr00t_vit", "gr00t_llm", "gr00t_dit", "bert", "sdxl_unet", "llm"]
LONG_TOKENS = 1024


def peer_flops() -> float:
    """PyTorch's, so that the choice of peers does not change the problems."""
    shape = Shape(4, 1, 1, 1024, 1024, 64, 64, 0)
    samples = interleave(pytorch.forward(shape, shape.inputs("f32")), 5)
    return shape.flops / statistics.median(samples["sdpa"])


def peak_flops() -> dict[str, float]:
    probed = jitattn.tune(*Shape(1, 1, 1, 64, 64, 8, 8, 0).inputs("f32"))["peaks"]
    peaks = {"f32": probed["flops"], "bf16": max(probed["flops"], probed["pair_flops"])}
    print("peak GFLOP/s:", *(f"{peak / 1e9:.0f} in {dtype}" for dtype, peak in peaks.items()))
    return peaks


def race(shape: Shape, dtype: str, options: argparse.Namespace, rounds: int = 0) -> Outcome:
    inputs = shape.inputs(dtype)
    ours = partial(jitattn.attention, *inputs, causal=bool(shape.causal))
    if options.tune:
        jitattn.tune(*inputs, causal=bool(shape.causal), budget=20)
    peers = peer_forms(options.peer, "decode" if shape.sq == 1 else "forward", shape, inputs)
    return contest({"jitattn": ours}, peers, forward_check(shape, dtype, inputs, ours()), rounds)


def groups_of(suite: str, shape: Shape, dtype: str) -> list[str]:
    kind = "causal" if shape.causal else "dense"
    long = [f"{LONG_TOKENS}+ tokens"] if min(shape.sq, shape.sk) >= LONG_TOKENS else []
    return [f"{kind} all", f"{kind} {dtype}", f"{suite} {dtype}", *long]


def main(options: argparse.Namespace) -> None:
    peaks = peak_flops()
    most_flops = options.seconds * peer_flops()
    print(f"{torch.get_num_threads()} threads; problems up to {most_flops / 1e9:.0f} GFLOP")
    print(f"{'suite':10} {'problem':44} {'dtype':5} {'ms':>9} GFLOP/s peak   peer  ratio")
    problems = [
        (suite, shape, dtype)
        for suite in options.suite or SUITES
        for shape in read_suite(suite)
        for dtype in DTYPES
        if shape.flops <= most_flops and re.search(options.match, f"{shape} {dtype}")
    ]
    groups, standings = defaultdict(list), Standings()
    for suite, shape, dtype in problems:
        outcome = race(shape, dtype, options)
        seconds, lead = outcome.ours["jitattn"], outcome.lead()
        rate = shape.flops / seconds
        standings.add(f"{shape} {dtype}", outcome)
        for group in groups_of(suite, shape, dtype):
            groups[group].append((lead, rate / peaks[dtype]))
        print(
            f"{suite:10} {shape!s:44} {dtype:5} {seconds * 1e3:9.3f} {rate / 1e9:7.0f} "
            f"{rate / peaks[dtype]:4.0%} {rate / lead / 1e9:6.0f}  {lead:.2f}x {outcome.best[1]}",
            flush=True,
        )
    print(f"\n{'group':16} {'problems':>8} {'geomean':>8} {'least':>7}  share of the peak")
    for group, rows in sorted(groups.items()):
        leads, shares = zip(*rows, strict=True)
        mean, share = map(statistics.geometric_mean, (leads, shares))
        print(f"{group:16} {len(rows):8} {mean:7.2f}x {min(leads):6.2f}x  {share:.0%}")
    standings.report()
