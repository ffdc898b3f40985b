"""FlexAttention as calls of jitattn's operator, whose modifiers are text and tables."""

import re
from typing import Any

import torch
from torch import Tensor

import jitattn.torch
from jitattn._arguments import modifiers
from jitattn._errors import InvalidArgument
from jitattn._flex import block_masks, table_gradients, tensor_meaning
from jitattn.expr import Table

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)
# The LSE of scores this much larger is their maximum, to the last bit or to within 1e-8.
_SHARPENING = 2.0**32


def _as_tensor(value: Any, device: torch.device) -> Tensor:
    value = value.array if isinstance(value, Table) else value
    if isinstance(value, int | torch.SymInt):
        return torch.full((), value, dtype=torch.int64, device=device)
    if isinstance(value, float | torch.SymFloat):
        return torch.full((), value, dtype=torch.float32, device=device)
    if not isinstance(value, Tensor):
        return torch.as_tensor(value, device=device)
    if value.device != device and value.dim() > 0:
        raise InvalidArgument(
            f"a modifier reads a tensor on {value.device}, but query is on {device}; move it there"
        )
    return value.to(device, torch.int32 if value.dtype in _NARROW_INTEGERS else value.dtype)


def _join_dynamic_integers(
    captured: dict[str, Any], texts: dict[str, str], device: torch.device
) -> None:
    """torch.compile may make every integer dynamic, and a kernel has room for few tables."""
    names = [name for name, value in captured.items() if isinstance(value, torch.SymInt)]
    if len(names) < 2:
        return
    captured["_integers"] = torch.stack([_as_tensor(captured.pop(name), device) for name in names])
    for index, name in enumerate(names):
        texts |= {key: re.sub(rf"{name}\b", f"_integers[{index}]", x) for key, x in texts.items()}


def _max_scores(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    *definitions, result = options.get("score_mod", "score").split("; ")
    sharp = options | {"score_mod": "; ".join([*definitions, f"{result} * {_SHARPENING}"])}
    q, k, v = (x.detach() for x in (q, k, v[..., :1]))
    return jitattn.torch.attention(q, k, v, return_lse=True, **sharp)[1] / _SHARPENING


def run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Any,
    mask: tuple[Any, ...] | None,
    scale: float | None,
    *,
    max_scores: bool,
) -> tuple[Tensor, ...]:
    """Gives out, the LSE and, if asked, each row's greatest score. `mask` is a mask's contents."""
    captured: dict[str, Any] = {}
    texts = {}
    if score_mod is not None:
        score_mod = tensor_meaning.of(score_mod)
        texts["score_mod"] = modifiers.traced("score_mod", score_mod, captured, q.device)
    in_scores = [name for name, value in captured.items() if isinstance(value, Tensor)]
    if mask is not None:
        mask_mod = tensor_meaning.of(block_masks.modifier(q, k, *mask))
        texts["mask_mod"] = modifiers.traced("mask_mod", mask_mod, captured, q.device)
    texts = {name: text for name, text in texts.items() if text not in ("score", "bool((1))")}
    _join_dynamic_integers(captured, texts, q.device)

    tables = {name: _as_tensor(value, q.device) for name, value in captured.items()}
    options = {"scale": scale, "tables": {name: x.detach() for name, x in tables.items()}, **texts}
    q, k, v = jitattn.torch._autocast([q, k, v])
    out, lse = jitattn.torch.attention(q, k, v, return_lse=True, **options)
    learned = {name: tables[name] for name in in_scores if tables[name].requires_grad}
    if learned and torch.is_grad_enabled():
        out, lse = table_gradients.recorded(out, lse, q, k, v, options, learned)
    return (out, lse, _max_scores(q, k, v, options)) if max_scores else (out, lse)
