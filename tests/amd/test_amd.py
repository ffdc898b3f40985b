"""What the chosen AMD kernels are made of, by LLVM's report and the simulator's counts."""

import itertools
import json
import os
import re
import subprocess

import pytest
import simulator  # noqa: F401  It puts the benchmarks on the path.
import torch
from benchmarks.main_loop import Listing, Work, disassembly
from inspection import HEAD_DIMS, command, explain, large, last_counters, resources
from reference import check, random_qkv
from simulator.amd_calibration import calibrated_opcodes

import jitattn

FP8 = {"gfx90a": [], "gfx942": ["e4m3fnuz", "e5m2fnuz"], "gfx950": ["e4m3", "e5m2"]}
CHOSEN = list(itertools.product(["f16", "e4m3fnuz"], HEAD_DIMS, [0, 1]))


@pytest.mark.parametrize(("dtype", "d", "causal"), CHOSEN)
def test_chosen_kernel_has_no_spills_and_small_heads_fit_two_waves(dtype, d, causal):
    used = resources("gfx942", large(d, causal, dtype))
    assert (used["vgpr_spills"], used["sgpr_spills"], used["scratch_bytes"]) == (0, 0, 0)
    assert 0 < used["lds_bytes"] <= used["lds_bytes_limit"]
    assert used["loop_matrix_instructions"] > 0
    if d <= 128:
        assert used["waves_per_simd"] >= 2
        assert used["agprs"] == 0
        assert not [name for name in used if "accvgpr" in name]


@pytest.mark.parametrize(("dtype", "d", "causal"), CHOSEN)
def test_chosen_kernel_is_conflict_free_and_coalesced(dtype, d, causal):
    blueprint = explain("gfx942", large(d, causal, dtype))["blueprint"]
    check(*random_qkv(1, 1, 256, 384, d, dtype), causal=bool(causal), blueprint=blueprint)
    counters = last_counters()
    totals = counters["totals"]
    assert totals["shared_wavefronts"] == totals["ideal_shared_wavefronts"] > 0
    streamed = [each for each in counters["instructions"] if each["form"].startswith("buffer_")]
    assert streamed
    assert all(each["global_sectors"] == each["ideal_global_sectors"] for each in streamed)


@pytest.mark.parametrize(("d", "causal"), [(64, 0), (64, 1), (128, 0), (128, 1)])
def test_chosen_backward_kernel_has_no_spills(d, causal):
    used = resources("gfx942", large(d, causal) + ",op=backward")
    assert (used["vgpr_spills"], used["sgpr_spills"], used["scratch_bytes"]) == (0, 0, 0)
    assert used["loop_matrix_instructions"] > 0


# The best of Triton's, as `./dev bench triton_race` counts them.
@pytest.mark.parametrize(
    ("dtype", "d", "cycles"),
    [("f16", 64, 37.81), ("f16", 128, 46.12), ("e4m3fnuz", 64, 36.75), ("e4m3fnuz", 128, 40.56)],
)
def test_chosen_kernel_issues_no_more_than_tritons_best_on_its_usual_path(dtype, d, cycles):
    problem = f"{large(d, 0, dtype)},out_dtype=f16"
    binary = subprocess.check_output(
        ["jitattn", "dump", problem, "--target=gfx942", "--stage=binary"]
    )
    blueprint = explain("gfx942", problem)["blueprint"]
    work = Work.forward(d, d).under(blueprint, 2 if dtype == "f16" else 1)
    turn = Listing(disassembly(binary, amd=True)).main_turn(work)
    assert 4 * turn.slots <= cycles
    # The compiler finds that path by itself, and with no knowledge of the work.
    used = resources("gfx942", problem)
    assert used["usual_instructions"] == len(turn.instructions) < used["loop_instructions"]
    assert used["usual_v_exp_f32"] == turn.scores < used["loop_v_exp_f32"]


