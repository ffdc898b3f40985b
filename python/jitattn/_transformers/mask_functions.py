"""Reads Transformers' mask functions, which are trees of closures, as options and modifiers."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils

import jitattn
from jitattn import expr
from jitattn._flex import tensor_meaning

# Where the query's document begins in its row. packed_batches makes this table.
DOCUMENT_START = "starts[b, q]"
# What the closure of each of these functions of masking_utils says. {q} and {kv} are the positions.
_TEMPLATES = {
    "sliding_window_overlay": "{kv} > {q} - {sliding_window}",
    "sliding_window_bidirectional_overlay": "abs({q} - {kv}) <= {sliding_window}",
    "chunked_overlay": "floor_div({kv} - {left_padding}[{b}], {chunk_size}) == "
    "floor_div({q} - {left_padding}[{b}], {chunk_size})",
    "blockwise_overlay": "{block_sequence_ids}[{b}, {q}] == {block_sequence_ids}[{b}, {kv}] && "
    "{block_sequence_ids}[{b}, {q}] >= 0",
    "padding_mask_function": "{padding_mask}[{b}, {kv}]",
    "packed_sequence_mask_function": "{packed_sequence_mask}[{b}, {q}] == "
    "{packed_sequence_mask}[{b}, {kv}]",
}
# Once documents are packed into a row, each has chunks of its own.
_CHUNKS_OF_DOCUMENTS = _TEMPLATES["chunked_overlay"].replace(
    "{left_padding}[{b}]", f"max({{left_padding}}[{{b}}], {DOCUMENT_START})"
)
_JOINS = {"and_masks": " && ", "or_masks": " || "}
_REMAP = "remap_positions_for_packed_sequence"
# The code of each closure, which is the same object whatever it closes over.
_CODES = [
    (name, code)
    for name in (*_TEMPLATES, *_JOINS, _REMAP)
    if hasattr(masking_utils, name)
    for code in getattr(masking_utils, name).__code__.co_consts
    if hasattr(code, "co_freevars")
    if code.co_name.endswith("_mask")
]
_CLOSED_OVER = {name: code.co_freevars for name, code in _CODES}
_POSITION = re.compile(r"\b(q|kv)\b")
_MOST_TABLES = 6  # Of a modifier's 8. Offsets that the attention function is given may take two.


def _opened(function: Any) -> tuple[str, dict[str, Any]]:
    """The name of the function of masking_utils that made this one, and what that was given."""
    for name, code in _CODES:
        if getattr(function, "__code__", None) is code:
            values = [cell.cell_contents for cell in function.__closure__]
            return name, dict(zip(_CLOSED_OVER[name], values, strict=True))
    return "", {}


def _conjuncts(function: Any) -> list[Any]:
    name, given = _opened(function)
    if name != "and_masks":
        return [function]
    return [each for part in given["mask_functions"] for each in _conjuncts(part)]


def _band_of(conjuncts: list[Any]) -> dict[str, Any] | None:
    causal, lefts, rights = False, [], []
    for function in conjuncts:
        name, given = _opened(function)
        size = given.get("sliding_window")
        if function is masking_utils.causal_mask_function:
            causal = True
        elif isinstance(size, int) and size > 0:
            both_ways = name == "sliding_window_bidirectional_overlay"
            lefts.append(size if both_ways else size - 1)
            rights += [size] if both_ways else []
        elif function is not masking_utils.bidirectional_mask_function:
            return None
    options: dict[str, Any] = {"causal": True} if causal else {}
    if lefts:
        options["window"] = min(lefts), min(rights) if rights else None
    return options


def band(function: Any) -> dict[str, Any] | None:
    """The options, if they can say all that the function does."""
    return _band_of(_conjuncts(function))


class Packing(NamedTuple):
    documents: Tensor  # [B, S]. A token sees only those that have its number.
    band: dict[str, Any]


def packing(function: Any) -> Packing | None:
    documents, rest = [], []
    for each in _conjuncts(function):
        name, given = _opened(each)
        if name == "packed_sequence_mask_function":
            documents.append(given["packed_sequence_mask"])
        else:
            # A document's positions rise by one, so a band is the same whichever are counted.
            rest += _conjuncts(given["mask_function"]) if name == _REMAP else [each]
    options = _band_of(rest)
    return Packing(documents[0], options) if options is not None and len(documents) == 1 else None


def counts_from_row_start(function: Any) -> bool:
    """Whether a document may get another mask when it is packed behind others."""
    name, given = _opened(function)
    if name in _JOINS:
        return any(counts_from_row_start(each) for each in given["mask_functions"])
    if name:
        return name == "chunked_overlay"
    return not (
        function is masking_utils.causal_mask_function
        or function is masking_utils.bidirectional_mask_function
    )


def _reads_by_position(result: expr.Expr) -> bool:
    reads = (node for node in expr._operands_first(result) if isinstance(node, expr._Element))
    parts = (part for read in reads for part in expr._operands_first(read))
    return any(_POSITION.search(part.template) for part in parts)


class _Writer:
    def __init__(self, batch: int, device: Any) -> None:
        self.b = "b" if batch > 1 else "0"  # A mask of one sequence serves any batch.
        self.device = device
        self.tables: dict[str, Any] = {}
        self.definitions = ""
        self.has_traced = False

    def value(self, value: Any) -> str:
        if isinstance(value, int):
            return str(value)
        return self.table(value)

    def table(self, value: Any) -> str:
        for name, held in self.tables.items():
            if held is value:
                return name
        name = f"table_{len(self.tables)}"
        self.tables[name] = value
        return name

    def modifier(self, function: Any, q: str, kv: str, by_document: bool) -> str | None:
        self.definitions = ""
        text = self.text(function, q, kv, by_document)
        return None if text is None else self.definitions + text

    def text(self, function: Any, q: str, kv: str, by_document: bool) -> str | None:
        if function is masking_utils.causal_mask_function:
            return f"({kv} <= {q})"
        if function is masking_utils.bidirectional_mask_function:
            return "true"
        name, given = _opened(function)
        if name in _JOINS:
            parts = [self.text(each, q, kv, by_document) for each in given["mask_functions"]]
            known = [part for part in parts if part is not None]
            return f"({_JOINS[name].join(known)})" if known and len(known) == len(parts) else None
        if name == _REMAP:
            table = self.table(given["position_ids"])
            q, kv = f"{table}[{self.b}, {q}]", f"{table}[{self.b}, {kv}]"
            return self.text(given["mask_function"], q, kv, False)
        if name and all(isinstance(value, int | Tensor) for value in given.values()):
            words = {word: self.value(value) for word, value in given.items()}
            has_own_chunks = by_document and name == "chunked_overlay"
            template = _CHUNKS_OF_DOCUMENTS if has_own_chunks else _TEMPLATES[name]
            return f"({template.format(b=self.b, q=q, kv=kv, **words)})"
        return None if torch.compiler.is_compiling() else self._traced(function, q, kv, by_document)

    def _traced(self, function: Any, q: str, kv: str, by_document: bool) -> str | None:
        """A model's own function may do anything with tensors, and then it builds a square."""
        try:
            result = tensor_meaning.of(function)(*map(expr.Expr, (self.b, "0", q, kv)))
            text = expr.text_of(result, self.tables)
        except Exception:
            return None
        # A tensor with an entry for each token is laid out as the row is.
        if by_document and not _reads_by_position(result):
            text = _POSITION.sub(rf"(\1 - {DOCUMENT_START})", text)
        # Each trace numbers its definitions from zero.
        text = re.sub(r"\b_(?=\d)", f"_{len(self.definitions)}_", text)
        definitions, semicolon, last = text.rpartition(";")
        self.definitions, self.has_traced = self.definitions + definitions + semicolon, True
        return f"({last})"

    def is_accepted(self, options: dict[str, Any]) -> bool:
        probe = torch.zeros(1, 1, 1, 8, dtype=torch.float32, device=self.device)
        try:
            jitattn.explain(probe, probe, probe, follow_torch=True, **options)
        except jitattn.InvalidArgument:
            return False
        return True


def modifier(
    function: Any, batch: int, q_offset: Any, kv_offset: Any, device: Any
) -> tuple[dict[str, Any], str | None] | None:
    """The options mask_mod and tables, if an expression can say what the function does.

    With them comes the mask_mod for a row of several documents, if the function needs another.
    """
    writer = _Writer(batch, device)
    q, kv = (
        name if isinstance(offset, int) and offset == 0 else f"({name} + {writer.table(offset)})"
        for name, offset in (("q", q_offset), ("kv", kv_offset))
    )
    text = writer.modifier(function, q, kv, False)
    if text is None or len(writer.tables) > _MOST_TABLES:
        return None
    packed = writer.modifier(function, q, kv, True) if counts_from_row_start(function) else None
    # Their owners may change them before the mask is used.
    tables = {
        name: table.to(device, copy=True) if isinstance(table, Tensor) else table
        for name, table in writer.tables.items()
    }
    options = {"mask_mod": text, "tables": tables}
    return None if writer.has_traced and not writer.is_accepted(options) else (options, packed)
