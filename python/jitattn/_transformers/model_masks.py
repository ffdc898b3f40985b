"""Transformers' masks as options, so that no square of them is built.

Options stand in for a mask only while its values cannot have changed: until a lazy mask is built,
or while the compiler has seen no use of one. Any other mask is read from what it holds.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils

from jitattn._errors import InvalidArgument
from jitattn._pytorch.tensor_checks import is_readable
from jitattn._transformers import mask_functions, packed_batches, traced_uses
from jitattn._transformers.lazy_mask import LazyMask, empty_rows, values_of

# The modules whose last forward pass had a mask of ours. A checkpoint may give them a bare copy.
_had_our_mask: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


class Meaning(NamedTuple):
    keys: int  # No query sees any after these.
    options: dict[str, Any]
    # If the mask is a band within each document: its options, and the documents if they are known.
    band: dict[str, Any] | None = None
    ragged: packed_batches.Ragged | None = None
    packed_mask_mod: str | None = None  # For a mask that counts from the start of the row.


def _can_read() -> bool:
    return not (masking_utils.is_tracing() or torch._C._are_functorch_transforms_active())


def must_be_built(blank: Tensor) -> bool:
    """Tracers other than Dynamo have tensor subclasses of their own."""
    compiling = torch.compiler.is_dynamo_compiling()
    return not compiling and (type(blank) is not Tensor or torch.jit.is_tracing())


def _is_zero(*offsets: Any) -> bool:
    return all(isinstance(offset, int) and offset == 0 for offset in offsets)


def _padded(options: dict[str, Any], padding: Tensor | None, keys: int) -> dict[str, Any]:
    if padding is None:
        return options
    padding = padding[:, None, None, :keys]
    return options if _can_read() and padding.all() else options | {"mask": padding}


def _band_meaning(
    options: dict[str, Any], batch: int, kv_length: int, keys: Any, padding: Tensor | None
) -> Meaning | None:
    """Of a band whose last query stands at `keys` keys."""
    if isinstance(keys, Tensor) and "causal" in options:
        options["kv_lengths"], keys = keys.expand(batch), kv_length
    elif (
        isinstance(keys, Tensor)
        or keys > kv_length
        or (keys < kv_length and "causal" not in options)
    ):
        return None
    options = _padded(options, padding, keys)
    is_bare = "mask" not in options and "kv_lengths" not in options
    return Meaning(keys, options, options if is_bare else None)


def _packed_meaning(function: Any, batch: int, length: int, device: Any) -> Meaning | None:
    """Of a square with no cache and no padding."""
    packing = mask_functions.packing(function)
    if packing is None or packing.documents.shape != (batch, length):
        return None
    documents, row = packing.documents.to(device, copy=True), "b" if batch > 1 else "0"
    options = {
        "mask_mod": f"documents[{row}, q] == documents[{row}, kv]",
        "tables": {"documents": documents},
    }
    # How many documents there are depends on the values, and a traced graph must hold for any.
    ragged = packed_batches.of_documents(documents) if _can_read() else None
    return Meaning(length, packing.band | options, packing.band, ragged)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    **more: Any,
) -> Tensor:
    """Eager attention's mask, which `read_mask` turns into options."""

    from_row_start = mask_functions.counts_from_row_start(mask_function)

    def marked(mask: Tensor) -> Tensor:
        if from_row_start:
            mask.jitattn_from_row_start = True
        return mask

    def build() -> Tensor:
        mask = masking_utils.eager_mask(
            batch_size,
            q_length,
            kv_length,
            q_offset,
            kv_offset,
            mask_function,
            attention_mask,
            **more | {"allow_is_bidirectional_skip": False},
        )
        return marked(mask)

    compiling = torch.compiler.is_dynamo_compiling()
    skippable = more.get("allow_is_causal_skip") or more.get("allow_is_bidirectional_skip")
    blank = torch.zeros((), dtype=more.get("dtype"), device=more.get("device"))
    # One row may go into a compiled step.
    if (q_length == 1 and (compiling or not skippable)) or must_be_built(blank):
        return build()

    # Their owners may change these before the mask is used.
    if isinstance(q_offset, Tensor):
        q_offset = q_offset.clone() if compiling else int(q_offset)
    padding = None
    if attention_mask is not None:
        attention_mask = attention_mask.clone()
        padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        padding = padding[:, kv_offset:]

    meaning, options = None, mask_functions.band(mask_function)
    if options is not None:
        keys = q_length + q_offset - kv_offset if options else kv_length
        meaning = _band_meaning(options, batch_size, kv_length, keys, padding)
    elif (
        q_length == kv_length > 1
        and batch_size
        and padding is None
        and _is_zero(q_offset, kv_offset)
    ):
        meaning = _packed_meaning(mask_function, batch_size, kv_length, blank.device)
    # A single row is quicker to build than to compile.
    if meaning is None and q_length > 1 and kv_length > 0 and batch_size > 0:
        found = mask_functions.modifier(
            mask_function, batch_size, q_offset, kv_offset, blank.device
        )
        if found is not None:
            options = _padded(found[0], padding, kv_length)
            meaning = Meaning(kv_length, options, packed_mask_mod=found[1])
    blank = blank.expand(batch_size, 1, q_length, kv_length)
    if meaning is not None:
        return marked(standing_for(meaning, blank, build))
    visible, lowest = build() == 0, torch.finfo(blank.dtype).min
    meaning = Meaning(kv_length, {"mask": visible})
    return marked(standing_for(meaning, blank, lambda: marked(torch.where(visible, blank, lowest))))


