"""How time and memory grow at ten times the length, the batch or the number of sequences."""

import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jitattn
from benchmarks.timing import interleave, ratio

DOCUMENT_MASK = "at = q + q_offset; doc[b, at] == doc[b, kv] && kv <= at"
DOCUMENT = 1024
GROWTH = 10


@dataclass
class Case:
    call: Callable[[], Any]
    scores: int  # The visible ones, which are its work.


def tensor(*shape: int) -> Any:
    return np.random.default_rng(0).random(shape, np.float32)


def attend(x: Any, *, backward: bool = False, **options: Any) -> Callable[[], Any]:
    grads = ["bias"] if "bias" in options else []
    forward = jitattn.attention_varlen if x.ndim == 3 else jitattn.attention
    if not backward:
        return partial(forward, x, x, x, **options)
    out, lse = forward(x, x, x, return_lse=True, **options)
    return partial(jitattn.attention_backward, x, x, x, x, out, lse, grads=grads, **options)


def dense(batch: int, length: int, **options: Any) -> Case:
    return Case(attend(tensor(batch, 2, length, 64), **options), batch * 2 * length**2)


def ragged(lengths: list[int], **options: Any) -> Case:
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    options |= {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
    seen = [min(n, DOCUMENT) for n in lengths]
    scores = sum(n * (each + 1) // 2 for n, each in zip(lengths, seen, strict=True))
    return Case(attend(tensor(int(offsets[-1]), 1, 64), **options), scores)


def ragged_with_a_table(lengths: list[int], **options: Any) -> Case:
    tables = {"doc": np.arange(max(lengths)) // DOCUMENT}
    return ragged(lengths, mask_mod="doc[q] == doc[kv] && kv <= q", tables=tables, **options)


def documents(count: int, **options: Any) -> Case:
    length = count * DOCUMENT
    options |= {"mask_mod": DOCUMENT_MASK, "tables": {"doc": np.arange(length)[None] // DOCUMENT}}
    return Case(attend(tensor(1, 1, length, 64), **options), length * (DOCUMENT + 1) // 2)


def bias_gradient(batch: int, length: int, shape: tuple[int, ...]) -> Case:
    return dense(batch, length, backward=True, bias=tensor(*shape))


# Each takes 1 or GROWTH.
CASES: dict[str, Callable[[int], Case]] = {
    "length from 1,024": lambda n: dense(1, 1024 * n),
    "batch from 8": lambda n: dense(8 * n, 512),
    "sequences of 8, from 20,000": lambda n: ragged([8] * 20_000 * n, causal=True),
    "  with a table mask": lambda n: ragged_with_a_table([8] * 20_000 * n),
    "  and a long one, from 8,192": lambda n: ragged_with_a_table([8] * 20_000 * n + [8192 * n]),
    "document mask, length from 26,624": lambda n: documents(26 * n),
    "  backward": lambda n: documents(26 * n, backward=True),
    "[B, 1, 1, Sk] bias gradient, length from 512": lambda n: bias_gradient(
        2, 512 * n, (2, 1, 1, 512 * n)
    ),
    "[Sq, Sk] bias gradient, batch from 4": lambda n: bias_gradient(4 * n, 512, (512, 512)),
    "[Sq, Sk] bias gradient, sequences from 5,000": lambda n: ragged(
        [8] * 5000 * n, backward=True, causal=True, bias=tensor(8, 8)
    ),
}


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def added_bytes(name: str, scale: int) -> int:
    """What one call adds to the peak, its results included, in a process that has its kernel."""
    # With a fixed threshold, malloc gives large blocks back, so each is counted when it is used.
    command = ["env", "MALLOC_MMAP_THRESHOLD_=65536", sys.executable, "-m", __name__]
    return int(subprocess.check_output([*command, name, str(scale)], cwd=Path(__file__).parents[1]))


def measure_one_call(name: str, scale: int) -> int:
    # Each thread keeps its own workspace, which goes when the thread ends.
    with ThreadPoolExecutor(1) as thread:
        case = thread.submit(CASES[name], scale).result()
        thread.submit(case.call).result()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    case.call()
    return peak_bytes() - before


def report() -> None:
    print(f"at {GROWTH} times the size: the ratios, then the larger call's seconds and MiB")
    print(f"{'':46}{'work':>7}{'time':>7}{'memory':>7}")
    for name, make in CASES.items():
        small, large = make(1), make(GROWTH)
        small.call(), large.call()
        times = interleave({"small": small.call, "large": large.call}, 3)
        memory = added_bytes(name, 1), added_bytes(name, GROWTH)
        print(
            f"{name:46}{large.scores / small.scores:7.1f}"
            f"{ratio(times['large'], times['small']):7.1f}{memory[1] / memory[0]:7.1f}"
            f"{statistics.median(times['large']):8.3f}{memory[1] / 2**20:7.0f}",
            flush=True,
        )
    masked, packed = documents(256), ragged([DOCUMENT] * 256, causal=True)
    masked.call(), packed.call()
    times = interleave({"masked": masked.call, "packed": packed.call}, 7)
    print(
        f"256 documents of {DOCUMENT:,}: {statistics.median(times['masked']):.3f} s under a mask, "
        f"{ratio(times['masked'], times['packed']):.2f} times a ragged batch's"
    )


if __name__ == "__main__":
    print(measure_one_call(sys.argv[1], int(sys.argv[2])))
