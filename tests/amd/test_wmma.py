"""The kernels that large problems get, run small on the simulated RDNA chip."""

import os

import pytest
from inspection import explain, large, last_counters
from reference import check, random_qkv
from reference.gradients import check_gradients

TARGET = os.environ["JITATTN_SIMULATE"]
pytestmark = pytest.mark.skipif(not TARGET.startswith("gfx1"), reason="needs RDNA")


@pytest.mark.parametrize(("dtype", "d"), [("f16", 64), ("bf16", 128), ("e4m3", 128), ("f16", 256)])
def test_forward_is_conflict_free_and_coalesced(dtype, d):
    blueprint = explain(TARGET, large(d, 0, dtype))["blueprint"]
    check(*random_qkv(1, 1, 70, 256, d, dtype), blueprint=blueprint)
    counters = last_counters()
    totals = counters["totals"]
    assert totals["shared_wavefronts"] == totals["ideal_shared_wavefronts"] > 0
    streamed = [each for each in counters["instructions"] if each["form"].startswith("buffer_")]
    assert streamed
    assert all(each["global_sectors"] == each["ideal_global_sectors"] for each in streamed)


@pytest.mark.parametrize(("heads", "kv_dtype"), [(16, "bf16"), (128, "bf16"), (64, "e4m3")])
def test_latent_decode(heads, kv_dtype):
    problem = f"b=32,h={heads},hkv=1,sq=1,sk=8192,d=576,dv=512,v_in_k=1,v_layout=rows,dtype=bf16"
    report = explain(TARGET, f"--problem={problem},k_dtype={kv_dtype},v_dtype={kv_dtype}")
    assert "slices=" in report["blueprint"]
    q, k, _ = random_qkv(1, 20, 1, 75, 576, "bf16", hkv=1, kv_dtype=kv_dtype)
    check(q, k, k[..., :512], return_lse=True, blueprint=report["blueprint"])


@pytest.mark.parametrize(("d", "kind"), [(64, "relay=1"), (128, "fused=1"), (256, "slices=")])
def test_backward(d, kind):
    candidates = explain(TARGET, f"{large(d, 1)},op=backward")["candidates"]
    blueprint = next(each["blueprint"] for each in candidates if kind in each["blueprint"])
    q, k, v = random_qkv(1, 2, 40, 150, d, "bf16", hkv=1)
    d_out = random_qkv(1, 2, 40, 1, d, "bf16", seed=1)[0]
    check_gradients(d_out, q, k, v, causal=True, choose=lambda _: blueprint)
