import statistics
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

TURN_SECONDS = 0.01
# Longer than the contenders' idle threads are told to spin.
REST_SECONDS = 0.004
MOST_RESTS = 50


def another_thread_runs() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def rest() -> None:
    """Waits for the last contender's threads to stop spinning."""
    for _ in range(MOST_RESTS):
        time.sleep(REST_SECONDS)
        if not another_thread_runs():
            return


def turn(call: Callable[[], object]) -> float:
    """Seconds a call. Short calls repeat; the first, which wakes threads, is not counted."""
    rest()
    calls = 1
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        elapsed = time.perf_counter() - start
        if elapsed >= TURN_SECONDS:
            return elapsed / calls
        calls = int(calls * 1.2 * TURN_SECONDS / elapsed) + 1


def interleave(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each call's turns, taken in alternating order so that drift falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for _ in range(rounds):
        for name in order:
            samples[name].append(turn(calls[name]))
        order.reverse()
    return samples


def ratio(slower: list[float], faster: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(slower, faster, strict=True))
