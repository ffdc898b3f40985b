"""Lets torch.compile capture a score_mod and a mask_mod just as it does for PyTorch's own.

Dynamo turns each into a graph whose last inputs are the tensors and numbers that it closes over.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.variables.higher_order_ops import _hop_name_to_variable_class
from torch._ops import HigherOrderOperator
from torch.fx import Interpreter
from torch.nn.attention.flex_attention import noop_mask

from jitattn._flex import attention

_NAME = "jitattn_flex_attention"


def _as_number(x: Tensor) -> Tensor:
    """A float that changes between calls comes as a tensor, and may as well stay one."""
    x = x.detach()
    x.jitattn_is_number = True
    return x


def _call_method(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name == "item":
        return _as_number(args[0]) if isinstance(args[0], Tensor) else args[0]
    return getattr(args[0], name)(*args[1:], **kwargs)


def _call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    is_arithmetic = getattr(function, "__module__", None) == "_operator"
    of_numbers = all(hasattr(x, "jitattn_is_number") for x in args if isinstance(x, Tensor))
    return (
        _as_number(result)
        if is_arithmetic and of_numbers and isinstance(result, Tensor)
        else result
    )


def _with_captured(graph: Any, captured: tuple[Any, ...]) -> Callable[..., Any]:
    def modifier(*inputs: Any) -> Any:
        interpreter = Interpreter(graph)
        interpreter.extra_traceback = False
        interpreter.call_method, interpreter.call_function = _call_method, _call_function
        return interpreter.run(*inputs, *captured)

    return modifier


class _FlexAttention(HigherOrderOperator):  # type: ignore[misc]
    """It has the arguments of PyTorch's operator. It is never dispatched, but decomposes."""

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        score_graph: Any,
        blocks_and_graph: tuple[Any, ...],
        scale: float | None,
        wanted: dict[str, bool],
        score_captured: tuple[Any, ...] = (),
        mask_captured: tuple[Any, ...] = (),
    ) -> tuple[Tensor, ...]:
        *blocks, mask_graph = blocks_and_graph
        score_mod = _with_captured(score_graph, score_captured)
        mask_mod = _with_captured(mask_graph, mask_captured)
        return attention.run(q, k, v, score_mod, (*blocks, mask_mod), scale, **wanted)


_operator = _FlexAttention(_NAME)
_hop_name_to_variable_class[_NAME] = _hop_name_to_variable_class["flex_attention"]


def _unchanged(score: Any, b: Any, h: Any, q: Any, kv: Any) -> Any:
    return score


def run(
    q: Tensor, k: Tensor, v: Tensor, score_mod: Any, mask: Any, scale: Any, **wanted: bool
) -> Any:
    """As `attention.run`, but Dynamo can trace it."""
    if not torch.compiler.is_dynamo_compiling():
        return attention.run(q, k, v, score_mod, mask, scale, **wanted)
    score_mod = _unchanged if score_mod is None else score_mod
    return _operator(q, k, v, score_mod, mask or (noop_mask,), scale, wanted)
