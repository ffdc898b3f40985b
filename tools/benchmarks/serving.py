"""Quantised caches, mixed batches, shared prefixes and listed keys, against their rivals."""

import argparse
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import jitattn
from benchmarks.peers.forms import Call
from benchmarks.timing import interleave, ratio

DIM, KV_HEADS, PAGE_SIZE = 128, 8, 16
# In q4_0 that is still twice the largest last-level cache that we have met.
F16_CACHE_BYTES = 2560 << 20
FORMS = ("q8_0", "q4_0", "q5_1", "iq4_nl", "int8")

# A row's name, and what makes its calls. The first is the rival.
Row = tuple[str, Callable[[], dict[str, Call]]]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float16)


def stored(
    k: Tensor, v: Tensor, form: str, copies: int = 1
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """One sequence's [1, Hkv, S, D] keys and values in a form, repeated along the batch."""
    options: dict[str, Any] = {"k_format": form, "v_format": form}
    if form == "int8":
        options = {f"{side}_token_scales": torch.empty(k.shape[:3]).mT for side in "kv"}
        pools = [torch.empty(k.shape, dtype=torch.int8) for _ in "kv"]
    else:
        shape = (*k.shape[:3], jitattn.row_bytes(form, DIM))
        pools = [torch.empty(shape, dtype=torch.uint8) for _ in "kv"]
    k_pool, v_pool = pools
    jitattn.append(k, v, k_pool.transpose(1, 2), v_pool.transpose(1, 2), None, [0], **options)
    if form == "int8":
        options = {name: x.mT.repeat(copies, 1, 1) for name, x in options.items()}
    return k_pool.repeat(copies, 1, 1, 1), v_pool.repeat(copies, 1, 1, 1), options


def quantised_decode() -> Iterator[Row]:
    keys = 8192
    batch = F16_CACHE_BYTES // (2 * KV_HEADS * keys * DIM * 2)
    caches: dict[str, tuple[Tensor, Tensor, dict[str, Any]]] = {}

    def calls(group: int) -> dict[str, Call]:
        if not caches:
            k, v = normal(2, 1, KV_HEADS, keys, DIM)
            caches["f16"] = k.repeat(batch, 1, 1, 1), v.repeat(batch, 1, 1, 1), {}
            caches.update({form: stored(k, v, form, batch) for form in FORMS})
        q = normal(batch, group * KV_HEADS, 1, DIM)
        return {
            name: partial(jitattn.attention, q, k, v, **more)
            for name, (k, v, more) in caches.items()
        }

    for group in (1, 2, 4):
        yield f"quantised decode, group of {group}", partial(calls, group)


def quantised_prefill(queries: int, keys: int) -> dict[str, Call]:
    q, (k, v) = normal(1, 2 * KV_HEADS, queries, DIM), normal(2, 1, KV_HEADS, keys, DIM)
    caches: dict[str, Any] = {"f16": (k, v, {})}
    caches |= {form: stored(k, v, form) for form in FORMS}
    attend = partial(jitattn.attention, q, causal=True)
    return {name: partial(attend, k, v, **more) for name, (k, v, more) in caches.items()}


def mixed(decodes: int, context: int, chunk: int) -> dict[str, Call]:
    """Decode steps, and then one chunk of a prompt that is twice as long."""
    lengths = torch.tensor([context] * decodes + [2 * chunk])
    width = int(lengths.max()) // PAGE_SIZE
    k, v = normal(2, len(lengths) * width, PAGE_SIZE, KV_HEADS, DIM)
    table = torch.randperm(len(k)).view(-1, width)
    q = normal(decodes + chunk, 4 * KV_HEADS, DIM)
    offsets = torch.tensor([0, *itertools.accumulate([1] * decodes + [chunk])])

    def two_calls() -> Tensor:
        steps = jitattn.attention_paged(q[:decodes, :, None], k, v, table[:-1], lengths[:-1])
        rows = q[None, decodes:].transpose(1, 2)
        prompt = jitattn.attention_paged(rows, k, v, table[-1:], lengths[-1:], causal=True)
        return torch.cat([steps[:, :, 0], prompt[0].transpose(0, 1)])

    return {
        "two calls": two_calls,
        "one call": partial(jitattn.attention_paged, q, k, v, table, lengths, offsets, causal=True),
    }


def shared(batch: int, prefix: int, own: int) -> dict[str, Call]:
    common, each = prefix // PAGE_SIZE, own // PAGE_SIZE
    k, v = normal(2, common + batch * each, PAGE_SIZE, KV_HEADS, DIM)
    first, rest = torch.randperm(len(k)).split([common, batch * each])
    table = torch.cat([first.expand(batch, -1), rest.view(batch, each)], 1)
    q = normal(batch, 4 * KV_HEADS, 1, DIM)
    part = partial(jitattn.attention_paged, k_pages=k, v_pages=v, return_lse=True)
    lengths = torch.full((batch,), own)

    def by_hand() -> Tensor:
        out, lse = part(q.transpose(0, 2), page_table=table[:1, :common], kv_lengths=[prefix])
        own_out, own_lse = part(q, page_table=table[:, common:], kv_lengths=lengths)
        return jitattn.merge([out.transpose(0, 2), own_out], [lse.transpose(0, 2), own_lse])[0]

    return {
        "by hand": by_hand,
        "one call": partial(jitattn.attention_paged, q, k, v, table, lengths + prefix),
    }


def listed(batch: int, heads: int, kv_heads: int, d: int, dv: int) -> dict[str, Call]:
    keys, count = 65536, 2048
    q, k = normal(batch, heads, 1, d), normal(1, kv_heads, keys, d).repeat(batch, 1, 1, 1)
    v = k[..., :dv] if dv < d else k.flip(3)
    lists = torch.rand(batch, 1, 1, keys).topk(count).indices
    few = k.gather(2, lists.mT.expand(-1, kv_heads, -1, d))
    return {
        "dense": partial(jitattn.attention, q, few, few[..., :dv] if dv < d else few.flip(3)),
        "listed": partial(jitattn.attention, q, k, v, key_indices=lists.int()),
    }


def rows() -> Iterator[Row]:
    yield from quantised_decode()
    for sizes in ((1024, 1024), (256, 4096)):
        yield "quantised prefill, {} x {}".format(*sizes), partial(quantised_prefill, *sizes)
    for three in ((32, 2048, 256), (64, 512, 512), (8, 4096, 64)):
        yield "mixed, {} x {} keys and a chunk of {}".format(*three), partial(mixed, *three)
    for three in ((32, 4096, 128), (8, 2048, 256), (128, 1024, 64)):
        yield "shared, {} x ({} + {})".format(*three), partial(shared, *three)
    for five in (
        (1, 32, 8, 128, 128),
        (4, 8, 8, 128, 128),
        (16, 8, 8, 128, 128),
        (2, 128, 1, 576, 512),
    ):
        yield "listed, b={} h={} hkv={} d={}".format(*five), partial(listed, *five)


def main(options: argparse.Namespace) -> None:
    print("Each figure is a time, over that of the first call named.")
    for name, make in rows():
        if not re.search(options.match, name):
            continue
        calls = make()
        (rival, expected), *others = ((each, call()) for each, call in calls.items())
        for _, result in others:
            error = (result - expected).float().norm() / expected.float().norm()
            # Four bits leave about a tenth.
            assert error < (0.2 if name.startswith("quantised") else 0.002), error
        samples = interleave(calls, rounds=5 if "decode" in name else 9)
        figures = ", ".join(
            f"{each} {ratio(samples[each], samples[rival]):.2f}" for each, _ in others
        )
        print(f"{name:42} {rival} {min(samples[rival]) * 1e3:.2f} ms; {figures}", flush=True)
