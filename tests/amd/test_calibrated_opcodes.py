"""The simulator is worth only what other compilers' kernels have shown of it."""

import re

import pytest
from inspection import command, explain
from simulator.amd_calibration import calibrated_opcodes

# Plain arithmetic is left out, since which of its variants LLVM picks changes with every edit.
CHECKED = r"v_mfma|v_wmma|v_cvt|v_permlane|v_\w+_dpp|ds_|buffer_|global_|s_load|s_barrier"
DECODE = "b=4,h=8,hkv=2,sq=1,sk=4000,d=64"
PREFILL = "h=16,sq=4096,d=64"
# A problem, and a field that its blueprint must have.
KERNELS = [
    (f"{PREFILL},dtype=f16,causal=1", ""),
    (f"{PREFILL},dtype=FP8", ""),
    (f"{DECODE},dtype=bf16,k_dtype=FP8,v_dtype=e5m2,page_size=16", ""),
    (f"{DECODE},dtype=f16,k_format=q4_0,v_format=q8_0", ""),
    (f"op=backward,{PREFILL},dtype=bf16", "relay=1"),
]
CDNA_KERNELS = [
    (f"{PREFILL},dtype=f32", ""),
    (f"{PREFILL},dtype=bf16", "direct=1"),
]


def opcodes_of(target, problem, field):
    problem = "--problem=" + problem.replace("FP8", "e4m3fnuz" if target == "gfx942" else "e4m3")
    arguments = [problem, f"--target={target}"]
    if field:
        candidates = (each["blueprint"] for each in explain(target, problem)["candidates"])
        arguments.append(f"--blueprint={next(x for x in candidates if field in x.split(','))}")
    opcodes = re.findall(rf"^\t((?:{CHECKED})\w*)", command("dump", *arguments), re.MULTILINE)
    return {re.sub("(_e32|_e64|_sdwa|_dpp)+$", "", opcode) for opcode in opcodes}


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_every_matrix_memory_lane_and_conversion_opcode_is_calibrated(target):
    kernels = KERNELS + (CDNA_KERNELS if target.startswith("gfx9") else [])
    emitted = set().union(*(opcodes_of(target, *kernel) for kernel in kernels))
    assert len(emitted) > 25
    assert emitted - calibrated_opcodes(target) == set()
