"""Registers the rules for DTensor, FlopCounterMode and Inductor once each one's module is imported.

Importing those modules at once would add half a second to every program.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import warnings
from types import ModuleType
from typing import Any

from jitattn._pytorch import merging, operators  # noqa: F401  The rules need them defined.


def _import_rules(name: str) -> None:
    """They use private parts of PyTorch, and a change there must not break its own imports."""
    try:
        importlib.import_module(name)
    except (ImportError, AttributeError) as error:
        warnings.warn(f"{name} does not work with this PyTorch: {error}", stacklevel=1)


class _Follower(importlib.abc.MetaPathFinder):
    """Imports `ours` as the last step of importing `theirs`, which the other finders find."""

    def __init__(self, theirs: str, ours: str) -> None:
        self.theirs, self.ours, self.is_finding = theirs, ours, False

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self.theirs or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        if spec is not None:
            spec.loader = _Loader(spec.loader, self.ours)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, ours: str) -> None:
        self.loader, self.ours = loader, ours

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        _import_rules(self.ours)


def _follow(theirs: str, ours: str) -> None:
    if theirs in sys.modules:
        _import_rules(ours)
    else:
        sys.meta_path.insert(0, _Follower(theirs, ours))


def register() -> None:
    _follow("torch.utils.flop_counter", "jitattn._pytorch.flop_counts")
    _follow("torch._inductor.lowering", "jitattn._pytorch.inductor_rules")
    _follow("torch.distributed.tensor", "jitattn._distributed.dtensor_rules")
