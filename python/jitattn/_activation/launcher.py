"""`python -m jitattn.torch`, which runs a script or a module as `python` would, but activated."""

import atexit
import multiprocessing
import os
import runpy
import sys
from typing import Any, NoReturn

from jitattn._activation import counts, switch

_USAGE = """usage: python -m jitattn.torch [--routing] (SCRIPT | -m MODULE) [ARGS...]

Runs a Python program with PyTorch's attention sent to jitattn.

  --routing  at exit, print how many calls were taken, and why the others were not"""


class _Inherited:
    """Activates a spawned child, which unpickles a copy of its parent's process settings."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _activate_with_children, ()


def _activate_with_children() -> _Inherited:
    switch.activate()
    return _Inherited()


def _refuse(message: str) -> NoReturn:
    print(f"{_USAGE.splitlines()[0]}\nerror: {message}", file=sys.stderr)
    sys.exit(2)


def _report() -> None:
    routing = counts.routing()
    lines = [f"jitattn: calls taken: {routing['taken']}"]
    lines += [f"jitattn: calls left for {why}: {n}" for why, n in routing["left"].items()]
    print(*lines, sep="\n", file=sys.stderr)


def main() -> None:
    arguments = sys.argv[1:]
    if reports := arguments[:1] == ["--routing"]:
        del arguments[0]
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    if is_module := arguments[:1] == ["-m"]:
        del arguments[0]
    if not arguments:
        _refuse("name a module" if is_module else "name a script, or a module after -m")
    program = arguments[0]
    if program.startswith("-"):
        _refuse(f"unknown option {program}; Python's own options go before its -m")
    if not is_module and not os.path.exists(program):
        _refuse(f"there is no file {program}")

    process: Any = multiprocessing.current_process()
    process._config["jitattn"] = _activate_with_children()
    if reports:
        atexit.register(_report)
    sys.argv[:] = arguments
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    runpy.run_path(program, run_name="__main__")
