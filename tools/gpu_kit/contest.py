"""Checks several kernels for one problem, and times those that are right against each other."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpu_kit import accuracy
from gpu_kit.cases import Case
from gpu_kit.graphs import Graph
from gpu_kit.machine import Call
from gpu_kit.supervisor import Reporter
from torch import Tensor

# A first call compiles too, so it may take this many times as long as a launch before it is a hang.
FIRST_CALL = 3
HOST_SAMPLES = 9
USUAL_REPEATS = 20
SECONDS_FOR_REPEATS = 0.3


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[], Call]  # May compile and launch, and raises if it cannot do the problem.
    is_peer: bool = False
    ptx: str | None = None  # Takes the place of the call's kernel.
    has_host_cost: bool = True  # Whether the call is the one that a program would make.
    gain: float = 1  # Its outputs are this many times the result.
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Finisher:
    """A contender whose first result was right."""

    contender: Contender
    call: Call
    graph: Graph
    outputs: list[Tensor]
    row_error: float
    first: list[Tensor]  # A copy of it, unless it is a peer's.


class Contest:
    def __init__(
        self, case: Case, reporter: Reporter, hang_seconds: float, repeats: int | None
    ) -> None:
        self.case, self.machine, self.reporter = case, case.machine, reporter
        self.hang_seconds, self.repeats = hang_seconds, repeats
        reporter.begin("", "computing the reference")
        self.expected = case.expected()
        self.machine.wait()

    def run(self, contenders: list[Contender], timed: bool) -> list[Finisher]:
        entered = [each for each in contenders if each.name not in self.reporter.settled]
        finishers = [finisher for each in entered if (finisher := self._qualify(each))]
        figures = self._time(finishers) if timed and finishers else {}
        passed = []
        for finisher in finishers:
            contender = finisher.contender
            if contender.is_peer or self._repeats_itself(finisher):
                details = contender.details | figures.get(contender.name, {})
                self.reporter.record(
                    contender.name, "passed", row_error=finisher.row_error, **details
                )
                passed.append(finisher)
        return passed

    def _fail(self, contender: Contender, fault: str, reason: str) -> None:
        status = "declined" if contender.is_peer and fault == "refused" else "failed"
        self.reporter.record(
            contender.name, status, fault=fault, reason=reason, **contender.details
        )

    def _refused(self, contender: Contender, error: Exception) -> None:
        try:
            self.machine.wait()
        except Exception:
            raise error from None  # It was a kernel's fault, and the GPU is lost to this process.
        self._fail(contender, "refused", f"{type(error).__name__}: {error}")

    def replay(self, graph: Graph, outputs: list[Tensor]) -> None:
        """What the replay does not write is NaN afterwards."""
        for output in outputs:
            output.fill_(math.nan)
        graph.replay()
        self.machine.wait()

    def _qualify(self, contender: Contender) -> Finisher | None:
        name = contender.name
        # A peer's first call may have to bring a gigabyte of libraries off the disk.
        patience = math.inf if contender.is_peer else FIRST_CALL * self.hang_seconds
        self.reporter.begin(name, "compiling it and calling it once", patience)
        try:
            call = contender.prepare()
            call()
        except Exception as error:
            self._refused(contender, error)
            return None
        self.machine.wait()
        graph, outputs = self.machine.capture(call)
        try:
            if contender.ptx is not None:
                graph.swap_in(contender.ptx)
        except Exception as error:
            self._refused(contender, error)
            return None

        self.reporter.begin(name, "replaying it", self.hang_seconds)
        self.replay(graph, outputs)
        self.reporter.begin(name, "comparing its result")
        results = outputs if contender.gain == 1 else [x.float() / contender.gain for x in outputs]
        comparison = accuracy.compare(results, self.expected, self.case.problem.dtype)
        if count := self.case.stray_bytes():
            self._fail(
                contender, "out-of-bounds store", f"it changed {count} bytes beside its output"
            )
        elif comparison.why_wrong:
            self._fail(contender, "wrong rows", comparison.why_wrong)
        else:
            first = [] if contender.is_peer else [output.clone() for output in outputs]
            return Finisher(contender, call, graph, outputs, comparison.row_error, first)
        return None

    def _repeats_itself(self, finisher: Finisher) -> bool:
        """Our kernels are deterministic by default, so bits that change are a race."""
        enough = time.monotonic() + (SECONDS_FOR_REPEATS if self.repeats is None else math.inf)
        for repeat in range(USUAL_REPEATS if self.repeats is None else self.repeats):
            if repeat > 0 and time.monotonic() > enough:
                break
            self.reporter.begin(finisher.contender.name, "repeating it", self.hang_seconds)
            self.replay(finisher.graph, finisher.outputs)
            if not accuracy.same_bits(finisher.outputs, finisher.first):
                now = accuracy.compare(finisher.outputs, self.expected, self.case.problem.dtype)
                reason = f"repeat {repeat + 1} gave other bits than the first launch"
                self._fail(
                    finisher.contender,
                    "unequal bits",
                    f"{reason}; {now.why_wrong or 'both are accurate'}",
                )
                return False
        return True

    def _host_seconds(self, call: Call) -> float:
        """The time for which an ordinary call, outside any graph, holds up its thread."""
        samples = []
        for _ in range(HOST_SAMPLES if self.machine.measures else 1):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
        self.machine.wait()
        return statistics.median(samples)

    def _time(self, finishers: list[Finisher]) -> dict[str, dict[str, Any]]:
        def announce(name: str) -> None:
            self.reporter.begin(name, "timing it", self.hang_seconds)

        timings = self.machine.time(
            {each.contender.name: each.graph for each in finishers}, announce
        )
        figures = {}
        for each in finishers:
            name = each.contender.name
            measured = dataclasses.asdict(timings[name])
            if each.contender.has_host_cost:
                announce(name)
                measured["host_seconds"] = self._host_seconds(each.call)
            figures[name] = {"flops": self.case.flops, "bytes": self.case.bytes}
            figures[name] |= measured if self.machine.measures else {"samples": measured["samples"]}
        return figures
