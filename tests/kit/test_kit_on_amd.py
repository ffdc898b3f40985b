"""The packed kit, rehearsed on simulated Instinct and Radeon cards."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import triton
from gpu_kit import hip_driver
from gpu_kit.cuda_driver import DriverError

from kit.packed_kit import passed

RAGGED = "b=3,h=2,hkv=1,d=32,causal=1,cu_seqlens_q=1"
# They share out the kinds of problem.
RACES = {
    "gfx942": ["sq=64,d=64,dtype=e4m3fnuz", "op=matmul,m=72,n=64+40,k=32+48"],
    "gfx1100": [f"{RAGGED},sq=50,cu_seqlens_k=1,softcap=1", "op=backward,sq=64,d=32,causal=1"],
    "gfx1201": [f"{RAGGED},sq=2,sk=300,page_size=16,dtype=f16,k_dtype=e4m3,v_dtype=e4m3"],
}


@pytest.mark.parametrize("target", RACES)
def test_problems_are_raced(simulated, target):
    texts = RACES[target]
    ran, records = simulated(*(f"--problem={x}" for x in texts), "--tune=0", target=target)
    assert ran.returncode == 0
    assert f"target {target}" in ran.stdout
    assert [x["samples"] for x in passed(records, "jitattn")] == [2] * len(texts)
    assert len(passed(records, "triton")) == sum("matmul" not in x for x in texts)


def test_the_usual_stages_run_or_say_why_not(simulated):
    stages = ["smoke", "forms", "conformance", "peaks", "sanitize", "profile", "ptx", "race"]
    ran, records = simulated(
        *stages, "--family=fp8", "--match=d=128", "--peers=none", "--tune=1", target="gfx942"
    )
    assert ran.returncode == 0
    assert {x["stage"] for x in passed(records)} == {"smoke", "conformance", "race"}
    assert all("dtype=e4m3fnuz" in x["problem"] for x in passed(records))
    assert passed(records, "tuning")
    assert passed(records, "routine=mfma")
    assert "this stage uses ncu, so it does not run on gfx942" in ran.stdout


def test_the_wrapper_agrees_with_hips_header():
    fields = {"lanes": "warpSize", "units": "multiProcessorCount", "architecture": "gcnArchName"}
    properties = hip_driver.Properties
    checks = [
        f"offsetof(hipDeviceProp_t, {theirs}) == {getattr(properties, ours).offset}"
        for ours, theirs in fields.items()
    ]
    checks.append(f"sizeof(hipDeviceProp_t) == {len(bytes(properties()))}")
    checks += [f"sizeof(&{name})" for name in hip_driver.HIP_NAMES.values()]
    source = "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n"
    source += "".join(f'_Static_assert({check}, "");\n' for check in checks)
    include = Path(triton.__file__).parent / "backends/amd/include"
    command = ["clang", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", f"-I{include}", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_real_runtime_is_found_and_has_every_function(monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "-1")
    monkeypatch.setenv("LD_LIBRARY_PATH", "first")
    path = Path(sys.prefix, "lib/libamdhip64.so")
    with pytest.raises(DriverError, match=r"hipInit: hipError(NoDevice|InvalidDevice)"):
        hip_driver.HipDriver(str(path))
    assert hip_driver.loaded_runtime() == str(path.resolve())
    hip_driver.share_runtime_with_commands()
    assert os.environ["LD_LIBRARY_PATH"] == f"first:{path.resolve().parent}"
    exported = subprocess.check_output(["llvm-nm", "-D", path], text=True)
    assert set(hip_driver.HIP_NAMES.values()) <= set(re.findall(r" T (hip\w+)", exported))
