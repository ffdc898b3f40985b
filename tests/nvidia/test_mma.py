"""Wide heads and f32 on mma.sync, and the warning for what is left to `unit`."""

import math
import os
import subprocess
import sys

import pytest
import torch
from inspection import explain, large, last_counters, resources
from reference import check, random_qkv
from reference.gradients import check_gradients
from simulator.calibration import calibrated_forms

import jitattn


def sliced(slices, strips=2, bk=16, stages=2):
    sizes = f"bq={16 * strips},bk={bk},warps={slices * strips}"
    return f"routine=mma,{sizes},stages={stages},slices={slices}"


@pytest.mark.parametrize("op", ["attention", "backward", "attention,batch_invariant=1"])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("target", ["sm_80", "sm_86"])
def test_no_head_dim_falls_to_unit(target, dtype, op):
    for d in (1, 136, 200, 264, 328, 392, 456, 576):
        problem = f"{large(d, 1, dtype)},op={op}"
        assert explain(target, problem)["routine"] == "mma", problem


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        ("sm_80", "op=backward,dtype=bf16,d=192,dv=128"),
        ("sm_80", "op=backward,dtype=bf16,d=256"),
        ("sm_80", "op=backward,dtype=f32,d=128"),
        ("sm_80", "dtype=f32,d=96"),
        ("sm_80", "dtype=f32,d=128"),
        ("sm_80", "dtype=bf16,d=320"),
        ("sm_90a", "op=backward,dtype=bf16,d=576"),
        ("sm_90a", "dtype=bf16,d=384"),
    ],
)
def test_chosen_kernel_has_no_spills(target, problem):
    used = resources(target, f"--problem=b=4,h=16,sq=4096,causal=1,{problem}")
    assert (used["spill_bytes"], used["local_bytes"]) == (0, 0)
    assert used["loop_matrix_instructions"] > 0


@pytest.mark.parametrize(
    ("dtype", "d", "dv", "blueprint"),
    [
        ("bf16", 192, 128, sliced(2, strips=4, bk=32)),
        ("f16", 200, 264, sliced(4) + ",fused=1"),
        ("f16", 571, 9, sliced(8, strips=1)),
        ("f32", 40, 72, sliced(2) + ",fused=1"),
        ("f32", 570, 400, sliced(8, strips=1, stages=1)),
    ],
)
def test_slices_in_both_passes(dtype, d, dv, blueprint):
    torch.manual_seed(0)
    q, k, v = random_qkv(1, 2, 70, 90, d, dtype, hkv=1, dv=dv)
    # The large row is recounted.
    bias = torch.randn(70, 90).index_fill(0, torch.tensor(60), -2048)
    options = {"window": (50, 0), "bias": bias}
    check(q, k, v, blueprint=blueprint.removesuffix(",fused=1"), return_lse=True, **options)
    d_out = torch.randn(1, 2, 70, dv).to(q.dtype)
    check_gradients(d_out, q, k, v, grads=("bias",), choose=lambda _: blueprint, **options)


