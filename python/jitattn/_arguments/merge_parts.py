"""The arguments that `jitattn.merge` and `jitattn.torch.merge` share."""

from collections.abc import Iterable
from typing import Any

from jitattn._errors import InvalidArgument

HELP = {
    "outs": "The results over each part of the keys, all [B, H, S, Dv] or all [tokens, H, Dv].",
    "lses": "The log-sum-exp of each result, as return_lse gives it.",
}


def paired(outs: Iterable[Any], lses: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    outs, lses = list(outs), list(lses)
    if not outs or len(outs) != len(lses):
        raise InvalidArgument(
            f"there are {len(outs)} outs and {len(lses)} lses; give one or more of each, in pairs"
        )
    return outs, lses
