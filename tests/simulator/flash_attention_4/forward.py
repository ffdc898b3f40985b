"""Launches FlashAttention-4's forward kernel as its own host code would, and judges it."""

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
    persistent_schedule,
    sectioned_schedule,
    tensor_map,
)
from simulator.kernel_runs import FP8_FORMATS, UNIT_ROUNDOFF, decode, encode
from simulator.simulated_gpu import Simulator

TANH_ERROR = 2.0**-11
POLYNOMIAL_ERROR = 9e-5  # Of the cubic that gives some of its exponentials on Blackwell.
PERSISTENT_BLOCKS = 4  # So few that some take several tiles.


@dataclasses.dataclass(frozen=True)
class Forward:
    dtype: str
    dim: int
    causal: bool
    group: int = 1  # Query heads for each KV head. They are packed into the rows of a tile.
    softcap: float = 0.0
    blackwell: bool = False

    @property
    def call(self) -> Call:
        static_schedule = self.blackwell and self.causal
        return Call(**dataclasses.asdict(self), static_schedule=static_schedule, keeps_ir=True)

    @property
    def out_dtype(self) -> str:
        return "bf16" if self.dtype in FP8_FORMATS else self.dtype

    def __str__(self) -> str:
        return str(self.call)

    def _lse_argument(self, lse: Buffer) -> np.ndarray:
        _, heads, queries = lse.shape
        strides = [queries, self.group * queries] if self.group > 1 else [queries]
        strides.append(heads * queries)
        return packed(f"Q3i{len(strides)}q", lse.address, queries, KV_HEADS, BATCH, *strides)

    def run(self, gpu: Simulator, q, k, v, edit) -> tuple[np.ndarray, np.ndarray]:
        kernel = kernel_of(self.call)
        _, queries, heads, _ = q.shape
        out, lse = gpu.empty(q.shape, np.uint16), gpu.empty((BATCH, heads, queries), np.float32)
        tensors = [*map(gpu.upload, (q, k, v)), out]
        query_tile = kernel.bytes_of("sQ") // (q.itemsize * self.dim)
        tiles = kernel.boxes
        if self.group > 1:
            tiles = [(64, query_tile, self.group), *tiles[1:3], (64, query_tile, self.group)]
        scale = self.dim**-0.5
        arguments = [
            *map(coordinates, tensors),
            self._lse_argument(lse),
            *(tensor_map(gpu, tensor, *tile) for tensor, tile in zip(tensors, tiles, strict=True)),
            *np.float32(
                [math.log2(math.e), scale] if self.softcap else [math.log2(math.e) * scale]
            ),
            *kernel.product_settings,
        ]
        query_blocks = -(-queries * self.group // query_tile)
        grid = [query_blocks, KV_HEADS, BATCH]
        if self.causal:
            arguments += sectioned_schedule(query_blocks)
            grid = [math.prod(grid)]
        elif self.blackwell:
            arguments += persistent_schedule(query_blocks)
            grid = [PERSISTENT_BLOCKS]
        kernel.launch(gpu, grid, arguments, edit)
        return decode(gpu.download(out), self.out_dtype), gpu.download(lse)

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
        score_error += POLYNOMIAL_ERROR * self.blackwell
        weights = np.exp(scores)
        if self.causal:
            weights *= np.tri(queries, keys, keys - queries)
        sums = weights.sum(-1, keepdims=True)
        weights /= sums
        # The weights and the output are each rounded once. The LSE has only sums in f32.
        roundoff = UNIT_ROUNDOFF[self.dtype] + UNIT_ROUNDOFF[self.out_dtype]
        out_bound = (roundoff + 2 * score_error) * (weights @ np.abs(v))
        lse_bound = self.dim * 2.0**-24 * (np.abs(q) @ np.abs(k).mT * scale).max(-1)
        lse_bound += score_error[..., 0]
        return (
            np.max(np.abs(out.swapaxes(1, 2) - weights @ v) / out_bound),
            np.max(np.abs(lse - np.log(sums[..., 0])) / lse_bound),
        )
