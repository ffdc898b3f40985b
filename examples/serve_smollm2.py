"""Serves SmolLM2 with continuous batching over a paged, quantised KV cache.

    python serve_smollm2.py [--cache q8_0|q4_0|f32] [--model NAME] PROMPT...

Transformers supplies the weights and the layers around attention.
"""

import argparse
import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import jitattn

PAGES, PAGE_SIZE = 512, 16
MOST_RUNNING, CHUNK = 4, 64


@dataclass
class Request:
    tokens: list[int]  # The prompt, and then the reply so far.
    end: int
    cached: int = 0
    pages: list[int] = field(default_factory=list)


class Server:
    def __init__(self, model: Any, cache: str) -> None:
        self.model, config = model, model.config
        plain = cache == "f32"
        self.formats: dict[str, Any] = {} if plain else {"k_format": cache, "v_format": cache}
        width = config.head_dim if plain else jitattn.row_bytes(cache, config.head_dim)
        shape = config.num_hidden_layers, 2, PAGES, PAGE_SIZE, config.num_key_value_heads, width
        self.pools = torch.empty(shape, dtype=torch.float32 if plain else torch.uint8)
        self.free = list(range(PAGES))

    def step(self, batch: list[Request], counts: list[int]) -> Tensor:
        """Runs the next `counts` tokens of each request, and returns the logits of its last."""
        spans = [range(r.cached, r.cached + n) for r, n in zip(batch, counts, strict=True)]
        tokens = [r.tokens[i] for r, span in zip(batch, spans, strict=True) for i in span]
        offsets = torch.tensor([0, *itertools.accumulate(counts)])
        cached = torch.tensor([r.cached for r in batch])
        table = torch.nn.utils.rnn.pad_sequence([torch.tensor(r.pages) for r in batch], True, -1)

        body = self.model.model
        x = body.embed_tokens(torch.tensor(tokens))
        cos, sin = body.rotary_emb(x, torch.tensor([[i for span in spans for i in span]]))
        for layer, (k_pages, v_pages) in zip(body.layers, self.pools, strict=True):
            own, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (
                project(normed).view(len(x), -1, own.head_dim)
                for project in (own.q_proj, own.k_proj, own.v_proj)
            )
            q, k = apply_rotary_pos_emb(q, k, cos[0], sin[0])
            jitattn.append(k, v, k_pages, v_pages, table, cached, offsets, **self.formats)
            # Prompts' chunks and decode steps share this call.
            out = jitattn.attention_paged(
                *(q, k_pages, v_pages, table, cached + offsets.diff(), offsets),
                causal=True,
                follow_torch=True,
                **self.formats,
            )
            x = x + own.o_proj(out.flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.model.lm_head(body.norm(x[offsets[1:] - 1]))

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def serve(self, prompts: list[list[int]], new_tokens: int) -> list[list[int]]:
        requests = [Request(list(prompt), len(prompt) + new_tokens) for prompt in prompts]
        waiting, running = deque(requests), list[Request]()
        while waiting or running:
            # A request joins as soon as there is room for all that it may need.
            while waiting and len(running) < MOST_RUNNING:
                if (needed := -(-waiting[0].end // PAGE_SIZE)) > len(self.free):
                    break
                running.append(waiting.popleft())
                running[-1].pages = [self.free.pop() for _ in range(needed)]
            if not running:
                raise ValueError(f"a request needs more than the cache's {PAGES} pages")
            counts = [min(len(r.tokens) - r.cached, CHUNK) for r in running]
            logits = self.step(running, counts)
            for request, count, row in list(zip(running, counts, logits, strict=True)):
                request.cached += count
                if request.cached < len(request.tokens):
                    continue
                request.tokens.append(token := int(row.argmax()))
                if token == self.model.config.eos_token_id or len(request.tokens) == request.end:
                    running.remove(request)
                    self.free += request.pages
        return [r.tokens[len(prompt) :] for r, prompt in zip(requests, prompts, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("prompts", nargs="+", metavar="PROMPT")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cache", default="q8_0", help="a block format, or f32")
    parser.add_argument("--new-tokens", type=int, default=40)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    chats = [[{"role": "user", "content": prompt}] for prompt in options.prompts]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    replies = Server(model, options.cache).serve(prompts, options.new_tokens)
    for prompt, reply in zip(options.prompts, replies, strict=True):
        print(f"> {prompt}\n{tokenizer.decode(reply, skip_special_tokens=True)}\n")


if __name__ == "__main__":
    main()
