"""`python -m jitattn.torch`, which runs a script or a module as `python` would, but activated."""

import atexit
import builtins
import importlib
import multiprocessing
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any, NoReturn

from jitattn import _after_import
from jitattn._activation import counts

_USAGE = """usage: python -m jitattn.torch [--routing] (SCRIPT | -m MODULE) [ARGS...]

Runs a Python program with PyTorch's attention sent to jitattn.

  --routing  at exit, print how many calls were taken, and why the others were not"""


class _Inherited:
    """Activates a spawned child, which unpickles a copy of its parent's process settings."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _activate_with_children, ()


def _activate() -> None:
    importlib.import_module("jitattn._activation.switch").activate()


def _activate_with_children() -> _Inherited:
    # PyTorch reads variables as it loads, and the program may set them first.
    _after_import.run("torch", _activate)
    return _Inherited()


def _refuse(message: str) -> NoReturn:
    print(f"{_USAGE.splitlines()[0]}\nerror: {message}", file=sys.stderr)
    sys.exit(2)


def _report() -> None:
    routing = counts.routing()
    lines = [f"jitattn: calls taken: {routing['taken']}"]
    lines += [f"jitattn: calls left for {why}: {n}" for why, n in routing["left"].items()]
    print(*lines, sep="\n", file=sys.stderr)


def _run(program: str, is_module: bool) -> None:
    """runpy's public functions put the old __main__ back, which threads and atexit would see."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if is_module:
        run_module_as_main(program)
        return
    path = os.path.join(os.getcwd(), program)
    has_working_folder = not sys.flags.safe_path  # `python -m` has put it first.
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        sys.path[:has_working_folder] = [path]
        run_module_as_main("__main__", alter_argv=False)
        return
    if has_working_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader: Any
    if path.endswith(".pyc"):
        loader = SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
    else:
        loader = SourceFileLoader("__main__", path)
        code = loader.source_to_code(loader.get_data(path), path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(code, vars(module))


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
    _run(program, is_module)
