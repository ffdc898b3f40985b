"""The tiled matmul. Small integers make every sum exact, so each result has one right value."""

import os
import random

import pytest
import torch
from reference import DTYPES, _warp_orders, with_a_producer
from test_properties import scattered

import jitattn

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "150")) // 8


def integers(rows, columns, dtype="bf16"):
    return [[torch.randint(-3, 4, (m, n)).to(DTYPES[dtype]) for n in columns] for m in rows]


def joined(grid):
    return torch.cat([torch.cat(row, 1) for row in grid])


def transposed(grid):
    return [[tile.T for tile in column] for column in zip(*grid, strict=True)]


def check_exact(a, b, **options):
    exact = joined(a).double() @ joined(b).double()
    for _ in _warp_orders():
        out = jitattn.tiled_matmul(a, b, **options)
        assert [[tile.shape for tile in row] for row in out] == [
            [(left[0].shape[0], right.shape[1]) for right in b[0]] for left in a
        ]
        assert torch.equal(joined(out), exact.to(out[0][0].dtype))


def laid_out(rng, rows, columns, dtype, aligned):
    """In buffers whose gaps are NaN. Aligned tiles are all transposed, or none is."""
    turned = rng.random() < 0.5
    grid = integers(*((columns, rows) if turned else (rows, columns)), dtype)
    grid = [[scattered(tile, rng, aligned) for tile in row] for row in grid]
    return transposed(grid) if turned else grid


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_grids(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    aligned = rng.random() < 0.7
    sizes = [0, 8, 40, 64, 136, 264] if aligned else [0, 1, 7, 33, 64, 131]
    m, n, k = (rng.choices(sizes, k=rng.randint(1, 3)) for _ in range(3))
    k[0] += rng.choice([0, 0, 520])
    dtype = rng.choice(["f16", "bf16", "bf16", "f32"])
    a, b = laid_out(rng, m, k, dtype, aligned), laid_out(rng, k, n, dtype, aligned)
    options = {"out_dtype": rng.choice([dtype, dtype, "f32"])}
    if rng.random() < 0.4:
        options["out"] = laid_out(rng, m, n, options["out_dtype"], aligned)
    candidates = jitattn.blueprints(a, b, **options)
    best = with_a_producer(candidates) or [text for text in candidates if "unit" not in text]
    check_exact(
        a, b, blueprint=rng.choice(best if best and rng.random() < 0.7 else candidates), **options
    )


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1024, 256), (33, 64, 64), (129, 128, 128)])
def test_a_last_block_of_one_row(m, k, n):
    check_exact(integers([m], [k], "f16"), integers([k], [n], "f16"))


@pytest.mark.parametrize(("turn_a", "turn_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_random_shapes_in_each_orientation(turn_a, turn_b):
    rng = random.Random(2 * turn_a + turn_b)
    torch.manual_seed(0)

    def size(contiguous):
        """Often just past or short of whole blocks. Whole 16-byte lines keep the fast kernels."""
        drawn = 32 * rng.randint(0, 5) + rng.choice([-1, 1, 1, 2, rng.randrange(32)])
        return max(drawn // 8 * 8, 8) if contiguous else max(drawn, 1)

    def factor(rows, columns, turned):
        grid = integers(*(([columns], [rows]) if turned else ([rows], [columns])), "f16")
        return transposed(grid) if turned else grid

    for _ in range(EXAMPLES):
        m, k, n = size(turn_a), size(turn_b or not turn_a), size(not turn_b)
        check_exact(factor(m, k, turn_a), factor(k, n, turn_b))


@pytest.mark.parametrize(("turn_a", "turn_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_the_kernel_for_large_problems_in_each_orientation(turn_a, turn_b):
    def grids(m, n, k, make):
        return (
            transposed(make(k, m)) if turn_a else make(m, k),
            transposed(make(n, k)) if turn_b else make(k, n),
        )

    def blank(rows, columns):
        return [[torch.empty(m, n, dtype=torch.bfloat16) for n in columns] for m in rows]

    blueprint = jitattn.explain(*grids([8192], [4096], [4096], blank))["blueprint"]
    check_exact(*grids([272], [264, 24], [200, 72], integers), blueprint=blueprint)


def test_a_split_depth_with_more_tiles_than_the_arguments_hold():
    a, b = integers([16, 8], [40] * 30), integers([40] * 30, [24, 0, 8])
    candidates = jitattn.blueprints(a, b)
    check_exact(
        a,
        b,
        blueprint=next(
            text for text in candidates if "persistent" not in text and "split" not in text
        )
        + ",split=64",
    )
    check_exact(a, b, blueprint=next(iter(with_a_producer(candidates)), None))


def test_sums_are_f32_and_an_empty_depth_gives_zeros():
    ones = torch.ones(8, 4104, dtype=torch.bfloat16)
    assert jitattn.tiled_matmul([[ones]], [[ones.T]], out_dtype="f32")[0][0].eq(4104).all()
    out = [[torch.ones(8, 8, dtype=torch.bfloat16)]]
    assert not jitattn.tiled_matmul([[ones[:, :0]]], [[ones.T[:0]]], out)[0][0].any()
