"""Writing a paged cache, against PyTorch's conversions and the gguf package's."""

import itertools
import os
import random

import pytest
import torch
from reference import DTYPES, formats

import jitattn

EXAMPLES = int(os.environ.get("JITATTN_TEST_EXAMPLES", "150")) // 8
UNWRITTEN = 0x55


def pool(shape, dtype):
    return torch.full((*shape[:-1], shape[-1] * dtype.itemsize), UNWRITTEN, dtype=torch.uint8).view(
        dtype
    )


def appended(x, form, **options):
    """x is [tokens, D], and goes to one sequence."""
    width = jitattn.row_bytes(form, x.shape[1])
    pages = pool((1, len(x), 1, width), torch.uint8)
    jitattn.append(x[None, None], None, pages, None, None, [0], k_format=form, **options)
    return pages[0, :, 0]


def awkward_rows():
    torch.manual_seed(0)
    x = torch.randn(300, 64) * torch.logspace(-9, 3, 300)[:, None]
    x[0] = 0
    x[1, :32], x[1, 32:] = 3, -3
    # Ties, both for the peak and between codes.
    x[2:100] = torch.randint(-16, 17, (98, 64)) / 2
    x[100], x[100, 0] = torch.arange(64) - 31.5, 127
    return x


@pytest.mark.parametrize("form", formats.BLOCKS[:-1])
def test_blocks_have_the_bytes_that_gguf_gives(form):
    x = awkward_rows()
    assert torch.equal(appended(x, form), formats.quantised(x, form))


def test_iq4_nl_takes_the_nearest_levels_and_fits_its_scale():
    x = awkward_rows()[150:].view(-1, 32)
    levels = torch.tensor(formats.gguf.quants.IQ4_NL.kvalues).double()
    peaks = x.gather(1, x.abs().argmax(1, keepdim=True))
    chosen = levels[((x / peaks * levels[0])[..., None] - levels).abs().argmin(-1)]
    scales = (x**3 * chosen).sum(1, keepdim=True) / (x**2 * chosen**2).sum(1, keepdim=True)
    got = formats.dequantised(appended(x, "iq4_nl"), "iq4_nl")
    torch.testing.assert_close(got.double(), scales * chosen, rtol=2**-10.9, atol=127 * 2**-25)


@pytest.mark.parametrize("form", ["q8_0", "q4_0", "q5_1", "iq4_nl"])
def test_a_nan_stays_in_its_block(form):
    x = awkward_rows()[200:202]
    x[0, 40] = torch.nan
    lost = formats.dequantised(appended(x, form), form).isnan()
    assert lost[0, 32:].all()
    assert lost.sum() == 32


@pytest.mark.parametrize(("dtype", "d"), [("f32", 6), ("bf16", 100)])
def test_narrowed_rows_that_are_not_aligned(dtype, d):
    x = torch.randn(1, 3, 5, d).to(DTYPES[dtype])
    pages = torch.zeros(1, 6, 3, d, dtype=torch.float16)
    jitattn.append(x, None, pages, None, None, [0])
    assert torch.equal(pages[:, :5], x.half().transpose(1, 2))
    assert not pages[:, 5].any()


def test_coarse_inputs_pass_the_check_on_first_use():
    x = awkward_rows()[230:240, :32].to(DTYPES["e4m3"])
    assert torch.equal(appended(x, "q5_0"), formats.quantised(x.float(), "q5_0"))


def test_a_token_scale_that_is_too_small_for_f16_loses_no_row():
    x = torch.randn(1, 1, 9, 32) * torch.logspace(-5, 0, 9)[:, None]
    pages, scales = torch.zeros(1, 9, 1, 32).to(DTYPES["e5m2"]), torch.zeros(1, 9, 1).half()
    jitattn.append(x, None, pages, None, None, [0], k_token_scales=scales)
    held = pages.float() * scales.float()[..., None]
    torch.testing.assert_close(held, x.transpose(1, 2), rtol=1 / 8, atol=2.0**-40)


