"""What the host refuses of quantised caches, lists of keys, q_offset and appends."""

import re

import numpy as np
import pytest

import jitattn

Q = np.ones((2, 2, 1, 64), np.float32)
K = np.ones((2, 1, 9, 64), np.float32)
BLOCKS = np.zeros((2, 1, 9, 68), np.uint8)
SCALES = np.ones((2, 1, 9), np.float32)


def attend(k=K, v=K, q=Q, **options):
    return jitattn.attention(q, k, v, **options)


def backward(k=K, **options):
    return jitattn.attention_backward(Q, Q, k, K, Q, Q[..., 0], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attend(BLOCKS), "uint8 with a format"),
        (lambda: attend(k_format="q8_0"), "k_format is q8_0, so k must be uint8"),
        (lambda: attend(BLOCKS, k_format="q3"), "k_format is 'q3'; use 'none', 'q8_0'"),
        (lambda: attend(BLOCKS, k_format="q4_0"), "k has rows of 68 bytes, but q4_0 takes 36 for"),
        (lambda: attend(v=BLOCKS, v_format="q4_0"), "v has rows of 68 bytes, but q4_0 takes 18"),
        (lambda: attend(BLOCKS, q=Q[..., :40], k_format="q8_0"), "q8_0 needs a multiple of 32"),
        (lambda: attend(BLOCKS.repeat(2, 3)[..., ::2], k_format="q8_0"), "must be adjacent"),
        (
            lambda: attend(np.pad(BLOCKS, 1)[1:-1, 1:-1, 1:-1, 1:-1], k_format="q8_0"),
            "even address",
        ),
        (lambda: attend(BLOCKS, k_format="q8_0", k_token_scales=SCALES), "scales of its own"),
        (lambda: attend(v=K.astype(np.int8)), "v is i8, which needs v_token_scales"),
        (lambda: attend(k_token_scales=SCALES[..., :8]), "has shape [2, 1, 8]; use [2, 1, 9]"),
        (lambda: attend(k_token_scales=SCALES[..., None]), "has shape [2, 1, 9, 1]; use [2, 1, 9]"),
        (lambda: attend(key_indices=[[[[0, 9]]]]), "key_indices[0, 0, 0, 1] is 9, and sequence 0"),
        (lambda: attend(key_indices=[[[[-2]]]]), "use -1 for no key"),
        (lambda: attend(key_indices=[[[[5]]]], kv_lengths=[9, 5]), "sequence 1 has 5 keys"),
        (lambda: attend(key_indices=np.zeros((2, 2, 1, 3), int)), "use [2, 1, 1, 3]"),
        (lambda: attend(key_indices=SCALES[..., None]), "key_indices is f32; use i32 or i64"),
        (lambda: attend(q_offset=1, causal="top_left"), "both place the diagonal"),
        (lambda: attend(q_offset=1.5), "q_offset is 1.5; use an integer"),
        (lambda: attend(q_offset=[0, 1, 2]), "q_offset has shape [3]; use [2]"),
        (lambda: attend(q_offset=[0, 2**40]), f"q_offset is {2**40} for sequence 1"),
        (lambda: attend(shared_prefix=4), "shared_prefix goes with page_table"),
        (lambda: backward(BLOCKS, k_format="q8_0"), "a quantised format has no gradient"),
        (lambda: backward(key_indices=[[[[0]]]]), "the backward pass takes no key_indices"),
        (lambda: jitattn.row_bytes("q8_0", 40), "q8_0 needs a multiple of 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_cause(call, message):
    with pytest.raises(jitattn.InvalidArgument, match=re.escape(message)):
        call()


ANGLES = np.ones((7, 16), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kv_lengths": [0, 6]}, "kv_lengths[1] is 6, with 3 to append; a sequence holds 0 to 8"),
        ({"kv_lengths": [0, -1]}, "kv_lengths[1] is -1"),
        ({"page_table": [[0, 1], [2, -1]]}, "page_table[1, 1] is -1, and there are 4 pages"),
        ({"page_table": [[4, 1], [2, 3]]}, "page_table[0, 0] is 4"),
        ({"k_format": "q4_0"}, "k_format is q4_0, so k_pages must be uint8"),
        (
            {"v_format": "q4_0"},
            "v_pages has rows of 68 bytes, but q4_0 takes 36 for a head dim of 64",
        ),
        ({"v": None}, "give both of v and v_pages"),
        ({"k": K[:, :, :2]}, "v has shape [2, 1, 3, 64]; use [2, 1, 2, 64]"),
        ({"cu_seqlens": [0, 2, 3]}, "use 3 dims"),
        ({"k_token_scales": SCALES}, "k_token_scales has shape [2, 1, 9]; use [4, 4, 1]"),
        ({"k_scale": 0}, "k_scale is 0"),
        ({"rotary_cos": ANGLES}, "give both of rotary_cos and rotary_sin"),
        ({"rotary_cos": ANGLES, "rotary_sin": ANGLES}, "at 7, but rotary_cos has 7 positions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_append_that_is_refused_writes_nothing(change, message):
    pools = {
        "k_pages": np.zeros((4, 4, 1, 64), np.float16),
        "v_pages": np.zeros((4, 4, 1, 68), np.uint8),
    }
    new = {"k": K[:, :, :3], "v": K[:, :, :3], "v_format": "q8_0"}
    where = {"page_table": [[0, 1], [2, 3]], "kv_lengths": [0, 5]}
    with pytest.raises(jitattn.InvalidArgument, match=re.escape(message)):
        jitattn.append(**pools | new | where | change)
    assert not any(pool.any() for pool in pools.values())


def test_a_prefix_is_found_without_a_hint_if_it_is_worth_a_launch():
    pages = np.ones((80, 16, 4, 128), np.float32)

    def prefix_of(table):
        lengths = [16 * table.shape[1]] * len(table)
        q = np.ones((len(table), 4, 1, 128), np.float32)
        report = jitattn.explain(q, pages, pages, page_table=table, kv_lengths=lengths)
        return re.findall(r"shared_prefix=(\d+)", report["problem"]), len(report.get("parts", []))

    table = np.tile(np.arange(20), (4, 1))
    table[2, 17] = 70
    assert prefix_of(table) == (["272"], 2)
    assert prefix_of(table[:2, :10]) == ([], 0)
    assert prefix_of(np.arange(80).reshape(4, 20)) == ([], 0)
