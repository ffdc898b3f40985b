"""Our GPU kernels against Triton's, with no GPU: instructions for each score, and compile time."""

import argparse
import itertools
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from benchmarks.main_loop import Listing, Turn, Work, disassembly

# With the shared memory that a block may have.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 163 << 10),
    "sm_90a": (GPUTarget("cuda", 90, 32), 227 << 10),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 64 << 10),
    "gfx1100": (GPUTarget("hip", "gfx1100", 32), 64 << 10),
    "gfx1201": (GPUTarget("hip", "gfx1201", 32), 64 << 10),
}
# Triton's names for ours, and their sizes.
DTYPES = {"f16": ("fp16", 2), "e4m3fnuz": ("fp8e4b8", 1)}
# The cycles between two instructions of one wave.
SLOT_CYCLES = {"gfx942": 4, "gfx1100": 1, "gfx1201": 1}
# Rows, keys and warps.
TILES = [(64, 64, 4), (64, 128, 4), (128, 32, 4), (128, 64, 4), (128, 128, 4)]
TILES += [(128, 64, 8), (128, 128, 8), (256, 64, 8), (256, 128, 8)]
# On gfx1100, all of those spill at d128.
RDNA_TILES = [*TILES, (64, 32, 4), (128, 32, 8)]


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
        total = tl.dot(weights.to(values.dtype), values, total * correction[:, None])
        row_max = new_max
    tl.store(out + row_offsets, (total / row_sum[:, None]).to(tl.float16))


@dataclass(frozen=True)
class Row:
    target: str
    dtype: str
    d: int

    def __str__(self) -> str:
        return f"{self.target} {self.dtype} d{self.d}"


ROWS = [Row(target, "f16", d) for target in TARGETS for d in (64, 128)]
ROWS += [Row("gfx942", "e4m3fnuz", d) for d in (64, 128)]


def compile_triton(row: Row, rows: int, keys: int, warps: int, stages: int) -> Any:
    target, d, (dtype, _) = row.target, row.d, DTYPES[row.dtype]
    tma, amd = target == "sm_90a", target.startswith("gfx")
    signature = {
        name: f"tensordesc<{dtype}[{height}, {d}]>" if tma else f"*{dtype}"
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


def main_turn(binary: bytes, target: str, work: Work) -> Turn:
    turn = Listing(disassembly(binary, target.startswith("gfx"))).main_turn(work)
    assert turn, "the kernel has no main loop"
    return turn


def command(name: str, row: Row, *more: str) -> bytes:
    problem = f"--problem=b=4,h=16,sq=4096,d={row.d},dtype={row.dtype},out_dtype=f16"
    return subprocess.check_output(["jitattn", name, problem, f"--target={row.target}", *more])


def our_turns(row: Row, most: int = 11) -> list[Turn]:
    """For the tuner's first candidates that have no spills, the predicted one first."""
    turns: list[Turn] = []
    for candidate in json.loads(command("explain", row, "--json"))["candidates"][:most]:
        dump = partial(command, "dump", row, f"--blueprint={candidate['blueprint']}")
        used = json.loads(dump("--stage=resources", "--json"))
        if any(count for name, count in used.items() if "spill" in name):
            assert turns, "the predicted kernel spills"
            continue
        work = Work.forward(row.d, row.d).under(candidate["blueprint"], DTYPES[row.dtype][1])
        turns.append(main_turn(dump("--stage=binary"), row.target, work))
    return turns


def our_compile_seconds(row: Row) -> float:
    compile_once = partial(command, "dump", row, "--stage=binary")
    return statistics.median(timeit.repeat(compile_once, number=1, repeat=3))


def turns_of_triton(row: Row) -> tuple[dict[tuple[int, ...], Turn], float]:
    """For each choice of tiles, warps and stages that fits, with the least compile time of any."""
    turns: dict[tuple[int, ...], Turn] = {}
    least = math.inf
    tiles = RDNA_TILES if row.target.startswith("gfx1") else TILES
    for tile, stages in itertools.product(tiles, (1, 2) if row.target in SLOT_CYCLES else (2, 3)):
        start = time.perf_counter()
        kernel = compile_triton(row, *tile, stages)
        seconds = time.perf_counter() - start
        if binary := binary_if_it_fits(kernel, row.target):
            turns[*tile, stages] = main_turn(binary, row.target, Work.forward(row.d, row.d))
            least = min(least, seconds)
    return turns, least


def compare(
    ours: list[Turn], theirs: dict[tuple[int, ...], Turn], count: Callable[[Turn], float]
) -> str:
    choices = min(theirs, key=lambda each: count(theirs[each]))
    return (
        f"predicted {count(ours[0]):.2f}, best {min(map(count, ours)):.2f}, "
        f"Triton {count(theirs[choices]):.2f} with {choices}"
    )


def race(row: Row, opcodes: bool) -> None:
    compile_triton(Row(row.target, row.dtype, 32), 32, 32, 4, 2)  # It loads its back end.
    theirs, their_seconds = turns_of_triton(row)
    ours, seconds = our_turns(row), our_compile_seconds(row)
    print(f"{row}: compile {seconds:.2f} s, Triton {their_seconds:.2f} s")
    print("  instructions:", compare(ours, theirs, lambda turn: turn.others))
    if cycles := SLOT_CYCLES.get(row.target):
        print("  issue cycles:", compare(ours, theirs, lambda turn: cycles * turn.slots))
    if opcodes:
        best = min(theirs.values(), key=lambda turn: turn.others)
        for name, turn in ("predicted", ours[0]), ("Triton", best):
            print(f"  {name}:", ", ".join(f"{op} {count:.2f}" for op, count in turn.mix.items()))


def main(options: argparse.Namespace) -> None:
    print("Counts for each score, not speeds. Only our compile time includes a process's start.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        for row in ROWS:
            if re.search(options.match, str(row)):
                race(row, options.opcodes)
