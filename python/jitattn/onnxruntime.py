"""The execution provider for ONNX Runtime. docs/onnxruntime.md describes it."""

import contextlib
import threading
from pathlib import Path
from typing import Any

import onnxruntime

from jitattn._errors import Error

__all__ = ["PROVIDER", "enable", "library_path"]

PROVIDER = "jitattnExecutionProvider"

_ENABLED = "jitattn.enabled"
_registering = threading.Lock()


def library_path() -> str:
    """The provider's shared library, which a program in any language can register."""
    for path in Path(__file__).parent.glob("lib*/libonnxruntime-jitattn.so"):
        return str(path)
    raise Error("this build of jitattn has no ONNX Runtime provider; see docs/onnxruntime.md")


def _devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


def enable(session_options: onnxruntime.SessionOptions) -> None:
    """Makes the sessions that are created with these options run their attention on jitattn.

    Set `intra_op_num_threads` first, if at all, and give the session no `providers`, which would
    replace this one. The CPU provider runs every other node.
    """
    if not isinstance(session_options, onnxruntime.SessionOptions):
        raise TypeError(f"expected an onnxruntime.SessionOptions, not {type(session_options)}")
    if not hasattr(onnxruntime, "get_ep_devices"):
        raise Error(f"jitattn needs ONNX Runtime 1.24 or later, not {onnxruntime.__version__}")
    # ONNX Runtime would refuse the provider a second time, and only when the session is made.
    with contextlib.suppress(RuntimeError):
        session_options.get_session_config_entry(_ENABLED)
        return
    with _registering:
        if not _devices():
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    threads = str(session_options.intra_op_num_threads)
    session_options.add_provider_for_devices(_devices(), {"threads": threads})
    session_options.add_session_config_entry(_ENABLED, "1")
