"""Packed batches, overlaid masks and continuous batching, against SDPA and eager attention."""

import pytest
import torch
import transformers
from models import DECODERS, GROUPED, IDS, KEPT, twins
from test_model_gradients import MODELS, WINDOWS
from transformers import masking_utils

import jitattn

POSITIONS = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 0, 1, 0, 1, 2], [3, 4, 0, *range(9)], [*range(12)]])
OFFSETS = torch.tensor([0, 7, 9, 12, 14, 15, 24, 36], dtype=torch.int32)
FLASH = {"cu_seq_lens_q": OFFSETS, "cu_seq_lens_k": OFFSETS, "max_length_q": 12, "max_length_k": 12}
OURS = transformers.AttentionInterface()["jitattn"]


def logits_and_gradients(model, **inputs):
    logits = model(IDS, **inputs).logits
    return logits, torch.autograd.grad(logits.square().mean(), list(model.parameters()))


@pytest.mark.parametrize("said_by", ["positions", "offsets"])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gpt_oss"])
def test_a_packed_batch_is_ragged(kind, said_by, calls, squares):
    ours, eager = twins(kind, DECODERS[kind])
    packed = {"position_ids": POSITIONS, "use_cache": False}
    # With a cache, Transformers' mask knows nothing of the documents.
    inputs = packed if said_by == "positions" else {"position_ids": POSITIONS, **FLASH}
    found = logits_and_gradients(ours, **inputs)
    torch.testing.assert_close(found, logits_and_gradients(eager, **packed))
    assert [call["cu_seqlens_q"].tolist() for call in calls] == [OFFSETS.tolist()] * 2
    assert squares == []


def test_offsets_hold_under_a_mask_that_has_been_built_but_not_beside_padding():
    ours, eager = twins("llama", GROUPED)
    unpadded = torch.tensor([0, 12, 21, 25], dtype=torch.int32)
    padded = {"attention_mask": KEPT, "cu_seq_lens_q": unpadded, "cu_seq_lens_k": unpadded}
    torch.testing.assert_close(*(model(IDS, **padded).logits[KEPT] for model in (ours, eager)))

    def look(_, args, kwargs):
        kwargs["attention_mask"].sum()

    ours.model.layers[1].register_forward_pre_hook(look, with_kwargs=True)
    right = eager(IDS, position_ids=POSITIONS, use_cache=False).logits
    torch.testing.assert_close(ours(IDS, position_ids=POSITIONS, **FLASH).logits, right)


def test_a_compiled_packed_batch_has_no_square_and_follows_new_documents(calls):
    torch.compiler.reset()
    ours, eager = twins("mistral", DECODERS["mistral"])
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="eager")
    for inputs in ({"position_ids": POSITIONS}, {"position_ids": POSITIONS.flip(0)}):
        torch.testing.assert_close(
            *(x(IDS, use_cache=False, **inputs).logits for x in (ours, eager))
        )
    assert len(calls) == 4
    assert not any("mask" in call or "bias" in call for call in calls)


def test_a_packed_batch_with_a_position_bias():
    q, k, v = torch.randn(3, 3, 2, 12, 8)
    bias, config = (
        torch.randn(1, 2, 12, 12),
        transformers.LlamaConfig(attn_implementation="jitattn"),
    )
    mask = masking_utils.create_causal_mask(config, q[:, 0], None, None, POSITIONS)
    found = OURS(None, q, k, v, mask, position_bias=bias)[0].transpose(1, 2)
    torch.testing.assert_close(found, torch.softmax(q @ k.mT / 8**0.5 + bias + mask, -1) @ v)


@pytest.mark.parametrize("compiled", [False, True])
def test_chunks_build_no_square(compiled, calls, squares):
    torch.compiler.reset()
    ours, eager = twins("llama4_text", MODELS["llama4_text"][0])
    if compiled:
        ours.forward = torch.compile(ours.forward, fullgraph=True, backend="eager")
    results = []
    for model in (ours, eager):
        first = model(IDS[:, :9], attention_mask=KEPT[:, :9])
        second = model(IDS[:, 9:], attention_mask=KEPT, cache=first.cache)
        results.append(torch.cat([first.logits, second.logits], 1)[KEPT])
    torch.testing.assert_close(*results)
    assert sum("mask_mod" in call for call in calls) == 2
    assert all("bias" not in call and call["mask"].shape[2] == 1 for call in calls)
    assert compiled or squares == []  # The compiler drops the one that it traces.


def test_chunks_count_from_the_start_of_each_document():
    ours, eager = twins("llama4_text", MODELS["llama4_text"][0])
    positions = torch.cat([torch.arange(n) for n in OFFSETS.diff()]).view(3, 12)
    right = logits_and_gradients(eager, position_ids=positions, use_cache=False)
    for cache in (True, False):
        found = logits_and_gradients(ours, position_ids=positions, use_cache=cache, **FLASH)
        torch.testing.assert_close(found, right)


