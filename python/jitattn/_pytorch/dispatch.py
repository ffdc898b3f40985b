"""A call of attention on PyTorch's tensors: through the operator, or past it if none can tell."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from jitattn._arguments import modifiers
from jitattn._errors import InvalidArgument
from jitattn._pytorch import dropout_seeds, late_rules, operators, tensor_checks

late_rules.register()

_PLAIN_OPTIONS = operators.OPTIONS - {"seed", "score_mod", "mask_mod", "tables"}
_NO_TENSORS = frozenset({type(None), bool, float, int, str})


def _is_unobserved(q: Tensor, *others: Any) -> bool:
    """Whether nothing would see the operator, whose dispatch costs more than a small call.

    What a tensor carries that changes only its values is the native module's to resolve.
    """
    if (
        torch.compiler.is_compiling()
        or q.is_meta
        or forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    ):
        return False
    if torch._C._is_torch_function_mode_enabled() and not all(
        isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    ):
        return False
    records = torch.is_grad_enabled()
    for x in (q, *others):
        kind = type(x)
        if kind is Tensor or kind is torch.nn.Parameter:
            if records and x.requires_grad:
                return False
        elif kind not in _NO_TENSORS and (
            isinstance(x, Tensor) or (kind is dict and not _is_unobserved(q, *x.values()))
        ):
            return False
    return True


def _for_the_operator(options: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """With the seed as a tensor, and modifiers as text."""
    for name in options:
        if name not in operators.OPTIONS:
            raise InvalidArgument(
                f"unknown option '{name}'; use {', '.join(sorted(operators.OPTIONS))}"
            )
    seed = options.get("seed")
    if seed is None and options.get("dropout_p"):
        options["seed"] = dropout_seeds.drawn_seed(device)
    elif seed is not None and not isinstance(seed, Tensor):
        options["seed"] = dropout_seeds.given_seed(seed)
    if isinstance(options.get("tables"), (dict, type(None))) and all(
        isinstance(options.get(name), str | None) for name in ("score_mod", "mask_mod")
    ):
        return options
    score_mod, score_code, mask_mod, mask_code, tables = modifiers.resolve(options)
    if score_code or mask_code:
        raise InvalidArgument("the operator takes no DeviceCode; use jitattn.attention")
    return options | {"score_mod": score_mod, "mask_mod": mask_mod, "tables": tables}


def attention(q: Tensor, k: Tensor, v: Tensor, return_lse: bool, options: dict[str, Any]) -> Any:
    # Between a model's layers these lines are out of cache, so the usual call runs few of them.
    if options.get("dropout_p") or not _PLAIN_OPTIONS.issuperset(options):
        options = _for_the_operator(options, q.device)
    if _is_unobserved(q, k, v, *options.values()):
        return operators.run(q, k, v, options | {"return_lse": True} if return_lse else options)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        tensor_checks.require_strided(name, tensor, dims=2)
    out, lse = operators.attention(q, k, v, *operators.arguments_of(options, q.device))
    return (out, lse) if return_lse else out
