"""A problem is sized by its lengths, and its sample is as uneven as they are."""

import json
import subprocess

import numpy as np
import pytest

import jitattn


def fields(report):
    return dict(field.split("=") for field in report["problem"].split(","))


def paged(lengths, **options):
    pages = np.ones((40, 16, 2, 8), np.float32)
    q = np.ones((len(lengths), 2, 1, 8), np.float32)
    table = np.zeros((len(lengths), 2048), np.int32)
    return (q, pages, pages), {"page_table": table, "kv_lengths": np.int32(lengths), **options}


def test_a_wide_table_does_not_size_the_problem():
    inputs, options = paged([200] * 16)
    report = jitattn.explain(*inputs, **options)
    assert fields(report)["sk"] == "200"
    jitattn.attention(*inputs, **options)
    assert report["key"] in [key["key"] for key in jitattn.stats()["keys"]]


def test_a_hint_names_the_key_and_the_lengths_size_the_sample():
    inputs, options = paged([100, 300], max_seqlen_k=32768)
    report = jitattn.tune(*inputs, **options)
    assert "sk=32768" in report["key"]
    assert fields(report).items() >= {"mean_sk": "200", "max_sk": "300"}.items()
    assert fields(report["slice"]).items() >= {"sk": "200", "max_sk": "300"}.items()


def test_a_static_cache_and_a_window():
    q, k = np.ones((1, 2, 1, 8), np.float32), np.zeros((1, 2, 100_000, 8), np.float32)
    assert fields(jitattn.explain(q, k, k, kv_lengths=np.int32([70])))["sk"] == "70"
    assert fields(jitattn.tune(q, k, k, window=(127, 0))["slice"])["sk"] == "128"


def test_a_ragged_batch_keeps_its_count_and_its_longest():
    offsets = np.cumsum([0, 400] + [4] * 100, dtype=np.int32)
    x = np.ones((800, 1, 8), np.float32)
    report = jitattn.explain(x, x, x, cu_seqlens_q=offsets, cu_seqlens_k=offsets)
    expected = {"sequences": "101", "max_sq": "400", "mean_sk": "8", "max_sk": "400"}
    assert fields(report).items() >= expected.items()


RAGGED = "cu_seqlens_q=1,cu_seqlens_k=1,sequences=9,max_sq=70,mean_sk=14,max_sk=70"


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
def test_uneven_samples_pass_their_checks(target, monkeypatch):
    monkeypatch.setenv("JITATTN_SIMULATE", "" if target == "cpu" else target)
    problems = [
        f"b=4,sq=30,sk=40,{RAGGED},causal=1,lse=1,bias=1",
        f"op=backward,b=4,sq=30,sk=40,{RAGGED},causal=1",
        "op=backward,b=3,sq=5,sk=20,kv_lengths=1,max_sk=50",
        "b=5,sq=1,sk=40,page_size=16,max_sk=150,alibi_slopes=1",
        "b=2,sq=9,sk=999,page_size=4,cu_seqlens_q=1,sequences=5,max_sq=12,mean_sk=30,max_sk=90",
    ]
    flags = [f"--problem=h=2,hkv=1,d=8,{problem}" for problem in problems]
    output = subprocess.check_output(
        ["jitattn", "check", "--full", "--json", f"--target={target}", *flags]
    )
    assert json.dumps(json.loads(output)).count('"passed": true') >= len(problems)
