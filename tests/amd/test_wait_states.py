"""Wait states, in the code objects that are loaded: on every path, and on those that run."""

import itertools
import os
import re
import subprocess

import pytest
from inspection import command, suite_kernels

CHIPS = ["gfx90a", "gfx942", "gfx950"]
DECODE = "b=32,h=32,hkv=8,sq=1,sk=8192,d=128,dtype=f16"
PROBLEMS = [
    DECODE,
    "b=32,h=32,hkv=8,sq=1,sk=8192,d=128,dtype=bf16",
    "b=8,h=16,hkv=2,sq=4,sk=4096,d=64,dtype=bf16,softcap=1",
    "b=4,h=16,sq=4096,d=64,dtype=f16,causal=1",
    "b=4,h=16,sq=4096,d=64,dtype=e4m3,mask=1",
    "op=backward,b=4,h=16,sq=4096,d=32,dtype=bf16,causal=1",
    "b=4,h=16,sq=4096,d=32,dtype=f32,causal=1",
    "b=32,h=128,hkv=1,sq=1,sk=8192,d=576,dv=512,v_in_k=1,v_layout=rows,dtype=bf16",
    "op=matmul,m=512,n=512,k=512,dtype=f16",
]


def instructions_of(tmp_path, chip, problem, *more):
    """{address: (opcode, each operand's registers, the operands' text, the next address)}"""
    binary = tmp_path / "kernel.co"
    command(
        "dump", f"--problem={problem}", f"--target={chip}", "--stage=binary", "-o", binary, *more
    )
    listing = subprocess.check_output(["llvm-objdump", "-d", binary], text=True)
    code = {}
    for opcode, text, at, words in re.findall(r"\t(\w+)(.*?)// (\w+):((?: \w{8})+)", listing):
        operands = [
            {
                (file, number)
                for file, first, last in re.findall(r"\b([va])\[?(\d+):?(\d*)", operand)
                for number in range(int(first), int(last or first) + 1)
            }
            for operand in text.split(", ")
        ]
        code[int(at, 16)] = opcode, operands, text, int(at, 16) + 4 * len(words.split())
    return code


def successors(code, at):
    opcode, _, text, following = code[at]
    if opcode not in ("s_branch", "s_endpgm"):
        yield following
    if "branch" in opcode:
        yield following + 4 * ((int(text) + 0x8000) % 0x10000 - 0x8000)


def early_uses_of_products(chip, code):
    """Walks every path from each MFMA. It shares nothing with the compiler's check."""
    for start, (product, (result, *_), _, after) in code.items():
        if not product.startswith("v_mfma"):
            continue
        passes = (8 if "32x32" in product else 4) * (1 + (chip == "gfx90a" or "f8f6f4" in product))
        needed = 8 + 2 if product.endswith("f32") else passes + (4 if chip == "gfx950" else 3)
        paths = [(after, needed)]
        while paths:
            at, left = paths.pop()
            opcode, operands, text, _ = code[at]
            used = operands[1:3] if opcode.startswith("v_mfma") else operands
            if any(result & each for each in used):
                yield f"{opcode} at {at:#x} is {left} short of {product} at {start:#x}"
            left -= 1 + (int(text) if opcode == "s_nop" else 0)
            paths += [(each, left) for each in successors(code, at) if left > 0]


@pytest.mark.parametrize(("chip", "problem"), list(itertools.product(CHIPS, PROBLEMS)))
def test_no_path_uses_a_product_too_soon(tmp_path, chip, problem):
    code = instructions_of(tmp_path, chip, problem)
    assert any(opcode.startswith("v_mfma") for opcode, *_ in code.values())
    assert not list(early_uses_of_products(chip, code))


def early_uses_of_transcendentals(code):
    """The one hazard of RDNA's that depends on a path's length."""
    slow = ("v_exp", "v_log", "v_rcp", "v_rsq", "v_sqrt")
    for start, (first, (result, *_), _, after) in code.items():
        paths = [(after, 0, 0)] if first.startswith(slow) else []
        for at, vectors, slow_ones in paths:
            opcode, _, text, _ = code[at]
            if not opcode.startswith(("v_", "s_")) or re.search(r"va_vdst\(0\)|^ 0xfff ", text):
                continue
            sources = re.findall(r", -?\|?v(\d+)", text) if opcode.startswith("v_") else []
            if result & {("v", int(number)) for number in sources}:
                yield f"{opcode} at {at:#x} is too near {first} at {start:#x}"
            counts = vectors + opcode.startswith("v_"), slow_ones + opcode.startswith(slow)
            if counts[0] <= 5 and counts[1] <= 1:
                paths += {(each, *counts) for each in successors(code, at)} - set(paths)


@pytest.mark.parametrize("problem", [DECODE, *PROBLEMS[2:4]])
def test_no_path_uses_a_transcendental_too_soon(tmp_path, problem):
    code = instructions_of(tmp_path, "gfx1100", problem)
    assert not list(early_uses_of_transcendentals(code))
    unguarded = {
        at: ("s_nop", [set()], " 0", each[3]) if each[0] == "s_waitcnt_depctr" else each
        for at, each in code.items()
    }
    assert list(early_uses_of_transcendentals(unguarded))


def products_of_the_last_product(code):
    """On RDNA, a vector instruction must come between the two."""
    for start, (first, (result, *_), _, after) in code.items():
        paths = [after] if first.startswith("v_wmma") else []
        for at in paths:
            opcode, operands, *_ = code[at]
            if opcode.startswith("v_wmma") and result & (operands[1] | operands[2]):
                yield f"{opcode} at {at:#x} multiplies the result at {start:#x}"
            if not opcode.startswith("v_"):
                paths += set(successors(code, at)) - set(paths)


@pytest.mark.parametrize("chip", [*CHIPS[1:], "gfx1100", "gfx1201"])
def test_no_candidate_of_the_suites_has_a_hazard(tmp_path, chip):
    """A sample of them, or all with JITATTN_TEST_CANDIDATES=all."""
    step = 1 if os.environ.get("JITATTN_TEST_CANDIDATES") == "all" else 37
    kernels = [each for each in suite_kernels(chip, most=None) if "=unit" not in each[1]]
    assert len(kernels) > 100
    for problem, blueprint in kernels[::step]:
        code = instructions_of(tmp_path, chip, problem, f"--blueprint={blueprint}")
        found = [*early_uses_of_products(chip, code), *products_of_the_last_product(code)]
        found += early_uses_of_transcendentals(code) if chip == "gfx1100" else []
        assert not found, (problem, blueprint)
