"""An unmodified llama.cpp with and without the back end: llama-bench and perplexity."""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import huggingface_hub

from benchmarks.timing import ratio

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = Path(os.environ["LLAMA_CPP_SOURCE"])
BIN = Path(os.environ["LLAMA_CPP_BIN"])
THREADS = len(os.sched_getaffinity(0))


@cache
def converted_model() -> Path:
    path = SOURCE.parent / "SmolLM2-135M-Instruct-q8_0.gguf"
    if not path.exists():
        folder = huggingface_hub.snapshot_download(
            MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns=["*/*"]
        )
        unfinished = path.with_suffix(".part")
        converter = [sys.executable, str(SOURCE / "convert_hf_to_gguf.py"), folder]
        subprocess.run([*converter, "--outtype=q8_0", f"--outfile={unfinished}"], check=True)
        unfinished.rename(path)
    return path


def run(tool: str, ours: bool, kv: str, *arguments: object) -> tuple[str, list[tuple[float, str]]]:
    """The tool's output, and each line of its log with its time. `-fa` keeps its default."""
    environment = dict(os.environ)
    if ours:
        environment["LD_PRELOAD"] = os.environ["JITATTN_GGML_LIBRARY"]
    common = [BIN / tool, "-m", converted_model(), "-t", THREADS, "-ctk", kv, "-ctv", kv]
    command = [str(word) for word in (*common, *arguments)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        record = Path(folder) / "calls.jsonl"
        environment["JITATTN_RECORD"] = str(record)
        with subprocess.Popen(
            command, env=environment, stdout=output, stderr=subprocess.PIPE, text=True
        ) as process:
            log = [(time.perf_counter(), line) for line in process.stderr or ()]
        if process.returncode != 0:
            raise SystemExit("".join(line for _, line in log))
        if record.exists() != ours:
            raise SystemExit(f"{tool} ran {'without' if ours else 'with'} jitattn by mistake")
        output.seek(0)
        return output.read(), log


def tokens_per_second(ours: bool, kv: str, context: int, prompt: int) -> dict[str, float]:
    sizes = ("-d", context, "-p", prompt, "-n", 32, "-r", 3)
    output, log = run("llama-bench", ours, kv, *sizes, "--progress", "-o", "json")
    start, end = (next(t for t, line in log if f": {x} run" in line) for x in ("depth", "prompt"))
    processing, generation = (statistics.median(test["samples_ts"]) for test in json.loads(output))
    speeds = {"prompt": processing, "generation": generation}
    # Filling a short context is too quick to time from outside.
    return speeds | ({"filling the context": context / (end - start)} if context > prompt else {})


def speed(kv: str, context: int, prompt: int, rounds: int) -> None:
    samples: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for ours in (True, False) if number % 2 == 0 else (False, True):
            for name, value in tokens_per_second(ours, kv, context, prompt).items():
                samples[name][ours].append(value)
    for name, speeds in samples.items():
        print(
            f"{kv} KV at {context}, {name}: {statistics.median(speeds[False]):.1f} tokens/s alone, "
            f"{statistics.median(speeds[True]):.1f} with jitattn, "
            f"{ratio(speeds[True], speeds[False]):.2f}x",
            flush=True,
        )


def chunk_losses(ours: bool, kv: str, chunks: int) -> list[float]:
    """The mean loss in each 512 tokens of llama.cpp's own manual."""
    with tempfile.NamedTemporaryFile() as text:
        text.writelines(page.read_bytes() for page in sorted(SOURCE.glob("docs/*.md")))
        text.flush()
        output, _ = run(
            "llama-perplexity", ours, kv, "-f", text.name, "-c", 512, "--chunks", chunks
        )
    running = re.findall(r"\[(\d+)\]([\d.]+),", output)
    sums = [int(count) * math.log(float(value)) for count, value in running]
    if len(sums) != chunks:
        raise SystemExit(f"llama-perplexity gave {len(sums)} chunks of {chunks}")
    return [after - before for before, after in pairwise([0, *sums])]


def perplexity(kv: str, chunks: int) -> None:
    theirs, ours = (chunk_losses(side, kv, chunks) for side in (False, True))
    alone, with_us = (math.exp(statistics.mean(losses)) for losses in (theirs, ours))
    error = statistics.stdev(a - b for a, b in zip(ours, theirs, strict=True)) / math.sqrt(chunks)
    print(
        f"{kv} KV, perplexity of {chunks} chunks: {alone:.4f} alone, {with_us:.4f} with jitattn, "
        f"{with_us / alone - 1:+.2%} with a standard error of {error:.2%}",
        flush=True,
    )


ROWS = {
    **{f"short {kv}": partial(speed, kv, 128, 128, rounds=5) for kv in ("f16", "q8_0")},
    **{f"long {kv}": partial(speed, kv, 8192, 256, rounds=1) for kv in ("f16", "q8_0")},
    **{f"perplexity {kv}": partial(perplexity, kv, chunks=12) for kv in ("f16", "q8_0")},
    # Any change of rounding flips some 4-bit values in the cache, so a chunk moves by percents.
    "perplexity q4_0": partial(perplexity, "q4_0", chunks=64),
}


def main(options: argparse.Namespace) -> None:
    for name, row in ROWS.items():
        if re.search(options.match, name):
            row()
