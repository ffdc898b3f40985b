"""Attention kernels, compiled and tuned at run time.

Arrays cross by DLPack without a copy, and results are of q's kind: NumPy or PyTorch. A result in
a dtype that NumPy lacks is always PyTorch's.
"""

import contextlib
import importlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

# A process must have one SQLite, and the first to load is it. Python's own comes before a wheel's.
with contextlib.suppress(ImportError):
    importlib.import_module("_sqlite3")

from jitattn import _core, expr
from jitattn._arguments import arrays, matmul_grids, merge_parts, side_gradients
from jitattn._arguments.docstrings import APPEND_ARGUMENTS, documented
from jitattn._arguments.modifiers import DeviceCode
from jitattn._arguments.option_table import KEYWORDS
from jitattn._errors import Error, InvalidArgument
from jitattn.expr import Table

__all__ = [
    "DeviceCode",
    "Error",
    "InvalidArgument",
    "Options",
    "Table",
    "append",
    "attention",
    "attention_backward",
    "attention_paged",
    "attention_varlen",
    "block_map",
    "blueprints",
    "explain",
    "expr",
    "merge",
    "row_bytes",
    "stats",
    "tiled_matmul",
    "tune",
]
__version__ = _core.version()


def __getattr__(name: str) -> Any:
    """The adapters need their frameworks, so each is imported at its first use."""
    if name in (
        "distributed",
        "flash_attn",
        "flash_attn_interface",
        "flex_attention",
        "onnxruntime",
        "torch",
        "transformers",
    ):
        return importlib.import_module(f"jitattn.{name}")
    raise AttributeError(f"module 'jitattn' has no attribute '{name}'")


# Type checkers cannot read the table of options, so a test holds these classes to it.
class _CommonOptions(TypedDict, total=False):
    scale: float | None
    causal: bool | Literal["bottom_right", "top_left"] | None
    window: tuple[int | None, int | None] | None
    mask: Any
    bias: Any
    softcap: float | None
    alibi_slopes: Any
    sinks: Any
    q_scale: Any
    k_scale: Any
    v_scale: Any
    out: Any
    out_dtype: Any
    out_scale: Any
    return_lse: bool | None
    precision: Literal["default", "fast"] | None
    batch_invariant: bool | None
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    score_mod: str | Callable[..., Any] | DeviceCode | None
    mask_mod: str | Callable[..., Any] | DeviceCode | None
    tables: Mapping[str, Any] | None
    block_map: Any
    dropout_p: float | None
    seed: Any
    deterministic: bool | None
    follow_torch: bool | None
    blueprint: str | None
    k_format: str | None
    v_format: str | None
    k_token_scales: Any
    v_token_scales: Any
    key_indices: Any
    q_offset: Any
    shared_prefix: int | None


class _VarlenOptions(_CommonOptions, total=False):
    kv_lengths: Any


class Options(_VarlenOptions, total=False):
    """The options of attention. None means the default."""

    cu_seqlens_q: Any
    cu_seqlens_k: Any
    page_table: Any


_FORWARD_ONLY = (
    *("out_dtype", "return_lse", "page_table", "batch_invariant", "key_indices", "shared_prefix"),
    *("k_format", "v_format", "k_token_scales", "v_token_scales"),
)
_ATTENTION_OR_MATMUL = {
    "q": "The queries, as [B, Hq, Sq, D], or the grid a of a tiled_matmul.",
    "k": "The keys, as [B, Hkv, Sk, D], or the grid b of a tiled_matmul.",
    "v": "The values, as [B, Hkv, Sk, Dv]. Leave it out for a tiled_matmul.",
    "grads": "For the backward pass, given by d_out, out and lse, the further gradients to find.",
}


def _keywords_of(options: type) -> list[str]:
    return [name for name in KEYWORDS if name in options.__annotations__]


@documented(KEYWORDS)
def attention(q: Any, k: Any, v: Any, **options: Unpack[Options]) -> Any:
    """Computes softmax(scale · q kᵀ) v, and returns it as [B, Hq, Sq, Dv].

    The arrays may have any strides. A row that sees no key gives zeros. The call records no
    gradient; `jitattn.torch.attention` does.
    """
    return _core.attention(q, k, v, options)


def _required(**arguments: Any) -> dict[str, Any]:
    for name, value in arguments.items():
        if value is None:
            raise InvalidArgument(f"{name} is required")
    return arguments


