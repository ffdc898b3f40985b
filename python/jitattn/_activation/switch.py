"""Whether jitattn is activated, which is one fact for the whole process."""

import threading
from contextlib import ExitStack
from typing import Self

import torch

is_active = False
_holders: set["Activation"] = set()
_undo = ExitStack()
_lock = threading.RLock()


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _follow_holders() -> None:
    global is_active, _undo
    if _holders and not is_active:
        # This imports PyTorch's compiler, which takes seconds.
        from jitattn._activation import hooks

        try:
            _undo = hooks.install()
        except BaseException:
            _holders.clear()
            raise
    elif not _holders:
        _undo.close()
    is_active = bool(_holders)


class Activation:
    """One call of `activate`. Leaving its `with` block undoes that call and no other."""

    def __enter__(self) -> Self:
        with _lock:
            _holders.add(self)
            _follow_holders()
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            _holders.discard(self)
            _follow_holders()


def activate() -> Activation:
    """Sends PyTorch's own attention calls to jitattn, on every thread, until `deactivate()`.

    It takes scaled_dot_product_attention, torch.nn.attention.varlen, MultiheadAttention and the
    Transformer layers. What jitattn cannot take runs on PyTorch, and `routing()` says why.
    As a context manager, it lasts until the end of the block.
    """
    return Activation().__enter__()


def deactivate() -> None:
    """Gives attention back to PyTorch, however many times `activate` was called."""
    with _lock:
        _holders.clear()
        _follow_holders()
