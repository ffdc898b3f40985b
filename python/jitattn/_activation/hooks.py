"""Installs the kernels in PyTorch's dispatcher, and takes them out again."""

import warnings
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from jitattn._activation import compiled, multihead, sdpa, varlen, watching

# Another thread may have found a kernel, and be waiting for the GIL, when that kernel is removed.
_kept_alive: deque[Any] = deque(maxlen=4096)


def _override(
    library: Any, operator: Any, key: str, kernel_for: Callable[[Any], Callable[..., Any]]
) -> None:
    """`kernel_for` is given the kernel that it replaces. A build may lack one, as for CUDA."""
    # A composite kernel is found under each key that it serves.
    served = "CPU" if key == "CompositeImplicitAutograd" else key
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), served):
        return
    kernel = kernel_for(torch.library.get_kernel(operator, served).call_boxed)
    compiled.hide_from_dynamo(kernel)
    library.impl(operator, kernel, key, with_keyset=True)
    _kept_alive.append(torch.library.get_kernel(operator, served))


def install() -> ExitStack:
    """Closing the result undoes it."""
    kernels: list[Any] = [*sdpa.KERNELS, *multihead.KERNELS, *varlen.KERNELS]
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for operator, *_ in kernels:
            undo.callback(operator._dispatch_cache.clear)
        for operator, keys, kernel_for in kernels:
            library = torch.library.Library(operator.namespace, "IMPL")
            undo.callback(library._destroy)
            for key in keys:
                _override(library, operator, key, kernel_for)
            operator._dispatch_cache.clear()
        undo.enter_context(compiled.kept_apart())
        watching.start(undo)
        return undo.pop_all()
