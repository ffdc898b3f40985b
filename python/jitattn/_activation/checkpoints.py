"""A checkpoint runs its function again in the backward pass, which may come after deactivation.

PyTorch's attention would then save other tensors than ours did, and drop other weights.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointFunction

from jitattn._activation import switch


class _Activated:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        with switch.activate():
            return self.function(*arguments)


def _activate(owner: Any, name: str) -> None:
    function = getattr(owner, name, None)
    if function is not None and not isinstance(function, _Activated):
        setattr(owner, name, _Activated(function))


def recompute_activated() -> None:
    """Makes the checkpoints that enclose this call activate jitattn when they recompute it."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if hooks and getattr(hooks[0], "__module__", None) == CheckpointFunction.__module__:
        for cell in getattr(hooks[0], "__closure__", None) or ():
            if isinstance(cell.cell_contents, torch.utils.checkpoint._CheckpointFrame):
                _activate(cell.cell_contents, "recompute_fn")
    # A reentrant checkpoint is a Function, within which this mode is off.
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code is CheckpointFunction.forward.__code__:
                _activate(frame.f_locals.get("ctx"), "run_function")
            frame = frame.f_back
