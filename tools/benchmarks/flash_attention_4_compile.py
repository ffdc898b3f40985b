"""Makes FlashAttention-4 write the kernels of one call into a folder, with no GPU.

Usage: flash_attention_4_compile.py FOLDER CALL, where the call is JSON. The compiler reads its
settings when it is imported, so each call takes a process.
"""

import functools
import json
import os
import sys
import types


def main() -> None:
    folder, call = sys.argv[1], json.loads(sys.argv[2])
    target, multiprocessors = ("sm_100a", "148") if call["blackwell"] else ("sm_90a", "132")
    os.environ |= {
        "FLASH_ATTENTION_ARCH": target,
        "FLASH_ATTENTION_NUM_SMS": multiprocessors,
        "FA_DISABLE_2CTA": "1",  # Neither the simulator nor jitattn has clusters.
        "CUTE_DSL_ARCH": target,
        "CUTE_DSL_KEEP": "ptx,cubin,ir" if call["keeps_ir"] else "ptx,cubin",
        "CUTE_DSL_DUMP_DIR": folder,
    }
    import cutlass.utils
    import torch
    from flash_attn.cute import config, utils
    from flash_attn.cute.interface import _flash_attn_bwd, _flash_attn_fwd
    from torch._subclasses.fake_tensor import FakeTensorMode

    # It describes its semaphores in a way that needs a GPU. This is how it describes the rest.
    utils.from_dlpack = functools.partial(utils.from_dlpack, enable_tvm_ffi=True)
    # A persistent kernel's host code, which never runs here, asks the driver for its grid.
    hardware = types.SimpleNamespace(get_device_multiprocessor_count=lambda: int(multiprocessors))
    cutlass.utils.HardwareInfo = lambda: hardware
    if call["static_schedule"]:
        config.causal_clc_policy = lambda *arguments, **options: (False, None)
    batch, length, kv_heads = call["batch"], call["length"], call["kv_heads"]
    heads, page_size = kv_heads * call["group"], call["page_size"]
    dims = call["dim"], call["value_dim"] or call["dim"]
    dtypes = {"fp16": torch.float16, "bf16": torch.bfloat16}
    dtype = (dtypes | {"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2})[call["dtype"]]
    rows = (batch * length // page_size, page_size) if page_size else (batch, length)
    with FakeTensorMode():
        q, out = (torch.empty(batch, length, heads, d, dtype=dtype, device="cuda") for d in dims)
        k, v = (torch.empty(*rows, kv_heads, d, dtype=dtype, device="cuda") for d in dims)
        options = {"causal": call["causal"], "softcap": call["softcap"]}
        if page_size:
            integers = {"dtype": torch.int32, "device": "cuda"}
            options["page_table"] = torch.empty(batch, length // page_size, **integers)
            options["seqused_k"] = torch.empty(batch, **integers)
        if call["backward"]:
            lse = torch.empty(batch, heads, length, dtype=torch.float32, device="cuda")
            _flash_attn_bwd(q, k, v, out, out, lse, deterministic=call["deterministic"], **options)
        else:
            _flash_attn_fwd(q, k, v, return_lse=True, num_splits=1, **options)


if __name__ == "__main__":
    main()
