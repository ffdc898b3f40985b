"""A problem's tensors on the device, jitattn's call on them, and the right answer."""

import abc
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gpu_kit import formats, reference
from gpu_kit.machine import Machine
from gpu_kit.problems import Attention, Matmul, Problem
from torch import Tensor

import jitattn

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
DTYPES |= {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
DTYPES |= {"e4m3fnuz": torch.float8_e4m3fnuz, "e5m2fnuz": torch.float8_e5m2fnuz}
MASK_KEEPS = 0.9
GUARD_BYTES = 1 << 16
GUARD_BYTE = 0x5A


class Case(abc.ABC):
    problem: Problem
    flops: int
    bytes: int  # Each operand's, once.

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._generator = torch.Generator(machine.device).manual_seed(0)
        self._guards: list[Tensor] = []

    @abc.abstractmethod
    def call(self, blueprint: str | None = None) -> list[Tensor]:
        """Launches jitattn, and nothing else. The results are views, shaped as `expected` are."""

    @abc.abstractmethod
    def ask(self, question: Callable[..., Any], **options: Any) -> Any:
        """Gives the call's arguments to `jitattn.tune`, `explain` or `blueprints`."""

    @abc.abstractmethod
    def expected(self) -> dict[str, Tensor]:
        """Each result in f32, as [batch, heads, rows, columns]."""

    def normal(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        values = torch.randn(shape, generator=self._generator, device=self.machine.device)
        return values.to(DTYPES[dtype])

    def guarded(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """An output between two margins. A GPU faults only on a store far from any tensor."""
        size = math.prod(shape) * DTYPES[dtype].itemsize + 2 * GUARD_BYTES
        room = torch.full((size,), GUARD_BYTE, dtype=torch.uint8, device=self.machine.device)
        self._guards += [room[:GUARD_BYTES], room[-GUARD_BYTES:]]
        return room[GUARD_BYTES:-GUARD_BYTES].view(DTYPES[dtype]).view(shape)

    def stray_bytes(self) -> int:
        """How many bytes of the margins have been overwritten since the last call."""
        count = sum(int((guard != GUARD_BYTE).sum()) for guard in self._guards)
        for guard in self._guards:
            guard.fill_(GUARD_BYTE)
        return count


def _read(path: str, device: str) -> list[Tensor]:
    from safetensors.torch import load_file

    tensors = load_file(path)
    # A tensor that still lies in the mapped file is not aligned as TMA needs.
    return [tensors[name].to(device, copy=True) for name in "qkv"]


def _visible_pairs(problem: Attention, queries: int, keys: int) -> int:
    diagonals = np.arange(queries) + keys - queries
    ends = diagonals + 1 if problem.causal else np.full(queries, keys)
    begins = (diagonals - problem.window_left).clip(0) if problem.window_left >= 0 else 0
    return int((ends - begins).clip(0).sum())


class AttentionCase(Case):
    """`plain` holds Q, K and V without pages and in the output's dtype, and `stored` as they are.

    A ragged tensor is [tokens, heads, head dim].
    """

    problem: Attention

    def __init__(self, problem: Attention, machine: Machine) -> None:
        super().__init__(machine)
        given = _read(problem.inputs, machine.device) if problem.inputs else []
        self.problem = p = problem
        self.q_lengths, self.k_lengths = map(list, zip(*p.lengths(), strict=True))
        self.q_offsets, self.k_offsets = (
            self._integers([0, *itertools.accumulate(lengths)])
            for lengths in (self.q_lengths, self.k_lengths)
        )
        given = given or [
            self.normal(self._shape(self.q_lengths, p.h, p.d), p.dtype),
            self.normal(self._shape(self.k_lengths, p.hkv, p.d), p.k_dtype),
            self.normal(self._shape(self.k_lengths, p.hkv, p.dv), p.v_dtype),
        ]
        self.plain = [x.to(DTYPES[p.out_dtype]) for x in given]
        for x in self.plain[1:] if p.shared_prefix else ():
            x[1:, :, : p.shared_prefix] = x[:1, :, : p.shared_prefix]
        self.options = self._options()
        self.stored = [given[0], *self._paged()] if p.page_size else given
        for side, name in enumerate((p.k_format, p.v_format), start=1):
            if name:
                self.stored[side] = formats.quantised(self.stored[side], name)[0]
                self.plain[side] = formats.quantised(self.plain[side], name)[1]
        if p.v_in_k:
            for tensors in (self.plain, self.stored):
                tensors[2] = tensors[1][..., : p.dv]

        self.out = self.guarded(self._shape(self.q_lengths, p.h, p.dv), p.out_dtype)
        self.d_out = self.normal(self.out.shape, p.out_dtype) if p.backward else None
        self.options["out"] = self.out
        if p.backward:
            self.out.copy_(
                self._reference["out"][0].transpose(0, 1) if self.ragged else self._reference["out"]
            )
            lse = self._reference["lse"]
            self.options |= {"d_out": self.d_out, "lse": lse[0] if self.ragged else lse}
        self._arguments = [machine.share(x) for x in self.stored]
        self._shared = {
            name: machine.share(value) if isinstance(value, Tensor) else value
            for name, value in self.options.items()
        }

        pairs = p.h * sum(_visible_pairs(p, *lengths) for lengths in p.lengths())
        self.flops = 2 * pairs * (3 * p.d + 2 * p.dv if p.backward else p.d + p.dv)
        keys = sum(self.k_lengths) - (p.b - 1) * p.shared_prefix
        if p.listed_keys:
            self.flops = 2 * p.b * p.h * p.sq * p.listed_keys * (p.d + p.dv)
            keys = p.b * min(p.sq * p.listed_keys, p.sk)
        key_bytes = sum(x.shape[-1] * x.itemsize for x in self.stored[1 : 2 if p.v_in_k else 3])
        once = given[0].nbytes + keys * p.hkv * key_bytes + self.out.nbytes
        self.bytes = 2 * once if p.backward else once

    @property
    def ragged(self) -> bool:
        return bool(self.problem.cu_seqlens_q)

    def _integers(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int32, device=self.machine.device)

    def _shape(self, lengths: list[int], heads: int, dim: int) -> tuple[int, ...]:
        return (sum(lengths), heads, dim) if self.ragged else (len(lengths), heads, lengths[0], dim)

    def _options(self) -> dict[str, Any]:
        p = self.problem
        options: dict[str, Any] = {"causal": bool(p.causal)}
        if p.window_left >= 0:
            options["window"] = (p.window_left, None)
        if p.softcap:
            options["softcap"] = reference.SOFTCAP
        if p.cu_seqlens_q:
            options |= {"cu_seqlens_q": self.q_offsets, "max_seqlen_q": max(self.q_lengths)}
        if p.cu_seqlens_k:
            options["cu_seqlens_k"] = self.k_offsets
        if p.cu_seqlens_k or p.page_size:
            options["max_seqlen_k"] = max(self.k_lengths)
        if p.batch_invariant:
            options["batch_invariant"] = True
        for name in ("k_format", "v_format", "shared_prefix"):
            if getattr(p, name):
                options[name] = getattr(p, name)
        if p.listed_keys:
            draws = torch.rand((p.sq, p.sk), generator=self._generator, device=self.machine.device)
            options["key_indices"] = draws.topk(p.listed_keys).indices.int().repeat(p.b, 1, 1, 1)
        # All heads share one matrix. With one each, the race would time the memory that held them.
        if p.mask:
            draws = torch.rand((p.sq, p.sk), generator=self._generator, device=self.machine.device)
            options["mask"] = draws < MASK_KEEPS
        if p.bias:
            options["bias"] = self.normal((p.sq, p.sk), p.out_dtype)
        return options

    @functools.cached_property
    def addend(self) -> Tensor | None:
        """The bias, the mask and the lists of keys, as one matrix to add to the scores."""
        p, bias, mask = self.problem, self.options.get("bias"), self.options.get("mask")
        if p.listed_keys:
            mask = self.plain[0].new_zeros((p.sq, p.sk), dtype=torch.bool)
            mask.scatter_(1, self.options["key_indices"][0, 0].long(), True)
        if mask is None:
            return bias
        bias = self.plain[0].new_zeros((p.sq, p.sk)) if bias is None else bias
        return bias.masked_fill(~mask, -math.inf)

    def _paged(self) -> list[Tensor]:
        """K and V in shuffled pages, with NaN in the slots that no sequence has."""
        p, device = self.problem, self.machine.device
        counts = [math.ceil(length / p.page_size) for length in self.k_lengths]
        shuffled = torch.randperm(sum(counts), generator=torch.Generator().manual_seed(0))
        table = torch.nn.utils.rnn.pad_sequence(shuffled.split(counts), batch_first=True)
        table[:, : p.shared_prefix // p.page_size] = table[
            0, : p.shared_prefix // p.page_size
        ].clone()
        self.options["page_table"] = self._integers(table)
        self.options["kv_lengths"] = self._integers(self.k_lengths)
        slots = (table[..., None] * p.page_size + torch.arange(p.page_size)).flatten(1)
        slots = slots[torch.arange(slots.shape[1]) < torch.tensor(self.k_lengths)[:, None]]
        pools = []
        for x, dtype in zip(self.plain[1:], (p.k_dtype, p.v_dtype), strict=True):
            tokens = x if self.ragged else x.transpose(1, 2).flatten(0, 1)
            pool = x.new_full((sum(counts) * p.page_size, *tokens.shape[1:]), math.nan)
            pool[slots.to(device)] = tokens
            pools.append(pool.to(DTYPES[dtype]).unflatten(0, (-1, p.page_size)))
        return pools

    def as_dense(self, x: Tensor) -> Tensor:
        return x.transpose(0, 1)[None] if self.ragged else x

    @functools.cached_property
    def _reference(self) -> dict[str, Tensor]:
        tensors = [self.as_dense(x) for x in (*self.plain, self.d_out) if x is not None]
        if not self.ragged:
            return reference.attend(self.problem, *tensors, addend=self.addend)
        lengths = self.q_lengths, self.k_lengths, self.k_lengths, self.q_lengths
        sequences = zip(
            *(x.split(n, 2) for x, n in zip(tensors, lengths, strict=False)), strict=True
        )
        parts = [reference.attend(self.problem, *sequence) for sequence in sequences]
        return {name: torch.cat([part[name] for part in parts], 2) for name in parts[0]}

    def expected(self) -> dict[str, Tensor]:
        names = ("dq", "dk", "dv") if self.problem.backward else ("out",)
        return {name: self._reference[name] for name in names}

    def call(self, blueprint: str | None = None) -> list[Tensor]:
        q, k, v = self._arguments
        if not self.problem.backward:
            jitattn.attention(q, k, v, blueprint=blueprint, **self._shared)
            return [self.as_dense(self.out)]
        gradients = jitattn.attention_backward(q=q, k=k, v=v, blueprint=blueprint, **self._shared)
        return [self.as_dense(self.machine.unshare(x)) for x in gradients]

    def ask(self, question: Callable[..., Any], **options: Any) -> Any:
        return question(*self._arguments, **self._shared, **options)

    def save(self, outputs: list[Tensor]) -> None:
        from safetensors.torch import save_file

        named = zip(self.expected(), outputs, strict=True)
        save_file({name: x.contiguous().cpu() for name, x in named}, self.problem.out)


class MatmulCase(Case):
    problem: Matmul

    def __init__(self, problem: Matmul, machine: Machine) -> None:
        super().__init__(machine)
        self.problem = p = problem
        m, n, k = sum(p.m), sum(p.n), sum(p.k)
        self.a, self.b = self.normal((m, k), p.dtype), self.normal((k, n), p.dtype)
        self._out = [[self.guarded((rows, columns), p.dtype) for columns in p.n] for rows in p.m]
        grids = _tiles(self.a, p.m, p.k), _tiles(self.b, p.k, p.n), self._out
        self._grids = [[[machine.share(x.contiguous()) for x in row] for row in g] for g in grids]
        self.flops, self.bytes = 2 * m * n * k, (m * k + k * n + m * n) * self.a.itemsize

    def as_results(self, product: Tensor) -> list[Tensor]:
        return [
            x[None, None] for row in _tiles(product, self.problem.m, self.problem.n) for x in row
        ]

    def expected(self) -> dict[str, Tensor]:
        tiles = self.as_results(self.a.float() @ self.b.float())
        return {f"tile {index}": tile for index, tile in enumerate(tiles)}

    def call(self, blueprint: str | None = None) -> list[Tensor]:
        a, b, out = self._grids
        jitattn.tiled_matmul(a, b, out, blueprint=blueprint)
        return [x[None, None] for row in self._out for x in row]

    def ask(self, question: Callable[..., Any], **options: Any) -> Any:
        a, b, out = self._grids
        return question(a, b, out=out, **options)


def _tiles(whole: Tensor, rows: tuple[int, ...], columns: tuple[int, ...]) -> list[list[Tensor]]:
    return [list(strip.split(columns, 1)) for strip in whole.split(rows)]


def case_of(problem: Problem, machine: Machine) -> Case:
    if isinstance(problem, Matmul):
        return MatmulCase(problem, machine)
    return AttentionCase(problem, machine)
