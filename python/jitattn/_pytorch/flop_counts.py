"""The operators' formulas for FlopCounterMode. As with PyTorch's SDPA, masks do not lower them."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils.flop_counter import register_flop_formula


def _lengths(values: Tensor | None, are_offsets: bool, batch: int, longest: int) -> list[int]:
    if values is None or values.is_meta or is_fake(values) or type(values) is not Tensor:
        return [longest] * batch
    return list((values.diff() if are_offsets else values).tolist())


def _scores(given: dict[str, Any]) -> Any:
    """How many the call has in all its heads."""
    q, k, table, used = given["q"], given["k"], given.get("page_table"), given.get("kv_lengths")
    of_q, of_k = given.get("cu_seqlens_q"), given.get("cu_seqlens_k")
    if given.get("key_indices") is not None:
        return q.shape[:-1].numel() * given["key_indices"].shape[-1]
    if table is not None:
        room = table.shape[1] * k.shape[1]
    else:
        room = k.shape[2] if of_k is None else k.shape[0]
    if of_q is None and of_k is None and used is None:
        return q.shape[:3].numel() * room
    if of_q is None:
        queries = [q.shape[2]] * q.shape[0]
    else:
        queries = _lengths(of_q, True, of_q.shape[0] - 1, given.get("max_seqlen_q") or q.shape[0])
    longest = given.get("max_seqlen_k") or room
    keys = _lengths(of_k if used is None else used, used is None, len(queries), longest)
    return q.shape[1] * sum(a * b for a, b in zip(queries, keys, strict=True))


def _register_attention(operator: Any, products_over_d: int, products_over_dv: int) -> None:
    names = [argument.name for argument in operator.default._schema.arguments]

    def count(*arguments: Any, **named: Any) -> Any:
        given = dict(zip(names, arguments, strict=False)) | named
        out = given["out"] if "out" in given else given["out_val"][0]  # A quantised v has bytes.
        depth = products_over_d * given["q"].shape[-1] + products_over_dv * out.shape[-1]
        return 2 * _scores(given) * depth

    register_flop_formula(operator, get_raw=True)(count)


def _of_matmul(a: list[Tensor], b: list[Tensor], k_tiles: int, *_: Any, **__: Any) -> Any:
    columns = sum(tile.shape[1] for tile in b[: len(b) // k_tiles])
    return 2 * sum(tile.numel() for tile in a) * columns


_register_attention(torch.ops.jitattn.attention, 1, 1)
_register_attention(torch.ops.jitattn.attention_backward, 3, 2)
register_flop_formula(torch.ops.jitattn.tiled_matmul, get_raw=True)(_of_matmul)
