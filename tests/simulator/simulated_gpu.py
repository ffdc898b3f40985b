"""The simulator's library, with its control functions."""

import ctypes
import json
import os

import numpy as np
from gpu_kit.cuda_driver import Driver
from gpu_kit.hip_driver import HipDriver

from simulator import ROOT

LIBRARY = os.environ.get("JITATTN_SIM_LIBRARY", str(ROOT / "build/lib/libjitattn_sim.so"))
POISON = 0xFFFFFFFF


def forms_of(ptx: str) -> set[str]:
    """The opcodes, with their modifiers, in a PTX text."""
    forms = ctypes.CDLL(LIBRARY).jitattn_sim_forms
    forms.restype = ctypes.c_char_p
    text = forms(ptx.encode())
    if text is None:
        raise ValueError("the PTX does not parse")
    return set(json.loads(text))


def take_product_variants() -> set[str]:
    """What tcgen05.mma's descriptors have chosen in this thread's kernels since the last call."""
    take = ctypes.CDLL(LIBRARY).jitattn_sim_take_product_variants
    take.restype = ctypes.c_char_p
    return set(json.loads(take()))


def module_with(body: str, declarations: str = "", attributes: str = "", target="sm_80") -> str:
    """A kernel `k(data)`, with `tid`, `own` (the thread's word of `data`) and scratch registers."""
    return f""".version 8.8
.target {target}
.address_size 64
.extern .shared .align 16 .b8 smem[];
{declarations}
.visible .entry k(.param .u64 data_param) {attributes} {{
  .reg .pred p<4>;
  .reg .b32 tid, base, r<8>;
  .reg .b64 data, own, w<4>;
  ld.param.u64 data, [data_param];
  mov.u32 tid, %tid.x;
  mov.u32 base, smem;
  mad.wide.u32 own, tid, 4, data;
{body}
  ret;
}}
"""


class Simulator(Driver):
    def __init__(self) -> None:
        super().__init__(LIBRARY)
        self.library.jitattn_sim_last_counters.restype = ctypes.c_char_p
        self.library.jitattn_sim_call_count.restype = ctypes.c_int64
        self.library.jitattn_sim_live_objects.restype = ctypes.c_int64
        self.library.jitattn_sim_launch_count.restype = ctypes.c_int64
        self.configure("sm_80")
        self.set_seed(0)
        self.set_branch_limit(0)
        self.library.jitattn_sim_use_baseline_host_code(0)

    def close(self) -> None:
        self.imply_tcgen05_fences(False)  # Or jitattn's own kernels would be let off too.
        self.library.jitattn_sim_forget_faults()
        super().close()

    def configure(self, target: str, devices: int = 1) -> None:
        assert self.library.jitattn_sim_configure(target.encode(), devices) == 0

    def set_seed(self, seed: int) -> None:
        self.library.jitattn_sim_set_seed(ctypes.c_uint64(seed))

    def set_branch_limit(self, branches: int) -> None:
        self.library.jitattn_sim_set_branch_limit(ctypes.c_uint64(branches))

    def imply_tcgen05_fences(self, implied: bool) -> None:
        self.library.jitattn_sim_imply_tcgen05_fences(implied)

    def map_host(self, address: int, size: int, writable: bool) -> int:
        span = ctypes.c_void_p(address), ctypes.c_size_t(size)
        return self.library.jitattn_sim_map_host(*span, writable)

    def unmap_host(self, address: int, size: int) -> int:
        return self.library.jitattn_sim_unmap_host(ctypes.c_void_p(address), ctypes.c_size_t(size))

    def counters(self) -> dict:
        return json.loads(self.library.jitattn_sim_last_counters())

    def submit(self, *arguments, **options) -> None:
        """Launches without waiting."""
        super().launch(*arguments, **options)

    def launch(self, function, grid, block, arguments=(), shared_bytes=0, stream=None) -> None:
        """Launches and waits. A fault is raised and then forgotten, so that the test can go on."""
        self.submit(function, grid, block, arguments, shared_bytes, stream)
        try:
            self.call("cuStreamSynchronize", stream)
        finally:
            self.library.jitattn_sim_forget_faults()

    def run(self, body: str, threads=32, blocks=1, words=1024, shared_bytes=4096, **module):
        """Runs `module_with(body)` on zeroed words, and returns the first `threads` of them."""
        data = self.upload(np.zeros(words, np.uint32))
        with self.kernel(module_with(body, **module), "k") as kernel:
            self.launch(kernel, [blocks], [threads], [data], shared_bytes)
        return self.download(data)[:threads].tolist()


class HipSimulator(Simulator, HipDriver):
    def __init__(self, target: str) -> None:
        super().__init__()
        self.configure(target)
