"""oneDNN's attention, as the patterns that its Graph API fuses."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peers.forms import Call, Forms, bound, causal_bias, convert, folded
from benchmarks.peers.onednn_graph import Compiled, Graph, Value
from benchmarks.problems import Shape


class Attention(Graph):
    """Starts with the scores. Under GQA, tensors are [batch, KV heads, group, length, dim]."""

    def __init__(self, shape: Shape, inputs: list[Any]) -> None:
        super().__init__()
        self.shape, self.dtype = shape, inputs[0].dtype
        self.q, self.k, self.v = map(self.input, inputs)
        self.scale = self.input(torch.tensor([shape.d**-0.5]))
        products = self.add("matmul", [self.q, self.k], self.rows(shape.sk), transpose_b=True)
        self.scores = self.add("multiply", [products, self.scale], self.rows(shape.sk))
        if shape.causal:
            # On a CPU, a mask that is made from indices turns the fused kernel off.
            bias = causal_bias(shape, self.dtype).view(*[1] * (inputs[0].ndim - 2), shape.sq, -1)
            self.scores = self.add("add", [self.scores, self.input(bias)], self.rows(shape.sk))

    def rows(self, width: int, dtype: Any = torch.float32) -> Value:
        """An intermediate with a row for each query."""
        return self.value([*self.q.memory.shape[:-1], width], dtype)

    def finish_forward(self, out: Any, *lse: Any) -> Compiled:
        weights = self.rows(self.shape.sk, self.dtype)
        self.add("softmax", [self.scores], weights, *map(self.output, lse), axis=-1)
        self.add("matmul", [weights, self.v], self.output(out))
        return Compiled(self)

    def finish_backward(self, out: Any, lse: Any, d_out: Any, gradients: list[Any]) -> Compiled:
        def step(kind: str, *inputs: Value, **attributes: Any) -> Value:
            return self.add(kind, list(inputs), self.rows(self.shape.sk), **attributes)

        def narrow(x: Value) -> Value:
            if self.dtype == torch.float32:
                return x
            return self.add("type_cast", [x], self.rows(self.shape.sk, self.dtype))

        def sum_over_queries(left: Value, right: Value, gradient: Any) -> None:
            total = self.output(gradient)
            if self.shape.group == 1:
                self.add("matmul", [left, right], total, transpose_a=True)
                return
            each = self.value([*out.shape[:3], *gradient.shape[3:]], self.dtype)
            self.add("matmul", [left, right], each, transpose_a=True)
            self.add("reduce_sum", [each], total, axes=[2], keep_dims=True)

        upstream = self.input(d_out)
        weights = step("exp", step("subtract", self.scores, self.input(lse)))
        terms = self.add("multiply", [self.input(out), upstream], self.rows(self.shape.dv))
        delta = self.add("reduce_sum", [terms], self.rows(1), axes=[out.ndim - 1], keep_dims=True)
        d_weights = step("matmul", upstream, self.v, transpose_b=True)
        d_scores = step("multiply", weights, step("subtract", d_weights, delta))
        d_products = narrow(step("multiply", d_scores, self.scale))
        self.add("matmul", [d_products, self.k], self.output(gradients[0]))
        sum_over_queries(d_products, self.q, gradients[1])
        sum_over_queries(narrow(weights), upstream, gradients[2])
        return Compiled(self)


def grouped(shape: Shape, tensors: list[Any]) -> list[Any]:
    return [x.unflatten(1, (shape.hkv, -1)) if shape.group > 1 else x for x in tensors]


def named(kernel: Compiled) -> str:
    """With few heads for each thread, it runs each operation over all of the scores in turn."""
    return "onednn" if "sdp_decomp" in kernel.log() else "onednn_unfused"


def forward_in(dtype: Any, shape: Shape, inputs: list[Any]) -> tuple[str, Call]:
    arrays = [bound(x, dtype) for x in inputs]
    out = torch.zeros(shape.b, shape.h, shape.sq, shape.dv, dtype=dtype)
    kernel = Attention(shape, grouped(shape, arrays)).finish_forward(*grouped(shape, [out]))

    def call() -> Any:
        convert(arrays, inputs)
        kernel()
        return out.to(inputs[0].dtype)

    return named(kernel), call


def training_in(dtype: Any, shape: Shape, tensors: list[Any]) -> tuple[str, Call]:
    """On a CPU its backward pass is one partition, but never one kernel."""
    arrays = [bound(x, dtype) for x in tensors]
    *inputs, d_out = grouped(shape, arrays)
    out, lse = torch.zeros_like(d_out), torch.zeros(*d_out.shape[:-1], 1)
    gradients = [torch.zeros_like(x) for x in arrays[:3]]
    first = Attention(shape, inputs).finish_forward(out, lse)
    second = Attention(shape, inputs).finish_backward(out, lse, d_out, grouped(shape, gradients))

    def call() -> Any:
        convert(arrays, tensors)
        first()
        second()
        return [x.to(tensors[0].dtype) for x in gradients]

    return named(second), call


def in_each_dtype(make: Callable[..., tuple[str, Call]], shape: Shape, tensors: list[Any]) -> Forms:
    name, call = make(torch.float32, shape, tensors)
    if tensors[0].dtype == torch.float32:
        return {name: call}
    forms = {f"{name}_via_f32": call}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        forms.update([make(tensors[0].dtype, shape, tensors)])
    return forms


def forward(shape: Shape, inputs: list[Any]) -> Forms:
    return in_each_dtype(forward_in, shape, inputs)


def decode(shape: Shape, inputs: list[Any]) -> Forms:
    return folded(forward, shape, inputs)


def training(shape: Shape, inputs: list[Any], d_out: Any) -> Forms:
    return in_each_dtype(training_in, shape, [*inputs, d_out])
