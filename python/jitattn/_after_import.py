"""Runs a function once a module has been imported, without importing that module."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Follower(importlib.abc.MetaPathFinder):
    """Calls `action` as the last step of importing `theirs`, which the other finders find."""

    def __init__(self, theirs: str, action: Callable[[], object]) -> None:
        self.theirs, self.action, self.is_finding = theirs, action, False

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self.theirs or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        if spec is not None:
            spec.loader = _Loader(spec.loader, self.action)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Callable[[], object]) -> None:
        self.loader, self.action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.action()


def run(theirs: str, action: Callable[[], object]) -> None:
    if theirs in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Follower(theirs, action))
