"""What a traced score or mask modifier can use.

A modifier is called once for each attention call, on `Expr` values that record what is done to
them. Operators mean what they do in Python. PyTorch's and NumPy's own functions work too.
"""

import builtins
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from jitattn._arguments import traced_types
from jitattn._errors import InvalidArgument

# Keeps the text within the parser's limit on nesting.
_DEEPEST = 16
# While values stand for PyTorch's tensors: what each storage that was edited in place now holds.
_edits: ContextVar[dict[object, "Expr"] | None] = ContextVar("edits", default=None)


def _operator(template: str) -> Callable[..., "Expr"]:
    return lambda *operands: Expr(template, *operands)


def _function(call: str, template: str, meaning: str) -> Callable[..., "Expr"]:
    function = _operator(template)
    function.__name__ = function.__qualname__ = call.partition("(")[0]
    function.__doc__ = f"{call} is {meaning}."
    return function


def _both_ways(template: str) -> tuple[Callable[..., "Expr"], Callable[..., "Expr"]]:
    return _operator(template), lambda a, b: Expr(template, b, a)


def _in_place(operator: Callable[..., "Expr"]) -> Callable[..., "Expr"]:
    return lambda a, b: _edited(a, operator(a, b))


def _needs_a_value(self: "Expr", *args: Any, **kwargs: Any) -> NoReturn:
    raise InvalidArgument(
        "a traced value is not a number yet; index a jitattn.Table(array) with it, "
        "and use jitattn.expr's functions in place of math's"
    )


