"""Stand-ins, JITATTN_COMPILE, what an operator can ask, and how background work ends."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

HELPERS = """
import signal, threading, time

def sources():
    keys = sorted(jitattn.stats()["keys"], key=lambda key: len(key["problem"]), reverse=True)
    return [key["source"] for key in keys]

def drain():
    while jitattn.stats()["background_jobs"]:
        time.sleep(0.005)

def start_a_background_compile():
    attend(length=200)
    attend(length=1)
    assert sources() == ["predicted", "stand_in"]

def start_a_live_search():
    inputs = attend(32, 200)
    while not jitattn.stats()["trials"]:
        jitattn.attention(*inputs)
    return inputs

def search_for_long():
    x = np.ones((1, 4, 1024, 40), np.float32)
    jitattn.tune(x, x, x, exhaustive=True)
    os._exit(3)

def await_trials(count):
    while jitattn.stats()["trials"] < count:
        time.sleep(0.005)

def in_a_child(action):
    if (child := os.fork()) == 0:
        action()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def service(processes):
    def run(code, **variables):
        defaults = {"JITATTN_COMPILE": "auto", "PYTHONWARNINGS": "ignore"}
        return processes.run(HELPERS + code, **defaults | variables)

    return run


@pytest.mark.parametrize("target", ["", "sm_80"])
def test_a_stand_in_is_right_and_is_replaced(service, target):
    code = """
start_a_background_compile()
report = jitattn.explain(*np.ones((3, 1, 4, 1, 16), np.float32))
assert report["stand_in"] not in (None, report["blueprint"])
drain()
assert jitattn.explain(*attend(length=1))["stand_in"] is None
assert sources() == ["predicted", "predicted"]
"""
    result = service(code, JITATTN_SIMULATE=target)
    assert (result["compiles"], result["warnings"]) == (2, [])


def test_pytorch_calls_take_stand_ins(service):
    code = """
import torch, jitattn.torch
for length in (200, 1):
    jitattn.torch.attention(*torch.ones(3, 1, 4, length, 16))
assert sources() == ["predicted", "stand_in"]
"""
    service(code)


@pytest.mark.parametrize("variables", [{"JITATTN_TUNE": "fixed"}, {"JITATTN_COMPILE": "wait"}])
def test_reproducible_modes_take_no_stand_in(service, variables):
    service("attend(length=200); attend(length=1); assert 'stand_in' not in sources()", **variables)


def test_a_short_program_warms_the_cache_and_the_next_needs_no_stand_in(service):
    service("start_a_background_compile()")
    code = "attend(length=200); attend(length=1); assert 'stand_in' not in sources()"
    assert service(code)["compiles"] == 0


def test_a_new_key_does_not_wait_for_a_locked_cache(service):
    code = """
import sqlite3
attend(length=200)
other = sqlite3.connect(os.environ["JITATTN_CACHE"])
other.execute("BEGIN EXCLUSIVE")
attend(length=1)
other.rollback()
drain()
"""
    result = service(code, JITATTN_LOG="info")
    assert any(line.endswith("since the cache is busy") for line in result["warnings"])
    assert result["failed_stores"] == 0


@pytest.mark.parametrize(("target", "mode"), [("", "auto"), ("", "fixed"), ("sm_80", "auto")])
def test_never_refuses_a_miss_with_the_command_that_warms_it(service, processes, target, mode):
    code = """
x = np.ones((1, 2, 9, 8), np.float32)
try:
    jitattn.attention(x, x, x, score_mod="score * t[kv]", tables={"t": x[0, 0, :, 0]})
except jitattn.Error as error:
    print(error, file=sys.stderr)
"""
    variables = {"JITATTN_COMPILE": "never", "JITATTN_SIMULATE": target, "JITATTN_TUNE": mode}
    variables["JITATTN_CPU_ISA"] = "baseline"
    (error,) = service(code, **variables)["warnings"]
    assert f"the cache {processes.cache} does not exist" in error
    shell = os.environ | {"JITATTN_CACHE": str(processes.cache), "JITATTN_COMPILE": "never"}
    subprocess.run(error.partition("run: ")[2], shell=True, env=shell, check=True)
    warm = service(code, **variables)
    assert (warm["compiles"], warm["warnings"]) == (0, [])


def test_never_serves_from_a_cache_that_was_warmed_with_other_threads(service, processes):
    warm = ["jitattn", "tune", "--problem=sq=256,sk=512,d=16", f"--cache={processes.cache}"]
    subprocess.run(warm, env=os.environ | {"JITATTN_THREADS": "1"}, check=True)
    code = """
k = np.ones((1, 1, 512, 16), np.float32)
jitattn.attention(k[:, :, :256], k, k)
"""
    served = service(code, JITATTN_COMPILE="never", JITATTN_THREADS="16")
    assert (served["compiles"], served["warnings"]) == (0, [])


