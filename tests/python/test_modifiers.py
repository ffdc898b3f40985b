"""Writing modifiers: their errors, their tracing and what they share."""

import math

import numpy as np
import pytest
import torch
from reference import assert_accurate, random_qkv
from torch.nn.attention import flex_attention

import jitattn
from jitattn import InvalidArgument, Table, expr

QKV = random_qkv(2, 2, 70, 70, 8)
DOC = torch.arange(140).view(2, 70) // 25


def key(**options):
    return jitattn.explain(*QKV, **options)["key"]


def compiles(**options):
    before = jitattn.stats()["compiles"]
    jitattn.attention(*QKV, **options)
    return jitattn.stats()["compiles"] - before


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("kv <= ", 7, "expected a value, not the end"),
        ("(kv <= q", 9, "expected '\\)'"),
        ("kv = q", 1, "compare with =="),
        ("kv + 1 = q", 8, "compare with =="),
        ("kv <= qq", 7, "unknown name 'qq'; pass it in tables, or use b, doc, h"),
        ("0 < q - kv < 9", 12, "do not chain"),
        ("q ** 2 > kv", 3, "write pow"),
        ("score > 0", 1, "a mask cannot see the score"),
        ("doc[q] > 0", 1, "doc takes 2 indices, not 1"),
        ("doc[b, q * 0.5] > 0", 8, "a float is used as an integer"),
        ("doc + 1 > 0", 5, "a table is used as a number"),
        ("q[0] > 0", 1, "'q' is a number, not a table"),
        ("q > 1 && 0.5", 7, "a float is used as a condition"),
        ("q * 0.5", 1, "a float is used as a condition"),
        ("q > erfinv(1)", 5, "unknown function 'erfinv'; use abs"),
        ("q > max(1)", 5, "max takes 2 arguments, not 1"),
        ("q > 99999999999999999999", 5, "not a 64-bit integer"),
        ("q > 1.2.3", 5, "not a number"),
        ("q ≤ kv", 3, "not this character"),
        ("(" * 66 + "q" + ")" * 66, 66, "nests more than 64 deep"),
        ("!" * 5000 + "q", 66, "nests more than 64 deep"),
        ("q" + "+kv" * 2000, 1535, "more than 512 operations"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_points_at_its_column(text, column, words):
    with pytest.raises(InvalidArgument, match=f"mask_mod, column {column}: .*{words}") as caught:
        jitattn.attention(*QKV, mask_mod=text, tables={"doc": DOC})
    assert str(caught.value).split("\n")[-1] == " " * (2 + min(column - 1, 60)) + "^"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"score_mod": "a = 1;\n  a + z"}, "score_mod, line 2, column 7: unknown name"),
        ({"score_mod": "kv <= q"}, "pass it as mask_mod"),
        ({"score_mod": "score" + " " * 8192}, "8197 characters; the limit is 8192"),
        ({"score_mod": 3}, "use an expression, a function or DeviceCode"),
        ({"mask_mod": "q > 1\0"}, "use an expression"),
        ({"mask_mod": "q > 1", "tables": [DOC]}, "tables must map names"),
        ({"mask_mod": "q > 1", "tables": {"q": 1}}, "a table is named q"),
        ({"mask_mod": "t[q]", "tables": {"t": np.ones(3, np.uint8)}}, "table t has an unsupported"),
        ({"mask_mod": "t[q]", "tables": {"t": DOC[0, :0]}}, "table t has a dim of 0"),
        ({"mask_mod": "t[q]", "tables": {"t": "x"}}, "table t is of type str"),
        ({"mask_mod": "t[q]", "tables": {"t": torch.ones([1] * 5)}}, "5 dims; the limit is 4"),
        (
            {"mask_mod": "t[0, q]", "tables": {"t": DOC}, "block_map": DOC.int()},
            r"use \[1, 1, 3, 4\]",
        ),
        (
            {
                "score_mod": "+".join(f"t{i}[q]" for i in range(9)),
                "tables": {f"t{i}": [1] for i in range(9)},
            },
            "9 tables and 0 numbers; the limits are 8 and 16",
        ),
        ({"mask_mod": lambda b, h, q, kv: q > 1 and kv > 1}, r"use jitattn.expr.where"),
        ({"score_mod": lambda s, b, h, q, kv: s if q > kv else 0}, r"use jitattn.expr.where"),
        ({"score_mod": lambda s, b, h, q, kv: math.tanh(s)}, "jitattn.expr's functions"),
        ({"mask_mod": lambda b, h, q, kv: DOC.numpy()[b, q]}, r"jitattn.Table\(array\)"),
        ({"score_mod": lambda s, b, h, q, kv: s + DOC}, "uses a Tensor as one value"),
        ({"score_mod": lambda s, b, h, q, kv: torch.erfinv(s)}, "cannot use erfinv"),
        ({"score_mod": lambda s, b, h, q, kv: None}, "returned None"),
        ({"mask_mod": lambda s, b, h, q, kv: q > kv}, r"must take \(b, h, q, kv\)"),
    ],
)
def test_bad_modifiers_are_refused(options, words):
    with pytest.raises(InvalidArgument, match=words):
        jitattn.attention(*QKV, **options)


def test_a_table_may_not_overlap_the_output():
    out = torch.zeros(2, 2, 70, 8)
    with pytest.raises(InvalidArgument, match="out overlaps t;"):
        jitattn.attention(*QKV, score_mod="t[q]", tables={"t": out.view(-1)}, out=out)


