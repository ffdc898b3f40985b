"""Targets by product name, SASS, and the comments that mark a kernel's phases."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

FORWARD = "h=16,sq=1024,d=64,dtype=bf16,causal=1"
BACKWARD = "op=backward,h=16,sq=1024,d=32,dtype=bf16,causal=1"
MATMUL = "m=1024,n=1024,k=1024,dtype=bf16"
# Each problem's products, and its other phases.
PHASES = {
    FORWARD: (
        {"QK product", "PV product"},
        {"set-up", "loading K and V", "mask", "softmax", "epilogue"},
    ),
    BACKWARD: (
        {"QK product", "dP product", "dQ product", "dK product", "dV product"},
        {"row statistics", "loading Q and dO", "gradient of the scores", "epilogue"},
    ),
    MATMUL: ({"AB product"}, {"set-up", "loading A and B", "epilogue"}),
}
MARK = re.compile(r"\t(?://|;|#) phase: (.*)\n")


def target_of(shell, name):
    return shell.json(f"explain --problem sq=1,d=8 --target '{name}'")["target"]


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("a100", "sm_80"),
        ("NVIDIA A100-SXM4-80GB", "sm_80"),
        ("A10", "sm_86"),
        ("GeForce RTX 3090 Ti", "sm_86"),
        ("l4", "sm_89"),
        ("L40S", "sm_89"),
        ("rtx_4090", "sm_89"),
        ("NVIDIA H100 80GB HBM3", "sm_90a"),
        ("H200 NVL", "sm_90a"),
        ("gh200", "sm_90a"),
        ("SM_90A", "sm_90a"),
        ("sm_90", "sm_90a"),
        ("AMD Instinct MI250X/MI250", "gfx90a"),
        ("b200", "sm_100"),
        ("rtx5090", "sm_120"),
        ("mi210", "gfx90a"),
        ("AMD Instinct MI250X", "gfx90a"),
        ("MI300X", "gfx942"),
        ("mi325x", "gfx942"),
        ("mi355x", "gfx950"),
        ("AMD Radeon RX 7900 XTX", "gfx1100"),
        ("Radeon PRO W7900 Dual Slot", "gfx1100"),
        ("Radeon 8060S Graphics", "gfx1151"),
        ("AMD RYZEN AI MAX+ 395 w/ Radeon 8060S", "gfx1151"),
        ("7900 XTX", "gfx1100"),
        ("sm_103", "sm_100"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("gfx942:sramecc+:xnack-", "gfx942"),
        ("AMD Radeon AI PRO R9700", "gfx1201"),
        ("RTX PRO 6000", "sm_120"),
        ("CPU", "cpu"),
    ],
)
def test_a_product_stands_for_its_target(shell, name, target):
    assert target_of(shell, name) == target


def test_the_help_the_error_and_the_manual_list_the_same_names(shell):
    def listed(text):
        found = re.findall(r"((?:sm_|gfx)\w+) \(([^)]*)\)", " ".join(text.split()))
        return {target: products.split(", ") for target, products in found}

    names = listed(shell.text("dump --help"))
    assert len(names) == 18
    for target, products in names.items():
        assert target_of(shell, products[-1]) == target
    for unknown in ("h10", "v100", "nvidia", "Radeon-Graphics", "gfx1030"):
        assert listed(shell.error(f"dump --problem sq=1,d=8 --target {unknown}", status=2)) == names
    refusal = shell.error("explain --problem sq=1,d=8", status=2, JITATTN_SIMULATE="h10")
    assert listed(refusal) == names
    manual = (Path(__file__).parents[2] / "docs/targets.md").read_text().replace("`", "")
    for target, products in names.items():
        assert f"| {target} | {', '.join(products)} |" in manual


def test_a_product_can_be_simulated(shell):
    assert shell.json("explain --problem sq=1,d=8", JITATTN_SIMULATE="MI300X")["target"] == "gfx942"


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_120"])
def test_sass_is_that_of_the_cubin(shell, target):
    dump = f"dump --problem {FORWARD} --target {target}"
    shell.text(f"{dump} --stage binary --out kernel")
    sass = shell.json(f"{dump} --stage sass")["text"]
    assert MARK.sub("", sass) == shell.run("nvdisasm", "--print-code", "kernel")
    assert phases_of(r"\bHG?MMA\.", sass) >= PHASES[FORWARD][0]


def test_sass_needs_an_nvidia_target_and_a_working_nvdisasm(shell, tmp_path):
    dump = "dump --problem sq=1,d=8 --stage sass --target"
    for target in ("cpu", "mi300x"):
        assert "only NVIDIA's targets have SASS" in shell.error(f"{dump} {target}", status=2)
    Path("jitattn").symlink_to(shutil.which("jitattn"))
    assert "nvdisasm, which is not on the PATH" in shell.error(f"{dump} a100", PATH=str(tmp_path))
    Path("nvdisasm").write_text("#!/bin/sh\necho too old >&2; exit 1")
    Path("nvdisasm").chmod(0o755)
    assert "nvdisasm failed (too old)" in shell.error(f"{dump} a100", PATH=str(tmp_path))


def phases_of(instruction, listing):
    parts = MARK.split(listing)
    return {
        name
        for name, code in zip(parts[1::2], parts[2::2], strict=True)
        if re.search(instruction, code)
    }


def assert_is_marked(listing, problem, product):
    products, others = PHASES[problem]
    assert phases_of(product, listing) == products
    assert others <= set(MARK.findall(listing))


def code_of(path):
    subprocess.run(["llvm-objcopy", "--dump-section=.text=text", path, "copy"], check=True)
    return Path("text").read_bytes()


@pytest.mark.parametrize("problem", PHASES)
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_ptx_is_marked_and_is_what_runs(shell, target, problem):
    dump = f"dump --problem {problem} --target {target}"
    shell.text(f"{dump} --out kernel.ptx")
    assert_is_marked(Path("kernel.ptx").read_text(), problem, r"mma\.sync|wgmma\.mma_async")
    shell.run("ptxas", f"--gpu-name={target}", "kernel.ptx", "-o", "assembled")
    shell.text(f"{dump} --stage binary --out kernel")
    assembled, run = (shell.run("nvdisasm", "--print-code", x) for x in ("assembled", "kernel"))
    assert assembled == run


@pytest.mark.parametrize("problem", PHASES)
def test_amdgcn_is_marked_and_is_what_runs(shell, problem):
    dump = f"dump --problem {problem} --target gfx942"
    shell.text(f"{dump} --out kernel.s")
    assert_is_marked(Path("kernel.s").read_text(), problem, "v_mfma")
    assembler = ["llvm-mc", "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-filetype=obj"]
    shell.run(*assembler, "kernel.s", "-o", "kernel.o")
    shell.text(f"{dump} --stage binary --out kernel.co")
    assert code_of("kernel.o") == code_of("kernel.co")


def test_a_cpus_lazy_tiles_keep_their_own_phases(shell):
    listing = shell.text(f"dump --problem {FORWARD}")
    assert set.union(*PHASES[FORWARD]) <= set(MARK.findall(listing))
    assert ".loc" not in listing
