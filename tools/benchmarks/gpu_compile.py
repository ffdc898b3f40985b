"""How long a GPU kernel takes from IR to cubin. It needs no GPU."""

import argparse
import statistics
import subprocess
import time

SIZES = "b=4,h=16,sq=4096,causal=1"
PROBLEMS = [
    *(f"d={d},dtype={dtype}" for dtype in ("bf16", "e4m3") for d in (64, 128, 256)),
    "d=128,dtype=f32",
    "d=128,dtype=bf16,softcap=1,alibi_slopes=1,bias=1,mask=1,kv_lengths=1,lse=1",
    "d=128,dtype=bf16,aligned=0",
    "d=128,dtype=e4m3,aligned=0",
]
TARGETS = ["sm_80", "sm_90a", "sm_100"]


def seconds(problem: str, target: str) -> float:
    command = ["jitattn", "dump", f"--problem={SIZES},{problem}", f"--target={target}"]
    start = time.perf_counter()
    subprocess.run([*command, "--stage=binary"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(_: argparse.Namespace) -> None:
    print("".join(f"{target:>8}" for target in TARGETS), " seconds, process start included")
    for problem in PROBLEMS:
        times = (statistics.median(seconds(problem, t) for _ in range(3)) for t in TARGETS)
        print("".join(f"{each:8.2f}" for each in times), "", problem, flush=True)
