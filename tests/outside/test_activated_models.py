"""Unedited models while jitattn is activated: eager and under Inductor, forward and backward."""

import subprocess
import sys

import pytest
import torch
import transformers
from diffusers.models.attention import BasicTransformerBlock
from reference.inductor import INDUCTOR
from torch import nn
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing import assert_close

from jitattn.torch import activate, routing

CLOSE = {"atol": 2e-5, "rtol": 1e-4}
IDS = torch.randint(3, 50, (2, 12), generator=torch.Generator().manual_seed(0))
KEPT = torch.arange(12) < torch.tensor([[12], [7]])
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}


@pytest.fixture(autouse=True)
def inductor():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch._inductor.config.patch(INDUCTOR):
        yield


def whisper():
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 32}
    sides = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.WhisperConfig(
        vocab_size=50, d_model=32, num_mel_bins=8, max_source_positions=20, **sides, **TOKENS
    )
    config.begin_suppress_tokens = None
    inputs = {"input_features": torch.randn(2, 8, 40), "decoder_input_ids": IDS}
    return transformers.WhisperForConditionalGeneration(config), inputs, 6


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(vocab_size=50, dropout_rate=0.0, **sizes, **TOKENS)
    inputs = {"input_ids": IDS, "attention_mask": KEPT.long(), "decoder_input_ids": IDS[:, :5]}
    return transformers.T5ForConditionalGeneration(config), inputs, 6


def diffusers_block():
    inputs = {
        "hidden_states": torch.randn(2, 20, 32),
        "encoder_hidden_states": torch.randn(2, 12, 16),
        "encoder_attention_mask": (~KEPT[:, None]) * -10000.0,
    }
    return BasicTransformerBlock(32, 4, 8, cross_attention_dim=16), inputs, 2


def encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 16, 0.0, batch_first=True), 2)
    return model, {"src": torch.randn(2, 12, 32), "mask": ~torch.ones(12, 12).bool().tril()}, 2


def transformer():
    inputs = {"src": torch.randn(12, 2, 32), "tgt": torch.randn(5, 2, 32)}
    inputs |= {"src_key_padding_mask": ~KEPT, "memory_key_padding_mask": ~KEPT}
    return nn.Transformer(32, 4, 1, 1, 16, 0.0), inputs, 3


def results(model, inputs):
    out = model(**inputs)
    out = getattr(out, "logits", out)
    if not out.requires_grad:
        return out
    weights = [x for x in model.parameters() if x.requires_grad]
    loss = (out * torch.linspace(-1, 1, out.numel()).view(out.shape)).mean()
    return out, *torch.autograd.grad(loss, weights, materialize_grads=True)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("build", [whisper, t5, diffusers_block, encoder, transformer])
def test_a_model_matches_and_runs_here(build, training):
    model, inputs, calls = build()
    model.train(training)
    with torch.set_grad_enabled(training):
        expected = results(model, inputs)
        routing(reset=True)
        with activate():
            assert_close(results(model, inputs), expected, **CLOSE)
    assert routing() == {"taken": calls, "left": {}}


@pytest.mark.parametrize("build", [whisper, t5])
def test_generation_gives_the_same_tokens(build):
    model, inputs, _ = build()
    del inputs["decoder_input_ids"]
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False}
    expected = model.eval().generate(**inputs, **options)
    routing(reset=True)
    with activate():
        assert_close(model.generate(**inputs, **options), expected)
    assert routing() == {"taken": 2 + 4 * 8, "left": {}}


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "google-t5/t5-small"])
@torch.no_grad()
def test_a_pretrained_model_matches_and_runs_here(name):
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    source = torch.randn(2, 80, 3000) if "whisper" in name else IDS
    expected = model(source, decoder_input_ids=IDS).last_hidden_state
    routing(reset=True)
    with activate():
        found = model(source, decoder_input_ids=IDS).last_hidden_state
    assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    assert routing() == {"taken": 3 * model.config.num_hidden_layers, "left": {}}


