"""Seeded combinations of shapes, strides, dtypes and options, against the accuracy rule."""

import math
import os
import random

import pytest
import torch
from reference import DTYPES, FP8, check, random_qkv, with_a_producer

import jitattn

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "150"))


def scattered(x, rng, aligned):
    """The same values with other strides, in a buffer whose gaps are all ones (NaN, as a float)."""
    if rng.random() < 0.4 or x.ndim == 0:
        return x
    order = list(range(x.ndim))
    if aligned or rng.random() < 0.6:
        order[:-1] = rng.sample(order[:-1], x.ndim - 1)
    else:
        rng.shuffle(order)
    strides, size = [0] * x.ndim, 1 if aligned else rng.choice([1, 1, 1, 2])
    for dim in reversed(order):
        strides[dim] = size
        size = size * max(x.shape[dim], 1) + rng.choice([0, 0, 32 if aligned else 3, 16])
    offset = 0 if aligned else rng.choice([0, 0, 1])
    buffer = torch.full(((size + offset) * x.itemsize,), 255, dtype=torch.uint8).view(x.dtype)
    return buffer.as_strided(x.shape, strides, offset).copy_(x)


def table_shape(full, rng):
    shape = [extent if rng.random() < 0.65 else 1 for extent in full]
    return shape[rng.choice([0, 0, 1, 2, 3]) :]


def random_options(q, k, v, rng, aligned):
    (b, h, sq, _), (hkv, sk, dv) = q.shape, v.shape[1:]

    def side():
        return rng.choice([torch.float32, torch.float32, torch.bfloat16, torch.float16])

    def limit():
        return rng.choice([None, 0, 1, 7, 40, 200, 2**40])

    def gain(heads):
        return rng.choice([0.5, 1.75, torch.rand(b, heads) + 0.5])

    def bias():
        values = torch.randn(table_shape((b, h, sq, sk), rng))
        return values.masked_fill(torch.rand(values.shape) < 0.1, -math.inf).to(side())

    makers = {
        "scale": lambda: rng.choice([0.0, -0.2, 0.05, 0.3]),
        "causal": lambda: rng.choice([True, "bottom_right", "top_left"]),
        "window": lambda: (limit(), limit()),
        "mask": lambda: torch.rand(table_shape((b, h, sq, sk), rng)) < rng.choice([0.05, 0.7]),
        "bias": bias,
        "softcap": lambda: rng.choice([0.5, 5.0, 50.0]),
        "alibi_slopes": lambda: (torch.rand(rng.choice([(h,), (b, h)])) / 8).to(side()),
        "sinks": lambda: (2 * torch.randn(h)).to(side()),
        "kv_lengths": lambda: torch.randint(
            sk + 1, (b,), dtype=rng.choice([torch.int, torch.long])
        ),
        "q_scale": lambda: gain(h),
        "k_scale": lambda: gain(hkv),
        "v_scale": lambda: gain(hkv),
        "out_scale": lambda: gain(h),
        "return_lse": lambda: True,
        "precision": lambda: "fast",
    }
    chance = rng.choice([0.1, 0.25, 0.5])
    options = {name: make() for name, make in makers.items() if rng.random() < chance}
    out_dtype = DTYPES[rng.choice(list(DTYPES))] if rng.random() < 0.3 else q.dtype
    if rng.random() < 0.5:
        options["out"] = torch.full((b, h, sq, dv), math.nan).to(out_dtype)
    else:
        options["out_dtype"] = out_dtype
    return {
        name: scattered(x, rng, aligned) if torch.is_tensor(x) else x for name, x in options.items()
    }


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_combination(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    # Half the cases keep rows on 16 bytes, as the fastest GPU routines need.
    aligned = seed % 2 == 0

    def length():
        return rng.randint(*rng.choice([(1, 1), (2, 20), (21, 140), (141, 450)]))

    def head_dim():
        if aligned:
            return rng.choice([16, 32, 48, 64, 64, 80, 96, 128, 128, 192, 256])
        return rng.choice([rng.randint(1, 80), rng.choice([16, 32, 64, 72, 96, 128])])

    hkv, d = rng.randint(1, 2), head_dim()
    dtype = rng.choice(["f32", "f16", "bf16"] * 3 + FP8)
    q, k, v = random_qkv(
        rng.randint(1, 3),
        hkv * rng.randint(1, 3),
        length(),
        length(),
        d,
        dtype,
        hkv=hkv,
        dv=rng.choice([d, d, head_dim()]),
        kv_dtype=rng.choice([dtype] * 16 + FP8),
        seed=seed,
    )
    options = random_options(q, k, v, rng, aligned)
    for entry, used in enumerate(options.get("kv_lengths", [])):
        k[entry, :, used:] = v[entry, :, used:] = math.nan
    q, k, v = (scattered(x, rng, aligned) for x in (q, k, v))
    if rng.random() < 0.8:
        blueprints = jitattn.blueprints(q, k, v, **options)
        # At these small sizes the fastest routine would seldom be chosen.
        options["blueprint"] = rng.choice(with_a_producer(blueprints) or blueprints)
    check(q, k, v, **options)
