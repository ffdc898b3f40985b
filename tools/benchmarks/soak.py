"""Whether a service feels the library, under default settings and from an empty cache."""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jitattn
from benchmarks.timing import interleave, ratio
from benchmarks.traffic import Call, Traffic

MOST_CALLS_A_SECOND = 20_000
HOT_KEYS = 10


def mebibytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def show_resources(when: str) -> None:
    stats = jitattn.stats()
    print(
        f"{when:>10} {mebibytes('VmRSS'):12.1f} {mebibytes('VmHWM'):8.1f} "
        f"{len(Path('/proc/self/maps').read_text().splitlines()):8} "
        f"{len(os.listdir('/proc/self/fd')):11} {len(stats['keys']):5} "
        f"{stats['loaded_kernels']:7} {stats['compiles']:8} {stats['searches']:8}",
        flush=True,
    )


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call.run()
    return time.perf_counter() - start


def serve(traffic: Traffic, minutes: float) -> Any:
    """The seconds of each call, by its seed."""
    seconds = np.full(int(minutes * 60 * MOST_CALLS_A_SECOND), np.nan, np.float32)
    for kind in traffic.kinds:
        kind(np.random.default_rng(0)).run()
    print("     after resident MiB peak MiB mappings descriptors  keys kernels compiles searches")
    show_resources("each kind")
    start, seed = time.perf_counter(), 0
    for minute in range(1, int(np.ceil(minutes)) + 1):
        while time.perf_counter() - start < 60 * min(minute, minutes) and seed < len(seconds):
            seconds[seed] = seconds_of(traffic.call(seed))
            seed += 1
        show_resources(f"minute {minute}")
    return seconds[:seed]


def show_lateness(traffic: Traffic, seconds: Any) -> None:
    """A call's own time is the best of three repeats. None is later than it is long."""
    late: list[tuple[float, int]] = []
    for seed in np.argsort(seconds)[::-1]:
        if len(late) == 5 and seconds[seed] < late[-1][0]:
            break
        call = traffic.call(int(seed))
        lateness = seconds[seed] - min(seconds_of(call) for _ in range(3))
        late = sorted([*late, (lateness, int(seed))], reverse=True)[:5]
    print(f"{len(seconds)} calls, of {np.median(seconds) * 1e3:.2f} ms at the median. The latest:")
    for lateness, seed in late:
        print(
            f"  call {seed} took {seconds[seed] * 1e3:.1f} ms, {lateness * 1e3:.1f} ms late: "
            f"{traffic.call(seed).key()}"
        )


def run_all(calls: list[Call], blueprint: str) -> None:
    for call in calls:
        call.run(blueprint=blueprint)


def race_offline_searches(traffic: Traffic, keys: list[dict[str, Any]]) -> None:
    """Both winners run the same five calls of the key. The offline search has the middle one."""
    hot = {key["key"]: key for key in keys[:HOT_KEYS]}
    calls: dict[str, list[Call]] = defaultdict(list)
    for seed in range(100_000):
        if all(len(calls[key]) == 5 for key in hot):
            break
        call = traffic.call(seed)
        if (key := call.key()) in hot and len(calls[key]) < 5:
            calls[key].append(call)
    print("seconds  source     time over that of an offline search's winner")
    ratios = []
    for key, live in hot.items():
        middle = sorted(calls[key], key=seconds_of)[len(calls[key]) // 2]
        offline = jitattn.tune(*middle.inputs, **middle.options)["blueprint"]
        winners = {
            text: partial(run_all, calls[key], text) for text in (live["blueprint"], offline)
        }
        for winner in winners.values():
            winner()
        samples = interleave(dict(winners), rounds=41)
        ratios.append(ratio(samples[live["blueprint"]], samples[offline]))
        print(f"{live['seconds']:7.1f}  {live['source']:10} {ratios[-1]:.3f}  {key}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


def show_fork_and_interrupt() -> None:
    x = np.ones((1, 8, 2048, 96), np.float32)
    forks: list[float] = []
    sent: list[float] = []

    def disturb(after: float) -> None:
        while time.perf_counter() < after:
            time.sleep(0.1)
            start = time.perf_counter()
            if (child := os.fork()) == 0:
                os._exit(0)
            forks.append(time.perf_counter() - start)
            os.waitpid(child, 0)
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupts = []
    for seconds in np.linspace(0.2, 3, 8):
        thread = threading.Thread(target=disturb, args=(time.perf_counter() + seconds,))
        thread.start()
        try:
            jitattn.tune(x, x, x, exhaustive=True)
        except KeyboardInterrupt:
            interrupts.append(time.perf_counter() - sent[-1])
        thread.join()
    print(
        f"During a search, the slowest of {len(forks)} forks took {max(forks) * 1e3:.0f} ms, and "
        f"the slowest of {len(interrupts)} Ctrl-Cs {max(interrupts) * 1e3:.0f} ms."
    )


def soak(minutes: float) -> None:
    traffic = Traffic()
    print(f"The service's own tensors take {traffic.bytes / 2**20:.0f} MiB.")
    seconds = serve(traffic, minutes)
    stats = jitattn.stats()
    keys = stats["keys"]
    print(
        f"Tuning took {stats['tune_seconds']:.1f} s beside {sum(k['seconds'] for k in keys):.0f} s "
        f"of kernels. Keys by source: {dict(Counter(key['source'] for key in keys))}"
    )
    show_lateness(traffic, seconds)
    race_offline_searches(traffic, keys)
    show_fork_and_interrupt()


def main(options: argparse.Namespace) -> None:
    environment = {name: text for name, text in os.environ.items() if "JITATTN" not in name}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-Wignore", "-m", "benchmarks.soak", str(options.minutes)]
        subprocess.run(command, env=environment | {"XDG_CACHE_HOME": folder}, check=True)


if __name__ == "__main__":
    soak(float(sys.argv[1]))
