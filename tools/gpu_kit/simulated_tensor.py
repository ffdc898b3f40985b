"""Host tensors that pass for a GPU's, so that jitattn launches on a stream of the simulator.

They speak DLPack's C exchange interface, as PyTorch's GPU tensors do.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

import torch
from gpu_kit.cuda_driver import Driver, Handle
from gpu_kit.targets import is_amd
from torch import Tensor

CUDA = 2
ROCM = 10
VERSION = (1, 3)
ALIGNMENT = 256
CAPSULE_NAME = b"dlpack_exchange_api"
TYPE_CODES = {torch.int32: 0, torch.uint8: 1, torch.float16: 2, torch.float32: 2}
TYPE_CODES |= {torch.bfloat16: 4, torch.bool: 6, torch.float8_e4m3fn: 10, torch.float8_e5m2: 12}
TYPE_CODES |= {torch.float8_e4m3fnuz: 11, torch.float8_e5m2fnuz: 13}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


Allocate = CFUNCTYPE(c_int, POINTER(DLTensor), POINTER(c_void_p), c_void_p, c_void_p)
Describe = CFUNCTYPE(c_int, ctypes.py_object, POINTER(c_void_p))
CurrentStream = CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))


class DLPackExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("previous", c_void_p),
        ("allocate", Allocate),
        ("describe", Describe),
        ("wrap", c_void_p),
        ("describe_unmanaged", c_void_p),
        ("current_stream", CurrentStream),
    )


class SimulatedTensor:
    def __init__(self, host: Tensor, memory: "SimulatedMemory") -> None:
        self.host, self.memory, self.shape, self.dtype = host, memory, host.shape, host.dtype
        shape, strides = ((c_int64 * host.ndim)(*each) for each in (host.shape, host.stride()))
        element = TYPE_CODES[host.dtype], 8 * host.itemsize, 1
        described = DLTensor(host.data_ptr(), memory.device, host.ndim, *element, shape, strides, 0)
        self.managed = DLManagedTensorVersioned(VERSION, None, None, 0, described)

    def new_empty(self, shape: tuple[int, ...]) -> "SimulatedTensor":
        return self.memory.share(self.host.new_empty(shape))


class SimulatedMemory:
    """What it shares stays alive and mapped until the process ends, as a graph needs."""

    def __init__(self, driver: Driver, stream: Handle) -> None:
        self._driver, self._stream = driver, stream
        self.device = ROCM if is_amd(driver.target) else CUDA, 0
        self._shared: list[SimulatedTensor] = []
        self._table = DLPackExchangeAPI(
            VERSION,
            allocate=Allocate(self._allocate),
            describe=Describe(self._describe),
            current_stream=CurrentStream(self._current_stream),
        )
        new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
            ("PyCapsule_New", ctypes.pythonapi)
        )
        capsule = new_capsule(ctypes.addressof(self._table), CAPSULE_NAME, None)
        # The table is a property of the type, and jitattn remembers it.
        members = {"__dlpack_c_exchange_api__": capsule, "owner": self}
        self._type = type("SimulatedTensor", (SimulatedTensor,), members)

    def share(self, host: Tensor) -> SimulatedTensor:
        storage = host.untyped_storage()
        size = ctypes.c_size_t(storage.nbytes())
        self._driver.call("jitattn_sim_map_host", c_void_p(storage.data_ptr()), size, 1)
        shared: SimulatedTensor = self._type(host, self)
        self._shared.append(shared)
        return shared

    def _describe(self, shared: SimulatedTensor, result: Any) -> int:
        result[0] = ctypes.addressof(shared.managed)
        return 0

    def _allocate(self, wanted: Any, result: Any, *_: Any) -> int:
        """jitattn asks only for a row of bytes."""
        size = wanted[0].shape[0]
        room = torch.full((size + ALIGNMENT,), 0xFF, dtype=torch.uint8)
        return self._describe(self.share(room[-room.data_ptr() % ALIGNMENT :][:size]), result)

    def _current_stream(self, _kind: int, _ordinal: int, result: Any) -> int:
        result[0] = self._stream.value
        return 0
