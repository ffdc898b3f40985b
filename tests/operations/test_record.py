"""JITATTN_RECORD, and problems that go from any output back into --problem."""

import csv
import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

# It waits for its input to end, so that several can start at once.
GROWING = """
import sys, numpy as np, jitattn
x = np.zeros((8, 1, 300, 4), np.float32)
print(flush=True)
sys.stdin.read()
for b in range(1, 9):
    for length in range(int(sys.argv[1]), 300, 7):
        k = x[:b, :, :length]
        jitattn.attention(x[:b, :, :1], k, k, blueprint="bq=16,bk=16,lanes=4")
"""
KEYS = {(b, sk) for b in (1, 2, 4, 8) for sk in (64, 128, 256, 512)}
MODIFIED = (
    r'h=4,hkv=2,sq=20,sk=33,d=8,score_mod="score * Gain[h] +\n eps",'
    'mask_mod="Doc[b, q] == Doc[b, kv] && q - kv < w",'
    'tables="Doc=i32:2 Gain=f32:1 w=6 eps=1e-7",visible=0.3'
)


def grow(shell, first=2, **variables):
    variables = {"JITATTN_RECORD": "seen.jsonl"} | variables
    shell.run(sys.executable, "-c", GROWING, str(first), stdin=b"", **variables)


def recorded_keys(skip=0):
    lines = Path("seen.jsonl").read_text().splitlines()[skip:]
    found = [re.match(r"b=(\d+).*sk=(\d+)", json.loads(line)["key"]).groups() for line in lines]
    return sorted((int(b), int(sk)) for b, sk in found)


def test_processes_that_share_a_record_write_each_key_once(shell):
    environment = os.environ | {"JITATTN_RECORD": "seen.jsonl"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    programs = [
        subprocess.Popen([sys.executable, "-c", GROWING, first], env=environment, **pipes)
        for first in "234"
    ]
    for program in programs:
        program.stdout.readline()
    for program in programs:
        program.stdin.close()
    for program in programs:
        with program:
            assert program.wait() == 0
    grow(shell, first=5)
    assert recorded_keys() == sorted(KEYS)


def test_a_lock_that_is_never_released_loses_no_key(shell):
    with open("seen.jsonl", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        grow(shell)
    assert recorded_keys() == sorted(KEYS)


def test_fixed_tuning_records_its_own_keys(shell):
    program = """
import numpy as np, jitattn
for heads in (3, 4, 4):
    jitattn.attention(*np.zeros((3, 1, heads, 2, 4), np.float32))
"""
    for mode, heads in [("auto", [3]), ("fixed", [3, 4])]:
        shell.run(sys.executable, "-c", program, JITATTN_RECORD=mode, JITATTN_TUNE=mode)
        assert [json.loads(line)["h"] for line in Path(mode).read_text().splitlines()] == heads


def test_a_record_with_a_line_for_each_size_is_continued_and_reduced_to_its_keys(shell):
    rest = '"d": 128, "dv": 128, "dtype": "bf16", "kv_lengths": "i32", "causal": 1}'
    lines = [
        f'{{"b": {b}, "h": 32, "hkv": 8, "sq": 1, "sk": {sk}, {rest}'
        for b in range(1, 65)
        for sk in range(1, 2501)
    ]
    assert Path("seen.jsonl").write_text("\n".join(lines)) > 16 << 20
    grow(shell)
    grow(shell)
    assert recorded_keys(skip=len(lines)) == sorted(KEYS)
    result = shell.json("tune --problems seen.jsonl --budget 0.000001ms")
    assert (result["listed"], result["keys"]) == (160_000 + len(KEYS), 7 * 7 + len(KEYS))
    assert shell.errors == ""


def test_every_command_takes_a_recorded_line(shell):
    grow(shell)
    line = Path("seen.jsonl").read_text().splitlines()[0]
    problem = "b=1,h=1,hkv=1,sq=1,sk=2,d=4,dv=4,dtype=f32"
    given = f"--problem {shlex.quote(line)}"
    report = shell.json(f"explain {given}")
    assert (report["problem"], report["key"], shell.errors) == (
        problem,
        json.loads(line)["key"],
        "",
    )
    assert shell.json(f"tune {given} --target gfx942")["problem"] == problem
    assert shell.json(f"check --list {given}") == [problem]
    assert shell.json(f"bench {given}")["problems"][0]["problem"] == problem
    assert shell.text(f"dump {given}") == shell.text(f"dump --problem {problem}")
    assert "column 11: d is 'x'" in shell.error(
        """explain --problem '{"sq": 1, "d": "x"}'""", status=2
    )


@pytest.mark.parametrize(
    "spec",
    [
        MODIFIED,
        "op=backward,h=2,sq=9,d=8,dtype=bf16,bias=1,d_bias=1,k_layout=rows,window_left=3",
        "b=3,sq=2,sk=40,d=8,page_size=5,cu_seqlens_q=i64,k_dtype=e4m3,causal=top_left",
        "m=3+4,n=8,k=16,a_layout=columns,out_dtype=f16",
    ],
    ids=["modifiers", "backward", "paged", "matmul"],
)
def test_every_output_has_the_one_text_and_it_reads_back(shell, spec):
    first = shell.json(f"explain --problem {shlex.quote(spec)}")
    problem = first["problem"]
    given = f"--problem {shlex.quote(problem)}"
    assert shell.json(f"explain {given}")["problem"] == problem
    assert shell.text(f"check --list {given}") == problem + "\n"
    assert problem in shell.text(f"explain {given}")
    assert problem in shell.text(f"check {given} --target cpu", JITATTN_LOG="info")
    assert problem in shell.errors
    assert problem in shell.text(f"bench {given} --csv out.csv")
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["problem"] == problem
    assert problem in shell.text(f"tune {given} {given} --target gfx942")

    shown = re.search(r"^  (\w+=.*?) +- +routine=", shell.text("cache list"), re.M)[1]
    pasted = shell.json(f"explain --problem {shlex.quote(shown)} --target gfx942")
    assert pasted["key"] == shell.entries()[0]["key"]


def test_a_reduced_run_is_named_in_full(shell):
    text = shell.text("bench --problem sq=4096,d=8,dtype=f16", JITATTN_SIMULATE="gfx942")
    ran = re.search(r"\(ran as (.*)\)", text)[1]
    assert shell.json(f"check --list --problem {ran}") == [ran]


def test_a_key_with_modifiers_is_refused_for_what_it_is(shell):
    key = shell.json(f"explain --problem {shlex.quote(MODIFIED)}")["key"]
    assert "only a hash of its modifiers" in shell.error(f"explain --problem {key}", status=2)
