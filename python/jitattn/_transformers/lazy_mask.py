"""A tensor that is built when its values are first reached, so that until then none has changed."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_VIEWS = frozenset({"data", "T", "mT", "H", "mH", "real", "imag"})  # Other properties describe.
_DESCRIPTIONS = frozenset({"dim", "size", "numel", "is_floating_point", "get_device"})
_MOVES = frozenset({"to", "cpu", "cuda"})
_COPIES = _MOVES | {"clone", "contiguous", "detach"}
_ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
]
_OPERATORS = frozenset(
    f"__{name}__"
    for name in (
        *(side + name for name in _ARITHMETIC for side in ("", "r", "i")),
        *["getitem", "setitem", "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"],
    )
)


def empty_rows(mask: Tensor) -> Tensor:
    return (mask <= torch.finfo(mask.dtype).min).all(-1, keepdim=True)


class _TorchFunction:
    """Hidden from torch.compile, which would take `mask += x` for `x + mask`. It breaks instead."""

    def __get__(self, *_: Any) -> Any:
        return torch._C._disabled_torch_function_impl if torch.compiler.is_compiling() else self.run

    def run(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _on_values(function, args, kwargs or {})


class LazyMask(Tensor):  # type: ignore[misc]
    """Its built values, and their copies, note in `jitattn_padded_rows` which began with no key."""

    blank: Tensor  # Of its shape, dtype and device.
    build: Callable[[], Tensor]
    built: Tensor | None

    def __new__(cls, blank: Tensor, build: Callable[[], Tensor]) -> "LazyMask":
        mask: LazyMask = Tensor._make_wrapper_subclass(
            cls, blank.shape, dtype=blank.dtype, device=blank.device
        )
        mask.blank, mask.build, mask.built = blank, build, None
        return mask

    __torch_function__ = _TorchFunction()

    # Having this also makes torch.compile follow the methods below. It would otherwise take the
    # mask for a plain tensor, and write `mask[i] = x` to memory that it does not have.
    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _on_values(function, args, kwargs or {})


def values_of(mask: LazyMask) -> Tensor:
    if mask.built is None:
        built = mask.build()
        built.jitattn_padded_rows = empty_rows(built)
        mask.built = built
    return mask.built


def _on_values(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree_map_only(LazyMask, values_of, (args, kwargs))
    return function(*args, **kwargs)


def _changes_nothing(mask: LazyMask, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name not in _MOVES:
        return name in ("contiguous", "detach")
    probe = mask.blank.new_empty(())
    return "memory_format" not in kwargs and getattr(probe, name)(*args, **kwargs) is probe


def _method(name: str) -> Callable[..., Any]:
    def method(mask: LazyMask, *args: Any, **kwargs: Any) -> Any:
        if mask.built is None and name in _DESCRIPTIONS:
            return getattr(mask.blank, name)(*args, **kwargs)
        if mask.built is None and _changes_nothing(mask, name, args, kwargs):
            return mask
        values = values_of(mask)
        result = _on_values(getattr(values, name), args, kwargs)
        if name in _COPIES and result.dtype == values.dtype:
            result.jitattn_padded_rows = values.jitattn_padded_rows.to(result.device)
        if name in _COPIES and hasattr(values, "jitattn_from_row_start"):
            result.jitattn_from_row_start = True
        return result

    return method


def _property(name: str) -> property:
    def get(mask: LazyMask) -> Any:
        lazy = mask.built is None and name not in _VIEWS
        return getattr(mask.blank if lazy else values_of(mask), name)

    def put(mask: LazyMask, value: Any) -> None:
        # Reentrant checkpointing says so of each input that it has detached.
        if mask.built is not None or name != "requires_grad" or value:
            setattr(values_of(mask), name, value)

    return property(get, put)


def _forward_everything() -> None:
    for name in dir(Tensor):
        if not name.startswith("_") or name in _OPERATORS:
            member = inspect.getattr_static(Tensor, name)
            setattr(LazyMask, name, _method(name) if callable(member) else _property(name))


_forward_everything()
