"""The same wrapper as cuda_driver.py, for libamdhip64 or the simulator."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

from gpu_kit.cuda_driver import Driver, Handle

# The functions that take the same arguments in both.
HIP_NAMES = {
    f"cu{name}": f"hip{name.removesuffix('_v2')}"
    for name in (
        *("DeviceGetName", "DriverGetVersion", "ModuleGetFunction", "ModuleUnload"),
        *("StreamSynchronize", "StreamBeginCapture_v2", "StreamEndCapture"),
        *("GraphGetNodes", "GraphInstantiateWithFlags", "GraphLaunch"),
        *("EventRecord", "EventSynchronize", "EventElapsedTime"),
    )
} | {
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuMemcpyDtoH_v2": "hipMemcpyDtoH",
    "cuMemcpyHtoD_v2": "hipMemcpyHtoD",
    "cuStreamCreate": "hipStreamCreateWithFlags",
}


class Properties(ctypes.Structure):
    """hipDeviceProp_tR0600, as far as the kit reads it."""

    _fields_ = (
        ("before_lanes", ctypes.c_byte * 308),
        ("lanes", ctypes.c_int),
        ("before_units", ctypes.c_byte * 76),
        ("units", ctypes.c_int),
        ("before_architecture", ctypes.c_byte * 768),
        ("architecture", ctypes.c_char * 256),
        ("rest", ctypes.c_uint64 * 7),
    )


def loaded_runtime() -> str | None:
    """The copy that PyTorch has loaded. Its streams and graphs would mean nothing to another."""
    found = re.search(r"/.*/libamdhip64\.so\S*", Path("/proc/self/maps").read_text())
    return found[0] if found else None


def share_runtime_with_commands() -> None:
    """A wheel of PyTorch brings its own, and the machine may have no other."""
    if runtime := loaded_runtime():
        folders = os.environ.get("LD_LIBRARY_PATH"), str(Path(runtime).parent)
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))


class HipDriver(Driver):
    """Takes CUDA's names for HIP's functions. It has no tensor maps, and cannot edit a graph."""

    error_namer = "hipDrvGetErrorName"

    def _open(self, ordinal: int) -> None:
        self.call("hipInit", 0)
        self.device = self.get(ctypes.c_int, "hipDeviceGet", ordinal)
        self.call("hipSetDevice", ordinal)

    def close(self) -> None:
        """HIP has no context to release."""

    def call(self, function: str, *arguments: Any) -> None:
        super().call(HIP_NAMES[function] if function.startswith("cu") else function, *arguments)

    @property
    def properties(self) -> Properties:
        properties = Properties()
        self.call("hipGetDevicePropertiesR0600", ctypes.byref(properties), self.device)
        return properties

    @property
    def target(self) -> str:
        return str(self.properties.architecture.decode().partition(":")[0])

    @property
    def multiprocessors(self) -> int:
        return int(self.properties.units)

    @property
    def lanes(self) -> int:
        return int(self.properties.lanes)

    def load(self, code: str | bytes) -> Handle:
        return self.create("hipModuleLoadData", code)

    def allow_shared_bytes(self, function: Handle, size: int) -> None:
        """HIP needs no permission."""
