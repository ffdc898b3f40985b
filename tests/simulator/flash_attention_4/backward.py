"""Launches the three kernels of FlashAttention-4's backward pass, and judges them."""

import dataclasses
import math

import numpy as np
from benchmarks.flash_attention_4_kernels import Call

from simulator.flash_attention_4.launching import (
    BATCH,
    KV_HEADS,
    coordinates,
    kernel_of,
    sectioned_schedule,
    tensor_argument,
    tensor_map,
)
from simulator.kernel_runs import UNIT_ROUNDOFF, decode, encode, replacing
from simulator.simulated_gpu import Simulator

# The largest error of a rounding to a subnormal.
UNDERFLOW = {"fp16": 2.0**-25, "bf16": 2.0**-134}
BY_ROW = [2, 1, 0]


def _mended(ptx: str) -> str:
    """The Blackwell kernel's idle warps keep fewer registers than the rest of their warpgroup, and
    its blocks end with no wait for their stores of dK and dV."""
    ptx = replacing(r"(setmaxnreg\.dec\S+\s+)24;", r"\g<1>88;")(ptx)
    return replacing(r"\bret;", "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; ret;")(ptx)


@dataclasses.dataclass(frozen=True)
class Backward:
    dtype: str
    dim: int
    causal: bool = False
    value_dim: int = 0
    deterministic: bool = False
    blackwell: bool = False

    @property
    def call(self) -> Call:
        return Call(**dataclasses.asdict(self), backward=True, keeps_ir=True)

    def __str__(self) -> str:
        return str(self.call)

    def run(self, gpu: Simulator, q, k, v, out, d_out, lse, edit) -> list[np.ndarray]:
        """The bits of dQ, dK and dV. `edit` changes the main kernel."""
        kernel = kernel_of(self.call)
        if self.blackwell:
            kernel = dataclasses.replace(kernel, ptx=_mended(kernel.ptx))
        (_, query_tile), (_, key_tile), *_ = kernel.boxes
        query_blocks, key_blocks = -(-q.shape[1] // query_tile), -(-k.shape[1] // key_tile)
        q, k, v, out, d_out, lse = map(gpu.upload, (q, k, v, out, d_out, lse))
        dq, dk, dv = (gpu.empty(each.shape, np.uint16) for each in (q, k, v))
        deltas, lse_log2, dq_sums = (
            gpu.empty((BATCH, KV_HEADS, query_blocks * query_tile * width), np.float32)
            for width in (1, 1, self.dim)
        )
        scale = self.dim**-0.5

        arguments = [tensor_argument(each, [1, 3, 2, 0]) for each in (out, d_out)]
        arguments += (tensor_argument(each, BY_ROW) for each in (deltas, lse, lse_log2, dq_sums))
        by_queries = [query_blocks, KV_HEADS, BATCH]
        kernel_of(self.call, "Preprocess").launch(gpu, by_queries, arguments)

        mapped = (q, k, v, d_out, dv, dk) if self.blackwell else (q, k, v, d_out, dk, dv)
        sizes = [*map(coordinates, mapped)]
        maps = [tensor_map(gpu, each, *box) for each, box in zip(mapped, kernel.boxes, strict=True)]
        rows = [tensor_argument(each, BY_ROW) for each in (lse_log2, deltas, dq_sums)]
        scales = np.float32([math.log2(math.e) * scale, scale])
        if self.blackwell:
            arguments = [*sizes[:3], *rows[:2], sizes[3], rows[2], *sizes[4:], *maps]
            arguments += [*kernel.product_settings, *scales[::-1]]
        else:
            arguments = [*sizes, *maps, *rows, *kernel.product_settings, *scales]
        grid = [key_blocks, KV_HEADS, BATCH]
        if self.deterministic:
            turns = gpu.upload(np.zeros((BATCH, KV_HEADS, query_blocks), np.int32))
            arguments += sectioned_schedule(key_blocks, tensor_argument(turns, BY_ROW))
            grid = [math.prod(grid)]
        kernel.launch(gpu, grid, arguments, edit)

        arguments = [tensor_argument(dq_sums, [0, 1, 2]), tensor_argument(dq, [0, 1, 2, 3])]
        kernel_of(self.call, "Postprocess").launch(gpu, by_queries, [*arguments, np.float32(scale)])
        return [gpu.download(each) for each in (dq, dk, dv)]

    def errors(self, gpu: Simulator, queries=200, keys=300, edit=str) -> list[float]:
        """The worst errors of dQ, dK and dV against float64, as shares of their bounds."""
        random = np.random.default_rng(0)
        value_dim = self.value_dim or self.dim
        sizes = (queries, self.dim), (keys, self.dim), (keys, value_dim), (queries, value_dim)
        bits = [
            encode(random.standard_normal((BATCH, length, KV_HEADS, dim)), self.dtype)
            for length, dim in sizes
        ]
        q, k, v, d_out = (decode(each, self.dtype).swapaxes(1, 2) for each in bits)
        scale = self.dim**-0.5
        weights = np.exp(q @ k.mT * scale)
        if self.causal:
            weights *= np.tri(queries, keys, keys - queries)
        sums = weights.sum(-1, keepdims=True)
        weights /= sums
        out = encode(weights @ v, self.dtype)
        lse = np.log(sums[..., 0]).astype(np.float32)
        got = self.run(gpu, *bits[:3], out.swapaxes(1, 2), bits[3], lse, edit)

        products = d_out * decode(out, self.dtype)
        d_scores = weights * (d_out @ v.mT - products.sum(-1, keepdims=True))
        # The weights, their gradients and the results are each rounded once. The rest is in f32.
        unit, tiny = UNIT_ROUNDOFF[self.dtype], UNDERFLOW[self.dtype]
        cancelled = np.abs(d_out) @ np.abs(v).mT + np.abs(products).sum(-1, keepdims=True)
        slack = 2 * unit * np.abs(d_scores) + value_dim * 2.0**-24 * weights * cancelled + tiny
        wanted = scale * d_scores @ k, scale * d_scores.mT @ q, weights.mT @ d_out
        bounds = scale * slack @ np.abs(k), scale * slack.mT @ np.abs(q)
        bounds += ((2 * unit * weights + tiny).mT @ np.abs(d_out),)
        return [
            np.max(np.abs(decode(each, self.dtype).swapaxes(1, 2) - right) / (bound + tiny))
            for each, right, bound in zip(got, wanted, bounds, strict=True)
        ]
