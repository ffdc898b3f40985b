"""ONNX Runtime's Attention and MultiHeadAttention."""

from typing import Any

import onnx
import onnxruntime
import torch

from benchmarks.peers.forms import Call, Forms, folded
from benchmarks.problems import Shape


def onnx_operator(name: str, domain: str, inputs: list[Any], **attributes: int) -> Call:
    """Neither operator has bf16 on a CPU, so that goes through f32."""
    helper, f32 = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node(name, list("qkv"), ["out"], domain=domain, **attributes)],
        name,
        [
            helper.make_tensor_value_info(n, f32, x.shape)
            for n, x in zip("qkv", inputs, strict=True)
        ],
        [helper.make_tensor_value_info("out", f32, None)],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a run, as they like to, and stop when it ends.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def call() -> Any:
        feeds = {n: x.float().numpy() for n, x in zip("qkv", inputs, strict=True)}
        return torch.from_numpy(session.run(None, feeds)[0]).to(inputs[0].dtype)

    return call


def multi_head_attention(shape: Shape, inputs: list[Any]) -> Call:
    """It wants heads inside tokens, and as many KV heads as query heads."""
    packed = [
        x.repeat_interleave(shape.h // x.shape[1], 1).transpose(1, 2).flatten(2).contiguous()
        for x in inputs
    ]
    call = onnx_operator(
        "MultiHeadAttention",
        "com.microsoft",
        packed,
        num_heads=shape.h,
        unidirectional=shape.causal,
    )
    return lambda: call().unflatten(2, (shape.h, shape.dv)).transpose(1, 2)


def forward(shape: Shape, inputs: list[Any]) -> Forms:
    return {
        "ort_attention": onnx_operator("Attention", "", inputs, is_causal=shape.causal),
        "ort_mha": multi_head_attention(shape, inputs),
    }


def decode(shape: Shape, inputs: list[Any]) -> Forms:
    return folded(forward, shape, inputs)
