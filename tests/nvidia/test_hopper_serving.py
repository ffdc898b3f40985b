"""Pages, fp8 KV, packing, split-KV, latent heads and batch invariance on wgmma."""

import random

import pytest
import torch
from inspection import explain, resources
from reference import DTYPES, batches, check, random_qkv

import jitattn

PREFILL = "b=4,h=32,hkv=8,sq=2048,d=128,causal=1"
LATENT = "b=64,h=128,hkv=1,sq=1,sk=4096,d=576,dv=512,dtype=bf16,v_in_k=1,page_size=64"
CHUNK = "h=32,hkv=8,sq=128,sk=32768,d=128,dtype=bf16,causal=1,page_size=16"


def chosen(problem):
    return explain("sm_90a", f"--problem={problem}")["blueprint"]


def check_paged(lengths, page_size, blueprint, heads=4, d=128, **dtypes):
    sequences = [
        random_qkv(1, heads, queries, keys, d, hkv=1, seed=keys, **dtypes)
        for queries, keys in lengths
    ]
    *tensors, where = batches.as_options("ragged_paged", sequences, random.Random(0), page_size)
    results = batches.run(*tensors, **where, causal=True, blueprint=blueprint)
    batches.assert_each_accurate(results, sequences, {"causal": True})


@pytest.mark.parametrize(
    "problem",
    [
        f"{PREFILL},dtype=bf16,page_size=16",
        f"{PREFILL},dtype=bf16,page_size=16,cu_seqlens_q=1,k_dtype=e4m3,v_dtype=e4m3",
        f"{PREFILL},dtype=f16,k_dtype=e5m2,v_dtype=e5m2",
        f"{PREFILL},dtype=bf16,batch_invariant=1",
        "b=4,h=16,sq=2048,d=320,dtype=bf16",
        LATENT,
        CHUNK,
    ],
)
def test_chosen_kernel_is_wgmma_with_no_spills(problem):
    assert "routine=wgmma" in chosen(problem)
    used = resources("sm_90a", f"--problem={problem}")
    assert (used["spill_bytes"], used["local_bytes"], used["ptxas_c75xx_messages"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("page_size", "dtype", "kv_dtype"),
    [(1, "bf16", None), (24, "bf16", "e4m3"), (256, "f16", "e5m2"), (16, "e4m3", None)],
)
def test_pages_of_any_size(page_size, dtype, kv_dtype):
    blueprint = "routine=wgmma,bq=128,bk=64,warps=8,stages=2,overlap=1,turns=1,persistent=1"
    lengths = [(150, 300), (0, 5), (3, 64), (20, 20)]
    check_paged(lengths, page_size, blueprint, heads=2, d=96, dtype=dtype, kv_dtype=kv_dtype)


def test_a_chunk_of_a_long_prompt_is_packed_and_split():
    blueprint = chosen(CHUNK)
    assert "split=" in blueprint
    check_paged([(128, 1500), (70, 90)], 16, blueprint, dtype="bf16")


@pytest.mark.parametrize("kv_dtype", ["bf16", "e4m3"])
def test_latent_heads_read_each_key_once(kv_dtype):
    q, k, _ = random_qkv(2, 80, 1, 700, 576, "bf16", hkv=1, kv_dtype=kv_dtype)
    blueprint = chosen(f"{LATENT},k_dtype={kv_dtype},v_dtype={kv_dtype}")
    assert "routine=wgmma" in blueprint
    lengths = torch.tensor([700, 45])
    k[1, :, 45:] = torch.nan
    check(q, k, k[..., :512], kv_lengths=lengths, return_lse=True, blueprint=blueprint)


@pytest.mark.parametrize("kv_dtype", ["e4m3", "e5m2"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_every_fp8_code_is_widened_exactly(dtype, kv_dtype):
    v = torch.arange(256, dtype=torch.uint8).view(DTYPES[kv_dtype]).view(1, 1, 1, 256)
    q = torch.zeros(1, 1, 1, 256, dtype=DTYPES[dtype])
    blueprint = "routine=wgmma,bq=64,bk=32,warps=4,stages=2"
    out = jitattn.attention(q, torch.zeros_like(v), v, blueprint=blueprint)
    torch.testing.assert_close(out.float(), v.float(), rtol=0, atol=0, equal_nan=True)


def test_invariant_bits_do_not_depend_on_the_layout():
    q, k, v = random_qkv(1, 4, 140, 300, 64, "bf16", hkv=2)
    options = {"causal": True, "batch_invariant": True}
    assert jitattn.explain(q, k, v, **options)["routine"] == "wgmma"
    whole = check(q, k, v, **options)
    strided = [x.mT.contiguous().mT for x in (q, k, v)]
    assert torch.equal(jitattn.attention(*strided, **options), whole)
    assert torch.equal(jitattn.attention(q[:, :, -1:], k, v, **options), whole[:, :, -1:])