def turned(x, positions, cos, sin, interleaved):
    half = cos.shape[1]
    a, b = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
        if interleaved
        else (slice(half), slice(half, 2 * half))
    )
    cos, sin = cos[positions, None].float(), sin[positions, None].float()
    result = x.clone()
    result[..., a], result[..., b] = (
        x[..., a] * cos - x[..., b] * sin,
        x[..., b] * cos + x[..., a] * sin,
    )
    return result


def expected_rows(x, form, scale_dtype):
    if form in formats.BLOCKS:
        return formats.quantised(x, form), None
    if form in DTYPES:
        limit = torch.finfo(DTYPES[form]).max
        return x.clamp(-limit, limit).to(DTYPES[form]), None
    limit = 127 if form == "i8 scaled" else 448
    scales = (x.abs().amax(-1) / limit).to(scale_dtype)
    codes = (x / scales.float()[..., None]).clamp(-limit, limit)
    return codes.round().to(torch.int8) if limit == 127 else codes.to(DTYPES["e4m3"]), scales


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_append_writes_its_slots_and_no_others(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    forms = [
        "q8_0",
        "i8 scaled",
        "bf16",
        "q5_0",
        "e4m3 scaled",
        "f32",
        "q4_1",
        "e4m3",
        "f16",
        "e5m2fnuz",
    ]
    ragged, batch, heads, size = (
        seed % 2 == 1,
        rng.randint(1, 4),
        rng.choice([1, 3]),
        rng.choice([1, 5, 16]),
    )
    counts = (
        [rng.choice([0, 1, 30]) for _ in range(batch)] if ragged else [rng.choice([1, 19])] * batch
    )
    index = rng.choice([torch.int32, torch.int64])
    lengths = torch.randint(0, 20, (batch,), dtype=index)
    entries = 50 // size + 1
    table = torch.randperm(batch * entries, dtype=index).view(batch, entries)
    owners = torch.arange(batch).repeat_interleave(torch.tensor(counts))
    positions = torch.cat(
        [n + torch.arange(count) for n, count in zip(lengths, counts, strict=True)]
    )
    places = table[owners, positions // size], positions % size
    given, expected = {}, {}
    for side, form in zip("kv", (forms[seed % len(forms)], rng.choice(forms)), strict=True):
        d = rng.choice([32, 96, 128] if form in formats.BLOCKS else [64, 40, 22])
        x = torch.randn(sum(counts), heads, d).to(DTYPES[rng.choice(["f32", "f16", "bf16"])])
        given[side] = x if ragged else x.view(batch, -1, heads, d).transpose(1, 2)
        if rng.random() < 0.2:
            given[side] = given[side].mT.contiguous().mT
        x = x.float()
        if side == "k" and rng.random() < 0.6:
            angles = torch.randn(50, rng.choice([d // 2, d // 2, 8, 3]))
            rotary = angles.cos().half(), angles.sin().half(), rng.random() < 0.5
            given |= dict(
                zip(("rotary_cos", "rotary_sin", "rotary_interleaved"), rotary, strict=True)
            )
            x = turned(x, positions, *rotary)
        if rng.random() < 0.3:
            given[f"{side}_scale"] = scale = rng.choice([0.01, torch.rand(batch, heads) + 0.5])
            x = x / torch.as_tensor(scale).expand(batch, heads)[owners, :, None]
        rows, scales = expected_rows(x, form, rng.choice([torch.float32, torch.bfloat16]))
        given[f"{side}_format"] = form if form in formats.BLOCKS else None
        for name, new in ((f"{side}_pages", rows), (f"{side}_token_scales", scales)):
            if new is not None:
                given[name] = pool((batch * entries, size, *new.shape[1:]), new.dtype)
                expected[name] = given[name].clone().view(torch.uint8)
                expected[name][places] = new.view(torch.uint8)
    offsets = torch.tensor([0, *itertools.accumulate(counts)], dtype=index) if ragged else None
    before = lengths.clone()
    jitattn.append(page_table=table, kv_lengths=lengths, cu_seqlens=offsets, **given)
    assert torch.equal(lengths, before)
    for name, bytes_ in expected.items():
        assert torch.equal(given[name].view(torch.uint8), bytes_), name
