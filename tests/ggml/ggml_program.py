"""A small ggml program, through ctypes. It loads ggml privately, as Python's bindings do."""

import ctypes
import json
import os
from collections import Counter
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import gguf
import numpy as np

BIN = Path(os.environ["LLAMA_CPP_BIN"])
LIBRARY = os.environ["JITATTN_GGML_LIBRARY"]
Type = gguf.GGMLQuantizationType
SUCCESS, FAILED = 0, -1


class InitParams(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool)]


class Library:
    """Calls functions by name. Integers are passed in 64 bits, and results are pointers."""

    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))

    def __getattr__(self, name):
        function = getattr(self.library, f"ggml_{name}")

        def call(*arguments, returns=c_void_p):
            function.restype = returns
            kinds = {int: c_int64, float: c_float}
            return function(*(kinds.get(type(x), lambda same: same)(x) for x in arguments))

        return call


ggml = Library(BIN / "libggml.so")


def load_back_end():
    return ggml.backend_load(LIBRARY.encode())


def calls_so_far(threads):
    """jitattn's calls on teams of this size, by problem."""
    registry = ggml.backend_reg_by_name(b"jitattn")
    address = ggml.backend_reg_get_proc_address(registry, b"ggml_backend_jitattn_context")
    context = ctypes.CFUNCTYPE(c_void_p, c_int)(address)(threads)
    jitattn, text = ctypes.CDLL(LIBRARY), c_char_p()
    assert jitattn.jitattn_stats(c_void_p(context), ctypes.byref(text)) == 0
    keys = json.loads(text.value)["keys"]
    jitattn.jitattn_free(text)
    return Counter({key["problem"]: key["calls"] for key in keys})


class Program(ExitStack):
    """One graph, on the back ends and the scheduler that llama.cpp would make."""

    def __init__(self, threads=2):
        super().__init__()
        self.threads, self.values = threads, {}
        self.context = self.own(ggml.init(InitParams(1 << 20, None, True)), ggml.free)
        self.graph = ggml.new_graph(self.context)
        self.accelerator, self.cpu = (
            self.own(ggml.backend_init_by_name(name, None), ggml.backend_free)
            for name in (b"jitattn", b"CPU")
        )
        ggml.backend_cpu_set_n_threads(self.cpu, threads)
        self.scheduler = None

    def own(self, handle, free):
        self.callback(free, handle)
        return handle

    def input(self, array, kind=None):
        """The array's dims are ggml's, in reverse. With a kind, it is quantised to that."""
        shape = (*reversed(array.shape), *[1] * (4 - array.ndim))
        if kind is None:
            kind = {"float32": Type.F32, "float16": Type.F16, "int32": Type.I32}[array.dtype.name]
        else:
            array = gguf.quantize(array, kind)
        tensor = ggml.new_tensor_4d(self.context, int(kind), *shape)
        ggml.set_input(tensor)
        ggml.set_output(tensor)  # So that its memory is not reused.
        self.values[tensor] = array
        return tensor

    def heads_outside(self, tensor):
        """[slices, tokens, heads, dim], as llama.cpp stores it, seen as attention takes it."""
        return ggml.permute(self.context, tensor, 0, 2, 1, 3)

    def attention(self, q, k, v, mask, cells=None, *, scale, max_bias=0.0, softcap=0.0, sinks=None):
        q, k, v = map(self.heads_outside, (q, k, v))
        numbers = (scale, max_bias, softcap)
        if cells is None:
            node = ggml.flash_attn_ext(self.context, q, k, v, mask, *numbers)
        else:
            node = ggml.flash_attn_ext_rows(self.context, q, k, v, mask, cells, *numbers)
        ggml.flash_attn_ext_add_sinks(node, sinks)
        ggml.set_output(node)
        ggml.build_forward_expand(self.graph, node)
        return node

    def run(self):
        """Gives the status, and leaves in `calls` what jitattn was asked."""
        if self.scheduler is None:
            backends = (c_void_p * 2)(self.accelerator, self.cpu)
            scheduler = ggml.backend_sched_new(backends, None, 2, 2048, False, True)
            self.scheduler = self.own(scheduler, ggml.backend_sched_free)
            assert ggml.backend_sched_alloc_graph(scheduler, self.graph, returns=c_bool)
        return self.counted(ggml.backend_sched_graph_compute, self.scheduler)

    def run_without_scheduler(self, backend):
        self.own(ggml.backend_alloc_ctx_tensors(self.context, backend), ggml.backend_buffer_free)
        return self.counted(ggml.backend_graph_compute, backend)

    def counted(self, compute, runner):
        for tensor, array in self.values.items():
            ggml.backend_tensor_set(tensor, array.tobytes(), 0, array.nbytes)
        before = calls_so_far(self.threads)
        status = compute(runner, self.graph, returns=c_int)
        self.calls = calls_so_far(self.threads) - before
        return status

    def read(self, tensor, shape):
        array = np.empty(shape, np.float32)
        ggml.backend_tensor_get(tensor, array.ctypes.data, 0, array.nbytes)
        return array
