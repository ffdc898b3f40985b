"""The gradients of the tensors that a score modifier reads, in memory linear in the lengths.

A bias is added after the modifier, so the gradient of a bias of zero is that of the modifier's
result. The kernel finds it for a few rows at a time, and autograd carries it back to the tables.
"""

import math
import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import jitattn
from jitattn._flex.evaluation import Evaluation, Expression
from jitattn._pytorch import operators, registration, vmap_rules

_SCORES_AT_ONCE = 1 << 21
_FEWEST_ROWS = 32
_INDICES = ("b", "h", "q", "kv")


def _for_rows_from(first: int, q_offset: int, options: dict[str, Any]) -> dict[str, Any]:
    """The options of a call that is given only some of the queries."""
    texts = {
        name: re.sub(r"\bq\b", "(q + _first)", options[name]).replace("q_offset", "_offset")
        for name in ("score_mod", "mask_mod")
        if options.get(name)
    }
    return options | texts | {"tables": options["tables"] | {"_first": first, "_offset": q_offset}}


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    grouped = q.float().reshape(*k.shape[:2], -1, q.shape[3])
    factor = q.shape[3] ** -0.5 if scale is None else scale
    return (grouped @ k.float().mT).reshape(*q.shape[:3], -1) * factor


def _nonzero_columns(x: Tensor) -> slice | None:
    """The span of keys that a mask leaves to these rows. A GPU would have to be waited for."""
    if not x.is_cpu:
        return slice(None)
    found = x.flatten(0, 2).any(0).nonzero()
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else None


class _Sums:
    """The gradients so far. Each has one more element, for the reads that were out of range."""

    def __init__(self, text: str, tables: dict[str, Tensor], learned: Sequence[str]) -> None:
        self.expression, self.tables = Expression(text), tables
        # In f32, millions of additions to one element would lose the later ones.
        self.sums = {
            name: tables[name].new_zeros(tables[name].numel() + 1, dtype=torch.float64)
            for name in learned
        }
        # Other terms, such as the score in `score + bias[h, q - kv]`, need not be evaluated.
        names_in = self.expression.names_in
        self.terms = [each for each in self.expression.terms() if names_in(each[1]) & set(learned)]
        self.names = {name for _, term in self.terms for name in names_in(term)}

    def add(self, inputs: dict[str, Tensor], d_result: Tensor) -> None:
        reads = []

        def read(name: str, places: Tensor, values: Tensor) -> Tensor:
            if name in self.sums:
                values = values.expand(d_result.shape).requires_grad_()
                reads.append((name, places, values))
            return values

        autograd = torch._C.DispatchKey.AutogradFunctionality
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
            evaluation = Evaluation(self.expression, inputs, self.tables, read)
            result = sum(sign * evaluation.of(term) for sign, term in self.terms)
            if not getattr(result, "requires_grad", False):  # The tables are only compared.
                return
            leaves = [values for _, _, values in reads]
            found = torch.autograd.grad(result, leaves, d_result, allow_unused=True)
        # The modifier may have no finite derivative at a score that is hidden.
        hidden = d_result == 0
        for (name, places, _), gradient in zip(reads, found, strict=True):
            if gradient is not None:
                gradient = gradient.masked_fill(hidden, 0).sum_to_size(places.shape)
                self.sums[name].index_add_(0, places.flatten(), gradient.flatten().double())

    def gradients(self) -> list[Tensor]:
        tables = [self.tables[name] for name in self.sums]
        return [
            total[:-1].reshape(table.shape).to(table.dtype, copy=True)
            for total, table in zip(self.sums.values(), tables, strict=True)
        ]