class Expr:
    """A value of a modifier that is being traced."""

    def __init__(self, template: str, *operands: Any) -> None:
        self.template = template
        self.operands = [_wrapped(each) for each in operands]
        self.type_name: str = traced_types.of_result(template, [x.type_name for x in self.operands])
        self.storage = object()
        self.number: int | None = None  # The value of an integer that is written out.

    __add__, __radd__ = _both_ways("({} + {})")
    __sub__, __rsub__ = _both_ways("({} - {})")
    __mul__, __rmul__ = _both_ways("({} * {})")
    __truediv__, __rtruediv__ = _both_ways("(float({}) / {})")
    __floordiv__, __rfloordiv__ = _both_ways("floor_div({}, {})")
    __mod__, __rmod__ = _both_ways("mod({}, {})")
    __and__, __rand__ = _both_ways("({} & {})")
    __or__, __ror__ = _both_ways("({} | {})")
    __xor__, __rxor__ = _both_ways("({} ^ {})")
    __lshift__, __rlshift__ = _both_ways("({} << {})")
    __rshift__, __rrshift__ = _both_ways("({} >> {})")
    __lt__, __gt__ = _both_ways("({} < {})")
    __le__, __ge__ = _both_ways("({} <= {})")
    __eq__: Any = _operator("({} == {})")
    __ne__: Any = _operator("({} != {})")
    __hash__ = object.__hash__
    __neg__ = _operator("(-{})")
    __pos__ = _operator("(+{})")
    __invert__ = _operator("(~{})")
    __abs__ = _operator("abs({})")
    __floor__ = _operator("floor({})")
    __ceil__ = _operator("ceil({})")
    __round__ = _operator("round({})")
    __index__ = __float__ = __array__ = __iter__ = _needs_a_value

    def __pow__(self, exponent: Any) -> "Expr":
        return _power(self, exponent)

    def __rpow__(self, base: Any) -> "Expr":
        return _power(base, self)

    __iadd__, __isub__, __imul__ = map(_in_place, (__add__, __sub__, __mul__))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (__truediv__, __floordiv__, __mod__))
    __iand__, __ior__, __ixor__ = map(_in_place, (__and__, __or__, __xor__))
    __ilshift__, __irshift__, __ipow__ = map(_in_place, (__lshift__, __rshift__, __pow__))

    def __bool__(self) -> NoReturn:
        raise InvalidArgument(
            "Python cannot branch on a traced value; use jitattn.expr.where(condition, a, b) for "
            "`if`, the operators & | ~ for `and`, `or` and `not`, and jitattn.expr.minimum or "
            "maximum"
        )

    @property
    def dtype(self) -> Any:
        """The dtype that PyTorch would give this."""
        name = traced_types.NUMBERS.get(self.type_name, self.type_name)
        return getattr(sys.modules.get("torch"), name, name)

    @property
    def device(self) -> Any:
        """Where a tensor that is made to go with this value belongs."""
        inputs = (node for node in _operands_first(self) if isinstance(node, _Input))
        return next((node.place for node in inputs), "cpu")

    def where(self, condition: Any, other: Any) -> "Expr":
        return where(condition, self, other)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """A tensor's methods, such as abs, clamp and to."""
        if name not in _FOREIGN:
            raise AttributeError(f"a traced value has no attribute {name!r}")
        return lambda *args, **kwargs: _foreign(name, (self, *args), kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__qualname__", "").endswith("TensorBase.where") and len(args) == 3:
            return where(args[1], args[0], args[2])
        return _foreign(function.__name__, args, dict(kwargs or {}))

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _foreign(function.__name__, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _foreign(function.__name__, args, kwargs)


class _Input(Expr):
    """An argument of a modifier whose call is on a known device."""

    def __init__(self, name: str, place: Any) -> None:
        super().__init__(name)
        self.place = place


class Table(Expr):
    """Lets a modifier index an array, or read a number. Changing it compiles nothing.

    A negative index counts from the end, and any other out of range gives zero.
    """

    def __init__(self, array: Any) -> None:
        super().__init__("")
        self.array, self.type_name = array, traced_types.of_array(array)

    def __getitem__(self, indices: Any) -> "_Element":
        return _Element(self, [])[indices]


class _Element(Expr):
    def __init__(self, table: Table, indices: list[Expr]) -> None:
        super().__init__("{}" + "[{}]" * len(indices), table, *indices)
        self.table, self.type_name = table, table.type_name

    def __getitem__(self, indices: Any) -> "_Element":
        all_indices = self.operands[1:]
        for each in indices if isinstance(indices, tuple) else (indices,):
            index = _cloned(each)
            if index.template not in ("b", "h", "q", "kv"):
                size = Expr("size({}, {})", self.table, len(all_indices))
                index = where(index < 0, index + size, index)
            all_indices.append(index)
        return _Element(self.table, all_indices)


def _literal(text: str, type_name: str, number: int | None = None) -> Expr:
    literal = Expr(text)
    literal.type_name, literal.number = type_name, number
    return literal


def _wrapped(value: Any) -> Expr:
    if isinstance(value, Expr):
        edits = _edits.get()
        return edits.get(value.storage, value) if edits else value
    if isinstance(value, bool | np.bool_):
        return _literal("true" if value else "false", "bool")
    if isinstance(value, int | np.integer):
        return _literal(f"({value})", "int", int(value))
    if isinstance(value, float | np.floating):
        return _literal("(0.0 / 0.0)" if math.isnan(value) else f"({float(value)!r})", "float")
    if getattr(value, "ndim", None) == 0 or type(value).__name__ in ("SymInt", "SymFloat"):
        return Table(value)
    raise InvalidArgument(
        f"a modifier uses a {type(value).__name__} as one value; use a number, "
        "or an element of a jitattn.Table"
    )


def _cloned(x: Any) -> Expr:
    original = _wrapped(x)
    clone = object.__new__(type(original))
    vars(clone).update(vars(original), storage=object())
    return clone


def _edited(target: Any, result: Expr) -> Expr:
    """`+=` gives a number's name a new value, but changes a tensor under all its names."""
    edits = _edits.get()
    if edits is None or not isinstance(target, Expr) or target.type_name in traced_types.NUMBERS:
        return result
    if result.type_name != target.type_name:
        result = _converted(result, target.type_name)
    edits[target.storage] = result = _cloned(result)
    result.storage = target.storage
    return result


def _is_float(x: Expr) -> bool:
    return traced_types.kind(x.type_name) == "float"


q_offset = Expr("q_offset")

abs = _function("abs(x)", "abs({})", "the absolute value of x")
ceil = _function("ceil(x)", "ceil({})", "the least whole number that is not below x")
cos = _function("cos(x)", "cos({})", "the cosine of x, which is in radians")
exp = _function("exp(x)", "exp({})", "e to the power of x")
exp2 = _function("exp2(x)", "exp2({})", "2 to the power of x")
floor = _function("floor(x)", "floor({})", "the greatest whole number that is not above x")
log = _function("log(x)", "log({})", "the natural logarithm of x")
log2 = _function("log2(x)", "log2({})", "the logarithm of x to base 2")
maximum = max = _function("maximum(a, b)", "max({}, {})", "the greater of a and b")
minimum = min = _function("minimum(a, b)", "min({}, {})", "the lesser of a and b")
pow = _function("pow(x, y)", "pow({}, {})", "x to the power of y")
round = _function("round(x)", "round({})", "the whole number that is nearest to x")
rsqrt = _function("rsqrt(x)", "rsqrt({})", "1 divided by the square root of x")
sigmoid = _function("sigmoid(x)", "sigmoid({})", "1 / (1 + exp(-x))")
sin = _function("sin(x)", "sin({})", "the sine of x, which is in radians")
sqrt = _function("sqrt(x)", "sqrt({})", "the square root of x")
tanh = _function("tanh(x)", "tanh({})", "the hyperbolic tangent of x")
to_float = _function("to_float(x)", "float({})", "x as a float")
to_int = _function("to_int(x)", "int({})", "x as an integer, rounded toward zero")
where = _function(
    "where(condition, a, b)", "where({}, {}, {})", "a if the condition holds, or else b"
)


def clamp(x: Any, min: Any = None, max: Any = None) -> Expr:
    """Keeps x between min and max. Either may be None, which leaves that side without a limit."""
    x = _wrapped(x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _clamped(x: Any, min: Any = None, max: Any = None) -> Expr:
    """`clamp`, with PyTorch's slopes where x equals a limit. A kernel's min and max halve them."""
    x, result = _wrapped(x), clamp(x, min, max)
    limits = [
        (nearest, _wrapped(limit))
        for nearest, limit in ((maximum, min), (minimum, max))
        if limit is not None
    ]
    if not _is_float(result):
        return result
    if all(limit.type_name in traced_types.NUMBERS for _, limit in limits):
        result = x
        for nearest, limit in limits:
            result = where(result == limit, limit, nearest(result, limit))
        return result
    if len(limits) == 1:
        return result
    (_, low), (_, high) = limits
    return where(low == high, where(x < low, low, where(x == low, x, result)), result)


def _detached(x: Any) -> Expr:
    """Rounding has no slope, and at these scales it changes no value above 1e-31."""
    if not _is_float(x := _wrapped(x)):
        return _wrapped(x)
    scale = where(abs(x) < 1, 2.0**126, where(abs(x) < 2.0**23, 2.0**23, 1.0))
    result = round(x * scale) / scale
    result.storage = x.storage
    return result


def _converted(x: Any, dtype: Any) -> Expr:
    x, name = _wrapped(x), traced_types.named(dtype) or "float32"
    result = Expr(traced_types.kind(name) + "({})", x)
    result.type_name = name
    if name == x.type_name:  # PyTorch returns the tensor itself.
        result.storage = x.storage
    return result


def _conversion(dtype: str) -> Callable[..., Expr]:
    return lambda x: _converted(x, dtype)


def _to_bool(x: Any) -> Expr:
    return Expr("bool({})", x)


def _moved(x: Any, *targets: Any, dtype: Any = None, **_: Any) -> Expr:
    """Each target is a dtype, a device or a value that has both."""
    for target in (*targets, dtype):
        name = traced_types.named(
            target if isinstance(target, type) else getattr(target, "dtype", target)
        )
        if name:
            return _converted(x, name)
    return _wrapped(x)


def _filled(like: Any, fill_value: Any, *, dtype: Any = None, **_: Any) -> Expr:
    return _cloned(_converted(fill_value, _wrapped(like).dtype if dtype is None else dtype))


def _new_full(like: Any, size: Any, fill_value: Any, dtype: Any = None, **_: Any) -> Expr:
    if tuple(size):
        raise InvalidArgument(f"a modifier makes a tensor of size {size}; it can hold only scalars")
    return _filled(like, fill_value, dtype=dtype)


def _power(base: Any, exponent: Any) -> Expr:
    """A power of integers is whole, so that a mask such as `kv % 3 ** h == 0` is exact."""
    result = pow(base, exponent)
    if not isinstance(exponent, Expr) or _is_float(result):
        return result
    return where(exponent < 0, result, round(result))


def _truncated(x: Any) -> Expr:
    return where(_wrapped(x) < 0, ceil(x), floor(x))


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Expr:
    scaled = _wrapped(x) * beta
    bounded = where(scaled == threshold, scaled, minimum(scaled, threshold))
    return where(scaled > threshold, x, _log1p(exp(bounded)) / beta)


def _log1p(x: Any) -> Expr:
    # Near zero, adding 1 would lose x's low bits.
    x = to_float(x)
    return where(abs(x) < 0.03, x * (1 - x * (0.5 - x * (1 / 3 - x * 0.25))), log(1 + x))


def _expm1(x: Any) -> Expr:
    x = to_float(x)
    return where(abs(x) < 0.03, x * (1 + x * (0.5 + x * (1 / 6 + x / 24))), exp(x) - 1)


def _erf(x: Any) -> Expr:
    """Abramowitz and Stegun's formula 7.1.26, which errs by at most 1.5e-7."""
    x = to_float(x)
    sign = where(x < 0, -1.0, 1.0)
    t = 1 / (1 + 0.3275911 * sign * x)
    tail: Any = 0.0
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        tail = (tail + coefficient) * t
    # Near zero, the subtraction would lose x's low bits.
    near_zero = 2 / math.sqrt(math.pi) * x * (1 - x * x * (1 / 3 - x * x * (1 / 10 - x * x / 42)))
    return where(abs(x) < 0.25, near_zero, sign * (1 - tail * exp(-x * x)))


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))


def _elements(row: Any) -> list[Expr]:
    """The row is a tensor of one dim, or a table that lacks only its last index."""
    table, indices = (row.table, row.operands[1:]) if type(row) is _Element else (Table(row), [])
    shape: Any = getattr(table.array, "shape", ())
    if len(shape) != len(indices) + 1:
        raise InvalidArgument("a modifier's dot takes two rows of tensors, such as table[b, h, q]")
    return [_Element(table, [*indices, _wrapped(index)]) for index in range(shape[-1])]


def _dot(a: Any, b: Any) -> Any:
    left, right = _elements(a), _elements(b)
    if len(left) != len(right):
        raise InvalidArgument(f"a modifier's dot is given rows of {len(left)} and {len(right)}")
    return sum(x * y for x, y in zip(left, right, strict=True))


def _divided(a: Any, b: Any, rounding_mode: str | None = None) -> Expr:
    templates = {None: "(float({}) / {})", "floor": "floor_div({}, {})", "trunc": "({} / {})"}
    quotient = Expr(templates[rounding_mode], a, b)
    return _truncated(quotient) if rounding_mode == "trunc" and _is_float(quotient) else quotient


# PyTorch's and NumPy's names.
_ALIASES: list[tuple[Callable[..., Any], str]] = [
    (lambda a, b, alpha=1: _wrapped(a) + (b if alpha == 1 else alpha * _wrapped(b)), "add"),
    (
        lambda a, b, alpha=1: _wrapped(a) - (b if alpha == 1 else alpha * _wrapped(b)),
        "sub subtract",
    ),
    (Expr.__mul__, "mul multiply"),
    (_divided, "div divide truediv true_divide"),
    (Expr.__floordiv__, "floordiv floor_divide"),
    (Expr.__mod__, "mod remainder"),
    (Expr.__and__, "and iand bitwise_and"),
    (Expr.__or__, "or ior bitwise_or"),
    (Expr.__xor__, "xor ixor bitwise_xor"),
    (Expr.__lshift__, "lshift left_shift"),
    (Expr.__rshift__, "rshift right_shift"),
    (Expr.__lt__, "lt less"),
    (Expr.__le__, "le less_equal"),
    (Expr.__gt__, "gt greater"),
    (Expr.__ge__, "ge greater_equal"),
    (Expr.__eq__, "eq equal"),
    (Expr.__ne__, "ne not_equal"),
    (Expr.__neg__, "neg negative"),
    (Expr.__invert__, "invert bitwise_not"),
    (lambda a, b: _to_bool(a) & _to_bool(b), "logical_and"),
    (lambda a, b: _to_bool(a) | _to_bool(b), "logical_or"),
    (lambda a, b: _to_bool(a) ^ _to_bool(b), "logical_xor"),
    (lambda x: ~_to_bool(x), "logical_not"),
    (_operator("pow({}, 2)"), "square"),
    (lambda x, inplace=False: _clamped(x, 0), "relu"),
    (_conversion("bool"), "bool"),
    (_conversion("int32"), "int"),
    (_conversion("int64"), "long"),
    (_conversion("float16"), "half"),
    (_conversion("bfloat16"), "bfloat16"),
    (_conversion("float32"), "float"),
    (_conversion("float64"), "double"),
    (_moved, "to type_as"),
    (_converted, "astype"),
    (_cloned, "clone"),
    (_wrapped, "contiguous"),
    (_detached, "detach"),
    (lambda x: x != x, "isnan"),
    (lambda x: abs(x) == math.inf, "isinf"),
    (lambda x: abs(x) < math.inf, "isfinite"),
    (_truncated, "trunc"),
    (lambda a, b: a - b * _divided(a, b, "trunc"), "fmod"),
    (lambda x: _moved(to_int(x > 0) - to_int(x < 0), x), "sign"),
    (lambda x: 1 / x, "reciprocal"),
    (lambda x: log2(x) * math.log10(2), "log10"),
    (_log1p, "log1p"),
    (_expm1, "expm1"),
    (_softplus, "softplus"),
    (_erf, "erf"),
    (_gelu, "gelu"),
    (lambda x, inplace=False: x * sigmoid(x), "silu"),
    (_dot, "dot"),
    (lambda x, mask, value: where(mask, _filled(x, value), x), "masked_fill"),
    (abs, "abs absolute"),
    (_clamped, "clamp clip"),
    (lambda x, min: _clamped(x, min), "clamp_min"),
    (lambda x, max: _clamped(x, None, max), "clamp_max"),
    (maximum, "max maximum"),
    (minimum, "min minimum"),
    (_power, "pow power"),
    (round, "round rint"),
    (lambda x, index: Table(x)[index], "getitem"),
    (lambda x, size, dtype=None, **_: _new_full(x, size, 1, dtype), "new_ones"),
    (lambda x, size, dtype=None, **_: _new_full(x, size, 0, dtype), "new_zeros"),
    (_new_full, "new_full"),
    (lambda x, **options: _filled(x, 1, **options), "ones_like"),
    (lambda x, **options: _filled(x, 0, **options), "zeros_like"),
    (_filled, "full_like"),
]
_OWN_NAMES = "ceil cos exp exp2 floor log log2 rsqrt sigmoid sin sqrt tanh where"
_FOREIGN = {name: function for function, names in _ALIASES for name in names.split()}
_FOREIGN |= {name: globals()[name] for name in _OWN_NAMES.split()}


def _foreign(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if name.strip("_") not in _FOREIGN:
        raise InvalidArgument(f"a modifier cannot use {name}; see jitattn.expr for what it can")
    # PyTorch lets these operands be named. They are in the order that its functions take them.
    named = [kwargs.pop(each) for each in ("condition", "input", "other") if each in kwargs]
    try:
        result = _FOREIGN[name.strip("_")](*args, *named, **kwargs)
    except TypeError as error:
        raise InvalidArgument(f"a modifier cannot use {name} in this way: {error}") from None
    in_place = kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__"))
    return _edited((*args, *named)[0], result) if in_place else result


def _operands_first(root: Expr) -> Iterator[Expr]:
    done: set[int] = set()
    stack = [root]
    while stack:
        waiting = [each for each in stack[-1].operands if id(each) not in done]
        stack += waiting
        if not waiting and id(node := stack.pop()) not in done:
            done.add(id(node))
            yield node


def text_of(result: Any, tables: dict[str, Any]) -> str:
    """Writes a traced result as an expression, and adds the tables that it reads to `tables`."""
    nodes = list(_operands_first(_wrapped(result)))
    uses = Counter(id(each) for node in nodes for each in node.operands)
    texts: dict[int, tuple[str, int]] = {}
    definitions: list[str] = []
    for node in nodes:
        parts = [texts[id(each)] for each in node.operands]
        if node.template.count("{}") != len(parts):
            raise InvalidArgument(
                f"{node.template.format(*'abcd')} is given {len(parts)} arguments"
            )
        text = node.template.format(*(part for part, _ in parts))
        depth = 1 + builtins.max((depth for _, depth in parts), default=0)
        if isinstance(node, Table):
            # Equal numbers may be one object by chance.
            held = node if isinstance(node.array, int | float) else node.array
            text = next((name for name, each in tables.items() if each is held), f"_t{len(tables)}")
            tables[text] = held
        elif parts and (uses[id(node)] > 1 or depth > _DEEPEST):
            definitions.append(f"_{len(definitions)} = {text}; ")
            text, depth = f"_{len(definitions) - 1}", 1
        texts[id(node)] = text, depth
    return "".join(definitions) + texts[id(nodes[-1])][0]
