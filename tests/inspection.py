import ctypes
import functools
import json
import os
import subprocess

SIMULATOR = ctypes.CDLL(os.environ["JITATTN_SIM_LIBRARY"])
SIMULATOR.jitattn_sim_last_counters.restype = ctypes.c_char_p
HEAD_DIMS = [64, 96, 128, 256]


def command(*arguments, **variables):
    environment = os.environ | {"JITATTN_SIMULATE": "", **variables}
    result = subprocess.run(
        ["jitattn", *arguments], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


def large(d, causal, dtype="bf16"):
    return f"--problem=b=4,h=16,sq=4096,d={d},dtype={dtype},causal={causal}"


def resources(target, problem, blueprint=None):
    arguments = [problem, "--target", target, *([f"--blueprint={blueprint}"] if blueprint else [])]
    return json.loads(command("dump", *arguments, "--stage=resources", "--json"))


def explain(target, problem):
    return json.loads(command("explain", problem, "--target", target, "--json"))


@functools.cache
def _suite_candidates(target):
    problems = json.loads(command("check", "--suite=all", "--list", "--json"))
    return {each: explain(target, f"--problem={each}")["candidates"] for each in problems}


def suite_kernels(target, most=1):
    """A problem and a blueprint for each distinct kernel among the suites' first candidates."""
    sizes = {"b", "h", "hkv", "sq", "sk", "m", "n", "k"}  # These are launch arguments.
    kernels = {}
    for problem, candidates in _suite_candidates(target).items():
        fields = [field for field in problem.split(",") if field.split("=")[0] not in sizes]
        for each in candidates[:most]:
            kernels[each["blueprint"], *fields] = problem, each["blueprint"]
    return list(kernels.values())


def last_counters():
    return json.loads(SIMULATOR.jitattn_sim_last_counters())
