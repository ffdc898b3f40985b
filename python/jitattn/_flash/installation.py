"""Puts our modules under the names of FlashAttention's."""

import importlib
import importlib.util
import sys

from jitattn._arguments.docstrings import documented
from jitattn._errors import Error

_PACKAGES = ("flash_attn", "flash_attn_interface")
_MODULES = (*_PACKAGES, "flash_attn.bert_padding", "flash_attn.flash_attn_interface")


def _is_anothers(name: str) -> bool:
    if name not in sys.modules:
        return importlib.util.find_spec(name) is not None
    module = sys.modules[name]
    return module is not None and module is not sys.modules.get(f"jitattn.{name}")


@documented(force="Hides a FlashAttention that is installed, in place of refusing.")
def install(force: bool = False) -> None:
    """Makes `import flash_attn` and `import flash_attn_interface` find ours, in this process.

    Call it before the code that imports them, which keeps whatever it has already imported.
    """
    hidden = [name for name in _PACKAGES if _is_anothers(name)]
    if hidden and not force:
        raise Error(f"another {hidden[0]} is installed; use install(force=True) to hide it")
    ours = {name: importlib.import_module(f"jitattn.{name}") for name in _MODULES}
    for name in [name for name in sys.modules if name.partition(".")[0] in hidden]:
        del sys.modules[name]
    sys.modules.update(ours)
