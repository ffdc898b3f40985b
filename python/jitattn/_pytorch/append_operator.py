"""The PyTorch operator `jitattn::append`, which writes to its arguments."""

from typing import Any

import torch
from torch import Tensor

import jitattn
from jitattn._arguments.docstrings import APPEND_ARGUMENTS, documented

_TYPES = {
    "k": "Tensor",
    "v": "Tensor?",
    "k_pages": "Tensor(a!)",
    "v_pages": "Tensor(b!)?",
    "page_table": "Tensor?",
    "kv_lengths": "Tensor",
    "cu_seqlens": "Tensor?",
    "k_format": "str?",
    "v_format": "str?",
    "k_token_scales": "Tensor(c!)?",
    "v_token_scales": "Tensor(d!)?",
    "k_scale": "Tensor?",
    "v_scale": "Tensor?",
    "rotary_cos": "Tensor?",
    "rotary_sin": "Tensor?",
    "rotary_interleaved": "bool",
}


def _run(*arguments: Any) -> None:
    plain = [x.detach() if isinstance(x, Tensor) else x for x in arguments]
    jitattn.append(**dict(zip(_TYPES, plain, strict=True)), follow_torch=True)


_operator = torch.library.custom_op(
    "jitattn::append",
    _run,
    mutates_args=[name for name, kind in _TYPES.items() if "!" in kind],
    schema=f"({', '.join(f'{kind} {name}' for name, kind in _TYPES.items())}) -> ()",
)


@documented(**APPEND_ARGUMENTS)
def append(
    k: Tensor,
    v: Tensor | None,
    k_pages: Tensor,
    v_pages: Tensor | None,
    page_table: Tensor | None,
    kv_lengths: Tensor,
    cu_seqlens: Tensor | None = None,
    *,
    k_format: str | None = None,
    v_format: str | None = None,
    k_token_scales: Tensor | None = None,
    v_token_scales: Tensor | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    rotary_interleaved: bool = False,
) -> None:
    """Does what `jitattn.append` does, under torch.compile too. It records no gradient."""
    # torch.full would make the compiler specialise on the number.
    scales = [
        k.new_ones((), dtype=torch.float32) * x if isinstance(x, int | float) else x
        for x in (k_scale, v_scale)
    ]
    arguments = (
        *(k, v, k_pages, v_pages, page_table, kv_lengths, cu_seqlens, k_format, v_format),
        *(k_token_scales, v_token_scales, *scales, rotary_cos, rotary_sin, rotary_interleaved),
    )
    # The operator's dispatch costs more than a decode step's write.
    plain = all(type(x) is Tensor for x in (k, k_pages)) and not torch.compiler.is_compiling()
    with torch.no_grad():
        if plain and not k.is_meta and not torch._C._len_torch_dispatch_stack():
            _run(*arguments)
        else:
            _operator(*arguments)