@pytest.mark.parametrize("target", FP8)
def test_every_matrix_and_fp8_opcode_is_calibrated(target):
    fp8 = FP8[target]
    types = ["dtype=f16", "dtype=bf16", *(f"dtype=f16,k_dtype={name}" for name in fp8)]
    types += [f"dtype={q},k_dtype={kv},v_dtype={kv}" for q, kv in itertools.product(fp8, fp8)]
    emitted = set()
    for each, (tile, d) in itertools.product(types, [(16, 64), (16, 128), (32, 32), (32, 64)]):
        text = command(
            "dump",
            f"--problem=sq=64,d={d},dv=32,{each}",
            f"--target={target}",
            f"--blueprint=routine=mfma,bq={4 * tile},bk=64,warps=4,stages=1,tile={tile},waves=2",
        )
        emitted |= set(re.findall(r"\t(v_mfma\w+|v_cvt\w+[bf][fp]8\w*?)(?:_e32|_sdwa)? ", text))
    text = command("dump", "--problem=sq=64,d=32,dtype=f32", f"--target={target}")
    emitted |= set(re.findall(r"\t(v_mfma\w+) ", text))
    assert len(emitted) >= (14 if fp8 else 4)
    assert emitted <= calibrated_opcodes(target)


# gfx942 has the whole conformance suite.
@pytest.mark.parametrize("target", ["gfx90a", "gfx950"])
def test_conformance_problems_pass_on_each_simulated_chip(target):
    result = json.loads(command("check", "--json", JITATTN_SIMULATE=target))
    assert target in result["device"]
    assert (result["failed"], result["passed"] > 20) == (0, True)


@pytest.mark.parametrize("target", FP8)
def test_assembly_assembles_as_it_is_and_the_code_object_loads_anywhere(tmp_path, target):
    problem = "--problem=sq=64,d=40,dtype=bf16,mask=1"
    command("dump", problem, "--target", target, "-o", tmp_path / "kernel.s")
    assembler = ["llvm-mc", "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-filetype=obj"]
    subprocess.run([*assembler, "kernel.s", "-o", "kernel.o"], cwd=tmp_path, check=True)
    command("dump", problem, "--target", target, "--stage=binary", "-o", tmp_path / "kernel.co")
    header = subprocess.check_output(["llvm-readobj", "-h", tmp_path / "kernel.co"], text=True)
    for fact in ("SharedObject", "ABIVersion: 3", "XNACK_ANY", "SRAMECC_ANY", target.upper()):
        assert fact in header


def test_rows_too_far_apart_or_overlapping_take_64_bit_addresses():
    def loads(q, k, v):
        check(q, k, v)
        ran = last_counters()["instructions"]
        assert any(each["class"] == "matrix" for each in ran)
        return {each["form"].split("_")[0] for each in ran if each["global_bytes_read"]}

    q, k, v = random_qkv(1, 1, 40, 5, 64, "f16")
    assert "buffer" in loads(q, k, v)
    far = torch.empty(5 << 21, dtype=k.dtype).as_strided(k.shape, (0, 0, 1 << 21, 1)).copy_(k)
    assert loads(q, far, v) == {"global"}
    assert loads(q, k, v.flatten()[:96].unfold(0, 64, 8)[None, None]) == {"global"}


def test_explain_says_which_routine_and_why():
    for head, routine, why in [
        ("d=128,dtype=f16", "mfma", "most capable"),
        ("d=128,dtype=f32", "mfma", "most capable"),
        ("d=576,dtype=f32", "unit", "bytes of shared memory"),
    ]:
        report = explain("gfx942", f"--problem=h=32,sq=2048,{head}")
        assert (report["routine"], report["device"]) == (routine, "MI300X (not present)")
        assert why in report["routine_reason"]
        for each in report["candidates"]:
            assert each["bound_seconds"] <= each["estimate_seconds"]
    with pytest.raises(jitattn.InvalidArgument, match="has no routine=mma; use unit or mfma"):
        jitattn.attention(*random_qkv(1, 1, 4, 4, 16, "f16"), blueprint="routine=mma,bq=16,bk=16")


def test_the_real_hip_runtime_has_every_function_and_says_that_there_is_no_device():
    environment = os.environ | {
        "JITATTN_SIMULATE": "",
        "JITATTN_LOG": "info",
        "ROCR_VISIBLE_DEVICES": "-1",
    }
    result = subprocess.run(
        ["jitattn", "check", "--target=gfx942"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "hipInit failed with hipErrorNoDevice" in result.stderr
    assert "JITATTN_SIMULATE=gfx942" in result.stderr
