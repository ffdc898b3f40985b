"""What the peers share. A form is one way to call a library, and each library may have several.

Changes of layout and the building of graphs happen before the timing; conversions do not, but for
a KV cache that a library keeps in another 16-bit dtype.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from benchmarks.problems import Shape

Call = Callable[[], Any]
Forms = dict[str, Call]


def causal_bias(shape: Shape, dtype: Any) -> Any:
    return torch.full((shape.sq, shape.sk), -torch.inf, dtype=dtype).triu(1 + shape.sk - shape.sq)


def folded(forms: Callable[[Shape, list[Any]], Forms], shape: Shape, inputs: list[Any]) -> Forms:
    """With a group's heads along the query axis, any library's decode reads K and V once."""
    q, k, v = inputs
    rows = q.view(shape.b, shape.hkv, shape.group, shape.d)
    calls = forms(replace(shape, h=shape.hkv, sq=shape.group), [rows, k, v])

    def unfold(call: Call) -> Any:
        return call().reshape(shape.b, shape.h, 1, shape.dv)

    return {f"{name}_folded": partial(unfold, call) for name, call in calls.items()}


def bound(tensor: Any, dtype: Any) -> Any:
    """The array that a prebuilt graph reads in place of this one."""
    return tensor if tensor.dtype == dtype else torch.zeros_like(tensor, dtype=dtype)


def convert(arrays: list[Any], tensors: list[Any]) -> None:
    for array, tensor in zip(arrays, tensors, strict=True):
        if array is not tensor:
            array.copy_(tensor)
