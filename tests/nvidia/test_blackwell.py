"""The tcgen05 routine."""

import ctypes
import itertools
import json
import math
import random

import pytest
import torch
from inspection import SIMULATOR, command, explain, large, resources, suite_kernels
from reference import batches, check, random_qkv
from reference.gradients import check_gradients
from simulator.blackwell.forms import BLACKWELL_FORMS, BLACKWELL_VARIANTS, is_blackwells
from simulator.calibration import normalized_form
from simulator.simulated_gpu import forms_of, take_product_variants

import jitattn

_ORDERS = itertools.count()


@pytest.fixture(autouse=True)
def _another_warp_order_and_only_calibrated_descriptors():
    SIMULATOR.jitattn_sim_set_seed(ctypes.c_uint64(next(_ORDERS) % 5))
    take_product_variants()
    yield
    assert take_product_variants() <= BLACKWELL_VARIANTS


def tcgen05(switches="", strips=2, bk=64, stages=2):
    sizes = f"routine=tcgen05,bq={128 * strips},bk={bk},warps={4 * strips},stages={stages}"
    return f"{sizes},{switches}" if switches else sizes


def chosen_and_sound(problem):
    blueprint = explain("sm_100", problem)["blueprint"]
    assert blueprint.startswith("routine=tcgen05")
    used = resources("sm_100", problem)
    assert (used["spill_bytes"], used["local_bytes"], used["ptxas_c75xx_messages"]) == (0, 0, 0)
    forms = forms_of(command("dump", problem, "--target=sm_100"))
    own = {normalized_form(form) for form in forms if is_blackwells(form)}
    assert any(form.startswith("tcgen05.mma") for form in own)
    assert own <= BLACKWELL_FORMS
    return blueprint


@pytest.mark.parametrize(
    ("d", "dv", "causal", "dtype"),
    [
        (64, 64, 0, "f16"),
        (96, 96, 1, "e5m2"),
        (128, 128, 1, "bf16"),
        (128, 128, 0, "e4m3"),
        (192, 128, 1, "bf16"),
        (256, 256, 1, "bf16"),
        (256, 256, 0, "e4m3"),
    ],
)
def test_chosen_forward_kernel(d, dv, causal, dtype):
    blueprint = chosen_and_sound(f"{large(d, causal, dtype)},dv={dv}")
    inputs = random_qkv(1, 2, 270, 900, d, dtype, hkv=1, dv=dv)
    check(*inputs, causal=bool(causal), blueprint=blueprint)


@pytest.mark.parametrize(("d", "dv"), [(64, 64), (128, 128), (192, 128), (256, 256)])
def test_chosen_backward_kernel(d, dv):
    blueprint = chosen_and_sound(f"{large(d, 1)},dv={dv},op=backward")
    q, k, v = random_qkv(1, 2, 270, 300, d, "bf16", hkv=1, dv=dv)
    d_out = torch.randn(1, 2, 270, dv, generator=torch.Generator().manual_seed(1)).to(q.dtype)
    check_gradients(d_out, q, k, v, choose=lambda _: blueprint, causal=True)


def test_no_kernel_of_the_suites_spills():
    for problem, _ in suite_kernels("sm_100"):
        used = resources("sm_100", f"--problem={problem}")
        assert (used["spill_bytes"], used["local_bytes"]) == (0, 0), problem


def test_chosen_matmul_kernel():
    blueprint = chosen_and_sound("--problem=op=matmul,m=8192,n=8192,k=4096,dtype=bf16")
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-2, 3, (392, 392), generator=generator).bfloat16() for _ in "ab")
    for left, right in (a, b), (a.T, b.T):
        ((out,),) = jitattn.tiled_matmul([[left]], [[right]], blueprint=blueprint)
        assert torch.equal(out, (left.float() @ right.float()).bfloat16())


