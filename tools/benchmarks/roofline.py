"""The README's plot: jitattn and the fastest peer under the measured roofs, from one run."""

import argparse
import json
import subprocess
from dataclasses import fields
from pathlib import Path

from benchmarks.problems import Shape
from benchmarks.race import race

PROBLEMS = Path(__file__).resolve().parents[2] / "docs" / "roofline.csv"
ROUNDS = 9


def parse(problem: str) -> tuple[Shape, str]:
    keys = {"causal": "0"} | dict(pair.split("=") for pair in problem.split(","))
    return Shape(*(int(keys[field.name]) for field in fields(Shape))), keys["dtype"]


def draw(problems: Path, options: argparse.Namespace) -> str:
    # The command gives the peaks and each problem's work. Its times are replaced by the race's, so
    # that both sides are timed in the same way.
    command = ["jitattn", "bench", f"--problems={problems}", "--json"]
    bench = json.loads(subprocess.check_output(command))
    for result in bench["problems"]:
        outcome = race(*parse(result["problem"]), options, ROUNDS)
        ours, (theirs, peer) = outcome.ours["jitattn"], outcome.best
        teraflops = result["flops"] / 1e12
        result.update(seconds=ours, tflops=teraflops / ours)
        result["peer"] = {"name": peer, "seconds": theirs, "tflops": teraflops / theirs}
        print(f"{result['problem']:72} {outcome.lead():5.2f}x {peer}", flush=True)
    return subprocess.check_output(["jitattn_roofline_plot"], input=json.dumps(bench), text=True)


def main(options: argparse.Namespace) -> None:
    options.plot.write_text(draw(PROBLEMS, options))
    print(f"wrote {options.plot}")
