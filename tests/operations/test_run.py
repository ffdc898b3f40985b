"""The serving options of `jitattn run`."""

import random

import numpy as np
import torch
from reference import batches, formats, random_qkv
from safetensors.torch import save_file

import jitattn


def test_ragged_queries_over_quantised_pages(shell):
    sequences = [random_qkv(1, 2, sq, 20, 32, seed=sq) for sq in (1, 6)]
    q, k, v, where = batches.as_options("ragged and paged", sequences, random.Random(0))
    v, options, _ = formats.stored(v, "q8_0", "v")
    tensors = {"q": q, "k": k, "v": v} | where
    save_file({name: x.contiguous() for name, x in tensors.items()}, "in.safetensors")
    shell.json(
        "run --inputs in.safetensors --v-format q8_0 --q-offset 3 --causal --out o.npy --lse l.npy"
    )
    expected = jitattn.attention(
        q, k, v, causal=True, q_offset=3, return_lse=True, **where, **options
    )
    torch.testing.assert_close([torch.from_numpy(np.load(f"{x}.npy")) for x in "ol"], expected)
