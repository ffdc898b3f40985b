"""Traces a function that was written for PyTorch's tensors, and gives it the meaning it has there.

jitattn's own modifiers have Python's operators on 64-bit integers and f32 instead.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from jitattn import expr
from jitattn._arguments import traced_types
from jitattn._errors import InvalidArgument
from jitattn.expr import Expr, where

_POWER, _QUOTIENT = "pow({}, {})", "(float({}) / {})"
_MAY_OVERFLOW = frozenset(
    ("({} + {})", "({} - {})", "({} * {})", "({} << {})", "(-{})", "(~{})", "abs({})", "int({})")
) | {_POWER, "pow({}, 2)"}
_BOOLEAN_ALREADY = frozenset(
    ("bool({})", "({} & {})", "({} | {})", "({} ^ {})", "(~{})", "where({}, {}, {})")
) | set(traced_types.COMPARISONS)
_PIECEWISE = ("where(", "min(", "max(", "abs(")
_STEEP_AT_ZERO = ("sqrt({})", "rsqrt({})", "log({})", "log2({})")
_EXPONENT_BITS = 7


def _overflowed(x: Expr, type_name: str) -> Expr:
    """x as an integer of that type would hold it."""
    if traced_types.kind(type_name) != "int" or traced_types.bits(type_name) in (0, 64):
        return x
    count = 1 << traced_types.bits(type_name)
    least = 0 if type_name.startswith("u") else -count // 2
    if x.number is not None:
        return expr._wrapped((x.number - least) % count + least)
    # The test lets the compiler drop the rest, or skip blocks, where it knows x's range.
    return where((x >= least) & (x < least + count), x, ((x - least) & (count - 1)) + least)


def _whole_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring, since a kernel's pow is f32."""
    if exponent.number is not None and exponent.number >= 0:
        is_set: list[Any] = [digit == "1" for digit in reversed(f"{exponent.number:b}")]
    else:
        # A negative power is 0 but for 1 and -1, as is a huge one unless it overflows.
        base = where((exponent >= 0) | (abs(base) == 1), base, 0)
        most = (1 << _EXPONENT_BITS) - 2 + (exponent & 1)
        exponent = expr.minimum(abs(exponent), most)
        is_set = [(exponent & (1 << bit)) != 0 for bit in range(_EXPONENT_BITS)]
    factors = []
    for bit in is_set:
        if bit is not False:
            factors.append(base if bit is True else where(bit, base, 1))
        base = base * base
    return functools.reduce(operator.mul, factors) if factors else expr._wrapped(1)


def _in_64_bits(x: Expr) -> Expr:
    """A kernel's conversion saturates at 32 bits. A larger f32 is a multiple of 256."""
    high = expr.to_int(x / 2.0**32)
    low = expr.to_int((x - high * 2.0**32) / 256.0)
    return where(abs(x) < 2.0**31, expr.to_int(x), (high << 32) + (low << 8))


def _keeping_nan(node: Expr) -> Expr:
    """A kernel's min and max give the other operand."""
    result = node
    for x in node.operands:
        if expr._is_float(x) and (x.operands or x.type_name != "float"):
            result = where(x != x, x, result)
    return result


def _refuse_f64(node: Expr) -> None:
    is_read = isinstance(node, expr._Element) or node.template.startswith("size(")
    if is_read or node.template == "float({})":
        return
    if any(each.type_name == "float64" for each in node.operands):
        raise InvalidArgument(
            "a modifier computes with float64, which a kernel would round to f32; convert the "
            "tensor with .float() if that is enough, or hold exact values, such as times, as int64"
        )


def _in_its_dtype(original: Expr, node: Expr) -> Expr:
    """`node` is `original` with its operands rewritten."""
    template, type_name = original.template, original.type_name
    if isinstance(node, expr._Element):
        return node
    if template in traced_types.COMPARISONS:
        common = traced_types.promoted(*(each.type_name for each in original.operands))
        pairs = zip(original.operands, node.operands, strict=True)
        sides = [_overflowed(x, common) if was.type_name == "int" else x for was, x in pairs]
        return Expr(template, *sides)
    if type_name == "bool" and template not in _BOOLEAN_ALREADY:
        if template in ("({} - {})", "(-{})"):
            raise InvalidArgument(
                "a modifier subtracts booleans, which PyTorch refuses; use ^ or ~"
            )
        return Expr("bool({})", node)
    if template == "int({})" and type_name == "int64" and expr._is_float(original.operands[0]):
        return _in_64_bits(node.operands[0])
    if template == _POWER and traced_types.kind(type_name) == "int" and type_name != "int":
        node = _whole_power(*node.operands)
    return _overflowed(node, type_name) if template in _MAY_OVERFLOW else node


def _with_finite_slope(node: Expr, is_piecewise: list[bool]) -> Expr:
    """A kernel multiplies slopes from the score onward, where autograd starts from the result.

    So it would get 0 * inf in log(relu(score)), and in a sigmoid whose exponential overflows.
    """
    x, y = node.operands[0], node.operands[-1]
    if node.template == "sigmoid({})":
        small = expr.exp(where(x < 0, x, -x))
        return where(x < 0, small, 1.0) / (1 + small)
    if node.template in _STEEP_AT_ZERO and is_piecewise[0]:
        return where(x == 0, Expr(node.template, 0.0), node)
    if node.template == _QUOTIENT and is_piecewise[1]:
        return where(y == 0, expr._detached(node), node)
    if node.template == _POWER and y.number not in (1, 2, 3, 4):
        return where((x == 0) & (y != 1), expr._detached(node), node)
    return node


def _rewritten(root: Expr) -> Expr:
    nodes: dict[int, Expr] = {}
    # For each float that depends on the score, whether it does so through a choice.
    piecewise: dict[int, bool] = {}
    for original in expr._operands_first(root):
        node, keys = original, [id(each) for each in original.operands]
        if original.template == "score":
            piecewise[id(original)] = False
        elif keys:
            _refuse_f64(original)
            node = expr._cloned(original)
            node.operands = [nodes[key] for key in keys]
            if not expr._is_float(original):
                node = _in_its_dtype(original, node)
            elif any(key in piecewise for key in keys):
                flags = [piecewise.get(key, False) for key in keys]
                piecewise[id(original)] = any(flags) or original.template.startswith(_PIECEWISE)
                node = _with_finite_slope(node, flags)
            if original.template in ("min({}, {})", "max({}, {})") and expr._is_float(original):
                node = _keeping_nan(node)
        nodes[id(original)] = node
    return nodes[id(root)]


def of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function to trace in place of this one."""

    @functools.wraps(function, assigned=(), updated=())
    def modifier(*inputs: Any) -> Any:
        token = expr._edits.set({})
        try:
            result = function(*inputs)
            result = None if result is None else expr._wrapped(result)
        finally:
            expr._edits.reset(token)
        return None if result is None else _rewritten(result)

    return modifier
