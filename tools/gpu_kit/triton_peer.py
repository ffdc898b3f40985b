"""The Triton peer, with a contender for each of a few tile sizes.

Its kernels compile side by side and are launched through the driver, on the simulator too.
"""

import collections
import functools
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from gpu_kit import reference, triton_kernels
from gpu_kit.cases import AttentionCase, Case
from gpu_kit.contest import Contender
from gpu_kit.machine import Call, Machine
from gpu_kit.targets import is_amd
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TYPES = {torch.int32: "i32", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
TYPES |= {torch.float8_e4m3fn: "fp8e4nv", torch.float8_e5m2: "fp8e5"}
TYPES |= {torch.float8_e4m3fnuz: "fp8e4b8", torch.float8_e5m2fnuz: "fp8e5b16"}
# Both the simulator and the assembler of Triton 3.6 read this one.
SIMULATED_PTX_VERSION = 87
MOST_PACKED_QUERIES = 16
MOST_PARTS = 64


class Tiles(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int


class Launch:
    """Starts to compile at once. Upper-case arguments are constants."""

    def __init__(
        self,
        machine: Machine,
        kernel: Any,
        grid: list[int],
        tiles: Tiles,
        arguments: dict[str, Any],
    ) -> None:
        self.machine, self.grid, self.arguments = machine, grid, arguments
        self.values: list[Any] = []
        signature: dict[str, str] = {}
        hints: dict[tuple[int], list[list[Any]]] = collections.defaultdict(list)
        on_amd = is_amd(machine.target)
        for index, name in enumerate(kernel.arg_names):
            value = arguments[name]
            if name.isupper():
                signature[name] = "constexpr"
                continue
            if isinstance(value, Tensor):
                machine.share(value)
                # As Triton's own launcher does. It lets the kernel use buffer instructions.
                if on_amd and value.untyped_storage().nbytes() < 2**31:
                    hints[index,].append(["tt.pointer_range", 32])
                signature[name], value = f"*{TYPES[value.dtype]}", np.uint64(value.data_ptr())
            elif isinstance(value, float):
                signature[name], value = "fp32", np.float32(value)
            else:
                signature[name], value = "i32", np.int32(value)
            if signature[name] != "fp32" and value % 16 == 0:
                hints[index,].append(["tt.divisibility", 16])
            self.values.append(value)
        # Triton adds two pointers to scratch memory, which these kernels do not use.
        self.values += [np.uint64(0)] * 2
        constants = {name: value for name, value in arguments.items() if name.isupper()}
        options = {"num_warps": tiles.warps, "num_stages": tiles.stages, "enable_fp_fusion": True}
        if on_amd:
            target, self.format = GPUTarget("hip", machine.target, machine.driver.lanes), "hsaco"
        else:
            target = GPUTarget("cuda", machine.driver.capability, 32)
            self.format = "cubin" if machine.measures else "ptx"
        if self.format == "ptx":
            options["ptx_version"] = SIMULATED_PTX_VERSION
        source = ASTSource(kernel, signature, constants, dict(hints))
        self.compiled: Future[Any] = _compilers().submit(triton.compile, source, target, options)

    def loaded(self) -> Callable[[], None]:
        driver, compiled = self.machine.driver, self.compiled.result()
        metadata = compiled.metadata
        module = driver.load(compiled.asm[self.format])
        function = driver.function(module, metadata.name)
        driver.allow_shared_bytes(function, metadata.shared)
        block, stream = [driver.lanes * metadata.num_warps], self.machine.stream
        return lambda: driver.launch(
            function, self.grid, block, self.values, metadata.shared, stream
        )


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()


Plan = tuple[list[Launch], list[Tensor]]


def _is_power_of_two(size: int) -> bool:
    return size >= 16 and size & (size - 1) == 0


def _pack(case: AttentionCase) -> int:
    return case.problem.h // case.problem.hkv if max(case.q_lengths) <= MOST_PACKED_QUERIES else 1


def _decode_rows(case: AttentionCase) -> int:
    return int(min(64, max(16, triton.next_power_of_2(_pack(case) * max(case.q_lengths)))))


def _amd_choices(case: AttentionCase) -> list[Tiles]:
    """Most of these chips give a block only 64 KiB of LDS."""
    problem = case.problem
    if problem.backward:
        return [Tiles(64, 32, 4, 1), Tiles(64, 64, 4, 1), Tiles(128, 32, 8, 1)]
    if max(case.q_lengths) <= MOST_PACKED_QUERIES:
        if problem.dv > 256:
            return [Tiles(16, 16, 4, 1), Tiles(_decode_rows(case), 32, 4, 1)]
        return [Tiles(_decode_rows(case), 64, 4, 1), Tiles(_decode_rows(case), 32, 2, 2)]
    return [Tiles(64, 32, 4, 1), Tiles(128, 64, 4, 2), Tiles(128, 32, 8, 1), Tiles(256, 64, 8, 1)]


def _nvidia_choices(case: AttentionCase) -> list[Tiles]:
    problem = case.problem
    if problem.backward:
        if problem.d > 128:
            return [Tiles(64, 32, 8, 2), Tiles(64, 64, 8, 2)]
        return [Tiles(64, 64, 4, 2), Tiles(128, 64, 8, 3), Tiles(128, 32, 8, 3)]
    if max(case.q_lengths) <= MOST_PACKED_QUERIES:
        rows = _decode_rows(case)
        if problem.dv > 256:
            return [Tiles(16, 32, 4, 2), Tiles(rows, 64, 8, 2)]
        return [Tiles(rows, 64, 4, 3), Tiles(rows, 128, 4, 2)]
    if problem.dtype == "f32":
        return [Tiles(64, 32, 4, 2), Tiles(128, 32, 8, 2)]
    if problem.d > 128:
        return [Tiles(64, 64, 4, 2), Tiles(128, 64, 8, 2), Tiles(128, 32, 8, 3)]
    return [Tiles(64, 64, 4, 3), Tiles(128, 64, 8, 3), Tiles(128, 128, 8, 3)]


def _strides(name: str, x: Tensor, paged: bool = False) -> dict[str, int]:
    if x.ndim == 3:
        return {f"{name}_batch": 0, f"{name}_row": x.stride(0), f"{name}_head": x.stride(1)}
    axes = ("batch", "row", "head") if paged else ("batch", "head", "row")
    return {f"{name}_{axis}": stride for axis, stride in zip(axes, x.stride(), strict=False)}


def _forward(case: AttentionCase, tiles: Tiles) -> Plan:
    p, machine, (q, k, v) = case.problem, case.machine, case.stored
    dim = 1 << p.d.bit_length() - 1
    # 96 is 64 and 32, so it has a power of two for Q and K, but not for V.
    if not all(map(_is_power_of_two, (dim, p.d - dim or dim, p.dv))) or (p.causal and p.sq > p.sk):
        raise NotImplementedError("the Triton kernel does not take these sizes")
    pack, out = _pack(case), torch.empty_like(case.out)
    grid = [math.ceil(max(case.q_lengths) * pack / tiles.rows), p.b * p.h // pack]
    wanted = min(2 * machine.sms // math.prod(grid), p.sk // (2 * tiles.keys), MOST_PARTS)
    parts = 1 << max(wanted, 1).bit_length() - 1
    partial = out.new_empty((parts, *out.shape), dtype=torch.float32) if parts > 1 else out
    lses = out.new_empty((parts, *out.shape[:-1]), dtype=torch.float32)
    table = case.options.get("page_table", case.q_offsets)
    arguments = {
        **{"q": q, "k": k, "v": v, "out": partial, "lse": lses, "table": table},
        **{"q_offsets": case.q_offsets, "k_offsets": case.k_offsets},
        "kv_lengths": case.options.get("kv_lengths", case.k_offsets),
        **_strides("q", q),
        **_strides("k", k, p.page_size > 0),
        **_strides("v", v, p.page_size > 0),
        **_strides("out", out),
        **{"out_size": out.numel(), "table_row": table.stride(0), "queries": p.sq, "keys": p.sk},
        **{"window": p.window_left, "scale": p.d**-0.5, "ROWS": tiles.rows, "KEYS": tiles.keys},
        **{"DIM": dim, "TAIL": p.d - dim, "VALUE_DIM": p.dv, "HEADS": p.h, "GROUP": p.h // p.hkv},
        **{"PACK": pack, "CAUSAL": bool(p.causal), "WINDOW": p.window_left >= 0},
        **{"SOFTCAP": reference.SOFTCAP if p.softcap else 0.0, "RAGGED": case.ragged},
        "HAS_TANH": not is_amd(machine.target),
        **{"PAGE": p.page_size, "V_IN_K": bool(p.v_in_k) and dim == p.dv, "SPLIT": parts > 1},
    }
    launches = [Launch(machine, triton_kernels.forward, [*grid, parts], tiles, arguments)]
    if parts > 1:
        joined = {"parts": partial, "lses": lses, "out": out, "PARTS": parts, "VALUE_DIM": p.dv}
        rows = [out.numel() // p.dv]
        launches.append(Launch(machine, triton_kernels.join, rows, Tiles(1, 1, 4, 1), joined))
    return launches, [case.as_dense(out)]


def _backward(case: AttentionCase, tiles: Tiles) -> Plan:
    p, (q, k, v) = case.problem, case.stored
    square = p.sq == p.sk and p.sq % tiles.rows == 0 and not case.ragged
    if not square or p.d != p.dv or not _is_power_of_two(p.d) or p.softcap or p.window_left >= 0:
        raise NotImplementedError("the Triton kernel does not take this backward pass")
    dq, dk, dv = map(torch.empty_like, (q, k, v))
    lse = case.options["lse"]
    arguments = {
        **{"q": q, "k": k, "v": v, "out": case.out, "d_out": case.d_out, "lse": lse},
        **{"deltas": torch.empty_like(lse), "dq": dq, "dk": dk, "dv": dv},
        **{"length": p.sq, "scale": p.d**-0.5, "OWN": tiles.rows, "STEP": tiles.keys},
        **{"DIM": p.d, "GROUP": p.h // p.hkv, "CAUSAL": bool(p.causal)},
    }
    passes = (triton_kernels.backward_q, p.h), (triton_kernels.backward_kv, p.hkv)
    return [
        Launch(case.machine, kernel, [p.sq // tiles.rows, p.b * heads], tiles, arguments)
        for kernel, heads in passes
    ], [dq, dk, dv]


def _contender(case: AttentionCase, tiles: Tiles) -> Contender:
    # A refusal waits for this contender's turn, as a compiler's error does.
    plan: Future[Plan] = Future()
    try:
        if case.problem.mask or case.problem.bias:
            raise NotImplementedError("the Triton kernels take no mask or bias")
        plan.set_result((_backward if case.problem.backward else _forward)(case, tiles))
    except (NotImplementedError, OverflowError) as error:
        plan.set_exception(error)

    def prepare() -> Call:
        launches, outputs = plan.result()
        steps = [launch.loaded() for launch in launches]

        def call() -> list[Tensor]:
            for step in steps:
                step()
            return outputs

        return call

    name = f"triton {tiles.rows}x{tiles.keys} warps={tiles.warps} stages={tiles.stages}"
    return Contender(name, prepare, is_peer=True, has_host_cost=False)


def contenders(case: Case) -> list[Contender]:
    if not isinstance(case, AttentionCase) or case.problem.is_quantised or case.problem.listed_keys:
        return []
    on_amd = is_amd(case.machine.target)
    if case.problem.dtype == "f32" and not on_amd:
        # One tf32 product would fail the check. Each problem has a process of its own.
        triton.knobs.language.fp32_default = "tf32x3"
    choices = (_amd_choices if on_amd else _nvidia_choices)(case)
    return [
        _contender(case, tiles) for tiles in (choices if case.machine.measures else choices[:1])
    ]
