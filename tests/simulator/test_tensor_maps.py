"""The tensor-map encoder's limits, and the places that a map and its tensor may be in."""

import ctypes
import subprocess

import numpy as np
import pytest
from gpu_kit.cuda_driver import Buffer, DriverError

from simulator.simulated_gpu import module_with

# In the order of the function's parameters. The type is f16.
VALID = {
    "misalignment": 0,
    "type": 6,
    "rank": 3,
    "address": 4096,
    "sizes": (64, 5, 2**32),
    "strides": (2**40 - 32, 0),
    "box": (64, 256, 1),
    "steps": (1, 8, 1),
    "interleave": 0,
    "swizzle": 3,
    "promotion": 3,
    "fill": 1,
}


def encode(gpu, **changes) -> None:
    given = VALID | changes
    storage = ctypes.create_string_buffer(256)
    result = -ctypes.addressof(storage) % 64 + given.pop("misalignment")
    given["address"] = ctypes.c_void_p(given["address"])
    for name in "sizes", "strides", "box", "steps":
        element = ctypes.c_uint64 if name in ("sizes", "strides") else ctypes.c_uint32
        given[name] = given[name] and (element * 6)(*given[name])
    gpu.call("cuTensorMapEncodeTiled", ctypes.byref(storage, result), *given.values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"misalignment": 32}, "tensorMap is .*; use a multiple of 64"),
        ({"type": 16}, "tensorDataType is 16"),
        ({"rank": 0}, "tensorRank is 0; use 1 to 5"),
        ({"rank": 6}, "tensorRank is 6"),
        ({"rank": 2, "interleave": 1}, "tensorRank is 2; use 3 to 5"),
        ({"address": 4104}, "globalAddress is 4104; use a multiple of 16"),
        ({"address": 4112, "interleave": 2, "swizzle": 1}, "use a multiple of 32"),
        ({"sizes": (64, 0, 1)}, r"globalDim\[1\] is 0"),
        ({"sizes": (64, 1, 2**32 + 1)}, r"globalDim\[2\] is 4294967297"),
        ({"strides": (136, 0)}, r"globalStrides\[0\] is 136; use a multiple of 16"),
        ({"strides": (128, 2**40)}, r"globalStrides\[1\] is 1099511627776"),
        ({"strides": None}, "a null pointer"),
        ({"box": (64, 257, 1)}, r"boxDim\[1\] is 257; use 1 to 256"),
        ({"box": (64, 1, 0)}, r"boxDim\[2\] is 0"),
        ({"box": (12, 1, 1)}, r"boxDim\[0\] in bytes is 24; use a multiple of 16"),
        ({"box": (72, 1, 1)}, "in bytes is 144; use 16 to 128"),
        ({"swizzle": 2}, "in bytes is 128; use 16 to 64"),
        ({"swizzle": 1}, "in bytes is 128; use 16 to 32"),
        ({"swizzle": 4}, "swizzle is 4"),
        ({"steps": (0, 1, 1)}, r"elementStrides\[0\] is 0"),
        ({"steps": (1, 9, 1)}, r"elementStrides\[1\] is 9; use 1 to 8"),
        ({"interleave": 2}, "needs the 32-byte swizzle"),
        ({"interleave": 3}, "interleave is 3"),
        ({"promotion": 4}, "l2Promotion is 4"),
        ({"type": 1}, "oobFill is 1"),
    ],
    ids=str,
)
def test_the_encoder_enforces_its_limits(hopper, changes, message):
    encode(hopper)
    with pytest.raises(DriverError, match=f"CUDA_ERROR_INVALID_VALUE\n.*{message}"):
        encode(hopper, **changes)


def test_the_encoder_needs_hopper(gpu):
    with pytest.raises(DriverError, match="CUDA_ERROR_NOT_SUPPORTED"):
        encode(gpu)


LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"
TENSOR = np.arange(16 * 8, dtype=np.float32).reshape(16, 8)


