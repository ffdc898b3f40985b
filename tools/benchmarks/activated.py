"""Unedited models: their speed while jitattn is activated, over their speed on PyTorch."""

import argparse
import contextlib
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
import transformers

import jitattn.torch
from benchmarks import models
from benchmarks.timing import ratio, turn

# A title, a call and a number of rounds.
Row = tuple[str, Callable[[], object], int]
WHISPER, T5, ENCODER = "openai/whisper-tiny", "google-t5/t5-small", "nn.TransformerEncoder"
SHORT = 16


@contextlib.contextmanager
def timed_attention() -> Iterator[list[float]]:
    """The seconds of each call in its place, where the model's weights have emptied the caches."""
    seconds, sdpa = [], torch.nn.functional.scaled_dot_product_attention

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        out = sdpa(*arguments, **options)
        seconds.append(time.perf_counter() - start)
        return out

    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", timed):
        yield seconds


def with_interval(slower: list[float], faster: list[float]) -> str:
    """The sign test's 95% interval for the median. With under 6 rounds it is only their range."""
    ratios = sorted(a / b for a, b in zip(slower, faster, strict=True))
    outside = max(0, int((len(ratios) - 1 - 1.96 * math.sqrt(len(ratios))) / 2))
    return f"{ratio(slower, faster):.3f}x ({ratios[outside]:.3f} to {ratios[-1 - outside]:.3f})"


def race(call: Callable[[], object], rounds: int) -> str:
    """Only the switch differs between the turns, and moving it is not timed."""
    jitattn.torch.routing(reset=True)
    with jitattn.torch.activate():
        call()
    routing = jitattn.torch.routing()
    if routing["left"] or not routing["taken"]:
        raise RuntimeError(f"the model did not run on jitattn alone: {routing}")
    whole: dict[bool, list[float]] = {False: [], True: []}
    attention: dict[bool, list[float]] = {False: [], True: []}
    for index in range(rounds):
        for active in (False, True) if index % 2 else (True, False):
            switch = jitattn.torch.activate() if active else contextlib.nullcontext()
            with switch, timed_attention() as seconds:
                whole[active].append(turn(call))
            if seconds:  # The encoder's fast path attends in C++, where it cannot be timed.
                attention[active].append(statistics.fmean(seconds) * routing["taken"])
    result = with_interval(*whole.values())
    if attention[False]:
        share = ratio(attention[False], whole[False])
        result += f"; attention is {share:.1%} of it, at {with_interval(*attention.values())}"
    return result


def decoder_rows(name: str) -> Iterator[Row]:
    model = models.load(transformers.AutoModelForCausalLM, name, "sdpa")
    for length, rounds in ((SHORT, 41), (models.longest(model), 3)):
        prefill, decode = models.decoder_steps(model, length)
        yield f"prefill of {length}", prefill, rounds
        yield f"generation after {length}", decode, 41


def bert_rows(name: str) -> Iterator[Row]:
    model = models.load(transformers.AutoModel, name, "sdpa")
    for length, rounds in ((SHORT, 41), (512, 7)):
        yield f"{length} tokens", partial(model, torch.randint(1000, (1, length))), rounds


def vit_rows(name: str) -> Iterator[Row]:
    model = models.load(transformers.AutoModelForImageClassification, name, "sdpa")
    yield "one image", partial(model, torch.randn(1, 3, 224, 224)), 15


def whisper_rows(name: str) -> Iterator[Row]:
    model = models.load(transformers.WhisperModel, name, "sdpa")
    call = partial(model, torch.randn(1, 80, 3000), decoder_input_ids=torch.randint(1000, (1, 4)))
    yield "30 seconds", call, 9


def t5_rows(name: str) -> Iterator[Row]:
    model = models.load(transformers.T5Model, name, "sdpa")
    for length, rounds in ((SHORT, 41), (512, 9)):
        ids = torch.randint(1000, (1, length))
        yield f"{length} tokens", partial(model, ids, decoder_input_ids=ids[:, :SHORT]), rounds


def encoder_rows(_: str) -> Iterator[Row]:
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).eval()
    for length, rounds in ((SHORT, 41), (512, 9)):
        yield f"{length} tokens", partial(model, torch.randn(1, length, 512)), rounds


ROWS: dict[str, Callable[[str], Iterator[Row]]] = {
    **dict.fromkeys(models.DECODERS, decoder_rows),
    models.BERT: bert_rows,
    models.VIT: vit_rows,
    WHISPER: whisper_rows,
    T5: t5_rows,
    ENCODER: encoder_rows,
}


@torch.no_grad()  # type: ignore[untyped-decorator]
def main(options: argparse.Namespace) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    for name in filter(re.compile(options.match).search, ROWS):
        for title, call, rounds in ROWS[name](name):
            print(f"{name}, {title}: {race(call, rounds)}", flush=True)