def test_spellings_share_a_key_and_a_kernel():
    doc, width = Table(DOC), Table(9)
    spellings = [
        {"mask_mod": "doc[b, q] == doc[b, kv] && q / 2 - kv < w", "tables": {"doc": DOC, "w": 9}},
        {
            "mask_mod": "x=q/(1+1);!(n<=x-kv)and id[b][kv]==id[b][q]",
            "tables": {"n": 4, "id": DOC, "spare": 1.5},
        },
        {"mask_mod": lambda b, h, q, kv: (width > q // 2 - kv) & (doc[b, kv] == doc[b, q])},
    ]
    assert [compiles(**each) for each in spellings] == [1, 0, 0]
    assert len({key(**each) for each in spellings}) == 1
    assert key(mask_mod="kv <= q") != key(mask_mod="kv < q") != key()
    assert key(mask_mod="q >= 0", score_mod="score * 1") == key()


def test_the_key_of_stored_tunings_stays_the_same():
    options = {
        "score_mod": "tanh(score) + t[b, q % w] / 2.0",
        "mask_mod": "floor_div(q - kv, 8) < w",
    }
    assert key(**options, tables={"t": DOC, "w": 3}).endswith(
        "modifiers=0a6ad992ec87d31828b72fd00aa79e45"
    )


def test_changing_tables_and_numbers_compiles_nothing():
    options = {"mask_mod": "doc[q] == doc[kv] && q - kv < w", "score_mod": "score * gain"}
    assert compiles(**options, tables={"doc": DOC[0], "w": 5, "gain": 2.0}) == 1
    before = jitattn.stats()["compiles"]
    doc = torch.arange(200).flip(0)[::2] // 60
    out = jitattn.attention(*QKV, **options, tables={"doc": doc, "w": 2**31 - 1, "gain": 0.5})
    assert jitattn.stats()["compiles"] == before
    assert_accurate(out, *QKV, mask=doc[:70, None] == doc[:70], scale=0.5 / math.sqrt(8))


def test_flex_attention_and_numpy_functions_trace_as_they_are():
    mask = flex_attention.or_masks(
        flex_attention.and_masks(
            lambda b, h, q, kv: q >= kv, lambda b, h, q, kv: DOC[b, q] == DOC[b, kv]
        ),
        lambda b, h, q, kv: kv == 0,
    )
    out = jitattn.attention(
        *QKV,
        mask_mod=mask,
        score_mod=lambda s, b, h, q, kv: np.where(
            kv > q + expr.q_offset - 3, np.float32(2) * np.tanh(s), s
        ),
    )
    assert_accurate(
        out,
        *QKV,
        mask_mod=mask,
        score_mod=lambda s, b, h, q, kv: torch.where(kv > q - 3, 2 * s.tanh(), s),
    )


def test_our_own_modifiers_keep_pythons_operators_and_the_kernels_types():
    narrow, wide = DOC.int(), DOC.double()

    def modifier(score, b, h, q, kv):
        alias = score
        alias += 1
        return score + ((q > 1) + (kv > 1)) + narrow[b, q] * narrow[b, kv] + wide[b, q]

    text = "score + ((q > 1) + (kv > 1)) + n[b, q] * n[b, kv] + w[b, q]"
    assert key(score_mod=modifier) == key(score_mod=text, tables={"n": narrow, "w": wide})


def test_a_deep_and_shared_trace_stays_short():
    def doubled(score, b, h, q, kv):
        for _ in range(100):
            score = (score + score) * 0.5
        return score

    assert_accurate(jitattn.attention(*QKV, score_mod=doubled), *QKV)


def test_no_keys_and_no_queries():
    q, k, v = QKV
    options = {"mask_mod": "doc[q] == doc[kv]", "tables": {"doc": DOC[0, :0]}}
    assert not jitattn.attention(q, k[:, :, :0], v[:, :, :0], **options).any()
    assert jitattn.attention(q[:, :, :0], k, v, **options).shape == (2, 2, 0, 8)
    assert jitattn.block_map(*QKV, mask_mod="kv <= q") is None


def test_a_given_block_map_is_the_one_used():
    options = {"mask_mod": "doc[b, q] == doc[b, kv]", "tables": {"doc": DOC}}
    blocks = jitattn.block_map(*QKV, **options)
    # After a row's header, bit 0 of a square: it shows a score. Bit 1: it hides one.
    assert blocks[0, 0, :, 3].tolist() == [0b10_11_11, 0b11_11_11, 0b01_11_10]
    assert not jitattn.attention(*QKV, block_map=blocks * 0, **options).any()


def test_the_roofline_counts_what_is_visible():
    inputs = random_qkv(1, 2, 2048, 2048, 8)
    dense = jitattn.explain(*inputs)
    for options in [
        {"mask_mod": "q / n == kv / n", "tables": {"n": 256}},
        {"mask_mod": "doc[q] == doc[kv]", "tables": {"doc": np.arange(2048) // 256}},
    ]:
        report = jitattn.explain(*inputs, **options)
        for figure in ("flops", "roofline_seconds"):
            assert report[figure] == pytest.approx(dense[figure] / 8, rel=0.1)


@pytest.mark.parametrize(
    "score", ["score", "log(t[q] - 1)", "floor(score * 1e6) * 1e3 - floor(score * 1e3) * 1e6"]
)
def test_tuning_survives_any_modifier(score):
    options = {"score_mod": score, "mask_mod": "t[q] <= t[kv]", "tables": {"t": DOC[0]}}
    assert jitattn.tune(*QKV, **options)["source"] == "measured"
