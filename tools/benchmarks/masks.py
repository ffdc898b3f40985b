"""Masks given as tensors, against the options that say the same, and what they cost otherwise."""

import argparse
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import jitattn
from benchmarks.problems import DTYPES, Shape
from benchmarks.reference import TOLERANCES
from benchmarks.timing import interleave, ratio

Options = dict[str, Any]
# A name, a shape, the options that are the measure, and each form of them as a tensor.
Group = tuple[str, Shape, Options, dict[str, Options]]


def forms(seen: Any, dtype: str, suffix: str = "") -> dict[str, Options]:
    def bias(hidden: float) -> Options:
        return {"bias": torch.zeros(seen.shape, dtype=DTYPES[dtype]).masked_fill(~seen, hidden)}

    return {
        f"boolean{suffix}": {"mask": seen},
        f"-inf{suffix}": bias(-math.inf),
        f"finfo.min{suffix}": bias(torch.finfo(DTYPES[dtype]).min),
    }


def causal(shape: Shape, dtype: str) -> Group:
    seen = torch.ones(shape.sq, shape.sk, dtype=torch.bool).tril()
    return "causal", shape, {"causal": True}, forms(seen, dtype)


def padding(shape: Shape, dtype: str) -> Group:
    lengths = (torch.linspace(0.13, 0.87, shape.b) * shape.sk).int()
    seen = (torch.arange(shape.sk) < lengths[:, None])[:, None, None]
    tensors = forms(seen, dtype)
    if shape.sq > 1:
        tensors |= forms(seen.expand(-1, 1, shape.sq, -1).contiguous(), dtype, ", square")
    return "padding", shape, {"kv_lengths": lengths}, tensors


def nothing_to_skip(shape: Shape, dtype: str) -> Group:
    torch.manual_seed(0)
    square = shape.sq, shape.sk
    tensors: dict[str, Options] = {
        "all true": {"mask": torch.ones(square, dtype=torch.bool)},
        "zeros": {"bias": torch.zeros(square, dtype=DTYPES[dtype])},
        "random mask": {"mask": torch.rand(square) < 0.8},
        "dense bias": {"bias": torch.randn(square).to(DTYPES[dtype])},
        "bias by head": {"bias": torch.randn(shape.h, *square).to(DTYPES[dtype])},
    }
    return "no mask", shape, {}, tensors


def groups(dtype: str) -> Iterator[Group]:
    yield causal(Shape(1, 8, 8, 1024, 1024, 64, 64, 0), dtype)
    yield causal(Shape(1, 8, 2, 2048, 2048, 128, 128, 0), dtype)
    yield causal(Shape(1, 4, 4, 4096, 4096, 64, 64, 0), dtype)
    yield padding(Shape(4, 4, 4, 1024, 1024, 64, 64, 0), dtype)
    yield padding(Shape(8, 32, 8, 1, 4096, 128, 128, 0), dtype)
    yield nothing_to_skip(Shape(1, 8, 8, 1024, 1024, 64, 64, 0), dtype)
    yield nothing_to_skip(Shape(1, 4, 4, 16, 16, 64, 64, 0), dtype)


def forward(inputs: list[Any], options: Options) -> list[Any]:
    return [jitattn.attention(*inputs, **options)]


def both_passes(inputs: list[Any], options: Options) -> list[Any]:
    q, k, v = inputs
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)
    return [out, *jitattn.attention_backward(q, q, k, v, out, lse, **options)]


def by_pytorch(inputs: list[Any], options: Options, gradients: bool) -> list[Any]:
    q, k, v = (x.detach().float().requires_grad_(gradients) for x in inputs)
    mask = options["mask"] if "mask" in options else options["bias"].float()
    mask = mask[(None,) * (4 - mask.dim())]
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    return [out, *(torch.autograd.grad(out, (q, k, v), q.detach()) if gradients else ())]


def measure(group: Group, dtype: str) -> None:
    name, shape, built_in, tensors = group
    inputs = shape.inputs(dtype)
    costs: dict[str, list[float]] = {form: [] for form in tensors}
    for run in (forward, both_passes) if shape.sq > 1 else (forward,):
        same = run(inputs, built_in)
        for options in tensors.values():
            expected = same if built_in else by_pytorch(inputs, options, run is both_passes)
            for ours, right in zip(run(inputs, options), expected, strict=True):
                limit = TOLERANCES[dtype] * max(right.abs().max().item(), 1)
                torch.testing.assert_close(ours.float(), right.float(), atol=limit, rtol=0)
        calls = {form: partial(run, inputs, each) for form, each in tensors.items()}
        samples = interleave({name: partial(run, inputs, built_in), **calls}, rounds=7)
        for form in tensors:
            costs[form].append(ratio(samples[form], samples[name]))
    for form, ratios in costs.items():
        figures = " ".join(f"{each:7.2f}x" for each in ratios)
        print(f"{dtype:5} {shape!s:34} {name:8} {form:18} {figures}", flush=True)


def main(options: argparse.Namespace) -> None:
    print(f"{'dtype':5} {'problem':34} {'against':8} {'time of':18} {'forward':>8} {'both':>8}")
    for dtype in DTYPES:
        for group in groups(dtype):
            if re.search(options.match, f"{dtype} {group[1]} {group[0]}"):
                measure(group, dtype)