def copy_rows(source: str, target: str, corner="0, 0", destination="smem", to="0, 0") -> str:
    """One thread copies a box of 128 bytes between the tensors whose maps are at two addresses."""
    return f"""mbarrier.init.shared.b64 [smem+1024], 1;
    mbarrier.arrive.expect_tx.shared.b64 _, [smem+1024], 128;
    {LOAD} [{destination}], [{source}, {{{corner}}}], [smem+1024];
    again: mbarrier.try_wait.parity.shared.b64 p0, [smem+1024], 0; @!p0 bra again;
    {STORE} [{target}, {{{to}}}], [smem];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""


def copy_through_global_maps(gpu, source_map, body=None, **places) -> np.ndarray:
    target = gpu.upload(np.zeros((4, 8), np.float32))
    maps = gpu.upload(np.concatenate([source_map, gpu.tensor_map(target, (4, 8))]))
    ptx = module_with(body or copy_rows("data", "data+128", **places), target="sm_90a")
    with gpu.kernel(ptx, "k") as kernel:
        gpu.launch(kernel, [1], [1], [maps], 2048)
    return gpu.download(target)


def test_a_tensor_may_be_in_mapped_host_memory_with_padded_rows(hopper):
    host = np.arange(4 * 12, dtype=np.float32).reshape(4, 12)
    used = host.nbytes - 16
    assert hopper.map_host(host.ctypes.data, used, False) == 0
    try:
        tensor = Buffer(host.ctypes.data, (4, 8), host.dtype)
        got = copy_through_global_maps(hopper, hopper.tensor_map(tensor, (4, 8), byte_strides=[48]))
    finally:
        hopper.unmap_host(host.ctypes.data, used)
    np.testing.assert_array_equal(got, host[:, :8])


def test_element_strides_skip_rows(hopper):
    source = hopper.tensor_map(hopper.upload(TENSOR), (10, 8), steps=(3, 1))
    got = copy_through_global_maps(hopper, source, corner="0, 2")
    np.testing.assert_array_equal(got, TENSOR[2:12:3])


@pytest.mark.parametrize(("fills_with_nan", "fill"), [(False, 0), (True, np.nan)])
def test_a_row_that_ends_inside_a_chunk_is_filled(hopper, fills_with_nan, fill):
    tensor = Buffer(hopper.upload(TENSOR).address, (3, 5), TENSOR.dtype)
    source = hopper.tensor_map(tensor, (4, 8), byte_strides=[32], fills_with_nan=fills_with_nan)
    wanted = np.pad(TENSOR[:3, :5], [(0, 1), (0, 3)], constant_values=fill)
    np.testing.assert_array_equal(copy_through_global_maps(hopper, source), wanted)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (copy_rows("data", "data+128", corner="1, 0"), "misaligned: the innermost coordinate 1"),
        (copy_rows("data", "data+128", destination="smem+64"), "misaligned: a box"),
        (copy_rows("data", "data+128", destination="smem+2048"), "out-of-bounds: write"),
        (copy_rows("data", "data+128", corner="0, 14"), "out-of-bounds: read of 32 bytes"),
        (copy_rows("data", "data+128", to="0, -1"), "coordinates must not be negative"),
        (copy_rows("data+16", "data+128"), "misaligned: .*a tensor map needs a multiple of 64"),
        (copy_rows("data+64", "data+128"), "holds no tensor map"),
        (copy_rows("smem", "data+128"), "must be in parameter, constant or global memory"),
        (copy_rows("data", "data", corner="0").replace("2d", "1d", 1), "has rank 2"),
    ],
    ids=range(9),
)
def test_a_bad_copy_is_reported(hopper, body, message):
    too_long = Buffer(hopper.upload(TENSOR).address, (20, 8), TENSOR.dtype)
    with pytest.raises(DriverError, match=message):
        copy_through_global_maps(hopper, hopper.tensor_map(too_long, (4, 8)), body)


def test_a_store_frees_its_source_at_a_wait_and_lands_only_at_a_full_one(hopper):
    def run(wait: str) -> int:
        """What the thread reads from the target after the wait."""
        target = hopper.upload(np.zeros((4, 8), np.uint32))
        data = hopper.upload(hopper.tensor_map(target, (4, 8)).view(np.uint32))
        body = f"""st.shared.u32 [smem], 7; fence.proxy.async; {STORE} [data, {{0, 0}}], [smem];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group{wait}; st.shared.u32 [smem], 8;
        mov.u64 w0, {target.address}; ld.global.u32 r0, [w0]; st.global.u32 [data], r0;"""
        with hopper.kernel(module_with(body, target="sm_90a"), "k") as kernel:
            hopper.launch(kernel, [1], [1], [data], 128)
        assert hopper.download(target)[0, 0] == 7
        return hopper.download(data)[0]

    assert run(" 0") == 7
    assert run(".read 0") == 0
    with pytest.raises(DriverError, match="race: write during an asynchronous read"):
        run(".read 1")


ADD = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32"
RUN = "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{ADD} [data], [smem], 24;", "illegal-operand: a bulk copy of 24 bytes"),
        (f"{ADD} [data+8], [smem], 16;", "misaligned: write .*global"),
        (f"{ADD} [data], [smem+8], 16;", "misaligned: read .*shared"),
        (f"{ADD} [data+4080], [smem], 32;", "out-of-bounds: write .*global"),
        (f"{ADD} [data], [smem], 16;", "unfinished-copy: the block ends"),
        (f"st.shared.u32 [smem], 7; {ADD} [data], [smem], 16;", "missing-fence"),
        (f"{RUN} [smem+4080], [data], 32, [smem];", "out-of-bounds: write .*shared"),
        (f"{RUN} [smem+16], [data], 32, [smem]; ld.shared.u32 r0, [smem+44];", "unfinished-copy"),
    ],
    ids=range(8),
)
def test_a_bad_copy_without_a_map_is_reported(hopper, body, message):
    with pytest.raises(DriverError, match=message):
        hopper.run(
            f"mbarrier.init.shared.b64 [smem], 1; {body}" if RUN in body else body,
            1,
            target="sm_90a",
        )


def test_llvm_passes_maps_inside_a_grid_constant_struct(hopper):
    assembly = "{ .reg .pred p0; " + " ".join(copy_rows("$0", "$1", "0, $2").split()) + " }"
    program = f"""
