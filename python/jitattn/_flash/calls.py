"""FlashAttention's arguments as options, and its dense and ragged calls."""

import re
from typing import Any

import torch
from torch import Tensor

import jitattn
from jitattn._arguments.option_table import OPTIONS
from jitattn._errors import InvalidArgument
from jitattn._pytorch import dispatch, tensor_checks

Result = tuple[Tensor, Any]

HELP = {
    "softmax_scale": OPTIONS["scale"].help,
    "causal": "Lets query i see key j only if j <= i + Sk - Sq.",
    "window_size": "The pair (left, right) of how many keys a query sees before and after "
    "the diagonal. -1 means no limit.",
    "q_descale": "Factors for an fp8 q, as [B, Hkv]. Another dtype ignores them.",
    "k_descale": "Factors for an fp8 k, as [B, Hkv]. Another dtype ignores them.",
    "v_descale": "Factors for an fp8 v, as [B, Hkv]. Another dtype ignores them.",
    "seqused_k": "How many of each sequence's keys are used, as [B] integers.",
    "num_splits": "It is ignored, because the tuner chooses the splits.",
}
DENSE_HELP = HELP | {
    "q": "The queries, as [B, Sq, Hq, D].",
    "k": "The keys, as [B, Sk, Hkv, D].",
    "v": "The values, as [B, Sk, Hkv, Dv].",
}
RAGGED_HELP = HELP | {
    "q": "The queries of all the sequences, as [tokens, Hq, D].",
    "k": "The keys of all the sequences, as [tokens, Hkv, D].",
    "v": "The values of all the sequences, as [tokens, Hkv, Dv].",
}
PAGES_HELP = (
    "The pages of each sequence, as [B, n] integers. k and v are then [pages, page size, Hkv, D], "
    "and cu_seqlens_k may be None if seqused_k is given."
)

_SCALES = ("q_scale", "k_scale", "v_scale")
_THEIR_NAMES = {
    "scale": "softmax_scale",
    "window": "window_size",
    "window_left": "window_size[0]",
    "window_right": "window_size[1]",
    **{name: name.replace("scale", "descale") for name in _SCALES},
}


def require_dims(dims: int, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.dim() != dims:
            raise InvalidArgument(
                f"{name} must be a tensor of {dims} dims, with heads inside tokens"
            )
        tensor_checks.require_strided(name, tensor)


def require_integers(name: str, value: Any, count: int | None = None) -> None:
    if not isinstance(value, Tensor) or value.dtype not in (torch.int32, torch.int64):
        raise InvalidArgument(f"{name} must be a tensor of torch.int32 or torch.int64")
    if value.dim() != 1 or (count is not None and value.shape[0] != count):
        raise InvalidArgument(
            f"{name} is {list(value.shape)}; use [{'B + 1' if count is None else count}]"
        )


def require_within(name: str, values: Tensor, most: Tensor) -> None:
    """Values that cannot be read here are left to the kernel's own checks."""
    if tensor_checks.is_readable(values):
        for at in ((values < 0) | (values > most)).nonzero().flatten().tolist():
            raise InvalidArgument(f"{name}[{at}] is {int(values[at])}; use 0 to {int(most[at])}")


def unpacked(name: str, packed: Any, dims: int, parts: int) -> tuple[Tensor, ...]:
    require_dims(dims, **{name: packed})
    if packed.shape[-3] != parts:
        raise InvalidArgument(f"{name} is {list(packed.shape)}; use [..., {parts}, heads, D]")
    return tuple(packed.unbind(-3))


def options_of(
    scale: float | None,
    causal: bool,
    window_size: tuple[int, int] | None,
    softcap: float,
    attention_chunk: int = 0,
    **more: Any,
) -> dict[str, Any]:
    try:
        left, right = (-1, -1) if window_size is None else window_size
        window = tuple(None if side is None or side < 0 else side for side in (left, right))
    except (TypeError, ValueError):
        raise InvalidArgument(f"window_size is {window_size!r}; use (left, right)") from None
    if attention_chunk > 0:
        size = int(attention_chunk)
        more["mask_mod"] = f"floor_div(q + q_offset, {size}) == kv / {size}"
    return more | {
        "scale": scale,
        "causal": causal,
        "window": None if window == (None, None) else window,
        "softcap": softcap,
    }


def scales_of(q: Tensor, k: Tensor, v: Tensor, *descales: Any) -> dict[str, Any]:
    """FlashAttention gives each a column for each KV head, and applies them only to fp8."""
    scales = {
        name: descale
        for name, descale, x in zip(_SCALES, descales, (q, k, v), strict=True)
        if descale is not None and x.itemsize == 1
    }
    of_q, heads = scales.get("q_scale"), k.shape[-2]
    if isinstance(of_q, Tensor) and of_q.dim() and of_q.shape[-1] == heads > 1:
        scales["q_scale"] = of_q.repeat_interleave(q.shape[-2] // heads, -1)
    return scales


def renamed(refusal: str, **names: str) -> InvalidArgument:
    """The library's error, with FlashAttention's names for the arguments."""
    names = _THEIR_NAMES | names
    return InvalidArgument(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), refusal))


