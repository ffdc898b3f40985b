"""Masks that hide blocks or end sequences early, and masks that nearly do."""

import ml_dtypes
import numpy as np
import pytest

from onnx_provider.nodes import BF16, Node, assert_close, our_session, run
from onnx_provider.random_nodes import Draw

QUERIES, KEYS = 40, 300
QUERY, KEY = np.ogrid[:QUERIES, :KEYS]


def each(first, second):
    return np.array([first, second]).reshape(2, 1, 1, 1)


CAUSAL = KEY <= QUERY + KEYS - QUERIES
SEEN = {
    "everything": KEY >= 0,
    "nothing": KEY < 0,
    "causal": CAUSAL,
    "a static cache": KEY <= QUERY + 7,
    "right padding": each(KEYS, 20) > KEY,
    "an empty sequence": each(0, 20) > KEY,
    "causal with right padding": CAUSAL & (each(KEYS, 270) > KEY),
    "causal with left padding": CAUSAL & (each(3, 280) <= KEY),
    "two diagonals": QUERY + each(-5, 100) >= KEY,
    "a window": abs(KEY - QUERY - 50) < 9,
    "a hole": CAUSAL & ((QUERY != 30) | (KEY != 200)),
    "a short row": CAUSAL & ((QUERY != 30) | (KEY < 200)),
    "a stray key": (KEY <= QUERY) | ((QUERY == 2) & (KEY == KEYS - 1)),
}


@pytest.mark.parametrize(
    ("dtype", "hidden", "attributes"),
    [
        ("f4", False, {}),
        ("f4", False, {"left_window_size": 9}),
        ("f4", -np.inf, {}),
        ("f4", "lowest", {}),
        ("f4", "lowest", {"is_causal": 1}),
        ("f4", "lowest", {"left_window_size": 9}),
        ("f4", -3.0, {}),
        ("f2", -np.inf, {}),
        (BF16, "lowest", {}),
    ],
)
@pytest.mark.parametrize("queries", [QUERIES, 3])
def test_the_result_is_that_of_the_whole_mask(dtype, hidden, attributes, queries):
    floats = Draw(0, dtype).floats
    inputs = {"q": floats(2, 2, queries, 16), "k": floats(2, 1, KEYS, 16)}
    inputs["v"] = floats(2, 1, KEYS, 16)
    value = ml_dtypes.finfo(dtype).min if hidden == "lowest" else hidden
    for name, seen in SEEN.items():
        mask = seen if hidden is False else np.where(seen, 0, value).astype(dtype)
        mask = mask[..., :queries, :]
        node = Node("Attention", inputs | {"mask": mask}, attributes)
        whole = np.broadcast_to(mask, (2, 1, queries, KEYS))
        print(name)
        assert_close(node.ours(), node.changed(mask=whole).by_reference())


@pytest.mark.parametrize(("opset", "seen"), [(23, 4), (24, 1)])
def test_a_last_dim_of_one_broadcasts_until_short_masks_are_padded(opset, seen):
    inputs = {name: Draw(0, "f4").floats(1, 1, 4, 8) for name in "qkv"}
    node = Node("Attention", inputs | {"mask": np.ones((4, 1), bool)})
    model = node.model()
    model.opset_import[0].version = opset
    whole = node.changed(mask=np.broadcast_to(np.arange(4) < seen, (4, 4)))
    assert_close(run(our_session(model), node.inputs), whole.by_reference())
