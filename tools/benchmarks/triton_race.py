"""Our GPU kernels against Triton's, with no GPU: instructions for each score, and compile time."""

import argparse
import itertools
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
import timeit
from functools import partial
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from benchmarks.main_loop import Listing, Work, disassembly

# With the shared memory that a block may have.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 163 << 10),
    "sm_90a": (GPUTarget("cuda", 90, 32), 227 << 10),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 64 << 10),
}
# Rows, keys and warps.
TILES = [(64, 64, 4), (64, 128, 4), (128, 32, 4), (128, 64, 4), (128, 128, 4)]
TILES += [(128, 64, 8), (128, 128, 8), (256, 64, 8), (256, 128, 8)]


@triton.jit  # type: ignore[untyped-decorator]
def attention(  # type: ignore[no-untyped-def]
    q,
    k,
    v,
    out,
    length,
    scale,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    TMA: tl.constexpr,
):
    """The algorithm of Triton's tutorial. It masks nothing, so its tiles must divide the length."""
    head = tl.program_id(1) * length
    first = head + tl.program_id(0) * ROWS
    row_offsets = (first + tl.arange(0, ROWS))[:, None] * DIM + tl.arange(0, DIM)[None, :]
    key_offsets = tl.arange(0, KEYS)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    queries = q.load([first, 0]) if TMA else tl.load(q + row_offsets)
    gain = scale * 1.4426950408889634
    row_max = tl.full((ROWS,), float("-inf"), tl.float32)
    row_sum = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(head, head + length, KEYS):
        keys = k.load([start, 0]) if TMA else tl.load(k + start * DIM + key_offsets)
        products = tl.dot(queries, tl.trans(keys))
        new_max = tl.maximum(row_max, tl.max(products, 1) * gain)
        weights = tl.exp2(products * gain - new_max[:, None])
        correction = tl.exp2(row_max - new_max)
        row_sum = row_sum * correction + tl.sum(weights, 1)
        values = v.load([start, 0]) if TMA else tl.load(v + start * DIM + key_offsets)
        total = tl.dot(weights.to(tl.float16), values, total * correction[:, None])
        row_max = new_max
    tl.store(out + row_offsets, (total / row_sum[:, None]).to(tl.float16))


def compile_triton(target: str, d: int, rows: int, keys: int, warps: int, stages: int) -> Any:
    tma, amd = target == "sm_90a", target.startswith("gfx")
    signature = {
        name: f"tensordesc<fp16[{height}, {d}]>" if tma else "*fp16"
        for name, height in zip("qkv", (rows, keys, keys), strict=True)
    } | {"out": "*fp16", "length": "i32", "scale": "fp32"}
    constants = {"ROWS": rows, "KEYS": keys, "DIM": d, "TMA": tma}
    # The hints that its own launcher would give.
    hints = {
        (i,): [["tt.divisibility", 16], *[["tt.pointer_range", 32]] * (amd and i < 4)]
        for i in range(3 if tma else 0, 5)
    }
    source = ASTSource(
        attention, signature | dict.fromkeys(constants, "constexpr"), constants, hints
    )
    options = {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": True}
    return triton.compile(source, TARGETS[target][0], options)


def binary_if_it_fits(kernel: Any, target: str) -> bytes | None:
    amd = target.startswith("gfx")
    binary: bytes = kernel.asm["hsaco" if amd else "cubin"]
    if amd:
        spills = re.search(r"gpr_spill_count: +[1-9]", kernel.asm["amdgcn"])
    else:
        spills = re.search(r"\bSTL\b", disassembly(binary, amd))
    return None if spills or kernel.metadata.shared > TARGETS[target][1] else binary


def others_for_each_score(binary: bytes, target: str, work: Work) -> float:
    turn = Listing(disassembly(binary, target.startswith("gfx"))).main_turn(work)
    assert turn, "the kernel has no main loop"
    return turn.others


def command(name: str, target: str, d: int, *more: str) -> bytes:
    problem = f"--problem=b=4,h=16,sq=4096,d={d},dtype=f16"
    return subprocess.check_output(["jitattn", name, problem, f"--target={target}", *more])


def our_counts(target: str, d: int) -> list[float]:
    """For the tuner's first candidates that have no spills, the predicted one first."""
    counts = []
    for candidate in json.loads(command("explain", target, d, "--json"))["candidates"][:11]:
        dump = partial(command, "dump", target, d, f"--blueprint={candidate['blueprint']}")
        used = json.loads(dump("--stage=resources", "--json"))
        if not any(count for name, count in used.items() if "spill" in name):
            work = Work.forward(d, d).under(candidate["blueprint"])
            counts.append(others_for_each_score(dump("--stage=binary"), target, work))
    return counts


def our_compile_seconds(target: str, d: int) -> float:
    compile_once = partial(command, "dump", target, d, "--stage=binary")
    return statistics.median(timeit.repeat(compile_once, number=1, repeat=3))


def best_of_triton(target: str, d: int) -> tuple[float, float, tuple[int, ...]]:
    """Its fewest instructions for each score, the least compile time of any that fits, and the
    choices that give the first."""
    found = []
    for tile, stages in itertools.product(TILES, (1, 2) if target == "gfx942" else (2, 3)):
        start = time.perf_counter()
        kernel = compile_triton(target, d, *tile, stages)
        seconds = time.perf_counter() - start
        if binary := binary_if_it_fits(kernel, target):
            count = others_for_each_score(binary, target, Work.forward(d, d))
            found.append((count, seconds, (*tile, stages)))
    count, _, choices = min(found)
    return count, min(seconds for _, seconds, _ in found), choices


def main(_: argparse.Namespace) -> None:
    print("Counts, not speeds. Only our compile time includes the start of a process.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        for target, d in itertools.product(TARGETS, (64, 128)):
            compile_triton(target, 32, 32, 32, 4, 2)  # It loads its back end.
            theirs, their_seconds, choices = best_of_triton(target, d)
            counts, seconds = our_counts(target, d), our_compile_seconds(target, d)
            print(
                f"{target:7} d{d:<4} for each score: predicted {counts[0]:.2f}, "
                f"best {min(counts):.2f}, Triton {theirs:.2f} with {choices}; "
                f"compile {seconds:.2f} s, Triton {their_seconds:.2f} s",
                flush=True,
            )
