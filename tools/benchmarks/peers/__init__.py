"""The libraries that jitattn is raced against. Each is imported only when it is chosen."""

import importlib
from typing import Any

MODULES = {
    "pytorch": "pytorch",
    "onnxruntime": "onnx_runtime",
    "ggml": "ggml",
    "openvino": "open_vino",
    "onednn": "onednn",
}


def peer_forms(names: list[str] | None, kind: str, *arguments: Any) -> dict[str, Any]:
    """The forms of each peer that has this kind of pass: forward, decode or training."""
    modules = {
        name: importlib.import_module(f"{__name__}.{MODULES[name]}") for name in names or MODULES
    }
    return {
        name: getattr(module, kind)(*arguments)
        for name, module in modules.items()
        if hasattr(module, kind)
    }
