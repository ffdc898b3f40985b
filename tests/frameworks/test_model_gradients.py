"""Gradients of a tiny model for each kind of mask that Transformers builds."""

import copy
import functools

import pytest
import torch
import transformers
from functorch.compile import make_boxed_func
from models import DECODERS, GROUPED, IDS, KEPT, SIZES, twins
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint
from transformers import masking_utils
from transformers.modeling_layers import GradientCheckpointingLayer

WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 8}
# The sizes, and the functions of masking_utils that each is here for.
MODELS = {
    "llama": (GROUPED, "create_causal_mask"),
    "gpt2": (  # Its layers take the mask by position, so a checkpoint saves it.
        DECODERS["gpt2"] | {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
        "create_causal_mask",
    ),
    "mistral": (DECODERS["mistral"], "create_sliding_window_causal_mask"),
    "llama4_text": (
        GROUPED
        | {"attention_chunk_size": 4, "no_rope_layers": [1, 0], "moe_layers": []}
        | {"intermediate_size_mlp": 32},
        "create_chunked_causal_mask",
    ),
    "gemma3": (  # An image's tokens see each other: a block, and both kinds of overlay.
        {
            "text_config": GROUPED | WINDOWS | {"query_pre_attn_scalar": 8},
            "vision_config": VISION | {"patch_size": 4, "num_attention_heads": 1},
            "mm_tokens_per_image": 4,
            "image_token_index": 1,
            "initializer_range": 0.2,
        },
        "create_causal_mask",
    ),
    "bert": (
        SIZES | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
        "create_bidirectional_mask",
    ),
    "modernbert": (
        SIZES | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
        "create_bidirectional_sliding_window_mask",
    ),
    "lfm2": (
        SIZES | {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
        "create_recurrent_attention_mask",
    ),
    "deepseek_v32": (
        SIZES
        | {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 8}
        | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "first_k_dense_replace": 2}
        | {"index_topk": 4, "index_head_dim": 8, "index_n_heads": 2},
        "create_compression_mask",
    ),
}
BATCHES = {
    "left padding": {"attention_mask": KEPT.long()},
    "packing": {"position_ids": (torch.arange(12) % 7).expand(3, -1)},
}


def test_every_kind_of_mask_has_a_model():
    kinds = {name for name in vars(masking_utils) if name.startswith("create_")}
    others = {"create_masks_for_generate", "create_block_mask"}
    assert kinds - others == {kind for _, kind in MODELS.values()}


def on_masks(model, change, layers=slice(None)):
    def hook(_, args, kwargs):
        def changed(x):
            is_mask = torch.is_tensor(x) and x.shape == (3, 1, 12, 12)
            return change(x) if is_mask else x

        return tuple(map(changed, args)), {name: changed(x) for name, x in kwargs.items()}

    for layer in [x for x in model.modules() if isinstance(x, GradientCheckpointingLayer)][layers]:
        layer.register_forward_pre_hook(hook, with_kwargs=True)


def checkpointed(model, reentrant):
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})


def offloaded(model, reentrant):
    """As `offload=True` does, which needs a GPU."""

    def run(*arguments):
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: torch.empty(x.shape, dtype=x.dtype).copy_(x), lambda x: x
        ):
            return checkpoint(*arguments, use_reentrant=reentrant)

    model._set_gradient_checkpointing(True, run)


def looked_at_later(model):
    checkpointed(model, False)
    on_masks(model, lambda mask: (mask.sum(), mask)[1], slice(-1, None))


SETUPS = {
    "plain": lambda model: None,
    "checkpoints": lambda model: checkpointed(model, False),
    "reentrant checkpoints": lambda model: checkpointed(model, True),
    "offloaded checkpoints": lambda model: offloaded(model, False),
    "offloaded reentrant checkpoints": lambda model: offloaded(model, True),
    "a hook that moves the mask": lambda model: on_masks(model, lambda mask: mask.to("cpu")),
    "a hook that copies one": lambda model: on_masks(model, lambda x: x.clone(), slice(-1, None)),
    "a hook that looks, after a checkpoint": looked_at_later,
}


@functools.cache
def built(kind, other):
    return twins(kind, MODELS[kind][0], transformers.AutoModel, other)


def gradients(model, inputs, rows, set_up=lambda model: None):
    """Of a loss that reads those rows."""
    model, ids = copy.deepcopy(model).train(), IDS
    set_up(model)
    if model.config.model_type == "gemma3":
        image = torch.arange(12).ge(8).expand(3, -1)
        pixels = torch.randn(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        ids, inputs = IDS.where(~image, 1), inputs | {"token_type_ids": image.long()}
        inputs["pixel_values"] = pixels
    loss = model(ids, **inputs, use_cache=False)[0][rows].add(0.5).sin().mean()
    loss.backward()
    return {"loss": loss} | {name: x.grad for name, x in model.named_parameters()}


@pytest.mark.parametrize("set_up", SETUPS.values(), ids=SETUPS)
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("kind", MODELS)
def test_gradients(kind, batch, set_up):
    """A causal loss reads the last padded row, whose output is a matter of choice."""
    other = "sdpa" if batch == "left padding" else "eager"
    ours, theirs = built(kind, other)
    found = gradients(ours, BATCHES[batch], ..., set_up)
    torch.testing.assert_close(found, gradients(theirs, BATCHES[batch], ...), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_unpadded_rows_have_eager_attentions_gradients(kind):
    found = (gradients(model, BATCHES["left padding"], KEPT) for model in built(kind, "eager"))
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)


def test_a_callers_own_float_mask_has_eager_attentions_gradients_in_every_row():
    visible = KEPT[:, None, None] & torch.ones(12, 12, dtype=torch.bool).tril()
    inputs = {"attention_mask": torch.where(visible, 0, torch.finfo().min)}
    found = (gradients(model, inputs, ...) for model in built("llama", "eager"))
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["reentrant checkpoints", "a hook that moves the mask"])
def test_passing_a_mask_on_does_not_build_it(name, squares):
    gradients(built("gpt2", "eager")[0], BATCHES["left padding"], ..., SETUPS[name])
    assert squares == []


def test_per_sample_gradients_of_a_padded_batch():
    def per_sample(model):
        def loss(weights, ids, kept):
            inputs = {"attention_mask": kept[None], "use_cache": False}
            states = torch.func.functional_call(model, weights, ids[None], inputs)[0]
            return (states.add(0.5).sin() * kept[:, None]).mean()

        weights = {name: x.detach() for name, x in model.named_parameters()}
        return torch.vmap(torch.func.grad(loss), (None, 0, 0))(weights, IDS, KEPT)

    torch.testing.assert_close(*map(per_sample, built("llama", "eager")), atol=2e-5, rtol=1e-4)


def test_a_compiled_model_with_checkpoints_builds_no_square():
    def compile_forward(graph, _):
        shapes.extend(getattr(node.meta.get("val"), "shape", None) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    def set_up(model):
        checkpointed(model, False)
        backend = aot_autograd(fw_compiler=compile_forward)
        model.forward = torch.compile(model.forward, fullgraph=True, backend=backend)

    shapes, (ours, theirs) = [], built("gpt2", "sdpa")
    found = gradients(ours, BATCHES["left padding"], ..., set_up)
    right = gradients(theirs, BATCHES["left padding"], ...)
    torch.testing.assert_close(found, right, atol=2e-5, rtol=1e-4)
    assert (3, 1, 1, 12) in shapes
    assert (3, 1, 12, 12) not in shapes
