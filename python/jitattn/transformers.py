"""Hugging Face Transformers: call `register()`, then pass `attn_implementation="jitattn"`."""

from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from jitattn._arguments.docstrings import documented
from jitattn._errors import InvalidArgument
from jitattn._transformers import (
    continuous_batching,
    model_masks,
    own_attention,
    packed_batches,
    top_keys,
)
from jitattn.torch import attention

__all__ = ["register"]

# Arguments of a few models that change the result, and that no option can say.
_UNSUPPORTED = ("sinks", "block_indices", "head_mask")
_names: set[str] = set()


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        if more.get(name) is not None:
            raise InvalidArgument(f"this model passes {name}; use attn_implementation='eager'")
    if more.get("output_attentions"):
        raise InvalidArgument("jitattn keeps no weights to output; use attn_implementation='eager'")
    scores: dict[str, Any] = {
        "scale": scaling,
        "softcap": softcap,
        "sinks": s_aux,
        "dropout_p": dropout,
    }
    if continuous_batching.STEP in more:
        if attention_mask is not None or position_bias is not None:
            raise InvalidArgument(
                "this model adds a mask or a bias of its own; "
                "use attn_implementation='sdpa' for continuous batching"
            )
        return continuous_batching.attend(query, key, value, more, scores), None

    (batch, _, keys, _), queries = key.shape, query.shape[2]
    if batch > 1 and query.shape[0] == 1:
        query = query.expand(batch, -1, -1, -1)
    if attention_mask is None and more.get("indices") is not None:
        attention_mask = top_keys.mask_of(more["indices"], query, keys)
    if attention_mask is not None:
        seen, options, band, ragged, packed_mask_mod = model_masks.read_mask(
            module, attention_mask, batch, queries, keys
        )
        if seen < keys:
            key, value, keys = key[:, :, :seen], value[:, :, :seen], seen
        if "key_indices" in options:
            options = top_keys.options_of(
                options["key_indices"], query, key, value, s_aux, position_bias
            )
    else:
        # With no mask, Transformers means what PyTorch does, or with offsets FlashAttention.
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        options = {"causal": "top_left"} if causal and queries > 1 else {}
        band, ragged, packed_mask_mod = {"causal": bool(causal)}, None, None
    given = packed_batches.of_arguments(more, query.device) if "cu_seq_lens_q" in more else None
    if band is not None and position_bias is None and (attention_mask is None or queries == keys):
        ragged = given or ragged
        if ragged is not None:
            return packed_batches.attend(query, key, value, ragged, scores | band), None
    if given is not None:
        from_row_start = hasattr(attention_mask, "jitattn_from_row_start")
        options = packed_batches.as_modifier(
            given, batch, queries, keys, options, from_row_start, packed_mask_mod
        )
    if position_bias is not None:
        bias = position_bias[..., :keys]
        options["bias"] = options["bias"] + bias if "bias" in options else bias
    return attention(query, key, value, **scores, **options).transpose(1, 2).contiguous(), None


@documented(name="What a model passes as attn_implementation to use jitattn.")
def register(name: str = "jitattn") -> None:
    """Registers an attention function and a mask function with Transformers.

    It also lets the name into `generate_batch`, and into models that list the names they know.
    """
    if not _names:
        continuous_batching.admit(_names)
        own_attention.admit(_names)
        top_keys.admit(_names)
    _names.add(name)
    AttentionInterface.register(name, _attention)
    AttentionMaskInterface.register(name, model_masks.make_mask)
