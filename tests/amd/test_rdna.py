"""What is special to RDNA's kernels. The conformance tests check their results."""

import json
import re
import subprocess

import pytest
import simulator  # noqa: F401  It puts the benchmarks on the path.
from benchmarks.main_loop import Listing, Work, disassembly
from inspection import command, explain, large, resources
from simulator.amd_calibration import calibrated_opcodes

FAMILIES = [f"gfx{n}" for n in (1100, 1101, 1102, 1103, 1150, 1151, 1152, 1153, 1200, 1201)]
FP8 = ["e4m3", "e5m2"]
TESTED = ["gfx1100", "gfx1201"]


@pytest.mark.parametrize("target", FAMILIES)
def test_each_chip_runs_wmma_in_waves_of_32(target):
    problem = "--problem=h=4,hkv=2,sq=70,sk=150,d=64,dtype=bf16,causal=1"
    result = json.loads(command("check", problem, "--json", JITATTN_SIMULATE=target))
    assert target in result["device"]
    assert (result["passed"], result["failed"]) == (1, 0)
    assert "routine=wmma" in result["problems"][0]["blueprint"]


@pytest.mark.parametrize("target", FAMILIES)
def test_llvm_agrees_on_how_many_waves_the_registers_allow(target):
    used = resources(target, "--problem=sq=64,d=128", "bq=64,bk=32,warps=1,unroll=32")
    assert used["vgprs"] > 96
    kernel = f"""define amdgpu_kernel void @f() "amdgpu-flat-work-group-size"="32,32" {{
        call void asm sideeffect "", "~{{v{used["vgprs"] - 1}}}"()
        ret void }}"""
    llc = ["llc", "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}"]
    listing = subprocess.check_output(llc, input=kernel, text=True)
    assert f"; Occupancy: {used['waves_per_simd']}\n" in listing


@pytest.mark.parametrize("target", TESTED)
def test_a_barrier_in_the_ring_leaves_loads_in_flight_and_the_cache_full(target):
    assembly = command("dump", large(128, 0), "--target", target)
    assert ".amdhsa_workgroup_processor_mode 1" in assembly
    assert "s_barrier" in assembly
    assert not re.search(r"buffer_gl\d_inv|global_inv", assembly)


@pytest.mark.parametrize(
    ("target", "dtype", "products"),
    [
        ("gfx1201", "e4m3", {"fp8_fp8"}),
        ("gfx1201", "e5m2", {"bf8_bf8", "bf8_fp8"}),
        ("gfx1201", "e4m3fnuz", {"f16"}),
        ("gfx1100", "e4m3", {"f16"}),
    ],
)
def test_only_rdna_4_multiplies_fp8_and_only_its_own(target, dtype, products):
    assembly = command("dump", large(64, 0, dtype), "--target", target)
    assert set(re.findall(r"\tv_wmma_f32_16x16x16_(\w+)", assembly)) == products


@pytest.mark.parametrize("target", TESTED)
def test_assembly_assembles(tmp_path, target):
    command(
        "dump", "--problem=sq=64,d=40,dtype=bf16,mask=1", "--target", target, "-o", tmp_path / "k.s"
    )
    assembler = ["llvm-mc", "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-filetype=obj"]
    assembler += ["-mattr=-real-true16"]
    subprocess.run([*assembler, "k.s", "-o", "k.o"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("by_wgp", ["1", "0"])
def test_work_group_processors_are_counted_however_hip_reports_them(by_wgp):
    variables = {"JITATTN_SIMULATE": "gfx1100", "GPU_ENABLE_WGP_MODE": by_wgp}
    report = json.loads(command("explain", "--problem=sq=1,d=8", "--json", **variables))
    assert report["device"].endswith("48 WGPs")


def test_no_load_fills_half_a_register_that_holds_another_value():
    assembly = command(
        "dump", "--problem=sq=77,d=72,dtype=bf16,mask=1,bias=bf16", "--target=gfx1100"
    )
    assert "global_load_u8" in assembly
    assert not re.search(r"\bv\d+\.[lh]\b", assembly)


# The best of Triton's, as `./dev bench triton_race` counts them.
@pytest.mark.parametrize(
    ("target", "d", "cycles"),
    [
        ("gfx1100", 64, 14.38),
        ("gfx1100", 128, 24.38),
        ("gfx1201", 64, 9.67),
        ("gfx1201", 128, 14.45),
    ],
)
def test_chosen_kernel_issues_no_more_than_tritons_best(target, d, cycles):
    problem = large(d, 0, "f16")
    binary = subprocess.check_output(
        ["jitattn", "dump", problem, "--target", target, "--stage=binary"]
    )
    work = Work.forward(d, d).under(explain(target, problem)["blueprint"])
    assert Listing(disassembly(binary, amd=True)).main_turn(work).slots <= cycles


@pytest.mark.parametrize("target", TESTED)
def test_every_matrix_and_fp8_opcode_is_calibrated(target):
    types = ["dtype=f16", "dtype=bf16", "dtype=f16,k_dtype=e4m3,v_dtype=e5m2"]
    types += [f"dtype={q},k_dtype={kv},v_dtype={kv}" for q in FP8 for kv in FP8]
    emitted = set()
    for each in types:
        text = command("dump", f"--problem=h=64,sq=1024,d=32,{each}", "--target", target)
        emitted |= set(re.findall(r"\t(v_wmma\w+|v_cvt\w+[bf][fp]8\w*?)(?:_e32|_e64)? ", text))
    assert len(emitted) >= (8 if target == "gfx1201" else 2)
    assert emitted <= calibrated_opcodes(target)


def test_explain_says_why_f32_runs_on_unit():
    report = explain("gfx1100", "--problem=h=32,sq=2048,d=128,dtype=f32")
    assert (report["routine"], report["device"]) == ("unit", "RX 7900 XTX (not present)")
    assert "wmma is illegal: it multiplies no f32" in report["routine_reason"]
