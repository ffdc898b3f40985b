"""ggml's flash attention, from the llama.cpp that ./dev builds for this host's instructions."""

import ctypes
import os
import weakref
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.peers.c_library import CLibrary, array
from benchmarks.peers.forms import Forms, bound, causal_bias, convert
from benchmarks.problems import Shape

# From ggml.h.
TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 30}
PREC_F32 = 10
# With this many queries it has a tiled kernel, for f32 and f16 alone.
TILE_ROWS = 64
CONTEXT_BYTES = 1 << 20


class InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


@cache
def library() -> CLibrary:
    return CLibrary(Path(os.environ["LLAMA_CPP_BIN"], "libggml-cpu.so"), "ggml_")


class FlashAttention:
    """A graph of one GGML_OP_FLASH_ATTN_EXT, set up as llama.cpp does. Q and the output are f32."""

    def __init__(self, shape: Shape, inputs: list[Any], cache_dtype: Any) -> None:
        ggml = library()
        self.context = ggml("init", InitParams(CONTEXT_BYTES, None, True))
        self.backend = ggml("backend_cpu_init")
        weakref.finalize(self, ggml, "free", self.context)
        weakref.finalize(self, ggml, "backend_free", self.backend)
        ggml("backend_cpu_set_n_threads", self.backend, torch.get_num_threads())

        self.given_q, self.q = inputs[0], bound(inputs[0], torch.float32)
        self.operands = [self.q, *(x.to(cache_dtype) for x in inputs[1:])]
        if shape.causal:
            # It has no causal flag, and skips what the mask hides.
            self.operands.append(causal_bias(shape, torch.float16))
        q, k, v, mask = [*map(self.wrap, self.operands), None][:4]
        node = ggml("flash_attn_ext", self.context, q, k, v, mask, shape.d**-0.5, 0.0, 0.0)
        ggml("prec_set_acc", node, PREC_F32)
        self.out = torch.zeros(shape.b, shape.sq, shape.h, shape.dv)
        self.place(node, self.out)
        self.graph = ggml("new_graph", self.context)
        ggml("build_forward_expand", self.graph, node)

    def wrap(self, x: Any) -> int:
        sizes = array(ctypes.c_int64, x.shape[::-1])
        node: int = library()("new_tensor", self.context, TYPES[x.dtype], x.ndim, sizes)
        self.place(node, x)
        return node

    def place(self, node: int, x: Any) -> None:
        ggml = library()
        buffer = ggml("backend_cpu_buffer_from_ptr", x.data_ptr(), x.nbytes)
        weakref.finalize(self, ggml, "backend_buffer_free", buffer)
        ggml("backend_tensor_alloc", buffer, node, x.data_ptr())

    def __call__(self) -> Any:
        convert([self.q], [self.given_q])
        if library()("backend_graph_compute", self.backend, self.graph, result=ctypes.c_int):
            raise RuntimeError("ggml could not run its graph")
        return self.out.to(self.given_q.dtype).transpose(1, 2)


def forward(shape: Shape, inputs: list[Any]) -> Forms:
    caches = {"ggml": inputs[0].dtype}
    if inputs[0].dtype == torch.bfloat16:
        caches = (caches if shape.sq < TILE_ROWS else {}) | {"ggml_f16": torch.float16}
    return {name: FlashAttention(shape, inputs, dtype) for name, dtype in caches.items()}


# It reads K and V once for each query row, so folding would gain nothing.
decode = forward
