"""A small ctypes wrapper of the CUDA driver API, for libcuda.so.1 or the simulator."""

import contextlib
import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MULTIPROCESSOR_COUNT = 16
COMPUTE_CAPABILITY_MAJOR = 75
COMPUTE_CAPABILITY_MINOR = 76
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
JIT_ERROR_LOG_BUFFER = 5
JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6

TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64
# CUtensorMapSwizzle by span in bytes, and CUtensorMapDataType by NumPy's name.
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
TENSOR_TYPES = {"uint8": 0, "uint16": 1, "uint32": 2, "uint64": 4, "float16": 6, "float32": 7}

Handle = ctypes.c_void_p


class DriverError(Exception):
    def __init__(self, function: str, name: str, detail: str) -> None:
        super().__init__(f"{function}: {name}" + (f"\n{detail}" if detail else ""))
        self.name = name
        self.detail = detail


@dataclass(frozen=True)
class Buffer:
    """Device memory that holds an array."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


# A NumPy scalar or array is passed by value, as its bytes.
Argument = Buffer | np.generic | NDArray[Any]


class Driver:
    """One device, with its primary context current on the creating thread."""

    error_namer = "cuGetErrorName"

    def __init__(self, library: str = "libcuda.so.1", ordinal: int = 0) -> None:
        self.library = ctypes.CDLL(library)
        self._open(ordinal)

    def _open(self, ordinal: int) -> None:
        self.call("cuInit", 0)
        self.device = self.get(ctypes.c_int, "cuDeviceGet", ordinal)
        self.context = self.create("cuDevicePrimaryCtxRetain", self.device)
        self.call("cuCtxSetCurrent", self.context)

    def close(self) -> None:
        self.call("cuCtxSetCurrent", None)
        self.call("cuDevicePrimaryCtxRelease_v2", self.device)

    def call(self, function: str, *arguments: Any) -> None:
        """Calls a symbol. A plain Python int is passed as a C int."""
        code = getattr(self.library, function)(*arguments)
        if code != 0:
            name = ctypes.c_char_p()
            getattr(self.library, self.error_namer)(code, ctypes.byref(name))
            text = name.value.decode() if name.value else f"error {code}"
            raise DriverError(function, text, self._last_fault())

    def get(self, result_type: Any, function: str, *arguments: Any) -> int:
        """Calls a function whose first parameter receives an integer."""
        result = result_type()
        self.call(function, ctypes.byref(result), *arguments)
        return int(result.value or 0)

    def create(self, function: str, *arguments: Any) -> Handle:
        """Calls a function whose first parameter receives a handle."""
        return Handle(self.get(Handle, function, *arguments))

    def attribute(self, attribute: int) -> int:
        return self.get(ctypes.c_int, "cuDeviceGetAttribute", attribute, self.device)

    @property
    def name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), self.device)
        return name.value.decode()

    @property
    def capability(self) -> int:
        """80 for compute capability 8.0."""
        major = self.attribute(COMPUTE_CAPABILITY_MAJOR)
        return 10 * major + self.attribute(COMPUTE_CAPABILITY_MINOR)

    @property
    def target(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    @property
    def multiprocessors(self) -> int:
        return self.attribute(MULTIPROCESSOR_COUNT)

    @property
    def lanes(self) -> int:
        return 32

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Buffer:
        size = ctypes.c_size_t(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return Buffer(self.get(ctypes.c_uint64, "cuMemAlloc_v2", size), shape, np.dtype(dtype))

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.empty(array.shape, array.dtype)
        data = array.tobytes()
        address = ctypes.c_uint64(buffer.address)
        self.call("cuMemcpyHtoD_v2", address, data, ctypes.c_size_t(len(data)))
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        array = np.empty(buffer.shape, buffer.dtype)
        address = ctypes.c_uint64(buffer.address)
        size = ctypes.c_size_t(array.nbytes)
        self.call("cuMemcpyDtoH_v2", ctypes.c_void_p(array.ctypes.data), address, size)
        return array

    def free(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self.call("cuMemFree_v2", ctypes.c_uint64(buffer.address))

    def tensor_map(
        self,
        tensor: Buffer,
        box: Sequence[int],
        swizzle: int = 0,
        byte_strides: Sequence[int] | None = None,
        steps: Sequence[int] | None = None,
        fills_with_nan: bool = False,
    ) -> NDArray[np.uint8]:
        """A tiled tensor map. Axes are in NumPy's order, and `byte_strides` omits the last."""
        rank = len(tensor.shape)
        if byte_strides is None:
            sizes = (math.prod(tensor.shape[axis:]) for axis in range(1, rank))
            byte_strides = [size * tensor.dtype.itemsize for size in sizes]
        storage = np.zeros(TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT, np.uint8)
        result = storage[-storage.ctypes.data % TENSOR_MAP_ALIGNMENT :][:TENSOR_MAP_BYTES]
        self.call(
            "cuTensorMapEncodeTiled",
            ctypes.c_void_p(result.ctypes.data),
            TENSOR_TYPES[tensor.dtype.name],
            rank,
            ctypes.c_void_p(tensor.address),
            (ctypes.c_uint64 * rank)(*reversed(tensor.shape)),
            (ctypes.c_uint64 * rank)(*reversed(byte_strides)),
            (ctypes.c_uint32 * rank)(*reversed(box)),
            (ctypes.c_uint32 * rank)(*reversed(steps or [1] * rank)),
            0,  # No interleave.
            SWIZZLES[swizzle],
            0,  # No L2 promotion.
            fills_with_nan,
        )
        return result

    def load(self, code: str | bytes) -> Handle:
        """Loads PTX or a cubin. An error quotes the assembler."""
        log = ctypes.create_string_buffer(1 << 12)
        options = (ctypes.c_int * 2)(JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (ctypes.c_void_p * 2)(ctypes.addressof(log), len(log))
        image = code.encode() if isinstance(code, str) else code
        try:
            return self.create("cuModuleLoadDataEx", image, len(options), options, values)
        except DriverError as error:
            detail = error.detail or log.value.decode(errors="replace")
            raise DriverError("cuModuleLoadDataEx", error.name, detail) from None

    def function(self, module: Handle, name: str) -> Handle:
        return self.create("cuModuleGetFunction", module, name.encode())

    @contextlib.contextmanager
    def kernel(self, code: str | bytes, name: str) -> Iterator[Handle]:
        module = self.load(code)
        try:
            yield self.function(module, name)
        finally:
            self.call("cuModuleUnload", module)

    def allow_shared_bytes(self, function: Handle, size: int) -> None:
        self.call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def launch(
        self,
        function: Handle,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Sequence[Argument] = (),
        shared_bytes: int = 0,
        stream: Handle | None = None,
    ) -> None:
        values = [
            np.array(argument.address, np.uint64)
            if isinstance(argument, Buffer)
            else np.ascontiguousarray(argument)
            for argument in arguments
        ]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        sizes = [ctypes.c_uint(size) for dims in (grid, block) for size in (*dims, 1, 1)[:3]]
        self.call("cuLaunchKernel", function, *sizes, shared_bytes, stream, pointers, None)

    def _last_fault(self) -> str:
        describe = getattr(self.library, "jitattn_sim_last_fault", None)
        if describe is None:
            return ""
        describe.restype = ctypes.c_char_p
        return str(describe().decode())
