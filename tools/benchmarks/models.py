"""Pretrained models from Hugging Face: results against eager attention, speed against SDPA."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import jitattn.transformers
from benchmarks.timing import interleave, ratio

DECODERS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
BERT, VIT = "google-bert/bert-base-uncased", "google/vit-base-patch16-224"
TEXTS = [
    "The history of mathematics begins with counting, and",
    "Paris is",
    "When the rain stopped, the children ran outside to see whether the river had",
]
TOLERANCE = 2e-3


def load(kind: Any, name: str, attention: str) -> Any:
    return kind.from_pretrained(name, attn_implementation=attention, dtype=torch.float32)


def padded(name: str, side: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


def generate(model: Any, count: int, **inputs: Any) -> Any:
    options = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
    return model.generate(**inputs, **options, do_sample=False)


def losses(model: Any, inputs: Any) -> list[float]:
    labels = inputs["input_ids"].where(inputs["attention_mask"].bool(), -100)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    found = []
    for _ in range(4):
        loss = model(**inputs, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def compare(kind: Any, name: str, inputs: Any) -> None:
    models = [load(kind, name, attention) for attention in ("jitattn", "eager")]
    kept = inputs["attention_mask"].bool() if "attention_mask" in inputs else ...
    with torch.no_grad():
        ours, eager = (model(**inputs).logits[kept] for model in models)
    torch.testing.assert_close(ours, eager, atol=TOLERANCE, rtol=0)
    print(f"{name}: logits within {(ours - eager).abs().max():.1e}", flush=True)
    if name in DECODERS:
        for cache in ("dynamic", "static"):
            tokens = [generate(model, 20, cache_implementation=cache, **inputs) for model in models]
            torch.testing.assert_close(*tokens)
        ours, eager = (torch.tensor(losses(model, padded(name, "right"))) for model in models)
        torch.testing.assert_close(ours, eager, atol=TOLERANCE, rtol=0)
        print(f"  the same 20 greedy tokens; 4 losses within {(ours - eager).abs().max():.1e}")


def speedup(model: Any, call: Callable[[], object], rounds: int) -> float:
    """One set of weights serves both, so neither has better pages."""

    def using(attention: str) -> None:
        model.config._attn_implementation = attention
        call()

    using("jitattn")
    sdpa, ours = interleave(
        {name: partial(using, name) for name in ("sdpa", "jitattn")}, rounds
    ).values()
    return ratio(sdpa, ours)


def decoder_steps(model: Any, length: int) -> tuple[Callable[[], object], Callable[[], object]]:
    """A prefill of that length, and one step of generation after it."""
    ids = torch.randint(1000, (1, length))
    prefill = partial(model, ids, logits_to_keep=1)
    cache = prefill().past_key_values

    def decode() -> None:
        model(ids[:, :1], cache=cache)
        cache.crop(-1)

    return prefill, decode


def longest(model: Any) -> int:
    return int(min(4096, model.config.max_position_embeddings - 24))


@torch.no_grad()  # type: ignore[untyped-decorator]
def race(name: str) -> None:
    model = load(transformers.AutoModelForCausalLM, name, "sdpa")
    for length in (16, longest(model)):
        prefill, decode = decoder_steps(model, length)
        ratios = speedup(model, prefill, 41 if length < 100 else 7), speedup(model, decode, 121)
        print("  {} tokens, over SDPA: prefill {:.2f}x, generation {:.2f}x".format(length, *ratios))


def main(_: argparse.Namespace) -> None:
    jitattn.transformers.register()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    compare(transformers.AutoModelForMaskedLM, BERT, padded(BERT, "right"))
    compare(
        transformers.AutoModelForImageClassification,
        VIT,
        {"pixel_values": torch.randn(2, 3, 224, 224)},
    )
    for name in DECODERS:
        compare(transformers.AutoModelForCausalLM, name, padded(name, "left"))
        race(name)
