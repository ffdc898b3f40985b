"""Attention and the tiled matmul for PyTorch: with autograd, autocast and torch.compile."""

if __name__ == "__main__":  # The program that this runs must be the first to import PyTorch.
    from jitattn._activation import launcher

    launcher.main()
    raise SystemExit

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jitattn._activation.counts import routing
from jitattn._activation.switch import activate, deactivate
from jitattn._arguments import matmul_grids
from jitattn._arguments.docstrings import documented
from jitattn._arguments.option_table import OPERATOR_KEYWORDS
from jitattn._pytorch import dispatch, operators, sdpa, tensor_checks
from jitattn._pytorch.append_operator import append
from jitattn._pytorch.merging import merge

__all__ = ["append", "attention", "merge", "scaled_dot_product_attention", "tiled_matmul"]
__all__ += ["activate", "deactivate", "routing"]


def _require_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        tensor_checks.require_strided(name, value, dims=2)


def _autocast(tensors: list[Tensor]) -> list[Tensor]:
    if tensors[0].is_meta:
        return tensors
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return [x.to(dtype) if x.is_floating_point() and 1 < x.itemsize < 8 else x for x in tensors]


@documented(
    OPERATOR_KEYWORDS,
    seed="Decides which weights dropout removes. By default it is drawn from PyTorch's generator.",
)
def attention(q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool = False, **options: Any) -> Any:
    """Computes `jitattn.attention` as a PyTorch operator.

    Ragged and paged batches are given by options. q, k, v, `bias` and `sinks` get gradients,
    but a call with fp8, pages or `batch_invariant` has no backward pass. A modifier is a str or a
    function here, and cannot be DeviceCode.
    """
    if type(q) is not Tensor or type(k) is not Tensor or type(v) is not Tensor:
        _require_tensors(q=q, k=k, v=v)
    if torch._C._is_any_autocast_enabled():
        q, k, v = _autocast([q, k, v])
    return dispatch.attention(q, k, v, return_lse, options)


@documented(
    query="The queries, as [..., Hq, Sq, D].",
    key="The keys, as [..., Hkv, Sk, D].",
    value="The values, as [..., Hkv, Sk, Dv].",
    attn_mask="A tensor that broadcasts to the scores. Booleans keep a key where they "
    "are true, and floats are added.",
    is_causal="Lets query i see key j only if j <= i.",
    enable_gqa="Lets a group of query heads share each head of key and value.",
)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Takes the place of the function in `torch.nn.functional`, for f32, f16 and bf16."""
    _require_tensors(query=query, key=key, value=value)
    return sdpa.computed_by(
        attention, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )


@documented(
    a="A list of rows, each a list of matrices in f32, f16 or bf16.",
    b="A grid of the same kind and dtype, with one row for each column of a.",
    out_dtype="The dtype of the result. The default is a's.",
)
def tiled_matmul(
    a: Sequence[Sequence[Tensor]],
    b: Sequence[Sequence[Tensor]],
    *,
    out_dtype: torch.dtype | None = None,
) -> list[list[Tensor]]:
    """Computes `jitattn.tiled_matmul` as a PyTorch operator. Both grids get gradients."""
    a, b = matmul_grids.factors(a, b)
    for name, grid in (("a", a), ("b", b)):
        for row in grid:
            for submatrix in row:
                tensor_checks.require_strided(f"a tile of {name}", submatrix, dims=2)
    left, right = (_autocast([submatrix for row in grid for submatrix in row]) for grid in (a, b))
    return operators.rows_of(operators.tiled_matmul(left, right, len(b), out_dtype), len(b[0]))
