"""Modifiers from the command line, and the compilers of DeviceCode."""

import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from reference import assert_accurate, random_qkv
from safetensors.torch import save_file

from operations.shell import sql

MASK = "Doc[b, q] == Doc[b, kv] &&\n q - kv < w"
CODE = "return score * __expf(-0.01f * (q - kv));"


def spec(code):
    return shlex.quote(f'sq=256,d=64,dtype=f16,score_code="{code}"')


def test_run_record_tune_and_use(shell):
    q, k, v = random_qkv(1, 1, 40, 40, 8)
    doc, at = torch.arange(40)[None] // 15, torch.arange(40)
    save_file({"q": q, "k": k, "v": v, "Doc": doc}, "in.safetensors")
    np.save("g.npy", np.float32([0.5]))
    command = (
        f"run --inputs in.safetensors --out out.npy --mask-mod '{MASK}' --table w=6 "
        "--score-mod 'score * g[h] * two + 0 * (q * unused * 0)' "
        "--table g=g.npy --table two=2.0 --table unused=1"
    )
    problem = shell.json(command, JITATTN_RECORD="seen.jsonl")["problem"]
    mask = (doc == doc.T) & (at[:, None] - at < 6)
    assert_accurate(torch.from_numpy(np.load("out.npy")), q, k, v, mask=mask)

    assert shell.json("tune --problems seen.jsonl")["counts"]["measured"] == 1
    again = shell.json(command.replace("w=6", "w=30"))
    assert (again["source"], again["stats"]["compiles"]) == ("cache", 0)
    shell.text(f"bench --problem {shlex.quote(problem)} --csv out.csv")
    checked = shell.json("check --problems out.csv")["problems"][0]
    assert (checked["problem"], checked["passed"]) == (problem, True)


def test_a_measurement_that_was_keyed_by_its_literals_is_listed_merged_and_used(shell):
    problem = "--problem 'sq=64,d=8,mask_mod=q - kv < {},score_mod=score * 0.5'"
    key = "b=1,h=1,hkv=1,sq=64,sk=64,d=8,dv=8,dtype=f32,modifiers=857e2f48d6fad70b1224d7643a9e1d37"
    tuned = shell.json(f"tune {problem.format(20)} --cache old")
    assert tuned["key"] != key
    sql("old", "UPDATE tunings SET key = ?", key)
    shell.text("cache merge old --out cache.sqlite")
    assert key in [entry["key"] for entry in shell.entries()]
    report = shell.json(f"explain {problem.format(20)}")
    assert (report["source"], report["blueprint"]) == ("cache", tuned["blueprint"])
    assert shell.json(f"explain {problem.format(21)}")["source"] == "predicted"


LONG_LIFE = """
import resource, numpy as np, jitattn
x = np.zeros((1, 1, 1, 8), np.float32)
def kib_after(texts):
    for text in texts:
        jitattn.block_map(x, x, x, mask_mod=text)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
step = "kv <= q + {0} && kv / {0} < q".format
early = kib_after(map(step, range(5000)))
print(kib_after(map(step, range(5000, 25000))) - early)
try:
    kib_after(f"x{n} = q; kv <= x{n}" for n in range(2**16))
except jitattn.InvalidArgument as error:
    print(error)
kib_after([step(10**6)])
"""


def test_changing_numbers_takes_no_memory_and_other_changes_have_a_limit(shell):
    growth, refusal = shell.run(sys.executable, "-c", LONG_LIFE).splitlines()
    assert int(growth) < 512
    assert "65536 different modifiers, which is the limit" in refusal


def test_dump_takes_the_dialects_text(shell):
    problem = (
        "--problem 'h=16,sq=1024,d=64,dtype=f16,mask_mod=t[h,q/8]>kv,tables=t=i32:2' --target sm_80"
    )
    shell.text(f"dump {problem} --stage ir --out kernel.mlir")
    blueprint = f"--blueprint {shell.json(f'explain {problem}')['blueprint']} --stage llvm"
    assert shell.text(f"dump kernel.mlir --target sm_80 {blueprint}") == shell.text(
        f"dump {problem} {blueprint}"
    )
    assert "v_mfma" in shell.text("dump --ir kernel.mlir --target gfx942")
    Path("bad.mlir").write_text(
        Path("kernel.mlir").read_text().replace("arith.cmpi slt", "arith.cmpi ult")
    )
    assert "line 1" in (message := shell.error("dump bad.mlir", status=2))
    assert "is not allowed in an attention region" in message


@pytest.mark.parametrize(
    ("target", "call", "place"),
    [("sm_90a", "call", "score_mod(2)"), ("gfx942", "s_swappc", "score_mod:2:")],
)
def test_device_code_is_inlined_and_its_errors_have_the_users_lines(shell, target, call, place):
    assert call not in shell.text(f"dump --problem {spec(CODE)} --target {target}")
    long = spec("return score + sinf(q - kv);")
    shell.text(f"dump --problem {long} --target {target} --stage binary --out kernel")
    assert Path("kernel").read_bytes().startswith(b"\x7fELF")
    broken = spec(r"float x = score;\nreturn x + y;")
    assert place in shell.error(f"check --problem {broken}", status=2, JITATTN_SIMULATE=target)
    assert "return" in shell.error(
        f"dump --problem {spec('score += 1;')} --target {target}", status=2
    )
    printing = spec(r"printf(\"%d\", q); return score;")
    assert "such as printf" in shell.error(f"dump --problem {printing} --target {target}", status=2)


def test_a_missing_compiler_or_chip_says_what_to_do(shell):
    message = shell.error(f"tune --problem {spec(CODE)} --target sm_80", JITATTN_NVRTC="/absent.so")
    assert "no NVRTC" in message
    assert "install the CUDA toolkit" in message
    assert "does not know gfx950; install a later ROCm" in shell.error(
        f"dump --problem {spec(CODE)} --target gfx950"
    )


def test_device_code_is_cached_under_its_compiler(shell):
    def compiles(**variables):
        return shell.json("tune --problems list --target sm_86", **variables)["stats"]["compiles"]

    Path("list").write_text(f'sq=1,d=4,score_code="{CODE}"')
    assert compiles() > 0
    assert compiles() == 0
    shutil.copy(Path(sys.prefix, "lib/libnvrtc.so.12"), "libnvrtc.so.12.99")
    assert compiles(JITATTN_NVRTC="./libnvrtc.so.12.99", LD_LIBRARY_PATH=f"{sys.prefix}/lib") > 0
