"""A serving loop over a paged KV cache: prefill a batch of prompts, then decode token by token."""

import numpy as np
from numpy.typing import NDArray

import jitattn

HEADS, KV_HEADS, DIM = 8, 2, 64
PAGES, PAGE_SIZE, PAGES_PER_SEQUENCE = 32, 16, 8
PROMPT_LENGTHS = [5, 30, 75]
STEPS = 20

Array = NDArray[np.float32]
random = np.random.default_rng(0)


class PagedCache:
    """One pool of pages for all sequences. A sequence takes a page when its last one is full."""

    def __init__(self, batch: int) -> None:
        # jitattn never reads an unused slot or table entry, so they may hold anything.
        self.k = np.full((PAGES, PAGE_SIZE, KV_HEADS, DIM), np.nan, np.float32)
        self.v = self.k.copy()
        self.table = np.full((batch, PAGES_PER_SEQUENCE), -1, np.int32)
        self.lengths = np.zeros(batch, np.int32)
        self.free = list(random.permutation(PAGES))

    def append(self, k: list[Array], v: list[Array]) -> None:
        """Takes each sequence's new tokens."""
        counts = np.array([len(each) for each in k], np.int32)
        for row, length in zip(self.table, self.lengths + counts, strict=True):
            for entry in range(np.count_nonzero(row >= 0), -(-length // PAGE_SIZE)):
                row[entry] = self.free.pop()
        new_k, new_v, offsets = np.concatenate(k), np.concatenate(v), np.cumsum([0, *counts])
        jitattn.append(new_k, new_v, self.k, self.v, self.table, self.lengths, offsets)
        self.lengths += counts


def made_up(tokens: int, heads: int) -> Array:
    return random.standard_normal((tokens, heads, DIM), np.float32)


def causal_attention(q: Array, k: Array, v: Array) -> NDArray[np.float64]:
    """The reference for one whole sequence, in float64."""
    k, v = (x.repeat(HEADS // KV_HEADS, axis=1) for x in (k, v))
    weights = np.tril(np.exp(np.einsum("qhd,khd->hqk", q, k, dtype=np.float64) / np.sqrt(DIM)))
    return np.asarray(np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v))


def main() -> None:
    # A model would compute these as it goes. Each is [tokens, heads, head dim].
    q, k, v = (
        [made_up(length + STEPS, heads) for length in PROMPT_LENGTHS]
        for heads in (HEADS, KV_HEADS, KV_HEADS)
    )
    cache = PagedCache(len(PROMPT_LENGTHS))

    # Prefill: the prompts' queries lie end to end, and the offsets say where each prompt begins.
    cache.append(*([x[i][:length] for i, length in enumerate(PROMPT_LENGTHS)] for x in (k, v)))
    prompts = np.concatenate([q[i][:length] for i, length in enumerate(PROMPT_LENGTHS)])
    offsets = np.cumsum([0, *PROMPT_LENGTHS])
    out = jitattn.attention_paged(
        prompts, cache.k, cache.v, cache.table, cache.lengths, cu_seqlens_q=offsets, causal=True
    )
    outputs = [[part] for part in np.split(out, offsets[1:-1])]

    # Decode: one query for each sequence, as [batch, heads, 1, head dim].
    for _ in range(STEPS):
        queries = np.stack([q[i][token] for i, token in enumerate(cache.lengths)])[:, :, None]
        cache.append(*([x[i][[token]] for i, token in enumerate(cache.lengths)] for x in (k, v)))
        out = jitattn.attention_paged(queries, cache.k, cache.v, cache.table, cache.lengths)
        for i, parts in enumerate(outputs):
            parts.append(out[i].swapaxes(0, 1))

    for i, parts in enumerate(outputs):
        expected = causal_attention(q[i], k[i], v[i])
        np.testing.assert_allclose(np.concatenate(parts), expected, rtol=0, atol=1e-5)
    print(f"Sequences of {cache.lengths.tolist()} tokens match float64.")


if __name__ == "__main__":
    main()
