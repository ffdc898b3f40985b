"""The calls of a busy service. A seed decides each one, so that it can be made again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import jitattn

HEADS, KV_HEADS, DIM, PAGE = 8, 2, 64, 16
MOST_SEQUENCES, MOST_KEYS, TABLE_KEYS, MOST_TOKENS = 64, 2500, 32768, 4096

Random = np.random.Generator


@dataclass
class Call:
    inputs: tuple[Any, Any, Any]
    options: dict[str, Any]

    def run(self, **more: Any) -> None:
        q, k, v = self.inputs
        jitattn.attention(q, k, v, **self.options, **more)

    def key(self) -> str:
        return str(jitattn.explain(*self.inputs, **self.options)["key"])


def _between(random: Random, least: int, most: int, count: int | None = None) -> Any:
    """Evenly spread on a log scale, as lengths and batches are."""
    drawn = np.exp(random.uniform(np.log(least), np.log(most + 1), count))
    return int(drawn) if count is None else np.asarray(drawn).astype(np.int32)


class Traffic:
    """It allocates every large tensor at the start, so later memory is the library's."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)

        def normal(dtype: type, *shape: int) -> Any:
            return random.standard_normal(shape, np.float32).astype(dtype)

        pages = 4096
        self._pages = normal(np.float16, 2, pages, PAGE, KV_HEADS, DIM)
        self._table = random.integers(0, pages, (MOST_SEQUENCES, TABLE_KEYS // PAGE), np.int32)
        self._static = normal(np.float16, 2, 4, KV_HEADS, 8192, DIM)
        self._halves = normal(np.float16, 4, MOST_TOKENS * HEADS * DIM)
        self._floats = normal(np.float32, 4, MOST_TOKENS * HEADS * DIM)
        self.kinds: dict[Callable[[Random], Call], float] = {
            self.paged_decode: 0.6,
            self.windowed_static_cache: 0.2,
            self.ragged_prefill: 0.04,
            self.padded_encoder: 0.06,
            self.document_mask: 0.04,
            self.moving_chunk: 0.06,
        }

    @property
    def bytes(self) -> int:
        arrays = (self._pages, self._table, self._static, self._halves, self._floats)
        return sum(int(each.nbytes) for each in arrays)

    def call(self, seed: int) -> Call:
        random = np.random.default_rng(seed)
        kind = random.choice(len(self.kinds), p=list(self.kinds.values()))
        return list(self.kinds)[kind](random)

    @staticmethod
    def _views(pool: Any, *shapes: tuple[int, ...]) -> list[Any]:
        return [pool[i, : np.prod(shape)].reshape(shape) for i, shape in enumerate(shapes)]

    def paged_decode(self, random: Random) -> Call:
        batch = _between(random, 1, MOST_SEQUENCES)
        q, out = self._views(self._halves, *[(batch, HEADS, 1, DIM)] * 2)
        lengths = random.integers(1, _between(random, 200, MOST_KEYS), batch, np.int32)
        options = {"page_table": self._table[:batch], "kv_lengths": lengths, "out": out}
        return Call((q, self._pages[0], self._pages[1]), options)

    def windowed_static_cache(self, random: Random) -> Call:
        batch = int(random.integers(1, 5))
        q, out = self._views(self._halves, *[(batch, HEADS, 1, DIM)] * 2)
        options = {"kv_lengths": _between(random, 16, 8192, batch), "window": (511, 0), "out": out}
        return Call((q, self._static[0, :batch], self._static[1, :batch]), options)

    def ragged_prefill(self, random: Random) -> Call:
        lengths = _between(random, 8, 1024, int(random.integers(1, 5)))
        offsets = np.cumsum([0, *lengths], dtype=np.int32)
        shapes = [(int(offsets[-1]), heads, DIM) for heads in (HEADS, KV_HEADS, KV_HEADS, HEADS)]
        q, k, v, out = self._views(self._halves, *shapes)
        options = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets, "causal": True, "out": out}
        return Call((q, k, v), options)

    def _dense(self, batch: int, queries: int, keys: int, **options: Any) -> Call:
        shapes = [(batch, HEADS, rows, DIM) for rows in (queries, keys, keys, queries)]
        q, k, v, out = self._views(self._floats, *shapes)
        return Call((q, k, v), options | {"out": out})

    def padded_encoder(self, random: Random) -> Call:
        batch, length = _between(random, 1, 8), _between(random, 32, 512)
        mask = np.arange(length) < random.integers(1, length + 1, (batch, 1, 1, 1))
        return self._dense(batch, length, length, mask=mask)

    def document_mask(self, random: Random) -> Call:
        length = _between(random, 256, MOST_TOKENS)
        doc = np.cumsum(random.random(length) < 1 / _between(random, 50, 500), dtype=np.int32)
        mask = "doc[q] == doc[kv] and kv <= q"
        return self._dense(1, length, length, mask_mod=mask, tables={"doc": doc})

    def moving_chunk(self, random: Random) -> Call:
        at = _between(random, 100, 2000)
        return self._dense(1, 128, at + 128, mask_mod=lambda b, h, q, kv: kv <= q + at)
