"""PyTorch's scaled_dot_product_attention."""

from functools import partial
from typing import Any

import torch

from benchmarks.peers.forms import Forms, folded
from benchmarks.problems import Shape


def sdpa(shape: Shape, inputs: list[Any], compute_dtype: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(
        *(x.to(compute_dtype) for x in inputs),
        is_causal=bool(shape.causal),
        enable_gqa=shape.h != shape.hkv,
    ).to(inputs[0].dtype)


def compute_dtypes(stored: Any) -> dict[str, Any]:
    return {"sdpa": stored} | ({} if stored == torch.float32 else {"sdpa_via_f32": torch.float32})


def forward(shape: Shape, inputs: list[Any]) -> Forms:
    dtypes = compute_dtypes(inputs[0].dtype)
    return {name: partial(sdpa, shape, inputs, dtype) for name, dtype in dtypes.items()}


def decode(shape: Shape, inputs: list[Any]) -> Forms:
    return {"sdpa": partial(sdpa, shape, inputs, inputs[0].dtype), **folded(forward, shape, inputs)}


def training(shape: Shape, inputs: list[Any], d_out: Any) -> Forms:
    leaves = [x.clone().requires_grad_() for x in inputs]

    def gradients(compute_dtype: Any) -> Any:
        return torch.autograd.grad(sdpa(shape, leaves, compute_dtype), leaves, d_out)

    return {name: partial(gradients, each) for name, each in compute_dtypes(d_out.dtype).items()}
