"""Seeded calls within ranges. As a program, it makes one kind and prints the statistics."""

import json
import sys

import numpy as np

import jitattn

D = 16
PAGE = 16
TYPES = f"d={D},dtype=f16"
random = np.random.default_rng(17)


def size(least, most):
    """Often an end of the range, since a size of 1 is special."""
    if random.random() < 0.35:
        return int(random.choice([least, most]))
    return round(np.exp(random.uniform(np.log(least), np.log(most))))


def normal(*shape):
    return random.standard_normal(shape).astype(np.float16)


def offsets(lengths):
    return np.cumsum([0, *lengths]).astype(np.int32)


def masked():
    """K and V are [B, S, H, D] in memory."""
    b, hkv, sq, sk = size(1, 3), int(random.choice([1, 2])), size(1, 5), size(1, 130)
    k = normal(b, sk, hkv, D).transpose(0, 2, 1, 3)
    jitattn.attention(normal(b, 2, sq, D), k, k, mask=random.random((sq, sk)) < 0.9)


def windowed():
    length = size(1, 100)
    q = normal(size(1, 3), 3, length, D)
    jitattn.attention(q, q, q, causal=True, window=(size(1, 70), None))


def paged():
    b, width = size(1, 6), size(1, 300 // PAGE)
    lengths = np.int32([size(1, width * PAGE) for _ in range(b)])
    pages = normal(4, PAGE, 1, D)
    table = random.integers(0, 4, (b, width), dtype=np.int32)
    hint = {"max_seqlen_k": int(lengths.max())} if random.random() < 0.5 else {}
    jitattn.attention_paged(normal(b, 4, 1, D), pages, pages, table, lengths, **hint)


def ragged():
    lengths = [size(1, 100) for _ in range(size(4, 6))]
    q = normal(sum(lengths), 1, D)
    hints = {name: max(lengths) for name in ("max_seqlen_q", "max_seqlen_k") if size(1, 2) == 1}
    jitattn.attention_varlen(q, q, q, offsets(lengths), offsets(lengths), causal=True, **hints)


def matmul():
    """B is transposed."""
    m, n, k = size(1, 40), int(random.choice([1, 5, 8, 16, 17])), int(random.choice([1, 8, 9]))
    jitattn.tiled_matmul([[normal(m, k)]], [[normal(n, k).T]])


def merge():
    shape, parts = (size(1, 3), size(1, 3), size(1, 20)), size(2, 4)
    jitattn.merge([normal(*shape, D)] * parts, [np.zeros(shape, np.float32)] * parts)


RANGES = {
    masked: f"b=1..3,h=2,hkv=1..2,sq=1..5,sk=1..130,{TYPES},k_layout=rows,v_layout=rows,mask=1",
    windowed: f"b=1..3,h=3,sq=1..100,{TYPES},causal=1,window_left=1..70",
    paged: f"b=1..6,h=4,hkv=1,sq=1,sk=1..300,{TYPES},page_size={PAGE}",
    ragged: f"b=4..6,sq=1..100,{TYPES},causal=1,cu_seqlens_q=1,cu_seqlens_k=1",
    matmul: "m=1..40,n=1..17,k=1..9,dtype=f16,b_layout=columns",
    merge: f"op=merge,b=1..3,h=1..3,sq=1..20,parts=2..4,dv={D},dtype=f16,lse=1",
}

if __name__ == "__main__":
    for _ in range(60):
        globals()[sys.argv[1]]()
    print(json.dumps(jitattn.stats()))
