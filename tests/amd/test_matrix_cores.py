"""Each way in which mfma lays out, fetches and shares its work, on the simulated chip."""

import os
import random

import pytest
import torch
from inspection import last_counters
from reference import batches, check, random_qkv
from reference.gradients import check_gradients

import jitattn

TARGET = os.environ["JITATTN_SIMULATE"]
FP8 = "e4m3" if TARGET == "gfx950" else "e4m3fnuz"


def mfma(bq, bk, warps, tile=16, stages=2, waves=2, **switches):
    sizes = f"routine=mfma,bq={bq},bk={bk},warps={warps},stages={stages},tile={tile},waves={waves}"
    return ",".join([sizes, *(f"{name}={value}" for name, value in switches.items())])


def executed(prefix):
    ran = last_counters()["instructions"]
    return sum(each["executed"] for each in ran if each["form"].startswith(prefix))


@pytest.mark.parametrize(
    ("dtype", "kv_dtype", "blueprint"),
    [
        ("bf16", None, mfma(64, 32, 8, stages=1, slices=2, pack=1, split=2)),
        ("f16", None, mfma(64, 32, 8, stages=1, slices=4, defer=1)),
        ("bf16", FP8, mfma(16, 32, 4, stages=1, slices=4, pack=1)),
        (FP8, None, mfma(32, 64, 4, stages=1, slices=2, pack=1)),
        ("f32", None, mfma(16, 16, 4, stages=1, slices=4, pack=1)),
    ],
)
def test_slices_share_a_latent_head_that_is_in_lds_once(dtype, kv_dtype, blueprint):
    q, k, _ = random_qkv(1, 5, 7, 75, 576, dtype, hkv=1, kv_dtype=kv_dtype)
    check(q, k, k[..., :512], causal=True, return_lse=True, blueprint=blueprint)


@pytest.mark.parametrize(
    ("dtype", "d", "dv", "blueprint"),
    [
        ("bf16", 72, 40, mfma(64, 32, 4, fused=1, relay=1)),
        ("f16", 64, 64, mfma(128, 32, 4, tile=32, waves=1, fused=1, relay=1)),
        ("bf16", 256, 256, mfma(64, 32, 8, stages=1, slices=2, fused=1, relay=1)),
        ("f32", 24, 24, mfma(128, 16, 8, fused=1, relay=1)),
    ],
)
def test_a_relay_finds_dq(dtype, d, dv, blueprint):
    q, k, v = random_qkv(1, 2, 70, 150, d, dtype, hkv=1, dv=dv)
    d_out = random_qkv(1, 2, 70, 1, dv, dtype, seed=1)[0]
    check_gradients(d_out, q, k, v, window=(60, 5), choose=lambda _: blueprint)


def test_slices_add_a_biass_gradient_once():
    q, k, v = random_qkv(1, 2, 40, 50, 128, "bf16")
    d_out = random_qkv(1, 2, 40, 1, 128, "bf16", seed=1)[0]
    bias = torch.randn(1, 1, 40, 50, generator=torch.Generator().manual_seed(0))
    blueprint = mfma(32, 32, 4, stages=1, slices=2, fused=1)
    check_gradients(
        d_out, q, k, v, bias=bias, grads=("bias",), causal=True, choose=lambda _: blueprint
    )


def test_f32_has_the_same_scores_in_any_slices_so_one_key_has_no_gradient():
    q, k, v = random_qkv(1, 1, 20, 1, 200)
    d_out = random_qkv(1, 1, 20, 1, 200, seed=1)[0]
    out, lse = jitattn.attention(q, k, v, return_lse=True, blueprint=mfma(32, 16, 2, waves=1))
    assert torch.equal(out, v.expand_as(out))
    for slices in 2, 4:
        blueprint = mfma(64 // slices, 16, 4, stages=1, waves=1, slices=slices, fused=1)
        dq, dk, _ = jitattn.attention_backward(
            d_out, q, k, v, out=out, lse=lse, blueprint=blueprint
        )
        assert not dq.any()
        assert not dk.any()


@pytest.mark.parametrize("switch", ["xcd", "direct", "stagger"])
@pytest.mark.parametrize(("dtype", "d", "tile"), [("bf16", 72, 16), (FP8, 64, 32)])
def test_a_switch_changes_no_bit(switch, dtype, d, tile):
    q, k, v = random_qkv(1, 11, 40, 200, d, dtype)
    plain = mfma(8 * tile, 64, 8, tile=tile, defer=1)
    result = check(q, k, v, causal=True, blueprint=f"{plain},{switch}=1")
    mark = {"direct": "buffer_load", "stagger": "s_setprio", "xcd": "v_mfma"}[switch]
    assert executed(mark) > 0
    expected = jitattn.attention(q, k, v, causal=True, blueprint=plain)
    assert torch.equal(result.float(), expected.float())


@pytest.mark.parametrize("switch", ["xcd", "direct", "stagger"])
def test_the_tuner_tries_a_switch_that_is_not_predicted(switch):
    candidates = jitattn.blueprints(*random_qkv(1, 8, 2048, 2048, 64, "f16"))
    assert switch not in candidates[0]
    assert sum(f"{switch}=1" in each for each in candidates) == 1


def test_fp8_rescales_only_when_a_maximum_outgrows_the_weights_headroom():
    q, k, v = random_qkv(1, 1, 32, 4096, 64, FP8)
    counts = []
    for defer in 0, 1:
        check(q, k, v, blueprint=mfma(32, 64, 1, tile=32, defer=defer))
        counts.append(executed("v_mul_f32"))
    assert counts[1] < counts[0] / 2
    rising = (k.float() * torch.linspace(0.1, 8, 4096)[:, None]).to(k.dtype)
    check(q, rising, v, blueprint=mfma(32, 64, 1, tile=32, defer=1))


@pytest.mark.parametrize("warps", [1, 3, 4])
def test_pages_are_looked_up_several_blocks_at_a_time(warps):
    q, k, v = random_qkv(1, 4, 1, 700, 64, "bf16", hkv=1)
    pages, of_v, table, lengths = batches.paged([k], [v], 16, random.Random(0))
    blueprint = mfma(16 * warps, 32, warps, pack=1)
    result = jitattn.attention(
        q, pages, of_v, page_table=table, kv_lengths=lengths, blueprint=blueprint
    )
    ran = last_counters()["instructions"]
    assert torch.equal(result, check(q, k, v, blueprint=blueprint))
    if warps == 4:
        # Each of the 22 blocks would take a load in each wave.
        assert max(each["executed"] for each in ran if each["form"] == "global_load_dword") <= 12
