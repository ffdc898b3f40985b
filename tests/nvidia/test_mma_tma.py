"""The mma routine with tma=1, on sm_120."""

import pytest
import torch
from inspection import explain, large, last_counters, resources
from reference import check, random_qkv

import jitattn

TMA = "routine=mma,bq=64,bk=32,warps=4,stages=3,tma=1"


@pytest.mark.parametrize(
    ("dtype", "kv_dtype", "d", "dv", "more"),
    [
        ("f16", None, 72, 128, ",defer=1"),
        ("bf16", "e4m3", 64, 48, ""),
        ("e4m3", None, 64, 64, ",fp8=1"),
    ],
)
def test_k_and_v_come_by_tma_round_every_phase(dtype, kv_dtype, d, dv, more):
    inputs = random_qkv(2, 2, 70, 270, d, dtype, hkv=1, dv=dv, kv_dtype=kv_dtype)
    check(*inputs, window=(230, 3), blueprint=TMA + more)
    assert any("bulk.tensor" in each["form"] for each in last_counters()["instructions"])


def test_the_tuner_tries_it_and_it_does_not_spill():
    texts = [each["blueprint"] for each in explain("sm_120", large(128, 1))["candidates"]]
    (rival,) = (text for text in texts if "tma=1" in text)
    assert resources("sm_120", large(128, 1), rival)["spill_bytes"] == 0


def test_it_is_refused_where_it_would_read_past_a_length():
    inputs = random_qkv(1, 1, 20, 70, 64, "f16")
    with pytest.raises(jitattn.InvalidArgument, match="tma=1 needs k in a tensor of its own"):
        jitattn.attention(*inputs, kv_lengths=torch.tensor([40]), blueprint=TMA)
