"""Softcap, masks and biases on the tensor cores' routines."""

import math

import pytest
import torch
from benchmarks.main_loop import Listing, Work, disassembly
from inspection import command, explain, large, last_counters, resources
from reference import DTYPES, check, random_qkv
from reference.gradients import check_gradients

MMA = "routine=mma,bq=64,bk=64,warps=4,stages=2,defer=1"
WGMMA = "routine=wgmma,bq=128,bk=64,warps=8,stages=2,overlap=1,turns=1,defer=1,persistent=1"
ROUTINES = pytest.mark.parametrize("blueprint", [MMA, WGMMA], ids=["mma", "wgmma"])


# From scores that the cap leaves alone to scores that all reach it, and caps at the ends of f32.
@ROUTINES
@pytest.mark.parametrize(("dtype", "switch"), [("bf16", ",tanh=1"), ("bf16", ""), ("f16", "")])
def test_softcap_keeps_the_accuracy_rule(blueprint, dtype, switch):
    q, k, v = random_qkv(1, 2, 130, 150, 32, dtype)
    options = {"causal": True, "return_lse": not switch, "blueprint": blueprint + switch}
    for scale, cap in [(0.01, 50), (0.2, 50), (3, 30), (-20, 50), (1, 0.5), (0.2, 1e4)]:
        check(q, k, v, scale=scale, softcap=cap, **options)
    for scale in (100, -100):
        check(q.abs(), k.abs(), v, scale=scale, softcap=50, **options)
    if dtype == "bf16":
        check(q, k, v, softcap=3e38, **options)
        check(q * (torch.arange(130) % 2)[:, None], k, v, scale=100, softcap=2e-38, **options)


@pytest.mark.parametrize("scale", [0.2, 3, 15])
def test_gradients_of_the_short_tanh(scale):
    d_out = random_qkv(1, 2, 130, 150, 32, "f16", seed=1)[0]
    check_gradients(d_out, *random_qkv(1, 2, 130, 150, 32, "f16"), scale=scale, softcap=30)


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ("sq=4096,dtype=bf16", True),
        ("sq=4096,dtype=f16,precision=fast", True),
        ("sq=4096,dtype=f16", False),
        ("sq=4096,dtype=bf16,lse=1", False),
        ("sq=4096,dtype=e4m3,out_dtype=bf16", False),
        ("sq=4096,dtype=bf16,batch_invariant=1", False),
        ("sq=4096,dtype=bf16,op=backward", False),
        ("sq=9,dtype=bf16", False),
    ],
)
def test_rough_tanh_is_a_switch_where_the_rule_has_room(options, offered):
    report = explain("sm_90a", f"--problem=h=8,d=128,softcap=1,{options}")
    assert ("tanh=1" in report["blueprint"]) == offered
    assert report["blueprint"].replace(",tanh=1", "") in [
        each["blueprint"] for each in report["candidates"]
    ]


# A score takes about 7 without a softcap. The instruction adds two. FlashAttention-4 takes 19.81.
@pytest.mark.parametrize(("lse", "most"), [(0, 9.5), (1, 19.81)])
def test_softcap_takes_few_instructions(tmp_path, lse, most):
    problem = f"{large(128, 0)},softcap=1,lse={lse}"
    command("dump", problem, "--target=sm_90a", "--stage=binary", "-o", tmp_path / "cubin")
    listing = Listing(disassembly((tmp_path / "cubin").read_bytes(), amd=False))
    assert listing.main_turn(Work.forward(128, 128, softcap=True)).others < most


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("d", "causal"), [(64, 1), (128, 0)])
@pytest.mark.parametrize("option", ["mask=1", "bias=bf16", "bias=f32", "softcap=1"])
def test_chosen_kernel_has_no_spills_and_no_serialised_wgmma(target, d, causal, option):
    used = resources(target, f"{large(d, causal)},{option}")
    assert (used["spill_bytes"], used["local_bytes"], used["ptxas_c75xx_messages"]) == (0, 0, 0)


def operand(kind, *shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    return values > -1 if kind == "mask" else values.to(DTYPES[kind])


@ROUTINES
@pytest.mark.parametrize("kind", ["mask", "bf16", "f32"])
def test_whole_aligned_blocks_load_pairs_and_all_others_are_right(blueprint, kind):
    name = "mask" if kind == "mask" else "bias"
    inputs = random_qkv(1, 2, 130, 128, 32, "bf16")

    def widths(values, inputs=inputs, **options):
        """The bytes that a lane reads at once, in the loads that run for each block."""
        check(*inputs, blueprint=blueprint, **{name: values}, **options)
        ran = last_counters()["instructions"]
        loads = [each for each in ran if each["form"].startswith("ld.global")]
        return {math.ceil(each["global_bytes_read"] / each["executed"] / 32) for each in loads}

    wide = operand(kind, 130, 260)
    size = wide.itemsize
    assert widths(wide[:, :128]) == {2 * size}
    assert widths(wide[:1, :128]) == {2 * size}
    assert widths(wide[:, 1:129]) == {size}
    assert widths(wide[:, :256:2]) == {size}
    assert widths(wide[:1, :256:2]) == {size}
    # The last block is short, the tensor ends with it, and every other row is out of line.
    widths(operand(kind, 130, 131), random_qkv(1, 2, 130, 131, 32, "bf16"), window=(70, 0))
