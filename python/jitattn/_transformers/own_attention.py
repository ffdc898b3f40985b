"""Models that look their attention class up by name, in a table that lacks ours."""

import functools
import sys
from collections.abc import Container
from typing import Any

from transformers import PreTrainedModel, logging

_logger = logging.get_logger("transformers.jitattn")


def _tables_of(model: type) -> list[dict[str, Any]]:
    modules = {sys.modules.get(base.__module__) for base in model.__mro__}
    return [
        table
        for module in modules - {None}
        for name, table in vars(module).items()
        if name.endswith("ATTENTION_CLASSES") and isinstance(table, dict) and "eager" in table
    ]


def admit(names: Container[str]) -> None:
    """Those layers keep their eager class, as do all that bypass the attention interface."""
    check = getattr(PreTrainedModel, "get_correct_attn_implementation", None)
    if check is None:
        return

    @functools.wraps(check)
    def check_and_extend(model: Any, *args: Any, **kwargs: Any) -> Any:
        name = check(model, *args, **kwargs)
        for table in _tables_of(type(model)) if name in names else ():
            table.setdefault(name, table["eager"])
            if table[name] is table["eager"]:
                _logger.warning_once(
                    f"{table['eager'].__name__} does not use Transformers' attention interface, "
                    f"so it runs its own eager attention and not {name}."
                )
        return name

    PreTrainedModel.get_correct_attn_implementation = check_and_extend
