"""Registers the rules for DTensor, FlopCounterMode and Inductor once each one's module is imported.

Importing those modules at once would add half a second to every program.
"""

import importlib
import warnings

from jitattn import _after_import
from jitattn._pytorch import merging, operators  # noqa: F401  The rules need them defined.


def _import_rules(name: str) -> None:
    """They use private parts of PyTorch, and a change there must not break its own imports."""
    try:
        importlib.import_module(name)
    except (ImportError, AttributeError) as error:
        warnings.warn(f"{name} does not work with this PyTorch: {error}", stacklevel=1)


def _follow(theirs: str, ours: str) -> None:
    _after_import.run(theirs, lambda: _import_rules(ours))


def register() -> None:
    _follow("torch.utils.flop_counter", "jitattn._pytorch.flop_counts")
    _follow("torch._inductor.lowering", "jitattn._pytorch.inductor_rules")
    _follow("torch.distributed.tensor", "jitattn._distributed.dtensor_rules")
