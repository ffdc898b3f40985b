"""Transformers' batches of unequal sequences: packed training, and generate_batch."""

import argparse
from functools import partial
from typing import Any

import torch
import transformers
from transformers.masking_utils import create_causal_mask

import jitattn.torch
import jitattn.transformers
from benchmarks.models import DECODERS, load
from benchmarks.timing import interleave, ratio

PROMPT_LENGTHS = (2048, 1024)
NEW_TOKENS = 16


def packed(documents: int, tokens: int = 4096) -> None:
    """One layer's attention, in both passes. Each call through Transformers also makes the mask."""
    cuts = torch.randperm(tokens - 1)[: documents - 1].sort().values + 1
    offsets = torch.tensor([0, *cuts, tokens], dtype=torch.int32)
    positions = torch.cat([torch.arange(length) for length in offsets.diff()])[None]
    inputs = [torch.randn(tokens, heads, 64, requires_grad=True) for heads in (8, 2, 2)]
    d_out = torch.randn(tokens, 8, 64)
    layer = torch.nn.Module()
    layer.num_key_value_groups = 4

    def through_transformers(config: Any) -> Any:
        mask = create_causal_mask(config, d_out.flatten(1)[None], None, None, positions)
        function = transformers.AttentionInterface()[config._attn_implementation]
        out = function(layer, *(x[None].transpose(1, 2) for x in inputs), mask)[0]
        return out[0], torch.autograd.grad(out, inputs, d_out[None])

    def ragged() -> Any:
        where = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
        out = jitattn.torch.attention(*inputs, causal=True, **where)
        return out, torch.autograd.grad(out, inputs, d_out)

    calls: dict[str, Any] = {
        name: partial(through_transformers, transformers.LlamaConfig(attn_implementation=name))
        for name in ("jitattn", "sdpa")
    }
    for call in calls.values():
        torch.testing.assert_close(call(), ragged(), atol=1e-4, rtol=0)
    ours, own = interleave({"jitattn": calls["jitattn"], "ragged": ragged}, 21).values()
    print(
        f"{tokens} tokens in {documents} documents: {ratio(ours, own):.2f}x the ragged time, "
        f"{ratio(*reversed(interleave(calls, 3).values())):.1f}x as fast as SDPA",
        flush=True,
    )


def generate_batch(name: str) -> None:
    model = load(transformers.AutoModelForCausalLM, name, "sdpa")
    prompts = [torch.randint(1000, (length,)).tolist() for length in PROMPT_LENGTHS]
    generation = transformers.GenerationConfig(
        max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1
    )
    batching = transformers.ContinuousBatchingConfig(
        page_size=256, num_blocks=24, max_batch_tokens=1024
    )
    tokens = {}

    def using(attention: str) -> None:
        model.config._attn_implementation = attention
        results = model.generate_batch(prompts, generation, batching).values()
        tokens[attention] = torch.tensor([result.generated_tokens for result in results])

    using("jitattn")
    sdpa, ours = interleave(
        {each: partial(using, each) for each in ("sdpa", "jitattn")}, 3
    ).values()
    torch.testing.assert_close(tokens["jitattn"], tokens["sdpa"])
    print(
        f"{name}, prompts of {PROMPT_LENGTHS}: the same {tokens['sdpa'].numel()} tokens, "
        f"{ratio(sdpa, ours):.2f}x as fast as SDPA"
    )


def main(_: argparse.Namespace) -> None:
    jitattn.transformers.register()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    for documents in (8, 64):
        packed(documents)
    generate_batch(DECODERS[0])
