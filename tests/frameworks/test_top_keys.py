"""Transformers' models with top-k sparse attention, against eager attention."""

import pytest
import torch
import transformers
from models import IDS, KEPT, generated, twins
from test_model_gradients import MODELS
from transformers import masking_utils

from jitattn._transformers import top_keys

SIZES = MODELS["deepseek_v32"][0]
OURS = transformers.AttentionInterface()["jitattn"]
CONFIG = transformers.LlamaConfig(attn_implementation="jitattn")


@pytest.mark.parametrize("kind", ["deepseek_v32", "glm_moe_dsa"])
def test_generation_lists_the_keys_and_builds_no_mask(kind, calls, monkeypatch):
    ours, eager = twins(kind, SIZES)
    right = generated(eager)
    monkeypatch.delattr(masking_utils, "build_selection_mask")
    monkeypatch.delattr(top_keys, "_visible")
    torch.testing.assert_close(generated(ours), right, atol=1e-4, rtol=0)
    assert len(calls) == 12
    assert all("key_indices" in call and not {"mask", "bias"} & set(call) for call in calls)


def test_a_compiled_model_lists_the_keys(calls):
    torch.compiler.reset()
    ours, eager = twins("deepseek_v32", SIZES | {"num_hidden_layers": 1})
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="eager")
    with torch.no_grad():
        logits = [x(IDS, attention_mask=KEPT, use_cache=False).logits[KEPT] for x in (ours, eager)]
    torch.testing.assert_close(*logits)
    assert ["key_indices" in call for call in calls] == [True]


@pytest.mark.parametrize(
    ("queries", "count", "how", "option"),
    [
        (3, 6, "as built", "key_indices"),
        (3, 6, "for each head", "key_indices"),
        (3, 6, "with no mask", "key_indices"),
        (3, 6, "edited", "bias"),
        (3, 6, "trained", "mask"),
        (40, 2, "as built", "key_indices"),
        (40, 60, "as built", "mask"),
    ],
)
def test_lists_mean_what_their_mask_does(queries, count, how, option, calls):
    """They hold repeats, and keys that are out of range on both sides."""
    torch.manual_seed(0)
    q = torch.randn(2, 2, queries, 8, requires_grad=how == "trained")
    k, v = torch.randn(2, 2, 2, 64, 8)
    heads = [2] * (how == "for each head")
    indices = torch.randint(-3, 67, (2, *heads, queries, count))
    indices[..., 0] = 5
    indices[..., ::2, 1] = 5
    masks = [
        masking_utils.build_attention_mask_from_topk(config, indices, q, 64)
        for config in (CONFIG, transformers.LlamaConfig(attn_implementation="eager"))
    ]
    if how == "edited":
        for mask in masks:
            mask[..., 7] = 1.0
    found = OURS(None, q, k, v, None if how == "with no mask" else masks[0], indices=indices)[0]
    right = torch.softmax(q @ k.mT / 8**0.5 + masks[1], -1) @ v
    torch.testing.assert_close(found.transpose(1, 2), right)
    assert option in calls[0]
