"""Each stage's jobs, and how long it may take."""

import functools
import math
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpu_kit import command_checks, device_checks, families, race
from gpu_kit.problems import Problem, parse
from gpu_kit.supervisor import Job, Reporter
from gpu_kit.targets import is_amd


def _selected(options: Namespace, usual: Callable[[], list[Problem]]) -> list[Problem]:
    """Problems that were spelled out keep their sizes on the simulator. Others shrink."""
    given = [*options.problem, *(kernel.problem for kernel in options.ptx)]
    built_in = families.named(options.family) if options.family or given else usual()
    if options.target:
        built_in = [families.suited_to(options.target, problem) for problem in built_in]
    if options.simulate:
        built_in = [problem.miniature() for problem in built_in]
    return list(dict.fromkeys([*given, *built_in]))


def _parsed(texts: list[str]) -> Callable[[], list[Problem]]:
    return lambda: [parse(text) for text in texts]


def _problems(usual: Callable[[], list[Problem]]) -> Callable[[Namespace], list[Problem]]:
    return lambda options: _selected(options, usual)


def _texts(usual: Callable[[], list[Problem]]) -> Callable[[Namespace], list[str]]:
    return lambda options: [problem.library_text() for problem in _selected(options, usual)]


def _conformance_texts(options: Namespace) -> list[str]:
    return _texts(list)(options) or command_checks.conformance_problems()


@dataclass(frozen=True)
class Stage:
    work: Callable[..., None]
    # Without these, `work` takes no problem.
    problems: Callable[[Namespace], Sequence[Any]] | None = None
    # The most that it takes on a GPU when other stages are waiting.
    seconds: float = math.inf
    # Whether a long wait at a barrier traps. That changes the kernels, so none of them is timed.
    traps: bool = False
    # What it uses that only NVIDIA has.
    needs: str = ""

    def jobs(self, options: Namespace) -> list[Job]:
        if self.needs and is_amd(options.target):
            summary = f"this stage uses {self.needs}, so it does not run on {options.target}"
            return [Job("", lambda reporter: reporter.record("", "declined", summary=summary))]
        if self.problems is None:
            return [Job("", functools.partial(self._run, (), options))]
        problems = [
            problem
            for problem in self.problems(options)
            if all(pattern.search(str(problem)) for pattern in options.match)
        ]
        index, count = options.shard
        return [
            Job(str(problem), functools.partial(self._run, (problem,), options))
            for problem in problems[index::count]
        ]

    def _run(self, problem: tuple[Any, ...], options: Namespace, reporter: Reporter) -> None:
        if self.traps and options.barrier_timeout:
            os.environ["JITATTN_BARRIER_TIMEOUT_MS"] = str(options.barrier_timeout)
        self.work(*problem, options, reporter)


MACHINE = Stage(device_checks.describe)
STAGES = {
    "smoke": Stage(race.smoke, _problems(_parsed(families.SMOKE)), seconds=60, traps=True),
    "forms": Stage(device_checks.forms, seconds=60, needs="PTX"),
    "conformance": Stage(command_checks.conformance, _conformance_texts, seconds=120, traps=True),
    "peaks": Stage(device_checks.peaks, seconds=30),
    "race": Stage(race.race, _problems(families.usual_race)),
    "candidates": Stage(race.candidates, _problems(families.every_family)),
    "sanitize": Stage(
        command_checks.sanitize, _texts(_parsed(families.SANITIZED)), needs="compute-sanitizer"
    ),
    "profile": Stage(command_checks.profile, _texts(_parsed(families.FEW)), needs="ncu"),
    "ptx": Stage(race.write_ptx, _problems(_parsed(families.FEW[:1])), needs="PTX"),
}
