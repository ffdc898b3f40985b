"""The models of models.py, unedited: their speed while jitattn is activated, over PyTorch's."""

import argparse
import contextlib
import re
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
import transformers

import jitattn.torch
from benchmarks import models
from benchmarks.timing import ratio, turn

Row = tuple[str, Callable[[], object], int]


def activated_speedup(call: Callable[[], object], rounds: int) -> float:
    """The model is unedited, and only the switch differs. Moving the switch is not timed."""
    jitattn.torch.routing(reset=True)
    with jitattn.torch.activate():
        call()
    routing = jitattn.torch.routing()
    if routing["left"] or not routing["taken"]:
        raise RuntimeError(f"the model did not run on jitattn alone: {routing}")
    # One thread's CPU time leaves out the turns that other programs take on a shared machine.
    clock = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter
    samples: dict[bool, list[float]] = {False: [], True: []}
    for index in range(rounds):
        for active in (False, True) if index % 2 else (True, False):
            with jitattn.torch.activate() if active else contextlib.nullcontext():
                samples[active].append(turn(call, clock))
    return ratio(samples[False], samples[True])


def rows(name: str, wanted: Callable[[str], object]) -> Iterator[Row]:
    """Each has a title, a call and a number of rounds."""
    if name == models.VIT:
        if wanted(title := f"{name}, one image"):
            model = models.load(transformers.AutoModelForImageClassification, name, "sdpa")
            yield title, partial(model, torch.randn(1, 3, 224, 224)), 15
        return
    kind = transformers.AutoModel if name == models.BERT else transformers.AutoModelForCausalLM
    model = models.load(kind, name, "sdpa")
    for length, rounds in ((16, 61), (512 if name == models.BERT else models.longest(model), 3)):
        if not wanted(title := f"{name}, {length} tokens"):
            continue
        if name == models.BERT:
            yield title, partial(model, torch.randint(1000, (1, length))), max(rounds, 7)
            continue
        prefill, decode = models.decoder_steps(model, length)
        yield f"{title}, prefill", prefill, rounds
        yield f"{title}, generation", decode, 61 if length == 16 else 31


@torch.no_grad()  # type: ignore[untyped-decorator]
def main(options: argparse.Namespace) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    for name in (*models.DECODERS, models.BERT, models.VIT):
        for title, call, rounds in rows(name, re.compile(options.match).search):
            print(f"{title}: {activated_speedup(call, rounds):.3f}x", flush=True)
