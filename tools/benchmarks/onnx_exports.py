"""Pretrained models as ONNX files, from PyTorch's exporter. Each is kept for the next run."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import models

FOLDER = Path(sys.prefix, "exported")
DECODER, WHISPER = models.DECODERS[0], "openai/whisper-tiny"
DYNAMIC = torch.export.Dim.DYNAMIC


class Traced(torch.nn.Module):  # type: ignore[misc]
    """A function of a list of tensors, with the model that owns its weights."""

    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, inputs: list[Any]) -> Any:
        return self.function(*inputs)


def export(model: Any, function: Callable[..., Any], inputs: dict[str, Any], path: Path) -> None:
    """Each input is an example and its dim that varies, if any."""
    torch.onnx.export(
        Traced(model, function).eval(),
        ([example for example, _ in inputs.values()],),
        path,
        input_names=list(inputs),
        dynamic_shapes=([{} if dim is None else {dim: DYNAMIC} for _, dim in inputs.values()],),
        opset_version=23,
        verbose=False,
    )


def tokens(count: int) -> tuple[Any, int]:
    return torch.ones(1, count, dtype=torch.int64), 1


def caches(config: Any, rows: int) -> dict[str, tuple[Any, int]]:
    shape = (1, config.num_key_value_heads, rows, config.head_dim)
    return {f"past{i}": (torch.zeros(shape), 2) for i in range(2 * config.num_hidden_layers)}


def bert(path: Path) -> None:
    model = models.load(transformers.AutoModel, models.BERT, "sdpa")
    inputs = {"ids": tokens(8), "mask": tokens(8)}
    export(model, lambda ids, mask: model(ids, mask).last_hidden_state, inputs, path)


def whisper_encoder(path: Path) -> None:
    model = models.load(transformers.WhisperModel, WHISPER, "sdpa").encoder
    inputs = {"audio": (torch.zeros(1, 80, 3000), None)}
    export(model, lambda audio: model(audio).last_hidden_state, inputs, path)


def decoder(path: Path) -> None:
    """As Transformers has it: the cache grows outside Attention, and causality is in a mask."""
    model = models.load(transformers.AutoModelForCausalLM, DECODER, "sdpa")

    def step(ids: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    export(model, step, {"ids": tokens(3), **caches(model.config, 5)}, path)


def group_query_attention(module: Any, q: Any, k: Any, v: Any, _: Any, **given: Any) -> Any:
    flat = [x.transpose(1, 2).flatten(2) for x in (q, k, v)]
    past = given["past"][2 * module.layer_idx :][:2]
    out, *present = torch.onnx.ops.symbolic_multi_out(
        "com.microsoft::GroupQueryAttention",
        [*flat, *past, given["total"] - 1, given["total"]],
        {"num_heads": q.shape[1], "kv_num_heads": k.shape[1]},
        dtypes=[q.dtype] * 3,
        shapes=[x.shape for x in (flat[0], *past)],
        version=1,
    )
    given["present"].extend(present)
    return out, None


def grouped_decoder(path: Path) -> None:
    """With GroupQueryAttention, which writes into a cache of fixed size."""
    transformers.AttentionInterface.register("onnx_grouped", group_query_attention)
    model = models.load(transformers.AutoModelForCausalLM, DECODER, "onnx_grouped")

    def step(ids: Any, total: Any, *past: Any) -> Any:
        present: list[Any] = []
        positions = torch.arange(ids.shape[1])[None] + total - ids.shape[1]
        given = {"past": past, "present": present, "total": total, "position_ids": positions}
        return model(ids, use_cache=False, logits_to_keep=1, **given).logits, *present

    total = (torch.tensor([3], dtype=torch.int32), None)
    export(model, step, {"ids": tokens(3), "total": total, **caches(model.config, 5)}, path)


def exported(make: Callable[[Path], None]) -> Path:
    path = FOLDER / f"{make.__name__}.onnx"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        make(unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return path
