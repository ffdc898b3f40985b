"""Attention on a sequence that is divided among the ranks of a `torch.distributed` group."""

from typing import Any, Literal

import torch
from torch import Tensor

from jitattn._arguments.docstrings import documented
from jitattn._distributed import block_options, schedule
from jitattn._distributed.ranks import Ranks
from jitattn._distributed.ring import RingAttention
from jitattn._errors import InvalidArgument
from jitattn._pytorch import tensor_checks
from jitattn.torch import _autocast

__all__ = ["attention", "positions"]

_HELP = {
    "group": "The process group. The default is that of all the processes.",
    "layout": 'With "contiguous", rank r of n holds the r-th of n equal chunks. With "zigzag", it '
    "holds chunk r of 2 n and then chunk 2 n - 1 - r, which balances a causal mask.",
}


def _require_slices(q: Any, k: Any, v: Any) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        tensor_checks.require_strided(name, tensor)
        if tensor.dim() != 4 or type(tensor) not in (Tensor, torch.nn.Parameter):
            raise InvalidArgument(f"{name} must be a plain tensor, as [B, heads, tokens, head dim]")
    # The library would quote the shapes of blocks that the caller never saw.
    if k.shape[:3] != v.shape[:3] or (k.shape[0], k.shape[3]) != (q.shape[0], q.shape[3]):
        raise InvalidArgument(
            f"q, k and v are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}; k must have "
            "q's batch and head dim, and v's first 3 dims"
        )


@documented(
    block_options.NAMES,
    q="This rank's queries, as [B, Hq, Sq / n, D] for n ranks.",
    k="This rank's keys, as [B, Hkv, Sk / n, D].",
    v="This rank's values, as [B, Hkv, Sk / n, Dv].",
    mask="Booleans that broadcast to [B, Hq, Sq, Sk], or to this rank's rows of that. True keeps a "
    "key. The keys are in the order of the whole sequence.",
    bias="Floats that are added to the scores, shaped as a mask is.",
    seed="Decides which weights dropout removes. By default it is drawn from PyTorch's generator.",
    return_lse="Returns the pair (out, lse), where lse is [B, Hq, Sq / n] in f32.",
    **_HELP,
)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    group: Any = None,
    layout: Literal["contiguous", "zigzag"] = "contiguous",
    *,
    return_lse: bool = False,
    **options: Any,
) -> Any:
    """Returns this rank's slice of `jitattn.torch.attention` on the whole sequence.

    Every rank of the group must make the call, and later its backward pass. The options speak of
    the whole sequence. If the ranks disagree, or one fails, each of them raises an error.
    """
    out, lse = _attend(q, k, v, group, layout, options)
    return (out, lse) if return_lse else out


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _attend(q: Tensor, k: Tensor, v: Tensor, group: Any, layout: str, options: Any) -> Any:
    ranks, facts = Ranks(group), {"the pass": "forward"}
    with ranks.deferring_errors():
        _require_slices(q, k, v)
        q, k, v = _autocast([q, k, v])
        whole = block_options.WholeOptions(q, k, layout, ranks.rank, ranks.count, options)
        inputs = q, k, v, whole.bias, whole.of_heads.get("sinks")
        for name, x in (("q", q), ("k", k), ("v", v)):
            facts[name] = f"{list(x.shape)} {x.dtype} on {x.device.type}"
        records = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
        facts |= {"whether there are gradients": str(records), **whole.facts()}
    ranks.require_agreement(facts)
    facts["the number of the call whose backward pass this is"] = str(ranks.count_call())
    return RingAttention.apply(ranks, whole, facts, *inputs)


@documented(length="The number of tokens in the whole sequence.", **_HELP)
def positions(
    length: int, group: Any = None, layout: Literal["contiguous", "zigzag"] = "contiguous"
) -> Tensor:
    """Returns the places of this rank's tokens in the whole sequence, as int64."""
    ranks = Ranks(group)
    if length < 0 or length % ranks.count:
        raise InvalidArgument(f"length is {length}; use a multiple of the {ranks.count} ranks")
    runs = schedule.runs(layout, ranks.rank, ranks.count, length // ranks.count)
    return torch.cat([torch.arange(0), *(torch.arange(x.whole.start, x.whole.stop) for x in runs)])
