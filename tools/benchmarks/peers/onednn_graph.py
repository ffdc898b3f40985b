"""Builds, compiles and runs a graph through the Graph API of the oneDNN that PyTorch brings."""

import ctypes
import itertools
import os
import sys
import tempfile
import weakref
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.peers.c_library import CLibrary, array

# From dnnl_common_types.h and dnnl_graph_types.h, whose values are fixed within version 3.
TYPES = {torch.bfloat16: 2, torch.float32: 3}
OPERATIONS = {
    "add": 2,
    "exp": 26,
    "matmul": 39,
    "multiply": 46,
    "reduce_sum": 57,
    "softmax": 64,
    "subtract": 74,
    "type_cast": 77,
}
ATTRIBUTES = {
    "axis": 0x30,
    "axes": 0x40,
    "keep_dims": 0x61,
    "transpose_a": 0x65,
    "transpose_b": 0x66,
}
CPU = VARIABLE = FUSION = IN_ORDER = 1
STRIDED = 2
# A dnnl_graph_logical_tensor_t takes 28 of these.
Description = ctypes.c_int64 * 32


@cache
def library() -> CLibrary:
    return CLibrary(Path(sys.base_prefix, "lib", "libdnnl.so.3"), "dnnl_")


def dnnl(name: str, *arguments: Any) -> None:
    if status := library()(name, *arguments, result=ctypes.c_int):
        raise RuntimeError(f"dnnl_{name} gave status {status}")


def create(name: str, *arguments: Any, owner: object = None) -> Any:
    handle = ctypes.c_void_p()
    dnnl(f"{name}_create", ctypes.byref(handle), *arguments)
    if owner is not None:
        weakref.finalize(owner, dnnl, f"{name}_destroy", handle)
    return handle


@cache
def engine_and_stream() -> tuple[Any, Any]:
    engine = create("engine", CPU, 0)
    return engine, create("stream", engine, IN_ORDER)


@dataclass
class Value:
    """A tensor of the graph. Only inputs and outputs have memory."""

    description: Any
    memory: Any = None


class Graph:
    def __init__(self) -> None:
        self.handle = create("graph_graph", CPU, owner=self)
        self.ids = itertools.count()
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []

    def value(self, sizes: Any, dtype: Any, memory: Any = None) -> Value:
        description, dims = Description(), array(ctypes.c_int64, sizes)
        arguments = (next(self.ids), TYPES[dtype], len(sizes), dims, STRIDED, VARIABLE)
        dnnl("graph_logical_tensor_init_with_dims", description, *arguments)
        return Value(description, memory)

    def input(self, x: Any) -> Value:
        self.inputs.append(self.value(x.shape, x.dtype, x))
        return self.inputs[-1]

    def output(self, x: Any) -> Value:
        self.outputs.append(self.value(x.shape, x.dtype, x))
        return self.outputs[-1]

    def add(self, kind: str, inputs: list[Value], *outputs: Value, **attributes: Any) -> Value:
        """Returns the first of the outputs."""
        op = create("graph_op", next(self.ids), OPERATIONS[kind], kind.encode(), owner=self)
        for each in inputs:
            dnnl("graph_op_add_input", op, each.description)
        for each in outputs:
            dnnl("graph_op_add_output", op, each.description)
        for name, value in attributes.items():
            if isinstance(value, bool):
                setter, data, length = "bool", array(ctypes.c_uint8, [value]), 1
            elif isinstance(value, int):
                setter, data, length = "s64", array(ctypes.c_int64, [value]), 0
            else:
                setter, data, length = "s64", array(ctypes.c_int64, value), len(value)
            dnnl(f"graph_op_set_attr_{setter}", op, ATTRIBUTES[name], data, length)
        dnnl("graph_add_op", self.handle, op)
        return outputs[0]


class Compiled:
    """A graph that oneDNN has matched as one pattern."""

    def __init__(self, graph: Graph) -> None:
        engine, stream = engine_and_stream()
        self.graph = graph
        partition = self.only_partition()
        compiled = create("graph_compiled_partition", partition, owner=self)
        descriptions: list[Any] = []
        tensors: list[Any] = []
        for values in graph.inputs, graph.outputs:
            addresses = [ctypes.addressof(each.description) for each in values]
            descriptions += [len(values), array(ctypes.c_void_p, addresses)]
            tensors += [len(values), array(ctypes.c_void_p, list(map(self.tensor, values)))]
        dnnl("graph_partition_compile", partition, compiled, *descriptions, engine)

        # Otherwise each call allocates this afresh.
        self.scratch, size = Value(Description()), ctypes.c_size_t()
        query = "graph_compiled_partition_get_scratchpad_logical_tensor"
        dnnl(query, compiled, self.scratch.description)
        dnnl("graph_logical_tensor_get_mem_size", self.scratch.description, ctypes.byref(size))
        self.scratch.memory = torch.zeros(size.value, dtype=torch.uint8)
        self.arguments = (compiled, stream, *tensors, self.tensor(self.scratch))

    def only_partition(self) -> Any:
        dnnl("graph_graph_finalize", self.graph.handle)
        dnnl("graph_graph_filter", self.graph.handle, FUSION)
        count, partition = ctypes.c_size_t(), ctypes.c_void_p()
        dnnl("graph_graph_get_partition_num", self.graph.handle, ctypes.byref(count))
        if count.value != 1:
            raise RuntimeError(f"oneDNN cut the graph into {count.value} partitions")
        dnnl("graph_graph_get_partitions", self.graph.handle, 1, ctypes.byref(partition))
        weakref.finalize(self, dnnl, "graph_partition_destroy", partition)
        return partition

    def tensor(self, value: Value) -> Any:
        engine, _ = engine_and_stream()
        return create(
            "graph_tensor", value.description, engine, value.memory.data_ptr(), owner=self
        )

    def __call__(self) -> None:
        dnnl("graph_compiled_partition_execute_v2", *self.arguments)

    def log(self) -> str:
        """What oneDNN prints during one call, which alone tells the kernel that it has chosen."""
        with tempfile.TemporaryFile("w+") as file:
            sys.stdout.flush()
            terminal = os.dup(1)
            os.dup2(file.fileno(), 1)
            try:
                dnnl("set_verbose", 1)
                self()
            finally:
                dnnl("set_verbose", 0)
                os.dup2(terminal, 1)
                os.close(terminal)
            file.seek(0)
            return file.read()
