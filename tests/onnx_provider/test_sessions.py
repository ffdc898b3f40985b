"""What the provider claims, how it fails, and how it lives in a session."""

import dataclasses
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import jitattn.onnxruntime
from onnx_provider.nodes import (
    CACHED,
    Node,
    assert_close,
    claimed,
    cpu_session,
    options,
    our_session,
    run,
    to_value,
)
from onnx_provider.random_nodes import Draw

floats = Draw(0, "f4").floats


def integers(*numbers):
    return np.array(numbers, np.int32)


FLAT = {name: floats(2, 1, 32) for name in "qkv"}
PAST = {name: floats(2, 2, 8, 16) for name in ("past_key", "past_value")}
PLAIN = Node("Attention", {name: floats(2, 2, 300, 16) for name in "qkv"})
MULTI = Node(
    "MultiHeadAttention", FLAT | PAST | {"past_length": integers(5)}, {"num_heads": 2}, CACHED
)
GROUPED = Node(
    "GroupQueryAttention",
    FLAT
    | PAST
    | {"last_keys": integers(5, 3), "total": integers(6), "cos": floats(8, 8), "sin": floats(8, 8)},
    {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1},
    CACHED,
)


def with_attributes(node, **attributes):
    return dataclasses.replace(node, attributes=node.attributes | attributes)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (PLAIN.changed(mask=np.ones((300, 300), np.int32)), "mask is not float"),
        (PLAIN.changed(v=floats(2, 2, 300, 600)), "head size of 600"),
        (with_attributes(PLAIN, softmax_precision=11), "softmax_precision"),
        (MULTI.changed(beams=np.zeros((2, 1, 8), np.int32)), "input 9, beams"),
        (dataclasses.replace(PLAIN, outputs=("out", "", "", "scores")), "output 3, scores"),
        (GROUPED.changed(query_lengths=integers(1, 1)), "input 16, query_lengths"),
        (with_attributes(GROUPED, sliding_window_cache=1, local_window_size=4), "sets sliding"),
        (with_attributes(GROUPED, k_quant_type="PER_TENSOR"), "sets k_quant_type"),
        (with_attributes(GROUPED, local_window_size=0), "local_window_size is 0"),
    ],
)
def test_a_node_is_left_to_the_cpu_provider_and_the_log_says_why(node, reason, capfd):
    verbose = options()
    verbose.log_severity_level = 1
    assert claimed(our_session(node.model(shapes=True), verbose)) == []
    lines = [line for line in capfd.readouterr().err.splitlines() if "jitattn leaves" in line]
    assert f"the {node.operator} node 'node', since" in lines[0]
    assert reason in lines[0]


@pytest.mark.parametrize(
    ("node", "inputs", "message"),
    [
        (PLAIN, {"q": floats(300, 16)}, "Q has the shape .300, 16., but needs 4 dims"),
        (PLAIN, {"q": floats(2, 300, 32)}, "does not divide into 0 heads"),
        (PLAIN, {"q": floats(2, 3, 300, 16)}, "K has 2 heads, which does not divide Q"),
        (PLAIN, {"v": floats(2, 2, 299, 16)}, "V has the shape .* does not suit"),
        (PLAIN.changed(mask=floats(300)), {"mask": floats(301)}, "does not broadcast"),
        (PLAIN.changed(lengths=np.array([3, 4])), {"lengths": np.array([3, 301])}, "is 301"),
        (MULTI, {"past_length": integers(8)}, "do not fit a cache of 8"),
        (MULTI, {"past_length": integers(-1)}, "after -1"),
        (MULTI, {"past_value": floats(2, 2, 7, 16)}, "past_value has the shape"),
        (MULTI.changed(bias=floats(96)), {"bias": floats(64)}, "must have .96."),
        (MULTI.changed(padding=integers(6, 6)), {"padding": integers(6)}, "does not suit 2"),
        (GROUPED, {"last_keys": integers(5, 8)}, r"seqlens_k\[1\] is 8"),
        (GROUPED, {"last_keys": integers(-1, 3)}, r"seqlens_k\[0\] is -1"),
        (GROUPED, {"last_keys": integers(5)}, "the batch is 2"),
        (GROUPED, {"total": integers(2**31 - 1)}, "there are 8 past and 1 new"),
        (GROUPED, {"cos": floats(5, 8)}, "position 5 is not among the 5 rows"),
        (GROUPED, {"cos": floats(8, 9)}, "at most half the head size"),
        (GROUPED, {"k": floats(2, 2, 32), "v": floats(2, 2, 32)}, "key has 2 tokens"),
    ],
)
def test_bad_input_is_an_error_that_the_session_survives(node, inputs, message):
    session = node.session()
    before = run(session, node.inputs)
    with pytest.raises(InvalidArgument, match=f"jitattn: .*{message}"):
        session.run(None, node.inputs | inputs)
    np.testing.assert_equal(run(session, node.inputs), before)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_dims(batch, queries, keys):
    rows = floats(batch, 2, keys, 16)
    (out,) = PLAIN.changed(q=floats(batch, 2, queries, 16), k=rows, v=rows).ours()
    np.testing.assert_array_equal(out, np.zeros((batch, 2, queries, 16), "f"), strict=True)


