"""Every model of Transformers' that looks its attention class up by name."""

from pathlib import Path

import pytest
import torch
import transformers

import jitattn.transformers

jitattn.transformers.register()
# Each folder, and a model there that has such a layer.
MODELS = {
    "bark": "BarkSemanticModel",
    "data2vec": "Data2VecVisionModel",
    "deepseek_ocr2": "DeepseekOcr2Model",
    "git": "GitModel",
    "gpt_neo": "GPTNeoModel",
    "sam": "SamModel",
    "sam_hq": "SamHQModel",
    "superglue": "SuperGlueForKeypointMatching",
    "unlimited_ocr": "UnlimitedOcrModel",
}


def test_none_is_left_out():
    sources = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    assert {x.parent.name for x in sources if "ATTENTION_CLASSES[" in x.read_text()} == set(MODELS)


@pytest.mark.parametrize("name", MODELS.values())
def test_it_has_the_layers_of_eager_attention(name):
    kind = getattr(transformers, name)
    more = {"text_config": {"mlp_layer_types": ["dense"] * 32}} if "Deepseek" in name else {}
    with torch.device("meta"):
        ours, eager = (
            kind._from_config(kind.config_class(**more), attn_implementation=each)
            for each in ("jitattn", "eager")
        )
    assert ours.config._attn_implementation == "jitattn"
    assert list(map(type, ours.modules())) == list(map(type, eager.modules()))


def twins(kind, **sizes):
    for name in ("jitattn", "eager"):
        torch.manual_seed(0)
        yield kind._from_config(kind.config_class(**sizes), attn_implementation=name).eval()


def test_bark_and_sam_give_eager_attentions_results():
    ids, kept = torch.randint(50, (2, 9)), torch.arange(9) >= torch.tensor([[0], [3]])
    models = twins(transformers.BarkSemanticModel, num_layers=1, num_heads=2, hidden_size=16)
    torch.testing.assert_close(*(x(ids, attention_mask=kept).logits[kept] for x in models))
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_dim": 16}
    vision |= {"image_size": 64, "initializer_range": 0.2}
    sizes = {"vision_config": vision, "prompt_encoder_config": {"image_size": 64}}
    inputs = torch.randn(1, 3, 64, 64), torch.tensor([[[[9.0, 20.0]]]])
    models = twins(transformers.SamModel, **sizes)
    torch.testing.assert_close(*(model(*inputs).pred_masks for model in models))