@documented(
    _keywords_of(_VarlenOptions),
    q="The queries of all the sequences, as [tokens, Hq, D].",
    k="The keys of all the sequences, as [tokens, Hkv, D].",
    v="The values of all the sequences, as [tokens, Hkv, Dv].",
    out="Where the result is written, as [tokens, Hq, Dv].",
    return_lse="Returns the pair (out, lse), where lse is [Hq, tokens] in f32.",
)
def attention_varlen(
    q: Any, k: Any, v: Any, cu_seqlens_q: Any, cu_seqlens_k: Any, **options: Unpack[_VarlenOptions]
) -> Any:
    """Computes attention on sequences of different lengths that lie end to end.

    Sequence i has the tokens from offset i up to offset i + 1.
    """
    offsets = _required(cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    return _core.attention(q, k, v, {**options, **offsets})


@documented(
    _keywords_of(_CommonOptions),
    q="The queries, as [B, Hq, Sq, D], or as [tokens, Hq, D] with cu_seqlens_q.",
    k_pages="The pages of keys, as [pages, page size, Hkv, D].",
    v_pages="The pages of values, as [pages, page size, Hkv, Dv].",
    page_table="The pages of each sequence, in order, as [B, n] integers.",
    out="Where the result is written, as [B, Hq, Sq, Dv], or as [tokens, Hq, Dv] with "
    "cu_seqlens_q.",
    return_lse="Returns the pair (out, lse), where lse is [B, Hq, Sq] in f32, or [Hq, tokens] with "
    "cu_seqlens_q.",
)
def attention_paged(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    kv_lengths: Any,
    cu_seqlens_q: Any = None,
    **options: Unpack[_CommonOptions],
) -> Any:
    """Computes attention on a KV cache that is kept in pages."""
    pages = _required(page_table=page_table, kv_lengths=kv_lengths)
    return _core.attention(q, k_pages, v_pages, {**options, **pages, "cu_seqlens_q": cu_seqlens_q})


@documented(**APPEND_ARGUMENTS)
def append(
    k: Any,
    v: Any,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    kv_lengths: Any,
    cu_seqlens: Any = None,
    *,
    k_format: str | None = None,
    v_format: str | None = None,
    k_token_scales: Any = None,
    v_token_scales: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    rotary_cos: Any = None,
    rotary_sin: Any = None,
    rotary_interleaved: bool = False,
    follow_torch: bool = False,
) -> None:
    """Writes new keys and values into a paged cache, after each sequence's first `kv_lengths`.

    It converts them to the pages' dtype or format, and leaves `kv_lengths` as it is.
    """
    _core.append(locals())


@documented(format="One of the block formats, such as q8_0.", head_dim="The elements in a row.")
def row_bytes(format: str, head_dim: int) -> int:
    """Returns the last dim of a uint8 array that holds keys or values in a block format."""
    if format not in _core.BLOCK_BYTES:
        raise InvalidArgument(f"format is {format!r}; use one of {', '.join(_core.BLOCK_BYTES)}")
    blocks, rest = divmod(head_dim, _core.BLOCK_ELEMENTS)
    if rest or blocks < 1:
        raise InvalidArgument(
            f"head_dim is {head_dim}, and {format} needs a multiple of {_core.BLOCK_ELEMENTS}"
        )
    return blocks * _core.BLOCK_BYTES[format]


@documented(
    [name for name in KEYWORDS if name not in _FORWARD_ONLY],
    out="The result of the forward call.",
    grads='Names "bias" or "sinks", or both. Their gradients follow dq, dk and dv '
    "in the order given.",
)
def attention_backward(
    d_out: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    d_lse: Any = None,
    deterministic: bool | None = None,
    grads: Iterable[str] | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Returns the gradients (dq, dk, dv) of the call that gave `out` and `lse`.

    Give it that call's options, apart from those that only the forward pass takes.
    """
    options |= _required(d_out=d_out, out=out, lse=lse)
    options |= {"d_lse": d_lse, "deterministic": deterministic}
    names = side_gradients.names_in(grads)
    unreduced = side_gradients.rooms_for(names, q, k, options)
    gradients = _core.attention(q, k, v, options | unreduced)
    return *gradients, *(
        side_gradients.reduced(name, unreduced[f"d_{name}"], options[name]) for name in names
    )


@documented(KEYWORDS)
def block_map(q: Any, k: Any, v: Any, **options: Unpack[Options]) -> Any:
    """Returns a map of the blocks that `mask_mod` hides, or None if that mask needs no map.

    Pass it as `block_map` to calls with the same mask, table contents, batch, heads and lengths.
    """
    return _core.block_map(q, k, v, options)


def _merge(
    parts: list[tuple[Any, Any]], like: Any, dtype: str | None, follow_torch: bool = False
) -> tuple[Any, Any]:
    most = _core.MOST_MERGED_PARTS
    while len(parts) > most:
        parts = [
            _merge(parts[i : i + most], like, "f32", follow_torch)
            for i in range(0, len(parts), most)
        ]
    out, lse = (
        arrays.empty(like, x.shape, name) for x, name in zip(parts[0], (dtype, "f32"), strict=True)
    )
    _core.merge([x for part in parts for x in part], out, lse, follow_torch)
    return out, lse


@documented(**merge_parts.HELP)
def merge(outs: Iterable[Any], lses: Iterable[Any]) -> tuple[Any, Any]:
    """Joins results over separate keys into the pair (out, lse) over all of them."""
    outs, lses = merge_parts.paired(outs, lses)
    if not all(hasattr(x, "shape") for x in (*outs, *lses)):
        raise InvalidArgument("outs and lses must hold NumPy arrays or PyTorch tensors")
    return _merge(list(zip(outs, lses, strict=True)), outs[0], None)


@documented(
    a="A list of rows, each a list of matrices in f32, f16 or bf16.",
    b="A grid of the same kind and dtype, with one row for each column of a.",
    out_dtype="The dtype of the result. The default is a's.",
    out="A grid of matrices to write to. An entry that is None is allocated, and "
    "by default all are.",
)
def tiled_matmul(
    a: Sequence[Sequence[Any]],
    b: Sequence[Sequence[Any]],
    out: Sequence[Sequence[Any]] | None = None,
    *,
    out_dtype: Any = None,
    blueprint: str | None = None,
    follow_torch: bool = False,
) -> list[list[Any]]:
    """Multiplies two matrices that are each kept as a grid of tiles, in one launch.

    Entry [i][j] of the result is the sum over p of a[i][p] @ b[p][j], with sums in f32.
    Tiles may have any strides.
    """
    grids = matmul_grids.grids(a, b, out, out_dtype)
    _core.tiled_matmul(grids, blueprint, bool(follow_torch))
    for row in out or ():
        for submatrix in row:
            _core.mark_written(submatrix)
    return grids[2]


@documented(KEYWORDS, **_ATTENTION_OR_MATMUL)
def blueprints(
    q: Any, k: Any, v: Any = None, *, grads: Iterable[str] | None = None, **options: Unpack[Options]
) -> list[str]:
    """Returns the blueprints that the tuner would consider, with the best estimate first."""
    rooms = side_gradients.rooms_for(grads, q, k, options)
    texts: list[str] = json.loads(_core.blueprints(q, k, v, options | rooms))
    return texts


@documented(KEYWORDS, **_ATTENTION_OR_MATMUL)
def explain(
    q: Any, k: Any, v: Any = None, *, grads: Iterable[str] | None = None, **options: Unpack[Options]
) -> dict[str, Any]:
    """Reports the blueprint that this call would run, and its rivals.

    It compiles nothing and measures nothing.
    """
    rooms = side_gradients.rooms_for(grads, q, k, options)
    return dict(json.loads(_core.explain(q, k, v, options | rooms)))


@documented(
    KEYWORDS,
    budget="The most seconds to spend. By default there is no limit.",
    exhaustive="Times every candidate, even those that are estimated to be slow.",
    **_ATTENTION_OR_MATMUL,
)
def tune(
    q: Any,
    k: Any,
    v: Any = None,
    *,
    budget: float | None = None,
    exhaustive: bool = False,
    grads: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Tunes this call's problem now, stores the winner and returns the report.

    It works on data of its own.
    """
    if budget is not None and not (isinstance(budget, int | float) and budget > 0):
        raise InvalidArgument(f"budget is {budget!r}; use a positive number of seconds")
    rooms = side_gradients.rooms_for(grads, q, k, options)
    return dict(json.loads(_core.tune(q, k, v, options | rooms, budget or 0.0, bool(exhaustive))))


def stats() -> dict[str, Any]:
    """Returns this process's counts of compiles, trials, cache hits and the like.

    Its entry "keys" lists each key in use, with its blueprint, its calls and their time.
    """
    each = [json.loads(text) for text in _core.stats()]
    keys = [key for counts in each for key in counts.pop("keys")]
    keys.sort(key=lambda key: (key["seconds"] or 0, key["calls"]), reverse=True)
    totals = {name: sum(counts[name] for counts in each) for name in each[0]}
    return totals | {"cache_on": min(totals["cache_on"], 1), "keys": keys}