@pytest.mark.parametrize("node", [MULTI, GROUPED], ids=lambda node: node.operator)
def test_decoding_in_buffers_that_past_and_present_share(node):
    results = []
    for session in (node.session(), cpu_session(node.model())):
        caches, outs = {name: to_value(x) for name, x in PAST.items()}, []
        for past in (5, 6, 7):
            lengths = {"past_length": [past], "last_keys": [past, past - 2], "total": [past + 1]}
            inputs = node.inputs | {name: integers(*each) for name, each in lengths.items()}
            values = {name: to_value(inputs[name]) for name in node.inputs} | caches
            binding = session.io_binding()
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_output("out")
            for name, cache in zip(CACHED[1:], caches.values(), strict=True):
                binding.bind_ortvalue_output(name, cache)
            session.run_with_iobinding(binding)
            outs.append(binding.copy_outputs_to_cpu()[0])
        results.append([*outs, *(cache.numpy().copy() for cache in caches.values())])
    assert_close(*results)
    assert not np.array_equal(results[0][-1], PAST["past_value"])


def test_a_past_cache_needs_no_present_one():
    assert_close(dataclasses.replace(MULTI, outputs=("out",)).ours(), MULTI.on_cpu_provider()[:1])


def test_a_node_in_a_branch_between_other_nodes_shows_in_the_profile(tmp_path):
    def branch(name, node):
        node.output[0] = name
        result = helper.make_tensor_value_info(name, 1, None)
        return helper.make_graph([node], name, [], [result])

    branches = {
        "then_branch": branch("attended", PLAIN.proto()),
        "else_branch": branch("same", helper.make_node("Identity", ["q"], ["same"])),
    }
    nodes = [
        helper.make_node("If", ["flag"], ["chosen"], **branches),
        helper.make_node("Neg", ["chosen"], ["out"]),
    ]
    node, profiled = PLAIN.changed(flag=np.array(True)), options()
    profiled.enable_profiling, profiled.profile_file_prefix = True, str(tmp_path / "profile")
    session = our_session(node.model(nodes=nodes), profiled)
    assert_close(run(session, node.inputs), [-PLAIN.on_cpu_provider()[0]])
    events = [
        each.get("args", {}) for each in json.loads(Path(session.end_profiling()).read_text())
    ]
    assert {each["op_name"]: each["provider"] for each in events if "provider" in each} == {
        "Attention": jitattn.onnxruntime.PROVIDER,
        "If": "CPUExecutionProvider",
        "Neg": "CPUExecutionProvider",
    }


def test_threads_share_a_session():
    session = PLAIN.session()
    feeds = [PLAIN.inputs | {"q": PLAIN.inputs["q"] * (1 + i / 8)} for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: run(session, feed), feeds))
    np.testing.assert_equal(together, [run(session, feed) for feed in feeds])


def test_it_starts_no_pool_of_its_own():
    session = our_session(PLAIN.model(), options(threads=7))
    before = set(os.listdir("/proc/self/task"))
    assert_close(run(session, PLAIN.inputs), PLAIN.on_cpu_provider())
    assert len(set(os.listdir("/proc/self/task")) - before) <= 1  # The one that compiles.


def test_bad_options():
    with pytest.raises(TypeError, match="SessionOptions"):
        jitattn.onnxruntime.enable(None)
    jitattn.onnxruntime.enable(options())
    devices = [each for each in onnxruntime.get_ep_devices() if "jitattn" in each.ep_name]
    given = options()
    given.add_provider_for_devices(devices, {"threads": "many"})
    with pytest.raises(Exception, match="jitattn: the option threads is 'many'"):
        onnxruntime.InferenceSession(
            PLAIN.model().SerializeToString(), given, enable_fallback=False
        )


def test_enabling_twice_is_enabling_once():
    node = Node("Attention", {name: Draw(0, "f4").floats(1, 1, 4, 8) for name in "qkv"})
    given = options()
    jitattn.onnxruntime.enable(given)
    assert claimed(our_session(node.model(), given)) == ["Attention"]
