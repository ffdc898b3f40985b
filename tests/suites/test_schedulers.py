"""The join of split-KV parts and the work queue, on the simulated target."""

import ctypes
import os
import random

import pytest
import torch
from inspection import SIMULATOR, explain, last_counters, resources
from reference import batches, check, random_qkv

import jitattn

TARGET = os.environ["JITATTN_SIMULATE"]
SIMULATOR.jitattn_sim_launch_count.restype = ctypes.c_int64
SIMULATOR.jitattn_sim_sectors_read.restype = ctypes.c_int64
WGMMA = "routine=wgmma,bq=128,bk=64,warps=8,stages=2,overlap=1,turns=1"


def sequential(warps):
    sizes = f"bq={16 * warps},bk=32,warps={warps},stages=2"
    return f"routine=mfma,{sizes},tile=16,waves=2" if "gfx" in TARGET else f"routine=mma,{sizes}"


QUEUEABLE = [f"{WGMMA},persistent=1", WGMMA] if TARGET == "sm_90a" else [sequential(4)]


def launches(call):
    call()  # The first use of a kernel checks it.
    before = SIMULATOR.jitattn_sim_launch_count()
    call()
    return SIMULATOR.jitattn_sim_launch_count() - before


# More parts than a warp has lanes or loads in flight, and rows that end within a run of columns.
@pytest.mark.parametrize(("warps", "sq", "sk", "dv"), [(1, 1, 15000, 72), (4, 30, 4000, 40)])
def test_join_takes_any_count_of_parts_and_columns(warps, sq, sk, dv):
    q, k, v = random_qkv(2, 2, sq, sk, 16, "f16", hkv=1, dv=dv)
    options = {
        "kv_lengths": torch.tensor([sk, 1]),
        "sinks": torch.tensor([0.5, 9.0]),
        "return_lse": True,
        "blueprint": sequential(warps) + ",pack=1,split=2",
    }
    check(q, k, v, **options)
    assert last_counters()["totals"]["global_bytes_written"] > 0
    assert launches(lambda: jitattn.attention(q, k, v, **options)) == 2


@pytest.mark.parametrize("blueprint", QUEUEABLE)
def test_queue_changes_no_bit_of_a_ragged_batch(blueprint):
    sizes = [(1, 90), (300, 300), (0, 5), (130, 200), (7, 0), (128, 128)]
    sequences = [random_qkv(1, 4, *size, 16, "bf16", hkv=2, seed=size[0]) for size in sizes]
    q, k, v, where = batches.as_options("varlen", sequences, random.Random(0), spare=3)
    plain, queued = (
        batches.run(q, k, v, causal=True, blueprint=blueprint + more, **where)
        for more in ("", ",queue=1")
    )
    batches.assert_each_accurate(queued, sequences, {"causal": True})
    assert all(all(map(torch.equal, *pair)) for pair in zip(plain, queued, strict=True))


# With wgmma, these have a producer of one thread, of one warp and of a whole warpgroup.
@pytest.mark.parametrize(
    "options",
    [
        {"window": (100, 0)},
        {"mask_mod": "doc[q] == doc[kv]", "tables": {"doc": torch.arange(270) // 100}},
        {"kv_lengths": torch.tensor([270, 0, 64])},
    ],
    ids=lambda options: next(iter(options)),
)
def test_queue_changes_no_bit_of_a_dense_batch(options):
    inputs = random_qkv(3, 4, 270, 270, 16, "f16", hkv=2)
    expected = jitattn.attention(*inputs, blueprint=QUEUEABLE[0], **options)
    for seed in range(2):
        SIMULATOR.jitattn_sim_set_seed(ctypes.c_uint64(seed))
        got = jitattn.attention(*inputs, blueprint=QUEUEABLE[0] + ",queue=1", **options)
        assert torch.equal(got, expected)


@pytest.mark.skipif(TARGET != "sm_80", reason="the code is the same on the others")
def test_queue_takes_linear_work_in_the_count_of_sequences():
    def sectors(count):
        x = random_qkv(1, 1, 64, 64, 16, "f16")[0][0].transpose(0, 1)
        offsets = torch.arange(count + 1).clamp(max=64).int()
        options = {"blueprint": sequential(1) + ",queue=1"}
        assert launches(lambda: jitattn.attention_varlen(x, x, x, offsets, offsets, **options)) == 3
        before = SIMULATOR.jitattn_sim_sectors_read()
        jitattn.attention_varlen(x, x, x, offsets, offsets, **options)
        return SIMULATOR.jitattn_sim_sectors_read() - before

    # Each item bisects the offsets.
    assert sectors(10000) < 14 * sectors(1000)


def test_a_long_ragged_batch_gets_a_queue_that_the_tuner_can_drop():
    problem = "--problem=b=16,h=16,sq=2048,d=128,dtype=bf16,causal=1"
    problem += ",cu_seqlens_q=i32,cu_seqlens_k=i32"
    report = explain(TARGET, problem)
    assert "queue=1" in report["blueprint"]
    texts = [each["blueprint"] for each in report["candidates"]]
    assert report["blueprint"].replace(",queue=1", "") in texts
    assert len(set(texts)) == len(texts)
    used = resources(TARGET, problem)
    faults = ("spill_bytes", "local_bytes", "vgpr_spills", "ptxas_c75xx_messages")
    assert [used.get(name, 0) for name in faults] == [0] * 4