def test_slices_repeat_no_product_and_have_no_bank_conflicts():
    inputs = random_qkv(1, 1, 64, 128, 128, "bf16")
    products = set()
    for slices in (1, 2, 4):
        check(*inputs, blueprint=sliced(slices))
        counters = last_counters()
        products.add(counters["classes"]["matrix"])
        totals = counters["totals"]
        assert totals["shared_wavefronts"] == totals["ideal_shared_wavefronts"]
    assert products == {64 * 128 * 256 // (16 * 8 * 16)}


@pytest.mark.parametrize(("dtype", "d"), [("f32", 64), ("f32", 200), ("f16", 256)])
def test_every_batch_invariant_blueprint_gives_the_same_bits(dtype, d):
    q, k, v = random_qkv(1, 2, 20, 70, d, dtype, hkv=1)
    options = {"causal": True, "batch_invariant": True}
    blueprints = jitattn.blueprints(q, k, v, **options)
    assert len(blueprints) > 1
    assert all("routine=mma" in each for each in blueprints)
    whole = check(q, k, v, blueprint=blueprints[0], **options)
    for blueprint in blueprints[1:]:
        last = jitattn.attention(q[:, :, -3:], k, v, blueprint=blueprint, **options)
        assert torch.equal(last, whole[:, :, -3:])


def test_batch_invariance_fixes_the_slices():
    q, k, v = random_qkv(1, 1, 20, 70, 64, "f16")
    with pytest.raises(jitattn.InvalidArgument, match="batch_invariant takes slices=1"):
        jitattn.attention(q, k, v, batch_invariant=True, blueprint=sliced(2, bk=64))


@pytest.mark.parametrize(("precision", "products"), [("default", 3.5), ("fast", 1)])
def test_f32_takes_three_products_for_k_and_four_for_v_or_else_one(precision, products):
    check(*random_qkv(1, 1, 64, 128, 64), precision=precision, blueprint=sliced(1, bk=32))
    counters = last_counters()
    assert counters["classes"]["matrix"] == products * 64 * 128 * 128 // (16 * 8 * 8)
    assert counters["totals"]["shared_wavefronts"] == counters["totals"]["ideal_shared_wavefronts"]
    forms = {each["form"] for each in counters["instructions"] if each["class"] == "matrix"}
    assert forms <= calibrated_forms()


@pytest.mark.parametrize("d", [4, 24])
def test_f32_with_short_heads_and_sharp_scores(d):
    for seed in range(6):
        check(*random_qkv(1, 1, 40, 75, d, seed=seed), scale=16 / d**0.5, blueprint=sliced(1))


@pytest.mark.parametrize(
    ("d", "dv", "forward", "backward"),
    [(20, 8, sliced(1), sliced(1) + ",fused=1"), (150, 72, sliced(2), sliced(8, strips=1))],
)
def test_f32_passes_cancel_exactly_for_one_key_whatever_their_slices(d, dv, forward, backward):
    q, k, v = random_qkv(1, 2, 40, 40, d, dv=dv)
    d_out = random_qkv(1, 2, 40, 40, dv, seed=1)[0]
    options = {"window": (0, 0), "scale": 0.7}
    out, lse = jitattn.attention(q, k, v, return_lse=True, blueprint=forward, **options)
    assert torch.equal(out, v)
    gradients = jitattn.attention_backward(d_out, q, k, v, out, lse, blueprint=backward, **options)
    assert not gradients[0].any()
    assert not gradients[1].any()
    # A weight that is not exactly 1 would move these by more.
    torch.testing.assert_close(gradients[2], d_out, rtol=2.0**-23, atol=0)


def test_a_long_f32_sum_does_not_drift():
    """Tensor cores truncate, so a total that stayed in them would fall behind."""
    q, k, v = random_qkv(1, 1, 16, 16384, 16)
    check(q / 4, k, v.abs() + 1, blueprint=sliced(1, strips=1, bk=32))


@pytest.mark.parametrize("turned", [(False, False), (False, True), (True, False), (True, True)])
def test_f32_matmul_is_as_accurate_as_f32(turned):
    torch.manual_seed(0)
    a, b = torch.rand(72, 1000), torch.rand(1000, 88)
    a, b = (x.T.contiguous().T if turn else x for x, turn in zip((a, b), turned, strict=True))
    assert jitattn.explain([[a]], [[b]])["routine"] == "mma"
    exact = a.double() @ b.double()
    error = (jitattn.tiled_matmul([[a]], [[b]])[0][0] - exact).abs().max()
    assert error <= 2 * (sum(a[:, i, None] * b[i] for i in range(1000)) - exact).abs().max()


def test_splitting_keeps_infinities_nans_and_the_largest_numbers():
    largest = torch.finfo(torch.float32).max
    all_ones = torch.tensor([-1, 2**31 - 1], dtype=torch.int32).view(torch.float32)
    special = [math.inf, -math.inf, math.nan, largest, -largest, 0, 1e-30]
    # Some of these round up and some down, so their low parts have both signs.
    usual = [0.5, -0.5, 1 / 3, 1 / 7, -0.9999, 0, math.inf]
    a, b = torch.cat([torch.tensor(special), all_ones])[:, None], torch.tensor(usual)[None]
    blueprint = "routine=mma,bq=16,bn=16,bk=16,stages=2"
    for left, right in [(a, b), (b.T, a.T)]:
        out = jitattn.tiled_matmul([[left]], [[right]], blueprint=blueprint)[0][0]
        torch.testing.assert_close(out, left * right, rtol=2.0**-20, atol=0, equal_nan=True)


CALLS = """
import numpy as np, jitattn
def attend(length, d, dtype, **options):
    x = np.ones((1, 1, length, d), dtype)
    return jitattn.attention(x, x, x, return_lse=True, **options)
parts = [attend(length, 576, np.float32) for length in (3, 3, 40)][:2]
jitattn.merge(*zip(*parts))
attend(3, 16, np.float16)
wide = np.ones((1, 1, 3, 568), np.float32)
attend(3, 568, np.float32, blueprint=jitattn.blueprints(wide, wide, wide)[0])
x = np.ones((8, 8), np.float32)
for _ in range(2):
    jitattn.tiled_matmul([[x]], [[x]])
"""


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("sm_86", []),
        ("gfx942", [("d=576", "mfma is illegal")]),
    ],
)
def test_a_gpu_warns_once_for_each_kind_of_call_on_unit(target, expected):
    environment = os.environ | {"JITATTN_SIMULATE": target}
    result = subprocess.run(
        [sys.executable, "-c", CALLS], env=environment, capture_output=True, text=True, check=True
    )
    for line, (problem, why) in zip(result.stderr.splitlines(), expected, strict=True):
        assert line.startswith(f"jitattn: warning: {target} runs ")
        assert problem in line
        assert f"routine=unit, with no matrix instructions, since {why}" in line