def require_qv(qv: Tensor | None, q: Tensor, v: Tensor) -> None:
    if qv is None:
        return
    require_dims(q.dim(), qv=qv)
    shape = (*q.shape[:-1], v.shape[-1])
    if qv.shape != shape or qv.dtype != q.dtype:
        raise InvalidArgument(f"qv is {list(qv.shape)} {qv.dtype}; use {list(shape)} {q.dtype}")
    if q.itemsize == 1 or v.itemsize == 1:
        raise InvalidArgument("qv cannot be used with fp8")


def _side_by_side(v: Tensor, k: Tensor) -> Tensor:
    """A view if k's columns follow v's in memory, as they do in a cache of latent heads."""
    if v.shape[:-1] != k.shape[:-1] or v.dtype != k.dtype:
        raise InvalidArgument("with qv, k and v may differ only in their head dims")
    if (
        not torch.compiler.is_compiling()
        and type(k) is Tensor
        and not (torch.is_grad_enabled() and (k.requires_grad or v.requires_grad))
        and k.stride() == v.stride()
        and k.untyped_storage().data_ptr() == v.untyped_storage().data_ptr()
        and k.storage_offset() == v.storage_offset() + v.shape[-1] * v.stride(-1)
    ):
        return v.as_strided((*v.shape[:-1], v.shape[-1] + k.shape[-1]), v.stride())
    return torch.cat([v, k], -1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, qv: Tensor | None, wants_lse: bool, options: dict[str, Any]
) -> Result:
    """The tensors are in the library's layout. An fp8 q gives bf16, as in FlashAttention 3."""
    if qv is not None:
        q, k = torch.cat([qv, q], -1), _side_by_side(v, k)
    # The operator's result has q's dtype, so a traced call widens q, which is exact.
    if q.itemsize == 1 and not torch.compiler.is_compiling() and type(q) is Tensor:
        options = options | {"out_dtype": "bf16", "return_lse": wants_lse, "follow_torch": True}
        result = jitattn.attention(q, k, v, **options)
    else:
        result = dispatch.attention(
            q.bfloat16() if q.itemsize == 1 else q, k, v, wants_lse, options
        )
    return (result[0], result[1]) if wants_lse else (result, None)


def dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    wants_lse: bool,
    options: dict[str, Any],
    descales: tuple[Any, Any, Any] | None = None,
    qv: Tensor | None = None,
) -> Result:
    require_dims(4, q=q, k=k, v=v)
    require_qv(qv, q, v)
    if descales is not None:
        options = options | scales_of(q, k, v, *descales)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    try:
        out, lse = attend(q, k, v, qv if qv is None else qv.transpose(1, 2), wants_lse, options)
    except InvalidArgument as error:
        raise renamed(str(error)) from None
    return out.transpose(1, 2).contiguous(), lse


