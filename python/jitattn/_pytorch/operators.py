"""The PyTorch operators `jitattn::*`, with their fake tensors and gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import jitattn
from jitattn import _core
from jitattn._arguments import option_table
from jitattn._errors import InvalidArgument
from jitattn._pytorch import registration, tensor_checks, vmap_rules
from jitattn.expr import Table

# The operators' arguments for each form of option. "{}" stands for the option's name.
_ARGUMENTS_OF_FORM = {
    "tensor": {"{}": "Tensor?"},
    "factor": {"{}": "Tensor?"},
    "seed": {"{}": "Tensor?"},
    "position": {"{}": "Tensor?"},
    "number": {"{}": "float?"},
    "count": {"{}": "SymInt?"},
    "flag": {"{}": "bool?"},
    "choice": {"{}": "str?"},
    "diagonal": {"{}": "str?"},
    "modifier": {"{}": "str?"},
    "window": {"{}_left": "SymInt?", "{}_right": "SymInt?"},
    "tables": {"{}": "Tensor[]", "table_names": "str?"},  # Spaces separate the names.
}
OPTIONS = frozenset(option_table.OPERATOR_KEYWORDS)
# The attention operators' arguments after q, k and v.
_TYPES = {
    argument.format(name): kind
    for name in option_table.OPERATOR_KEYWORDS
    for argument, kind in _ARGUMENTS_OF_FORM[option_table.OPTIONS[name].form].items()
}
_NAMES = ("q", "k", "v", *_TYPES)
# This argument and each later one has a default, so programs that were exported without them load.
_FIRST_OPTIONAL = list(_TYPES).index("deterministic")
_ARGUMENTS = "Tensor q, Tensor k, Tensor v, " + ", ".join(
    f"{kind} {name}" + ("=None" if index >= _FIRST_OPTIONAL else "")
    for index, (name, kind) in enumerate(_TYPES.items())
)
_SIDE_GRADIENTS = ("bias", "sinks")
_FLOATS = tuple(name for name in OPTIONS if option_table.OPTIONS[name].holds_floats)
# What a type takes as it is, what makes one, and its name in an error.
_SCALARS: dict[str, tuple[Any, Any, str]] = {
    "float?": ((float, int, torch.SymFloat), float, "a number"),
    "SymInt?": ((int, torch.SymInt), int, "a count of tokens"),
    "bool?": (bool, bool, "True or False"),
    "str?": (str, str, "a string"),
}


def arguments_of(options: dict[str, Any], device: torch.device) -> list[Any]:
    given = dict(options)
    window = given.pop("window", None)
    if window is not None:
        if not isinstance(window, list | tuple) or len(window) != 2:
            raise InvalidArgument(f"window is {window!r}; use (left, right)")
        given["window_left"], given["window_right"] = window
    causal = given.get("causal")
    if not isinstance(causal, str):
        given["causal"] = "bottom_right" if _scalar("causal", "bool?", causal) else None
    tables = given.pop("tables", None) or {}
    given["table_names"] = " ".join(tables)
    arguments = dict.fromkeys(_TYPES)
    arguments["tables"] = [_tensor(f"the table {name}", x, device) for name, x in tables.items()]
    for name, value in given.items():
        if value is not None:
            kind = _TYPES[name]
            is_tensor = kind == "Tensor?"
            arguments[name] = (
                _tensor(name, value, device) if is_tensor else _scalar(name, kind, value)
            )
    return list(arguments.values())


def _require_constant(name: str, value: Any) -> None:
    if isinstance(value, list | tuple):
        for each in value:
            _require_constant(name, each)
    elif isinstance(value, Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise InvalidArgument(f"{name} requires a gradient, but gets none; detach it")
        tensor_checks.refuse_tangent(name, value)


def _scalar(name: str, kind: str, value: Any) -> Any:
    accepted, convert, words = _SCALARS[kind]
    if value is None or isinstance(value, accepted):
        return value
    _require_constant(name, value)
    try:
        converted = convert(value)
        if converted == value:
            return converted
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InvalidArgument(f"{name} is {value!r}; use {words}")


def _tensor(name: str, value: Any, device: torch.device) -> Tensor:
    if isinstance(value, Table):
        value = value.array
    if isinstance(value, Tensor):
        tensor_checks.require_strided(name, value)
        return value
    # Floats are f32, as in a plain call, whatever PyTorch's default dtype is.
    dtype = torch.float32 if name in _FLOATS else None
    if isinstance(value, int | float):
        dtype = torch.float32 if isinstance(value, float) else dtype
        return torch.full((), value, dtype=dtype, device=device)
    _require_constant(name, value)
    try:
        tensor = torch.tensor(value, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{name} cannot be made a tensor: {error}") from None
    if tensor.is_floating_point() or (dtype is not None and tensor.dtype != torch.bool):
        return torch.tensor(value, dtype=torch.float32, device=device)
    return tensor


def _options_of(arguments: Sequence[Any]) -> dict[str, Any]:
    options = {n: value for n, value in zip(_TYPES, arguments, strict=False) if value is not None}
    if tables := dict(
        zip(options.pop("table_names", "").split(), options.pop("tables"), strict=True)
    ):
        options["tables"] = tables
    window = options.pop("window_left", None), options.pop("window_right", None)
    return options | {"window": None if window == (None, None) else window}


def _empty_output(q: Tensor, v: Tensor, v_format: Any) -> Tensor:
    """Heads lie inside tokens if q's do, so that joining them afterwards copies nothing."""
    width = v.shape[-1]
    if isinstance(v_format, str) and v_format in _core.BLOCK_BYTES:
        width = width // _core.BLOCK_BYTES[v_format] * _core.BLOCK_ELEMENTS
    shape, strides = (*q.shape[:-1], width), q.stride()
    if len(strides) == 4 and strides[1] < strides[2]:
        _, heads, length, _ = shape
        return q.new_empty_strided(shape, (length * heads * width, width, heads * width, 1))
    return q.new_empty(shape)


