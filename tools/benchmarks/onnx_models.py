"""Exported models in ONNX Runtime: their outputs and speed, with the provider and without."""

import argparse
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers

import jitattn.onnxruntime
from benchmarks import onnx_exports
from benchmarks.activated import with_interval
from benchmarks.models import TOLERANCE
from benchmarks.timing import interleave

# A title, a call that returns the model's first output, and a number of rounds.
Row = tuple[str, Callable[[], Any], int]
SHORT, LONG = 16, 2048


def session_for(path: Path, ours: bool, profile: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    # Its threads spin within a run, as they like to, and not into the other session's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_profiling, options.profile_file_prefix = bool(profile), profile
    if ours:
        jitattn.onnxruntime.enable(options)
    return onnxruntime.InferenceSession(path, options)


def ids(count: int) -> Any:
    return np.random.default_rng(count).integers(1000, 5000, (1, count))


def first_output(session: Any, inputs: dict[str, Any]) -> Any:
    return session.run(None, inputs)[0]


def bert_rows(session: Any) -> Iterator[Row]:
    for length, rounds in ((SHORT, 21), (512, 9)):
        inputs = {"ids": ids(length), "mask": np.ones((1, length), np.int64)}
        yield f"{length} tokens", partial(first_output, session, inputs), rounds


def whisper_rows(session: Any) -> Iterator[Row]:
    audio = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)
    yield "30 seconds", partial(first_output, session, {"audio": audio}), 9


def zero_caches(session: Any, rows: int) -> dict[str, Any]:
    return {
        each.name: np.zeros((*each.shape[:2], rows, each.shape[3]), np.float32)
        for each in session.get_inputs()
        if each.name.startswith("past")
    }


def decoder_rows(session: Any) -> Iterator[Row]:
    empty = zero_caches(session, 0)
    caches: dict[str, Any] = {}

    def prefill(length: int) -> Any:
        logits, *present = session.run(None, {"ids": ids(length), **empty})
        caches.update(zip(empty, present, strict=True))
        return logits

    for length, rounds in ((SHORT, 21), (LONG, 3)):
        yield f"prefill of {length}", partial(prefill, length), rounds
        generate = partial(first_output, session, {"ids": ids(1), **caches})
        yield f"generation after {length}", generate, 21


def grouped_decoder_rows(session: Any) -> Iterator[Row]:
    """Each present cache is bound to its past one's memory, as serving loops do."""
    caches, binding = zero_caches(session, LONG + 1), session.io_binding()
    logits, *presents = session.get_outputs()
    for (name, cache), present in zip(caches.items(), presents, strict=True):
        value = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(present.name, value)

    def step(tokens: Any, total: int) -> Any:
        binding.bind_cpu_input("ids", tokens)
        binding.bind_cpu_input("total", np.array([total], np.int32))
        binding.bind_output(logits.name)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[-1].numpy().copy()

    for length, rounds in ((SHORT, 21), (LONG, 3)):
        yield f"prefill of {length}", partial(step, ids(length), length), rounds
        yield f"generation after {length}", partial(step, ids(1), length + 1), 21


MODELS: dict[Callable[[Path], None], Callable[[Any], Iterator[Row]]] = {
    onnx_exports.bert: bert_rows,
    onnx_exports.whisper_encoder: whisper_rows,
    onnx_exports.decoder: decoder_rows,
    onnx_exports.grouped_decoder: grouped_decoder_rows,
}


def profiled_attention(path: Path, rows: Callable[[Any], Iterator[Row]]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        session = session_for(path, ours=True, profile=f"{folder}/profile")
        _, call, _ = next(rows(session))
        call()
        events = [x.get("args", {}) for x in json.loads(Path(session.end_profiling()).read_text())]
    counts = Counter(
        (each["op_name"], each["provider"])
        for each in events
        if "provider" in each and each["op_name"].endswith("Attention")
    )
    if {provider for _, provider in counts} != {jitattn.onnxruntime.PROVIDER}:
        raise RuntimeError(f"the model's attention did not run on jitattn alone: {counts}")
    return ", ".join(f"{count} {name} nodes on {by}" for (name, by), count in counts.items())


def main(options: argparse.Namespace) -> None:
    onnxruntime.set_default_logger_severity(3)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for make, rows in MODELS.items():
        if not re.search(options.match, make.__name__):
            continue
        path = onnx_exports.exported(make)
        print(f"{make.__name__}: the profile has {profiled_attention(path, rows)}", flush=True)
        both = (rows(session_for(path, ours)) for ours in (False, True))
        for (title, theirs, rounds), (_, ours, _) in zip(*both, strict=True):
            wanted, found = theirs(), ours()
            np.testing.assert_allclose(found, wanted, rtol=0, atol=TOLERANCE)
            seconds = interleave({"theirs": theirs, "ours": ours}, rounds)
            print(
                f"  {title}: {with_interval(*seconds.values())} over"
                f" {np.median(seconds['theirs']) * 1e3:.0f} ms;"
                f" outputs within {abs(found - wanted).max():.0e}",
                flush=True,
            )
