"""A traced score modifier, evaluated by PyTorch so that autograd can differentiate it.

The text that tracing writes is also Python, so Python's parser reads it. It is never executed.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


def _number(x: Tensor) -> Tensor:
    return x.long() if x.dtype == torch.bool else x


def _real(x: Tensor) -> Tensor:
    return x.float()


def _dividing(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An integer divided by zero gives zero, as in a kernel."""

    def divide(a: Tensor, b: Tensor) -> Tensor:
        if a.is_floating_point() or b.is_floating_point():
            return function(a, b)
        return function(a, b.where(b != 0, 1)) * (b != 0)

    return divide


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    exact = a.is_floating_point() or b.is_floating_point()
    return torch.div(a, b, rounding_mode=None if exact else "trunc")


def _power(x: Tensor, y: Tensor) -> Tensor:
    stays_whole = y.dim() == 0 and not y.is_floating_point() and 1 <= y <= 4
    return torch.pow(x if stays_whole else _real(x), y)


def _whole(x: Tensor) -> Tensor:
    return x.nan_to_num().long().clamp(-(2**31), 2**31 - 1) if x.is_floating_point() else x


_OF_ANY: dict[Any, Callable[..., Tensor]] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    "bool": Tensor.bool,
    "where": lambda condition, a, b: torch.where(condition.bool(), a, b),
}
_OF_NUMBERS: dict[Any, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _dividing(_quotient),
    ast.LShift: lambda a, b: a << b.clamp(0, 62),
    ast.RShift: lambda a, b: a >> b.clamp(0, 62),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    "float": _real,
    "floor_div": _dividing(lambda a, b: torch.div(a, b, rounding_mode="floor")),
    "int": _whole,
    "max": torch.maximum,
    "min": torch.minimum,
    "mod": _dividing(torch.remainder),
    "pow": _power,
}
_CONSTANTS = {"true": True, "false": False, "inf": math.inf}


def _applied(node: ast.expr) -> tuple[Any, list[ast.expr]]:
    """The function's name or the operator's type, and its operands."""
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return type(op), [left, right]
        case ast.UnaryOp(prefix, operand):
            return type(prefix), [operand]
        case ast.Call(ast.Name(name), arguments):
            return name, arguments
    raise AssertionError(f"tracing does not write {ast.unparse(node)}")


class Expression:
    def __init__(self, text: str) -> None:
        *definitions, result = (ast.parse(part, mode="single").body[0] for part in text.split("; "))
        self.definitions: dict[str, ast.expr] = {}
        self._names: dict[str, set[str]] = {}
        for each in definitions:
            assert isinstance(each, ast.Assign)
            name = ast.unparse(each.targets[0])
            self.definitions[name], self._names[name] = each.value, self.names_in(each.value)
        assert isinstance(result, ast.Expr)
        self.result = result.value

    def names_in(self, node: ast.expr) -> set[str]:
        """The inputs and tables on which it depends."""
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        return {source for name in names for source in self._names.get(name, {name})}

    def terms(self, node: ast.expr | None = None, sign: int = 1) -> Iterator[tuple[int, ast.expr]]:
        """The result is the sum of these, each times its sign."""
        node = self.result if node is None else node
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            yield from self.terms(node.left, sign)
            yield from self.terms(node.right, sign if isinstance(node.op, ast.Add) else -sign)
        else:
            yield sign, node


class Evaluation:
    """`read(name, places, values)` sees each read of a table, and returns the values to use.

    `places` count the table's elements in row-major order. One out of range is its numel().
    """

    def __init__(
        self,
        expression: Expression,
        inputs: Mapping[str, Tensor],
        tables: Mapping[str, Tensor],
        read: Callable[[str, Tensor, Tensor], Tensor],
    ) -> None:
        self._definitions, self._tables, self._read = expression.definitions, tables, read
        self._known = dict(inputs)
        self._device = inputs["q"].device

    def _constant(self, value: Any) -> Tensor:
        dtype = torch.float32 if isinstance(value, float) else None
        return torch.full((), value, dtype=dtype, device=self._device)

    def _element(self, node: ast.expr) -> Tensor:
        indices: list[Tensor] = []
        while isinstance(node, ast.Subscript):
            indices.insert(0, _number(self.of(node.slice)))
            node = node.value
        name = ast.unparse(node)
        table = self._tables[name]
        places, inside, clamped = self._constant(0), self._constant(True), []
        for index, size in zip(indices, table.shape, strict=True):
            clamped.append(index.clamp(0, size - 1))
            places, inside = places * size + clamped[-1], inside & (index == clamped[-1])
        values = table[tuple(clamped)]
        if values.dtype != torch.bool:
            values = values.float() if values.is_floating_point() else values.long()
        if not (inside.is_cpu and inside.all()):  # A GPU would have to be waited for.
            values = values.where(inside, values.new_zeros(()))
            places = places.where(inside, table.numel())
        return self._read(name, places, values)

    def of(self, node: ast.expr) -> Tensor:
        match node:
            case ast.Constant(value):
                return self._constant(value)
            case ast.Name(name) if name in _CONSTANTS:
                return self._constant(_CONSTANTS[name])
            case ast.Name(name) if name not in self._tables:
                if name not in self._known:
                    self._known[name] = self.of(self._definitions[name])
                return self._known[name]
            case ast.Name() | ast.Subscript():
                return self._element(node)
            case ast.Call(ast.Name("size"), [ast.Name(name), dim]):
                return self._constant(self._tables[name].shape[ast.literal_eval(dim)])
        function, operands = _applied(node)
        values = [self.of(each) for each in operands]
        if function in _OF_ANY:
            return _OF_ANY[function](*values)
        values = [_number(each) for each in values]
        if function in _OF_NUMBERS:
            return _OF_NUMBERS[function](*values)
        # The rest have PyTorch's names. It would give an integer's sine the default dtype.
        keeps_type = function in ("abs", "ceil", "floor", "round")
        return getattr(torch, function)(values[0] if keeps_type else _real(values[0]))
