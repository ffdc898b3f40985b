"""Checks, times and tunes jitattn's kernels on a GPU. `run exec COMMAND` runs any command."""

import argparse
import contextlib
import ctypes
import importlib
import math
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gpu_kit import families, problems, tensor_files, variants
from gpu_kit.hip_driver import share_runtime_with_commands
from gpu_kit.results import PEERS, Results
from gpu_kit.supervisor import Supervisor
from gpu_kit.targets import is_amd

USUAL_STAGES = ["smoke", "forms", "conformance", "peaks", "race"]
OTHER_STAGES = ["candidates", "sanitize", "profile", "ptx"]
# They run `jitattn check`, which makes its own tensors.
COMMAND_STAGES = ["conformance", "sanitize", "profile"]


def _explained(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse would replace the error's own words."""

    def convert(text: str) -> Any:
        try:
            return read(text)
        except (ValueError, OSError, re.error) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)/(\d+)", text)) or int(found[1]) >= int(found[2]):
        raise ValueError(f"'{text}' is not I/N with I from 0 to N - 1")
    return int(found[1]), int(found[2])


def _peers(text: str) -> list[str]:
    names = [] if text == "none" else text.split(",")
    if not set(names) <= set(PEERS):
        raise ValueError(f"use none, or some of {','.join(PEERS)}")
    return names


def _blueprint(text: str) -> str:
    problems.fields_of(text)
    return text


def _amount(text: str) -> float:
    if not 0 <= (amount := float(text)) < math.inf:
        raise ValueError(f"{text} is not a number from 0 up")
    return amount


def _folder(text: str) -> Path:
    if Path(text).exists() and not Path(text).is_dir():
        raise ValueError(f"{text} is not a folder")
    return Path(text)


def _check_files(options: argparse.Namespace) -> None:
    given = dict.fromkeys([*options.problem, *(kernel.problem for kernel in options.ptx)])
    attentions = [each for each in given if isinstance(each, problems.Attention)]
    inputs = [each.inputs for each in attentions if each.inputs]
    outputs = [each.out for each in attentions if each.out]
    for stage in options.stages:
        if stage in COMMAND_STAGES and (inputs or outputs):
            raise ValueError(f"the {stage} stage cannot read inputs or write out; give it sizes")
    if outputs and "race" not in options.stages:
        raise ValueError(f"only the race stage writes out={outputs[0]}; add it, or drop out")
    tensor_files.check_outputs(outputs, inputs, options.out)


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)

    def add(flag: str, read: Callable[[str], Any], default: Any, metavar: str, text: str) -> None:
        action = "append" if default == [] else "store"
        suffix = " (default: %(default)s)" if default else ""
        parser.add_argument(
            flag,
            type=_explained(read),
            default=default,
            metavar=metavar,
            action=action,
            help=text + suffix,
        )

    stages = USUAL_STAGES + OTHER_STAGES
    usage = f"{', '.join(USUAL_STAGES)}, which run by default; {', '.join(OTHER_STAGES)}"
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=usage)
    add(
        "--problem",
        problems.parse,
        [],
        "SPEC",
        "run this problem; may be repeated, as may the next four",
    )
    add("--family", str, [], "NAME", f"run these problems: {', '.join(families.names())}")
    add("--match", re.compile, [], "REGEX", "keep only the problems whose text has this")
    add("--blueprint", _blueprint, [], "FIELDS", "run the best candidate with these fields")
    add("--ptx", variants.read_kernel, [], "FILE", "race this edited output of the ptx stage")
    add("--shard", _shard, "0/1", "I/N", "keep every Nth problem, from the Ith")
    add("--peers", _peers, ",".join(PEERS), "LIST", "whom to race, or none")
    add("--out", _folder, "results", "FOLDER", "where the results go")
    add("--seconds", _amount, 540, "S", "the time for the whole run")
    add("--limit", _amount, 120, "S", "the time for one problem")
    add("--hang", _amount, 8, "S", "a launch that takes longer is a hang")
    add("--tune", _amount, 8, "S", "the time for tuning one problem")
    add("--repeats", int, None, "N", "launches that must give the same bits (default: up to 20)")
    add("--barrier-timeout", int, 2000, "MS", "in untimed stages, a longer wait traps; 0 for none")
    add("--simulate", str, None, "TARGET", "test the kit itself, with no GPU")
    parser.set_defaults(target="")  # Until the GPU has been opened.

    options, others = parser.parse_known_intermixed_args(arguments)
    # The `run` script has taken every right use of it.
    if "exec" in options.stages:
        parser.error("exec takes a command, and only --out and --simulate may come before it")
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    for given, known in (options.stages, stages), (options.family, families.names()):
        if unknown := set(given) - set(known):
            parser.error(f"there is no '{min(unknown)}'; use {', '.join(known)}")
    if not options.stages:
        chose = options.problem or options.family or options.ptx
        options.stages = ["race"] if chose else USUAL_STAGES
    try:
        _check_files(options)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if options.simulate and options.repeats is None:
        options.repeats = 1
    if options.simulate:  # It is slow, and finds deadlocks itself.
        options.hang = options.limit
        # PyTorch's own kernels cannot run there.
        options.peers = [name for name in options.peers if name == "triton"]
    return options


@contextlib.contextmanager
def _gpu_kept_open() -> Iterator[None]:
    """Unless persistence mode is on, the driver starts afresh whenever no process has it open."""
    readable, writable = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(writable)
            ctypes.CDLL("libcuda.so.1").cuInit(0)
            os.read(readable, 1)
        finally:
            os._exit(0)
    os.close(readable)
    try:
        yield
    finally:
        os.close(writable)
        os.kill(pid, signal.SIGKILL)


def run(options: argparse.Namespace, deadline: float) -> bool:
    os.environ["JITATTN_SIMULATE"] = options.simulate or ""
    os.environ["JITATTN_TUNE"] = "off"
    # PyTorch then counts GPUs without starting CUDA, which would not survive a fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    from gpu_kit.stages import MACHINE, STAGES

    share_runtime_with_commands()

    if "race" in options.stages and "triton" in options.peers:
        try:
            importlib.import_module("gpu_kit.triton_peer")
        except ImportError as error:
            print(f"Triton is left out: {error}")
            options.peers.remove("triton")

    results = Results(options.out)
    supervisor = Supervisor(results, "machine", options.limit, deadline)
    (machine,) = supervisor.run(*MACHINE.jobs(options))
    if machine["status"] != "passed":
        return results.close()
    options.target = machine["target"]
    if options.ptx and is_amd(options.target):
        results.say(f"--ptx needs an NVIDIA GPU, and this is {options.target}")
        return False
    for name in options.stages:
        stage, end = STAGES[name], deadline
        if name != options.stages[-1] and not options.simulate:
            end = min(end, time.monotonic() + stage.seconds)
        supervisor = Supervisor(results, name, options.limit, end)
        for job in stage.jobs(options):
            supervisor.run(job)
        results.close_stage(name)
    return results.close()


def main(arguments: list[str] | None = None) -> int:
    start = time.monotonic()
    options = parse_options(arguments)
    # As an exception, so that the running job is killed on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with contextlib.nullcontext() if options.simulate else _gpu_kept_open():
        return 0 if run(options, start + options.seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
