"""Small random models, against their own eager attention."""

import os
import subprocess
import sys

import pytest
import torch
import transformers
from models import DECODERS, GROUPED, IDS, KEPT, SIZES, generated, twins

import jitattn


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", DECODERS)
def test_padded_generation_builds_no_square_mask(kind, cache, squares):
    results = [
        generated(model, cache_implementation=cache) for model in twins(kind, DECODERS[kind])
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    assert squares == []


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_prompt_in_chunks(kind):
    ours, eager = twins(kind, DECODERS[kind])
    for cache in ("dynamic", "static"):
        found = generated(ours, cache_implementation=cache, prefill_chunk_size=5)
        torch.testing.assert_close(found, generated(eager), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_training_follows_the_same_loss(kind):
    def losses(model):
        optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
        for _ in range(4):
            kept = KEPT.flip(1)
            loss = model(IDS, attention_mask=kept, labels=IDS.where(kept, -100)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours, eager = (list(losses(model)) for model in twins(kind, DECODERS[kind]))
    assert ours == pytest.approx(eager, abs=1e-4)
    assert ours[-1] < ours[0] - 0.3


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("bert", SIZES),
        ("modernbert", SIZES | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2}),
    ],
)
def test_padded_encoders(kind, sizes, squares):
    kept = KEPT.flip(1)
    models = twins(kind, sizes, transformers.AutoModel)
    torch.testing.assert_close(*(model(IDS, attention_mask=kept)[0][kept] for model in models))
    assert squares == []


def test_a_vision_model_and_one_with_cross_attention_and_a_position_bias():
    pixels = torch.randn(2, 3, 32, 32)
    models = twins("vit", SIZES | {"image_size": 32, "patch_size": 8}, transformers.AutoModel)
    torch.testing.assert_close(*(model(pixels)[0] for model in models))
    sizes = {
        "vocab_size": 50,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 4,
    }
    models = twins("t5", sizes | {"decoder_start_token_id": 0}, transformers.AutoModelForSeq2SeqLM)
    torch.testing.assert_close(*map(generated, models), atol=1e-4, rtol=0)


def test_packing_a_users_mask_and_models_that_compute_with_theirs(squares):
    packed = {"position_ids": (torch.arange(12) % 7)[None], "use_cache": False}
    own = {"attention_mask": torch.randn(3, 1, 12, 12)}
    for inputs in (packed, own):
        torch.testing.assert_close(
            *(model(IDS, **inputs).logits for model in twins("llama", GROUPED))
        )
    sizes = {"vocab_size": 50, "hidden_size": 32, "n_layer": 1, "n_head": 4}
    torch.testing.assert_close(
        *(model(IDS, attention_mask=KEPT).logits[KEPT] for model in twins("bloom", sizes))
    )
    assert squares == [12]


@pytest.mark.parametrize("cache", ["static", None])
def test_a_compiled_model(cache):
    ours, eager = twins("gemma2", DECODERS["gemma2"])
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="eager")
    if cache:
        results = [generated(model, cache_implementation=cache) for model in (ours, eager)]
    else:
        results = [model(IDS, attention_mask=KEPT).logits[KEPT] for model in (ours, eager)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


def test_attention_weights_are_refused():
    with pytest.raises(jitattn.InvalidArgument, match="keeps no weights"):
        twins("llama", GROUPED)[0](IDS, output_attentions=True)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942"])
def test_a_model_runs_on_each_simulated_gpu(target):
    subprocess.run(
        [sys.executable, __file__], env=os.environ | {"JITATTN_SIMULATE": target}, check=True
    )


if __name__ == "__main__":
    half = [model.half() for model in twins("llama", GROUPED | {"head_dim": 32})]
    logits = [model(IDS, attention_mask=KEPT).logits[KEPT] for model in half]
    torch.testing.assert_close(*logits, atol=0.03, rtol=0)
    assert torch.equal(*(generated(model)[0] for model in half))
    x = torch.ones(1, 1, 1, 1)
    assert jitattn.explain(x, x, x, follow_torch=True)["target"] == os.environ["JITATTN_SIMULATE"]
    assert jitattn.stats()["compiles"] >= 2
