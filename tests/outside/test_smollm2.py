"""The example server on the pretrained model, which this downloads."""

import runpy
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

EXAMPLE = Path(__file__).parents[2] / "examples/serve_smollm2.py"
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Count from one to ten.",
    "Name a fruit.",
    "Sum up this story. " + "A fox ran over the hill, and a dog ran after it. " * 6,
    "What is two plus two?",
]


def test_it_gives_the_tokens_of_generate():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    expected = [
        model.generate(torch.tensor([each]), max_new_tokens=12, do_sample=False)[
            0, len(each) :
        ].tolist()
        for each in prompts
    ]
    server = runpy.run_path(str(EXAMPLE))["Server"]
    assert server(model, "f32").serve(prompts, 12) == expected
    assert "Paris" in tokenizer.decode(server(model, "q8_0").serve(prompts, 12)[0])