def _table_gradients(
    d_out: Tensor, d_lse: Tensor | None, out: Tensor, lse: Tensor, learned: str, *arguments: Any
) -> list[Tensor]:
    q, k, v, *rest = (x.detach() if isinstance(x, Tensor) else x for x in arguments)
    options = operators._options_of(rest)
    sums = _Sums(options["score_mod"], options["tables"], learned.split())
    whole = *q.shape[:3], k.shape[2]
    if 0 in whole:
        return sums.gradients()
    # The kernel itself sums over the dims along which those terms do not vary.
    varies = [name in sums.names or "score" in sums.names for name in _INDICES]
    extents = [n if along else 1 for n, along in zip(whole, varies, strict=True)]
    in_a_row = math.prod(extents) // extents[2]
    step = max(_FEWEST_ROWS, _SCORES_AT_ONCE // in_a_row) if varies[2] else whole[2]
    q_offset = whole[3] - whole[2]
    places = [torch.arange(n, device=q.device) for n in whole]

    with torch._C._DisableAutocast(), torch.no_grad():
        for first in range(0, whole[2], step):
            rows = slice(None), slice(None), slice(first, first + step)
            some = [places[0], places[1], places[2][rows[2]], places[3]]
            shape = [len(x) if along else 1 for x, along in zip(some, varies, strict=True)]
            *_, d_result = jitattn.attention_backward(
                *(d_out[rows], q[rows], k, v, out[rows], lse[rows]),
                d_lse=None if d_lse is None else d_lse[rows],
                bias=lse.new_zeros(shape),
                grads="bias",
                follow_torch=True,
                **_for_rows_from(first, q_offset, options),
            )
            columns = _nonzero_columns(d_result) if varies[3] else slice(None)
            if columns is None:
                continue
            some[3], d_result = some[3][columns], d_result[..., columns]
            inputs = {
                name: x.view([-1 if other == name else 1 for other in _INDICES])
                for name, x in zip(_INDICES, some, strict=True)
            }
            inputs["q_offset"] = torch.full((), q_offset, device=q.device)
            if "score" in sums.names:
                inputs["score"] = _scores(q[rows], k[:, :, columns], options.get("scale"))
            sums.add(inputs, d_result)
    return sums.gradients()


def _fake_gradients(
    d_out: Tensor, d_lse: Tensor | None, out: Tensor, lse: Tensor, learned: str, *arguments: Any
) -> list[Tensor]:
    tables = operators._options_of(arguments[3:])["tables"]
    return [tables[name].new_empty(tables[name].shape) for name in learned.split()]


_operator = registration.define(
    "table_gradients",
    "(Tensor d_out, Tensor? d_lse, Tensor out, Tensor lse, str learned, "
    f"{operators._ARGUMENTS}) -> Tensor[]",
    real=_table_gradients,
    fake=_fake_gradients,
    batched=vmap_rules.one_by_one,
    save=lambda *_: None,
    gradients=operators._refuse_second_derivative,
)


class _WithTables(torch.autograd.Function):  # type: ignore[misc]
    """Passes out and the LSE through, and sends their gradients to the tables too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(settings: Any, out: Tensor, lse: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        return out.view_as(out), lse.view_as(lse)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.settings, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor, d_lse: Tensor) -> tuple[Any, ...]:
        out, lse, q, k, v, *tables = ctx.saved_tensors
        options, names, learned = ctx.settings.options, ctx.settings.names, ctx.settings.learned
        options = options | {"tables": dict(zip(names, tables, strict=True))}
        arguments = operators.arguments_of(options, q.device)
        found = _operator(d_out, d_lse, out, lse, " ".join(learned), q, k, v, *arguments)
        gradients = dict(zip(learned, found, strict=True))
        return None, d_out, d_lse, None, None, None, *(gradients.get(name) for name in names)


def recorded(
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: dict[str, Any],
    learned: dict[str, Tensor],
) -> Any:
    """The call's out and LSE, now with a gradient for each of its tables that is in `learned`."""
    tables = options["tables"] | learned
    settings = SimpleNamespace(
        options=options | {"tables": None}, names=list(tables), learned=list(learned)
    )
    return _WithTables.apply(settings, out, lse, q, k, v, *tables.values())
