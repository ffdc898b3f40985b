"""C++ modifiers, compiled by the real NVRTC and hiprtc."""

import os

import pytest
import torch
from reference import assert_accurate, random_qkv

import jitattn
from jitattn import DeviceCode

TARGET = os.environ.get("JITATTN_SIMULATE")
Q, K, V = random_qkv(2, 2, 150, 280, 32, "f16", hkv=1)
DOC = torch.arange(560).view(2, 280) // 90
GAIN = torch.rand(2, generator=torch.Generator().manual_seed(0))

pytestmark = pytest.mark.skipif(TARGET == "gfx950", reason="the tests' hiprtc does not know it")


def on_this_target(**options):
    """The CPU refuses, and says what to do."""
    if TARGET:
        return jitattn.attention(Q, K, V, **options)
    with pytest.raises(jitattn.InvalidArgument, match="for GPUs; on a CPU, write the modifier as"):
        jitattn.attention(Q, K, V, **options)
    return None


def test_a_score_and_a_mask_with_tables():
    score = (
        "if (kv < 2) return -INFINITY;\nreturn tanhf(score) * gain[h] * __expf(rate * abs(q - kv));"
    )
    mask = "return doc(b, q + q_offset) == doc(b, kv + 1);"
    tables = {"doc": DOC, "gain": GAIN, "rate": -0.01}
    out = on_this_target(score_mod=DeviceCode(score), mask_mod=DeviceCode(mask), tables=tables)
    padded = torch.nn.functional.pad(DOC, (0, 1))
    if TARGET:
        assert_accurate(
            out,
            Q,
            K,
            V,
            score_mod=lambda s, b, h, q, kv: s.tanh() * GAIN[h] * (-0.01 * abs(q - kv)).exp(),
            mask_mod=lambda b, h, q, kv: (DOC[b, q + 130] == padded[b, kv + 1]) & (kv >= 2),
        )


def test_a_long_body():
    out = on_this_target(score_mod=DeviceCode("return score + sinf(0.25f * (q - kv));"))
    if TARGET:
        assert_accurate(out, Q, K, V, score_mod=lambda s, b, h, q, kv: s + (0.25 * (q - kv)).sin())