@pytest.mark.parametrize("by_token", [False, True])
def test_an_overlay_counts_from_each_document_unless_it_reads_a_table_of_tokens(by_token):
    q, config = torch.randn(3, 2, 12, 8), transformers.LlamaConfig(attn_implementation="jitattn")
    document = torch.bucketize(torch.arange(36), OFFSETS, right=True).view(3, 12)
    is_first = torch.isin(torch.arange(36), OFFSETS).view(3, 12)

    def first_or_own(b, h, q, kv):
        return (is_first[b, kv] if by_token else kv == 0) | (kv == q)

    mask = masking_utils.create_causal_mask(
        config, q[:, 0], None, None, and_mask_function=first_or_own
    )
    kept = (document[:, :, None] == document[:, None]) & (is_first[:, None] | (torch.eye(12) > 0))
    right = torch.nn.functional.scaled_dot_product_attention(q, q, q, kept[:, None])
    torch.testing.assert_close(OURS(None, q, q, q, mask, **FLASH)[0].transpose(1, 2), right)
    # Once it is built, nothing can count it again.
    for built in (mask.clone(), mask):
        with pytest.raises(jitattn.InvalidArgument, match="made for the whole row"):
            OURS(None, q, q, q, built, **FLASH)


def test_a_square_mask_of_integers_is_refused_by_its_name():
    q = torch.randn(1, 2, 4, 8)
    with pytest.raises(
        jitattn.InvalidArgument, match=r"attention_mask has 4 dims and is torch\.int64"
    ):
        OURS(None, q, q, q, torch.ones(1, 1, 4, 4, dtype=torch.int64))


GROUPS = torch.tensor([[-1, 0, 0, 0, -1, -1, 1, 1, 1, 1, -1, -1]] * 2 + [[2] * 6 + [-1] * 6])
WIDTHS = torch.tensor([1, 2, 5])


def twice_used(b, h, q, kv):
    distance = q - kv
    return (distance % 3 != 1) | (distance * distance > WIDTHS[b])


@pytest.mark.parametrize(
    ("overlays", "count"),
    [
        ({"block_sequence_ids": GROUPS}, 0),
        ({"or_mask_function": lambda b, h, q, kv: (GROUPS[b, kv] == 1) & (q > 2)}, 0),
        ({"or_mask_function": twice_used, "and_mask_function": twice_used}, 0),
        ({"and_mask_function": masking_utils.packed_sequence_mask_function(GROUPS)}, 0),
        ({"and_mask_function": lambda b, h, q, kv: torch.lgamma(q + 2.0 * kv + 1) < 30}, 1),
    ],
)
@pytest.mark.parametrize("padding", [None, KEPT])
def test_overlays(overlays, count, padding, squares):
    q, k, v = torch.randn(3, 3, 2, 12, 8, generator=torch.Generator().manual_seed(0))
    masks = [
        masking_utils.create_sliding_window_causal_mask(
            transformers.MistralConfig(sliding_window=5, attn_implementation=name),
            *(q[:, 0], padding, None),
            **overlays,
        )
        for name in ("jitattn", "sdpa")
    ]
    right = torch.nn.functional.scaled_dot_product_attention(q, k, v, masks[1])
    torch.testing.assert_close(OURS(None, q, k, v, masks[0])[0].transpose(1, 2), right)
    assert len(squares) == count


def generated_batch(model):
    """Prompts are cut into chunks, share a prefix, cross pages and end at different steps."""
    prompts = [IDS.flatten()[:length].tolist() for length in (30, 3, 17)] + IDS[1:].tolist()
    results = model.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=7, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(
            page_size=4, num_blocks=64, max_batch_tokens=16, return_logprobs=True
        ),
    ).values()
    assert [result.error for result in results] == [None] * len(prompts)
    return [x.generated_tokens for x in results], [x.logprobs for x in results]


@pytest.mark.parametrize(
    ("kind", "sizes", "paged_layers"),
    [
        ("llama", GROUPED, 2),
        ("qwen2", GROUPED | WINDOWS | {"use_sliding_window": True}, 1),
        ("jetmoe", GROUPED | {"kv_channels": 8, "num_local_experts": 2}, 0),  # It repeats K and V.
    ],
)
def test_generate_batch(kind, sizes, paged_layers, calls):
    if kind == "jetmoe":
        sizes = {n: x for n, x in sizes.items() if n not in ("head_dim", "num_attention_heads")}
    ours, sdpa = twins(kind, sizes, other="sdpa")
    torch.testing.assert_close(generated_batch(ours), generated_batch(sdpa), atol=1e-4, rtol=0)
    assert sum("page_table" in call for call in calls[-2:]) == paged_layers
    assert ours.config._attn_implementation == "jitattn"


def test_generate_batch_refuses_a_model_that_drops_the_offsets(monkeypatch):
    def forgetful(module, q, k, v, mask, **_):
        return OURS(module, q, k, v, mask)

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "jitattn", forgetful)
    with pytest.raises((AssertionError, jitattn.InvalidArgument), match="does not pass the batch"):
        generated_batch(twins("llama", GROUPED)[0])


@pytest.mark.parametrize("kind", ["gpt_neo", "git"])
def test_a_model_that_lists_its_attention_classes(kind):
    sizes = {"vocab_size": 50, "hidden_size": 32, "bos_token_id": 1, "eos_token_id": 1}
    if kind == "gpt_neo":
        sizes |= {"num_layers": 2, "num_heads": 4, "attention_types": [[["global", "local"], 1]]}
    else:
        tiny = {"num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 8}
        sizes |= tiny | {"vision_config": tiny | {"hidden_size": 8}}
    models = twins(kind, sizes)
    torch.testing.assert_close(*(model(IDS, attention_mask=KEPT).logits[KEPT] for model in models))
