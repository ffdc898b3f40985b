import pytest
import torch
from reference import check, random_qkv

import jitattn


def counts_added_by(action):
    before = jitattn.stats()
    action()
    after = jitattn.stats()
    return {name: after[name] - before[name] for name in before.keys() - {"keys", "loaded_kernels"}}


def test_explain_compiles_and_measures_nothing():
    inputs = random_qkv(1, 2, 50, 60, 24)
    assert not any(counts_added_by(lambda: jitattn.explain(*inputs)).values())
    report = jitattn.explain(*inputs)
    assert report["source"] == "predicted"
    assert [each["blueprint"] for each in report["candidates"]] == jitattn.blueprints(*inputs)
    assert {each["seconds"] for each in report["candidates"]} == {None}
    assert min(each["bound_seconds"] for each in report["candidates"]) > 0


def test_tune_times_a_quarter_and_its_winner_is_then_used():
    q, k, v = random_qkv(1, 4, 16, 500, 40, "bf16")
    out = torch.full_like(q, 7)
    before = jitattn.stats()
    report = jitattn.tune(q, k, v, out=out)
    timed = [each for each in report["candidates"] if each["seconds"] is not None]
    assert (out == 7).all()
    assert 1 <= len(timed) == report["counts"]["measured"] <= len(report["candidates"]) // 4
    assert jitattn.stats()["compiles"] - before["compiles"] == len(timed)
    assert report["blueprint"] == min(timed, key=lambda each: each["seconds"])["blueprint"]
    for each in report["candidates"]:
        if each["seconds"] is None:
            assert (each["verdict"] == "pruned") == (each["bound_seconds"] > report["seconds"])

    assert not any(counts_added_by(lambda: check(q, k, v)).values())
    assert torch.equal(check(q, k, v), check(q, k, v, blueprint=report["blueprint"]))
    explained = jitattn.explain(q, k, v)
    assert (explained["source"], explained["seconds"]) == ("cache", report["seconds"])
    # A neighbouring size shares the winner, but not timings that were never its own.
    neighbour = jitattn.explain(q, k[:, :, :400], v[:, :, :400])
    assert (neighbour["blueprint"], neighbour["seconds"]) == (report["blueprint"], None)


def test_budget_too_small_for_a_trial_keeps_the_prediction():
    inputs = random_qkv(1, 1, 30, 30, 12)
    report = jitattn.tune(*inputs, budget=0.01)
    assert report["source"] == "predicted"
    assert {each["verdict"] for each in report["candidates"]} == {"dropped_budget"}


@pytest.mark.parametrize(("h", "hkv"), [(2, 2), (8, 1)])
def test_decoding_compiles_a_handful_of_kernels(h, hkv):
    q, k, v = random_qkv(1, h, 1, 32768, 56, "f16", hkv=hkv)
    lengths = [*range(1, 4097), *range(4097, 32769, 257), 32768]
    added = counts_added_by(
        lambda: [jitattn.attention(q, k[:, :, :n], v[:, :, :n]) for n in lengths]
    )
    assert 1 <= added["compiles"] <= 3


def test_hidden_blocks_are_never_read():
    """NaN times a zero weight would still be NaN."""
    q, k, v = random_qkv(1, 1, 4, 3000, 16)
    expected = check(q, k, v, window=(100, 0))
    v[:, :, :2500] = torch.nan
    assert torch.equal(jitattn.attention(q, k, v, window=(100, 0)), expected)
    v = v.flip(2)
    assert jitattn.attention(q, k, v, causal="top_left").isfinite().all()
