"""The tiled matmul against PyTorch's one fused matmul and its matmul per tile, in one run."""

import argparse
import csv
import statistics
from functools import partial
from typing import Any

import torch

import jitattn
from benchmarks.contest import contest
from benchmarks.peers.forms import Forms
from benchmarks.problems import DTYPES, SUITES

Grid = list[list[Any]]
SHRINK = 8


def joined(grid: Grid) -> Any:
    return torch.cat([torch.cat(row, 1) for row in grid])


def fused(a: Any, b: Any, dtype: Any) -> Grid:
    return [[(a.to(dtype) @ b.to(dtype)).to(a.dtype)]]


def per_tile(a: Grid, b: Grid, dtype: Any) -> Grid:
    stored = a[0][0].dtype
    a, b = ([[tile.to(dtype) for tile in row] for row in grid] for grid in (a, b))

    def product(row: list[Any], j: int) -> Any:
        total = row[0] @ b[0][j]
        for left, right in zip(row[1:], b[1:], strict=True):
            total.addmm_(left, right[j])
        return total.to(stored)

    return [[product(row, j) for j in range(len(b[0]))] for row in a]


def check(expected: Any, result: Grid) -> None:
    torch.testing.assert_close(joined(result), expected, atol=0.07, rtol=0)


def main(_: argparse.Namespace) -> None:
    ratios = []
    with (SUITES / "tiled_matmul.csv").open() as file:
        problems = list(csv.DictReader(file))
    for problem in problems:
        torch.manual_seed(0)
        m, n, k = ([int(size) // SHRINK for size in problem[dim].split("+")] for dim in "mnk")
        dtype = DTYPES[problem["dtype"]]
        a = [[torch.randn(rows, depth).to(dtype) for depth in k] for rows in m]
        b = [[(torch.randn(depth, cols) / sum(k) ** 0.5).to(dtype) for cols in n] for depth in k]
        ours = partial(jitattn.tiled_matmul, a, b)
        calls: Forms = {}
        for each in {dtype, torch.float32}:
            # The fused matmul is given its factors already joined.
            calls[f"fused in {each}"] = partial(fused, joined(a), joined(b), each)
            calls[f"per tile in {each}"] = partial(per_tile, a, b, each)
        outcome = contest({"jitattn": ours}, {"pytorch": calls}, partial(check, joined(ours())), 7)
        mine, peer = outcome.ours["jitattn"], outcome.best[1]
        ratios.append(outcome.lead())
        rate = 2 * sum(m) * sum(n) * sum(k) / mine / 1e9
        print(f"{problem['name']:28} {rate:4.0f} GFLOP/s {ratios[-1]:.2f}x {peer}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
