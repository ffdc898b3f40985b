"""The options of a call on a whole sequence, and from them those of each block of its scores."""

import re
from typing import Any

import torch
from torch import Tensor

from jitattn._arguments import modifiers
from jitattn._distributed.schedule import Block, Schedule, runs
from jitattn._errors import InvalidArgument
from jitattn._pytorch import tensor_checks

_FOR_EACH_HEAD = ("alibi_slopes", "sinks", "q_scale", "k_scale", "v_scale")
_AS_THEY_ARE = ("scale", "softcap", "precision", "deterministic", "dropout_p")
_MODIFIERS = ("score_mod", "mask_mod", "tables")
NAMES = (*_AS_THEY_ARE, "causal", "window", "mask", "bias", *_FOR_EACH_HEAD, *_MODIFIERS, "seed")
_ODD_MULTIPLIER = 0x9E3779B97F4A7C15


def _limits(causal: Any, window: Any, diagonal: int) -> tuple[int | None, int | None]:
    if causal not in (None, False, True, "bottom_right", "top_left"):
        raise InvalidArgument(f"causal is {causal!r}; use True, 'bottom_right' or 'top_left'")
    sides = (None, None) if window is None else window
    if not (
        isinstance(sides, tuple | list)
        and len(sides) == 2
        and all(side is None or (hasattr(side, "__index__") and side >= 0) for side in sides)
    ):
        raise InvalidArgument(f"window is {window!r}; use (left, right), each a count or None")
    left, right = sides[0], 0 if causal else sides[1]
    return (
        None if left is None else diagonal - int(left),
        None if right is None else diagonal + int(right),
    )


def _in_whole_sequence(modifier: str) -> tuple[str, str]:
    """The modifier's definitions and its result, with positions counted as in one process."""
    names = {"q": "(q + _first_q)", "kv": "(kv + _first_kv)", "q_offset": "_q_offset"}
    text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), modifier)
    definitions, semicolon, result = text.rpartition(";")
    return definitions + semicolon, f"({result})"


def _description(value: Any) -> Any:
    if not hasattr(value, "ndim"):
        return value
    return f"{list(value.shape)} {value.dtype}" if value.ndim else value.item()


