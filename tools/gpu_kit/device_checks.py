"""The jobs about the device itself: what it is, its peaks, and whether the simulator matches it."""

import ctypes
import dataclasses
import functools
import json
import shutil
import subprocess
from argparse import Namespace
from importlib import metadata

import torch
from gpu_kit import probes
from gpu_kit.cases import DTYPES
from gpu_kit.cuda_driver import Driver
from gpu_kit.machine import Call, open_machine, simulator
from gpu_kit.supervisor import Reporter
from gpu_kit.targets import native_e4m3

import jitattn

MATRIX_SIZE = 8192
COPY_BYTES = 2 << 30


def describe(options: Namespace, reporter: Reporter) -> None:
    """Its product also brings PyTorch's libraries off the disk, so the smoke test need not wait."""
    reporter.begin("", "opening the GPU")
    machine = open_machine(options.simulate)
    square = torch.randn((256, 256), device=machine.device)
    (square @ square).logsumexp(0).max().item()
    name = machine.driver.name if machine.measures else f"the simulator as {options.simulate}"
    explain = ["jitattn", "explain", "--problem=sq=64,d=64,dtype=f16", "--target=best", "--json"]
    if (target := json.loads(subprocess.check_output(explain))["target"]) == "cpu":
        raise RuntimeError(f"jitattn cannot use {name}; `run exec jitattn doctor` says why")
    facts = {
        "target": target,
        "sms": machine.sms,
        "driver": machine.driver.get(ctypes.c_int, "cuDriverGetVersion"),
        "jitattn": jitattn.__version__,
        "torch": torch.__version__,
        "hip": torch.version.hip,
        "cudnn": None if torch.version.hip else torch.backends.cudnn.version(),
        **{
            package: next((each.version for each in metadata.distributions(name=package)), None)
            for package in ("nvidia_cudnn_frontend", "triton")
        },
        **{tool: shutil.which(tool) for tool in ("compute-sanitizer", "ncu")},
    }
    summary = ", ".join([name, *(f"{key} {value}" for key, value in facts.items() if value)])
    reporter.record("machine", "passed", device=name, summary=summary, **facts)


def forms(options: Namespace, reporter: Reporter) -> None:
    """Runs each of the simulator's instruction probes on both, and compares."""
    gpu = simulator(options.simulate) if options.simulate else Driver()
    try:
        capability, model = gpu.capability, simulator(gpu.target)
    except ValueError:
        capability, model = 80, simulator("sm_80")
    for probe in probes.PROBES:
        if not probe.runs_on(capability) or probe.name in reporter.settled:
            continue
        reporter.begin(probe.name, "running it", options.hang)
        threads = probes.disagreements(probe, probes.run(gpu, probe), probes.run(model, probe))
        if threads:
            reason = f"{len(threads)} threads differ from the simulator's, such as {threads[:8]}"
            reporter.record(probe.name, "failed", fault="disagreement", reason=reason)
        else:
            reporter.record(probe.name, "passed")


def peaks(options: Namespace, reporter: Reporter) -> None:
    """The rates of BLAS and of a copy, and the least time of a graph. Zeros would run faster."""
    if options.simulate:
        reporter.record("peaks", "declined", reason="the simulator has no speed")
        return
    machine = open_machine(None)
    normal = functools.partial(torch.randn, device=machine.device)
    a, b = (normal((MATRIX_SIZE, MATRIX_SIZE)).bfloat16() for _ in range(2))
    one = a.new_ones(()).float()
    source = normal(COPY_BYTES // 4)
    flops = 2 * MATRIX_SIZE**3
    loads: dict[str, tuple[Call, int, int]] = {
        "bf16 matmul": (lambda: [a @ b.T], flops, 3 * a.nbytes),
        "copy": (lambda: [source.clone()], 0, 2 * COPY_BYTES),
        "smallest graph": (lambda: [one + 1], 0, 0),
    }
    if fp8 := native_e4m3(machine.target):
        a8, b8 = a.to(DTYPES[fp8]), b.to(DTYPES[fp8])
        product = lambda: [torch._scaled_mm(a8, b8.T, one, one, out_dtype=torch.bfloat16)]  # noqa: E731
        loads["fp8 matmul"] = (product, flops, 2 * a.nbytes)
    for name, (call, work, size) in loads.items():
        if name not in reporter.settled:
            reporter.begin(name, "timing it")
            call()
            graph, _outputs = machine.capture(call)
            timing = machine.time({name: graph}, lambda _: None)[name]
            reporter.record(name, "passed", flops=work, bytes=size, **dataclasses.asdict(timing))
