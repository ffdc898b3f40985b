"""Calls into a peer's C API, so that nothing has to be compiled for it."""

import ctypes
from pathlib import Path
from typing import Any


class CLibrary:
    """Integers and pointers are passed as 64-bit words, and floats as C floats."""

    def __init__(self, path: Path, prefix: str) -> None:
        self.library, self.prefix = ctypes.CDLL(str(path)), prefix

    def __call__(self, name: str, *arguments: Any, result: Any = ctypes.c_void_p) -> Any:
        function = getattr(self.library, self.prefix + name)
        function.restype = result
        words = {int: ctypes.c_int64, float: ctypes.c_float}
        return function(*(words[type(x)](x) if type(x) in words else x for x in arguments))


def array(kind: Any, values: Any) -> Any:
    return (kind * len(values))(*values)