def test_never_refuses_a_miss_even_if_a_stand_in_is_loaded(service):
    service("attend(length=200)")
    code = """
attend(length=200)
try:
    attend(length=1)
except jitattn.Error as error:
    print(error, file=sys.stderr)
"""
    (error,) = service(code, JITATTN_COMPILE="never")["warnings"]
    assert "only with the blueprints of other sizes" in error


def test_explain_says_where_the_code_is_and_why_it_is_missing(service, processes):
    def where(d=16, first="", **variables):
        code = f"""{first}
report = jitattn.explain(*np.ones((3, 1, 4, 100, {d}), np.float32))
print(report["code"], report["code_reason"], file=sys.stderr)
"""
        return service(code, **variables)["warnings"][-1]

    def change(statement):
        with closing(sqlite3.connect(processes.cache)) as database, database:
            database.execute(statement)

    assert where(JITATTN_CACHE="off") == "missing the cache is off"
    assert where(first="attend()") == "loaded None"
    assert where() == "cached None"
    assert "no kernel with these dtypes, head dims" in where(d=17)
    change("UPDATE kernels SET checksum = ''")
    assert "fails its checksum" in where()
    change("UPDATE kernels SET architecture = 'another'")
    assert "has no code for" in where()
    change("UPDATE kernels SET compiler = 'older'")
    assert "another release" in where()
    processes.cache.chmod(0o666)
    assert "not trusted" in where()


def test_stats_count_each_keys_calls(service):
    keys = service("attend(8); attend(); attend(length=99)")["keys"]
    assert sorted((key["calls"], key["problem"]) for key in keys) == [
        (1, "b=1,h=4,hkv=4,sq=100,sk=100,d=8,dv=8,dtype=f32"),
        (2, "b=1,h=4,hkv=4,sq=100,sk=100,d=16,dv=16,dtype=f32"),
    ]
    assert all(key["seconds"] > 0 for key in keys)
    (key,) = service("attend(4, 8)", JITATTN_SIMULATE="sm_80")["keys"]
    assert (key["calls"], key["seconds"]) == (1, None)


def test_each_search_logs_its_outcome(service):
    code = "jitattn.tune(*attend()); jitattn.tune(*attend(8), budget=1e-3)"
    lines = [each for each in service(code, JITATTN_LOG="info")["warnings"] if "searched" in each]
    assert len(lines) == 2
    assert re.search(r"searched b=1,\S*d=16\S*: routine=\S* won", lines[0])
    assert re.search(r"searched b=1,\S*d=8\S*: it keeps routine=.* dropped_budget", lines[1])


def test_a_child_finishes_the_compile_that_its_parent_began(service):
    code = """
def finish():
    drain()
    attend(length=1)
    assert sources() == ["predicted", "predicted"]

start_a_background_compile()
in_a_child(finish)
finish()
"""
    service(code, JITATTN_CACHE="off")


def test_fork_ctrl_c_and_exit_during_a_live_search(service):
    code = """
def search_on(trials):
    while jitattn.stats()["trials"] < trials:
        jitattn.attention(*inputs)
    attend(32, 200)

inputs = start_a_live_search()
threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    search_on(1000)
except KeyboardInterrupt:
    in_a_child(lambda: search_on(2))
    attend(32, 200)
"""
    assert service(code, JITATTN_TUNE="auto", JITATTN_CACHE="off")["searches"] == 0


def test_fork_does_not_wait_for_a_search_and_the_child_can_tune(service):
    code = """
threading.Thread(target=search_for_long, daemon=True).start()
await_trials(1)
if (child := os.fork()) == 0:
    os._exit(0 if jitattn.tune(*attend(8, 8))["source"] == "measured" else 1)
assert os.waitpid(child, 0)[1] == 0
"""
    service(code, JITATTN_CACHE="off")


def test_ctrl_c_ends_a_search_and_a_background_compile_goes_on(service):
    code = """
def interrupt():
    await_trials(1)
    start_a_background_compile()
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt).start()
try:
    search_for_long()
except KeyboardInterrupt:
    drain()
    attend(length=1)
    assert sources() == ["predicted", "predicted"]
"""
    assert service(code)["warnings"] == []


@pytest.mark.parametrize(
    "busy",
    [
        "start_a_background_compile()",
        "threading.Thread(target=search_for_long, daemon=True).start(); await_trials(1)",
        "threading.Thread(target=lambda: [attend(d) for d in range(1, 99)], daemon=True).start()",
    ],
    ids=["background", "search", "calls"],
)
def test_exit_is_clean_behind_a_slow_handler(processes, busy):
    # Registered before the library loads, so that it runs after the library's own handlers.
    slow_exit = """
import ctypes
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(700_000), None)
"""
    code = f"{HELPERS}\n{busy}\ntime.sleep(0.05)"
    process = processes.start(code, first=slow_exit, JITATTN_COMPILE="auto", JITATTN_CACHE="off")
    assert processes.finish(process)["warnings"] == []
