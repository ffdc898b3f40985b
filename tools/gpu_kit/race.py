"""The jobs that call jitattn on PyTorch's tensors: smoke test, race, candidates and PTX."""

import contextlib
import functools
import itertools
import os
import re
import subprocess
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpu_kit import cudnn_graphs, peers, variants
from gpu_kit.cases import AttentionCase, Case, case_of
from gpu_kit.contest import FIRST_CALL, Contender, Contest
from gpu_kit.machine import open_machine
from gpu_kit.problems import Problem
from gpu_kit.results import OURS
from gpu_kit.supervisor import Reporter
from gpu_kit.targets import is_amd

import jitattn

TUNING = "tuning"
COMPILING = "compiling"


def _set_up(problem: Problem, options: Namespace, reporter: Reporter) -> Case:
    reporter.begin("", "making the tensors")
    return case_of(problem, open_machine(options.simulate))


def _forced(case: Case, blueprint: str, **details: Any) -> Contender:
    call = functools.partial(case.call, blueprint)
    details["blueprint"] = blueprint
    return Contender(blueprint, lambda: call, has_host_cost=False, details=details)


def _chosen(case: Case, options: Namespace) -> list[str]:
    """For each --blueprint, the candidate with the best estimate."""
    candidates = case.ask(jitattn.blueprints)
    return list(dict.fromkeys(variants.matching(x, candidates)[0] for x in options.blueprint))


def _tune(case: Case, options: Namespace, reporter: Reporter) -> None:
    if not options.tune or TUNING in reporter.settled:
        return
    reporter.begin(TUNING, "tuning", options.tune + FIRST_CALL * options.hang)
    report = case.ask(jitattn.tune, budget=options.tune)
    rejected = [each for each in report["candidates"] if each["verdict"] in ("wrong", "failed")]
    if rejected:
        reason = "; ".join(f"{each['blueprint']}: {each.get('reason')}" for each in rejected)
        reporter.record(TUNING, "failed", fault="rejected kernels", reason=reason, report=report)
    else:
        reporter.record(TUNING, "passed", report=report)


def _as_called(case: Case) -> Contender:
    """The kernel that a program gets."""
    details: dict[str, Any] = {}

    def prepare() -> Any:
        chosen = case.ask(jitattn.explain)["blueprint"]
        case.call()
        report = case.ask(jitattn.explain)
        if report["blueprint"] != chosen:
            raise RuntimeError(f"its first call gave up {chosen}; the log says why")
        details.update(blueprint=report["blueprint"], source=report["source"])
        return case.call

    return Contender(OURS, prepare, details=details)


def _edited(case: Case, kernel: variants.EditedKernel) -> Contender:
    call = functools.partial(case.call, kernel.blueprint)
    details = {"blueprint": kernel.blueprint}
    return Contender(
        kernel.name, lambda: call, ptx=kernel.ptx, has_host_cost=False, details=details
    )


def smoke(problem: Problem, options: Namespace, reporter: Reporter) -> None:
    case = _set_up(problem, options, reporter)
    blueprints = _chosen(case, options) or variants.first_of_each_routine(
        case.ask(jitattn.blueprints)
    )
    contest = Contest(case, reporter, options.hang, options.repeats)
    # One at a time, so that each has its result even if the stage's time ends before the next.
    for blueprint in blueprints:
        contest.run([_forced(case, blueprint)], timed=False)


def race(problem: Problem, options: Namespace, reporter: Reporter) -> None:
    case = _set_up(problem, options, reporter)
    rivals = peers.contenders(case, options.peers)
    if "cudnn" in options.peers and not is_amd(options.target):
        rivals += cudnn_graphs.contenders(case)
    if "triton" in options.peers:
        from gpu_kit import triton_peer

        rivals += triton_peer.contenders(case)
    edited = [kernel for kernel in options.ptx if kernel.problem == problem]
    # Each edited kernel races the one that it came from.
    blueprints = dict.fromkeys([*_chosen(case, options), *(each.blueprint for each in edited)])
    ours = [*(_forced(case, x) for x in blueprints), *(_edited(case, x) for x in edited)]
    if not ours:
        _tune(case, options, reporter)
        ours = [_as_called(case)]
    contest = Contest(case, reporter, options.hang, options.repeats)
    passed = contest.run(ours + rivals, timed=True)
    first = next((each for each in passed if not each.contender.is_peer), None)
    if first and isinstance(case, AttentionCase) and case.problem.out:
        reporter.begin("", f"writing {case.problem.out}")
        contest.replay(first.graph, first.outputs)
        case.save(first.outputs)


def _compile_together(
    case: Case, blueprints: list[str], options: Namespace, reporter: Reporter
) -> None:
    """If a kernel's first call faults here, the job starts again and takes them one by one."""

    def call(blueprint: str) -> None:
        with contextlib.suppress(jitattn.Error):  # Its own turn will report it.
            case.call(blueprint)

    threads = len(os.sched_getaffinity(0))
    seconds = FIRST_CALL * options.hang + 2 * len(blueprints) / threads
    reporter.begin(COMPILING, "compiling and calling every candidate", seconds)
    case.machine.wait()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(call, blueprints))
    case.machine.wait()


def candidates(problem: Problem, options: Namespace, reporter: Reporter) -> None:
    case = _set_up(problem, options, reporter)
    report = case.ask(jitattn.explain)
    assessed = {each["blueprint"]: each for each in report["candidates"]}
    chosen = [text for x in options.blueprint for text in variants.matching(x, list(assessed))]
    blueprints = list(dict.fromkeys(chosen or assessed))
    if COMPILING not in reporter.settled:
        _compile_together(case, blueprints, options, reporter)
        reporter.record(COMPILING, "passed", report=report)
    model = ("estimate_seconds", "bound_seconds")
    contenders = [
        _forced(case, text, **{key: assessed[text][key] for key in model if text in assessed})
        for text in blueprints
    ]
    Contest(case, reporter, options.hang, options.repeats).run(contenders, timed=True)


def write_ptx(problem: Problem, options: Namespace, reporter: Reporter) -> None:
    case = _set_up(problem, options, reporter)
    report = case.ask(jitattn.explain)
    for blueprint in _chosen(case, options) or [report["blueprint"]]:
        reporter.begin(blueprint, "compiling it")
        command = ["jitattn", "dump", "--problem", report["problem"], "--target", report["target"]]
        ptx = subprocess.check_output([*command, "--blueprint", blueprint], text=True)
        entry = re.findall(r"\.entry\s+(\w+)", ptx)[0]
        paths = (options.out / f"{entry}-{number}.ptx" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        path.write_text(variants.HEADER.format(problem, blueprint) + ptx)
        reporter.record(
            blueprint, "passed", file=str(path), summary=f"{path}: {problem} {blueprint}"
        )
