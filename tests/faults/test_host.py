"""Hosts that pin threads, give them small stacks, or forbid new code."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import sandbox

TARGETS = ["", "sm_80", "sm_90a", "gfx942"]
CPUS = sorted(os.sched_getaffinity(0))

MASKS_OF_HELPERS = """
tasks = [int(task) for task in os.listdir("/proc/self/task")]
ours = [task for task in tasks if open(f"/proc/self/task/{task}/comm").read() == "jitattn\\n"]
print([sorted(os.sched_getaffinity(task)) for task in ours], file=sys.stderr)
"""
# Each leaves the main thread pinned.
OPENMP = {
    "imported": "import torch",
    "run": "import torch; torch.ones(1 << 22).exp()",
    "private": """
import ctypes
openmp = ctypes.CDLL(sys.prefix + "/lib/libgomp.so.1")
openmp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None), None, 0, 0)
""",
}


def masks_of_helpers(processes, code, cpus, **variables):
    """In a process that starts as under taskset."""
    os.sched_setaffinity(0, cpus)
    try:
        process = processes.start(code + MASKS_OF_HELPERS, **variables)
    finally:
        os.sched_setaffinity(0, CPUS)
    return json.loads(processes.finish(process)["warnings"][-1])


@pytest.mark.parametrize("start", OPENMP.values(), ids=OPENMP)
def test_openmp_pins_the_main_thread_but_not_the_pool(processes, start):
    pinned = "\nassert len(os.sched_getaffinity(0)) == 1\n"
    code = start + pinned + "attend()" + pinned
    pins = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "OPENBLAS_NUM_THREADS": "1"}
    for cpus in (CPUS[:2], CPUS[-1:]):
        assert masks_of_helpers(processes, code, cpus, **pins) == [cpus] * (len(cpus) - 1)


def test_more_threads_than_taskset_gave_stay_within_it(processes):
    variables = {"OMP_PROC_BIND": "true", "JITATTN_THREADS": "3"}
    masks = masks_of_helpers(processes, "import torch; attend()", CPUS[-1:], **variables)
    assert masks == [CPUS[-1:]] * 2


@pytest.mark.parametrize("target", TARGETS)
def test_each_entry_point_runs_on_64_kb_of_stack(target):
    tests = Path(os.environ["JITATTN_BUILD"]) / "bin/jitattn_unit_tests"
    # A simulator measures nothing, and these two count on a CPU.
    chosen = "EntryPointTest.*" + ("-*.TuningAndTheCache:*.Plan" if target else "")
    result = subprocess.run(
        ["sh", "-c", 'ulimit -s 64 && exec "$@"', "sh", tests, f"--gtest_filter={chosen}"],
        env=os.environ | {"JITATTN_SIMULATE": target},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "OK ] EntryPointTest.Attention" in result.stdout


@pytest.mark.parametrize("target", TARGETS)
def test_a_first_call_on_a_64_kb_thread_with_the_deepest_modifiers(processes, target):
    code = """
        import threading
        from concurrent.futures import ThreadPoolExecutor

        x = np.ones((1, 2, 130, 64), np.float16)
        nested = "(" * 60 + "score" + ")" * 60
        long = "(q" + " * 0.5 + 1.0" * 200 + ") > kv + 9"

        def first_calls():
            deep = jitattn.attention(x, x, x, score_mod=nested, mask_mod=long)
            out, lse = jitattn.attention(x, x, x, causal=True, return_lse=True)
            _, _, d_v = jitattn.attention_backward(x, x, x, x, out, lse, causal=True)
            jitattn.tune(*[x[:, :, :8, :8]] * 3)
            return deep, out, d_v.mean(2, np.float32)

        threading.stack_size(64 << 10)
        with ThreadPoolExecutor(1) as pool:
            for result in pool.submit(first_calls).result():
                np.testing.assert_allclose(result, 1, atol=2e-3)
    """
    stats = processes.run(code, JITATTN_SIMULATE=target)
    assert stats["compiles"] >= 4
    assert stats["warnings"] == []


@pytest.mark.parametrize(
    ("forbid", "cause"),
    [
        (sandbox.deny_write_execute, "PR_SET_MDWE" if sandbox.has_mdwe() else "seccomp"),
        (sandbox.deny_write_execute_by_filter, "seccomp"),
    ],
    ids=["prctl", "filter"],
)
def test_where_new_code_is_forbidden_the_error_and_doctor_say_why(processes, forbid, cause):
    processes.run()
    code = f"""
        sys.path.append({str(Path(sandbox.__file__).parent)!r})
        import sandbox
        sandbox.{forbid.__name__}()
        try:
            attend()
        except jitattn.Error as error:
            print(error, file=sys.stderr)
    """
    stats = processes.run(code)
    (message,) = stats["warnings"]
    assert (stats["compiles"], stats["cache_hits"]) == (0, 1)

    doctor = subprocess.run(["jitattn", "doctor", "--json"], preexec_fn=forbid, capture_output=True)
    (fault,) = [each for each in json.loads(doctor.stdout)["findings"] if each["status"] == "fault"]
    assert (doctor.returncode, fault["topic"]) == (1, "cpu")
    for text in (message, fault["text"]):
        assert cause in text
        assert "MemoryDenyWriteExecute" in text
