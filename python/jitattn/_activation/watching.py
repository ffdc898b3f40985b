"""Counts the calls that PyTorch computes in Python, and that so reach no attention operator.

Replacing those functions would confuse Dynamo, TorchScript and subclasses, which know them by
identity. Python's monitoring events leave them as they are.
"""

import sys
from contextlib import ExitStack
from types import CodeType

from torch.nested._internal.sdpa import jagged_scaled_dot_product_attention
from torch.nn.functional import multi_head_attention_forward

from jitattn._activation import calls, compiled, multihead

_JAGGED = jagged_scaled_dot_product_attention.__code__
_WATCHED = (_JAGGED, multi_head_attention_forward.__code__)
# Python has assigned no purpose to these.
_TOOL_IDS = (4, 3)


def _count(code: CodeType, _: int) -> None:
    arguments = sys._getframe(1).f_locals
    if code is _JAGGED:
        calls.leave("nested tensors", arguments["query"])
    elif arguments["need_weights"]:
        calls.leave(multihead.NEEDS_WEIGHTS, arguments["query"])


def start(undo: ExitStack) -> None:
    monitoring, event = sys.monitoring, sys.monitoring.events.PY_START
    tool = next((each for each in _TOOL_IDS if monitoring.get_tool(each) is None), None)
    if tool is None:
        return
    compiled.hide_from_dynamo(_count)
    monitoring.use_tool_id(tool, "jitattn")
    undo.callback(monitoring.free_tool_id, tool)
    monitoring.register_callback(tool, event, _count)
    undo.callback(monitoring.register_callback, tool, event, None)
    for code in _WATCHED:
        monitoring.set_local_events(tool, code, event)
        undo.callback(monitoring.set_local_events, tool, code, 0)
