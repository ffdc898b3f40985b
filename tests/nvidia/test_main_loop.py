"""The benchmarks count the right way round a kernel's loops."""

import subprocess

import pytest
import simulator  # noqa: F401  It puts the benchmarks on the path.
from benchmarks.main_loop import Listing, Work, disassembly

# With 8 scores for each lane, this is one product at a head dim of 16.
PRODUCT = "HGMMA.64x16x16.F32.BF16 R0"
EXPS = ["MUFU.EX2 R1, R1"] * 8
LOAD = ["UTMALDG.4D [UR8]", "SYNCS.ARRIVE.TRANS64 RZ"]


def listing(*lines: str | int) -> Listing:
    """A number is a label."""
    return Listing(
        "\n".join(f".L_x_{x}:" if isinstance(x, int) else f"  /*0000*/ {x} ;" for x in lines)
    )


def branch(label: int) -> str:
    return f"@P0 BRA `(.L_x_{label})"


def test_a_turn_skips_rare_work_but_no_product():
    rare = [branch(1), *["FMUL R2"] * 20, 1]
    fifth = [branch(2), "STSM R3", PRODUCT, 2]
    turn = listing(0, *[PRODUCT] * 4, *EXPS, *rare, *fifth, branch(0), "EXIT").main_turn(
        Work.backward(16, 16)
    )
    assert (turn.scores, turn.products) == (8, 80)
    assert turn.mix == {"MUFU": 1, "BRA": 3 / 8, "STSM": 1 / 8}


def test_phases_with_fewer_products_do_not_add_up_to_a_turn():
    phases = [1, *[PRODUCT] * 3, *EXPS, branch(1), 2, *[PRODUCT] * 4, *EXPS, branch(2)]
    assert listing(0, *phases, branch(0), "EXIT").main_turn(Work.backward(16, 16)) is None


def test_a_turn_without_a_producer_loads_a_whole_block_of_k_and_v():
    loads = [branch(2), 1, "LDG.E.64 R2", "STS.64 R2", branch(1), 2]
    code = listing(0, *loads, PRODUCT, *EXPS, PRODUCT, branch(0))
    work = Work.forward(16, 16)
    assert "LDG" not in code.main_turn(work.under("routine=wgmma,bq=16")).mix
    # A warp's 16 keys have 1,024 bytes in 16 bits, which is 32 for each lane.
    assert code.main_turn(work.under("routine=mma,bq=16")).mix["LDG"] == 4 / 8
    assert code.main_turn(work.under("routine=mma,bq=16", 1)).mix["LDG"] == 2 / 8


def test_redundant_products_are_counted():
    turn = listing(0, *[PRODUCT] * 3, *EXPS, *EXPS[:2], branch(0)).main_turn(Work.forward(16, 16))
    assert (turn.scores, turn.products, turn.others) == (8, 48, 11 / 8)


@pytest.mark.parametrize("tanh", [EXPS, ["MUFU.TANH R1, R1"] * 8], ids=["by exp", "approximate"])
def test_a_softcaps_exponentials_are_not_scores(tanh):
    code = listing(0, PRODUCT, *tanh, *EXPS, PRODUCT, branch(0))
    assert code.main_turn(Work.forward(16, 16, softcap=True)).scores == 8


def test_the_producers_turn_goes_round_its_inner_loop_and_skips_no_load():
    spin = [2, "SYNCS.PHASECHK.TRANS64.TRYWAIT P0", branch(2)]
    inner = [1, *spin, *LOAD, branch(3), *LOAD, 3, *["IADD3 R4"] * 9, branch(1)]
    code = listing(0, *LOAD, *LOAD, branch(4), *inner, 4, branch(0), "EXIT")
    assert len(code.producer_turn().instructions) == 17


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942"])
def test_our_dense_kernel_makes_no_product_that_a_score_does_not_need(target):
    problem = "--problem=b=4,h=16,sq=4096,d=64,dtype=bf16"
    binary = subprocess.check_output(
        ["jitattn", "dump", problem, f"--target={target}", "--stage=binary"]
    )
    code = Listing(disassembly(binary, amd=target == "gfx942"))
    assert code.main_turn(Work.forward(64, 64)).products == 128
    assert (code.producer_turn() is not None) == (target == "sm_90a")