def _with_unused_queries_apart(options: dict[str, Any], used: Tensor) -> dict[str, Any]:
    """The queries that each sequence leaves unused become a sequence that has no keys."""
    starts, apart = options["cu_seqlens_q"], dict(options)
    require_integers("cu_seqlens_q", starts)
    batch = starts.shape[0] - 1
    require_integers("seqused_q", used, batch)
    require_within("seqused_q", used, starts.diff())
    pairs = torch.stack([starts[:-1] + used.to(starts.dtype), starts[1:]], 1)
    apart["cu_seqlens_q"] = torch.cat([starts[:1], pairs.flatten()])
    if "cu_seqlens_k" in options:
        require_integers("cu_seqlens_k", options["cu_seqlens_k"], batch + 1)
        apart["cu_seqlens_k"] = options["cu_seqlens_k"].repeat_interleave(2)[1:]
    if (lengths := options.get("kv_lengths")) is not None:
        require_integers("seqused_k", lengths, batch)
        apart["kv_lengths"] = torch.stack([lengths, torch.zeros_like(lengths)], 1).flatten()
    for name in ("page_table", *_SCALES):
        value = options.get(name)
        if isinstance(value, Tensor) and value.dim() == 2 and value.shape[0] == batch:
            apart[name] = value.repeat_interleave(2, 0)
    return apart


def _is_padded(x: Any, offsets: Tensor | None) -> bool:
    return offsets is None and isinstance(x, Tensor) and x.dim() == 4


def _offsets_of_rows(x: Tensor) -> Tensor:
    return torch.arange(x.shape[0] + 1, dtype=torch.int32, device=x.device) * x.shape[1]


def ragged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    wants_lse: bool,
    options: dict[str, Any],
    *,
    offsets: tuple[Tensor | None, Tensor | None],
    longest: tuple[int | None, int | None],
    used: tuple[Tensor | None, Tensor | None],
    descales: tuple[Any, Any, Any],
    table: Tensor | None,
    table_name: str,
    qv: Tensor | None = None,
) -> Result:
    """Each pair is for the queries and then the keys. A side with no offsets is a padded batch."""
    rows = None
    if _is_padded(q, offsets[0]):
        require_qv(qv, q, v)
        rows, offsets = q.shape[:2], (_offsets_of_rows(q), offsets[1])
        q, qv = q.flatten(0, 1), qv if qv is None else qv.flatten(0, 1)
    if table is None and _is_padded(k, offsets[1]):
        require_dims(4, v=v)
        offsets, k, v = (offsets[0], _offsets_of_rows(k)), k.flatten(0, 1), v.flatten(0, 1)
    require_dims(3, q=q)
    require_dims(3 if table is None else 4, k=k, v=v)
    require_qv(qv, q, v)
    options = options | scales_of(q, k, v, *descales)
    options |= {"cu_seqlens_q": offsets[0], "kv_lengths": used[1]}
    for name, length in zip(("max_seqlen_q", "max_seqlen_k"), longest, strict=True):
        options[name] = None if length is None else int(length)
    if table is None:
        options["cu_seqlens_k"] = offsets[1]
    elif used[1] is not None:
        options["page_table"] = table
    elif isinstance(offsets[1], Tensor):
        options |= {"page_table": table, "kv_lengths": offsets[1].diff()}
    else:
        raise InvalidArgument(f"{table_name} needs seqused_k or cu_seqlens_k, as a tensor")
    if used[0] is not None:
        options = _with_unused_queries_apart(options, used[0])
    try:
        out, lse = attend(q, k, v, qv, wants_lse, options)
    except InvalidArgument as error:
        refusal = str(error)
        if used[0] is not None:
            entry = r"(cu_seqlens_[qk]|kv_lengths|page_table)\[(\d+)"
            refusal = re.sub(entry, lambda at: f"{at[1]}[{(int(at[2]) + 1) // 2}", refusal)
        lengths = "cu_seqlens_k.diff()" if used[1] is None else "seqused_k"
        raise renamed(refusal, kv_lengths=lengths, page_table=table_name) from None
    if rows is None:
        return out, lse
    return out.unflatten(0, rows), lse if lse is None else lse.unflatten(1, rows).transpose(0, 1)
