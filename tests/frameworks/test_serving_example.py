"""The example server, on a small model of SmolLM2's kind. tests/outside has the real one."""

import runpy
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

EXAMPLE = Path(__file__).parents[2] / "examples/serve_smollm2.py"


def test_it_gives_the_tokens_of_generate():
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 3, "num_key_value_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **heads, initializer_range=0.2)).eval()
    prompts = [torch.randint(3, 50, (length,)).tolist() for length in (5, 150, 1, 70, 33, 17)]
    expected = [
        model.generate(torch.tensor([each]), max_new_tokens=9, do_sample=False)[
            0, len(each) :
        ].tolist()
        for each in prompts
    ]
    server = runpy.run_path(str(EXAMPLE))["Server"]
    assert server(model, "f32").serve(prompts, 9) == expected
    quantised = server(model, "q8_0").serve(prompts, 9)
    assert sum(a == b for a, b in zip(quantised, expected, strict=True)) >= 4