def run(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Any:
    on_the_host = (
        options.get("dropout_p") and q.is_cuda and getattr(options.get("seed"), "is_cpu", 0)
    )
    if on_the_host and torch.cuda.is_current_stream_capturing():
        raise InvalidArgument(
            "a captured graph would repeat this seed's pattern; drop it, or give a tensor beside q"
        )
    try:
        return _core.attention_for_torch(
            q, k, v, options, _empty_output(q, v, options.get("v_format"))
        )
    except (RuntimeError, IndexError):
        # Looking first would slow every good call.
        tensor_checks.require_strided("q", q, dims=2)
        tensor_checks.require_strided("v", v, dims=2)
        raise


def _attention(q: Tensor, k: Tensor, v: Tensor, *arguments: Any) -> Any:
    return run(q, k, v, _options_of(arguments) | {"return_lse": True})


def _fake_attention(q: Tensor, k: Tensor, v: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    v_format = dict(zip(_TYPES, arguments, strict=False)).get("v_format")
    rows = q.shape[:3] if q.dim() == 4 else (q.shape[1], q.shape[0])
    return _empty_output(q, v, v_format), q.new_empty(rows, dtype=torch.float32)


def _backward(
    d_out: Tensor, d_lse: Tensor | None, out: Tensor, lse: Tensor, grads: str, *arguments: Any
) -> list[Tensor]:
    q, k, v, *rest = arguments
    options = _options_of(rest)
    options.update(d_lse=d_lse, grads=grads.split(), follow_torch=True)
    return list(jitattn.attention_backward(d_out, q, k, v, out, lse, **options))


def _fake_backward(
    d_out: Tensor, d_lse: Tensor | None, out: Tensor, lse: Tensor, grads: str, *arguments: Any
) -> list[Tensor]:
    primals = [arguments[_NAMES.index(name)] for name in ("q", "k", "v", *grads.split())]
    return [primal.new_empty(primal.shape) for primal in primals]


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    tables = inputs[_NAMES.index("tables")]
    for name, value in [*zip(_NAMES, inputs, strict=False), *(("a table", x) for x in tables)]:
        if getattr(value, "requires_grad", False) and name not in ("q", "k", "v", *_SIDE_GRADIENTS):
            raise InvalidArgument(f"{name} requires a gradient, but gets none; detach it")
    ctx.set_materialize_grads(False)
    ctx.table_count = len(tables)
    ctx.constants = [None if isinstance(x, Tensor | list) else x for x in inputs]
    ctx.save_for_backward(*output, *(x if isinstance(x, Tensor) else None for x in inputs), *tables)


def _attention_gradients(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
    out, lse, *saved = ctx.saved_tensors
    arguments = [a if b is None else b for a, b in zip(ctx.constants, saved, strict=False)]
    arguments[_NAMES.index("tables")] = saved[len(arguments) :]
    sides = [name for name in _SIDE_GRADIENTS if ctx.wanted[_NAMES.index(name)]]
    d_out = torch.zeros_like(out) if d_out is None else d_out
    found = attention_backward(d_out, d_lse, out, lse, " ".join(sides), *arguments)
    gradients = dict(zip(("q", "k", "v", *sides), found, strict=True))
    gradients["tables"] = [None] * ctx.table_count
    return tuple(gradients.get(name) for name in _NAMES[: len(arguments)])


def _refuse_second_derivative(*_: Any) -> None:
    raise InvalidArgument(
        "jitattn's attention has no second derivative; use PyTorch's with SDPBackend.MATH"
    )


def rows_of(submatrices: Sequence[Any], width: int) -> list[list[Any]]:
    return [list(submatrices[first : first + width]) for first in range(0, len(submatrices), width)]


def _tiled_matmul(
    a: list[Tensor], b: list[Tensor], k_tiles: int, out_dtype: torch.dtype | None
) -> list[Tensor]:
    grids = rows_of(a, k_tiles), rows_of(b, len(b) // k_tiles)
    out = jitattn.tiled_matmul(*grids, out_dtype=out_dtype, follow_torch=True)
    return [submatrix for row in out for submatrix in row]


def _fake_matmul(
    a: list[Tensor], b: list[Tensor], k_tiles: int, out_dtype: torch.dtype | None
) -> list[Tensor]:
    return [
        left.new_empty((left.shape[0], right.shape[1]), dtype=out_dtype)
        for left in a[::k_tiles]
        for right in b[: len(b) // k_tiles]
    ]


def _save_matmul(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    a, b, k_tiles, _ = inputs
    ctx.counts = len(a) // k_tiles, len(b) // k_tiles, k_tiles
    ctx.save_for_backward(*a, *b)


def _matmul_gradients(ctx: Any, *given: Tensor) -> tuple[Any, ...]:
    def transposed(submatrices: Sequence[Tensor], width: int) -> list[Tensor]:
        return [submatrix.T for column in range(width) for submatrix in submatrices[column::width]]

    m, n, k = ctx.counts
    a, b = ctx.saved_tensors[: m * k], ctx.saved_tensors[m * k :]
    d_out = [submatrix.to(a[0].dtype) for submatrix in given]
    d_a, d_b = [None] * len(a), [None] * len(b)
    if any(ctx.wanted[0]):
        d_a = tiled_matmul(d_out, transposed(b, n), n, None)
    if any(ctx.wanted[1]):
        d_b = tiled_matmul(transposed(a, k), d_out, m, None)
    return d_a, d_b, None, None


attention = registration.define(
    "attention",
    f"({_ARGUMENTS}) -> (Tensor, Tensor)",
    real=_attention,
    fake=_fake_attention,
    batched=vmap_rules.as_one_batch,
    save=_save_attention,
    gradients=_attention_gradients,
)
attention_backward = registration.define(
    "attention_backward",
    f"(Tensor d_out, Tensor? d_lse, Tensor out, Tensor lse, str grads, {_ARGUMENTS}) -> Tensor[]",
    real=_backward,
    fake=_fake_backward,
    batched=vmap_rules.as_one_batch,
    save=lambda *_: None,
    gradients=_refuse_second_derivative,
)
tiled_matmul = registration.define(
    "tiled_matmul",
    "(Tensor[] a, Tensor[] b, int k_tiles, ScalarType? out_dtype) -> Tensor[]",
    real=_tiled_matmul,
    fake=_fake_matmul,
    batched=vmap_rules.one_by_one,
    save=_save_matmul,
    gradients=_matmul_gradients,
)
