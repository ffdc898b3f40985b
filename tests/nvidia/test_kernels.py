"""What the chosen kernels are made of, by ptxas's report and the simulator's counts."""

import json
import subprocess

import pytest
from inspection import HEAD_DIMS, command, explain, large, last_counters, resources
from reference import check, random_qkv
from simulator.calibration import calibrated_forms

import jitattn

CHIPS = ["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"]


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("d", HEAD_DIMS)
@pytest.mark.parametrize("target", [chip for chip in CHIPS if chip != "sm_100"])
def test_chosen_kernel_assembles_fits_and_has_no_spills(target, d, causal):
    used = resources(target, large(d, causal))
    assert (used["spill_bytes"], used["local_bytes"]) == (0, 0)
    assert 0 < used["registers"] <= 255
    assert 0 < used["shared_bytes"] <= used["shared_bytes_limit"]
    assert used["blocks_per_sm"] >= 1
    assert used["loop_matrix_instructions"] > 0


@pytest.mark.parametrize(("d", "causal"), [(64, 0), (64, 1), (128, 0), (128, 1)])
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_chosen_backward_kernel_has_no_spills(target, d, causal):
    used = resources(target, large(d, causal) + ",op=backward")
    assert (used["spill_bytes"], used["local_bytes"]) == (0, 0)
    assert used["loop_matrix_instructions"] > 0


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("d", HEAD_DIMS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_chosen_kernel_is_conflict_free_coalesced_and_calibrated(dtype, d, causal):
    blueprint = explain("sm_80", large(d, causal, dtype))["blueprint"]
    check(*random_qkv(1, 1, 256, 384, d, dtype), causal=bool(causal), blueprint=blueprint)
    counters = last_counters()
    totals = counters["totals"]
    assert totals["shared_wavefronts"] == totals["ideal_shared_wavefronts"] > 0
    assert totals["global_sectors"] == totals["ideal_global_sectors"] > 0

    ran = counters["instructions"]
    risky = {
        each["form"] for each in ran if each["class"] in ("matrix", "matrix_load", "async_copy")
    }
    assert len(risky) >= 6
    assert risky <= calibrated_forms()
    stores = [each for each in ran if each["global_bytes_written"]]
    assert all(each["global_bytes_written"] == 16 * 32 * each["executed"] for each in stores)


def test_masks_run_only_on_partial_blocks_and_hidden_blocks_not_at_all():
    def executed(sq, sk, causal):
        blueprint = "routine=mma,bq=64,bk=64,warps=4,stages=2"
        check(*random_qkv(1, 1, sq, sk, 64, "f16"), causal=causal, blueprint=blueprint)
        return last_counters()["classes"]

    # Ten more full blocks for each of 4 warps. Masking one takes 32 comparisons a warp.
    short, long = (executed(64, sk, True) for sk in (64, 704))
    assert (long["compare"] - short["compare"]) / 40 < 32
    assert executed(512, 512, True)["matrix"] * 64 == executed(512, 512, False)["matrix"] * 36


# sm_80 and sm_90a have the whole conformance suite.
@pytest.mark.parametrize("target", CHIPS[1:])
def test_conformance_problems_pass_on_each_simulated_chip(target):
    result = json.loads(
        command("check", "--json", JITATTN_SIMULATE=target, JITATTN_SIMULATE_SEED="3")
    )
    assert target in result["device"]
    assert (result["failed"], result["passed"] > 20) == (0, True)


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize(
    "options", ["dtype=f32,bias=1,lse=1", "dtype=e4m3,mask=1,softcap=1,k_layout=strided,aligned=0"]
)
def test_ptx_assembles_as_it_is(tmp_path, target, options):
    ptx = tmp_path / "kernel.code"
    command("dump", f"--problem=sq=64,d=40,{options}", "--target", target, "-o", ptx)
    isa = "sm_100f" if target == "sm_100" else target
    subprocess.run(["ptxas", "-arch", isa, ptx, "-o", tmp_path / "kernel.cubin"], check=True)
    assert (tmp_path / "kernel.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("problem", "routine", "why"),
    [
        ("d=128,dtype=f16", "mma", "most capable"),
        ("d=128,dtype=f32", "mma", "most capable"),
        ("d=128,dtype=f32,precision=fast", "mma", "most capable"),
        ("d=576,dtype=f32", "mma", "most capable"),
    ],
)
def test_explain_says_which_routine_and_why(problem, routine, why):
    report = explain("sm_86", f"--problem=h=32,sq=2048,{problem}")
    assert (report["routine"], report["device"]) == (routine, "RTX 3090 (not present)")
    assert why in report["routine_reason"]
    assert all(each["bound_seconds"] <= each["estimate_seconds"] for each in report["candidates"])


def test_tuning_keeps_the_prediction_and_shows_no_time():
    inputs = random_qkv(1, 2, 70, 70, 32, "f16")
    predicted = jitattn.explain(*inputs)["blueprint"]
    report = jitattn.tune(*inputs)
    assert (report["blueprint"], report["source"]) == (predicted, "predicted")
    assert {each["seconds"] for each in report["candidates"]} == {None}


def test_absent_gpu_cannot_run_and_says_what_to_do():
    result = subprocess.run(["jitattn", "check", "--target=sm_89"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "JITATTN_SIMULATE=sm_89" in result.stderr