class WholeOptions:
    def __init__(
        self, q: Tensor, k: Tensor, layout: str, rank: int, ranks: int, given: dict[str, Any]
    ) -> None:
        options = {name: value for name, value in given.items() if value is not None}
        for name, value in options.items():
            if name not in NAMES:
                raise InvalidArgument(f"a ring takes no option '{name}'; use {', '.join(NAMES)}")
            for each in value.values() if isinstance(value, dict) else [value]:
                wants_gradient = getattr(each, "requires_grad", False) and torch.is_grad_enabled()
                if wants_gradient and name not in ("bias", "sinks"):
                    raise InvalidArgument(f"{name} requires a gradient, but gets none; detach it")
        self.lead = q.shape[:2]
        self.q_offset = ranks * (k.shape[2] - q.shape[2])
        self.diagonal = 0 if options.get("causal") == "top_left" else self.q_offset
        limits = _limits(options.get("causal"), options.get("window"), self.diagonal)
        self.schedule = Schedule(layout, ranks, q.shape[2], k.shape[2], *limits)
        self.band = {"causal": bool(options.get("causal")), "window": options.get("window")}
        for length in (q.shape[2], k.shape[2]):
            runs(layout, rank, ranks, length)

        self.score_mod, score_code, self.mask_mod, mask_code, self.tables = modifiers.resolve(
            options
        )
        if score_code or mask_code:
            raise InvalidArgument("a ring takes no DeviceCode; use an expression or a function")
        self.plain = {name: options.get(name) for name in _AS_THEY_ARE}
        self.of_heads = {
            name: torch.as_tensor(options[name], dtype=torch.float32, device=q.device)
            for name in _FOR_EACH_HEAD
            if name in options
        }
        for name in self.of_heads.keys() & {"alibi_slopes", "sinks"}:
            self._require_shape(name, self.of_heads[name], [[size] for size in self.lead])
        self.mask, self.bias = (self._of_scores(x, options.get(x)) for x in ("mask", "bias"))
        # Only the rank that holds a query drops its weights, so the ranks' seeds need not agree.
        self.seed = None
        if options.get("dropout_p"):
            self.seed = int(options["seed"] if "seed" in options else torch.randint(2**62, ()))

    @staticmethod
    def _require_shape(name: str, value: Tensor, sizes: list[list[int]]) -> None:
        pairs = zip(reversed(value.shape), reversed(sizes), strict=False)
        if value.dim() > len(sizes) or any(size not in (1, *right) for size, right in pairs):
            whole = ", ".join(" or ".join(map(str, dict.fromkeys(each))) for each in sizes)
            raise InvalidArgument(f"{name} is {list(value.shape)}; it must broadcast to [{whole}]")

    def _of_scores(self, name: str, value: Tensor | None) -> Tensor | None:
        if value is None:
            return None
        tensor_checks.require_strided(name, value)
        _, ranks, queries, keys, _, _ = self.schedule
        sizes = [*([size] for size in self.lead), [queries, ranks * queries], [ranks * keys]]
        self._require_shape(name, value, sizes)
        return value[(None,) * (4 - value.dim())]

    def facts(self) -> dict[str, Any]:
        """What every rank must have alike."""
        tensors = {"mask": self.mask, "bias": self.bias}
        tensors |= {f"the table {name}": table for name, table in self.tables.items()}
        return {
            "layout": self.schedule.layout,
            "the limits that causal and window put on key - query": self.schedule[-2:],
            "the diagonal": self.diagonal,
            **{
                name: value if name == "scale" else value or None
                for name, value in self.plain.items()
            },
            "score_mod": self.score_mod,
            "mask_mod": self.mask_mod,
            **{name: value.tolist() for name, value in self.of_heads.items()},
            **{name: _description(value) for name, value in tensors.items()},
        }

    def constants(self) -> list[Tensor]:
        """The tensors that both passes read, and that get no gradient."""
        held = self.mask, *self.of_heads.values(), *self.tables.values()
        return [x for x in held if isinstance(x, Tensor)]

    def part_of(self, tensor: Tensor, block: Block) -> Tensor:
        """A view of a mask, a bias or its gradient."""
        rows = (
            block.queries.held if tensor.shape[2] == self.schedule.queries else block.queries.whole
        )
        every = slice(None)
        rows = rows if tensor.shape[2] > 1 else every
        return tensor[:, :, rows, block.keys.whole if tensor.shape[3] > 1 else every]

    def of_block(self, block: Block, bias: Tensor | None, shift: Tensor | None) -> dict[str, Any]:
        """`shift`, shaped as the rank's LSE, comes off each finished score. Sinks are left out."""
        first_q, first_kv = block.queries.whole.start, block.keys.whole.start
        options = self.band | {"q_offset": self.diagonal + first_q - first_kv}
        tables = {"_first_q": first_q, "_first_kv": first_kv, "_q_offset": self.q_offset}
        tables |= self.tables
        if self.mask is not None:
            options["mask"] = self.part_of(self.mask, block)
        if self.mask_mod:
            options["mask_mod"] = "".join(_in_whole_sequence(self.mask_mod))

        definitions, score = _in_whole_sequence(self.score_mod) if self.score_mod else ("", "score")
        if "alibi_slopes" in self.of_heads:  # The option would apply after the shift.
            tables["_slopes"] = self.of_heads["alibi_slopes"].expand(self.lead)
            score = f"({score} - _slopes[b, h] * abs(q + q_offset - kv))"
        if bias is not None:
            options["bias"] = part = self.part_of(bias, block)
            if shift is not None:
                # The bias must round the score first. Zeros take its place to receive its gradient.
                tables["_bias"] = part.expand(*self.lead, block.queries.length, block.keys.length)
                options["bias"] = part.new_zeros(()).expand(part.shape)
                score = f"({score} + _bias[b, h, q, kv])"
        if shift is not None:
            tables["_shift"] = shift[:, :, block.queries.held]
            score = f"{score} - _shift[b, h, q]"
        if score != "score":
            options["score_mod"] = definitions + score
        if self.mask_mod or score != "score":
            options["tables"] = tables

        if self.seed is not None:
            seed = self.seed + _ODD_MULTIPLIER * (first_q * 2**32 + first_kv)
            options["seed"] = (seed + 2**63) % 2**64 - 2**63
        scales = {name: value for name, value in self.of_heads.items() if name.endswith("_scale")}
        return options | scales | self.plain | {"follow_torch": True}
