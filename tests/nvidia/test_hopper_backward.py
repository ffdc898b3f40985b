"""The backward pass on wgmma."""

import math

import pytest
import torch
from inspection import explain, resources
from reference import random_qkv
from reference.gradients import check_gradients

DIMS = [(64, 64), (80, 80), (128, 128), (192, 128), (256, 256)]


def large(d, dv, causal):
    return f"--problem=op=backward,b=4,h=16,sq=4096,d={d},dv={dv},dtype=bf16,causal={causal}"


def check_with(blueprint, q, k, v, **options):
    d_out = torch.randn(*q.shape[:-1], v.shape[-1], generator=torch.Generator().manual_seed(1))
    return check_gradients(d_out.to(q.dtype), q, k, v, choose=lambda _: blueprint, **options)


def wgmma(slices=1, bk=64, switches="fused=1,relay=1"):
    return f"routine=wgmma,bq={128 // slices},bk={bk},warps=8,stages=2,slices={slices},{switches}"


@pytest.mark.parametrize(("d", "dv"), DIMS)
def test_chosen_kernel_has_five_products_and_no_spills(d, dv):
    problem = large(d, dv, causal=1)
    blueprint = explain("sm_90a", problem)["blueprint"]
    assert "routine=wgmma" in blueprint
    assert "relay=1" in blueprint
    used = resources("sm_90a", problem)
    assert (used["spill_bytes"], used["local_bytes"], used["ptxas_c75xx_messages"]) == (0, 0, 0)
    check_with(blueprint, *random_qkv(1, 2, 150, 270, d, "bf16", hkv=1, dv=dv), causal=True)


@pytest.mark.parametrize("slices", [1, 2])
@pytest.mark.parametrize("switches", ["fused=1,relay=1", "fused=1", "fused=0"])
def test_windows_groups_and_lengths(slices, switches):
    q, k, v = random_qkv(2, 4, 200, 300, 48, "f16", hkv=2)
    lengths = torch.tensor([257, 70])
    for entry, used in enumerate(lengths):
        k[entry, :, used:] = v[entry, :, used:] = math.nan
    options = {"kv_lengths": lengths, "window": (90, 20), "scale": -0.2}
    check_with(wgmma(slices, switches=switches), q, k, v, **options)


@pytest.mark.parametrize("slices", [1, 2])
def test_keys_past_the_last_add_nothing_to_dq(slices):
    """They read as zeros, which score far above the true ones here."""
    q, k, v = random_qkv(1, 1, 70, 70, 32, "f16")
    q[..., 0], k[..., 0] = 32, -32
    check_with(wgmma(slices), q, k, v)
