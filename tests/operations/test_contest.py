"""What the races accept from a peer, and what they wait for between turns."""

import hashlib
import threading
from functools import partial

import pytest
import torch
from benchmarks import timing
from benchmarks.contest import Outcome, Standings, contest
from benchmarks.peers import peer_forms
from benchmarks.peers.pytorch import sdpa
from benchmarks.problems import Shape
from benchmarks.reference import forward_check

import jitattn

LONG_ROWS = Shape(1, 4, 2, 1, 65536, 16, 16, 0)


def in_eight_bits(x):
    step = x.abs().max().float() / 127
    return ((x / step).round() * step).to(x.dtype)


@pytest.mark.parametrize(
    ("dtype", "coarsen"), [("f32", lambda x: x.half().float()), ("bf16", in_eight_bits)]
)
def test_a_peer_with_a_coarser_cache_is_refused(dtype, coarsen):
    inputs = q, k, v = LONG_ROWS.inputs(dtype)
    ours = {"jitattn": partial(jitattn.attention, *inputs)}
    check = forward_check(LONG_ROWS, dtype, inputs, ours["jitattn"]())
    peers = peer_forms(["pytorch"], "decode", LONG_ROWS, inputs)
    assert contest(ours, peers, check, rounds=1).best[1] in peers["pytorch"]
    peers["other"] = {
        "coarse": partial(sdpa, LONG_ROWS, [q, coarsen(k), coarsen(v)], torch.float32)
    }
    with pytest.raises(AssertionError, match=r"(?s)from float64.*result of coarse"):
        contest(ours, peers, check)


def test_standings_take_each_peers_best_form(capsys):
    standings = Standings()
    standings.add("first", Outcome({"jitattn": 1}, {"a": {"a1": 9, "a2": 2}, "b": {"b1": 4}}))
    standings.add("second", Outcome({"jitattn": 2}, {"a": {"a1": 16, "a2": 20}, "b": {"b1": 2}}))
    standings.report()
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]] == [
        "a 4.00x 2.00x 1 of 2",
        "b 2.00x 1.00x 1 of 2",
        "the slowest problem: 1.00x on second, against b1",
    ]


def test_a_spinning_thread_is_seen():
    done = threading.Event()

    def spin():
        while not done.is_set():
            hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)  # This lets go of the GIL.

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        assert any(timing.another_thread_runs() for _ in range(1000))
    finally:
        done.set()
        thread.join()