@smem = external addrspace(3) global [0 x i8], align 128
@llvm.used = appending global [1 x ptr] [ptr addrspacecast (ptr addrspace(3) @smem to ptr)]
define ptx_kernel void @k(i32 %unused, ptr byval([320 x i8]) align 64 %arguments) {{
  %row = load i32, ptr %arguments
  %source = getelementptr i8, ptr %arguments, i64 64
  %target = getelementptr i8, ptr %arguments, i64 192
  call void asm sideeffect "{assembly}", "l,l,r"(ptr %source, ptr %target, i32 %row)
  ret void
}}
!nvvm.annotations = !{{!0}}
!0 = !{{ptr @k, !"grid_constant", !{{i32 2}}}}
"""
    flags = ["--target=nvptx64", "-march=sm_90a", "--cuda-feature=+ptx88", "-O2", "-w"]
    command = ["clang", *flags, "-S", "-x", "ir", "-", "-o", "-"]
    ptx = subprocess.run(command, input=program, check=True, capture_output=True, text=True).stdout
    assert "cvta.param" in ptx
    target = hopper.empty((4, 8), np.float32)
    maps = (hopper.tensor_map(tensor, (4, 8)) for tensor in (hopper.upload(TENSOR), target))
    arguments = np.concatenate([np.full(16, 5, np.int32).view(np.uint8), *maps])
    with hopper.kernel(ptx, "k") as kernel:
        hopper.launch(kernel, [1], [1], [np.int32(0), arguments], 2048)
    np.testing.assert_array_equal(hopper.download(target), TENSOR[5:9])