def standing_for(meaning: Meaning, blank: Tensor, build: Callable[[], Tensor]) -> Tensor:
    """The mask that `build` gives, which is shaped as `blank`, for `read_mask` to recognise."""
    if torch.compiler.is_dynamo_compiling():
        # The compiler drops what nothing reads.
        mask = build()
        mask.jitattn_padded_rows = empty_rows(mask)
        traced_uses.watch(mask)
    else:
        mask = LazyMask(blank, build)
    batch, _, queries, keys = blank.shape
    # The readers are the modules that took the mask by its meaning.
    mask.jitattn_meaning, mask.jitattn_readers = (batch, queries, keys, *meaning), set()
    return mask


def _lengths(rows: Tensor) -> Tensor:
    """Up to each row's last visible key, since most of a static cache may be unused."""
    # Every layer asks. Where the values can be looked at, that is quicker than working it out.
    readable = is_readable(rows)
    if readable and hasattr(rows, "jitattn_lengths"):
        then, lengths = rows.jitattn_lengths
        if torch.equal(rows, then):
            return lengths
    shown = rows[:, 0, 0] != torch.finfo(rows.dtype).min
    lengths = rows.shape[3] - shown.flip(-1).max(-1).indices  # All of them, if none is visible.
    if readable and rows.is_inference() == lengths.is_inference():
        rows.jitattn_lengths = rows.detach().clone(), lengths
    return lengths


def _read_values(mask: Tensor, batch: int, queries: int, keys: int) -> dict[str, Any]:
    if mask.shape[-1] != keys:
        mask = mask[..., :keys]
    if mask.dtype == torch.bool:
        return {"mask": mask}
    if not mask.is_floating_point():
        raise InvalidArgument(
            f"attention_mask has {mask.dim()} dims and is {mask.dtype}; use booleans that are "
            "true for the keys to keep, or floats to add to the scores"
        )
    if queries > 1 or keys == 0 or mask.shape != (batch, 1, 1, keys):
        return {"bias": mask}
    return {"bias": mask, "kv_lengths": _lengths(mask)}


def read_mask(module: Any, mask: Tensor, batch: int, queries: int, keys: int) -> Meaning:
    """How many of the `keys` any query sees, and the options for those.

    A padded row gives zeros, as with SDPA, whether or not its mask has been built. A checkpoint
    that runs `module` again gets the options of the forward pass.
    """
    lazy, eager = type(mask) is LazyMask, not torch.compiler.is_compiling()
    ours = lazy or hasattr(mask, "jitattn_padded_rows")
    recomputing = eager and torch._C._current_graph_task_id() >= 0
    if eager and not recomputing and isinstance(module, torch.nn.Module):
        (_had_our_mask.add if ours else _had_our_mask.discard)(module)
    if not ours:
        options = _read_values(mask, batch, queries, keys)
        if recomputing and module in _had_our_mask and "bias" in options:
            return Meaning(keys, {"bias": options["bias"], "mask": ~empty_rows(mask)})
        return Meaning(keys, options)

    if lazy:
        holds = mask.built is None or (recomputing and id(module) in mask.jitattn_readers)
    else:
        holds = traced_uses.is_unused(mask)
    if holds:
        sequences, rows, columns, seen, options, band, ragged, packed = mask.jitattn_meaning
        # A band's diagonal depends on the lengths, which a model may have changed.
        fits = rows == queries or all(name == "mask" for name in options)
        if fits and columns == keys and sequences in (1, batch):
            if eager:
                mask.jitattn_readers.add(id(module))
            if sequences != batch and "mask_mod" in options:
                band = ragged = None
            return Meaning(seen, dict(options), band, ragged, packed)
    if lazy and eager:
        mask.jitattn_readers.discard(id(module))
    values = values_of(mask) if lazy else mask
    padded = values.jitattn_padded_rows & empty_rows(values)
    return Meaning(keys, {"bias": values[..., :keys], "mask": ~padded})
