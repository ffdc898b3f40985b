"""The operators' rules for DTensor: they keep q's sharding of the batch and the heads.

Any other sharding is gathered first. Each rule offers one strategy, since whether groups of heads
stay whole depends on all the dims of the mesh together.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSpec, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import generate_redistribute_costs

from jitattn._errors import InvalidArgument

# The dim of a tensor that holds the batch, and the one that holds the heads. None is neither.
Dims = tuple[int | None, int | None]
_BATCH, _HEADS = 0, 1
_NEITHER: Dims = None, None
# How many dims each has when it is not broadcast. The first two are the batch and the heads.
_BROADCAST = {
    **dict.fromkeys(("mask", "bias"), 4),
    **dict.fromkeys(("alibi_slopes", "sinks", "q_scale", "k_scale", "v_scale"), 2),
}


def _spec(strategy: Any) -> Any:
    return strategy.strategies[0].output_spec


def _operands(given: dict[str, Any]) -> list[tuple[str, Any]]:
    """The name and the strategy of each tensor, in order."""
    return [
        (name, each)
        for name, value in given.items()
        for each in getattr(value, "children", [value])
        if isinstance(each, OpStrategy)
    ]


def _dims_of(name: str, shape: Sequence[int], given: dict[str, Any]) -> Dims | None:
    """None for a tensor that no rule knows, which allows no sharding."""
    if name in _BROADCAST:
        dims = [len(shape) - _BROADCAST[name] + axis for axis in (_BATCH, _HEADS)]
        batch, heads = (dim if dim >= 0 and shape[dim] != 1 else None for dim in dims)
        return batch, heads
    if name in ("k", "v", "k_token_scales", "v_token_scales"):
        heads = 1 if given.get("page_table") is None else 2
        is_dense = heads == 1 and given.get("cu_seqlens_k") is None
        return 0 if is_dense else None, heads if shape[heads] != 1 else None
    if name in ("q", "out", "d_out"):
        return 0 if len(shape) == 4 else None, 1
    if name in ("lse", "d_lse"):
        return (0, 1) if len(shape) == 3 else (None, 0)
    if name == "key_indices":
        return 0 if len(shape) == 4 and shape[0] != 1 else None, 1 if shape[1] != 1 else None
    if name == "q_offset":
        return 0 if shape and shape[0] != 1 else None, None
    if name in ("kv_lengths", "page_table"):
        return 0, None
    return _NEITHER if name in ("cu_seqlens_q", "cu_seqlens_k", "tables", "seed") else None


def _kept_axes(given: dict[str, Any]) -> list[int | None]:
    """What each dim of the mesh shards."""
    q, k = _spec(given["q"]), _spec(given["k"])
    words = re.findall(r"\w+", f"{given.get('score_mod')} {given.get('mask_mod')}")
    is_ragged = any(given.get(name) is not None for name in ("cu_seqlens_q", "cu_seqlens_k"))
    kv_heads = k.shape[1 if given.get("page_table") is None else 2]
    axes: list[int | None] = []
    head_shards = 1
    for count, placement in zip(q.mesh.shape, q.placements, strict=True):
        # A modifier would count sequences and heads from the start of its own shard.
        if placement == Shard(_BATCH) and not is_ragged and "b" not in words:
            axes.append(_BATCH)
        elif (
            placement == Shard(_HEADS)
            and "h" not in words
            and (kv_heads in (1, q.shape[1]) or kv_heads % (head_shards * count) == 0)
        ):
            axes.append(_HEADS)
            head_shards *= count
        else:
            axes.append(None)
    return axes


def _placed(mesh: Any, axes: Sequence[int | None], dims: Dims, is_summed: bool = False) -> Any:
    """A gradient of what several shards share `is_summed` over them."""

    def placement(axis: int | None) -> Any:
        if axis is None:
            return Replicate()
        if dims[axis] is not None:
            return Shard(dims[axis])
        return Partial() if is_summed else Replicate()

    return DTensorSpec(mesh, tuple(map(placement, axes)))


def _only(operands: list[tuple[str, Any]], inputs: list[Any], outputs: list[Any]) -> Any:
    pairs = [(strategy, spec) for (_, strategy), spec in zip(operands, inputs, strict=True)]
    for strategy, spec in pairs:
        spec.tensor_meta = _spec(strategy).tensor_meta
    costs = [generate_redistribute_costs(strategy, spec) for strategy, spec in pairs]
    return OpStrategy([OpSpec(tuple(outputs), inputs, costs)])


def _of_attention(given: dict[str, Any]) -> Any:
    if given.get("dropout_p"):
        raise InvalidArgument(
            "dropout takes no DTensor, since every shard would drop alike; "
            "call attention on to_local() tensors, with a seed for each shard"
        )
    operands, q = _operands(given), _spec(given["q"])
    found = [_dims_of(name, _spec(each).shape, given) for name, each in operands]
    axes = [None] * q.mesh.ndim if None in found else _kept_axes(given)
    dims = {name: each or _NEITHER for (name, _), each in zip(operands, found, strict=True)}
    inputs = [_placed(q.mesh, axes, dims[name]) for name, _ in operands]
    if "grads" in given:
        names = ("q", "k", "v", *given["grads"].split())
        outputs = [_placed(q.mesh, axes, dims[name], is_summed=True) for name in names]
    else:
        of_lse = _dims_of("lse", q.shape[:-1], given) or _NEITHER
        outputs = [_placed(q.mesh, axes, each) for each in (dims["q"], of_lse)]
    return _only(operands, inputs, outputs)


def _of_merge(given: dict[str, Any]) -> Any:
    """Rows are merged apart, so the tokens may be sharded too."""
    operands = _operands(given)
    out = _spec(operands[0][1])
    in_lse = {0: 0, 1: 1, 2: 2} if out.ndim == 4 else {0: 1, 1: 0}
    kept = [x.dim if type(x) is Shard and x.dim in in_lse else None for x in out.placements]

    def placed(name: str) -> Any:
        dims = [dim if dim is None or name == "outs" else in_lse[dim] for dim in kept]
        return DTensorSpec(out.mesh, tuple(Replicate() if x is None else Shard(x) for x in dims))

    return _only(operands, [placed(name) for name, _ in operands], [placed("outs"), placed("lses")])


def _register(operator: Any, rule: Callable[[dict[str, Any]], Any]) -> None:
    names = [argument.name for argument in operator._schema.arguments]
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(
        operator,
        lambda call: rule(dict(zip(names, call.args_schema, strict=False))),
        RuntimeSchemaInfo(static_argnum=0, needs_pytree=True),
    )


_register(torch.ops.jitattn.attention.default, _of_attention)
_register(torch.ops.jitattn.attention_backward.default, _of_attention)
_register(torch.ops.jitattn.merge.default, _of_merge)