@pytest.mark.parametrize(
    ("build", "mode"),
    [
        (encoder, torch.enable_grad),
        (encoder, torch.no_grad),
        (diffusers_block, torch.inference_mode),
    ],
)
def test_a_model_under_inductor_follows_the_switch_whatever_is_cached(build, mode):
    model, inputs, calls = build()
    model.train(mode is torch.enable_grad)
    inputs |= {"is_causal": False} if build is encoder else {}
    compiled = torch.compile(model, fullgraph=True, dynamic=mode is torch.inference_mode)
    with mode():
        expected = results(model, inputs)
        for _ in range(2):  # The second time, both graphs come from the disk.
            torch.compiler.reset()
            routing(reset=True)
            with activate():
                assert_close(results(compiled, inputs), expected, **CLOSE)
            assert_close(results(compiled, inputs), expected, **CLOSE)
            assert routing() == {"taken": calls, "left": {}}


def test_a_call_that_is_left_in_compiled_code_counts_once():
    x = torch.randn(1, 2, 5, 8, dtype=torch.float64)
    function = torch.compile(lambda x: sdpa(x, x, x), fullgraph=True)
    routing(reset=True)
    with activate():
        found = [function(x) for _ in range(3)]
    assert_close(found[2], sdpa(x, x, x))
    assert routing() == {"taken": 0, "left": {"dtype torch.float64": 1}}


def test_dropout_under_inductor_has_one_pattern_in_both_passes():
    v = torch.eye(16)[None, None].requires_grad_()
    function = torch.compile(lambda v: sdpa(0 * v.detach(), v.detach(), v, dropout_p=0.5))
    with activate():
        earlier, weights = function(v), function(v)
    assert_close(torch.autograd.grad(weights, v, v)[0], weights.mT)
    assert not torch.equal(earlier, weights)


def test_hand_written_attention_that_inductor_fuses_still_matches():
    def attend(q, k, v):
        return torch.matmul(q, k.transpose(-2, -1)).div(8**0.5).softmax(dim=-1).matmul(v)

    qkv = [torch.randn(2, 4, 16, 8, requires_grad=True) for _ in range(3)]
    with activate():
        outs = torch.compile(attend)(*qkv), attend(*qkv)
    assert_close(*[(x, *torch.autograd.grad(x.square().sum(), qkv)) for x in outs], **CLOSE)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_varlen_under_inductor(mode):
    offsets = torch.tensor([0, 4, 18], dtype=torch.int32)
    x = torch.randn(4, 18, 8, requires_grad=True)

    def attend(x):
        q = x.transpose(0, 1)
        return varlen_attn(q, q, q, offsets, offsets, 14, 14, window_size=(-1, 0)) * 2

    routing(reset=True)
    with mode(), activate():
        found = torch.compile(attend, fullgraph=True)(x)
    assert routing() == {"taken": 1, "left": {}}
    parts = [sdpa(each, each, each, is_causal=True) for each in x.split([4, 14], 1)]
    expected = torch.cat(parts, 1).transpose(0, 1) * 2
    assert_close(found, expected, **CLOSE)
    if mode is torch.enable_grad:
        assert_close(
            *[torch.autograd.grad(y.square().sum(), x) for y in (found, expected)], **CLOSE
        )


SPAWNING = """
import torch

def work(rank):
    import jitattn.torch

    x = torch.ones(1, 2, 8)
    torch.nn.functional.scaled_dot_product_attention(x, x, x)
    print(jitattn.torch.routing())

if __name__ == "__main__":
    torch.multiprocessing.spawn(work)
"""


def test_the_launcher_activates_spawned_children(tmp_path):
    (script := tmp_path / "script.py").write_text(SPAWNING)
    printed = subprocess.check_output([sys.executable, "-m", "jitattn.torch", script], text=True)
    assert printed == "{'taken': 1, 'left': {}}\n"
