"""Decode on the simulated target."""

import ctypes
import json
import os
import random

import pytest
import torch
from inspection import SIMULATOR, explain, resources
from reference import batches, formats, random_qkv

import jitattn

TARGET = os.environ["JITATTN_SIMULATE"]
SIMULATOR.jitattn_sim_sectors_read.restype = ctypes.c_int64


def assert_reads_about(least, q, k, v, **options):
    """And with no spills."""
    report = jitattn.explain(q, k, v, **options)
    jitattn.attention(q, k, v, **options)
    before = SIMULATOR.jitattn_sim_sectors_read()
    jitattn.attention(q, k, v, **options)
    ratio = 32 * (SIMULATOR.jitattn_sim_sectors_read() - before) / least
    print(f"{report['problem']}: {ratio:.3f}")
    assert 1 <= ratio <= 1.05
    for each in report.get("parts", [report]):
        used = resources(TARGET, f"--problem={each['problem']}")
        assert used.get("spill_bytes", 0) + used.get("vgpr_spills", 0) == 0, json.dumps(used)


@pytest.mark.parametrize(
    ("h", "hkv", "sq", "d", "dv", "kv_dtype", "page_size"),
    [
        (8, 2, 1, 128, 128, "bf16", None),
        (2, 2, 1, 64, 64, "bf16", 16),
        (8, 1, 1, 128, 128, "bf16", 16),
        (4, 1, 4, 128, 128, "bf16", 1),
        (8, 2, 1, 128, 128, "e4m3", 16),
        (16, 1, 1, 576, 512, "bf16", 64),
    ],
)
def test_decode_reads_each_byte_about_once(h, hkv, sq, d, dv, kv_dtype, page_size):
    q, k, v = random_qkv(1, h, sq, 4096, d, "bf16", hkv=hkv, kv_dtype=kv_dtype)
    least = q.nbytes + k.nbytes + (v.nbytes if dv == d else 0)
    where = {}
    if page_size:
        k, v, table, lengths = batches.paged([k], [v], page_size, random.Random(0))
        where = {"page_table": table, "kv_lengths": lengths}
        least += table.nbytes
    v = v if dv == d else k[..., :dv]
    report = jitattn.explain(q, k, v, causal=True, **where)
    assert "split" in report["blueprint"]
    assert "unit" not in report["blueprint"]
    assert_reads_about(least, q, k, v, causal=True, **where)


@pytest.mark.parametrize(
    ("form", "paged"),
    [
        ("q8_0", False),
        ("q4_0", False),
        ("q4_0", True),
        ("i8 scaled", True),
    ],
)
def test_a_quantised_cache_is_read_about_once(form, paged):
    q, k, v = random_qkv(1, 4, 1, 8192, 128, "bf16", hkv=1)
    where = {}
    if paged:
        k, v, where["page_table"], where["kv_lengths"] = batches.paged(
            [k], [v], 64, random.Random(0)
        )
    (k, of_k, _), (v, of_v, _) = formats.stored(k, form, "k"), formats.stored(v, form, "v")
    least = q.nbytes + 8192 * (k.shape[3] + v.shape[3] + 8 * (form in formats.SCALED))
    assert_reads_about(least, q, k, v, **where, **of_k, **of_v)


def test_listed_keys_are_read_about_once():
    q, k, v = random_qkv(1, 4, 1, 16384, 128, "bf16", hkv=1)
    lists = torch.randperm(16384, dtype=torch.int32)[:2048].view(1, 1, 1, -1)
    assert_reads_about(q.nbytes + lists.nbytes + 2048 * 512, q, k, v, key_indices=lists)


def test_a_shared_prefix_is_read_about_once():
    q, k, v = random_qkv(4, 4, 1, 8192 + 1024, 128, "bf16", hkv=1)
    k[1:, :, :8192], v[1:, :, :8192] = k[:1, :, :8192], v[:1, :, :8192]
    k, v, table, lengths = batches.paged(k.split(1), v.split(1), 64, random.Random(0))
    least = q.nbytes + table.nbytes + (8192 + 4 * 1024) * 512
    assert_reads_about(least, q, k, v, page_table=table, kv_lengths=lengths)


@pytest.mark.parametrize("batch", ["b=1,h=32,hkv=8", "b=64,h=8,hkv=8"])
def test_decoding_to_32768_keys_needs_few_kernels(batch):
    problems = [f"--problem={batch},sq=1,sk={2**n},d=128,dtype=bf16" for n in range(6, 16)]
    assert len({explain(TARGET, problem)["blueprint"] for problem in problems}) <= 6
