"""The dtype that PyTorch would give each traced value, by name. A kernel has only three types."""

import functools
import re
from collections.abc import Sequence
from typing import Any

# Python's numbers, which take the dtype of a tensor that they meet, and otherwise these.
NUMBERS = {"int": "int64", "float": "float32"}
COMPARISONS = ("({} < {})", "({} <= {})", "({} == {})", "({} != {})")
# How the templates begin whose result is a float, whatever they are given.
_FLOAT = ("float(", "(float(", "cos", "exp", "log", "rsqrt", "sigmoid", "sin", "sqrt", "tanh")


def kind(name: str) -> str:
    return "bool" if name == "bool" else "int" if "int" in name else "float"


def bits(name: str) -> int:
    return int(name.lstrip("abcdefghijklmnopqrstuvwxyz") or 0)


@functools.lru_cache(256)
def _named(text: str) -> str | None:
    found = re.search(r"bool|u?int\d*|b?float\d*", text)
    return found and {"int": "int64", "float": "float64"}.get(found[0], found[0])


def named(dtype: Any) -> str | None:
    """Of PyTorch's, NumPy's or Python's type. A device has none."""
    return _named(str(dtype))


def of_array(array: Any) -> str:
    if isinstance(array, bool):
        return "bool"
    # torch.compile may hold a number in a tensor.
    if hasattr(array, "dtype") and not hasattr(array, "jitattn_is_number"):
        return named(array.dtype) or "float32"
    name = str(getattr(array, "dtype", type(array).__name__)).lower()
    return kind(name) if "int" in name or "float" in name else "float32"


@functools.cache
def promoted(*names: str) -> str:
    highest = max(map(kind, names), key=("bool", "int", "float").index)
    tensors = {name for name in names if kind(name) == highest and name not in NUMBERS}
    if not tensors:
        return highest if all(name in NUMBERS for name in names) else NUMBERS[highest]
    widest = max(map(bits, tensors))
    name, *rivals = (name for name in tensors if bits(name) == widest)
    return f"{highest}{2 * widest}" if rivals else name


def of_result(template: str, operands: Sequence[str]) -> str:
    if not operands:
        return "float32" if template == "score" else "int64"
    if template in COMPARISONS or template == "bool({})":
        return "bool"
    if template.startswith(("int(", "size(")):
        return "int64"
    if template.startswith(_FLOAT):
        return promoted(*operands, "float")
    if template.startswith("where("):
        name = promoted(*operands[-2:])
        return NUMBERS.get(name, name)
    return promoted(*operands)
