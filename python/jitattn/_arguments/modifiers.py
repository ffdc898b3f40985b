"""From the options score_mod, mask_mod and tables to what the C API takes."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitattn import expr
from jitattn._errors import InvalidArgument

_INPUTS = {"score_mod": ("score", "b", "h", "q", "kv"), "mask_mod": ("b", "h", "q", "kv")}


@dataclass(frozen=True)
class DeviceCode:
    """A modifier for GPUs, as the body of a C++ function. It is code, and runs unchecked."""

    body: str


def _text(name: str, text: Any) -> str:
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InvalidArgument(f"{name} is {text!r}; use an expression, a function or DeviceCode")
    return text.encode(errors="replace").decode()


def traced(name: str, function: Any, tables: dict[str, Any], device: Any = "cpu") -> str:
    """The function as an expression. The tables that it reads are added to `tables`."""
    inputs = [expr._Input(each, device) for each in _INPUTS[name]]
    try:
        result = function(*inputs)
    except TypeError:
        try:
            inspect.signature(function).bind(*inputs)
        except TypeError:
            raise InvalidArgument(f"{name} must take ({', '.join(_INPUTS[name])})") from None
        raise
    except AttributeError as error:
        if "a traced value" not in str(error):
            raise
        raise InvalidArgument(f"in {name}, {error}; see jitattn.expr for what it has") from error
    if result is None:
        raise InvalidArgument(f"{name} returned None")
    return expr.text_of(result, tables)


def _value(value: Any) -> Any:
    """An int or a float is passed as a number, and anything else as an array."""
    if isinstance(value, expr.Table):
        value = value.array
    if isinstance(value, int | np.integer | np.bool_):
        return int(value) if -(2**31) <= value < 2**31 else np.int64(value)
    return float(value) if isinstance(value, float | np.floating) else value


def resolve(options: Mapping[str, Any]) -> tuple[Any, ...]:
    """score_mod, score_code, mask_mod and mask_code, each a text or None, and then the tables."""
    given = {} if options.get("tables") is None else options["tables"]
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() for name in given
    ):
        raise InvalidArgument("tables must map names to arrays or numbers, as in {'doc': doc}")
    tables = dict(given)
    texts: list[str | None] = []
    for name in _INPUTS:
        modifier = options.get(name)
        if modifier is None:
            texts += [None, None]
        elif isinstance(modifier, DeviceCode):
            texts += [None, _text(name, modifier.body)]
        elif callable(modifier):
            texts += [traced(name, modifier, tables), None]
        else:
            texts += [_text(name, modifier), None]
    return *texts, {name: _value(value) for name, value in tables.items()}
