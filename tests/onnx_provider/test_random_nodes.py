"""Random nodes against the CPU provider, or against ONNX's reference for its own operator."""

import os

import numpy as np
import pytest

from onnx_provider import random_nodes
from onnx_provider.nodes import assert_close
from onnx_provider.random_nodes import Draw

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "30"))
CONTRIBUTED = [random_nodes.multi_head_attention, random_nodes.group_query_attention]


def assert_like_cpu_provider(node, tolerance=None):
    found, wanted = node.ours(), node.on_cpu_provider()
    if "local_window_size" in node.attributes:
        # The CPU provider's own kernels disagree on where a padding query's window lies.
        real = np.arange(found[0].shape[1]) <= node.inputs["last_keys"][:, None]
        found[0], wanted[0] = found[0][real], wanted[0][real]
    assert_close(found, wanted, tolerance)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_attention(seed):
    node = random_nodes.attention(Draw(seed))
    assert_close(node.ours(), node.by_reference())


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("make", CONTRIBUTED)
def test_contributed_operator(make, seed):
    assert_like_cpu_provider(make(Draw(seed)))


@pytest.mark.parametrize("seed", range(EXAMPLES // 15))
@pytest.mark.parametrize("make", CONTRIBUTED)
def test_heads_that_are_too_wide_for_a_kernel_and_were_not_declared(make, seed):
    assert_like_cpu_provider(make(Draw(seed, "f4", columns=592)), 1e-4)


@pytest.mark.parametrize("parts", ["qkv", "kv"])
def test_packed_inputs_that_the_cpu_provider_lacks(parts):
    draw = Draw(0, "f4")
    split = {name: draw.floats(2, 9, 4, 16) for name in "qkv"}
    inputs = {name: x.reshape(2, 9, 64) for name, x in split.items()} | {"bias": draw.floats(192)}
    plain = random_nodes.Node("MultiHeadAttention", inputs, {"num_heads": 4})
    packed = dict.fromkeys(parts) | {parts[0]: np.stack([split[name] for name in parts], 3)}
    assert_close(plain.changed(**packed).ours(), plain.on_cpu_provider())
