"""OpenVINO's CPU plug-in: its fused attention subgraph, and its attention with a KV cache."""

import sys
from functools import cache
from typing import Any

import numpy as np
import torch

from benchmarks.peers.forms import Call, Forms, bound, causal_bias, convert, folded
from benchmarks.problems import Shape

# The package imports its model converter if it can, and that reports its use over the network.
sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino.op.util import Variable, VariableInfo  # noqa: E402

TYPES = {torch.float32: ov.Type.f32, torch.float16: ov.Type.f16, torch.bfloat16: ov.Type.bf16}


@cache
def core() -> Any:
    return ov.Core()


def compute_dtype(stored: Any) -> Any:
    has_bf16 = "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return stored if has_bf16 else torch.float32


def shared(x: Any) -> Any:
    """The same memory, as OpenVINO's tensor."""
    words = x.view(torch.int16) if x.dtype == torch.bfloat16 else x
    return ov.Tensor(words.numpy(), list(x.shape), TYPES[x.dtype])


def compile_model(model: Any, compute: Any, cached: Any) -> Any:
    """Left alone, it computes f32 models in bf16 where it can, and keeps its cache in 8 bits."""
    settings = {
        "INFERENCE_PRECISION_HINT": TYPES[compute],
        "KV_CACHE_PRECISION": TYPES[cached],
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    return core().compile_model(model, "CPU", settings)


def layers(compiled: Any) -> set[str]:
    nodes = compiled.get_runtime_model().get_ordered_ops()
    return {node.get_rt_info()["layerType"].astype(str) for node in nodes}


def bind(request: Any, shape: Shape, inputs: list[Any], compute: Any) -> Call:
    arrays = [bound(x, compute) for x in inputs]
    out = torch.zeros(shape.b, shape.h, shape.sq, shape.dv, dtype=compute)
    for index, x in enumerate(arrays):
        request.set_input_tensor(index, shared(x))
    request.set_output_tensor(shared(out))

    def call() -> Any:
        convert(arrays, inputs)
        request.infer(share_outputs=True)
        return out.to(inputs[0].dtype)

    return call


def stateless(shape: Shape, inputs: list[Any]) -> Forms:
    """The pattern that it compiles into one kernel, which wants K transposed and no groups.

    Its ScaledDotProductAttention becomes the same kernel, after passes to scale and transpose.
    """
    compute = compute_dtype(inputs[0].dtype)
    k, v = (x.repeat_interleave(shape.group, 1) if shape.group > 1 else x for x in inputs[1:])
    inputs = [inputs[0], k.mT.contiguous(), v]
    q, k, v = parameters = [ops.parameter(list(x.shape), TYPES[compute]) for x in inputs]

    def constant(x: Any) -> Any:
        return ops.constant(x.numpy(), TYPES[compute])

    scores = ops.multiply(ops.matmul(q, k, False, False), constant(torch.tensor(shape.d**-0.5)))
    if shape.causal:
        scores = ops.add(scores, constant(causal_bias(shape, torch.float32)[None, None]))
    out = ops.matmul(ops.softmax(scores, 3), v, False, False)
    compiled = compile_model(ov.Model([out], parameters), compute, compute)
    # It declines to fuse some shapes.
    name = "openvino_unfused" if "MatMul" in layers(compiled) else "openvino"
    return {name: bind(compiled.create_infer_request(), shape, inputs, compute)}


def cached_model(shape: Shape, dtype: Any) -> Any:
    """A layer as language models are exported, with K and V as its state."""
    sizes = [(shape.h, shape.d), (shape.hkv, shape.d), (shape.hkv, shape.dv)]
    q, k, v = (ops.parameter([-1, heads, -1, dim], dtype) for heads, dim in sizes)
    beams = ops.parameter([-1], ov.Type.i32)
    assignments = []

    def with_past(name: str, new: Any, dim: int) -> Any:
        info = VariableInfo()
        info.variable_id, info.data_shape, info.data_type = name, new.get_partial_shape(), dtype
        variable = Variable(info)
        empty = ops.constant(np.zeros((shape.b, shape.hkv, 0, dim), np.float32), dtype)
        whole = ops.concat([ops.gather(ops.read_value(empty, variable), beams, 0), new], 2)
        assignments.append(ops.assign(whole, variable))
        if shape.group == 1:
            return whole
        # The fused kernel takes this for GQA, and repeats nothing.
        ones = ops.constant(np.ones((1, 1, shape.group, 1, 1), np.float32), dtype)
        return ops.reshape(ops.multiply(ops.unsqueeze(whole, 2), ones), [0, shape.h, -1, dim], True)

    out = ops.scaled_dot_product_attention(
        q, with_past("k", k, shape.d), with_past("v", v, shape.dv), causal=bool(shape.causal)
    )
    return ov.Model([ops.result(out)], assignments, [q, k, v, beams])


def cached_request(shape: Shape, stored: Any) -> Any:
    compute = compute_dtype(stored)
    # Where it cannot compute in bf16, it would keep a bf16 cache in f32.
    cached = stored if compute == stored else torch.float16
    compiled = compile_model(cached_model(shape, TYPES[compute]), compute, cached)
    if "ScaledDotProductAttention" not in layers(compiled) or "Concatenation" in layers(compiled):
        raise RuntimeError(f"OpenVINO did not fuse its cache: {sorted(layers(compiled))}")
    request = compiled.create_infer_request()
    request.set_input_tensor(3, ov.Tensor(np.arange(shape.b, dtype=np.int32)))
    return request


def cached_prompt(shape: Shape, inputs: list[Any]) -> Call:
    """Its one kernel with a causal flag and groups. It also fills the cache."""
    request = cached_request(shape, inputs[0].dtype)
    call = bind(request, shape, inputs, compute_dtype(inputs[0].dtype))
    return lambda: (request.reset_state(), call())[1]


def cached_step(shape: Shape, inputs: list[Any]) -> Call:
    """It must append a key in each call, so only its first call sees exactly the problem's keys."""
    q, k, v = inputs
    request, compute = cached_request(shape, q.dtype), compute_dtype(q.dtype)
    for state in request.query_state():
        past = {"k": k, "v": v}[state.name][:, :, :-2].to(compute).contiguous()
        state.state = shared(past)

    def appending(key: int) -> Call:
        return bind(request, shape, [q, *(x[:, :, [key]] for x in (k, v))], compute)

    # The first step may move the cache, to make room for later ones.
    appending(-2)()
    return appending(-1)


def forward(shape: Shape, inputs: list[Any]) -> Forms:
    forms = stateless(shape, inputs)
    if shape.sq == shape.sk:
        forms["openvino_cached"] = cached_prompt(shape, inputs)
    return forms


def decode(shape: Shape, inputs: list[Any]) -> Forms:
    return {"openvino_cached": cached_step(shape, inputs), **folded(stateless, shape, inputs)}
