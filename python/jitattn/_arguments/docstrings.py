"""Adds a description of each argument and option to a public function's docstring."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jitattn._arguments.option_table import OPTIONS

# What a value of each form is in Python.
_TYPES = {
    "tensor": "array",
    "factor": "float or array",
    "position": "int or array",
    "number": "float",
    "count": "int",
    "flag": "bool",
    "choice": "{}",
    "diagonal": 'bool, "bottom_right" or "top_left"',
    "window": "the pair (left, right), each an int or None for no limit",
    "seed": "int, or an int64 array of one element",
    "modifier": "str, function or DeviceCode",
    "tables": "dict",
    "blueprint": "str",
    "output": "array",
    "dtype": 'a dtype, or a name such as "bf16"',
}

APPEND_ARGUMENTS = {
    "k": "The new keys, as [B, Hkv, S, D], or as [tokens, Hkv, D] with cu_seqlens.",
    "v": "The new values, laid out as k is. It is None if the cache holds only keys.",
    "k_pages": "The pages of keys to write to, as [pages, page size, Hkv, D].",
    "v_pages": "The pages of values to write to. It is None if v is.",
    "page_table": "The pages of each sequence, in order, as [B, n] integers. With None, sequence i "
    "has page i.",
    "kv_lengths": "How many tokens each sequence has before the new ones, as [B] integers.",
    "cu_seqlens": "Where each sequence's new tokens begin, and where the last ends, as [B + 1] "
    "integers.",
    "k_format": "The block format of k_pages, which is then uint8.",
    "v_format": "The block format of v_pages, which is then uint8.",
    "k_token_scales": "Where each key's scale is written, as [pages, page size, Hkv].",
    "v_token_scales": "Where each value's scale is written, as [pages, page size, Hkv].",
    "k_scale": "Divides the keys. It is the k_scale that attention will be given.",
    "v_scale": "Divides the values. It is the v_scale that attention will be given.",
    "rotary_cos": "The cosines of a rotary embedding for the first R columns of each key, as "
    "[positions, R / 2].",
    "rotary_sin": "The sines that go with rotary_cos.",
    "rotary_interleaved": "Turns columns 2i and 2i + 1 together, in place of i and i + R / 2.",
}


@functools.cache
def _entry(heading: str, text: str) -> str:
    return f"  {heading}\n" + textwrap.indent(textwrap.fill(text, 88), " " * 6)


def _declared(name: str, own: Mapping[str, str]) -> str:
    option = OPTIONS[name]
    kind = _TYPES[option.form].format(" or ".join(f'"{each}"' for each in option.choices))
    return _entry(f"{name}: {kind}", own.get(name, option.help))


def documented[Function: Callable[..., Any]](
    options: Iterable[str] = (), /, **own: str
) -> Callable[[Function], Function]:
    """`options` are what the function's `**options` takes.

    `own` describes each argument that is no option, or that means something else here. An argument
    with no description fails the import.
    """

    def extend(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        arguments = [
            _entry(name, own[name]) if name in own else _declared(name, own)
            for name, parameter in parameters.items()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        sections = [inspect.getdoc(function) or "", "\n".join(["Arguments:", *arguments])]
        if rest := [_declared(name, own) for name in options if name not in parameters]:
            sections.append("\n".join(["Options, for which None means the default:", *rest]))
        function.__doc__ = "\n\n".join(sections)
        return function

    return extend