@pytest.mark.parametrize(
    ("switches", "strips", "bk"),
    [
        ("defer=1,poly=8", 2, 128),
        ("defer=1,outbox=1", 1, 48),
        ("correct=1,poly=3", 2, 48),
        ("correct=1,defer=1", 2, 128),
        ("", 1, 96),
    ],
)
def test_each_switch_with_scores_that_keep_growing(switches, strips, bk):
    q, k, v = random_qkv(1, 1, 200, 700, 48, "f16")
    # Some rows' maxima leap between blocks, and others creep.
    q[..., 0], k[..., 0] = torch.linspace(0, 8, 200), torch.arange(-700, 0) / 4
    check(q, k, v, return_lse=True, blueprint=tcgen05(switches, strips, bk, stages=3))


def test_the_polynomial_keeps_hidden_keys_out_and_nan_in():
    q, k, v = random_qkv(1, 1, 64, 64, 32, "bf16")
    options = {"causal": True, "blueprint": tcgen05("poly=8", strips=1)}
    v[..., 1:, :] = 1e38
    assert torch.equal(jitattn.attention(q, k, v, **options)[..., 0, :], v[..., 0, :])
    for key in range(1, 5):
        spoiled = k.clone()
        spoiled[..., key, 0] = math.nan
        assert jitattn.attention(q, spoiled, v, **options)[..., key:, :].isnan().all()


@pytest.mark.parametrize(
    ("dtype", "switches"), [("bf16", "defer=1,outbox=1,queue=1"), ("e4m3", "correct=1")]
)
def test_persistent_blocks_take_many_uneven_items(dtype, switches):
    q, k, v = random_qkv(80, 2, 140, 200, 32, dtype, hkv=1)
    lengths = torch.randint(201, (80,), generator=torch.Generator().manual_seed(0))
    lengths[:3] = torch.tensor([0, 64, 200])
    for entry, used in enumerate(lengths):
        k[entry, :, used:] = v[entry, :, used:] = math.nan
    blueprint = tcgen05(f"persistent=1,{switches}", strips=1)
    check(q, k, v, causal=True, kv_lengths=lengths, blueprint=blueprint)


@pytest.mark.parametrize(
    ("page_size", "kv_dtype", "switches"),
    [(1, None, "pack=1,split=1"), (24, "e4m3", "persistent=1,correct=1,queue=1")],
)
def test_ragged_queries_over_pages(page_size, kv_dtype, switches):
    sequences = [
        random_qkv(1, 2, queries, keys, 96, "bf16", hkv=1, seed=keys, kv_dtype=kv_dtype)
        for queries, keys in [(150, 700), (0, 5), (3, 64), (20, 20)]
    ]
    *tensors, where = batches.as_options("ragged_paged", sequences, random.Random(0), page_size)
    results = batches.run(*tensors, **where, causal=True, blueprint=tcgen05(switches))
    batches.assert_each_accurate(results, sequences, {"causal": True})


def test_invariant_bits_do_not_depend_on_the_layout():
    q, k, v = random_qkv(1, 4, 140, 300, 64, "bf16", hkv=2)
    options = {"causal": True, "batch_invariant": True}
    assert jitattn.explain(q, k, v, **options)["routine"] == "tcgen05"
    whole = check(q, k, v, **options)
    strided = [x.mT.contiguous().mT for x in (q, k, v)]
    assert torch.equal(jitattn.attention(*strided, **options), whole)
    assert torch.equal(jitattn.attention(q[:, :, -1:], k, v, **options), whole[:, :, -1:])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("d=128,dtype=f32", "it does not multiply f32"),
        ("d=128,dtype=f16,aligned=0", "TMA needs 16-byte rows"),
        ("d=576,dv=512,dtype=bf16", "sums up to 256 columns"),
    ],
)
def test_what_it_cannot_take_runs_on_mma_and_says_so(options, why):
    report = explain("sm_100", f"--problem=h=64,sq=2048,{options}")
    assert report["routine"] == "mma"
    assert why in report["routine_reason"]


def test_a_b300_runs_the_same_routine():
    problem = "--problem=h=2,sq=256,d=64,dtype=bf16"
    arguments = "check", problem, f"--blueprint={tcgen05()}", "--json"
    result = json.loads(command(*arguments, JITATTN_SIMULATE="sm_103"))
    assert (result["passed"], result["failed"]) == (1, 0)
