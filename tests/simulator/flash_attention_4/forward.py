"""Launches FlashAttention-4's Hopper forward kernel as its own host code would, and judges it."""

import dataclasses
import math

import numpy as np
from benchmarks.flash_attention_4_kernels import Call
from gpu_kit.cuda_driver import Buffer

from simulator.flash_attention_4.launching import (
    BATCH,
    KV_HEADS,
    coordinates,
    kernel_of,
    packed,
    sectioned_schedule,
    tensor_map,
)
from simulator.kernel_runs import UNIT_ROUNDOFF, decode, encode
from simulator.simulated_gpu import Simulator

TANH_ERROR = 2.0**-11


@dataclasses.dataclass(frozen=True)
class Forward:
    dtype: str
    dim: int
    causal: bool
    group: int = 1  # Query heads for each KV head. They are packed into the rows of a tile.
    softcap: float = 0.0

    @property
    def call(self) -> Call:
        return Call(**dataclasses.asdict(self), keeps_ir=True)

    def __str__(self) -> str:
        return str(self.call)

    def _lse_argument(self, lse: Buffer) -> np.ndarray:
        _, heads, queries = lse.shape
        strides = [queries, self.group * queries] if self.group > 1 else [queries]
        strides.append(heads * queries)
        return packed(f"Q3i{len(strides)}q", lse.address, queries, KV_HEADS, BATCH, *strides)

    def run(self, gpu: Simulator, q, k, v, edit) -> tuple[np.ndarray, np.ndarray]:
        kernel = kernel_of(self.call)
        row_bytes, stages = 2 * self.dim, kernel.bytes_of("mbar_ptr_K") // 16
        query_tile = kernel.bytes_of("sQ") // row_bytes
        key_tile = kernel.bytes_of("sK") // (stages * row_bytes)
        _, queries, heads, _ = q.shape
        out, lse = gpu.empty(q.shape, np.uint16), gpu.empty((BATCH, heads, queries), np.float32)
        tensors = [*map(gpu.upload, (q, k, v)), out]
        of_queries, of_keys = (64, query_tile, self.group), (64, key_tile)
        tiles = of_queries, of_keys, of_keys, of_queries
        scale = self.dim**-0.5
        arguments = [
            *map(coordinates, tensors),
            self._lse_argument(lse),
            *(tensor_map(gpu, tensor, *tile) for tensor, tile in zip(tensors, tiles, strict=True)),
            *np.float32(
                [math.log2(math.e), scale] if self.softcap else [math.log2(math.e) * scale]
            ),
            *np.uint8([0, 0]),  # The two products' settings, which are never read.
        ]
        query_blocks = -(-queries * self.group // query_tile)
        grid = [query_blocks, KV_HEADS, BATCH]
        if self.causal:
            arguments += sectioned_schedule(query_blocks)
            grid = [math.prod(grid)]
        kernel.launch(gpu, grid, arguments, edit)
        return decode(gpu.download(out), self.dtype), gpu.download(lse)

    def errors(self, gpu: Simulator, queries=200, keys=533, edit=str):
        """The worst errors of the output and the LSE against float64, as shares of their bounds."""
        random = np.random.default_rng(0)
        q, k, v = (
            encode(random.standard_normal((BATCH, length, heads, self.dim)), self.dtype)
            for length, heads in [(queries, self.group * KV_HEADS), *[(keys, KV_HEADS)] * 2]
        )
        out, lse = self.run(gpu, q, k, v, edit)

        q, k, v = (decode(tensor, self.dtype).swapaxes(1, 2) for tensor in (q, k, v))
        k, v = (np.repeat(tensor, self.group, axis=1) for tensor in (k, v))
        scale = self.dim**-0.5
        scores = q @ k.mT * scale
        score_error = np.zeros((*scores.shape[:-1], 1))
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
            score_error = TANH_ERROR * np.abs(scores).max(-1, keepdims=True)
        weights = np.exp(scores)
        if self.causal:
            weights *= np.tri(queries, keys, keys - queries)
        sums = weights.sum(-1, keepdims=True)
        weights /= sums
        # The weights and the output are each rounded once. The LSE has only sums in f32.
        out_bound = 2 * (UNIT_ROUNDOFF[self.dtype] + score_error) * (weights @ np.abs(v))
        lse_bound = self.dim * 2.0**-24 * (np.abs(q) @ np.abs(k).mT * scale).max(-1)
        lse_bound += score_error[..., 0]
        return (
            np.max(np.abs(out.swapaxes(1, 2) - weights @ v) / out_bound),
            np.max(np.abs(lse - np.log(sums[..., 0])) / lse_bound),
        )
