"""Runs each job in a process group of its own, so that a fault or a hang costs only that job.

A job's process is a fork of this one, which has imported PyTorch but never opens the GPU.
"""

import contextlib
import ctypes
import json
import math
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from gpu_kit.results import Record, Results

PR_SET_PDEATHSIG = 1
# A process that is stuck in the driver outlives even SIGKILL for a while.
SECONDS_TO_DIE = 10
LAST_LINES = 8
# By the words of CUDA, of ROCm and of PyTorch.
FAULTS = {
    "out-of-bounds access": (
        "ILLEGAL_ADDRESS",
        "IllegalAddress",
        "illegal memory access",
        "Memory access fault",
        "APERTURE_VIOLATION",
    ),
    "misaligned access": ("MISALIGNED_ADDRESS", "misaligned address"),
    "deadlock": ("LAUNCH_TIMEOUT", "LaunchTimeOut", "launch timed out"),
    "trap or illegal instruction": (
        *("LAUNCH_FAILED", "LaunchFailure", "unspecified launch failure"),
        *("ILLEGAL_INSTRUCTION", "illegal instruction"),
    ),
    "out of memory": ("OUT_OF_MEMORY", "OutOfMemory", "out of memory"),
}


def fault_named_by(message: str) -> str:
    kinds = (kind for kind, signs in FAULTS.items() if any(sign in message for sign in signs))
    return next(kinds, "error")


class Reporter:
    """A job's line to the supervisor. A subject is one thing that it tries, such as a kernel."""

    def __init__(self, descriptor: int, settled: set[str]) -> None:
        self._pipe = os.fdopen(descriptor, "w", buffering=1)
        # These have a result from an earlier process of this job, and must be left out.
        self.settled = settled

    def send(self, **message: Any) -> None:
        self._pipe.write(json.dumps(message) + "\n")

    def begin(self, subject: str, doing: str, seconds: float = math.inf) -> None:
        """Until the next call, a fault is the subject's, and so is a wait beyond `seconds`."""
        self.send(step={"subject": subject, "doing": doing, "seconds": seconds})

    def record(self, subject: str, status: str, **details: Any) -> None:
        self.send(record={"subject": subject, "status": status, **details})


@dataclass(frozen=True)
class Job:
    problem: str
    work: Callable[[Reporter], None]


def _be_child(job: Job, pipe: int, settled: set[str], log: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        reporter = Reporter(pipe, settled)
        try:
            job.work(reporter)
            ending: dict[str, Any] = {"done": True}
        except Exception as error:
            traceback.print_exc()
            ending = {"error": f"{type(error).__name__}: {error}"}
        sys.stdout.flush()
        reporter.send(**ending)
    finally:
        # Destructors would talk to a GPU that may be dead.
        os._exit(1)


def _end(pid: int) -> str:
    """Kills the child's group, and says how the child ended."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    deadline = time.monotonic() + SECONDS_TO_DIE
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return signal.Signals(-code).name if code < 0 else f"exit status {code}"
        time.sleep(0.01)
    return "an unknown cause"


def _fault_in(log: Path, start: int) -> str | None:
    """ROCm prints a kernel's fault and aborts, where CUDA returns an error."""
    with log.open(errors="replace") as file:
        file.seek(start)
        lines = file.read().splitlines()[-LAST_LINES:]
    return next((line for line in reversed(lines) if fault_named_by(line) != "error"), None)


def _messages(pipe: int, end: float) -> Iterator[dict[str, Any]]:
    """Until the pipe closes. Raises TimeoutError at `end`, or when a step has used its time."""
    pending, began, allowed = b"", time.monotonic(), math.inf
    while True:
        left = min(end, began + allowed) - time.monotonic()
        if time.monotonic() >= end or not select.select([pipe], [], [], max(left, 0))[0]:
            raise TimeoutError(f"no answer in {time.monotonic() - began:.0f} s")
        if not (data := os.read(pipe, 1 << 16)):
            return
        *lines, pending = (pending + data).split(b"\n")
        for message in map(json.loads, lines):
            if "step" in message:
                began, allowed = time.monotonic(), message["step"]["seconds"]
            yield message


class Supervisor:
    def __init__(self, results: Results, stage: str, limit: float, deadline: float) -> None:
        """`limit` is the seconds that one job may take, and `deadline` ends them all."""
        self.results, self.stage, self.limit, self.deadline = results, stage, limit, deadline

    def run(self, job: Job) -> list[Record]:
        """After a subject's fault, the job starts again without that subject."""
        records: list[Record] = []

        def add(record: Record) -> None:
            records.append({"stage": self.stage, "problem": job.problem} | record)
            self.results.add(records[-1])

        end = min(time.monotonic() + self.limit, self.deadline)
        while time.monotonic() < end:
            settled = {each["subject"] for each in records}
            mishap = self._attempt(job, settled, end, add)
            if mishap:
                add(mishap)
            if not mishap or mishap["subject"] in {"", *settled}:
                break
        else:
            if not records:
                add({"subject": "", "status": "unfinished", "reason": "the time ran out before it"})
        self.results.close_job(records)
        return records

    def _attempt(
        self, job: Job, settled: set[str], end: float, add: Callable[[Record], None]
    ) -> Record | None:
        """The record of what stopped the job, if anything did."""
        readable, writable = os.pipe()
        with self.results.log.open("a") as log:
            print(f"== {self.stage} {job.problem}", file=log, flush=True)
            log_start = log.tell()
            sys.stdout.flush()
            if (pid := os.fork()) == 0:
                os.close(readable)
                _be_child(job, writable, settled, log.fileno())
        os.close(writable)
        # Whichever of the two runs first, the group exists before it is killed.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)

        step = {"subject": "", "doing": "starting"}
        status, fault, reason = "failed", "crash", ""
        try:
            for message in _messages(readable, end):
                if "step" in message:
                    step = message["step"]
                elif "record" in message:
                    add(message["record"])
                elif "error" in message:
                    fault, reason = fault_named_by(message["error"]), message["error"]
                    break
                else:
                    return None
        except TimeoutError as error:
            fault, reason = "hang", str(error)
            if time.monotonic() >= self.deadline:
                status, fault = "unfinished", "out of time"
            elif time.monotonic() >= end:
                fault, reason = "time limit", f"{reason}; a problem may take {self.limit:g} s"
        finally:
            os.close(readable)
            ending = _end(pid)
        if fault == "crash" and (last_words := _fault_in(self.results.log, log_start)):
            fault, reason = fault_named_by(last_words), last_words
        reason = f"while {step['doing']}: {reason or f'the process ended with {ending}'}"
        return {"subject": step["subject"], "status": status, "fault": fault, "reason": reason}
