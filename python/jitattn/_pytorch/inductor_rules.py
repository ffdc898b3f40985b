"""Tells Inductor where a view begins, so that a compiled append writes to that view.

With dynamic shapes, PyTorch 2.14 rebuilds a view that an operator mutates from its
sym_storage_offset. Inductor has no lowering for that and takes it to be 0, so an append to
`caches[layer]` would silently write to `caches[0]`.
"""

from typing import Any

import torch
from torch._inductor.lowering import lowerings
from torch._inductor.virtualized import V


def _storage_offset(_: Any) -> Any:
    offset = V.graph.current_node.meta["val"]
    return offset.node.expr if isinstance(offset, torch.SymInt) else offset


# An entry that is already there may be the fallback that Inductor made up, which gives the 0.
lowerings[torch.ops.aten.sym_storage_offset.default] = _storage_offset
